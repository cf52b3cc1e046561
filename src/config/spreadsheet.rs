//! CSV as spreadsheets save it: with any common separator, title rows, empty rows and local ways to write numbers.

const SEPARATORS: [u8; 4] = *b",;\t|";

pub struct Sheet {
    /// Every row that is not empty, titles and the header included.
    pub rows: Vec<Row>,
    separator: u8,
}

pub struct Row {
    pub line: u64,
    /// Trimmed.
    pub cells: Vec<String>,
}

impl Row {
    /// Empty past the end of the row.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

impl Sheet {
    /// The separator is the one that a `sep=` line names, or else the one that splits the most rows.
    pub fn parse(text: &str) -> Self {
        let stated = text.trim_start_matches('"').strip_prefix("sep=").and_then(|rest| rest.bytes().next());
        let split_rows = |sheet: &Self| sheet.rows.iter().filter(|row| row.cells.len() > 1).count();
        // Of equals the last wins, and that is not the comma, which may be a decimal one.
        let likeliest = || SEPARATORS.iter().map(|each| Self::split(text, *each)).max_by_key(split_rows);
        let mut sheet = stated.map(|separator| Self::split(text, separator)).or_else(likeliest);
        if let Some(sheet) = sheet.as_mut().filter(|_| stated.is_some()) {
            sheet.rows.retain(|row| row.line > 1);
        }
        sheet.unwrap_or(Self { rows: Vec::new(), separator: b',' })
    }

    fn split(text: &str, separator: u8) -> Self {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
        // Text in memory, read with rows of any length, gives no errors.
        let rows = reader.into_records().flatten().map(|record| {
            // The reader places a row at the blank lines before it.
            let (line, byte) = record.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
            let blank_lines = text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count();
            Row { line: line + blank_lines as u64, cells: record.iter().map(clean).collect() }
        });
        let is_content = |row: &Row| row.cells.iter().any(|cell| !cell.is_empty()) && !row.cell(0).starts_with('#');
        Self { rows: rows.filter(is_content).collect(), separator }
    }

    /// Reads `0.192`, `0,192`, `$1,234.50` or `1 234,5 €`. The error names the cause and the fix.
    pub fn number(&self, cell: &str) -> Result<f64, String> {
        let is_currency = |c: char| "$€£¥₹".contains(c) || c.is_ascii_uppercase() || c.is_whitespace();
        let bare = cell.trim_matches(is_currency).replace(|c: char| c.is_whitespace() || "'’".contains(c), "");
        let may_group = |mark: char| {
            bare.split_once(mark).is_some_and(|(whole, rest)| {
                (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
            })
        };
        // A currency's code has several letters, or a sign beside them. One letter alone, as in `5K`, is something else.
        if cell.chars().filter(|c| is_currency(*c) && !c.is_whitespace()).map(|c| c.is_ascii_uppercase()).eq([true])
            && bare.chars().all(|c| !c.is_ascii_uppercase())
        {
            return Err(format!("{cell:?} is not a number; write one such as 0.192"));
        }
        let plain = match (bare.rfind(','), bare.rfind('.')) {
            (Some(comma), Some(point)) if comma > point => bare.replace('.', "").replace(',', "."),
            (Some(_), Some(_)) => bare.replace(',', ""),
            (Some(_), None) if may_group(',') && !self.has_clear_decimal(',') => return Err(ambiguous(cell)),
            (Some(_), None) => bare.replace(',', "."),
            (None, Some(_)) if may_group('.') && self.separator != b',' && self.has_clear_decimal(',') => {
                return Err(ambiguous(cell));
            }
            (None, _) => bare.clone(),
        };
        let number = plain.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| format!("{cell:?} is not a number; write one such as 0.192"))
    }

    /// Whether some cell uses this mark in a way that cannot be a grouping of thousands.
    fn has_clear_decimal(&self, mark: char) -> bool {
        let cells = self.rows.iter().flat_map(|row| &row.cells);
        cells.filter_map(|cell| cell.trim_matches(|c: char| !c.is_ascii_digit()).split_once(mark)).any(
            |(whole, rest)| {
                whole.bytes().chain(rest.bytes()).all(|byte| byte.is_ascii_digit()) && (whole == "0" || rest.len() != 3)
            },
        )
    }
}

fn ambiguous(cell: &str) -> String {
    format!("{cell:?} may have decimals or thousands; write it with no thousands mark and with two or four decimals")
}

/// Undoes padding, and the `="text"` and `'text` that keep a spreadsheet from converting a cell.
fn clean(cell: &str) -> String {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.unwrap_or_else(|| cell.trim_matches('\'')).trim().to_owned()
}
