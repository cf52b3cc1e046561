//! PodDisruptionBudgets.

use serde::{Deserialize, Serialize};

use super::{ObjectKey, PodSpec, Selector};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub key: ObjectKey,
    /// `None` matches no pod, and an empty selector every pod of the namespace.
    pub selector: Option<Selector>,
    pub disruptions_allowed: u32,
    /// How many of the selected pods are Ready, and how many have to be.
    pub current_healthy: u32,
    pub desired_healthy: u32,
    /// The PDB has no status, or its status is from an older generation.
    pub stale: bool,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allows_unready: bool,
    /// `maxUnavailable: 0` or `minAvailable: 100%`, by which owners say that the pods are never to be moved.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forbids_all: bool,
}

impl Budget {
    /// Whether the Eviction API evicts a running pod that is not Ready without using up a disruption.
    pub fn lets_unready_pods_go(&self) -> bool {
        self.always_allows_unready || self.desired_healthy > 0 && self.current_healthy >= self.desired_healthy
    }

    /// Whether the PDB allows a disruption once it covers one more Ready pod, and its owner would agree to that.
    pub fn allows_surge(&self) -> bool {
        !self.forbids_all && !self.stale && self.current_healthy >= self.desired_healthy
    }

    pub fn covers(&self, pod: &PodSpec) -> bool {
        self.key.namespace == pod.namespace && self.selector.as_ref().is_some_and(|own| own.matches(&pod.labels))
    }
}
