//! Buys the cheapest mix of machines for some pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_model::{PodSpec, SpecId};
use rustc_hash::FxHashSet;

use super::limits::{LimitExceeded, may_buy, pool_vacancies};
use super::problem::{Unit, pose};
use super::{backoff, choice, domains};
use crate::AddReason;
use crate::facts::OfferingId;
use crate::packing::{self, Packing, Problem, Start};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementCause, PlacementId, Reach, Simulation, State};

/// A machine counts as full if its pods are worth this share of its price. Waiting for more pods would not improve it.
const FULL: f64 = 0.97;
/// At most this many starting machines are repacked along with the new ones.
const REPACKED: usize = 64;

/// Permission to buy machines.
#[derive(Clone, Copy)]
pub struct Buying {
    pub reason: AddReason,
    /// More pods are arriving, so only full machines are bought now.
    pub only_full: bool,
    /// Only what a commitment pays for in full is bought.
    pub only_prepaid: bool,
    /// The pods are of use only together, so to try one machine for them would prove nothing.
    pub is_for_all_or_none: bool,
    /// The first packing will do.
    pub is_quick: bool,
}

impl Buying {
    pub fn anything(reason: AddReason) -> Self {
        Self { reason, only_full: false, only_prepaid: false, is_for_all_or_none: false, is_quick: false }
    }
}

/// Places these pods on new machines, as far as the limits allow. Returns the placements that `only_full` put off.
pub(super) fn purchase(
    simulation: &mut Simulation<'_>,
    pool: usize,
    buying: Buying,
    wanted: &[PlacementId],
) -> Vec<PlacementId> {
    let mut put_off = Vec::new();
    let wanted = backoff::worth_buying_for(simulation, pool, wanted, buying.is_for_all_or_none);
    if wanted.is_empty() {
        return put_off;
    }
    for tier in &choice::tiers(simulation.facts, pool) {
        let left = wanted
            .iter()
            .copied()
            .filter(|id| simulation.placement(*id).node_id.is_none() && put_off.binary_search(id).is_err());
        let left: Vec<_> = left.collect();
        put_off.extend(pack(simulation, pool, buying, tier, &left));
        put_off.sort_unstable();
    }
    put_off
}

/// Packs in rounds, since an offering may reach a limit, and a pod may fit only once others are placed. Returns the
/// placements that were put off.
fn pack(
    simulation: &mut Simulation<'_>,
    pool: usize,
    buying: Buying,
    tier: &[OfferingId],
    wanted: &[PlacementId],
) -> Vec<PlacementId> {
    let mut without_node = wanted.to_vec();
    let mut offerings = tier.to_vec();
    offerings.retain(|offering| !buying.only_prepaid || simulation.facts.offerings[*offering].is_prepaid());
    // Buying on-demand machines raises the number of spot nodes allowed, so that limit rules out no offering in advance.
    offerings.retain(|offering| matches!(may_buy(simulation, *offering), Ok(()) | Err(LimitExceeded::SpotShare(_))));
    let mut put_off = Vec::new();
    loop {
        first_fit_all(simulation, &mut without_node, Reach::ReadyOrComing(pool));
        if without_node.is_empty() || offerings.is_empty() {
            return put_off;
        }
        let before = (without_node.len(), offerings.len());
        let (mut moved, later) = pack_once(simulation, pool, buying, &offerings, &without_node, false);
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
    needs_several_machines: bool,
) -> (Vec<PlacementId>, Vec<PlacementId>) {
    let facts = simulation.facts;
    let may_repack = buying.reason == AddReason::PendingPods && !buying.is_for_all_or_none;
    let bins = if may_repack { starting_nodes(simulation, pool) } else { Vec::new() };
    let prepared = domains::prepare(simulation, pool, offerings, without_node, needs_several_machines);
    let mut items: Vec<(Vec<PlacementId>, Unit)> = Vec::new();
    for (ids, domain) in prepared.bundles {
        let specs = ids.iter().map(|id| simulation.placement(*id).spec.clone()).collect();
        items.push((ids, Unit { specs, domain, start: Start::Unplaced }));
    }
    let mut packed = without_node.to_vec();
    for (bin, (node_id, _)) in bins.iter().enumerate() {
        for id in simulation.simulated(*node_id).placements.clone() {
            if is_free_to_move(simulation, id) {
                items.push((vec![id], Unit::of(simulation.placement(id).spec.clone(), Start::Placed(bin))));
                packed.push(id);
            }
        }
    }
    let (pods_of, units): (Vec<_>, Vec<_>) = items.into_iter().unzip();
    let kinds: Vec<_> = offerings.iter().map(|offering| (*offering, facts.offerings[*offering].cost)).collect();
    let mut problem = pose(simulation, &units, &bins, &kinds);
    // With one size of machine, pods that come later fill what is ordered now, and waiting gains nothing.
    let may_wait = buying.only_full && problem.kinds.iter().any(|kind| kind.room != problem.kinds[0].room);
    let is_uniform = problem.classes.len() == 1;
    let is_plain = is_uniform && problem.kinds.len() == 1 || units.len() <= 1;
    let steps = if may_wait || is_plain || buying.is_quick { 0 } else { packing::steps_for(units.len()) };
    let mut packing = solve_within(&mut problem, pool_vacancies(simulation, pool), steps, facts.input.seed);
    if prepared.assumes_one_machine && packing.bought.len() > 1 {
        return pack_once(simulation, pool, buying, offerings, without_node, true);
    }

    packed[without_node.len()..].iter().for_each(|id| simulation.assign(*id, None));
    let pods = |items: &[usize]| -> Vec<PlacementId> { items.iter().flat_map(|it| &pods_of[*it]).copied().collect() };
    let mut targets: BTreeMap<_, _> = prepared.order.iter().filter_map(|(id, node)| Some((*id, (*node)?))).collect();
    for ((node_id, _), added) in bins.iter().zip(&packing.added) {
        targets.extend(pods(added).into_iter().map(|id| (id, *node_id)));
    }
    // Placements are numbered from the highest score down, so at a limit the largest pods get their machines first.
    packing.bought.sort_by_cached_key(|machine| pods(&machine.items).into_iter().min());
    let fullest = packing.bought.iter().map(|machine| machine.efficiency).fold(0.0, f64::max);
    let full = if is_uniform && packing.bought.len() > 1 { fullest.min(FULL) - 1e-9 } else { FULL };
    let (later, now): (Vec<_>, Vec<_>) = packing.bought.iter().partition(|it| may_wait && it.efficiency < full);
    // A machine that may be anywhere comes last, since it may open a zone that the trial did not count on.
    let (pinned, free): (Vec<_>, Vec<_>) =
        now.into_iter().partition(|machine| machine.items.iter().any(|item| units[*item].domain.is_some()));
    let mut bought = Vec::new();
    for (machines, is_pinned) in [(pinned, true), (free, false)] {
        for machine in machines {
            let ids = pods(&machine.items);
            let offering = choice::for_packed(simulation, offerings[machine.kind], &ids, is_pinned);
            if let Some(node_id) = offering.and_then(|it| choice::buy(simulation, it, buying.reason)) {
                targets.extend(ids.iter().map(|id| (*id, node_id)));
                bought.push((node_id, ids.len()));
            }
        }
        assign_all(simulation, &mut targets, &prepared.order);
    }
    for (node_id, _) in
        bought.into_iter().filter(|(it, pods)| simulation.simulated(*it).placements.len() < *pods).collect::<Vec<_>>()
    {
        shrink_to_fit(simulation, buying.reason, offerings, node_id);
    }
    (packed, later.into_iter().flat_map(|machine| pods(&machine.items)).collect())
}

/// Whether a pod on a starting node may be packed again. A pod with inter-pod constraints may not, since it may be what
/// lets a third pod fit. Nor may one that has been placed together with others.
pub(super) fn is_free_to_move(simulation: &mut Simulation<'_>, id: PlacementId) -> bool {
    let is_alone = |spec: &PodSpec| spec.gang.is_none() && spec.shared_device_claims().next().is_none();
    matches!(simulation.placement(id).cause, PlacementCause::Pending(pod) if pod.nomination().is_none() && is_alone(&pod.spec))
        && !simulation.pre_filter(id).has_inter_pod_constraints()
}

/// Puts the pods on their targets, those of `first` first, and leaves in `targets` those that do not fit. A pod that
/// would put its domain too far ahead fits once the other domains have caught up, so the pods are tried repeatedly.
fn assign_all(
    simulation: &mut Simulation<'_>,
    targets: &mut BTreeMap<PlacementId, NodeId>,
    first: &[(PlacementId, Option<NodeId>)],
) {
    for (id, _) in first {
        if targets.get(id).is_some_and(|node_id| simulation.try_assign(*id, *node_id)) {
            targets.remove(id);
        }
    }
    loop {
        let before = targets.len();
        targets.retain(|id, node_id| !simulation.try_assign(*id, *node_id));
        if targets.len() == before {
            return;
        }
    }
}

/// For a new machine on which the filters refused some of the pods that were packed for it.
fn shrink_to_fit(simulation: &mut Simulation<'_>, reason: AddReason, offerings: &[OfferingId], node_id: NodeId) {
    if simulation.simulated(node_id).placements.is_empty() {
        return simulation.set_state(node_id, State::Absent);
    }
    let cheaper = choice::cheaper_than(simulation, offerings, node_id);
    cheaper.into_iter().find_map(|offering| choice::exchange(simulation, reason, &[node_id], offering));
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
