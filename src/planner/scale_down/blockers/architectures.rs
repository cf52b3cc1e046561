//! Keeps a node whose pod the scheduler would put on a CPU architecture that the pod is not known to run on.
//!
//! The scheduler is not bound by the plan's target for the pod, so its choice is forecast. The forecast is made before
//! a replacement is bought, which would otherwise be paid for in vain, and again just before a drain begins.

use ebbtide_model::{SharedSpec, SpecId};
use rustc_hash::FxHashMap;

use crate::decisions::{Kept, NodeDecision, NodeDecisions};
use crate::scale_down::reschedule::needs_rescheduling;
use crate::scheduling::NodeId;
use crate::simulation::{Moves, Simulation, State};
use crate::{KeepReason, RemoveReason};

/// Caches the scheduler's likeliest choices. Valid only while the simulation does not change.
#[derive(Default)]
pub struct Forecast {
    /// For each spec, the two best nodes, and whether each has an untried architecture. Two are needed because one may
    /// be the node that the pod leaves.
    likeliest: FxHashMap<SpecId, Vec<(NodeId, bool)>>,
}

impl Forecast {
    /// Forecasts the scheduler's choice among the Ready nodes.
    pub fn check(&mut self, simulation: &mut Simulation<'_>, node_id: NodeId) -> Option<Kept> {
        self.check_beside(simulation, node_id, None)
    }

    /// Forecasts the choice among the Ready nodes and one new node of this node's offering, which stands for its
    /// replacement.
    pub fn check_with_replacement(simulation: &mut Simulation<'_>, node_id: NodeId) -> Option<Kept> {
        let offering =
            simulation.simulated(node_id).offering.filter(|_| simulation.mover_specs.are_architectures_mixed())?;
        simulation
            .on_new_node(offering, |simulation, new| Self::default().check_beside(simulation, node_id, Some(new)))
            .flatten()
    }

    fn check_beside(&mut self, simulation: &mut Simulation<'_>, node_id: NodeId, new: Option<NodeId>) -> Option<Kept> {
        let node_facts = simulation.node_facts(node_id).filter(|_| simulation.mover_specs.are_architectures_mixed())?;
        for pod in node_facts.pods {
            let spec = simulation.mover_specs.of(&pod.spec, node_facts.node);
            if !needs_rescheduling(simulation, pod) || spec.untried_architectures.is_empty() {
                continue;
            }
            let best = self.likeliest.entry(spec.id()).or_insert_with(|| best_two(simulation, &pod.spec, &spec, new));
            if best.iter().find(|(other, _)| *other != node_id).is_some_and(|(_, is_untried)| *is_untried) {
                let detail = format!(
                    "the scheduler would put {} on a CPU architecture that it is not known to run on",
                    pod.key()
                );
                return Some(Kept::new(KeepReason::Architecture, detail));
            }
        }
        None
    }
}

/// `spec` is what the scheduler sees, and `mover` has the architectures that the pod is to avoid.
fn best_two(
    simulation: &mut Simulation<'_>,
    spec: &SharedSpec,
    mover: &SharedSpec,
    new: Option<NodeId>,
) -> Vec<(NodeId, bool)> {
    let (prefiltered, scheduler) = (simulation.scheduler.pre_filter(spec), &simulation.scheduler);
    let is_usable = |node_id: &NodeId| {
        Some(*node_id) == new || simulation.simulated(*node_id).state == State::Open && simulation.is_ready(*node_id)
    };
    let fitting: Vec<NodeId> =
        scheduler.ids().filter(is_usable).filter(|node_id| scheduler.fits(&prefiltered, *node_id)).collect();
    let scores = simulation.scheduler.scores(spec, &fitting);
    let is_untried = |node_id: NodeId| {
        simulation.scheduler[node_id]
            .node
            .labels
            .architecture()
            .is_some_and(|it| mover.untried_architectures.contains(it))
    };
    // The scheduler breaks a tie by chance, so an untried architecture counts as winning it.
    let scores = scores.into_iter().zip(fitting);
    let mut ranked: Vec<_> = scores.map(|(score, node_id)| (score, is_untried(node_id), node_id)).collect();
    ranked.sort_unstable();
    ranked.into_iter().rev().take(2).map(|(_, is_untried, node_id)| (node_id, is_untried)).collect()
}

/// Withdraws each drain that is about to begin, if the forecast is against it now that the other drains are known.
pub fn keep_to_architectures(simulation: &mut Simulation<'_>, moves: &Moves, decisions: &mut NodeDecisions) {
    let is_chosen = |reason: RemoveReason| !reason.is_forced() && reason != RemoveReason::Dead;
    for node_id in decisions.removals.clone() {
        let decision = decisions.of(node_id);
        let begins = matches!(decision, Some(NodeDecision::Remove { reason, waits: false }) if is_chosen(*reason))
            && simulation.node_facts(node_id).is_some_and(|node_facts| !node_facts.phase.has_our_taint());
        if !begins || !simulation.mover_specs.are_architectures_mixed() {
            continue;
        }
        let checkpoint = simulation.checkpoint();
        moves.from(node_id).iter().for_each(|id| simulation.assign(*id, None));
        let kept = Forecast::default().check(simulation, node_id);
        simulation.rollback(checkpoint);
        if let Some(kept) = kept {
            decisions.removals.retain(|other| *other != node_id);
            decisions.keep(node_id, kept);
        }
    }
}
