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
    /// It has no status, or one from an older generation.
    pub stale: bool,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allows_unready: bool,
}

impl Budget {
    pub fn covers(&self, pod: &PodSpec) -> bool {
        self.key.namespace == pod.namespace && self.selector.as_ref().is_some_and(|own| own.matches(&pod.labels))
    }
}
