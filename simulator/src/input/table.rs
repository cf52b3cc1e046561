//! The columns of a CSV file, found by their headers. Titles may stand above those, and totals below the rows.

use std::collections::BTreeMap;

use ebbtide_formats::spreadsheet;
use ebbtide_formats::text::{printable, read_file};
use ebbtide_model::UsageError;

use super::cells::{self, Measure};
use super::{DecimalMark, Sheet};

const MAX_BYTES: usize = 1 << 30;

/// Something that is read from a column.
pub struct Field {
    name: &'static str,
    measure: Measure,
    is_required: bool,
    /// Its usual headers, the best first: in lower case, with only letters and digits, and with no unit.
    headers: &'static [&'static str],
}

pub const fn field(name: &'static str, measure: Measure, is_required: bool, headers: &'static [&'static str]) -> Field {
    Field { name, measure, is_required, headers }
}

struct Column {
    at: usize,
    header: String,
    measure: Measure,
    unit: Option<f64>,
}

type Columns = BTreeMap<&'static str, Column>;

pub struct Table {
    origin: String,
    columns: Columns,
    rows: Vec<spreadsheet::Row>,
    mark: Option<DecimalMark>,
    pub notes: Vec<String>,
}

pub struct Row<'a> {
    table: &'a Table,
    cells: &'a spreadsheet::Row,
}

impl Table {
    /// `flag` is how the user names a column.
    pub fn read(sheet: &Sheet, fields: &[Field], flag: &str) -> Result<Self, UsageError> {
        let origin = sheet.csv.display().to_string();
        let fail = |problem: String| UsageError(printable(&format!("{origin}: {problem}")).into_owned());
        if let Some(unknown) = sheet.columns.keys().find(|name| !fields.iter().any(|field| field.name == *name)) {
            let known: Vec<_> = fields.iter().map(|field| field.name).collect();
            return Err(fail(format!("there is no field {unknown:?}; the fields are {}", known.join(", "))));
        }
        let text = read_file(&sheet.csv, MAX_BYTES).map_err(|error| fail(format!("{error}; it must be a CSV file")))?;
        let mut table = find_header(&text, sheet, fields, flag).map_err(fail)?;
        let (mut rows, mut notes) = (Vec::new(), Vec::new());
        let mark = sheet.decimal.or_else(|| decimal_mark(&table));
        let last_line = table.rows.last().map(|row| row.line);
        for row in std::mem::take(&mut table.rows) {
            let line = row.line;
            let above = Some(rows.as_slice()).filter(|_| Some(line) == last_line);
            if holds_totals(&row, above, &table.columns, mark) {
                notes.push(format!("Line {line} of {origin} holds totals, and was left out."));
            } else if row.is_wider_than(table.header.width()) {
                return Err(fail(format!(
                    "line {line} has more cells than the header; quote those that hold a separator"
                )));
            } else {
                rows.push(row);
            }
        }
        if rows.is_empty() {
            return Err(fail("it has a header and no rows".into()));
        }
        if let Some((field, Column { header, .. })) =
            table.columns.iter().find(|(_, column)| may_hold_dates(column, &rows))
        {
            let fix = format!("write dates as 2026-06-01, or give the unit, as in {flag} {field}={header}:s");
            return Err(fail(format!("{header} may hold dates or numbers; {fix}")));
        }
        Ok(Self { origin, columns: table.columns, rows, mark, notes })
    }

    pub fn has(&self, field: &str) -> bool {
        self.columns.contains_key(field)
    }

    /// Which column each field is read from, so that a wrong guess shows.
    pub fn describe(&self) -> String {
        let pairs: Vec<_> = self.columns.iter().map(|(field, column)| format!("{field}={}", column.header)).collect();
        format!("Read {} rows of {} with {}.", self.rows.len(), self.origin, pairs.join(", "))
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|cells| Row { table: self, cells })
    }
}

impl Row<'_> {
    pub fn line(&self) -> usize {
        self.cells.line
    }

    pub fn has(&self, field: &str) -> bool {
        self.table.has(field)
    }

    /// `None` if the table has no such column, or the cell is blank.
    pub fn text(&self, field: &str) -> Option<&str> {
        Some(self.cells.cell(self.table.columns.get(field)?.at)).filter(|cell| !cells::is_blank(cell))
    }

    pub fn amount(&self, field: &str) -> Result<Option<f64>, UsageError> {
        let Some((column, cell)) = self.table.columns.get(field).zip(self.text(field)) else { return Ok(None) };
        let amount = cells::amount(cell, column.measure, column.unit, self.table.mark);
        amount.map(Some).map_err(|problem| self.error(field, &format!("is {cell:?}: {problem}")))
    }

    pub fn required(&self, field: &str) -> Result<f64, UsageError> {
        self.amount(field)?.ok_or_else(|| self.error(field, "is blank; fill it in, or remove the row"))
    }

    pub fn error(&self, field: &str, problem: &str) -> UsageError {
        let header = self.table.columns.get(field).map_or(field, |column| &column.header);
        UsageError(printable(&format!("{}:{}: {header} {problem}", self.table.origin, self.line())).into_owned())
    }
}

fn find_header(text: &str, sheet: &Sheet, fields: &[Field], flag: &str) -> Result<spreadsheet::Table<Columns>, String> {
    let recognise = |_, row: &spreadsheet::Row| {
        let columns = find_columns(row, fields, sheet);
        (columns.len(), columns)
    };
    let table = spreadsheet::Table::read(text, |_| false, recognise);
    let table = table.map_err(|quote| format!("line {}: {quote}", quote.line))?.ok_or("it is empty")?;
    let spreadsheet::Table { columns, header, .. } = &table;
    let is_wanted = |field: &&Field| field.is_required || sheet.columns.contains_key(field.name);
    if let Some(missing) = fields.iter().filter(is_wanted).find(|field| !columns.contains_key(field.name)) {
        let headers = header.cells().take(30).collect::<Vec<_>>().join(", ");
        let units = missing.measure.unit_names();
        let units = if units.is_empty() { units } else { format!(" or HEADER:UNIT, with one of {units}") };
        return Err(format!("no column for {0} among {headers}; name it with {flag} {0}=HEADER{units}", missing.name));
    }
    let is_repeated = |column: &&Column| header.cells().filter(|other| **other == column.header).count() > 1;
    match columns.values().find(is_repeated) {
        Some(column) => Err(format!("two columns are headed {:?}; rename one", column.header)),
        None => Ok(table),
    }
}

/// A header that is usual for two fields goes to the first.
fn find_columns(header: &spreadsheet::Row, fields: &[Field], sheet: &Sheet) -> Columns {
    let mut columns = Columns::new();
    for field in fields {
        let is_free =
            |found: &Column| sheet.columns.contains_key(field.name) || columns.values().all(|it| it.at != found.at);
        if let Some(column) = find_column(header, field, sheet).filter(is_free) {
            columns.insert(field.name, column);
        }
    }
    columns
}

fn find_column(header: &spreadsheet::Row, field: &Field, sheet: &Sheet) -> Option<Column> {
    let column = |at: usize, unit| Column { at, header: header.cell(at).to_owned(), measure: field.measure, unit };
    if let Some(named) = sheet.columns.get(field.name) {
        let with_unit = named.rsplit_once(':').and_then(|(name, unit)| Some((name, Some(field.measure.unit(unit)?))));
        let (name, unit) = with_unit.unwrap_or((named, None));
        let at = header
            .cells()
            .position(|cell| cell == name)
            .or_else(|| header.cells().position(|cell| plain(cell) == plain(name)))?;
        let last_word = header.cell(at).split(|c: char| !c.is_alphanumeric()).rfind(|word| !word.is_empty());
        return Some(column(at, unit.or_else(|| field.measure.unit(last_word?))));
    }
    field.headers.iter().find_map(|usual| {
        header.cells().enumerate().find_map(|(at, cell)| match plain(cell).strip_prefix(usual)? {
            "" => Some(column(at, None)),
            unit => Some(column(at, Some(field.measure.unit(unit)?))),
        })
    })
}

/// A job may be named "sum", and then it has times of its own. A row of totals has no times, or, as the last row,
/// the sums of the times `above` it.
fn holds_totals(
    row: &spreadsheet::Row,
    above: Option<&[spreadsheet::Row]>,
    columns: &Columns,
    mark: Option<DecimalMark>,
) -> bool {
    let is_total = |column: &Column| {
        let time = |row: &spreadsheet::Row| cells::amount(row.cell(column.at), column.measure, column.unit, mark).ok();
        let sum = above.filter(|above| above.len() > 1).map(|above| above.iter().filter_map(time).sum::<f64>());
        time(row).is_none_or(|own| sum.is_some_and(|sum| (own - sum).abs() < 1.0))
    };
    let label = plain(row.filled().next().unwrap_or_default());
    ["total", "totals", "sum", "grandtotal"].contains(&label.as_str())
        && columns.values().filter(|column| column.measure == Measure::Instant).all(is_total)
}

/// One cell such as 20260601 may be chance, but not a whole column.
fn may_hold_dates(column: &Column, rows: &[spreadsheet::Row]) -> bool {
    let mut filled = rows.iter().map(|row| row.cell(column.at)).filter(|cell| !cells::is_blank(cell)).peekable();
    (column.measure, column.unit) == (Measure::Instant, None)
        && filled.peek().is_some()
        && filled.all(cells::is_compact_date)
}

fn plain(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn decimal_mark(table: &spreadsheet::Table<Columns>) -> Option<DecimalMark> {
    let numeric = table.columns.values().filter(|column| column.measure != Measure::Text);
    let cells = numeric.flat_map(|column| table.rows.iter().map(|row| row.cell(column.at)));
    table.decimal_mark(cells.filter(|cell| !cell.contains(':')))
}
