//! Limits on how many nodes may leave at once, by reason and by time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CountOrPercent, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DisruptionBudget {
    /// No removal begins while this many nodes are leaving: a count, or a percentage of the pool that is rounded up.
    pub nodes: CountOrPercent,
    /// The removals that it limits: `empty`, `underused`, or `drifted`, which includes migrations and repairs. The
    /// default is all three.
    #[serde(default)]
    pub reasons: Vec<Disruption>,
    /// It applies only while this window is open. The default is always.
    #[serde(default)]
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Disruption {
    Empty,
    Underused,
    Drifted,
}
