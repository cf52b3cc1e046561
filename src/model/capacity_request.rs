//! Demand that is stated ahead of any pod: ProvisioningRequests and CapacityBuffers, and the templates of their pods.

use serde::{Deserialize, Serialize};

use super::{Name, ObjectKey, Owner, Resources, SharedSpec, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodTemplate {
    pub key: ObjectKey,
    pub spec: SharedSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProvisioningRequest {
    pub key: ObjectKey,
    pub revision: Name,
    pub created: Option<Time>,
    /// `None` if the request is another autoscaler's to answer, is being deleted, or could not be read.
    pub class: Option<ProvisioningClass>,
    /// Each with the name of a PodTemplate.
    pub pod_sets: Vec<(Name, u32)>,
    pub no_retry: bool,
    pub conditions: Vec<StatusCondition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProvisioningClass {
    /// Say whether the pods fit now, and buy nothing.
    Check,
    /// Buy for all the pods, or for none.
    Atomic,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CapacityBuffer {
    pub key: ObjectKey,
    pub revision: Name,
    /// False if the buffer has another strategy than spare capacity on running nodes, is being deleted, or could not be
    /// read.
    pub is_active: bool,
    pub template: Option<Name>,
    /// The workload whose pods give the shape, in place of a template.
    pub workload: Option<Owner>,
    pub replicas: Option<u32>,
    pub percentage: Option<u32>,
    /// What all the units together may request.
    pub limits: Vec<(Name, i64)>,
    /// `status.replicas`.
    pub reported: Option<u32>,
    pub conditions: Vec<StatusCondition>,
}

impl CapacityBuffer {
    /// How many units of this size to keep, for a workload with so many replicas.
    pub fn units(&self, unit: &Resources, workload_replicas: u32) -> Option<u32> {
        let share = self.percentage.map(|percent| (u64::from(workload_replicas) * u64::from(percent)).div_ceil(100));
        let wanted = self.replicas.map(u64::from).max(share);
        let within = self.limits.iter().filter_map(|(name, most)| most.checked_div(unit.get(name))).min();
        let units = wanted.into_iter().chain(within.map(i64::unsigned_abs)).min();
        units.map(|units| u32::try_from(units).unwrap_or(u32::MAX))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatusCondition {
    pub kind: Name,
    pub holds: bool,
    pub reason: Name,
    pub message: String,
    pub since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum RequestKind {
    ProvisioningRequest,
    CapacityBuffer,
}

/// The new status of a ProvisioningRequest or a CapacityBuffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatusUpdate {
    pub kind: RequestKind,
    pub key: ObjectKey,
    /// The `resourceVersion` that the status was worked out from.
    pub revision: Name,
    /// All of them, since the list is written whole.
    pub conditions: Vec<StatusCondition>,
    /// For a buffer.
    pub replicas: Option<u32>,
}
