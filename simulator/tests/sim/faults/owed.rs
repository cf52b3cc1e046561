//! An eviction that plan after plan names is sent, unless a failure was reported that explains the delay.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::config::Mode;
use ebbtide_model::{Name, ObjectKey, PodRef, Time};
use ebbtide_planner::Plan;
use ebbtide_sim::world::State;

/// The longest wait before a failed call is repeated, and then the slow calls that come before an eviction.
const PATIENCE: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct OwedEvictions {
    /// With its node, and since when every plan has named it.
    named: BTreeMap<PodRef, (Name, Time)>,
    sent: BTreeSet<PodRef>,
    /// When a call to the API server last failed, or the daemon last started.
    hindered: Option<Time>,
}

impl OwedEvictions {
    pub fn planned(&mut self, plan: &Plan, now: Time) {
        let before = std::mem::take(&mut self.named);
        for pool in plan.pools.iter().filter(|pool| pool.mode != Mode::Observe) {
            for eviction in &pool.steps.evictions {
                let since = before.get(&eviction.pod).map_or(now, |(_, since)| *since);
                self.named.insert(eviction.pod.clone(), (eviction.node.clone(), since));
            }
        }
    }

    pub fn sent(&mut self, pod: &PodRef) {
        self.sent.insert(pod.clone());
    }

    /// The loop has said why it did not send the eviction. It has to say so again, or send it, in time.
    pub fn explained(&mut self, pod: &ObjectKey, now: Time) {
        self.named.iter_mut().filter(|(named, _)| named.key == *pod).for_each(|(_, (_, since))| *since = now);
    }

    pub fn hindered(&mut self, now: Time) {
        self.hindered = Some(now);
    }

    pub fn overdue(&self, state: &State) -> Option<String> {
        let is_overdue = |(pod, (node, since)): &(&PodRef, &(Name, Time))| {
            !self.sent.contains(pod)
                && state.now().since(self.hindered.map_or(*since, |hindered| hindered.max(*since))) > PATIENCE
                && state.is_alive(node)
                && state.cluster().pod_on(node, &pod.key).is_some_and(|pod| !pod.terminating)
        };
        let (pod, (node, since)) = self.named.iter().find(is_overdue)?;
        Some(format!("{since}: the eviction of {} from {node} was never sent", pod.key))
    }
}
