//! Nodes and namespaces.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Name, Resources, Taint, Time, TimeError, keys};

/// A kubelet posts its first status within this time of registering its Node.
const FIRST_STATUS: Duration = Duration::from_secs(60);

/// The fields of a Node that ebbtide keeps. A heartbeat changes none of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: Name,
    pub uid: Name,
    pub created: Option<Time>,
    pub deleting: bool,
    pub labels: Labels,
    /// Only ours and the other node annotations in [`keys`].
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    pub provider_id: Option<Name>,
    pub allocatable: Resources,
    pub capacity: Resources,
    pub ready: bool,
    /// When the Ready condition last changed.
    pub ready_changed: Option<Time>,
    /// Set once `ready_changed` has been translated to our clock, and can no longer be compared with `created`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub never_ready: Option<bool>,
    /// The names in `status.volumesAttached`.
    pub attached_volumes: Vec<Name>,
    pub info: SystemInfo,
    /// Without Ready, and without the kubelet's own conditions while they report no trouble.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<NodeCondition>,
    /// `status.declaredFeatures`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCondition {
    pub kind: Name,
    pub status: ConditionStatus,
    pub since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// From `status.nodeInfo`. What a node does not report is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SystemInfo {
    pub system_uuid: Name,
    pub kernel_version: Name,
    pub os_image: Name,
    pub kubelet_version: Name,
}

/// Identifies a Node by name and UID, so that it never matches a later Node of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeRef {
    pub name: Name,
    pub uid: Name,
}

impl Node {
    /// Whether another autoscaler is draining the node. `own` is our drain taint, which is excluded because it may
    /// reuse the key of an autoscaler that ebbtide replaced.
    pub fn has_foreign_drain_taint(&self, own: &str) -> bool {
        self.taints.iter().any(|taint| taint.key != own && keys::FOREIGN_DRAIN_TAINTS.contains(&taint.key.as_str()))
    }

    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    pub fn taint(&self, key: &str) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == key)
    }

    /// Whether the node has been unready ever since it registered.
    pub fn was_never_ready(&self) -> bool {
        let has_changed = |changed: Time| self.created.is_none_or(|created| changed > created + FIRST_STATUS);
        !self.ready && self.never_ready.unwrap_or_else(|| !self.ready_changed.is_some_and(has_changed))
    }

    pub fn is_control_plane(&self) -> bool {
        keys::CONTROL_PLANE_ROLES.iter().any(|role| self.labels.contains(role))
            || self.labels.has(keys::LEGACY_ROLE, "master")
    }

    /// Whether the Node stands for a service that runs pods, and not for a machine. Its allocatable is made up.
    pub fn is_virtual(&self) -> bool {
        keys::VIRTUAL_NODE_LABELS.iter().any(|(key, value)| self.labels.has(key, value))
            || self.taints.iter().any(|taint| keys::VIRTUAL_NODE_TAINTS.contains(&taint.key.as_str()))
    }

    /// Whether the node is permanent even if it belongs to a group.
    pub fn is_always_permanent(&self) -> bool {
        self.is_control_plane() || self.labels.has(keys::WORKER_TYPE, keys::PERMANENT) || self.is_virtual()
    }

    /// Whether this is a burst node. `in_group` says whether the node belongs to a group.
    pub fn is_burst(&self, in_group: bool) -> bool {
        let marked = || self.labels.has(keys::WORKER_TYPE, keys::BURST) || self.annotations.contains(keys::WORKER_TTL);
        (in_group || marked()) && !self.is_always_permanent()
    }

    /// The expiry time in the `worker-ttl` annotation, if the node has one.
    pub fn ttl(&self) -> Option<Result<Time, TimeError>> {
        self.annotations.get(keys::WORKER_TTL).map(|text| text.parse())
    }

    pub fn zone(&self) -> Option<&Name> {
        self.labels.zone()
    }

    /// Whether the labels of Karpenter, EKS, GKE or AKS say that this is a spot machine.
    pub fn is_spot(&self) -> bool {
        let says_spot = |key: &str| self.labels.get(key).is_some_and(|value| value.eq_ignore_ascii_case(keys::SPOT));
        [keys::CAPACITY_TYPE, "eks.amazonaws.com/capacityType", "kubernetes.azure.com/scalesetpriority"]
            .into_iter()
            .any(says_spot)
            || self.labels.has("cloud.google.com/gke-spot", "true")
    }

    pub fn instance_type(&self) -> Option<&Name> {
        self.labels.get(keys::INSTANCE_TYPE).or_else(|| self.labels.get(keys::BETA_INSTANCE_TYPE))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    pub name: Name,
    pub labels: Labels,
}
