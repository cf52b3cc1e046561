//! The config that an import prints.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use ebbtide_formats::config::parse_config;
use serde_yaml::{Mapping, Value};

use super::report::Report;

/// For `dead_after`, which cannot be turned off.
pub const AS_GOOD_AS_NEVER: Duration = Duration::from_hours(3650 * 24);
/// For `max_nodes`, where the source has no limit. Kubernetes supports no larger cluster.
pub const MOST_NODES: u32 = 5000;

pub struct Imported {
    /// YAML that loads.
    pub config: String,
    /// A line for each key that was read.
    pub report: String,
}

impl Imported {
    pub fn new(top: &Keys, report: &Report) -> anyhow::Result<Self> {
        let config = report.around(&serde_yaml::to_string(&top.0)?);
        parse_config(&config, Path::new("the imported config")).context("these settings do not go together")?;
        Ok(Self { config, report: report.text() })
    }
}

/// A block of the config, in the order in which its keys were set.
#[derive(Clone, Default)]
pub struct Keys(pub Mapping);

impl Keys {
    /// `path` is ours, and has dots between its keys.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        let mut root = Value::Mapping(std::mem::take(&mut self.0));
        *path.split('.').fold(&mut root, |block, key| &mut block[key]) = value.into();
        if let Value::Mapping(keys) = root {
            self.0 = keys;
        }
    }
}

impl From<Keys> for Value {
    fn from(keys: Keys) -> Self {
        Self::Mapping(keys.0)
    }
}

/// Names that a config takes, each of which is given out once.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn take(&mut self, wanted: &str) -> String {
        let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
        let stem = |length: usize| match plain[..plain.len().min(length)].trim_matches(['-', '_', '.']) {
            "" => "unnamed",
            stem => stem,
        };
        let mut name = stem(63).to_owned();
        let mut number = 1;
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{}-{number}", stem(56));
        }
        name
    }
}

/// As the config takes it.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds > 0 && seconds.is_multiple_of(*size)).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// A disruption budget for some reasons, or with none for all.
pub fn budget(nodes: impl Into<Value>, reasons: &[&str]) -> Keys {
    let mut budget = Keys::default();
    budget.set("nodes", nodes);
    if !reasons.is_empty() {
        budget.set("reasons", reasons.to_vec());
    }
    budget
}
