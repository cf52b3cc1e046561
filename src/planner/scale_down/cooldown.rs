//! The scale-down cooldown, which users see as `resting`: a pool that needs more capacity soon after a drain stops
//! evicting pods to save money for a while.
//!
//! Under a steady stream of pods, capacity that is free now is what the next pods need. Removing it saves a few minutes
//! of a machine, and costs evictions and pending time.

use std::cell::LazyCell;

use ebbtide_model::{Pod, Resources, doubled};
use rustc_hash::FxHashMap;

use crate::decisions::{Kept, NodeDecision, NodeDecisions};
use crate::facts::{ClusterFacts, NodeFacts, Offering};
use crate::memory::{Cooldown, PoolHints};
use crate::provisioning::is_too_large;
use crate::provisioning::limits::{LimitExceeded, may_buy};
use crate::simulation::{Origin, PlacementCause, Simulation, State};
use crate::{AddReason, KeepReason, ReclaimReason, Unplaced, UnplacedReason};

/// A cooldown ends early once the pool's requests for some resource fall by this share, since there is then a real
/// saving.
const REAL_FALL: f64 = 0.03;

/// Returns the pool's current or most recent cooldown, and starts one if it is due. Must be called after the pending
/// pods and the pods of the drains under way have been placed.
pub fn update_cooldown(
    simulation: &Simulation<'_>,
    pool: usize,
    decisions: &NodeDecisions,
    hints: &mut PoolHints,
) -> Option<Cooldown> {
    let (pool_facts, now) = (&simulation.facts.pools[pool], simulation.facts.input.now);
    let (after, longest) = (pool_facts.config.scale_down.after, pool_facts.config.scale_down.longest_rest());
    // The clock may have been set back, or `max_rest` lowered.
    let capped = |cooldown: Cooldown| Cooldown { until: cooldown.until.min(now + longest), ..cooldown };
    let workloads = LazyCell::new(|| settled_workloads(simulation, pool));
    // An evicted pod is missing from the totals until its replacement is bound or unschedulable, which is no real fall.
    let has_ended = |cooldown: &Cooldown| {
        has_fallen(&cooldown.workloads, &workloads) && !simulation.facts.in_flight.any_rescheduling(pool)
    };
    let mut last = pool_facts
        .timers
        .cooldown
        .clone()
        .map(capped)
        .filter(|cooldown| now < cooldown.until + longest && !has_ended(cooldown));

    if !is_buying_for_demand(simulation, pool) && !is_taking_a_node_back(simulation, pool, decisions) {
        return last;
    }
    let is_soon = hints.shrunk.take().is_some_and(|shrunk| now < shrunk + after);
    if !is_soon || last.as_ref().is_some_and(|cooldown| now < cooldown.until) {
        // Raise the reference level, so that the cooldown ends when this rise in demand is over.
        last.iter_mut().for_each(|cooldown| cooldown.workloads.raise_to(&workloads));
        return last;
    }
    let earlier = last.map_or(0, |cooldown| cooldown.in_a_row);
    let length = doubled(after, earlier).min(longest);
    (!length.is_zero()).then(|| Cooldown {
        until: now + length,
        in_a_row: earlier.saturating_add(1),
        workloads: workloads.clone(),
    })
}

/// Records the time if this plan drains a node of the pool that has pods, to save money.
pub fn note_drains(facts: &ClusterFacts<'_>, pool: usize, decisions: &NodeDecisions, hints: &mut PoolHints) {
    let moves_pods = decisions.removals.iter().any(|node_id| {
        let node_facts = &facts.nodes[node_id.index()];
        let decision = decisions.of(*node_id);
        matches!(decision, Some(NodeDecision::Remove { reason, waits: false }) if reason.is_for_lack_of_use())
            && node_facts.pool == Some(pool)
            && !node_facts.is_empty()
    });
    if moves_pods {
        hints.shrunk = Some(facts.input.now);
    }
}

/// A cooldown that has not ended.
pub struct ActiveCooldown {
    kept: Kept,
    /// The groups that a pending pod or a rollout waits for, each with the limit that the group is at.
    limits: Vec<(usize, LimitExceeded)>,
}

impl ActiveCooldown {
    /// `None` once the cooldown is over.
    pub fn of(
        cooldown: &Cooldown,
        simulation: &mut Simulation<'_>,
        unplaced: &[(&Pod, Unplaced)],
        decisions: &NodeDecisions,
    ) -> Option<Self> {
        if simulation.facts.has_passed(cooldown.until) {
            return None;
        }
        let detail = format!("the pool needed room soon after its last drain, and rests until {}", cooldown.until);
        Some(Self {
            kept: Kept::new(KeepReason::Resting, detail),
            limits: limits_in_the_way(simulation, unplaced, decisions),
        })
    }

    /// Keeps a node that has pods. A node that counts towards one of `limits` is exempt, since removing it may allow
    /// the purchase.
    pub fn keeps(&self, facts: &ClusterFacts<'_>, node_facts: &NodeFacts<'_>) -> Option<Kept> {
        let is_in_the_way = || self.limits.iter().any(|(group, limit)| limit.counts(facts, *group, node_facts));
        (!node_facts.is_empty() && !is_in_the_way()).then(|| self.kept.clone())
    }
}

/// The groups that a pending pod or a rollout waits for, each with the limit that the group is at.
pub fn limits_in_the_way(
    simulation: &mut Simulation<'_>,
    unplaced: &[(&Pod, Unplaced)],
    decisions: &NodeDecisions,
) -> Vec<(usize, LimitExceeded)> {
    let facts = simulation.facts;
    // An unplaced pod's reason describes one group only. A pod that reports a brake may fit another group that is at a
    // limit.
    let denied = unplaced.iter().filter(|(_, it)| matches!(it.reason, UnplacedReason::Limit | UnplacedReason::Brake));
    let specs: FxHashMap<_, _> = denied.map(|(pod, _)| (pod.spec.id(), &pod.spec)).collect();
    if specs.is_empty() && decisions.wanted_offerings.is_empty() {
        return Vec::new();
    }
    let limit = |offering: &Offering| {
        let limit_error = may_buy(simulation, offering.id)
            .err()
            .filter(|limit_error| limit_error.reason() == UnplacedReason::Limit && !is_too_large(facts, offering))?;
        let pods = &facts.pools[offering.pool].config.pods;
        let is_awaited = decisions.wanted_offerings.contains(&offering.id)
            || specs.values().any(|spec| pods.admits(spec) && simulation.fits_new_node(spec, offering.id));
        is_awaited.then_some((offering.group, limit_error))
    };
    facts.offerings.all().iter().filter_map(limit).collect()
}

fn is_buying_for_demand(simulation: &Simulation<'_>, pool: usize) -> bool {
    let mut own =
        simulation.planned().filter(|(_, simulated)| simulated.pool == Some(pool) && !simulated.placements.is_empty());
    own.any(|(_, simulated)| simulated.origin == Origin::New(AddReason::PendingPods))
}

/// Whether this plan cancels a drain for lack of capacity, as when evicted pods land off their targets and leave no
/// space for the last pod.
fn is_taking_a_node_back(simulation: &Simulation<'_>, pool: usize, decisions: &NodeDecisions) -> bool {
    let lacks_room = |node_id| {
        matches!(
            decisions.of(node_id),
            Some(NodeDecision::Reclaim(ReclaimReason::PendingPods | ReclaimReason::NoHome, _))
        )
    };
    simulation.facts.pools[pool].counts.leaving > 0 && simulation.nodes_of(pool).any(|(node_id, _)| lacks_room(node_id))
}

/// The total requests of the pool's pods, with each pod counted where the plan expects it to run.
pub fn settled_workloads(simulation: &Simulation<'_>, pool: usize) -> Resources {
    let mut sum = simulation.facts.pools[pool].workloads.clone();
    let leaving = simulation
        .nodes_of(pool)
        .filter(|(node_id, _)| matches!(simulation.simulated(*node_id).state, State::Leaving(_)));
    leaving.for_each(|(_, node_facts)| sum -= &node_facts.totals.workloads);
    for (_, placement) in simulation.placements() {
        if let (PlacementCause::Pending(pod) | PlacementCause::Moving { pod, .. }, Some(node_id)) =
            (placement.cause, placement.node_id)
            && simulation.simulated(node_id).pool == Some(pool)
        {
            sum += &pod.spec.requests;
        }
    }
    sum
}

fn has_fallen(then: &Resources, now: &Resources) -> bool {
    then.iter().any(|(name, amount)| (now.get(name) as f64) < amount as f64 * (1.0 - REAL_FALL))
}
