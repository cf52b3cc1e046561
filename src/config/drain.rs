//! How a pool's nodes are drained.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Only taint a node, and wait for its pods to finish. For batch pools.
    pub passive: bool,
}
