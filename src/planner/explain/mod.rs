//! Explains why a pod is pending, and why a node stays or goes. The serialised types are the documented JSON.

mod advice;
mod fit_results;
mod node;
mod pod;
mod rescheduling;

use std::fmt;

use ebbtide_model::{Name, ObjectKey, natural_amount};
use serde::Serialize;

use crate::scheduling::FitError;
use crate::{Home, Keep, KeepReason};

pub use node::{Action, NodeExplanation, Tenant, node};
pub use pod::{GroupVerdict, NodeVerdict, PodExplanation, PodState, pod};

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("there is no {kind} {name:?}{}", nearest.as_ref().map(|near| format!("; did you mean {near:?}?")).unwrap_or_default())]
pub struct NotFound {
    kind: &'static str,
    name: String,
    nearest: Option<String>,
}

impl NotFound {
    fn among(kind: &'static str, name: String, known: impl Iterator<Item = String>) -> Self {
        let bare = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
        let distances = known.map(|other| (strsim::levenshtein(&bare(&name), &bare(&other)), other));
        let nearest = distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, other)| other);
        Self { kind, name, nearest }
    }
}

/// One filter's rejection of a pod.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Objection {
    pub rule: &'static str,
    pub detail: String,
    /// The shortfall, in cores, bytes, pods of skew, or volumes.
    pub short_by: Option<f64>,
}

impl From<&FitError> for Objection {
    fn from(fit_error: &FitError) -> Self {
        let short_by = match fit_error {
            FitError::Resource { name, needs, free } => Some(natural_amount(name, needs - free)),
            FitError::Skew { skew, max_skew, .. } => Some(f64::from(skew - max_skew)),
            FitError::VolumeLimit { needs, limit, .. } => Some(f64::from(needs - limit)),
            FitError::VolumeCapacity { needs, free, .. } => Some((needs - free) as f64),
            _ => None,
        };
        Self { rule: fit_error.rule().into(), detail: fit_error.to_string(), short_by }
    }
}

/// Where a pod is expected to run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Place {
    Node { node: Name },
    Ordered { pool: Name, group: Name },
    New { pool: Name, group: Name },
}

impl From<&Home> for Place {
    fn from(home: &Home) -> Self {
        match home {
            Home::Node(node) => Self::Node { node: node.clone() },
            Home::Ordered { group, .. } => Self::Ordered { pool: group.pool.clone(), group: group.group.clone() },
            Home::New { group, .. } => Self::New { pool: group.pool.clone(), group: group.group.clone() },
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node { node } => write!(f, "node {node}"),
            Self::Ordered { pool, group } => write!(f, "a machine of {pool}/{group} that is on order"),
            Self::New { pool, group } => write!(f, "a new machine of {pool}/{group}"),
        }
    }
}

/// What the documentation says that a reason means.
fn meaning(reason: &impl strum::EnumMessage) -> String {
    reason.get_documentation().unwrap_or_default().trim().to_owned()
}

/// Whether the node is kept because the plan has no other node for this pod.
fn finds_no_home_for(keep: &Keep, pod: &ObjectKey) -> bool {
    matches!(keep.reason, KeepReason::NoHome | KeepReason::KeptApart | KeepReason::Architecture)
        && keep.detail.split(' ').any(|word| word == pod.to_string())
}
