//! Gangs: pods that are of use only together. Three APIs define them, and each is reduced to these types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Name, ObjectKey};

/// The kind of object that defines a gang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GangApi {
    /// The PodGroup of scheduler-plugins.
    Coscheduling,
    Volcano,
    /// Kubernetes' own PodGroup.
    PodGroup,
    /// Kubernetes 1.35 had one Workload for several gangs.
    Workload,
}

/// How a pod names its gang. Pods of one namespace with equal references are members of one gang.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GangRef {
    pub api: GangApi,
    pub object: Name,
    /// The group within a Workload, and the copy of that group. Both are empty for the other APIs.
    pub group: Name,
    pub replica: Name,
}

impl GangRef {
    pub fn new(api: GangApi, object: Name) -> Self {
        Self { api, object, group: Name::default(), replica: Name::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodGroup {
    pub api: GangApi,
    pub key: ObjectKey,
    /// Keyed by [`GangRef::group`].
    pub rules: BTreeMap<Name, GangRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GangRule {
    /// No member runs until this many can.
    pub min_members: u32,
    /// Volcano's `minTaskMember`.
    pub min_by_task: BTreeMap<Name, u32>,
    /// All members must run on nodes with one value of this label.
    pub topology_key: Option<Name>,
    /// What the gang asks for that is not modelled.
    pub unmodelled: Option<Name>,
}
