//! Decides which pending pods are demand, and whether they have waited long enough for a purchase.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Brake, Pod, Role, SpecId, Unmodelled, keys};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Requests;
use super::stand_ins::why_unmodelled;
use crate::facts::{ClusterFacts, Gang};
use crate::memory::{BatchWindow, Hints};
use crate::provisioning::backoff;
use crate::scheduling::NodeId;
use crate::simulation::{PlacementCause, PlacementId, Simulation, State};
use crate::{IgnoreReason, Ignored, Unplaced, UnplacedReason};

/// However steadily pods arrive, a purchase waits no longer than this many times `scale_up.quiet`.
const LONGEST_BATCH: u32 = 10;

pub struct Demand<'a> {
    /// Highest score first.
    pub pods: Vec<(PlacementId, &'a Pod)>,
    /// The gangs that have yet to be placed, the oldest first, each with its members that are demand.
    pub(super) gangs: Vec<(&'a Gang<'a>, Vec<&'a Pod>)>,
    pub ignored: Vec<Ignored>,
    /// Demand that is not placed at all: its workload is in back-off, its gang cannot start, or the pod is not modelled.
    pub refused: Vec<(&'a Pod, Unplaced)>,
    pub brakes: Vec<Brake>,
    /// For each pod whose purchase is delayed, the pool that could buy for it and the reason.
    pub(super) delays: BTreeMap<PlacementId, (usize, UnplacedReason, String)>,
    window: Option<BatchWindow>,
}

impl<'a> Demand<'a> {
    pub fn gather(simulation: &mut Simulation<'a>, requests: &Requests<'_>) -> Self {
        let facts = simulation.facts;
        let mut ignored = Vec::new();
        let mut waiting = Vec::new();
        let refused = facts.cluster.unbound_pods.values().filter(|pod| why_ignored(facts, pod).is_none());
        // Which members of a gang are refused changes from moment to moment, and all of them need room.
        let mut gangs = Vec::from_iter(
            facts.gangs.iter().filter(|it| it.unbound.iter().any(|pod| why_ignored(facts, pod).is_none())),
        );
        let members = gangs.iter().flat_map(|gang| gang.unbound.iter().copied());
        let refused: FxHashSet<SpecId> = refused.chain(members).map(|pod| pod.spec.id()).collect();
        for (key, pod) in facts.cluster.unbound_pods.iter().filter(|(_, pod)| pod.occupies()) {
            // In a large cluster the scheduler takes a minute to try a burst, and would refuse the twins as well.
            let is_twin =
                |reason: &IgnoreReason| *reason == IgnoreReason::NotRefused && refused.contains(&pod.spec.id());
            let reason = why_ignored(facts, pod).filter(|reason| !is_twin(reason));
            let Some(reason) = reason.or_else(|| requests.covers(pod).then_some(IgnoreReason::Requested)) else {
                waiting.push(pod);
                continue;
            };
            ignored.push(Ignored { pod: key.clone(), reason });
            let nominated = pod.nomination().filter(|_| reason == IgnoreReason::Nominated);
            let node_id = nominated.and_then(|nomination| facts.node_named(&nomination.node)).map(NodeId::at);
            if node_id.is_some_and(|node_id| simulation.simulated(node_id).state == State::Open) {
                let id = simulation.add_placement(facts.lookups.pending(facts.cluster, pod), PlacementCause::Nominated);
                simulation.assign(id, node_id);
            }
        }
        let window = update_batch_window(facts, &waiting);
        let (mut refused, brakes) = backoff::recall(simulation, &mut waiting);
        let rules = &facts.input.config.pods;
        let mut scored: Vec<_> = waiting.into_iter().map(|pod| (rules.score(&pod.spec), pod)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut pods, mut members) = (Vec::new(), FxHashMap::<*const Gang<'_>, Vec<&Pod>>::default());
        for (_, pod) in scored {
            let spec = facts.lookups.pending(facts.cluster, pod);
            if let Some(what) = why_unmodelled(simulation, &spec) {
                let (reason, detail) = (UnplacedReason::NotModelled, format!("it {what}"));
                refused.push((pod, Unplaced { pod: pod.key(), reason, detail, pool: None }));
            } else if let Some(gang) = facts.gangs.of(&pod.spec) {
                members.entry(gang).or_default().push(pod);
            } else {
                pods.push((simulation.add_placement(spec, PlacementCause::Pending(pod)), pod));
            }
        }
        gangs.sort_by_cached_key(|gang| gang.unbound.iter().map(|pod| pod.created).min());
        let gangs =
            gangs.into_iter().filter_map(|gang| Some((gang, members.remove(&std::ptr::from_ref(gang))?))).collect();
        Self { pods, gangs, ignored, refused, brakes, delays: BTreeMap::new(), window }
    }

    pub(super) fn without_node(&self, simulation: &Simulation<'_>) -> Vec<PlacementId> {
        self.pods.iter().map(|(id, _)| *id).filter(|id| simulation.placement(*id).node_id.is_none()).collect()
    }

    /// The unplaced pods that this pool may buy for now. A pod that an earlier pool has only delayed is left to that
    /// pool.
    pub(super) fn due_in(&mut self, simulation: &mut Simulation<'_>, pool: usize) -> Vec<PlacementId> {
        let facts = simulation.facts;
        let config = facts.pools[pool].config;
        let mut due = Vec::new();
        for &(id, pod) in &self.pods {
            if simulation.placement(id).node_id.is_some()
                || self.delays.contains_key(&id)
                || !config.pods.admits(&pod.spec)
            {
                continue;
            }
            let Some(wait) = unfinished_wait(facts, pool, pod) else {
                due.push(id);
                continue;
            };
            let spec = simulation.placement(id).spec.clone();
            if facts.offerings.of_pool(pool).iter().any(|it| simulation.fits_new_node(&spec, it.id)) {
                let detail = format!("it has not yet waited {}", humantime::format_duration(wait));
                self.delays.insert(id, (pool, UnplacedReason::Waiting, detail));
            }
        }
        due
    }

    pub(super) fn delay(&mut self, id: PlacementId, pool: usize, reason: UnplacedReason, detail: String) {
        self.delays.insert(id, (pool, reason, detail));
    }

    /// Whether more pods are likely to follow at once.
    pub(super) fn is_arriving(&self, simulation: &Simulation<'_>, pool: usize) -> bool {
        let quiet = simulation.facts.pools[pool].config.scale_up.quiet;
        let end =
            |window: BatchWindow| (window.last_arrival + quiet).min(window.began + quiet.saturating_mul(LONGEST_BATCH));
        self.window.is_some_and(|window| !simulation.facts.has_passed(end(window)))
    }

    pub fn remember(&self, hints: &mut Hints) {
        let all = self.pods.iter().map(|(_, pod)| *pod).chain(self.refused.iter().map(|(pod, _)| *pod));
        hints.demand = all.map(Pod::key).collect();
        hints.demand.sort_unstable();
        hints.batch_window = self.window;
    }
}

/// How long the pod must have waited before the pool buys for it. `None` once it has.
pub(super) fn unfinished_wait(facts: &ClusterFacts<'_>, pool: usize, pod: &Pod) -> Option<Duration> {
    let own_delay = pod.spec.annotations.get(keys::SCALE_UP_DELAY).and_then(|it| humantime::parse_duration(it).ok());
    let wait = facts.pools[pool].config.scale_up.after.max(own_delay.unwrap_or_default());
    let since = pod.waiting.as_ref().and_then(|waiting| waiting.since).or(pod.created)?;
    (!wait.is_zero() && !facts.has_passed(since + wait)).then_some(wait)
}

fn why_ignored(facts: &ClusterFacts<'_>, pod: &Pod) -> Option<IgnoreReason> {
    Some(if pod.terminating {
        IgnoreReason::Terminating
    } else if pod.waiting.as_ref().is_some_and(|waiting| waiting.gated) {
        IgnoreReason::Gated
    } else if pod.nomination().is_some_and(|nomination| !nomination.ours) {
        IgnoreReason::Nominated
    } else if facts.input.config.pods.is_filler(&pod.spec) {
        IgnoreReason::Filler
    } else if pod.spec.role != Role::Workload {
        IgnoreReason::Daemon
    } else if pod.is_unschedulable() {
        return None;
    } else if matches!(facts.input.config.pods.unmodelled(&pod.spec), Some(Unmodelled::Scheduler(_))) {
        IgnoreReason::NotModelled
    } else {
        IgnoreReason::NotRefused
    })
}

/// With no earlier plan to compare with, no pod counts as having just arrived.
fn update_batch_window(facts: &ClusterFacts<'_>, waiting: &[&Pod]) -> Option<BatchWindow> {
    let (hints, now) = (&facts.input.memory.hints, facts.input.now);
    let quiet = facts.pools.iter().map(|pool| pool.config.scale_up.quiet).max().unwrap_or(Duration::ZERO);
    // A window that has reached its maximum length ends, and the pods that follow begin a new one.
    let is_on = |window: &BatchWindow| {
        window.last_arrival <= now
            && now < window.last_arrival + quiet
            && hints.planned < Some(window.began + quiet.saturating_mul(LONGEST_BATCH))
    };
    let ongoing = hints.batch_window.filter(is_on);
    let is_new = |pod: &&Pod| hints.demand.binary_search(&pod.key()).is_err();
    if hints.planned.is_some() && waiting.iter().any(is_new) {
        return Some(BatchWindow { began: ongoing.map_or(now, |window| window.began), last_arrival: now });
    }
    ongoing
}
