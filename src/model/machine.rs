//! Machines and groups, as a provider sees them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DevicePool, Labels, Name, Resources, Taint, Time};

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

/// A VM or host that the provider has verified as ours.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The provider's name for the machine, unique in its group. A machine that was ordered by name has that name.
    pub id: Name,
    pub state: MachineState,
    pub created: Option<Time>,
    /// The `spec.providerID` that the machine's Node will have.
    pub provider_id: Option<Name>,
    /// The name of the machine's Node, according to the provider.
    pub node_ref: Option<Name>,
    /// The SMBIOS UUID.
    pub system_uuid: Option<Name>,
    /// The name that the machine is expected to join under.
    pub hostname: Option<Name>,
    /// The hypervisor that the machine runs on, if the provider reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// The provider has given notice that it will take the machine away.
    pub interrupted: bool,
    /// The provider warns that an interruption has become more likely. The machine may still run for days, so the
    /// warning overrides no protection. False once the machine is `interrupted`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub at_risk: bool,
    /// One of our removals has put a delete mark on the machine, and the provider has not begun to delete it. Once the
    /// provider may act on the mark at any moment, the state is `Deleting` as well.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub marked: bool,
    /// How many units of its group's capacity the machine counts as. `None` means one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
    /// In a group with a catalogue: the name of the offering that the machine is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offering: Option<Name>,
    /// The token of the [`Launch`](crate::provider::Launch) that made the machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Name>,
    /// A new machine would have another image than this one has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drifted: bool,
}

/// No provider's id begins like this. Recordings hold these ids, so the text is part of their format.
const PLACEHOLDER: &str = "(cancelled ";

impl Machine {
    /// Stands for a machine that was ordered and is probably not coming. It counts towards every limit, and offers no
    /// capacity.
    pub fn placeholder(number: u32) -> Self {
        Self { id: format!("{PLACEHOLDER}{number})").into(), state: MachineState::Deleting, ..Self::default() }
    }

    pub fn is_placeholder(&self) -> bool {
        self.id.starts_with(PLACEHOLDER)
    }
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

/// What a new node of a group will be. Any part may be unknown, and is then empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTemplate {
    pub allocatable: Resources,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The most volumes that each CSI driver can attach.
    pub volume_limits: BTreeMap<Name, u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DevicePool>,
    /// For each StorageClass, the bytes that the node's own disks have for its volumes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub storage: BTreeMap<Name, i64>,
}

impl NodeTemplate {
    /// Takes the devices of each driver, and the storage of each class, that `other` knows of.
    pub fn overlay_hardware(&mut self, other: &Self) {
        self.devices.retain(|own| other.devices.iter().all(|pool| pool.driver != own.driver));
        self.devices.extend(other.devices.iter().cloned());
        self.storage.extend(other.storage.clone());
    }
}
