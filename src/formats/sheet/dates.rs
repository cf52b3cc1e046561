//! Dates with the year, the day or the month first.

use ebbtide_model::Time;
use serde::Deserialize;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// How to read a date such as 01/06/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The three parts of a date as they stand, and the time of day that follows them.
pub(super) struct Written<'a> {
    parts: [&'a str; 3],
    is_dotted: bool,
    clock: &'a str,
}

impl<'a> Written<'a> {
    /// `None` unless the cell has the shape of a date.
    pub fn of(cell: &'a str) -> Option<Self> {
        let (mut rest, mut gaps) = (cell, Vec::new());
        let parts = [(); 3].map(|()| {
            let from = rest.trim_start_matches(['/', '.', '-', ',', ' ']);
            gaps.push(rest[..rest.len() - from.len()].trim());
            let is_word = from.starts_with(char::is_alphabetic);
            rest = from.trim_start_matches(|c: char| if is_word { c.is_alphabetic() } else { c.is_ascii_digit() });
            &from[..from.len() - rest.len()]
        });
        let is_short = |part: &str| matches!(part.len(), 1 | 2) && part.parse::<u8>().is_ok();
        let is_long = |part: &str| part.len() == 4 && part.parse::<u16>().is_ok();
        let [first, second, third] = parts;
        let is_year = is_long(third) || third.len() == 2 && is_short(third);
        let is_date = if month_named(first).is_some() {
            is_short(second) && is_year
        } else if month_named(second).is_some() {
            is_short(first) && is_year || is_long(first) && is_short(third)
        } else {
            // In 26-06-01, the year may stand at either end.
            let ends_in_year = is_short(first) && (is_long(third) || is_year && gaps[1] != "-");
            let has_one_gap = gaps[1] == gaps[2] && ["/", ".", "-"].contains(&gaps[1]);
            has_one_gap && is_short(second) && (ends_in_year || is_long(first) && is_short(third))
        };
        is_date.then(|| Self { parts, is_dotted: gaps[1] == ".", clock: rest.trim_start_matches([' ', ',', 'T']) })
    }

    /// The order that this date proves. Nobody puts the month first and writes dots.
    pub fn order(&self) -> Option<DateOrder> {
        match self.day_and_month()? {
            (_, 13..) => Some(DateOrder::MonthFirst),
            (13.., _) => Some(DateOrder::DayFirst),
            _ => self.is_dotted.then_some(DateOrder::DayFirst),
        }
    }

    /// The first two parts, if they are the day and the month in some order.
    fn day_and_month(&self) -> Option<(u8, u8)> {
        self.parts[0].parse().ok().zip(self.parts[1].parse().ok())
    }

    /// `order` is the file's. A time with no zone is in UTC.
    pub fn time(&self, order: Option<DateOrder>) -> Result<Time, &'static str> {
        let [first, second, third] = self.parts.map(|part| month_named(part).or(part.parse().ok()).unwrap_or(0));
        let (year, month, day) = match (self.day_and_month(), order) {
            (None, _) if month_named(self.parts[0]).is_some() => (third, first, second),
            (None, _) if self.parts[0].len() == 4 => (first, second, third),
            (Some(_), Some(DateOrder::MonthFirst)) => (third, first, second),
            (Some(_), None) if first != second => {
                return Err("the day or the month may be first; say which with --dates day-first or month-first");
            }
            _ => (third, second, first),
        };
        let year = if year < 100 { year + 2000 } else { year };
        let time = self.clock().and_then(|clock| format!("{year:04}-{month:02}-{day:02} {clock}").parse().ok());
        time.ok_or(match (self.day_and_month(), order) {
            (Some(_), Some(DateOrder::DayFirst)) => "it is no date with the day first, as this file's dates are",
            (Some(_), Some(DateOrder::MonthFirst)) => "it is no date with the month first, as this file's dates are",
            _ => "there is no such date or time; write it as 2026-06-01 14:30:00",
        })
    }

    /// As RFC 3339 has it: 24 hours, two digits for the hour, and no space before an offset.
    fn clock(&self) -> Option<String> {
        let clock = self.clock.to_uppercase().replace(char::is_whitespace, "").replace("UTC", "").replace("GMT", "");
        if clock.is_empty() {
            return Some(clock);
        }
        let (hour, rest) = clock.split_once(':')?;
        let hour = match (hour.parse::<u8>().ok()?, rest.contains("AM"), rest.contains("PM")) {
            (hour, false, false) => hour,
            (hour @ 1..=12, _, is_late) => hour % 12 + 12 * u8::from(is_late),
            _ => return None,
        };
        Some(format!("{hour:02}:{}", rest.replace("AM", "").replace("PM", "")))
    }
}

fn month_named(word: &str) -> Option<u16> {
    let start = word.get(..3)?;
    (1..).zip(MONTHS).find(|(_, month)| start.eq_ignore_ascii_case(month)).map(|(number, _)| number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_read_in_the_order_that_it_shows() {
        for (cell, expected) in [
            ("13/06/2026 15:00:00", "2026-06-13T15:00:00Z"),
            ("6/13/26 3:05 PM", "2026-06-13T15:05:00Z"),
            ("6/13/2026, 12:05:00 am", "2026-06-13T00:05:00Z"),
            ("01.06.2026 9:00", "2026-06-01T09:00:00Z"),
            ("06/06/2026", "2026-06-06T00:00:00Z"),
            ("2026/6/1 9:00:00 +0200", "2026-06-01T07:00:00Z"),
            ("2026-06-01 09:00:00 +0000 UTC", "2026-06-01T09:00:00Z"),
            ("01-Jun-26 09:00", "2026-06-01T09:00:00Z"),
            ("June 1, 2026 9:00 AM", "2026-06-01T09:00:00Z"),
        ] {
            let date = Written::of(cell).unwrap();
            assert_eq!(date.time(date.order()), Ok(expected.parse().unwrap()), "{cell}");
        }
    }

    #[test]
    fn numbers_and_a_year_that_may_stand_at_either_end_are_no_dates() {
        for cell in ["1.234.567", "45100.5", "1.25E+07", "26-06-01", "1-01:00:00", "", "é/é/é"] {
            assert!(Written::of(cell).is_none(), "{cell}");
        }
    }
}
