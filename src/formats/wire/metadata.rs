//! The parts that objects of every kind have.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// What an object does not state is empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub(super) generation: i64,
    pub(super) creation_timestamp: String,
    pub(super) deletion_timestamp: String,
    pub(super) labels: TextMap,
    pub(super) annotations: TextMap,
    pub(super) owner_references: Vec<OwnerReference>,
}

impl Metadata {
    /// A file may leave the namespace out, as it may for kubectl.
    pub(super) fn namespace_or_default(&self) -> &str {
        non_empty(&self.namespace).unwrap_or("default")
    }

    pub(super) fn is_deleting(&self) -> bool {
        !self.deletion_timestamp.is_empty()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub last_transition_time: String,
}

impl Condition {
    pub fn find<'a>(conditions: &'a [Self], wanted: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.r#type == wanted)
    }

    /// An unquoted `True` in YAML arrives as `true`.
    pub fn holds(&self) -> bool {
        self.status.eq_ignore_ascii_case("true")
    }
}

/// A map of text in the order of arrival. It is read once, so a tree would not pay.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TextMap(Vec<(String, String)>);

impl TextMap {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().rfind(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl<'de> Deserialize<'de> for TextMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for TextMap {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of text")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The API leaves out empty text, so the two mean the same.
pub(super) fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// Whether a count or a percentage is stated, and is zero.
pub(super) fn is_zero(amount: &str) -> bool {
    amount.trim_end_matches('%').parse() == Ok(0)
}

/// A number that cannot be negative.
pub(super) fn count(number: i64) -> u32 {
    u32::try_from(number.max(0)).unwrap_or(u32::MAX)
}
