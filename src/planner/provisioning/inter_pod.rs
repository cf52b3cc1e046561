//! Buys machines for pods with inter-pod constraints. The bin packer cannot model those, so each pod is placed in order
//! and checked by the scheduler's filters.

use ebbtide_model::{PodSpec, Resources};

use super::purchase::{PurchaseRequest, preference};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementId, Reach, Simulation, State, is_exclusive};

/// Returns the nodes that were bought.
pub fn place(
    simulation: &mut Simulation<'_>,
    request: PurchaseRequest,
    tier: &[usize],
    wanted: &[PlacementId],
) -> Vec<NodeId> {
    let facts = simulation.facts;
    let mut opened = Vec::new();
    let mut hopeless = None;
    for (done, &id) in wanted.iter().enumerate() {
        let spec = simulation.placement(id).spec.clone();
        if simulation.placement(id).node_id.is_some() || hopeless == Some(spec.id()) {
            continue;
        }
        hopeless = None;
        if simulation.first_fit(id, Reach::ReadyOrComing(request.pool)) {
            continue;
        }
        let sharers = if is_exclusive(&spec) { 1 } else { wanted.len() - done };
        let each = |group: usize| facts.groups[group].cost / copies(&spec, &facts.groups[group].room, sharers);
        let mut groups: Vec<usize> = tier.iter().copied().filter(|group| simulation.may_buy(*group).is_ok()).collect();
        groups.sort_by(|a, b| preference(simulation, *a, *b, each));
        let group = groups.into_iter().find(|group| simulation.fits_new_node(&spec, *group));
        match group.and_then(|group| simulation.buy(group, request.reason)) {
            Some(node_id) if simulation.try_assign(id, node_id) => opened.push(node_id),
            Some(node_id) => simulation.set_state(node_id, State::Absent),
            None => hopeless = Some(spec.id()),
        }
    }
    opened
}

/// How many copies of the pod fit in `room`, from 1 to `most`.
fn copies(spec: &PodSpec, room: &Resources, most: usize) -> f64 {
    let held = spec.requests.iter().map(|(name, amount)| room.get(name) / amount).min();
    held.unwrap_or(1).clamp(1, most as i64) as f64
}

/// Swaps each newly bought node for the cheapest one in the same zone that fits all of its pods.
pub fn shrink_to_fit(simulation: &mut Simulation<'_>, request: PurchaseRequest, tier: &[usize], opened: &[NodeId]) {
    let groups = &simulation.facts.groups;
    let mut by_cost = tier.to_vec();
    by_cost.sort_by(|a, b| groups[*a].cost.total_cmp(&groups[*b].cost));
    for &node_id in opened {
        let ids = simulation.simulated(node_id).placements.clone();
        let mut load = Resources::default();
        simulation.placements_on(node_id).for_each(|placement| load += &placement.spec.requests);
        let cost = simulation.simulated(node_id).group.map_or(0.0, |group| groups[group].cost);
        for &group in by_cost.iter().take_while(|group| groups[**group].cost < cost) {
            let zone = groups[group].template().and_then(|template| template.labels.zone());
            if load.fits_in(&groups[group].room)
                && zone == simulation.zone(node_id)
                && swap(simulation, request, node_id, group, &ids)
            {
                break;
            }
        }
    }
}

fn swap(
    simulation: &mut Simulation<'_>,
    request: PurchaseRequest,
    node_id: NodeId,
    group: usize,
    ids: &[PlacementId],
) -> bool {
    let checkpoint = simulation.checkpoint();
    ids.iter().for_each(|id| simulation.assign(*id, None));
    simulation.set_state(node_id, State::Absent);
    let cheaper = simulation.may_buy(group).ok().and_then(|()| simulation.buy(group, request.reason));
    let swapped = cheaper.is_some_and(|cheaper| ids.iter().all(|id| simulation.try_assign(*id, cheaper)));
    if !swapped {
        simulation.rollback(checkpoint);
    }
    swapped
}
