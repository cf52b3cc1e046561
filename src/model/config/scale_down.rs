//! Which of a pool's nodes may go for lack of use, and when.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Window, values};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScaleDown {
    /// How long a node must have been removable. It is also the default of the other timers that calm scale-down.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub after: Duration,
    /// Blockers to lift.
    pub evict: Evict,
    /// Keep a node whose most used resource, daemons aside, is above this share.
    pub usage_threshold: Option<f64>,
    /// Remove nodes for lack of use only when they are empty.
    pub empty_only: bool,
    /// The most pods on the nodes that are leaving for lack of use at once. A node with more stays.
    pub max_pods: Option<u32>,
    /// Keep a node that is younger than this.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub min_age: Duration,
    /// Machines are paid for in periods of this length, so keep a node until its period is nearly over.
    #[serde(with = "values::optional_duration")]
    #[schemars(with = "Option<String>")]
    pub billing_period: Option<Duration>,
    /// Evict pods only while one of these windows is open. With none, at any time.
    pub windows: Vec<Window>,
    /// Buy cheaper or preferred machines in order to remove others.
    pub replace: bool,
    /// A replacement must save at least this share of the price of the nodes that it replaces.
    pub min_saving: f64,
    /// The longest that a pool stops evicting when it keeps needing room soon after its drains. The default is 64
    /// times `after`, and 0s turns resting off.
    #[serde(with = "values::optional_duration", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub max_rest: Option<Duration>,
    /// Where room is tight, evict a few pods at a time, and steer them away from other nodes with a soft taint.
    pub steer: bool,
    /// How long a node must have been unready to count as dead.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub dead_after: Duration,
    /// The same for nodes that fell silent together, which may only be cut off, and for a node that someone cordoned.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub partition_timeout: Duration,
    /// Take no saving that would bring pods together which prefer to be apart.
    pub keep_apart: bool,
    /// How to move the only pod of a workload. The pod annotation `ebbtide.dev/lone-replica` overrides this.
    pub lone_replicas: LoneReplicas,
    /// While the load is moving, mark the nodes that should empty first: with a soft taint, and a low
    /// `pod-deletion-cost` on their pods.
    pub deletion_costs: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(ascii_case_insensitive)]
pub enum LoneReplicas {
    /// Start its successor first, and evict it once that is Ready. A pod that cannot have a second copy is kept.
    #[default]
    Surge,
    /// Evict it like any other pod. Its workload is down until the new pod is Ready.
    Evict,
    /// Never move it for a saving.
    Keep,
}

impl ScaleDown {
    pub fn longest_rest(&self) -> Duration {
        self.max_rest.unwrap_or(self.after.saturating_mul(64))
    }

    /// How long a node must have been unready to count as dead, where there is a likely other cause.
    pub fn surely_dead_after(&self) -> Duration {
        self.partition_timeout.max(self.dead_after)
    }
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self {
            after: Duration::from_mins(10),
            evict: Evict::default(),
            usage_threshold: None,
            empty_only: false,
            max_pods: None,
            min_age: Duration::ZERO,
            billing_period: None,
            windows: Vec::new(),
            replace: true,
            min_saving: 0.1,
            max_rest: None,
            steer: true,
            dead_after: Duration::from_mins(15),
            partition_timeout: Duration::from_hours(2),
            keep_apart: true,
            lone_replicas: LoneReplicas::default(),
            deletion_costs: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Evict {
    /// Evict pods with an `emptyDir` on disk.
    pub empty_dir: bool,
    /// Evict pods with a `hostPath`.
    pub host_path: bool,
    /// Evict pods that no controller will make again.
    pub bare_pods: bool,
    /// Evict pods that run to completion, such as those of Jobs. The work that they have done is lost.
    pub jobs: bool,
}
