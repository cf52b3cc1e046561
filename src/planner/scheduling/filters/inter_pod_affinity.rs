//! `InterPodAffinity`: the pod's required affinity and anti-affinity, and the anti-affinity of the pods already there.

use ebbtide_model::{AffinityTerm, SharedSpec};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::topology_counts::{CounterId, Matcher, Scope, Strength, selects};
use crate::scheduling::{FitError, SchedulerState};

pub struct InterPodAffinity {
    attracting: Vec<CounterId>,
    /// The first pod of a set that attracts itself may go anywhere, or the set could never start.
    attracts_itself: bool,
    avoided: Vec<CounterId>,
    repelling: Vec<CounterId>,
}

impl Filter for InterPodAffinity {
    const SCOPE: FilterScope = FilterScope::OtherPods;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, SchedulerState { pod_counts, nodes, .. }: &mut SchedulerState) -> Self {
        let mut counter = |terms: &[AffinityTerm], by: &AffinityTerm| {
            pod_counts.counter(nodes, Matcher::SelectedByAll(terms.to_vec()), Scope::whole(&by.topology_key))
        };
        // A pod counts for affinity only if it matches all the terms, but for anti-affinity if it matches any.
        let attracting = pod.affinity.iter().map(|term| counter(&pod.affinity, term)).collect();
        let avoided = pod.anti_affinity.iter().map(|term| counter(std::slice::from_ref(term), term)).collect();
        let attracts_itself = pod.affinity.iter().all(|term| selects(term, pod, pod_counts.namespaces()));
        Self { attracting, attracts_itself, avoided, repelling: pod_counts.repelling(Strength::Required, pod) }
    }

    fn skips(&self) -> bool {
        self.attracting.is_empty() && self.avoided.is_empty() && self.repelling.is_empty()
    }

    fn filter(&self, _: &(), FilterInput { scheduler, node_id, .. }: FilterInput<'_>) -> Result<(), FitError> {
        let pod_counts = &scheduler.pod_counts;
        let key = |id: &CounterId| pod_counts.topology_key(*id).clone();
        let is_first = || self.attracts_itself && self.attracting.iter().all(|id| pod_counts.is_empty(*id));
        let is_far =
            |id: &&CounterId| pod_counts.count_near(**id, node_id).is_none_or(|count| count == 0 && !is_first());
        let is_near = |id: &&CounterId| pod_counts.count_near(**id, node_id).is_some_and(|count| count > 0);
        if let Some(id) = self.attracting.iter().find(is_far) {
            return Err(FitError::PodAffinity { topology_key: key(id) });
        }
        if let Some(id) = self.avoided.iter().find(is_near) {
            return Err(FitError::AntiAffinity { topology_key: key(id) });
        }
        self.repelling.iter().find(is_near).map_or(Ok(()), |id| Err(FitError::Repelled { topology_key: key(id) }))
    }
}
