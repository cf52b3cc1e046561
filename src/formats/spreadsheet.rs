//! CSV as spreadsheets save it: with any common separator, empty rows and local ways to write numbers.

use std::cmp::Reverse;

use serde::Deserialize;

pub(super) const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may stand.
const HEADER_WITHIN: usize = 50;
pub(super) const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];

#[derive(Clone, Default)]
pub struct Row {
    pub line: usize,
    /// Trimmed.
    cells: csv::StringRecord,
}

impl Row {
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter()
    }

    /// Empty past the end of the row.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Whether it has something beyond the header's last column, as it does if a separator was not quoted.
    pub fn is_wider_than(&self, width: usize) -> bool {
        self.cells().skip(width).any(|cell| !cell.is_empty())
    }

    /// The cells that are neither empty nor a ruled line.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells().filter(|cell| !cell.trim_matches(['-', '=', '_', ':']).is_empty())
    }
}

/// A quote that is never closed would make one cell of all the rows after it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a quote in this row is never closed; close it, or remove it")]
pub struct OpenQuote {
    pub line: usize,
}

/// The rows of a file below its header. `C` is what the caller made of the header.
pub struct Table<C> {
    pub columns: C,
    pub header: Row,
    pub rows: Vec<Row>,
    separator: u8,
}

impl<C> Table<C> {
    /// Finds the separator and the header, which may stand below some titles. `recognise` is given each likely row with
    /// its index, and returns a score and the columns. The first row with the highest score is the header.
    /// `None` if the file has no rows.
    pub fn read(
        text: &str,
        is_comment: fn(&Row) -> bool,
        recognise: impl Fn(usize, &Row) -> (usize, C),
    ) -> Result<Option<Self>, OpenQuote> {
        let rows_by = |separator| rows(text, separator).filter(move |row| !row.as_ref().is_ok_and(is_comment));
        let likely = separators(text).into_iter().enumerate().flat_map(|(rank, separator)| {
            let first: Vec<Row> = rows_by(separator).take(HEADER_WITHIN).flatten().collect();
            // Between equal scores, the separator that splits the most rows wins. If that is even too, the comma loses,
            // since it may be a decimal one.
            let split = first.iter().filter(|row| row.width() > 1).count();
            let merit = (split, if split > 0 { rank } else { 0 });
            first.into_iter().enumerate().map(move |(at, row)| (separator, merit, at, row))
        });
        let scored = likely.map(|(separator, merit, at, row)| (recognise(at, &row), merit, separator, at, row));
        let best = scored.min_by_key(|((score, _), merit, ..)| Reverse((*score, *merit)));
        let rows: Vec<Row> = rows_by(best.as_ref().map_or(b',', |best| best.2)).collect::<Result<_, _>>()?;
        Ok(best.map(|((_, columns), _, separator, at, header)| {
            // Files that were joined repeat their header.
            let rows = rows.into_iter().skip(at + 1).filter(|row| !row.cells().eq(header.cells())).collect();
            Self { columns, header, rows, separator }
        }))
    }

    /// The decimal mark that these cells prove. With no proof, a point is decimal in a file separated by commas.
    pub fn decimal_mark<'a>(&self, numbers: impl Iterator<Item = &'a str>) -> Option<DecimalMark> {
        DecimalMark::of(numbers, self.separator)
    }
}

fn stated_separator(text: &str) -> Option<u8> {
    text.trim_start_matches('"').strip_prefix("sep=")?.bytes().next().filter(u8::is_ascii)
}

/// The one that a `sep=` line names, or else all that are common, the comma first.
fn separators(text: &str) -> Vec<u8> {
    stated_separator(text).map_or_else(|| SEPARATORS.into(), |stated| vec![stated])
}

/// Every row but for empty ones, ruled lines and comments. Titles and the header are among them.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Result<Row, OpenQuote>> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Text in memory, read with rows of any length, gives no errors.
    let rows = reader.into_records().map_while(Result::ok).map(|record| {
        // The reader places a row at the blank lines before it.
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank_lines = text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count();
        let line = line + blank_lines;
        // The reader ends an open quote at the next quote or at the end of the file, and reports neither.
        let is_written = |cell: &str| text[byte..].contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        if record.iter().any(|cell| cell.contains('\n') && !is_written(cell) && !is_written(cell.trim_end())) {
            return Err(OpenQuote { line });
        }
        Ok(Row { line, cells: record.iter().map(clean).collect() })
    });
    rows.skip(usize::from(stated_separator(text).is_some())).filter(|row| {
        let Ok(row) = row else { return true };
        let mut filled = row.filled();
        filled.next().is_some_and(|first| !first.starts_with('#') || filled.next().is_some())
    })
}

/// Undoes padding, and the `="text"` and `'text` that keep a spreadsheet from converting a cell.
fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.unwrap_or_else(|| cell.trim_matches('\'')).trim()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    fn of<'a>(numbers: impl Iterator<Item = &'a str>, separator: u8) -> Option<Self> {
        let (mut proven, mut has_comma) = (None, false);
        for number in numbers.filter(|number| number.contains(['.', ','])) {
            has_comma |= number.contains(',');
            if let Some(shown) = Self::shown(&split_unit(number).0)
                && proven.replace(shown).is_some_and(|other| other != shown)
            {
                return None;
            }
        }
        proven.or((separator == b',' && !has_comma).then_some(Self::Point))
    }

    /// Where a mark cannot be one that groups thousands, or can be no other.
    fn shown(digits: &str) -> Option<Self> {
        let digits = digits.trim_start_matches(['-', '+']);
        let at = digits.rfind(['.', ','])?;
        let (before, mark, after) = (&digits[..at], char::from(digits.as_bytes()[at]), &digits[at + 1..]);
        let (own, other) = if mark == '.' { (Self::Point, Self::Comma) } else { (Self::Comma, Self::Point) };
        if before.contains(mark) {
            return Some(other).filter(|_| after.len() == 3);
        }
        let could_group = after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
        (!could_group).then_some(own)
    }
}

/// The number without its currency sign and its spaces, and what follows it.
pub fn split_unit(cell: &str) -> (String, &str) {
    let cell = cell.trim_matches(|c: char| CURRENCY_SIGNS.contains(&c) || c.is_whitespace());
    let is_exponent = |at: usize| {
        let rest = cell[at..].strip_prefix(['e', 'E']).unwrap_or_default();
        rest.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit())
    };
    let unit = cell.char_indices().find(|(at, c)| c.is_alphabetic() && !is_exponent(*at));
    let (digits, unit) = cell.split_at(unit.map_or(cell.len(), |(at, _)| at));
    (digits.chars().filter(|c| !c.is_whitespace() && !"'’".contains(*c)).collect(), unit)
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NumberError {
    /// The fix is the caller's to name.
    #[error("may have decimals or thousands")]
    Ambiguous,
    #[error("is negative; write zero or more")]
    Negative,
    #[error("is not a number; write one such as 0.192")]
    Other,
}

/// Reads the digits that [`split_unit`] gives. `mark` is the file's, and decides where they do not show their own.
pub fn number(digits: &str, mark: Option<DecimalMark>) -> Result<f64, NumberError> {
    let (decimal, grouping) = match DecimalMark::shown(digits).or(mark) {
        Some(DecimalMark::Comma) => (',', '.'),
        None if digits.contains(['.', ',']) => return Err(NumberError::Ambiguous),
        _ => ('.', ','),
    };
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
    let is_grouped_well = whole.split(grouping).skip(1).all(|group| group.len() == 3) && !fraction.contains(grouping);
    match digits.replace(grouping, "").replace(decimal, ".").parse::<f64>() {
        Ok(value) if is_grouped_well && (0.0..1e19).contains(&value) => Ok(value),
        Ok(value) if value < 0.0 => Err(NumberError::Negative),
        _ => Err(NumberError::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_that_is_never_closed_is_an_error_with_its_line() {
        let rows = |text: &str| {
            let table = Table::read(text, |row| row.cell(0).starts_with('#'), |_, row| (row.width(), ()));
            table.map(|table| table.unwrap().rows.len())
        };
        assert_eq!(rows("a,b\n1,\"two\n\"\"lines\"\"\" \n2,12\" disk\n"), Ok(2));
        for (text, line) in [
            ("a,b\n1,\"open\n2,x\n", 2),
            ("a;b\n\n1;\"open\n2;\"closed\"\n3;x\n", 3),
            ("a,b\n# see,\"this\n1,x\n", 2),
            ("\"a,b\n1,x\n", 1),
        ] {
            assert_eq!(rows(text), Err(OpenQuote { line }), "{text}");
        }
    }

    #[test]
    fn a_number_that_shows_its_mark_is_not_read_by_the_files() {
        assert_eq!(number("0.096", Some(DecimalMark::Comma)), Ok(0.096));
        assert_eq!(number("1.096", Some(DecimalMark::Comma)), Ok(1096.0));
        assert_eq!(DecimalMark::of(["0,5", "1.096"].into_iter(), b';'), Some(DecimalMark::Comma));
        assert_eq!(DecimalMark::of(["0,5", "0.5", "1.096"].into_iter(), b';'), None);
    }
}
