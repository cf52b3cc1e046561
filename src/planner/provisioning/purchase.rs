//! Buys the cheapest mix of machines for some pods.

use std::cmp::Reverse;

use ebbtide_model::SpecId;
use rustc_hash::FxHashSet;

use super::limits::{LimitExceeded, may_buy, pool_vacancies};
use super::problem::pose;
use super::{backoff, choice, inter_pod};
use crate::AddReason;
use crate::facts::OfferingId;
use crate::packing::{self, Packing, Problem, Start};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementCause, PlacementId, Reach, Simulation, State};

/// A machine counts as full if its pods are worth this share of its price. Waiting for more pods would not improve it.
const FULL: f64 = 0.97;
/// At most this many starting machines are repacked along with the new ones.
const REPACKED: usize = 64;
/// Above this many pods, only one order of placing them is tried.
const FEW_PODS: usize = 1000;

/// Permission to buy machines.
#[derive(Clone, Copy)]
pub struct Buying {
    pub reason: AddReason,
    /// More pods are arriving, so only full machines are bought now.
    pub only_full: bool,
}

/// Places these pods on new machines, as far as the limits allow. Returns the placements that `only_full` put off.
pub(super) fn purchase(
    simulation: &mut Simulation<'_>,
    pool: usize,
    buying: Buying,
    wanted: &[PlacementId],
) -> Vec<PlacementId> {
    let mut put_off = Vec::new();
    let wanted = backoff::worth_buying_for(simulation, pool, wanted);
    if wanted.is_empty() {
        return put_off;
    }
    for tier in &choice::tiers(simulation.facts, pool) {
        let left = wanted
            .iter()
            .copied()
            .filter(|id| simulation.placement(*id).node_id.is_none() && put_off.binary_search(id).is_err());
        let left: Vec<_> = left.collect();
        let (inter_pod, plain): (Vec<_>, Vec<_>) =
            left.into_iter().partition(|id| simulation.pre_filter(*id).has_inter_pod_constraints());
        let attempt = |simulation: &mut Simulation<'_>, inter_pod_first: bool| {
            let mut opened = if inter_pod_first {
                inter_pod::place(simulation, pool, buying.reason, tier, &inter_pod)
            } else {
                Vec::new()
            };
            let put_off = pack(simulation, pool, buying, tier, &plain);
            // A pod's affinity may need a pod that `pack` has only just placed.
            opened.extend(inter_pod::place(simulation, pool, buying.reason, tier, &inter_pod));
            inter_pod::shrink_to_fit(simulation, buying.reason, tier, &opened);
            put_off
        };
        let mut inter_pod_first = true;
        if !inter_pod.is_empty() && !plain.is_empty() && wanted.len() <= FEW_PODS {
            let [first, last] = [true, false].map(|inter_pod_first| {
                let checkpoint = simulation.checkpoint();
                let put_off = attempt(simulation, inter_pod_first).len();
                let without_node = wanted.iter().filter(|id| simulation.placement(**id).node_id.is_none()).count();
                let outcome = (without_node.saturating_sub(put_off), simulation.cost_of_purchases());
                simulation.rollback(checkpoint);
                outcome
            });
            inter_pod_first = first <= last || buying.only_full;
        }
        put_off.extend(attempt(simulation, inter_pod_first));
        put_off.sort_unstable();
    }
    put_off
}

/// Packs the pods that have no inter-pod constraints. Returns the placements that were put off.
fn pack(
    simulation: &mut Simulation<'_>,
    pool: usize,
    buying: Buying,
    tier: &[OfferingId],
    wanted: &[PlacementId],
) -> Vec<PlacementId> {
    let mut without_node = wanted.to_vec();
    let mut offerings = tier.to_vec();
    // Buying on-demand machines raises the number of spot nodes allowed, so that limit rules out no offering in advance.
    offerings.retain(|offering| matches!(may_buy(simulation, *offering), Ok(()) | Err(LimitExceeded::SpotShare(_))));
    let mut put_off = Vec::new();
    loop {
        first_fit_all(simulation, &mut without_node, Reach::ReadyOrComing(pool));
        without_node.retain(|id| {
            let spec = simulation.placement(*id).spec.clone();
            offerings.iter().any(|offering| simulation.fits_new_node(&spec, *offering))
        });
        if without_node.is_empty() {
            return put_off;
        }
        let before = (without_node.len(), offerings.len());
        let (mut moved, later) = pack_once(simulation, pool, buying, &offerings, &without_node);
        put_off.extend(later);
        put_off.sort_unstable();
        moved.retain(|id| simulation.placement(*id).node_id.is_none() && put_off.binary_search(id).is_err());
        moved.sort_unstable();
        without_node = moved;
        offerings.retain(|offering| may_buy(simulation, *offering).is_ok());
        if without_node.len() >= before.0 && offerings.len() == before.1 {
            return put_off;
        }
    }
}

/// Returns every placement that was packed, and the subset that was put off.
fn pack_once(
    simulation: &mut Simulation<'_>,
    pool: usize,
    buying: Buying,
    offerings: &[OfferingId],
    without_node: &[PlacementId],
) -> (Vec<PlacementId>, Vec<PlacementId>) {
    let facts = simulation.facts;
    let bins = if buying.reason == AddReason::PendingPods { starting_nodes(simulation, pool) } else { Vec::new() };
    let mut items: Vec<(PlacementId, Start)> = without_node.iter().map(|id| (*id, Start::Unplaced)).collect();
    for (bin, (node_id, _)) in bins.iter().enumerate() {
        for id in simulation.simulated(*node_id).placements.clone() {
            let is_free =
                matches!(simulation.placement(id).cause, PlacementCause::Pending(pod) if pod.nomination().is_none());
            if is_free && !simulation.pre_filter(id).has_inter_pod_constraints() {
                items.push((id, Start::Placed(bin)));
            }
        }
    }
    let specs: Vec<_> = items.iter().map(|(id, start)| (simulation.placement(*id).spec.clone(), *start)).collect();
    let kinds: Vec<_> = offerings.iter().map(|offering| (*offering, facts.offerings[*offering].cost)).collect();
    let mut problem = pose(simulation, &specs, &bins, &kinds);
    // With one size of machine, pods that come later fill what is ordered now, and waiting gains nothing.
    let may_wait = buying.only_full && problem.kinds.iter().any(|kind| kind.room != problem.kinds[0].room);
    let is_uniform = problem.classes.len() == 1;
    let is_plain = is_uniform && problem.kinds.len() == 1 || items.len() == 1;
    let steps = if may_wait || is_plain { 0 } else { packing::steps_for(items.len()) };
    let mut packing = solve_within(&mut problem, pool_vacancies(simulation, pool), steps, facts.input.seed);

    items.iter().filter(|(_, start)| *start != Start::Unplaced).for_each(|(id, _)| simulation.assign(*id, None));
    for ((node_id, _), added) in bins.iter().zip(&packing.added) {
        added.iter().for_each(|item| _ = simulation.try_assign(items[*item].0, *node_id));
    }
    // Placements are numbered from the highest score down, so at a limit the largest pods get their machines first.
    packing.bought.sort_by_key(|machine| machine.items.iter().map(|item| items[*item].0).min());
    let fullest = packing.bought.iter().map(|machine| machine.efficiency).fold(0.0, f64::max);
    let full = if is_uniform && packing.bought.len() > 1 { fullest.min(FULL) - 1e-9 } else { FULL };
    let mut put_off = Vec::new();
    for machine in &packing.bought {
        let ids: Vec<PlacementId> = machine.items.iter().map(|item| items[*item].0).collect();
        if may_wait && machine.efficiency < full {
            put_off.extend(ids);
        } else if let Some(node_id) = choice::for_packed(simulation, offerings[machine.kind], &ids)
            .and_then(|it| choice::buy(simulation, it, buying.reason))
        {
            ids.into_iter().for_each(|id| _ = simulation.try_assign(id, node_id));
        }
    }
    (items.into_iter().map(|(id, _)| id).collect(), put_off)
}

/// The pool's starting and planned nodes, emptiest first. No pod is bound there yet, so their placements can be
/// changed.
fn starting_nodes(simulation: &Simulation<'_>, pool: usize) -> Vec<(NodeId, Option<f64>)> {
    let is_starting = |node_id: &NodeId| {
        let simulated = simulation.simulated(*node_id);
        simulated.pool == Some(pool) && simulated.state == State::Open && !simulation.is_ready(*node_id)
    };
    let mut node_ids: Vec<NodeId> = simulation.scheduler.ids().filter(is_starting).collect();
    node_ids.sort_by_key(|node_id| Reverse(simulation.scheduler[*node_id].free().score().max(0.0).to_bits()));
    node_ids.into_iter().take(REPACKED).map(|node_id| (node_id, None)).collect()
}

/// If the cheapest mix has more machines than `max_nodes` allows, solves again with a fee on every machine, which
/// favours fewer and larger machines.
fn solve_within(problem: &mut Problem, vacancies: u32, steps: u64, seed: u64) -> Packing {
    let mut best = packing::solve(problem, steps, seed);
    let dearest = problem.kinds.iter().map(|kind| kind.price).fold(0.0, f64::max);
    for fee in [0.1, 1.0, 10.0] {
        if best.bought.len() <= vacancies as usize || problem.kinds.len() == 1 {
            break;
        }
        problem.kinds.iter_mut().for_each(|kind| kind.price += fee * dearest);
        let larger = packing::solve(problem, steps / 4, seed);
        if larger.bought.len() < best.bought.len() {
            best = larger;
        }
    }
    best
}

/// Puts each pod on the first node that it fits on, and leaves in the list the pods that fit on none.
pub fn first_fit_all(simulation: &mut Simulation<'_>, without_node: &mut Vec<PlacementId>, reach: Reach) {
    // Once a pod has not fitted, pods with the same spec are skipped until some other pod is placed.
    let mut refused: FxHashSet<SpecId> = FxHashSet::default();
    without_node.retain(|&id| {
        let spec = simulation.placement(id).spec.id();
        if refused.contains(&spec) || !simulation.first_fit(id, reach) {
            refused.insert(spec);
            return true;
        }
        refused.clear();
        false
    });
}
