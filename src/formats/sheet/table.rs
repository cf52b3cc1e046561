//! The rows of a CSV file, read by field. Titles may stand above the header, and totals below the rows.

use ebbtide_model::UsageError;

use super::cells::{self, Style};
use super::columns::{self, Column, Columns, plain};
use super::{Field, Measure, Resource, Sheet};
use crate::spreadsheet;
use crate::text::{printable, read_file};

const MAX_BYTES: usize = 1 << 30;

/// One kind of file.
pub struct Layout {
    pub fields: &'static [Field],
    /// How the user names a column.
    pub flag: &'static str,
    pub is_comment: fn(&spreadsheet::Row) -> bool,
    /// Whether a first row is data, and holds the first fields in their order.
    pub is_bare: fn(&spreadsheet::Row) -> bool,
}

pub struct Table {
    layout: &'static Layout,
    origin: String,
    header: spreadsheet::Row,
    columns: Columns,
    rows: Vec<spreadsheet::Row>,
    style: Style,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    cells: &'a spreadsheet::Row,
}

impl Table {
    pub fn read(sheet: &Sheet, layout: &'static Layout) -> Result<Self, UsageError> {
        let (origin, fields) = (sheet.csv.display().to_string(), layout.fields);
        let fail = |problem: String| UsageError(printable(&format!("{origin}: {problem}")).into_owned());
        if let Some(unknown) = sheet.columns.keys().find(|name| !fields.iter().any(|field| field.name == *name)) {
            let known: Vec<_> = fields.iter().map(|field| field.name).collect();
            return Err(fail(format!("there is no field {unknown:?}; the fields are {}", known.join(", "))));
        }
        let text = read_file(&sheet.csv, MAX_BYTES).map_err(|error| fail(format!("{error}; it must be a CSV file")))?;
        let mut found = find_header(&text, sheet, layout).map_err(fail)?;
        if (layout.is_bare)(&found.header) {
            found.rows.insert(0, found.header.clone());
        }
        let style = Style::of(&found, sheet);
        let spreadsheet::Table { columns, header, rows, .. } = found;
        let mut table = Self { layout, origin, header, columns, rows: Vec::new(), style, notes: Vec::new() };
        sheet.columns.keys().try_for_each(|field| table.require(field))?;
        let (remarks, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| table.is_remark(row));
        if let Some(first) = remarks.first() {
            let (origin, count, line) = (&table.origin, remarks.len(), first.line);
            table
                .notes
                .push(format!("Rows of {origin} that have one cell, and were left out: {count}, from line {line}."));
        }
        let last_line = rows.last().map(|row| row.line);
        for row in rows {
            if table.holds_totals(&row, Some(row.line) == last_line) {
                table.notes.push(format!("Line {} of {} holds totals, and was left out.", row.line, table.origin));
            } else {
                table.rows.push(row);
            }
        }
        table.check_columns()?;
        Ok(table)
    }

    fn check_columns(&self) -> Result<(), UsageError> {
        for (field, column @ Column { header, .. }) in &self.columns {
            if self.header.cells().filter(|other| other == header).count() > 1 {
                return Err(self.error(&format!("two columns are headed {header:?}; rename one")));
            }
            // One cell such as 20260601 may be chance, but not a whole column.
            let mut filled = self.rows().filter_map(|row| row.text(field)).peekable();
            let is_time = (column.measure, column.unit) == (Measure::Instant, None);
            if is_time && filled.peek().is_some() && filled.all(cells::is_compact_date) {
                let flag = self.layout.flag;
                let fix = format!("write dates as 2026-06-01, or give the unit, as in {flag} {field}={header}:s");
                return Err(self.error(&format!("{header} may hold dates or numbers; {fix}")));
            }
        }
        Ok(())
    }

    /// As a footer such as "(4 rows)" is.
    fn is_remark(&self, row: &spreadsheet::Row) -> bool {
        self.header.width() > 2 && !row.is_wider_than(1)
    }

    /// A job may be named "sum", and then it has times of its own. A row of totals has no times, or, as the last row,
    /// the sums of the times above it.
    fn holds_totals(&self, row: &spreadsheet::Row, is_last: bool) -> bool {
        let is_total = |column: &Column| {
            let time = |row: &spreadsheet::Row| {
                cells::amount(row.cell(column.at), column.measure, column.unit, self.style).ok()
            };
            let sum = (is_last && self.rows.len() > 1).then(|| self.rows.iter().filter_map(time).sum::<f64>());
            time(row).is_none_or(|own| sum.is_some_and(|sum| (own - sum).abs() < 1.0))
        };
        let label = plain(row.filled().next().unwrap_or_default());
        ["total", "totals", "sum", "grandtotal"].contains(&label.as_str())
            && self.columns.values().filter(|column| column.measure == Measure::Instant).all(is_total)
    }

    pub fn has(&self, field: &str) -> bool {
        self.columns.contains_key(field)
    }

    pub fn header_of(&self, field: &str) -> Option<&str> {
        self.columns.get(field).map(|column| column.header.as_str())
    }

    pub(crate) fn header(&self) -> &spreadsheet::Row {
        &self.header
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    pub fn require(&self, field: &str) -> Result<(), UsageError> {
        let Some(missing) = self.layout.fields.iter().find(|it| it.name == field && !self.has(field)) else {
            return Ok(());
        };
        let headers = self.header.cells().take(30).collect::<Vec<_>>().join(", ");
        let (flag, units) = (self.layout.flag, missing.measure.unit_names());
        let units = if units.is_empty() { units } else { format!(" or HEADER:UNIT, with one of {units}") };
        Err(self.error(&format!("no column for {field} among {headers}; name it with {flag} {field}=HEADER{units}")))
    }

    pub fn require_rows(&self) -> Result<(), UsageError> {
        if self.rows.is_empty() { Err(self.error("it has a header and no rows")) } else { Ok(()) }
    }

    pub fn error(&self, problem: &str) -> UsageError {
        UsageError(printable(&format!("{}: {problem}", self.origin)).into_owned())
    }

    /// Takes the bare numbers of the field `memory` as GiB, if they are so small beside those of `cpu` that any
    /// smaller unit is absurd. Returns a note if it did.
    pub fn settle_memory_unit(&mut self, overrules_header: bool) -> Option<String> {
        const GIB: f64 = (1 << 30) as f64;
        const MOST_GIB_FOR_A_CORE: f64 = 32.0;
        self.columns.get("memory")?.unit.is_none_or(|unit| overrules_header && unit < 1e9).then_some(())?;
        let for_a_core = |row: Row<'_>| {
            let memory = cells::amount(row.text("memory")?, Measure::Number, None, self.style).ok()?;
            Some(memory * 1000.0 / row.amount("cpu").ok()??).filter(|ratio| ratio.is_normal())
        };
        let mut ratios: Vec<f64> = self.rows().filter_map(for_a_core).collect();
        ratios.sort_by(f64::total_cmp);
        ratios.get(ratios.len() / 2).filter(|median| **median <= MOST_GIB_FOR_A_CORE)?;
        let column = self.columns.get_mut("memory")?;
        column.unit = Some(GIB);
        let (header, flag) = (&column.header, self.layout.flag);
        Some(format!(
            "By their size, the numbers under {header} are GiB. Name another unit with {flag} memory=HEADER:UNIT."
        ))
    }

    /// Which column each field is read from and which are passed over, so that a wrong guess shows.
    pub fn describe(&self) -> Vec<String> {
        const SHOWN: usize = 8;
        let pairs: Vec<_> = self.columns.iter().map(|(field, column)| format!("{field}={}", column.header)).collect();
        let mut notes = vec![format!("Read {} rows of {} with {}.", self.rows.len(), self.origin, pairs.join(", "))];
        let unused: Vec<_> = self.unused_resources().map(|(header, _)| header).collect();
        if !unused.is_empty() {
            let more = if unused.len() > SHOWN { format!(" and {} more", unused.len() - SHOWN) } else { String::new() };
            notes.push(format!(
                "Columns that look like resources and are not used: {}{more}. To use one, pass {} FIELD=HEADER.",
                unused[..unused.len().min(SHOWN)].join(", "),
                self.layout.flag
            ));
        }
        notes
    }

    /// The headers that look like a resource, and that no field is read from.
    pub fn unused_resources(&self) -> impl Iterator<Item = (&str, Resource)> {
        let unused = self.header.cells().enumerate().filter(|(at, _)| !self.is_used(*at));
        unused.filter_map(|(_, header)| Some((header, Resource::of(header)?)))
    }

    fn is_used(&self, at: usize) -> bool {
        self.columns.values().any(|column| column.at == at)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|cells| Row { table: self, cells })
    }
}

impl<'a> Row<'a> {
    pub fn line(&self) -> usize {
        self.cells.line
    }

    pub fn has(&self, field: &str) -> bool {
        self.table.has(field)
    }

    pub(crate) fn cell(&self, column: usize) -> &'a str {
        self.cells.cell(column)
    }

    /// `None` if the table has no such column, or the cell is blank.
    pub fn text(&self, field: &str) -> Option<&'a str> {
        Some(self.cell(self.table.columns.get(field)?.at)).filter(|cell| !cells::is_blank(cell))
    }

    pub fn amount(&self, field: &str) -> Result<Option<f64>, UsageError> {
        if self.cells.is_wider_than(self.table.header.width()) {
            return Err(self.fault("this row has more cells than the header; quote those that hold a separator"));
        }
        let Some((column, cell)) = self.table.columns.get(field).zip(self.text(field)) else { return Ok(None) };
        if column.measure == Measure::Price {
            return self.price(column, cell).map(Some).map_err(|problem| self.fault(&problem));
        }
        let amount = cells::amount(cell, column.measure, column.unit, self.table.style);
        amount.map(Some).map_err(|problem| self.error(field, &format!("is {cell:?}: {problem}")))
    }

    fn price(&self, column: &Column, cell: &str) -> Result<f64, String> {
        let next = if self.table.is_used(column.at + 1) { "" } else { self.cell(column.at + 1) };
        if cell == "0" && next.bytes().all(|byte| byte.is_ascii_digit()) && next.bytes().any(|byte| byte != b'0') {
            return Err(format!("this may be the price 0,{next}; write 0.{next}, or 0.0 if it is free"));
        }
        cells::amount(cell, column.measure, column.unit, self.table.style).map_err(|error| format!("{cell:?} {error}"))
    }

    pub fn required(&self, field: &str) -> Result<f64, UsageError> {
        self.amount(field)?.ok_or_else(|| self.error(field, "is blank; fill it in, or remove the row"))
    }

    pub fn error(&self, field: &str, problem: &str) -> UsageError {
        self.fault(&format!("{} {problem}", self.table.header_of(field).unwrap_or(field)))
    }

    pub(crate) fn fault(&self, problem: &str) -> UsageError {
        UsageError(printable(&format!("{}:{}: {problem}", self.table.origin, self.line())).into_owned())
    }
}

fn find_header(text: &str, sheet: &Sheet, layout: &Layout) -> Result<spreadsheet::Table<Columns>, String> {
    let recognise = |at, row: &spreadsheet::Row| {
        // Bare data counts for more than one header that is known, and for less than two.
        if (layout.is_bare)(row) {
            return if at == 0 { (3, columns::in_order(row.width(), layout.fields)) } else { (0, Columns::new()) };
        }
        let columns = columns::find(row, layout.fields, sheet);
        (2 * columns.len(), columns)
    };
    let table = spreadsheet::Table::read(text, layout.is_comment, recognise);
    table.map_err(|quote| format!("line {}: {quote}", quote.line))?.ok_or_else(|| "it is empty".into())
}
