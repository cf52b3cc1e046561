//! Chooses the underused nodes to remove.

use super::consolidation::{self, Costs};
use super::search_throttle;
use crate::decisions::{Kept, NodeDecisions};
use crate::facts::{ClusterFacts, NodeFacts};
use crate::memory::PoolHints;
use crate::scale_down::blockers::{Blockers, Candidate};
use crate::scale_down::command::{Command, CommandBuilder};
use crate::scale_down::order::in_order_of_removal;
use crate::scale_down::reschedule::{self, HintedTargets};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementHints, Simulation, State};
use crate::size_bounds::SizeBounds;
use crate::trend::Trend;
use crate::{KeepReason, RemoveReason};

/// In a large pool nearly every node has a Job, so only this many of the emptiest are tried.
const MOST_FINISHING: usize = 64;

/// Nodes to try before all others, and where their pods should go.
pub struct Proposal<'b, 'a> {
    pub first: Vec<NodeId>,
    pub hinted: &'b PlacementHints<'a>,
    pub may_buy: bool,
}

struct Choice {
    commands: Vec<Command>,
    kept_nodes: Vec<(NodeId, Kept)>,
    /// The change in the pool's cost, with each eviction priced in. A saving is negative.
    cost: f64,
}

/// Returns a command for each node that can go, and records why each other node is kept.
pub fn choose_underused<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    bounds: &SizeBounds,
    trend: &Trend,
    hinted: &PlacementHints<'a>,
    decisions: &mut NodeDecisions,
    hints: &mut PoolHints,
) -> Vec<Command> {
    let Candidates { drainable, finishing } = candidates(simulation, blockers, decisions);
    let commands = if drainable.is_empty() {
        Vec::new()
    } else {
        choose(simulation, bounds, trend, &drainable, hinted, decisions, hints)
    };
    choose_finishing(simulation, bounds, finishing, decisions);
    commands
}

/// The nodes that were removable at the last plan.
fn chosen_before(facts: &ClusterFacts<'_>, pool: usize, candidates: &[NodeId]) -> Vec<NodeId> {
    let timed = facts.pools[pool].timers.removable.keys().filter_map(|name| facts.node_named(name));
    // The timers and the nodes are both sorted by name, so `timed` is sorted.
    let timed: Vec<NodeId> = timed.map(NodeId::at).collect();
    candidates.iter().copied().filter(|node_id| timed.binary_search(node_id).is_ok()).collect()
}

/// Finds the nodes that the pool could do without, but for their unfinished Jobs. No pod is moved for these nodes, so
/// the simulation is rolled back. They only get a soft taint, and can go once the Jobs have finished.
fn choose_finishing(
    simulation: &mut Simulation<'_>,
    bounds: &SizeBounds,
    mut candidates: Vec<Candidate>,
    decisions: &mut NodeDecisions,
) {
    candidates.retain(|candidate| simulation.simulated(candidate.node_id()).placements.is_empty());
    candidates.truncate(MOST_FINISHING);
    let finishing = node_ids_of(&candidates);
    if finishing.is_empty() {
        return;
    }
    let (start, costs) = (simulation.checkpoint(), Costs::new(simulation, bounds.pool));
    let first = chosen_before(simulation.facts, bounds.pool, &finishing);
    let proposal = Proposal { first, hinted: &PlacementHints::default(), may_buy: false };
    let choice = sweep(simulation, bounds, &candidates, &proposal, &costs);
    decisions.finishing.extend(choice.commands.into_iter().map(Command::node_id));
    simulation.rollback(start);
}

fn choose<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    trend: &Trend,
    drainable: &[Candidate],
    hinted: &PlacementHints<'a>,
    decisions: &mut NodeDecisions,
    hints: &mut PoolHints,
) -> Vec<Command> {
    let (pool, candidates) = (bounds.pool, &node_ids_of(drainable));
    let costs = Costs::new(simulation, pool);
    let chosen_before = chosen_before(simulation.facts, pool, candidates);

    // The earlier choice is kept unless another is clearly better. Otherwise the choice could change on every pass, and
    // no `scale_down.after` timer would ever run out.
    let start = simulation.checkpoint();
    let try_out = |simulation: &mut Simulation<'a>, proposal: &Proposal<'_, 'a>| {
        simulation.rollback(start);
        sweep(simulation, bounds, drainable, proposal, &costs)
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
        // A machine that was bought for growth is not replaced by one that only fits the present.
        let created = |node_id: &NodeId| simulation.facts.nodes[node_id.index()].node.created;
        let is_settled = |node_id: &NodeId| trend.growing_since.is_none_or(|since| created(node_id) < Some(since));
        let candidates: &Vec<NodeId> = &candidates.iter().copied().filter(is_settled).collect();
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
    choice.kept_nodes.into_iter().for_each(|(node_id, kept)| decisions.keep(node_id, kept));
    choice.commands
}

/// Each list is in the order in which its nodes are tried.
struct Candidates {
    /// The nodes that can go if their pods fit elsewhere.
    drainable: Vec<Candidate>,
    /// The nodes that could go but for pods that run to completion. The decision to keep them is made already.
    finishing: Vec<Candidate>,
}

fn candidates<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    decisions: &mut NodeDecisions,
) -> Candidates {
    let (mut drainable, mut finishing) = (Vec::new(), Vec::new());
    for (node_id, _) in simulation.nodes_of(blockers.pool) {
        if decisions.of(node_id).is_some() || matches!(simulation.simulated(node_id).state, State::Leaving(_)) {
            continue;
        }
        match blockers.candidate(simulation, node_id, RemoveReason::Underused) {
            Ok(candidate) => drainable.push(candidate),
            Err(kept) => {
                if kept.reason == KeepReason::PodFinishing {
                    finishing.extend(blockers.candidate_once_finished(simulation, node_id, RemoveReason::Underused));
                }
                decisions.keep(node_id, kept);
            }
        }
    }
    let sorted = |candidates| {
        let mut sorted = in_order_of_removal(simulation, blockers.pool, candidates, Candidate::node_id);
        sorted.sort_by_key(|candidate| decisions.emptying.get(&candidate.node_id()).copied().unwrap_or(0));
        sorted
    };
    Candidates { drainable: sorted(drainable), finishing: sorted(finishing) }
}

fn node_ids_of(candidates: &[Candidate]) -> Vec<NodeId> {
    candidates.iter().map(|candidate| candidate.node_id()).collect()
}

/// Tries every candidate once: first the empty nodes that no hint names, then the proposal's nodes, then the others.
fn sweep<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    candidates: &[Candidate],
    proposal: &Proposal<'_, 'a>,
    costs: &Costs,
) -> Choice {
    let mut is_first = vec![false; simulation.facts.nodes.len()];
    proposal.first.iter().for_each(|node_id| is_first[node_id.index()] = true);
    let mut order = candidates.to_vec();
    order.sort_by_cached_key(|candidate| {
        let node_id = &candidate.node_id();
        let is_idle =
            simulation.node_facts(*node_id).is_some_and(NodeFacts::is_empty) && !proposal.hinted.is_target(*node_id);
        (!is_idle, !is_first[node_id.index()])
    });
    let mut targets = HintedTargets::new(proposal.hinted, proposal.may_buy);
    let mut choice = Choice { commands: Vec::new(), kept_nodes: Vec::new(), cost: -costs.of_purchases(simulation) };
    let is_large = !consolidation::is_small(candidates);
    for candidate in order {
        let node_id = candidate.node_id();
        let (checkpoint, targets) = (simulation.checkpoint(), is_first[node_id.index()].then_some(&mut targets));
        // In a large pool, a full trial of every node would take most of a pass, so hopeless nodes are ruled out
        // cheaply.
        let unplaceable = if targets.is_none() && is_large { simulation.surely_unplaceable(node_id) } else { None };
        match unplaceable
            .map_or_else(|| remove(simulation, bounds, candidate, targets), |pod| Err(reschedule::no_home(pod)))
        {
            Ok(command) => {
                choice.commands.push(command);
                choice.cost += costs.of_removing(simulation, node_id);
            }
            Err(kept) => {
                simulation.rollback(checkpoint);
                choice.kept_nodes.push((node_id, kept));
            }
        }
    }
    choice.cost += costs.of_purchases(simulation);
    choice
}

fn remove<'a>(
    simulation: &mut Simulation<'a>,
    bounds: &SizeBounds,
    candidate: Candidate,
    targets: Option<&mut HintedTargets<'_, 'a>>,
) -> Result<Command, Kept> {
    let node_id = candidate.node_id();
    // In a full cluster most nodes fail on their largest pod, and that is quick to see.
    if let Some(pod) = simulation.node_facts(node_id).and_then(|node_facts| node_facts.largest).filter(|pod| {
        reschedule::needs_rescheduling(simulation, pod) && !simulation.facts.lookups.has_class_requests(&pod.spec)
    }) && targets.as_ref().is_none_or(|targets| !targets.has_hint(pod))
        && simulation
            .find(&pod.spec.requests, |other| other != node_id && simulation.scheduler[other].could_hold(&pod.spec))
            .is_none()
    {
        return Err(reschedule::no_home(pod));
    }
    let mut builder = CommandBuilder::new(simulation, candidate);
    if let Some(targets) = targets {
        builder.follow_hints(simulation, targets);
    }
    bounds.broken_without(simulation, node_id).map_or(Ok(()), Err)?;
    builder.finish(simulation, bounds.pool)
}
