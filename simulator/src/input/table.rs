//! A CSV file as spreadsheets save it: any common separator, titles above the header, totals below the rows.

use std::collections::BTreeMap;

use csv::StringRecord;
use ebbtide::cli::WrongCall;
use ebbtide::snapshot::dump::text::{printable, read_file};

use super::cells::{self, Measure};
use super::{DecimalMark, Sheet};

const MAX_BYTES: usize = 1 << 30;
/// How far down the header may stand.
const HEADER_WITHIN: usize = 50;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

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
    rows: Vec<(usize, StringRecord)>,
    mark: Option<DecimalMark>,
    pub notes: Vec<String>,
}

pub struct Row<'a> {
    table: &'a Table,
    line: usize,
    cells: &'a StringRecord,
}

impl Table {
    /// `flag` is how the user names a column.
    pub fn read(sheet: &Sheet, fields: &[Field], flag: &str) -> Result<Self, WrongCall> {
        let origin = sheet.csv.display().to_string();
        let fail = |problem: String| WrongCall(printable(&format!("{origin}: {problem}")).into_owned());
        if let Some(unknown) = sheet.columns.keys().find(|name| !fields.iter().any(|field| field.name == *name)) {
            let known: Vec<_> = fields.iter().map(|field| field.name).collect();
            return Err(fail(format!("there is no field {unknown:?}; the fields are {}", known.join(", "))));
        }
        let text = read_file(&sheet.csv, MAX_BYTES).map_err(|error| fail(format!("{error}; it must be a CSV file")))?;
        let (separator, header_at, columns) = find_header(&text, sheet, fields, flag).map_err(fail)?;
        let mut records = records(&text, separator).skip(header_at);
        let (_, header) = records.next().unwrap_or_default();
        let (mut rows, mut notes) = (Vec::new(), Vec::new());
        for (line, cells) in records {
            let mut filled = cells.iter().filter(|cell| !cell.trim_matches(['-', '=', '_', ':']).is_empty());
            let Some(first) = filled.next() else { continue };
            if first.starts_with('#') && filled.next().is_none() || cells == header {
                continue;
            }
            if ["total", "totals", "sum", "grandtotal"].contains(&plain(first).as_str()) {
                notes.push(format!("Line {line} of {origin} holds totals, and was left out."));
            } else if cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                return Err(fail(format!(
                    "line {line} has more cells than the header; quote those that hold a separator"
                )));
            } else {
                rows.push((line, cells));
            }
        }
        if rows.is_empty() {
            return Err(fail("it has a header and no rows".into()));
        }
        let mark = sheet.decimal.or_else(|| decimal_mark(&columns, &rows, separator));
        Ok(Self { origin, columns, rows, mark, notes })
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
        self.rows.iter().map(|(line, cells)| Row { table: self, line: *line, cells })
    }
}

impl Row<'_> {
    pub fn line(&self) -> usize {
        self.line
    }

    pub fn has(&self, field: &str) -> bool {
        self.table.has(field)
    }

    /// `None` if the table has no such column, or the cell is blank.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.cells.get(self.table.columns.get(field)?.at).filter(|cell| !cells::is_blank(cell))
    }

    pub fn amount(&self, field: &str) -> Result<Option<f64>, WrongCall> {
        let Some((column, cell)) = self.table.columns.get(field).zip(self.text(field)) else { return Ok(None) };
        let amount = cells::amount(cell, column.measure, column.unit, self.table.mark);
        amount.map(Some).map_err(|problem| self.error(field, &format!("is {cell:?}: {problem}")))
    }

    pub fn required(&self, field: &str) -> Result<f64, WrongCall> {
        self.amount(field)?.ok_or_else(|| self.error(field, "is blank; fill it in, or remove the row"))
    }

    pub fn error(&self, field: &str, problem: &str) -> WrongCall {
        let header = self.table.columns.get(field).map_or(field, |column| &column.header);
        WrongCall(printable(&format!("{}:{}: {header} {problem}", self.table.origin, self.line)).into_owned())
    }
}

/// Each with its line.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Valid UTF-8 in memory, with rows of any length, gives the reader no way to fail.
    reader.into_records().map_while(Result::ok).map(|record| {
        let start = record.position().cloned().unwrap_or_else(csv::Position::new);
        // The reader counts the empty lines before a record as part of it.
        let empty_lines = text.bytes().skip(start.byte() as usize).take_while(|byte| *byte == b'\n').count();
        (start.line() as usize + empty_lines, record.iter().map(|cell| cell.trim().trim_matches('"')).collect())
    })
}

/// The separator, the header's place among the records, and the columns.
fn find_header(text: &str, sheet: &Sheet, fields: &[Field], flag: &str) -> Result<(u8, usize, Columns), String> {
    let mut best: Option<(u8, usize, Columns, StringRecord)> = None;
    for separator in SEPARATORS {
        for (at, (_, record)) in records(text, separator).take(HEADER_WITHIN).enumerate() {
            let found = fields.iter().filter_map(|field| Some((field.name, find_column(&record, field, sheet)?)));
            let columns: Columns = found.collect();
            if best.as_ref().is_none_or(|(_, _, known, _)| columns.len() > known.len()) {
                best = Some((separator, at, columns, record));
            }
        }
    }
    let (separator, at, columns, header) = best.ok_or("it is empty")?;
    let is_wanted = |field: &&Field| field.is_required || sheet.columns.contains_key(field.name);
    if let Some(missing) = fields.iter().filter(is_wanted).find(|field| !columns.contains_key(field.name)) {
        let headers = header.iter().take(30).collect::<Vec<_>>().join(", ");
        let units = missing.measure.unit_names();
        let units = if units.is_empty() { units } else { format!(" or HEADER:UNIT, with one of {units}") };
        return Err(format!("no column for {0} among {headers}; name it with {flag} {0}=HEADER{units}", missing.name));
    }
    let is_repeated = |column: &&Column| header.iter().filter(|other| **other == column.header).count() > 1;
    match columns.values().find(is_repeated) {
        Some(column) => Err(format!("two columns are headed {:?}; rename one", column.header)),
        None => Ok((separator, at, columns)),
    }
}

fn find_column(header: &StringRecord, field: &Field, sheet: &Sheet) -> Option<Column> {
    let column = |at: usize, unit| Column { at, header: header[at].to_owned(), measure: field.measure, unit };
    if let Some(named) = sheet.columns.get(field.name) {
        let with_unit = named.rsplit_once(':').and_then(|(name, unit)| Some((name, Some(field.measure.unit(unit)?))));
        let (name, unit) = with_unit.unwrap_or((named, None));
        let at = header
            .iter()
            .position(|cell| cell == name)
            .or_else(|| header.iter().position(|cell| plain(cell) == plain(name)))?;
        let last_word = header[at].split(|c: char| !c.is_alphanumeric()).rfind(|word| !word.is_empty());
        return Some(column(at, unit.or_else(|| field.measure.unit(last_word?))));
    }
    field.headers.iter().find_map(|usual| {
        header.iter().enumerate().find_map(|(at, cell)| match plain(cell).strip_prefix(usual)? {
            "" => Some(column(at, None)),
            unit => Some(column(at, Some(field.measure.unit(unit)?))),
        })
    })
}

fn plain(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The first mark that some cell proves. With no proof, a point is decimal in a file separated by commas.
fn decimal_mark(columns: &Columns, rows: &[(usize, StringRecord)], separator: u8) -> Option<DecimalMark> {
    let numeric = columns.values().filter(|column| column.measure != Measure::Text);
    let cells = numeric.flat_map(|column| rows.iter().filter_map(|(_, cells)| cells.get(column.at)));
    let mut cells = cells.filter(|cell| !cell.contains(':'));
    let shown = cells.clone().find_map(cells::decimal_mark_shown);
    shown.or_else(|| (separator == b',' && !cells.any(|cell| cell.contains(','))).then_some(DecimalMark::Point))
}
