//! Keeps scale-down from bringing together pods that prefer to be apart.
//!
//! The scheduler only scores preferred anti-affinity and `ScheduleAnyway` spread, and gives them up when no other node
//! fits. So removing a node to save money could put both replicas of a service on one node or in one zone.

use ebbtide_model::{SharedSpec, keys};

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
        for term in &spec.prefers_apart {
            let selected = Matcher::SelectedByAll(vec![term.clone()]);
            counters.push(self.pod_counts.counter(&self.nodes, selected, Scope::whole(&term.topology_key)));
        }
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
