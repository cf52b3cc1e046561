//! Chooses the nodes that should empty first while the load is moving.
//!
//! Such a node gets a soft taint, and its pods get a low deletion cost. New pods then fill the other nodes, scale-ins
//! take this node's pods, and the node empties with few evictions or none.

use ebbtide_model::{Resources, keys};

use super::Blockers;
use crate::RemoveReason;
use crate::decisions::NodeDecisions;
use crate::facts::{AveragePod, NodeFacts, NodePhase};
use crate::memory::PoolHints;
use crate::scheduling::NodeId;
use crate::simulation::{Simulation, State};
use crate::size_bounds::SizeBounds;
use crate::trend::Trend;

/// The deletion cost on the first node that is chosen. Each later node gets the next higher cost and keeps it, so the
/// nodes empty one after another and each pod is written once.
const FIRST_COST: i32 = -1_000_000;
/// A node that was chosen before counts with this share of its burden and its size, so that the choice is steady.
const CHOSEN_BEFORE: f64 = 0.7;
/// How much a badly suited machine counts against a light burden. Its waste goes on for as long as the node stays,
/// whereas evictions happen once.
const EFFICIENCY_WEIGHT: f64 = 3.0;

/// Chooses as many nodes as the pool could do without, if its pods were packed perfectly and its load fell again.
pub fn choose_emptying<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    bounds: &SizeBounds,
    trend: &Trend,
    decisions: &mut NodeDecisions,
    hints: &mut PoolHints,
) {
    let (facts, pool) = (simulation.facts, bounds.pool);
    let mut earlier = std::mem::take(&mut hints.emptying);
    let config = facts.pools[pool].config;
    if trend.moving_until.is_none() || !config.scale_down.deletion_costs {
        return;
    }
    if facts.input.memory.hints.planned.is_none() {
        earlier =
            facts.nodes_of(pool).filter_map(|node| Some((node.node.name.clone(), cost_found_on(node)?))).collect();
    }
    // A passing brake must not have every mark taken off and written again.
    let is_braked =
        facts.brakes.iter().any(|it| it.kind.stops_removal() && it.pool == config.name && it.node.is_none());
    if is_braked || !bounds.may_shrink {
        earlier.retain(|name, _| facts.node_named(name).is_some());
        decisions
            .emptying
            .extend(earlier.iter().filter_map(|(name, cost)| Some((NodeId::at(facts.node_named(name)?), *cost))));
        hints.emptying = earlier;
        return;
    }
    let average_pod = AveragePod::of(facts, pool);
    let (mut spare, mut ranked) = (trend.fall.clone(), Vec::new());
    for (node_id, node) in simulation.nodes_of(pool) {
        if node.phase != NodePhase::Ready || simulation.simulated(node_id).state != State::Open {
            continue;
        }
        spare += simulation.scheduler[node_id].free();
        if blockers.is_free_once_finished(simulation, node_id, RemoveReason::Underused) {
            let share = if earlier.contains_key(&node.node.name) { CHOSEN_BEFORE } else { 1.0 };
            let rank =
                share * average_pod.burden_of(node_id.index()) + EFFICIENCY_WEIGHT * average_pod.efficiency_of(node);
            ranked.push((rank, node_id, node.node));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut size = simulation.pool_totals[pool].staying_weight;
    let mut last_cost = earlier.values().copied().max().unwrap_or(FIRST_COST - 1);
    for (_, node_id, node) in ranked {
        let (room, weight) =
            (Resources::new(node.allocatable.cpu(), node.allocatable.memory(), 0), simulation.weight(node_id));
        let needed = if earlier.contains_key(&node.name) { room.scaled(CHOSEN_BEFORE) } else { room.clone() };
        if !needed.fits_in(&spare) || size < bounds.min_nodes.max(1) + weight {
            break;
        }
        spare -= &room;
        size -= weight;
        let cost = earlier.get(&node.name).copied().unwrap_or_else(|| {
            last_cost = last_cost.saturating_add(1).min(-1);
            last_cost
        });
        hints.emptying.insert(node.name.clone(), cost);
        decisions.emptying.insert(node_id, cost);
    }
}

/// The cost that an earlier daemon gave the node.
fn cost_found_on(node: &NodeFacts<'_>) -> Option<i32> {
    node.node.taint(keys::EMPTYING)?;
    node.pods.iter().filter_map(|pod| pod.deletion_cost.ours()).find(|cost| *cost < 0)
}
