//! Hinted targets for the pods of a node that is being removed, and the reasons why a pod has no target.

use ebbtide_model::{Pod, PodSpec};

use crate::decisions::Kept;
use crate::provisioning::choice;
use crate::scheduling::NodeId;
use crate::simulation::{HintedTarget, PlacementCause, PlacementHints, PlacementId, Simulation, State};
use crate::{AddReason, KeepReason};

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
    pub fn take(&mut self, simulation: &mut Simulation<'a>, id: PlacementId) -> bool {
        match simulation.placement(id).cause.pod().and_then(|pod| self.hinted.of(pod)) {
            Some(HintedTarget::Node(node_id)) => simulation.try_assign(id, node_id),
            Some(HintedTarget::Purchase(at)) if at < self.bought.len() => {
                if let Some(node_id) =
                    self.bought[at].filter(|node_id| simulation.simulated(*node_id).state == State::Open)
                {
                    return simulation.try_assign(id, node_id);
                }
                let (checkpoint, offering) = (simulation.checkpoint(), self.hinted.purchases[at]);
                self.bought[at] = choice::buy(simulation, offering, AddReason::Replacement);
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

/// Whether a pod needs capacity elsewhere when its node goes. A terminating or surging pod does not, because its
/// successor is counted separately.
pub fn needs_rescheduling(simulation: &Simulation<'_>, pod: &Pod) -> bool {
    pod.must_leave() && !pod.is_superseded() && !simulation.facts.input.config.pods.is_filler(&pod.spec)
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
        PlacementCause::Nominated => Kept::new(KeepReason::Needed, "the scheduler has nominated a pod for it"),
        PlacementCause::Headroom => Kept::new(KeepReason::Headroom, "the pool's headroom would not fit without it"),
        PlacementCause::Requested(key, _) => {
            Kept::new(KeepReason::Needed, format!("it holds room for the ProvisioningRequest {key}"))
        }
        PlacementCause::Buffer(key) => {
            Kept::new(KeepReason::Headroom, format!("the CapacityBuffer {key} would not fit without it"))
        }
    }
}

pub fn no_home(pod: &Pod) -> Kept {
    Kept::new(KeepReason::NoHome, [&pod.spec.namespace, "/", &pod.name, " fits on no node that stays"].concat())
}

/// Keeps a node on which a pending, nominated or requested pod is placed, since the scheduler may bind the pod at any moment.
pub fn awaited(simulation: &Simulation<'_>, node_id: NodeId) -> Option<Kept> {
    let is_imminent = |id: &&PlacementId| {
        matches!(
            simulation.placement(**id).cause,
            PlacementCause::Pending(_) | PlacementCause::Nominated | PlacementCause::Requested(..)
        )
    };
    simulation.simulated(node_id).placements.iter().find(is_imminent).map(|id| why_node_stays(simulation, node_id, *id))
}
