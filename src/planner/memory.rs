//! What the planner asks to have remembered from one pass to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Name, NodeTemplate, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// By pool. These are stored in the cluster, and survive a restart.
    pub timers: BTreeMap<Name, Timers>,
    pub hints: Hints,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timers {
    /// By node: since when it has been removable.
    pub removable: BTreeMap<Name, Time>,
    /// By group: what its live nodes looked like.
    pub learned: BTreeMap<Name, Learned>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub template: NodeTemplate,
}

/// Packings already found. They are never stored: losing them costs a search, not a wrong plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hints {}
