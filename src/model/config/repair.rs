//! When a node that is Ready counts as sick, and is replaced.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;
use crate::{ConditionStatus, Name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Repair {
    /// Replace a node that has one of these conditions. The default has those of node-problem-detector and of the EKS
    /// node monitoring agent. An empty list turns this off.
    pub conditions: Vec<BadCondition>,
    /// Replace a node that has been too full for one of its DaemonSet pods for `scale_down.after`.
    pub daemons: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BadCondition {
    /// Such as `KernelDeadlock`.
    #[serde(rename = "type")]
    pub kind: Name,
    /// `True`, `False` or `Unknown`.
    #[serde(deserialize_with = "values::condition_status")]
    pub status: ConditionStatus,
    /// How long the node must have had that status.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub after: Duration,
}

impl Default for Repair {
    fn default() -> Self {
        let usual = [
            ("KernelDeadlock", ConditionStatus::True, 10),
            ("ReadonlyFilesystem", ConditionStatus::True, 10),
            ("AcceleratedHardwareReady", ConditionStatus::False, 10),
            ("StorageReady", ConditionStatus::False, 30),
            ("NetworkingReady", ConditionStatus::False, 30),
            ("KernelReady", ConditionStatus::False, 30),
            ("ContainerRuntimeReady", ConditionStatus::False, 30),
        ];
        let rule = |(kind, status, minutes): (&str, _, _)| BadCondition {
            kind: kind.into(),
            status,
            after: Duration::from_mins(minutes),
        };
        Self { conditions: usual.map(rule).into(), daemons: true }
    }
}
