//! Turns a [`Candidate`] into a [`Command`], by finding a target for each of its pods.
//!
//! This is the one flow for "buy first, then drain". Every method of scale-down marks the node as leaving, puts its
//! pods where they should go, and buys machines for the rest. Admission then holds the drain back until every target is
//! Ready.

use std::cmp::Reverse;

use super::blockers::Candidate;
use super::reschedule::{HintedTargets, needs_rescheduling, unplaceable};
use crate::decisions::Kept;
use crate::provisioning::limits::may_buy;
use crate::provisioning::{self, Buying, Request, Terms};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementCause, PlacementId, Reach, Simulation, State};
use crate::{AddReason, RemoveReason};

/// A removal that a method proposes. The simulation has the node as `Leaving`, and holds the targets of its pods and
/// the machines that are to be bought for them.
#[derive(Clone, Copy)]
pub struct Command {
    candidate: Candidate,
    /// The drain waits for a replacement node, even if the pods would fit elsewhere.
    pub awaits_replacement: bool,
}

impl Command {
    /// For a node that is being deleted, and so has no pods left to place.
    pub fn under_way(candidate: Candidate) -> Self {
        Self { candidate, awaits_replacement: false }
    }

    pub fn node_id(self) -> NodeId {
        self.candidate.node_id()
    }

    pub fn reason(self) -> RemoveReason {
        self.candidate.reason()
    }
}

/// A command whose pods do not all have a target yet.
pub struct CommandBuilder {
    candidate: Candidate,
    /// Largest first.
    unplaced: Vec<PlacementId>,
}

impl CommandBuilder {
    /// Marks the node as `Leaving`. Its own pods now need a target, and so do the pods that were placed on it.
    pub fn new(simulation: &mut Simulation<'_>, candidate: Candidate) -> Self {
        let (node_id, reason) = (candidate.node_id(), candidate.reason());
        let mut unplaced = simulation.simulated(node_id).placements.clone();
        unplaced.reserve(simulation.node_facts(node_id).map_or(0, |node_facts| node_facts.pods.len()));
        unplaced.iter().for_each(|id| simulation.assign(*id, None));
        simulation.set_state(node_id, State::Leaving(reason));
        // Even a passive drain needs targets, for when its pods end, so the pods must not count on this node any more.
        simulation.scheduler.set_drained(node_id, true);
        let node_facts = &simulation.facts.nodes[node_id.index()];
        for pod in node_facts.pods {
            if needs_rescheduling(simulation, pod) && reason != RemoveReason::Dead {
                let spec = simulation.mover_specs.of_pod(pod, node_facts.node);
                unplaced.push(simulation.add_placement(spec, PlacementCause::Moving { pod, from: node_id }));
            }
        }
        unplaced.sort_by_cached_key(|id| Reverse(simulation.placement(*id).spec.requests.score().to_bits()));
        Self { candidate, unplaced }
    }

    pub fn node_id(&self) -> NodeId {
        self.candidate.node_id()
    }

    pub fn unplaced(&self) -> &[PlacementId] {
        &self.unplaced
    }

    /// Puts the pods that fit on this node.
    pub fn prefer(&mut self, simulation: &mut Simulation<'_>, target: NodeId) {
        self.unplaced.retain(|id| !simulation.try_assign(*id, target));
    }

    /// Puts each pod on its hinted target, if it has one and still fits there.
    pub fn follow_hints<'a>(&mut self, simulation: &mut Simulation<'a>, targets: &mut HintedTargets<'_, 'a>) {
        self.unplaced.retain(|id| !targets.take(simulation, *id));
    }

    /// Finds a target for every remaining pod, or for none. Machines are bought unless the removal is only to save
    /// money. After a failure the node is still `Leaving`, and the caller undoes that.
    pub fn finish(self, simulation: &mut Simulation<'_>, pool: usize) -> Result<Command, Kept> {
        let (node_id, reason, facts) = (self.candidate.node_id(), self.candidate.reason(), simulation.facts);
        let (is_saving, is_draining) =
            (reason.is_for_lack_of_use(), facts.nodes[node_id.index()].phase.has_our_taint());
        let terms = Terms {
            pool,
            reach: Some(if is_saving && !is_draining { Reach::Ready } else { Reach::ReadyOrComing(pool) }),
            buying: (!is_saving).then_some(Buying::anything(AddReason::Replacement)),
        };
        // A forced removal goes on whatever becomes of its pods, and so does a passive drain that has begun.
        if reason.is_forced() || is_draining && facts.pools[pool].config.drain.passive {
            provisioning::place(simulation, &Request::each(&self.unplaced), terms, |_, _| {});
            return Ok(Command::under_way(self.candidate));
        }
        // A surge that is under way is finished first, while the node's other pods wait. If its successor has taken
        // their room, undoing the surge would only restore the cluster from which the same drain is planned again.
        let is_surging =
            is_draining && facts.nodes[node_id.index()].pods.iter().any(|pod| pod.surging && !pod.terminating);
        let mut outcome = Ok(Command { candidate: self.candidate, awaits_replacement: false });
        provisioning::place(simulation, &[Request(&self.unplaced)], terms, |simulation, id| {
            let mut kept = unplaceable(simulation, node_id, id);
            let own = simulation.simulated(node_id).offering.filter(|_| !is_saving);
            if let Some(limit_error) = own.and_then(|offering| may_buy(simulation, offering).err()) {
                kept.detail = format!("{}, and {limit_error}", kept.detail).into();
            }
            outcome = Err(kept);
        });
        if is_surging { Ok(Command::under_way(self.candidate)) } else { outcome }
    }
}
