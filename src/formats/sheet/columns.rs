//! Which column of a header row holds which field.

use std::collections::BTreeMap;

use super::{Measure, Sheet};
use crate::spreadsheet::Row;

/// Something that is read from a column.
pub struct Field {
    pub(super) name: &'static str,
    pub(super) measure: Measure,
    finder: Finder,
}

enum Finder {
    Headers(&'static [&'static str]),
    Chooser(fn(&Row) -> Option<usize>),
}

/// `headers` are its usual ones, the best first, as [`plain`] writes them. A unit may follow each in a file.
/// `plancpu:percent` has that unit where the file names none.
pub const fn field(name: &'static str, measure: Measure, headers: &'static [&'static str]) -> Field {
    Field { name, measure, finder: Finder::Headers(headers) }
}

/// A field whose column is chosen by looking at the whole header row.
pub(crate) const fn chosen_field(name: &'static str, measure: Measure, choose: fn(&Row) -> Option<usize>) -> Field {
    Field { name, measure, finder: Finder::Chooser(choose) }
}

pub(super) struct Column {
    pub at: usize,
    pub header: String,
    pub measure: Measure,
    pub unit: Option<f64>,
}

pub(super) type Columns = BTreeMap<&'static str, Column>;

/// The fields that the user named come first. A header that is usual for two fields goes to the first.
pub(super) fn find(header: &Row, fields: &[Field], sheet: &Sheet) -> Columns {
    let named = fields.iter().filter_map(|it| Some((it.name, it.named_in(header, sheet.columns.get(it.name)?)?)));
    let mut columns: Columns = named.collect();
    for field in fields.iter().filter(|field| !sheet.columns.contains_key(field.name)) {
        if let Some(column) = field.usual_in(header).filter(|found| columns.values().all(|it| it.at != found.at)) {
            columns.insert(field.name, column);
        }
    }
    columns
}

/// For a file with no header, whose columns are the first fields.
pub(super) fn in_order(width: usize, fields: &[Field]) -> Columns {
    let column = |(at, it): (usize, &Field)| (it.name, it.column(at, it.name, None));
    fields.iter().enumerate().take(width).map(column).collect()
}

impl Field {
    fn column(&self, at: usize, header: &str, unit: Option<f64>) -> Column {
        Column { at, header: header.to_owned(), measure: self.measure, unit }
    }

    fn named_in(&self, header: &Row, named: &str) -> Option<Column> {
        let with_unit = named.rsplit_once(':').and_then(|(name, unit)| Some((name, Some(self.measure.unit(unit)?))));
        let (name, unit) = with_unit.unwrap_or((named, None));
        let at = header
            .cells()
            .position(|cell| cell == name)
            .or_else(|| header.cells().position(|cell| plain(cell) == plain(name)))?;
        Some(self.column(at, header.cell(at), unit.or_else(|| self.measure.unit(words(header.cell(at)).last()?))))
    }

    fn usual_in(&self, header: &Row) -> Option<Column> {
        let usual = match self.finder {
            Finder::Chooser(choose) => return choose(header).map(|at| self.column(at, header.cell(at), None)),
            Finder::Headers(usual) => usual,
        };
        let cells: Vec<String> = header.cells().map(plain).collect();
        usual.iter().find_map(|usual| {
            let (usual, own_unit) = usual.split_once(':').unwrap_or((usual, ""));
            cells.iter().enumerate().find_map(|(at, cell)| {
                let unit = match cell.strip_prefix(usual)? {
                    "" => self.measure.unit(own_unit),
                    unit => Some(self.measure.unit(unit.strip_prefix("in").unwrap_or(unit))?),
                };
                Some(self.column(at, header.cell(at), unit))
            })
        })
    }
}

/// What a header seems to be about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    Other,
}

impl Resource {
    pub(super) fn of(header: &str) -> Option<Self> {
        let words = words(header);
        let has = |parts: &[&str], whole: &[&str]| {
            parts.iter().any(|part| plain(header).contains(part)) || words.iter().any(|it| whole.contains(&it.as_str()))
        };
        if has(&["gpu", "accelerator"], &["tpu", "tpus", "fpga", "fpgas", "rdma", "disk", "storage", "gres", "vram"]) {
            Some(Self::Other)
        } else if has(&["memory"], &["mem", "ram", "rss"]) {
            Some(Self::Memory)
        } else {
            has(&["cpu"], &["core", "cores"]).then_some(Self::Cpu)
        }
    }
}

/// In lower case, with only letters and digits.
pub(crate) fn plain(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// In lower case. A word ends at a sign, or where a capital follows a small letter, except in a unit such as GiB.
fn words(header: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in header.replace("iB", "ib").replace("kB", "kb").chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}
