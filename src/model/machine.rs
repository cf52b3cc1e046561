//! Machines and groups, as a provider sees them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, Resources, Taint, Time};

/// Names a group of the config.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKey {
    pub pool: Name,
    pub group: Name,
}

impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.group)
    }
}

/// A VM or host that provably is ours.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The provider's name for it, unique in its group. For a machine ordered by name, it is that name.
    pub id: Name,
    pub state: MachineState,
    pub created: Option<Time>,
    /// What its Node's `spec.providerID` will be.
    pub provider_id: Option<Name>,
    /// The Node that the provider says it is.
    pub node_ref: Option<Name>,
    /// Its SMBIOS UUID.
    pub system_uuid: Option<Name>,
    /// The name that it is expected to join under.
    pub hostname: Option<Name>,
    /// The hypervisor that it runs on, where its provider tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// The provider has given notice that it will take the machine away.
    pub interrupted: bool,
    /// The provider advises that an interruption has become more likely. The machine may yet run for days, so the
    /// advice lifts no protection. An interrupted machine is no longer merely at risk.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub at_risk: bool,
    /// A removal of ours has left its mark on the machine, and the provider has not begun to delete it. Once the
    /// provider may act on the mark at any moment, the machine is `Deleting` as well.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub marked: bool,
    /// What it counts as in its group's capacity, where that is not one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MachineState {
    #[default]
    Starting,
    Running,
    Deleting,
    Failed {
        class: FailureClass,
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureClass {
    /// No capacity or no quota.
    SoldOut,
    Other,
}

/// A group as its provider lists it. It is whole: a provider that cannot list everything returns an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Sorted by id.
    pub machines: Vec<Machine>,
    /// The size that the provider works towards, in machines. `None` where machines are ordered by name.
    pub target: Option<u32>,
    /// A machine that is being deleted keeps its place in the target, so a new one is made only once it is gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub counts_deleting: bool,
    /// The provider's own bounds on the group.
    pub min: u32,
    pub max: Option<u32>,
    /// The weight that ordering one more machine adds, in a group with weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
    /// What the provider knows of a new node.
    pub template: NodeTemplate,
    /// Labels that differ among the group's machines, such as the zone of a group over several zones.
    pub varying_labels: Vec<Name>,
    /// The zones that a new machine may come up in, where the provider tells.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<Name>,
    pub unsettled: Option<Unsettled>,
    /// Why the provider is failing to reach its target, where no machine shows it.
    pub launch_failure: Option<(FailureClass, String)>,
}

impl Listing {
    /// Machines that are not on their way out.
    pub fn live(&self) -> u32 {
        self.machines.iter().filter(|machine| machine.state != MachineState::Deleting).count() as u32
    }

    /// Machines that the target calls for and the provider has not made yet.
    pub fn unfilled(&self) -> u32 {
        self.target.map_or(0, |target| target.saturating_sub(self.live()))
    }
}

/// The provider is in the middle of something, such as a rollout. No machine of the group is removed meanwhile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsettled {
    pub detail: String,
    pub stops_growth: bool,
}

/// What a new node of a group will be. Any part may be unknown, and is then empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTemplate {
    pub allocatable: Resources,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// By CSI driver.
    pub volume_limits: BTreeMap<Name, u32>,
}
