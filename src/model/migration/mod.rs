//! Clusterman's NodeMigration: a request to replace the nodes of a pool that fail a condition.

mod condition;
mod version;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Name, Selector, Time};

pub use condition::{Comparison, Condition, Trait};
pub use version::PRE_RELEASE;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    pub name: Name,
    /// The object's `resourceVersion`.
    pub revision: Name,
    pub created: Option<Time>,
    /// Empty for any cluster.
    pub cluster: Name,
    pub pool: Name,
    /// The error says what is wrong with the spec.
    pub goal: Result<Goal, String>,
    pub record: MigrationRecord,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    /// Selects the nodes of the pool that the migration applies to.
    pub selector: Selector,
    pub condition: Condition,
}

/// What the daemon writes to a NodeMigration. All fields go in one write, so they always agree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MigrationRecord {
    pub status: MigrationStatus,
    /// The number of failed attempts.
    pub attempts: u32,
    pub progress: Progress,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MigrationStatus {
    #[default]
    Pending,
    InProgress,
    /// Someone has asked for the migration to stop.
    Stop,
    Completed,
    Failed,
    Skipped,
    /// The status label has an unrecognized value, so the migration is left alone.
    Unknown,
}

/// The annotation [`super::keys::MIGRATION_PROGRESS`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// `None` until the daemon has started the migration.
    pub started: Option<Time>,
    /// Nodes that failed the condition and no longer do, or are gone.
    pub done: u32,
    pub left: u32,
    pub attempt: Attempt,
    /// The `drain-failed` brakes already counted in [`Attempt::failed_drains`]: the end of each, by node.
    pub counted: BTreeMap<Name, Time>,
    /// Why the migration ended, or why its last attempt did.
    pub note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// When the attempt starts. After a failed attempt, this may be in the future by a back-off.
    pub begins: Time,
    /// [`Progress::left`] at the start of the attempt.
    pub left_before: u32,
    pub failed_drains: u32,
    /// Since when the attempt has been on hold, as by a brake or a closed scale-down window. `held_seconds` is the
    /// total of its earlier holds.
    pub held_since: Option<Time>,
    pub held_seconds: u64,
    /// The limit that kept every node from being replaced at the last plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    progress: T,
}

impl Progress {
    const VERSION: u32 = 1;

    /// An unreadable annotation is treated as missing, which is safe because the nodes show what is left to do.
    pub fn parse(annotation: &str) -> Self {
        let read = serde_json::from_str::<Versioned<Self>>(annotation).ok();
        read.filter(|read| read.version == Self::VERSION).map(|read| read.progress).unwrap_or_default()
    }

    pub fn annotation(&self) -> String {
        serde_json::json!(Versioned { version: Self::VERSION, progress: self }).to_string()
    }
}

impl MigrationStatus {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::InProgress | Self::Stop)
    }
}

impl Goal {
    pub fn parse(condition: [&str; 3], label_selectors: &[String]) -> Result<Self, String> {
        let mut selector = Selector::default();
        for text in label_selectors {
            let parsed: Selector = text.parse().map_err(|error| format!("the label selector {text:?}: {error}"))?;
            selector.requirements.extend(parsed.requirements);
        }
        Ok(Self { selector, condition: Condition::parse(condition[0], condition[1], condition[2])? })
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.selector.is_empty() {
            true => write!(f, "{}", self.condition),
            false => write!(f, "{} where {}", self.condition, self.selector),
        }
    }
}

impl Migration {
    /// A new, pending migration that applies to any cluster.
    pub fn new(name: impl Into<Name>, pool: impl Into<Name>, goal: Goal, now: Time) -> Self {
        let (revision, cluster, record) = Default::default();
        Self { name: name.into(), revision, created: Some(now), cluster, pool: pool.into(), goal: Ok(goal), record }
    }

    /// The goal as text, or an empty string if the spec is malformed.
    pub fn wanted(&self) -> String {
        self.goal.as_ref().map(Goal::to_string).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Every later release must be able to read this.
    const VERSION_1: &str = r#"{"version": 1, "started": "2026-06-01T12:00:00Z", "done": 7, "left": 13,
        "attempt": {"begins": "2026-06-01T14:00:00Z", "left_before": 15, "failed_drains": 1,
            "held_since": "2026-06-01T14:30:00Z", "held_seconds": 60},
        "counted": {"n3": "2026-06-01T14:50:00Z"}, "note": "it took longer than 2h"}"#;

    #[test]
    fn version_1_of_the_annotation_is_read_and_written_without_loss() {
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&Progress::parse(VERSION_1).annotation()), json(VERSION_1));
    }

    #[test]
    fn an_annotation_that_is_damaged_or_newer_counts_as_none() {
        for text in ["", "[]", &VERSION_1[..50], &VERSION_1.replacen('1', "2", 1), r#"{"version": 1, "done": -1}"#] {
            assert_eq!(Progress::parse(text), Progress::default(), "{text}");
        }
    }
}
