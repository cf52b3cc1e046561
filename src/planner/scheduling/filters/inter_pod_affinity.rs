//! `InterPodAffinity`: the pod's required affinity and anti-affinity, and the anti-affinity of the pods already there.

use ebbtide_model::{AffinityTerm, PodSpec};

use crate::scheduling::topology_counts::{CounterId, Matcher, Scope, Strength, TopologyCounts, selects};
use crate::scheduling::{FitError, NodeId, NodeInfo};

pub struct Prepared {
    attracting: Vec<CounterId>,
    /// The first pod of a set that attracts itself may go anywhere, or the set could never start.
    attracts_itself: bool,
    avoided: Vec<CounterId>,
    repelling: Vec<CounterId>,
}

impl Prepared {
    pub fn new(pod: &PodSpec, pod_counts: &mut TopologyCounts, hosts: &[NodeInfo]) -> Self {
        let mut counter = |terms: &[AffinityTerm], by: &AffinityTerm| {
            pod_counts.counter(hosts, Matcher::SelectedByAll(terms.to_vec()), Scope::whole(&by.topology_key))
        };
        // A pod counts for affinity only if it matches all the terms, but for anti-affinity if it matches any.
        let attracting = pod.affinity.iter().map(|term| counter(&pod.affinity, term)).collect();
        let avoided = pod.anti_affinity.iter().map(|term| counter(std::slice::from_ref(term), term)).collect();
        let attracts_itself = pod.affinity.iter().all(|term| selects(term, pod, pod_counts.namespaces()));
        Self { attracting, attracts_itself, avoided, repelling: pod_counts.repelling(Strength::Required, pod) }
    }

    pub fn is_empty(&self) -> bool {
        self.attracting.is_empty() && self.avoided.is_empty() && self.repelling.is_empty()
    }

    pub fn check(&self, pod_counts: &TopologyCounts, host: NodeId) -> Result<(), FitError> {
        let key = |id: &CounterId| pod_counts.topology_key(*id).clone();
        let is_first = || self.attracts_itself && self.attracting.iter().all(|id| pod_counts.is_empty(*id));
        let is_far = |id: &&CounterId| pod_counts.count_near(**id, host).is_none_or(|count| count == 0 && !is_first());
        let is_near = |id: &&CounterId| pod_counts.count_near(**id, host).is_some_and(|count| count > 0);
        if let Some(id) = self.attracting.iter().find(is_far) {
            return Err(FitError::PodAffinity { topology_key: key(id) });
        }
        if let Some(id) = self.avoided.iter().find(is_near) {
            return Err(FitError::AntiAffinity { topology_key: key(id) });
        }
        self.repelling.iter().find(is_near).map_or(Ok(()), |id| Err(FitError::Repelled { topology_key: key(id) }))
    }
}
