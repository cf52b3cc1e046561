//! Kubernetes quantities, as exact integers.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A quantity in billionths, the finest that Kubernetes keeps. Anything finer is rounded away from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 250m, 2, 512Mi or 1e9")]
pub struct QuantityError(String);

const NANOS: i128 = 1_000_000_000;
/// Kubernetes caps a quantity at the largest 64-bit integer.
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS;

impl Quantity {
    pub fn from_units(units: i64) -> Self {
        Self(i128::from(units) * NANOS)
    }

    /// Whole units, rounded up as the scheduler does.
    pub fn units(self) -> i64 {
        self.scaled(NANOS)
    }

    /// Thousandths, rounded up as the scheduler does.
    pub fn millis(self) -> i64 {
        self.scaled(NANOS / 1000)
    }

    /// `None` if the quantity has a fraction.
    pub fn whole(self) -> Option<i64> {
        (self.0 % NANOS == 0).then(|| self.units())
    }

    pub fn approximate(self) -> f64 {
        self.0 as f64 / NANOS as f64
    }

    /// The first of `start`, `start + step` and so on that is at least this quantity.
    pub fn rounded_up(self, start: Self, step: Self) -> Self {
        let above = (self.0 - start.0).max(0);
        start + Self(if step.0 > 0 { (above + step.0 - 1) / step.0 * step.0 } else { above })
    }

    fn scaled(self, divisor: i128) -> i64 {
        let magnitude = i64::try_from((self.0.abs() + divisor - 1) / divisor).unwrap_or(i64::MAX);
        if self.0 < 0 { -magnitude } else { magnitude }
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).clamp(-MAX_NANOS, MAX_NANOS))
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + Self(-other.0)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.whole() {
            Some(units) => write!(f, "{units}"),
            None => write!(f, "{}n", self.0),
        }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let invalid = || QuantityError(text.to_owned());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        // The API server reads a bare `Gi` as zero, but never writes one. In a config it is a mistake.
        if whole.is_empty() && fraction.is_empty() {
            return Err(invalid());
        }
        let (twos, tens) = suffix_powers(suffix).ok_or_else(invalid)?;
        let digits = times_power_of_two(whole.bytes().chain(fraction.bytes()), twos);
        let nanos = round_up(&digits, i64::from(tens) + 9 - fraction.len() as i64);
        Ok(Self(if text.starts_with('-') { -nanos } else { nanos }))
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The powers of two and of ten that a suffix stands for.
fn suffix_powers(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some((0, 3 * step as i32 - 9));
    }
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        return Some((10 * (step as u32 + 1), 0));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// Long multiplication, since the text may hold more digits than any integer type. The lowest digit comes first.
fn times_power_of_two(ascii: impl DoubleEndedIterator<Item = u8>, twos: u32) -> Vec<u8> {
    let mut digits = Vec::new();
    let mut carry = 0_u64;
    for digit in ascii.rev() {
        carry += u64::from(digit - b'0') << twos;
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
    digits
}

/// `digits` times ten to the power `tens`, rounded up and capped.
fn round_up(digits: &[u8], tens: i64) -> i128 {
    let (dropped, kept) = digits.split_at(usize::try_from(-tens).unwrap_or(0).min(digits.len()));
    let shift = |value: i128, digit: u8| (value * 10 + i128::from(digit)).min(MAX_NANOS);
    let value = kept.iter().rev().fold(0, |value, digit| shift(value, *digit));
    let value = (0..tens.min(30)).fold(value, |value, _| shift(value, 0));
    (value + i128::from(dropped.iter().any(|digit| *digit > 0))).min(MAX_NANOS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_grammar_is_exact() {
        for (text, millis) in [
            ("250m", 250),
            ("+.5", 500),
            ("1.", 1000),
            ("1n", 1),
            ("129e6", 129_000_000_000),
            ("12E-1", 1200),
            ("1.5Gi", 1_610_612_736_000),
            ("1000000000m", 1_000_000_000),
            ("0.0000000000000000000000000000000000000000001Ki", 1),
            ("-1500u", -2),
            ("1e999999999", i64::MAX),
            ("0e999999999", 0),
        ] {
            assert_eq!(text.parse::<Quantity>().unwrap().millis(), millis, "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "Gi", "1K", "1GB", "1 Gi", "1.1.1", "1e", "1e1.5", "--1", "1mi", "١"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
