//! The objects that describe volumes and their drivers, reduced to what decides where a pod can run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Name, NodeSelector, ObjectKey, Selector};

/// A disk that counts towards its CSI driver's limit on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attachment {
    pub driver: Name,
    pub handle: Name,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub key: ObjectKey,
    /// The PersistentVolume that the claim is bound to.
    pub volume: Option<Name>,
    pub class: Option<Name>,
    /// `ReadWriteOncePod`.
    pub single_pod: bool,
    /// `ReadWriteMany` or `ReadOnlyMany`, so pods on two nodes can mount the volume at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub many_nodes: bool,
    /// The node that the scheduler chose, while the volume is being provisioned.
    pub selected_node: Option<Name>,
    pub deleting: bool,
    /// A pod owns the claim, as with a generic ephemeral volume, so the data is deleted with that pod.
    pub ephemeral: bool,
    /// The bytes that the claim requests.
    pub size: i64,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub name: Name,
    pub node_affinity: Option<NodeSelector>,
    /// The volume's zone and region labels, each with the values that it lists.
    pub zones: BTreeMap<Name, Vec<Name>>,
    /// An in-tree disk is listed under the CSI driver that now serves it.
    pub attachment: Option<Attachment>,
    /// The volume's source is `local` or `hostPath`.
    pub local: bool,
    /// The volume's phase is `Bound`.
    pub bound: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StorageClass {
    pub name: Name,
    /// The provisioner, under its CSI name if it is an in-tree one. `None` if the class makes no volumes.
    pub driver: Option<Name>,
    /// The scheduler then checks no storage capacity, since it finds no CSIDriver of the provisioner's name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_tree: bool,
    /// `volumeBindingMode: WaitForFirstConsumer`.
    pub waits_for_consumer: bool,
    pub allowed_topologies: Option<NodeSelector>,
}

/// A CSINode: how many disks each driver can attach to a node. A driver with no limit is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeLimits {
    pub node: Name,
    pub by_driver: BTreeMap<Name, u32>,
}

/// A CSIDriver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageDriver {
    pub name: Name,
    /// The scheduler makes a volume of this driver only where a [`StorageCapacity`] has room for it.
    pub reports_capacity: bool,
}

/// A CSIStorageCapacity: the room for new volumes of one class, on one node or in one zone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StorageCapacity {
    pub key: ObjectKey,
    pub class: Name,
    /// `None` matches no node.
    pub nodes: Option<Selector>,
    /// The free bytes.
    pub free: Option<i64>,
    /// `maximumVolumeSize`.
    pub largest_volume: Option<i64>,
}
