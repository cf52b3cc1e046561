//! Keeps a node whose pods share a resource claim and could not all move.
//!
//! Such a claim ties every user to its node until the last of them has left. So no successor starts before all the users
//! are evicted, and all the successors must then fit wherever the scheduler puts the first.

use std::collections::BTreeMap;

use ebbtide_model::{ObjectKey, Pod, Resources};

use crate::decisions::Kept;
use crate::scale_down::Pdbs;
use crate::scheduling::NodeId;
use crate::simulation::{Simulation, State};
use crate::{KeepReason, RemoveReason};

pub fn against<'a>(
    simulation: &mut Simulation<'a>,
    pdbs: &mut Pdbs<'a>,
    node_id: NodeId,
    reason: RemoveReason,
) -> Option<Kept> {
    let (cluster, node) = (simulation.facts.cluster, simulation.node_facts(node_id)?);
    let mut users: BTreeMap<ObjectKey, Vec<&'a Pod>> = BTreeMap::new();
    for pod in node.pods.iter().filter(|pod| pod.must_leave() && !pod.terminating) {
        let is_local = |key: &ObjectKey| cluster.device_claims.get(key).is_some_and(|it| it.only_node().is_some());
        pod.spec.shared_device_claims().filter(is_local).for_each(|key| users.entry(key).or_default().push(pod));
    }
    let is_new_saving = reason.is_for_lack_of_use() && !node.phase.has_our_taint();
    users.into_iter().find_map(|(claim, users)| {
        let why = if !pdbs.replicas.may_lose_together(&users) {
            "a workload would have no Ready replica meanwhile"
        } else if users.len() > 1 && !users.iter().copied().all(pdbs.accepts_in_turn()) {
            "a disruption budget does not let them all go at once"
        } else if is_new_saving && users.len() > 1 && may_be_parted(simulation, node_id, &users) {
            "the first might be put on a node with no room for the others"
        } else {
            return None;
        };
        Some(Kept::new(
            KeepReason::SharedClaim,
            format!("the users of the claim {claim} can only move together, and {why}"),
        ))
    })
}

fn may_be_parted<'a>(simulation: &mut Simulation<'a>, from: NodeId, users: &[&'a Pod]) -> bool {
    let (checkpoint, node) = (simulation.checkpoint(), simulation.facts.nodes[from.index()].node);
    let specs = Vec::from_iter(users.iter().map(|pod| simulation.mover_specs.of(&pod.spec, node)));
    let mut together = Resources::default();
    specs.iter().for_each(|spec| together += &spec.requests);
    simulation.simulated(from).placements.clone().into_iter().for_each(|id| simulation.assign(id, None));
    simulation.set_state(from, State::Leaving(RemoveReason::Underused));
    let is_possible = specs.iter().any(|spec| {
        let (prefiltered, scheduler) = (simulation.scheduler.pre_filter(spec), &simulation.scheduler);
        let is_trap = |other: NodeId| {
            !together.fits_in(&scheduler[other].free_of_fillers()) && scheduler.fits(&prefiltered, other)
        };
        simulation.find(&spec.requests, is_trap).is_some()
    });
    simulation.rollback(checkpoint);
    is_possible
}
