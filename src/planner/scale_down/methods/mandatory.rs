//! Handles the nodes that go whatever their usage: already draining, interrupted, past their TTL, at risk or dead.

use ebbtide_model::Pod;

use crate::decisions::{Kept, NodeDecisions};
use crate::facts::{ClusterFacts, NodeFacts, NodePhase};
use crate::scale_down::blockers::{Blockers, Candidate};
use crate::scale_down::command::{Command, CommandBuilder};
use crate::scale_down::cooldown::limits_in_the_way;
use crate::scale_down::reschedule::HintedTargets;
use crate::scheduling::NodeId;
use crate::simulation::{PlacementHints, Simulation, State};
use crate::{KeepReason, ReclaimReason, RemoveReason, Unplaced};

/// Returns a command for each such node, or decides why the node stays.
pub fn remove_mandatory<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    hinted: &PlacementHints<'a>,
    unplaced: &[(&Pod, Unplaced)],
    decisions: &mut NodeDecisions,
) -> Vec<Command> {
    let (facts, pool) = (simulation.facts, blockers.pool);
    let mut targets = HintedTargets::new(hinted, false);
    let mut draining = Vec::new();
    let mut due = Vec::new();
    let mut commands = Vec::new();
    for (node_id, node) in simulation.nodes_of(pool) {
        match node.phase {
            _ if decisions.of(node_id).is_some() => {}
            NodePhase::Terminating(reason) => match continue_deletion(simulation, blockers, node_id, reason) {
                Ok(command) => commands.push(command),
                Err(kept) => decisions.keep(node_id, kept),
            },
            NodePhase::Draining(reason) => match blockers.candidate(simulation, node_id, reason) {
                Ok(candidate) => draining.push(candidate),
                Err(kept) => match reason_to_cancel(node, &kept) {
                    Some(why) => cancel_drain(simulation, node_id, why, kept, decisions),
                    None => decisions.keep(node_id, kept),
                },
            },
            _ => due.extend(reason_to_go(facts, node).map(|reason| (node_id, node, reason))),
        }
    }
    commands.extend(continue_drains(simulation, pool, &draining, &mut targets, decisions));

    due.sort_by(|a, b| a.2.urgency().cmp(&b.2.urgency()).then(a.1.score.total_cmp(&b.1.score)));
    // Partitioned nodes are given up for pending pods one at a time, so that no more are destroyed than necessary.
    let is_going = |node: &NodeFacts<'_>| {
        matches!(node.phase, NodePhase::Draining(RemoveReason::Dead) | NodePhase::Terminating(RemoveReason::Dead))
    };
    if !facts.partitions.is_empty() && !simulation.nodes_of(pool).any(|(_, node)| is_going(node)) {
        blockers.limits_in_the_way = limits_in_the_way(simulation, unplaced, decisions);
    }
    for (node_id, node, reason) in due {
        let outcome = blockers.candidate(simulation, node_id, reason).and_then(|candidate| {
            if reason == RemoveReason::Dead && blockers.is_in_the_way(node) {
                blockers.limits_in_the_way.clear();
            }
            let checkpoint = simulation.checkpoint();
            let mut builder = CommandBuilder::new(simulation, candidate);
            builder.follow_hints(simulation, &mut targets);
            builder.finish(simulation, pool).inspect_err(|_| simulation.rollback(checkpoint))
        });
        match outcome {
            Ok(command) => commands.push(command),
            Err(kept) => decisions.keep(node_id, kept.though_due(reason)),
        }
    }
    commands
}

/// The reason for the node's mandatory removal, if it has one.
pub fn reason_to_go(facts: &ClusterFacts<'_>, node: &NodeFacts<'_>) -> Option<RemoveReason> {
    let group = facts.groups[node.group?].config;
    if node.is_steady && group.ttl.is_none() {
        return None;
    }
    let by_group = || Some(node.node.created? + group.ttl?);
    let end = node.node.ttl().map_or_else(by_group, Result::ok);
    match node.phase {
        NodePhase::LeavingElsewhere => None,
        NodePhase::Dead => Some(RemoveReason::Dead),
        _ if node.is_interrupted() => Some(RemoveReason::Interrupted),
        NodePhase::Ready | NodePhase::Cordoned if end.is_some_and(|end| facts.has_passed(end)) => {
            Some(RemoveReason::TtlExpired)
        }
        NodePhase::Ready if node.machine.is_some_and(|machine| machine.at_risk) => Some(RemoveReason::AtRisk),
        _ => None,
    }
}

/// For a node with our drain taint that is being deleted. If someone deleted only the Node object, the machine is still
/// running, so the blockers and any remaining pods keep us from destroying it.
fn continue_deletion<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    node_id: NodeId,
    reason: RemoveReason,
) -> Result<Command, Kept> {
    let (candidate, node) =
        (blockers.candidate(simulation, node_id, reason)?, &simulation.facts.nodes[node_id.index()]);
    if !node.is_machine_deleting() && node.pods.iter().any(|pod| pod.must_leave() && !pod.terminating) {
        return Err(Kept::new(KeepReason::LeavingElsewhere, "its Node is being deleted"));
    }
    Ok(Command::under_way(candidate))
}

/// `None` if the blocker only pauses the drain: the node keeps its taint, and nothing more is done for now.
fn reason_to_cancel(node: &NodeFacts<'_>, kept: &Kept) -> Option<ReclaimReason> {
    match kept.reason {
        KeepReason::Brake => None,
        // The machine is gone, and its Node is about to follow.
        KeepReason::NotOurs if !node.node.ready => None,
        KeepReason::Permanent
        | KeepReason::NotOurs
        | KeepReason::OutsideSelector
        | KeepReason::GrowOnly
        | KeepReason::Partition
        | KeepReason::Cordoned => Some(ReclaimReason::NotRemovable),
        KeepReason::Migration => Some(ReclaimReason::NotDue),
        _ => Some(ReclaimReason::Pinned),
    }
}

fn cancel_drain(
    simulation: &mut Simulation<'_>,
    node_id: NodeId,
    why: ReclaimReason,
    kept: Kept,
    decisions: &mut NodeDecisions,
) {
    let is_usable = simulation.facts.health.sickness(node_id.index()).is_none()
        && simulation.node_facts(node_id).is_some_and(|node_facts| node_facts.node.ready && !node_facts.node.cordoned);
    simulation.keep_after_all(node_id, if is_usable { State::Open } else { State::Closed });
    decisions.reclaim(node_id, why, &*kept.detail);
}

fn continue_drains<'a>(
    simulation: &mut Simulation<'a>,
    pool: usize,
    draining: &[Candidate],
    targets: &mut HintedTargets<'_, 'a>,
    decisions: &mut NodeDecisions,
) -> Vec<Command> {
    // Every pod gets its hinted target first, so that a pod which has lost its target does not take another pod's.
    let mut builders = Vec::new();
    for &candidate in draining {
        let mut builder = CommandBuilder::new(simulation, candidate);
        builder.follow_hints(simulation, targets);
        builders.push(builder);
    }
    let mut commands = Vec::new();
    for builder in builders {
        let node_id = builder.node_id();
        match builder.finish(simulation, pool) {
            Ok(command) => commands.push(command),
            Err(kept) => cancel_drain(simulation, node_id, ReclaimReason::NoHome, kept, decisions),
        }
    }
    commands
}
