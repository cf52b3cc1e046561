//! Buys machines for pods with inter-pod constraints. The bin packer cannot model those, so each pod is placed in order
//! and checked by the scheduler's filters.

use super::choice;
use super::problem::is_exclusive;
use crate::AddReason;
use crate::facts::OfferingId;
use crate::scheduling::NodeId;
use crate::simulation::{PlacementId, Reach, Simulation, State};

/// Returns the nodes that were bought.
pub fn place(
    simulation: &mut Simulation<'_>,
    pool: usize,
    reason: AddReason,
    tier: &[OfferingId],
    wanted: &[PlacementId],
) -> Vec<NodeId> {
    let mut opened = Vec::new();
    let mut hopeless = None;
    for (done, &id) in wanted.iter().enumerate() {
        let spec = simulation.placement(id).spec.clone();
        if simulation.placement(id).node_id.is_some() || hopeless == Some(spec.id()) {
            continue;
        }
        hopeless = None;
        if simulation.first_fit(id, Reach::ReadyOrComing(pool)) {
            continue;
        }
        let sharers = if is_exclusive(&spec) { 1 } else { wanted.len() - done };
        match choice::for_pod(simulation, tier, &spec, sharers).and_then(|it| choice::buy(simulation, it, reason)) {
            Some(node_id) if simulation.try_assign(id, node_id) => opened.push(node_id),
            Some(node_id) => simulation.set_state(node_id, State::Absent),
            None => hopeless = Some(spec.id()),
        }
    }
    opened
}

/// Swaps each newly bought node for the cheapest one in the same zone that fits all of its pods.
pub fn shrink_to_fit(simulation: &mut Simulation<'_>, reason: AddReason, tier: &[OfferingId], opened: &[NodeId]) {
    for &node_id in opened {
        for offering in choice::cheaper_than(simulation, tier, node_id) {
            if choice::exchange(simulation, reason, &[node_id], offering).is_some() {
                break;
            }
        }
    }
}
