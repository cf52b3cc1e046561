//! How a pool's nodes are drained.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Only taint a node, and wait for its pods to finish. For batch pools. `timeout` then counts only with `force`.
    pub passive: bool,
    /// How long evictions are tried before the node is given back. Pods already evicted get their grace period on top.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    /// How long a node is left alone after its drain ran out of time.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub retry_after: Duration,
    /// At the timeout, delete the pods that are left, whatever their budgets say, and remove the node.
    pub force: bool,
    /// Delete pods instead of evicting them, so that the API server does not check their budgets.
    pub delete_pods: bool,
    /// How long to wait for an emptied node's volumes to detach. The node is then given back, unless `force` is set.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub volume_timeout: Duration,
    /// How long an emptied node stays, so that load balancers and log shippers can finish with it.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub settle: Duration,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            passive: false,
            timeout: Duration::from_mins(15),
            retry_after: Duration::from_mins(30),
            force: false,
            delete_pods: false,
            volume_timeout: Duration::from_mins(10),
            settle: Duration::from_secs(5),
        }
    }
}
