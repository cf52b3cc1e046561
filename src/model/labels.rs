//! Labels and annotations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::{Name, keys};

/// A small string map, sorted by key, that takes a fraction of a `BTreeMap`'s memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>")]
pub struct Labels(Vec<(Name, Name)>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        // Most keys differ in length, which makes a scan cheaper than a binary search.
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own == value)
    }

    pub fn zone(&self) -> Option<&Name> {
        self.get(keys::ZONE).or_else(|| self.get(keys::BETA_ZONE))
    }

    pub fn architecture(&self) -> Option<&Name> {
        self.get(keys::ARCH).or_else(|| self.get(keys::BETA_ARCH))
    }

    pub fn insert(&mut self, key: impl Into<Name>, value: impl Into<Name>) {
        let key = key.into();
        match self.0.binary_search_by(|(own, _)| own.cmp(&key)) {
            Ok(at) => self.0[at].1 = value.into(),
            Err(at) => self.0.insert(at, (key, value.into())),
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.retain(|own, _| own != key);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Name, &Name) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    /// Copies every entry of `other`, replacing existing values.
    pub fn overlay(&mut self, other: &Self) {
        for (key, value) in other.iter() {
            self.insert(key.clone(), value.clone());
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut labels = Self::default();
        for (key, value) in pairs {
            labels.insert(key, value);
        }
        labels.0.shrink_to_fit();
        labels
    }
}

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(map: BTreeMap<Name, Name>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl From<Labels> for BTreeMap<Name, Name> {
    fn from(labels: Labels) -> Self {
        labels.0.into_iter().collect()
    }
}
