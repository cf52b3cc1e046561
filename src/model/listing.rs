//! A group and its machines, as its provider lists them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalogue, FailureClass, Machine, MachineState, Name, NodeTemplate};

/// Always complete: a provider that cannot list everything returns an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Sorted by id.
    pub machines: Vec<Machine>,
    /// The size that the provider works towards, in machines. `None` where machines are ordered by name.
    pub target: Option<u32>,
    /// A machine that is being deleted still counts towards the target, so a new one is created only once it is gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub counts_deleting: bool,
    /// The provider's own bounds on the group.
    pub min: u32,
    pub max: Option<u32>,
    /// The weight that ordering one more machine adds, in a group with weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
    /// The most that a new machine may weigh, if the provider chooses among several weights. It launches machines
    /// until the weight that was ordered is reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_weight: Option<u16>,
    /// What the provider knows of a new node.
    pub template: NodeTemplate,
    /// Labels that differ among the group's machines, such as the zone of a group over several zones.
    pub varying_labels: Vec<Name>,
    /// The zones that a new machine may come up in, if the provider reports them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<Name>,
    pub unsettled: Option<Unsettled>,
    /// Why the provider is failing to reach its target, if there is no failed machine to show it.
    pub launch_failure: Option<(FailureClass, String)>,
    /// Set if the group has `requirements`. The provider returns the same pointer for as long as nothing changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalogue: Option<Arc<Catalogue>>,
}

impl Listing {
    pub fn machine(&self, id: &Name) -> Option<&Machine> {
        self.machines.binary_search_by(|machine| machine.id.cmp(id)).ok().map(|at| &self.machines[at])
    }

    /// The zone of a machine from the catalogue.
    pub fn zone_of(&self, id: &Name) -> Option<&Name> {
        self.catalogue.as_ref()?.entry(self.machine(id)?.offering.as_ref()?)?.zone()
    }

    /// The number of machines that are not being deleted.
    pub fn live(&self) -> u32 {
        self.machines.iter().filter(|machine| machine.state != MachineState::Deleting).count() as u32
    }

    /// Whether the target cannot be lowered, so that the provider makes a new machine for any that is removed.
    pub fn is_at_min(&self) -> bool {
        self.target.is_some_and(|target| target <= self.min)
    }

    /// The number of machines that the target calls for and the provider has not created yet.
    pub fn unfilled(&self) -> u32 {
        self.target.map_or(0, |target| target.saturating_sub(self.live()))
    }
}

/// The provider is in the middle of an operation, such as a rollout. No machine of the group is removed meanwhile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsettled {
    pub detail: String,
    pub stops_growth: bool,
}
