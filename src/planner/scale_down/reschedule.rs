//! Finds a target node for each pod of a node that is being removed.

use std::cmp::Reverse;

use ebbtide_model::{Pod, PodSpec};

use super::blockers::Candidate;
use crate::decisions::Kept;
use crate::provisioning::{PurchaseRequest, purchase};
use crate::scheduling::NodeId;
use crate::simulation::{HintedTarget, PlacementCause, PlacementHints, PlacementId, Reach, Simulation, State};
use crate::{AddReason, KeepReason, RemoveReason};

/// Placement hints, with the machines that have been bought for them so far.
pub struct HintedTargets<'b, 'a> {
    hinted: &'b PlacementHints<'a>,
    /// Indexed like [`PlacementHints::purchases`]. Empty if nothing may be bought.
    bought: Vec<Option<NodeId>>,
}

impl<'b, 'a> HintedTargets<'b, 'a> {
    pub fn new(hinted: &'b PlacementHints<'a>, may_buy: bool) -> Self {
        Self { hinted, bought: vec![None; if may_buy { hinted.purchases.len() } else { 0 }] }
    }

    pub fn has_hint(&self, pod: &'a Pod) -> bool {
        self.hinted.of(pod).is_some()
    }

    /// Puts a pod on its hinted target, and buys that machine if this is the first pod for it.
    fn take(&mut self, simulation: &mut Simulation<'a>, id: PlacementId) -> bool {
        match simulation.placement(id).cause.pod().and_then(|pod| self.hinted.of(pod)) {
            Some(HintedTarget::Node(node_id)) => simulation.try_assign(id, node_id),
            Some(HintedTarget::Purchase(at)) if at < self.bought.len() => {
                if let Some(node_id) =
                    self.bought[at].filter(|node_id| simulation.simulated(*node_id).state == State::Open)
                {
                    return simulation.try_assign(id, node_id);
                }
                let (checkpoint, group) = (simulation.checkpoint(), self.hinted.purchases[at]);
                self.bought[at] =
                    simulation.may_buy(group).ok().and_then(|()| simulation.buy(group, AddReason::Replacement));
                let fits = self.bought[at].is_some_and(|node_id| simulation.try_assign(id, node_id));
                if !fits {
                    simulation.rollback(checkpoint);
                }
                fits
            }
            _ => false,
        }
    }
}

/// Whether a pod needs capacity elsewhere when its node goes. A terminating pod does not, because its replacement pod
/// is counted separately.
pub fn needs_rescheduling(simulation: &Simulation<'_>, pod: &Pod) -> bool {
    pod.must_leave() && !pod.terminating && !simulation.facts.input.config.pods.is_filler(&pod.spec)
}

/// Marks the node as `Leaving`, and returns the placements that now need a target, largest first: the node's own pods,
/// and the pods that the simulation had placed on it.
pub fn remove_node(simulation: &mut Simulation<'_>, candidate: Candidate) -> Vec<PlacementId> {
    let (node_id, reason) = (candidate.node_id(), candidate.reason());
    let mut movers = simulation.simulated(node_id).placements.clone();
    movers.reserve(simulation.node_facts(node_id).map_or(0, |node_facts| node_facts.pods.len()));
    movers.iter().for_each(|id| simulation.assign(*id, None));
    simulation.set_state(node_id, State::Leaving(reason));
    // Even a passive drain needs targets, for when its pods end, so the pods must not count on this node any more.
    simulation.scheduler.set_drained(node_id, true);
    let node_facts = &simulation.facts.nodes[node_id.index()];
    for pod in node_facts.pods {
        if needs_rescheduling(simulation, pod) && reason != RemoveReason::Dead {
            let spec = simulation.mover_specs.of(&pod.spec, node_facts.node);
            movers.push(simulation.add_placement(spec, PlacementCause::Moving { pod, from: node_id }));
        }
    }
    movers.sort_by_cached_key(|id| Reverse(simulation.placement(*id).spec.requests.score().to_bits()));
    movers
}

/// Puts each pod on its hinted target, and returns the pods that have no hint or no longer fit there.
pub fn take_hinted<'a>(
    simulation: &mut Simulation<'a>,
    mut movers: Vec<PlacementId>,
    targets: &mut HintedTargets<'_, 'a>,
) -> Vec<PlacementId> {
    movers.retain(|id| !targets.take(simulation, *id));
    movers
}

/// Finds a target for each pod, and fails at the first pod that has none.
pub fn find_targets(
    simulation: &mut Simulation<'_>,
    node_id: NodeId,
    movers: &[PlacementId],
    reach: Reach,
) -> Result<(), Kept> {
    for &id in movers {
        let reach = match simulation.placement(id).cause {
            PlacementCause::Headroom => simulation.simulated(node_id).pool.map_or(reach, Reach::ReadyOrComing),
            _ => reach,
        };
        if !simulation.first_fit(id, reach) {
            return Err(unplaceable(simulation, node_id, id));
        }
    }
    Ok(())
}

/// Like [`why_node_stays`], but gives a more exact reason if the scheduler could place the pod, and only soft
/// anti-affinity or an untried CPU architecture stands in the way.
pub fn unplaceable(simulation: &mut Simulation<'_>, node_id: NodeId, id: PlacementId) -> Kept {
    let spec = simulation.placement(id).spec.clone();
    if let PlacementCause::Moving { pod, from } = simulation.placement(id).cause
        && from == node_id
    {
        if !simulation.apart(id).is_empty() && simulation.scheduler_could_place(&spec) {
            let detail = format!("{} fits only next to pods that it prefers to be apart from", pod.key());
            return Kept::new(KeepReason::KeptApart, detail);
        }
        let anywhere = || PodSpec { untried_architectures: Vec::new(), ..PodSpec::clone(&spec) }.into();
        if !spec.untried_architectures.is_empty() && simulation.scheduler_could_place(&anywhere()) {
            let detail = format!("{} fits only on a CPU architecture that it is not known to run on", pod.key());
            return Kept::new(KeepReason::Architecture, detail);
        }
    }
    why_node_stays(simulation, node_id, id)
}

/// Why a node stays, given a placement that found no other node.
pub fn why_node_stays(simulation: &Simulation<'_>, node_id: NodeId, id: PlacementId) -> Kept {
    match simulation.placement(id).cause {
        PlacementCause::Moving { pod, from } if from == node_id => no_home(pod),
        PlacementCause::Moving { pod, from } => Kept::new(
            KeepReason::Needed,
            format!("{} of {} is to move to it", pod.key(), simulation.scheduler[from].node.name),
        ),
        PlacementCause::Pending(pod) => Kept::new(KeepReason::Needed, format!("{} is to run on it", pod.key())),
        PlacementCause::Nominated => Kept::new(KeepReason::Needed, "the scheduler is making room on it for a pod"),
        PlacementCause::Headroom => Kept::new(KeepReason::Headroom, "the pool's headroom would not fit without it"),
    }
}

pub fn no_home(pod: &Pod) -> Kept {
    Kept::new(KeepReason::NoHome, [&pod.spec.namespace, "/", &pod.name, " fits on no node that stays"].concat())
}

/// Keeps a node on which a pending or nominated pod is placed, since the scheduler may bind the pod at any moment.
pub fn awaited(simulation: &Simulation<'_>, node_id: NodeId) -> Option<Kept> {
    let is_imminent = |id: &&PlacementId| {
        matches!(simulation.placement(**id).cause, PlacementCause::Pending(_) | PlacementCause::Nominated)
    };
    simulation.simulated(node_id).placements.iter().find(is_imminent).map(|id| why_node_stays(simulation, node_id, *id))
}

/// Finds a target for each pod, and buys machines for them unless the removal is only to save money. A forced removal
/// succeeds even if some pod has no target.
pub fn place_or_buy(
    simulation: &mut Simulation<'_>,
    pool: usize,
    node_id: NodeId,
    reason: RemoveReason,
    movers: &[PlacementId],
) -> Result<(), Kept> {
    let mut without_node = movers.to_vec();
    without_node.retain(|id| !simulation.first_fit(*id, Reach::ReadyOrComing(pool)));
    if !reason.is_for_lack_of_use() {
        purchase(simulation, PurchaseRequest { pool, reason: AddReason::Replacement, only_full: false }, &without_node);
    }
    match without_node.into_iter().find(|id| simulation.placement(*id).node_id.is_none()) {
        Some(id) if !reason.is_forced() => {
            let mut kept = unplaceable(simulation, node_id, id);
            let limit_error = simulation.simulated(node_id).group.and_then(|group| simulation.may_buy(group).err());
            if let Some(limit_error) = limit_error.filter(|_| !reason.is_for_lack_of_use()) {
                kept.detail = format!("{}, and {limit_error}", kept.detail).into();
            }
            Err(kept)
        }
        _ => Ok(()),
    }
}
