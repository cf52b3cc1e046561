//! How durations, quantities, selectors and percentages are written in the config.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{CPU, Name, Quantity, Resources, Selector};

/// A duration that is parsed inside the visitor, so that an error gets its position.
struct Span(Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar(|text: &str| match humantime::parse_duration(text.trim()) {
            // humantime reads 5M as five months, which few who write it mean.
            Ok(_) if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") => {
                Err(format!("{text:?} could be minutes or months; write m for minutes, or d for days"))
            }
            Ok(duration) if duration > MAX_DURATION => Err(format!("{text:?} is over a century; write less")),
            Ok(duration) => Ok(Self(duration)),
            Err(_) => Err(format!("{text:?} is not a duration; write a number with a unit, such as 30s, 10m or 1h30m")),
        }))
    }
}

/// Keeps sums of durations and clock readings far from overflow.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

pub mod duration {
    pub use humantime_serde::serialize;

    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Span::deserialize(deserializer).map(|span| span.0)
    }
}

pub mod optional_duration {
    pub use humantime_serde::serialize;

    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Span>::deserialize(deserializer)?.map(|span| span.0))
    }
}

/// A number of nodes, or a share of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountOrPercent {
    Count(u32),
    Percent(u32),
}

impl CountOrPercent {
    /// A share is rounded up, so that a small pool is not stuck at zero.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl fmt::Display for CountOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Serialize for CountOrPercent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => serializer.serialize_u32(*count),
            Self::Percent(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for CountOrPercent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar(|text: &str| {
            let parsed = match text.strip_suffix('%') {
                Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
                None => text.parse().ok().map(Self::Count),
            };
            parsed.ok_or_else(|| format!("{text:?} is not a count or a percentage; write 10 or 10%"))
        }))
    }
}

impl JsonSchema for CountOrPercent {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "CountOrPercent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%?$"})
    }
}

/// Parses a string or a number inside the visitor, so that an error gets the value's own position.
struct Scalar<F>(F);

impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for Scalar<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number or a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        (self.0)(text).map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// A Kubernetes quantity, such as `3920m`, `4` or `16Gi`.
#[derive(JsonSchema)]
#[serde(untagged, rename = "Quantity")]
pub enum QuantitySchema {
    Number(f64),
    Text(String),
}

struct Written(Quantity);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar(|text: &str| match text.parse::<Quantity>() {
            Ok(quantity) if quantity.millis() < 0 => Err(format!("{text} is negative; write zero or more")),
            Ok(quantity) => Ok(Self(quantity)),
            Err(error) => Err(error.to_string()),
        }))
    }
}

fn write_amounts<'a, S: Serializer>(all: impl Iterator<Item = (&'a str, i64)>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(all.map(|(name, amount)| (name, format!("{amount}{}", if name == CPU { "m" } else { "" }))))
}

/// Amounts in which zero is not the same as absent.
pub mod limits {
    use super::*;

    pub fn serialize<S: Serializer>(limits: &BTreeMap<Name, i64>, serializer: S) -> Result<S::Ok, S::Error> {
        write_amounts(limits.iter().map(|(name, amount)| (name.as_str(), *amount)), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Name, i64>, D::Error> {
        let written = BTreeMap::<Name, Written>::deserialize(deserializer)?;
        let amount = |name: &Name, quantity: Quantity| if name == CPU { quantity.millis() } else { quantity.units() };
        Ok(written.into_iter().map(|(name, Written(quantity))| (name.clone(), amount(&name, quantity))).collect())
    }
}

pub mod quantities {
    use super::*;

    pub fn serialize<S: Serializer>(resources: &Resources, serializer: S) -> Result<S::Ok, S::Error> {
        write_amounts(resources.iter(), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Resources, D::Error> {
        limits::deserialize(deserializer).map(Resources::from)
    }
}

/// YAML reads an unquoted `True` as a boolean.
pub fn condition_status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<crate::ConditionStatus, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    }
    .map_err(|_| serde::de::Error::custom("write True, False or Unknown"))
}

struct Text(Selector);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Scalar(|text: &str| text.parse().map(Self).map_err(|error| error.to_string())))
    }
}

/// A selector that is written as a list, with a requirement on each line.
pub mod optional_requirements {
    use super::*;

    pub fn serialize<S: Serializer>(selector: &Option<Selector>, serializer: S) -> Result<S::Ok, S::Error> {
        let lines = |it: &Selector| it.requirements.iter().map(ToString::to_string).collect::<Vec<_>>();
        selector.as_ref().map(lines).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Selector>, D::Error> {
        let lines = Option::<Vec<Text>>::deserialize(deserializer)?;
        Ok(lines.map(|lines| lines.into_iter().flat_map(|line| line.0.requirements).collect()))
    }
}

pub mod optional_selector {
    use super::*;

    pub fn serialize<S: Serializer>(selector: &Option<Selector>, serializer: S) -> Result<S::Ok, S::Error> {
        selector.as_ref().map(Selector::to_string).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Selector>, D::Error> {
        Ok(Option::<Text>::deserialize(deserializer)?.map(|text| text.0))
    }
}
