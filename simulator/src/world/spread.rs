//! Measures how long the workloads that prefer to be spread have all their pods in one domain.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Name, Time};

use super::State;
use super::outages::WorkloadId;
use super::pods::PodId;

#[derive(Default)]
pub struct Spread(BTreeMap<WorkloadId, Domains>);

#[derive(Default)]
struct Domains {
    /// The domain of each bound pod that is not terminating.
    of_pod: BTreeMap<PodId, Option<Name>>,
    together_since: Option<Time>,
    together: Duration,
}

impl State {
    /// Call it whenever a pod is bound, begins to terminate or is gone.
    pub(super) fn follow_spread(&mut self, id: PodId, is_running: bool) {
        let Some(entry) = self.pods.get(&id) else { return };
        let Some((workload, term)) = entry.workload.zip(entry.pod.spec.prefers_apart.first()) else { return };
        let domains = self.spread.0.entry(workload).or_default();
        match entry.pod.node.as_ref().and_then(|node| self.hosts.get(node)).filter(|_| is_running) {
            Some(host) => domains.of_pod.insert(id, host.node.labels.get(&term.topology_key).cloned()),
            None => domains.of_pod.remove(&id),
        };
        domains.together += domains.together_since.map_or(Duration::ZERO, |since| self.now.since(since));
        let mut all = domains.of_pod.values();
        let is_together = all.next().is_some_and(|first| all.len() > 0 && all.all(|other| other == first));
        domains.together_since = is_together.then_some(self.now);
    }

    /// The mean, over those workloads, of the share of the run in which they had several pods and all in one domain.
    pub fn share_of_soft_rules_broken(&self) -> f64 {
        let so_far =
            |it: &Domains| it.together + it.together_since.map_or(Duration::ZERO, |since| self.now.since(since));
        let together: Duration = self.spread.0.values().map(so_far).sum();
        together.as_secs_f64() / (self.now.since(self.start()).as_secs_f64() * self.spread.0.len() as f64).max(1.0)
    }
}
