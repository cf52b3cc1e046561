//! Numbers, units and times, as people and spreadsheets write them.

use ebbtide_formats::spreadsheet::{DecimalMark, NumberError, number, split_unit};
use ebbtide_model::Time;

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
                (&["h", "hr", "hour", "perhour", "usd", "eur"], 1.0),
                (&["usdh", "usdhr", "usdhour", "usdperhour", "eurh", "eurhr", "eurhour", "eurperhour"], 1.0),
            ],
            Self::Millicores => &[
                (&["cores", "core", "cpu", "cpus", "vcpu", "vcpus"], 1000.0),
                (&["m", "milli", "millis", "millicores", "mcpu"], 1.0),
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
        // Those of a price only tell its column apart.
        let units = self.units().iter().filter(|_| self != Self::Price);
        units.map(|(names, _)| names[0]).collect::<Vec<_>>().join(", ")
    }
}

pub fn is_blank(cell: &str) -> bool {
    ["", "-", "na", "n/a", "null", "none", "unknown"].iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

/// As 20260601 or 20260601093000.
pub fn is_compact_date(cell: &str) -> bool {
    let is_shaped =
        matches!(cell.len(), 8 | 12 | 14) && cell.starts_with("20") && cell.bytes().all(|it| it.is_ascii_digit());
    is_shaped && cell[..8].parse::<Time>().is_ok()
}

/// A cell in its measure's own unit. `unit` is the column's, which one in the cell overrides.
pub fn amount(cell: &str, measure: Measure, unit: Option<f64>, mark: Option<DecimalMark>) -> Result<f64, String> {
    let is_date = cell.contains([':', '/']) || cell.matches('-').count() > 1;
    match measure {
        Measure::Instant if is_date => return date(cell),
        Measure::Seconds if is_date => return clock_time(cell),
        _ => {}
    }
    let (digits, suffix) = split_unit(cell);
    if let (Measure::Seconds, None, Ok(duration)) = (measure, measure.unit(suffix), humantime::parse_duration(cell)) {
        return Ok(duration.as_secs_f64());
    }
    let value = number(&digits, mark).map_err(|error| match error {
        NumberError::Ambiguous => format!("it {error}; say which mark is decimal with --decimal"),
        NumberError::Other if measure == Measure::Instant => {
            "it is no time; write seconds, or a date as 2026-06-01 09:30".into()
        }
        _ => format!("it {error}"),
    })?;
    if measure == Measure::Instant && SERIAL_DATES.contains(&value) {
        let is_finer_than_millis = digits.rsplit_once(['.', ',']).is_some_and(|(_, fraction)| fraction.len() > 3);
        if unit == Some(DAY) {
            return Ok(((value - SERIAL_OF_1970) * DAY).round());
        } else if unit.is_none() && suffix.is_empty() && is_finer_than_millis {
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

fn date(cell: &str) -> Result<f64, String> {
    let time = cell.trim_end_matches(" UTC").replace('/', "-").parse::<Time>();
    let unclear = |_| "it is not a date with the year first; write it as 2026-06-01 14:30:00".to_owned();
    Ok(time.map_err(unclear)?.millis() as f64 / 1000.0)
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
            ("$1,234.50", Measure::Number, None, point, 1234.5),
        ] {
            assert_eq!(amount(cell, measure, unit, mark), Ok(expected), "{cell}");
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
            ("-1", Measure::Number),
        ] {
            assert!(amount(cell, measure, None, None).is_err(), "{cell}");
        }
    }
}
