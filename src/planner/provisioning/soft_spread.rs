//! Lets soft spread break ties when machines are bought. Nothing here adds a machine or raises the price.

use rustc_hash::FxHashSet;

use super::purchase::is_free_to_move;
use super::{Unit, choice, pose};
use crate::AddReason;
use crate::packing::{self, Class, Start};
use crate::scheduling::NodeId;
use crate::simulation::{Origin, PlacementId, Simulation, State};

/// At most this many starting machines, and this many workloads, are looked at in one plan.
const MOST_TRIED: usize = 32;

/// Buys each new machine in the zone that its pods like best. Then, for each workload that would still have all its
/// pods in one domain against its wish, repacks the starting machines so that one pod goes elsewhere.
pub fn spread_out(simulation: &mut Simulation<'_>, pool: usize) {
    if simulation.placements().all(|(_, placement)| placement.spec.prefers_apart.is_empty()) {
        return;
    }
    for node_id in coming(simulation, pool) {
        buy_in_another_zone(simulation, node_id);
    }
    let machines = coming(simulation, pool);
    let mut specs = FxHashSet::default();
    let mut choosy = movable(simulation, &machines);
    choosy.retain(|(id, _)| {
        let spec = &simulation.placement(*id).spec;
        !spec.prefers_apart.is_empty() && specs.insert(spec.id())
    });
    for (id, bin) in choosy.into_iter().take(MOST_TRIED) {
        let spec = simulation.placement(id).spec.clone();
        if simulation.scheduler.is_with_all_it_avoids(&spec, machines[bin]) {
            let checkpoint = simulation.checkpoint();
            if !(move_apart(simulation, id, &machines) && simulation.do_inter_pod_constraints_hold()) {
                simulation.rollback(checkpoint);
            }
        }
    }
}

/// The pool's starting and planned nodes, newest first.
fn coming(simulation: &Simulation<'_>, pool: usize) -> Vec<NodeId> {
    let is_coming = |node_id: &NodeId| {
        let simulated = simulation.simulated(*node_id);
        simulated.pool == Some(pool) && simulated.state == State::Open && !simulation.is_ready(*node_id)
    };
    let all: Vec<NodeId> = simulation.scheduler.ids().filter(is_coming).collect();
    all.into_iter().rev().take(MOST_TRIED).collect()
}

/// The pending pods on these machines that may still change places, each with the index of its machine.
fn movable(simulation: &mut Simulation<'_>, machines: &[NodeId]) -> Vec<(PlacementId, usize)> {
    let on =
        |(bin, node_id): (usize, &NodeId)| simulation.simulated(*node_id).placements.iter().map(move |id| (*id, bin));
    let mut placed: Vec<_> = machines.iter().enumerate().flat_map(on).collect();
    placed.retain(|(id, _)| is_free_to_move(simulation, *id));
    placed
}

/// Moves the pod to a machine with none of the pods that it avoids. Pods with no preference make room. After a failure
/// the caller rolls back.
fn move_apart(simulation: &mut Simulation<'_>, id: PlacementId, machines: &[NodeId]) -> bool {
    let spec = simulation.placement(id).spec.clone();
    simulation.assign(id, None);
    let is_apart: Vec<bool> = machines.iter().map(|it| simulation.scheduler.avoided_near(&spec, *it) == 0).collect();
    let mut apart = machines.iter().zip(&is_apart).filter(|(_, is_apart)| **is_apart);
    if apart.clone().next().is_none() || apart.any(|(node_id, _)| simulation.try_assign(id, *node_id)) {
        return simulation.placement(id).node_id.is_some();
    }
    let mut ids = movable(simulation, machines);
    ids.retain(|(other, _)| simulation.placement(*other).spec.prefers_apart.is_empty());
    let plain = ids.iter().map(|(other, bin)| Unit::of(simulation.placement(*other).spec.clone(), Start::Placed(*bin)));
    let items: Vec<_> = plain.chain([Unit::of(spec, Start::Unplaced)]).collect();
    let bins: Vec<_> = machines.iter().map(|node_id| (*node_id, None)).collect();
    // The offerings only give the resources their worth: no pod is allowed on a new machine.
    let offerings = machines.iter().filter_map(|node_id| simulation.offering(*node_id));
    let kinds: Vec<_> = offerings.map(|offering| (offering.id, offering.cost)).collect();
    let mut problem = pose(simulation, &items, &bins, &kinds);
    problem.classes.iter_mut().for_each(|class| class.allowed[bins.len()..].fill(false));
    let mut own = Class::clone(&problem.classes[problem.items[ids.len()].class]);
    own.allowed.iter_mut().zip(is_apart).for_each(|(allowed, is_apart)| *allowed &= is_apart);
    problem.items[ids.len()].class = problem.classes.len();
    problem.classes.push(own);
    let packing = packing::solve(&problem, packing::steps_for(items.len()), simulation.facts.input.seed);
    let ids: Vec<PlacementId> = ids.into_iter().map(|(other, _)| other).chain([id]).collect();
    ids.iter().for_each(|id| simulation.assign(*id, None));
    for (node_id, added) in machines.iter().zip(&packing.added) {
        added.iter().for_each(|item| _ = simulation.try_assign(ids[*item], *node_id));
    }
    ids.iter().all(|id| simulation.placement(*id).node_id.is_some())
}

fn buy_in_another_zone(simulation: &mut Simulation<'_>, mut node_id: NodeId) {
    let is_new = simulation.simulated(node_id).origin == Origin::New(AddReason::PendingPods);
    let Some(own) = simulation.offering(node_id).filter(|_| is_new) else { return };
    let mut least = crowding(simulation, node_id);
    let alike = choice::ranked(simulation, own, |it| {
        (least > 0 && it.cost <= own.cost && own.room.fits_in(&it.room) && it.zone() != own.zone()).then_some(it.cost)
    });
    for offering in alike.into_iter().take(MOST_TRIED) {
        let checkpoint = simulation.checkpoint();
        let bought = choice::exchange(simulation, AddReason::PendingPods, &[node_id], offering);
        match bought.map(|other| (other, crowding(simulation, other))).filter(|(_, crowding)| *crowding < least) {
            Some(better) => (node_id, least) = better,
            None => simulation.rollback(checkpoint),
        }
    }
}

/// How many pods that they prefer to avoid the node's pending pods would share a domain with.
fn crowding(simulation: &mut Simulation<'_>, node_id: NodeId) -> u32 {
    let specs: Vec<_> = simulation.placements_on(node_id).map(|placement| placement.spec.clone()).collect();
    specs.iter().map(|spec| simulation.scheduler.avoided_near(spec, node_id)).sum()
}
