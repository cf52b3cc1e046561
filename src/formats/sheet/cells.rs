//! Numbers, units and times, as people and spreadsheets write them.

use ebbtide_model::Time;

use super::columns::Columns;
use super::dates::Written;
use super::{DateOrder, Sheet};
use crate::spreadsheet::{CURRENCY_SIGNS, DecimalMark, NumberError, Table, number, split_unit};

const DAY: f64 = 86_400.0;
/// A spreadsheet keeps a date as a count of days. These are the years 2000 to 2099.
const SERIAL_DATES: std::ops::Range<f64> = 36_526.0..73_051.0;
const SERIAL_OF_1970: f64 = 25_569.0;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Text,
    Number,
    /// For an hour, in any one currency.
    Price,
    Millicores,
    Gpus,
    Bytes,
    /// A length of time.
    Seconds,
    /// Seconds since some origin, or a date.
    Instant,
}

impl Measure {
    /// Each unit's names, and its size.
    pub fn units(self) -> &'static [(&'static [&'static str], f64)] {
        const KI: f64 = 1024.0;
        match self {
            Self::Text | Self::Number => &[],
            Self::Price => &[
                (&["hour", "h", "hr", "hrs", "hourly"], 1.0),
                (&["day", "daily"], 1.0 / 24.0),
                (&["week", "weekly"], 1.0 / 168.0),
                (&["month", "mo", "monthly"], 1.0 / 730.0),
                (&["year", "yr", "yearly", "annually"], 1.0 / 8760.0),
            ],
            Self::Gpus => &[(&["gpus", "gpu", "x"], 1.0), (&["percent"], 0.01)],
            Self::Millicores => &[
                (&["cores", "core", "cpu", "cpus", "vcpu", "vcpus"], 1000.0),
                (&["m", "milli", "millis", "millicores", "mcpu"], 1.0),
                (&["percent"], 10.0),
            ],
            Self::Bytes => &[
                (&["bytes", "b"], 1.0),
                (&["KiB", "ki"], KI),
                (&["MiB", "mi"], KI * KI),
                (&["GiB", "gi"], KI * KI * KI),
                (&["TiB", "ti"], KI * KI * KI * KI),
                (&["kB", "k"], 1e3),
                (&["MB", "m"], 1e6),
                (&["GB", "g"], 1e9),
                (&["TB", "t"], 1e12),
            ],
            Self::Seconds | Self::Instant => &[
                (&["s", "sec", "secs", "seconds"], 1.0),
                (&["ms", "millis", "milliseconds"], 1e-3),
                (&["us", "microseconds"], 1e-6),
                (&["min", "m", "mins", "minutes"], 60.0),
                (&["h", "hours", "hrs"], 3600.0),
                (&["d", "days"], DAY),
            ],
        }
    }

    pub fn unit(self, name: &str) -> Option<f64> {
        let named = |(names, _): &&(&[&str], f64)| names.iter().any(|own| own.eq_ignore_ascii_case(name));
        self.units().iter().find(named).map(|(_, size)| *size)
    }

    pub fn unit_names(self) -> String {
        self.units().iter().map(|(names, _)| names[0]).collect::<Vec<_>>().join(", ")
    }
}

/// What a whole file shows about how its cells are written.
#[derive(Clone, Copy, Default)]
pub(super) struct Style {
    mark: Option<DecimalMark>,
    order: Option<DateOrder>,
    /// What the times that are bare numbers count, if they show it.
    count: Option<Count>,
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    Seconds,
    /// They are a spreadsheet's dates.
    Days,
}

impl Count {
    fn of(times: &[f64]) -> Option<Self> {
        if times.iter().any(|time| *time > 0.0 && !SERIAL_DATES.contains(time)) {
            return Some(Self::Seconds);
        }
        // Long fractions that are all whole seconds of a day are no chance.
        let long: Vec<_> = times.iter().filter(|time| is_finer_than_millis(**time)).map(|days| days * DAY).collect();
        (long.len() > 1 && long.iter().all(|seconds| (seconds - seconds.round()).abs() < 0.005)).then_some(Self::Days)
    }
}

/// The tail of 45100.00000000001 is only the error of a float.
fn is_finer_than_millis(time: f64) -> bool {
    (time * 1e3 - (time * 1e3).round()).abs() > 1e-4
}

impl Style {
    pub fn of(table: &Table<Columns>, sheet: &Sheet) -> Self {
        let cells = |is_wanted: fn(Measure) -> bool| {
            let columns = table.columns.values().filter(move |column| is_wanted(column.measure));
            columns.flat_map(|column| table.rows.iter().map(|row| row.cell(column.at)))
        };
        let times = || cells(|measure| measure == Measure::Instant);
        let numbers = cells(|measure| measure != Measure::Text).filter(|cell| !cell.contains('=') && !is_date(cell));
        let mark = sheet.decimal.or_else(|| table.decimal_mark(numbers.map(without_code)));
        let bare: Vec<f64> = times().filter_map(|cell| number(cell, mark).ok()).collect();
        let order = sheet.dates.or_else(|| times().find_map(|cell| Written::of(cell)?.order()));
        Self { mark, order, count: Count::of(&bare) }
    }
}

pub(super) fn is_blank(cell: &str) -> bool {
    let blanks = ["", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<none>", "unknown"];
    blanks.iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

/// As 20260601 or 20260601093000.
pub(super) fn is_compact_date(cell: &str) -> bool {
    let is_shaped =
        matches!(cell.len(), 8 | 12 | 14) && cell.starts_with("20") && cell.bytes().all(|it| it.is_ascii_digit());
    is_shaped && cell[..8].parse::<Time>().is_ok()
}

fn is_date(cell: &str) -> bool {
    cell.contains(':') || cell.matches(['-', '/']).count() > 1 || Written::of(cell).is_some()
}

/// A cell in its measure's own unit. `unit` is the column's, which one in the cell overrides.
pub(super) fn amount(cell: &str, measure: Measure, unit: Option<f64>, style: Style) -> Result<f64, String> {
    let mark = style.mark;
    match measure {
        Measure::Instant if is_date(cell) => return date(cell, style.order),
        Measure::Seconds if is_date(cell) => return clock_time(cell),
        Measure::Gpus if let Some(count) = gpus_in_words(cell) => return Ok(count),
        Measure::Price => {
            return price(cell, unit, mark).map_err(|error| match error {
                NumberError::Ambiguous => {
                    format!("{error}; write it with no thousands mark and with two or four decimals")
                }
                _ => error.to_string(),
            });
        }
        _ => {}
    }
    let (digits, mut suffix) = split_unit(cell);
    if let (Measure::Seconds, None, Ok(duration)) = (measure, measure.unit(suffix), humantime::parse_duration(cell)) {
        return Ok(duration.as_secs_f64());
    }
    // A remark may follow, as in "2 vCPUs for a 4h 48m burst" or "8X V100".
    if matches!(measure, Measure::Millicores | Measure::Gpus) {
        suffix = suffix.split_whitespace().next().unwrap_or_default();
    }
    let value = number(&digits, mark).map_err(|error| match error {
        NumberError::Ambiguous => format!("it {error}; say which mark is decimal with --decimal"),
        NumberError::Other if measure == Measure::Instant => {
            "it is no time; write seconds, or a date as 2026-06-01 09:30".into()
        }
        _ => format!("it {error}"),
    })?;
    if measure == Measure::Instant && SERIAL_DATES.contains(&value) {
        let is_bare = unit.is_none() && suffix.is_empty();
        if unit == Some(DAY) || is_bare && style.count == Some(Count::Days) {
            return Ok(((value - SERIAL_OF_1970) * DAY).round());
        } else if is_bare && style.count.is_none() && is_finer_than_millis(value) {
            return Err("it may be a spreadsheet's date or seconds; name the column as HEADER:d or HEADER:s".into());
        }
    }
    let unit = match (suffix, measure) {
        ("", Measure::Bytes) => unit.ok_or_else(|| {
            format!("it has no unit; name the column as HEADER:UNIT, with one of {}", measure.unit_names())
        })?,
        ("", Measure::Millicores) => unit.unwrap_or(1000.0),
        // No trace is from after the year 5000, so this counts milliseconds.
        ("", Measure::Instant) if value > 1e11 => unit.unwrap_or(1e-3),
        ("", _) => unit.unwrap_or(1.0),
        _ => measure.unit(suffix).ok_or_else(|| format!("{suffix:?} is not a unit of this column; remove it"))?,
    };
    Ok(value * unit)
}

/// For an hour. A currency may stand on either side, and a period may follow. One letter alone, as in `5K`, is neither.
pub(crate) fn price(cell: &str, unit: Option<f64>, mark: Option<DecimalMark>) -> Result<f64, NumberError> {
    let (digits, suffix) = split_unit(without_code(cell));
    let is_known = |word: &str| {
        let is_currency = word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase());
        is_currency || ["", "per", "a", "an", "usd", "eur"].contains(&word) || Measure::Price.unit(word).is_some()
    };
    if !suffix.split([' ', '/']).all(is_known) {
        return Err(NumberError::Other);
    }
    let amount = number(digits.trim_end_matches('/').trim_end_matches(CURRENCY_SIGNS), mark)?;
    Ok(match period_of(cell).or(unit) {
        // A price list has no more decimals than this.
        Some(share) if share != 1.0 => (amount * share * 1e10).round() / 1e10,
        _ => amount,
    })
}

/// What share of the period that a price names is an hour.
pub(crate) fn period_of(cell: &str) -> Option<f64> {
    Measure::Price.unit(split_unit(without_code(cell)).1.rsplit([' ', '/']).next()?)
}

/// Drops the letters of `USD 1`, `US$1` or `R$ 1`.
fn without_code(cell: &str) -> &str {
    let rest = cell.trim_start_matches(|c: char| c.is_ascii_uppercase());
    if cell.len() - rest.len() > 1 || rest.starts_with(CURRENCY_SIGNS) { rest } else { cell }
}

/// Slurm's `cpu=4,gres/gpu=2` or `gpu:a100:2`, or a share such as `1/2X A10`.
fn gpus_in_words(cell: &str) -> Option<f64> {
    let count = |digits: &str| digits.parse::<u16>().ok().map(f64::from);
    if cell.contains(['=', ':']) {
        let is_gpus = |item: &&str| matches!(item.trim_start_matches("gres/").split(['=', ':']).next(), Some("gpu"));
        let Some(item) = cell.split(',').find(is_gpus) else { return cell.contains('=').then_some(0.0) };
        return count(item.rsplit(['=', ':']).next()?);
    }
    let (part, rest) = cell.split_once('/')?;
    let whole = count(rest.split(|c: char| !c.is_ascii_digit()).next()?).filter(|whole| *whole > 0.0)?;
    Some(count(part)? / whole)
}

fn date(cell: &str, order: Option<DateOrder>) -> Result<f64, String> {
    let written = || Written::of(cell).ok_or("it is not a date; write it as 2026-06-01 14:30:00")?.time(order);
    Ok(cell.parse::<Time>().or_else(|_| written())?.millis() as f64 / 1000.0)
}

/// Slurm writes whole days before the hours, as in 1-01:00:00.
fn clock_time(cell: &str) -> Result<f64, String> {
    let (days, clock) = cell.split_once('-').unwrap_or(("0", cell));
    match [days].into_iter().chain(clock.split(':')).map(str::parse::<u32>).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok(&[days, hours, minutes, seconds]) => {
            Ok(f64::from(days) * DAY + f64::from(hours) * 3600.0 + f64::from(minutes) * 60.0 + f64::from(seconds))
        }
        _ => Err("it is not a length of time; write seconds, 1h30m or 1:30:00".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_read_in_their_own_unit_or_their_columns() {
        let (point, comma) = (Some(DecimalMark::Point), Some(DecimalMark::Comma));
        for (cell, measure, unit, mark, expected) in [
            ("250m", Measure::Millicores, None, point, 250.0),
            ("1,5", Measure::Millicores, None, comma, 1500.0),
            ("12.000", Measure::Millicores, Some(1.0), comma, 12_000.0),
            ("1 024 MiB", Measure::Bytes, Some(1.0), None, f64::from(1 << 30)),
            ("1.25E+07", Measure::Instant, None, point, 12_500_000.0),
            ("1767571200000", Measure::Instant, None, None, 1_767_571_200.0),
            ("2026/01/05 00:00:00", Measure::Instant, None, None, 1_767_571_200.0),
            ("46027.375", Measure::Instant, Some(DAY), point, 1_767_603_600.0),
            ("1h30m", Measure::Seconds, None, None, 5400.0),
            ("1:30:00", Measure::Seconds, None, None, 5400.0),
            ("1-01:00:00", Measure::Seconds, None, None, 90_000.0),
            ("45100.00000000001", Measure::Instant, None, point, 45_100.000_000_000_01),
            ("2 vCPUs for a 4h 48m burst", Measure::Millicores, None, point, 2000.0),
            ("8X V100 (NVlink)", Measure::Gpus, None, point, 8.0),
            ("1/2X A10", Measure::Gpus, None, point, 0.5),
            ("cpu=4,gres/gpumem=80,gres/gpu=2,mem=8G", Measure::Gpus, None, point, 2.0),
            ("cpu=4,mem=8G", Measure::Gpus, None, point, 0.0),
            ("gpu:a100:4", Measure::Gpus, None, point, 4.0),
            ("0.096 USD per Hour", Measure::Price, None, point, 0.096),
            ("0,096 €/h", Measure::Price, None, comma, 0.096),
            ("$70.08 monthly", Measure::Price, None, point, 0.096),
            ("$1,234.50", Measure::Number, None, point, 1234.5),
        ] {
            assert_eq!(amount(cell, measure, unit, Style { mark, ..Style::default() }), Ok(expected), "{cell}");
        }
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        for (cell, measure) in [
            ("1,234", Measure::Number),
            ("01/02/2026 10:00", Measure::Instant),
            ("46095.37534722", Measure::Instant),
            ("1:30", Measure::Seconds),
            ("512", Measure::Bytes),
            ("NaN", Measure::Number),
            ("RTX3090", Measure::Number),
            ("RTX3090", Measure::Gpus),
            ("0.1 per core", Measure::Price),
            ("-1", Measure::Number),
        ] {
            assert!(amount(cell, measure, None, Style::default()).is_err(), "{cell}");
        }
    }
}
