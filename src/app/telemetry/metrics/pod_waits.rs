//! How long refused pods waited for a node.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, Pod, Time};
use rustc_hash::FxHashMap;

use super::gauges::PoolFinder;

/// Looking for the pods that were bound walks over every pod, so a burst of passes does it only this often.
const SEARCH_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PodWaits {
    /// By UID.
    refused_at: FxHashMap<Name, Time>,
    searched: Time,
    /// A view whose refused pods are noted, and that has not been searched yet.
    unsearched: Option<Arc<ClusterState>>,
}

impl PodWaits {
    pub fn note(&mut self, cluster: &Arc<ClusterState>, now: Time) {
        for pod in cluster.unbound_pods.values().filter(|pod| pod.is_unschedulable()) {
            let since = pod.waiting.as_ref().and_then(|waiting| waiting.since);
            self.refused_at.entry(pod.uid.clone()).or_insert(since.unwrap_or(now));
        }
        let still_waiting = cluster.unbound_pods.values().filter(|pod| self.refused_at.contains_key(&pod.uid)).count();
        self.unsearched = (still_waiting < self.refused_at.len()).then(|| cluster.clone());
    }

    /// The waits that have ended, each with the pool of the pod's node.
    pub fn ended(&mut self, config: &Config, now: Time) -> Vec<(Name, Duration)> {
        let is_due = now.since(self.searched).max(self.searched.since(now)) >= SEARCH_EVERY;
        let Some(cluster) = self.unsearched.take_if(|_| is_due) else {
            return Vec::new();
        };
        self.searched = now;
        let pools = PoolFinder::new(config);
        let wait = |pod: &Pod| {
            let since = self.refused_at.get(&pod.uid)?;
            let pool = pools.find(&cluster.nodes.get(pod.node.as_ref()?)?.labels)?;
            Some((pool.name.clone(), pod.started.unwrap_or(now).since(*since)))
        };
        let ended = cluster.pods().filter_map(wait).collect();
        let waiting = cluster.unbound_pods.values().filter_map(|pod| self.refused_at.remove_entry(&pod.uid));
        self.refused_at = waiting.collect();
        ended
    }
}
