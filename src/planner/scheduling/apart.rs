//! Keeps scale-down from bringing together pods that prefer to be apart.
//!
//! The scheduler only scores preferred anti-affinity and `ScheduleAnyway` spread, and gives them up when no other node
//! fits. So removing a node to save money could put both replicas of a service on one node or in one zone.

use ebbtide_model::{AffinityTerm, SharedSpec, keys};

use super::topology_counts::{CounterId, Matcher, Scope, Strength};
use super::{NodeId, SchedulerState};

/// Limits where a pod may move: the target's domain must not hold more pods that it avoids than the domain it leaves.
#[derive(Default)]
pub struct Apart(Vec<Avoided>);

struct Avoided {
    counter: CounterId,
    /// How many such pods stay in the domain that the pod leaves.
    left_behind: u32,
    /// The targets of the avoided pods that are leaving the same node. Following such a pod makes nothing worse.
    companions: Vec<NodeId>,
}

impl Apart {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl SchedulerState {
    /// The limits for a pod that leaves the node `from`. `moved` are that node's other pods that already have a target.
    pub fn apart<'s>(
        &mut self,
        spec: &SharedSpec,
        from: NodeId,
        moved: impl Iterator<Item = (&'s SharedSpec, NodeId)> + Clone,
    ) -> Apart {
        self.pod_counts.register_repelling(Strength::Preferred, &self.nodes);
        let mut counters = self.pod_counts.repelling(Strength::Preferred, spec);
        counters.extend(spec.prefers_apart.iter().map(|term| self.counter_of(term)));
        let pod_counts = &self.pod_counts;
        let avoided = |counter: CounterId| {
            let still_counted =
                self[from].pods().filter(|(pod, _)| !pod_counts.is_drained(from) && pod_counts.counts(counter, pod));
            let near = pod_counts.count_near(counter, from).unwrap_or(0);
            let companions =
                moved.clone().filter(|(pod, _)| pod_counts.counts(counter, pod)).map(|(_, node_id)| node_id).collect();
            Avoided { counter, left_behind: near.saturating_sub(still_counted.count() as u32), companions }
        };
        Apart(counters.into_iter().map(avoided).collect())
    }

    /// How many pods that this pod prefers to avoid are in the node's domains. A pod that is placed there counts itself.
    pub fn avoided_near(&mut self, spec: &SharedSpec, node_id: NodeId) -> u32 {
        let near = |term: &AffinityTerm| {
            let counter = self.counter_of(term);
            self.pod_counts.count_near(counter, node_id).unwrap_or(0)
        };
        spec.prefers_apart.iter().map(near).sum()
    }

    /// Whether the pod, which is placed on the node, avoids some other pods and shares one domain with all of them.
    pub fn is_with_all_it_avoids(&mut self, spec: &SharedSpec, node_id: NodeId) -> bool {
        spec.prefers_apart.iter().any(|term| {
            let counter = self.counter_of(term);
            let near = |node_id: NodeId| self.pod_counts.count_near(counter, node_id).unwrap_or(0);
            let is_elsewhere =
                |other: &NodeId| self[*other].domain(&term.topology_key) != self[node_id].domain(&term.topology_key);
            near(node_id) > u32::from(self.pod_counts.counts(counter, spec))
                && self.ids().filter(|other| near(*other) > 0).all(|other| !is_elsewhere(&other))
        })
    }

    pub(super) fn counter_of(&mut self, term: &AffinityTerm) -> CounterId {
        self.pod_counts.counter(
            &self.nodes,
            Matcher::SelectedByAll(vec![term.clone()]),
            Scope::whole(&term.topology_key),
        )
    }

    /// `is_located` is false for a planned node that may come up in any of several zones.
    pub fn is_apart(&self, apart: &Apart, node_id: NodeId, is_located: bool) -> bool {
        apart.0.iter().all(|Avoided { counter, left_behind, companions }| {
            let key = self.pod_counts.topology_key(*counter);
            let is_near = |other: &&NodeId| self[**other].domain(key) == self[node_id].domain(key);
            let allowed = *left_behind as usize + companions.iter().filter(is_near).count();
            (is_located || key == keys::HOSTNAME)
                && self.pod_counts.count_near(*counter, node_id).is_none_or(|near| near as usize <= allowed)
        })
    }
}
