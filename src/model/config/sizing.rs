//! What a pool's limits and its setpoint count.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LimitUnit {
    /// Each node or machine counts as one.
    #[default]
    Nodes,
    /// Each counts as its weight.
    Weight,
}

/// How usage is measured against the setpoint. Pods that wait are bought for whatever it says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// Resources that have no say, such as `[ephemeral-storage, pods]`.
    pub excluded_resources: Vec<Name>,
    /// Whether the requests of daemons and mirror pods are counted as used, deducted from the capacity, or ignored.
    pub daemons: DaemonUsage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DaemonUsage {
    #[default]
    Counted,
    Deducted,
    Ignored,
}

impl DaemonUsage {
    /// What daemons that request `daemons` of `allocatable` add to the usage, and the capacity that is left to count.
    pub fn split(self, allocatable: i64, daemons: i64) -> (f64, f64) {
        let (used, capacity) = match self {
            Self::Counted => (daemons, allocatable),
            Self::Deducted => (0, allocatable.saturating_sub(daemons).max(0)),
            Self::Ignored => (0, allocatable),
        };
        (used as f64, capacity as f64)
    }
}
