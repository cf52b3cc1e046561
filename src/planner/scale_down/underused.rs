//! Chooses the nodes that can go for lack of use.

use std::cmp::Reverse;
use std::time::Duration;

use super::architectures::Forecast;
use super::barriers::Barriers;
use super::consolidation::{self, Costs};
use super::reschedule::{self, HintedTargets};
use super::{Pdbs, Resting, search_throttle};
use crate::decisions::{Kept, NodeDecisions};
use crate::facts::{ClusterFacts, NodeFacts};
use crate::memory::PoolHints;
use crate::scheduling::NodeId;
use crate::simulation::{PlacementHints, Reach, Simulation, State};
use crate::size_bounds::SizeBounds;
use crate::{KeepReason, RemoveReason};

/// How long after a drain an exhausted budget is put down to that drain.
const BUDGET_RECOVERY: Duration = Duration::from_secs(120);

/// For this long after an eviction, room may look free that the pod's successor is about to take.
const LANDING: Duration = Duration::from_secs(3);

/// Nodes to try before all others, and where their pods should go.
pub struct Proposal<'b, 'a> {
    pub first: Vec<NodeId>,
    pub hinted: &'b PlacementHints<'a>,
    pub may_buy: bool,
}

struct Choice {
    holds: Vec<(NodeId, Kept)>,
    /// The change in the pool's cost, with each eviction priced in. It is negative if it saves.
    cost: f64,
}

/// Leaves each node that can go in the state `Leaving` with homes for its pods, and gives the others a verdict.
pub fn choose_underused<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    resting: Option<&Resting>,
    hinted: &PlacementHints<'a>,
    pdbs: &mut Pdbs<'a>,
    decisions: &mut NodeDecisions,
    hints: &mut PoolHints,
) {
    let Candidates { mut drainable, finishing } = candidates(simulation, bounds, resting, pdbs, decisions, hints);
    let mut forecast = Forecast::default();
    drainable.retain(|host| forecast.hold(simulation, *host).map(|kept| decisions.keep(*host, kept)).is_none());
    if !drainable.is_empty() {
        choose(simulation, bounds, &drainable, hinted, decisions, hints);
    }
    choose_emptying(simulation, bounds, finishing, decisions);
}

/// The nodes that were removable at the last plan.
fn chosen_before(facts: &ClusterFacts<'_>, pool: usize, candidates: &[NodeId]) -> Vec<NodeId> {
    let timed = facts.pools[pool].timers.removable.keys().filter_map(|name| facts.node_named(name));
    // Both the timers and the members are in the order of their names.
    let timed: Vec<NodeId> = timed.map(NodeId::at).collect();
    candidates.iter().copied().filter(|host| timed.binary_search(host).is_ok()).collect()
}

/// Finds the nodes that the pool could do without, were it not for pods that run to completion. No pod moves for their
/// sake, so the draft is left as it was: they are only spared new pods, and go once their own have finished.
fn choose_emptying(
    simulation: &mut Simulation<'_>,
    bounds: &SizeBounds,
    mut finishing: Vec<NodeId>,
    decisions: &mut NodeDecisions,
) {
    finishing.retain(|host| simulation.simulated(*host).placements.is_empty());
    if finishing.is_empty() {
        return;
    }
    let (start, costs) = (simulation.checkpoint(), Costs::new(simulation, bounds.pool, &finishing));
    let first = chosen_before(simulation.facts, bounds.pool, &finishing);
    sweep(
        simulation,
        bounds,
        &finishing,
        &Proposal { first, hinted: &PlacementHints::default(), may_buy: false },
        &costs,
    );
    decisions
        .emptying
        .extend(finishing.into_iter().filter(|host| matches!(simulation.simulated(*host).state, State::Leaving(_))));
    simulation.rollback(start);
}

fn choose<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    candidates: &[NodeId],
    hinted: &PlacementHints<'a>,
    decisions: &mut NodeDecisions,
    hints: &mut PoolHints,
) {
    let pool = bounds.pool;
    let costs = Costs::new(simulation, pool, candidates);
    let chosen_before = chosen_before(simulation.facts, pool, candidates);

    // The earlier choice stands unless another is clearly better, or no timer would ever run out.
    let start = simulation.checkpoint();
    let try_out = |simulation: &mut Simulation<'a>, proposal: &Proposal<'_, 'a>| {
        simulation.rollback(start);
        sweep(simulation, bounds, candidates, proposal, &costs)
    };
    let mut best = Proposal { first: chosen_before, hinted, may_buy: false };
    let mut choice = try_out(simulation, &best);
    if !hinted.purchases.is_empty() && !best.first.is_empty() && simulation.facts.pools[pool].config.scale_down.replace
    {
        best.may_buy = true;
        let with_purchases = try_out(simulation, &best);
        best.may_buy = with_purchases.cost < choice.cost;
        choice = if best.may_buy { with_purchases } else { try_out(simulation, &best) };
    }
    if let Some(search) = search_throttle::due_search(simulation, pool, candidates, hints) {
        let is_small = consolidation::is_small(candidates);
        if is_small {
            simulation.rollback(start);
        }
        let replacing = consolidation::replacing(simulation, pool, &costs, hints);
        let found =
            consolidation::search(simulation, pool, candidates, &costs, &replacing, search_throttle::is_brief(&search));
        let buys = found.as_ref().is_some_and(|(_, hinted)| !hinted.purchases.is_empty());
        let other =
            found.map(|(first, hinted)| try_out(simulation, &Proposal { first, hinted: &hinted, may_buy: true }));
        let stake = if best.first.is_empty() { 0.0 } else { choice.cost };
        match other {
            Some(other) if other.cost < choice.cost - costs.least_gain(stake) => {
                choice = other;
                search_throttle::note_gain(simulation, pool, hints);
                if buys {
                    hints.replacing = Some(replacing);
                }
            }
            None if !is_small => {}
            _ => choice = try_out(simulation, &best),
        }
    }
    choice.holds.into_iter().for_each(|(host, kept)| decisions.keep(host, kept));
}

/// Each in the order in which they are tried.
struct Candidates {
    /// The nodes that nothing but room keeps.
    drainable: Vec<NodeId>,
    /// The nodes that pods which run to completion keep as well. They have their verdict.
    finishing: Vec<NodeId>,
}

fn candidates<'a>(
    simulation: &Simulation<'a>,
    bounds: &SizeBounds,
    resting: Option<&Resting>,
    pdbs: &mut Pdbs<'a>,
    decisions: &mut NodeDecisions,
    hints: &PoolHints,
) -> Candidates {
    let (facts, pool) = (simulation.facts, &simulation.facts.pools[bounds.pool]);
    let barriers = Barriers::new(facts, bounds.pool);
    let is_recovering = || hints.drained.is_some_and(|drained| !facts.has_passed(drained + BUDGET_RECOVERY));
    let is_landing = is_landing(facts, hints);
    let (mut drainable, mut finishing) = (Vec::new(), Vec::new());
    for (host, node_facts) in simulation.nodes_of(bounds.pool) {
        if decisions.of(host).is_some() || matches!(simulation.simulated(host).state, State::Leaving(_)) {
            continue;
        }
        // A node that waits its turn behind our own drain keeps its timer.
        let has_timer = || pool.timers.removable.contains_key(&node_facts.node.name);
        let is_queued = || has_timer() && is_recovering();
        // A young, empty node may be the replacement that they are landing on.
        let must_wait = || is_landing && !has_timer() && (!node_facts.is_empty() || node_facts.is_young(facts));
        let mut kept = (barriers.ownership(node_facts))
            .or_else(|| barriers.phase(node_facts))
            .or_else(|| barriers.contents(node_facts, RemoveReason::Underused, pdbs));
        let unfinished = kept.take_if(|kept| kept.reason == KeepReason::PodFinishing);
        let evicts_now = || !pool.config.drain.passive && !is_queued();
        let kept = kept
            .or_else(|| pdbs.exhausted(node_facts.pods).filter(|_| evicts_now()))
            .or_else(|| barriers.brake(node_facts, RemoveReason::Underused))
            .or_else(|| barriers.calm(node_facts))
            .or_else(|| reschedule::awaited(simulation, host))
            .or_else(|| resting?.hold(facts, node_facts))
            .or_else(|| must_wait().then(|| Kept::new(KeepReason::Waiting, "the pods of other nodes are still moving")))
            .or_else(|| {
                (!bounds.may_shrink)
                    .then(|| Kept::new(KeepReason::Setpoint, "the pool is not below its setpoint by the margin"))
            })
            .or_else(|| pdbs.replicas.last_among(node_facts.pods).filter(|_| evicts_now()));
        if kept.is_none() {
            if unfinished.is_some() { &mut finishing } else { &mut drainable }.push(host);
        }
        if let Some(kept) = unfinished.or(kept) {
            decisions.keep(host, kept);
        }
    }
    let [drainable, finishing] =
        [drainable, finishing].map(|hosts| in_order_of_removal(simulation, bounds.pool, hosts));
    Candidates { drainable, finishing }
}

/// Whether the successors of evicted pods may be on their way.
pub fn is_landing(facts: &ClusterFacts<'_>, hints: &PoolHints) -> bool {
    hints.evicted.is_some_and(|evicted| evicted <= facts.input.now && !facts.has_passed(evicted + LANDING))
}

/// Empty nodes, then the lowest score. Among equals, the zone with the most nodes left gives up the next.
pub fn in_order_of_removal(simulation: &Simulation<'_>, pool: usize, hosts: Vec<NodeId>) -> Vec<NodeId> {
    if hosts.len() < 2 {
        return hosts;
    }
    let entry = |host| {
        simulation.node_facts(host).map(|node_facts| ((!node_facts.is_empty(), node_facts.score_bits()), 0, host))
    };
    let mut ranked: Vec<_> = hosts.into_iter().filter_map(entry).collect();
    ranked.sort_by_key(|(score, ..)| *score);
    let mut left = vec![0_u32; simulation.facts.zones];
    simulation.nodes_of(pool).for_each(|(_, node_facts)| left[node_facts.zone] += 1);
    for (_, crowd, host) in &mut ranked {
        let left = &mut left[simulation.facts.nodes[host.index()].zone];
        (*crowd, *left) = (*left, left.saturating_sub(1));
    }
    ranked.sort_by_key(|(score, crowd, _)| (*score, Reverse(*crowd)));
    ranked.into_iter().map(|(.., host)| host).collect()
}

/// Tries every candidate once: the empty ones that no pod is booked on, then the proposal's, then the rest.
fn sweep<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    candidates: &[NodeId],
    proposal: &Proposal<'_, 'a>,
    costs: &Costs,
) -> Choice {
    let mut is_first = vec![false; simulation.facts.nodes.len()];
    proposal.first.iter().for_each(|host| is_first[host.index()] = true);
    let mut order = candidates.to_vec();
    order.sort_by_cached_key(|host| {
        let is_idle =
            simulation.node_facts(*host).is_some_and(NodeFacts::is_empty) && !proposal.hinted.is_target(*host);
        (!is_idle, !is_first[host.index()])
    });
    let mut targets = HintedTargets::new(proposal.hinted, proposal.may_buy);
    let mut choice = Choice { holds: Vec::new(), cost: -costs.of_purchases(simulation) };
    let is_large = !consolidation::is_small(candidates);
    for host in order {
        let (checkpoint, targets) = (simulation.checkpoint(), is_first[host.index()].then_some(&mut targets));
        // In a large pool, to try each node would take most of a pass.
        let without_node = if targets.is_none() && is_large { simulation.surely_unplaceable(host) } else { None };
        match without_node
            .map_or_else(|| remove(simulation, bounds, host, targets), |pod| Err(reschedule::no_home(pod)))
        {
            Ok(()) => choice.cost += costs.of_removing(simulation, host),
            Err(kept) => {
                simulation.rollback(checkpoint);
                choice.holds.push((host, kept));
            }
        }
    }
    choice.cost += costs.of_purchases(simulation);
    choice
}

fn remove<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    host: NodeId,
    targets: Option<&mut HintedTargets<'_, 'a>>,
) -> Result<(), Kept> {
    // In a full cluster most nodes fail on their largest pod, and that is quick to see.
    if let Some(pod) = simulation
        .node_facts(host)
        .and_then(|node_facts| node_facts.largest)
        .filter(|pod| reschedule::needs_rescheduling(simulation, pod))
        && targets.as_ref().is_none_or(|targets| !targets.has_hint(pod))
        && simulation
            .find(&pod.spec.requests, |other| other != host && simulation.scheduler[other].could_hold(&pod.spec))
            .is_none()
    {
        return Err(reschedule::no_home(pod));
    }
    let mut movers = reschedule::remove_node(simulation, host, RemoveReason::Underused);
    if let Some(targets) = targets {
        movers = reschedule::take_hinted(simulation, movers, targets);
    }
    bounds.broken_without(simulation, host).map_or(Ok(()), Err)?;
    reschedule::find_targets(simulation, host, &movers, Reach::Ready)
}
