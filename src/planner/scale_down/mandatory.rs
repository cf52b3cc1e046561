//! The nodes that go whatever their use: those already draining, interrupted, past their TTL or dead.

use ebbtide_model::{MachineState, Pod, keys};

use super::Pdbs;
use super::admission::outside_windows;
use super::architectures::Forecast;
use super::barriers::Barriers;
use super::cooldown::limits_in_the_way;
use super::reschedule::{self, HintedTargets};
use crate::decisions::{Kept, NodeDecisions};
use crate::facts::{NodeFacts, NodePhase};
use crate::scale_up::{PurchaseRequest, purchase};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementHints, PlacementId, Reach, Simulation, State};
use crate::{AddReason, KeepReason, ReclaimReason, RemoveReason, Unplaced};

/// Leaves each such node in the state `Leaving` with homes for its pods, or with a verdict that says why not.
pub fn settle_due<'a>(
    simulation: &mut Simulation<'a>,
    pool: usize,
    hinted: &PlacementHints<'a>,
    unplaced: &[(&Pod, Unplaced)],
    pdbs: &mut Pdbs<'a>,
    decisions: &mut NodeDecisions,
) {
    let barriers = Barriers::new(simulation.facts, pool);
    let mut targets = HintedTargets::new(hinted, false);
    let mut draining = Vec::new();
    let mut due = Vec::new();
    for (host, node_facts) in simulation.nodes_of(pool) {
        match node_facts.phase {
            _ if decisions.of(host).is_some() => {}
            NodePhase::Terminating(reason) => {
                // With only its Node being deleted, its machine is still ours to spare.
                let is_doomed = node_facts.machine.is_some_and(|machine| machine.state == MachineState::Deleting);
                let objection =
                    || barriers.ownership(node_facts).or_else(|| barriers.contents(node_facts, reason, pdbs));
                let has_pods = || node_facts.pods.iter().any(|pod| pod.must_leave() && !pod.terminating);
                let in_use =
                    || has_pods().then(|| Kept::new(KeepReason::LeavingElsewhere, "its Node is being deleted"));
                if let Some(kept) = (!is_doomed).then(objection).and_then(|kept| kept.or_else(in_use)) {
                    decisions.keep(host, kept);
                }
            }
            NodePhase::Draining(reason) => match objection_to_drain(&barriers, node_facts, reason, pdbs) {
                Some(Objection::Held(kept)) => decisions.keep(host, kept),
                Some(Objection::CalledOff(why, kept)) => give_back(simulation, host, why, kept, decisions),
                None => draining.push((host, reason)),
            },
            _ => due.extend(barriers.due(node_facts).map(|reason| (host, node_facts, reason))),
        }
    }
    continue_drains(simulation, pool, &draining, &mut targets, decisions);

    decisions.any_due |= !due.is_empty();
    due.sort_by(|a, b| a.2.urgency().cmp(&b.2.urgency()).then(a.1.score.total_cmp(&b.1.score)));
    // Nodes that may only be cut off give way to waiting pods one at a time, so that no more go than must.
    let is_going = |node_facts: &NodeFacts<'_>| {
        matches!(node_facts.phase, NodePhase::Draining(RemoveReason::Dead) | NodePhase::Terminating(RemoveReason::Dead))
    };
    let may_give_way =
        !simulation.facts.partitions.is_empty() && !simulation.nodes_of(pool).any(|(_, it)| is_going(it));
    let mut limits = if may_give_way { limits_in_the_way(simulation, unplaced, decisions) } else { Vec::new() };
    for (host, node_facts, reason) in due {
        let is_dead = reason == RemoveReason::Dead;
        let is_in_the_way = limits.iter().any(|(group, limit)| limit.counts(simulation.facts, *group, node_facts));
        let mut kept = (barriers.ownership(node_facts))
            .or_else(|| barriers.partition(node_facts, is_in_the_way).filter(|_| is_dead))
            .or_else(|| barriers.brake(node_facts, reason))
            .or_else(|| barriers.contents(node_facts, reason, pdbs));
        if kept.is_none() && is_dead && is_in_the_way {
            limits.clear();
        }
        kept = kept.or_else(|| {
            reschedule::awaited(simulation, host).filter(|_| simulation.simulated(host).state == State::Open)
        });
        // Nothing is bought, and no room is counted on, for a node that cannot leave yet.
        if matches!(reason, RemoveReason::TtlExpired | RemoveReason::AtRisk) {
            let evicts = !simulation.facts.pools[pool].config.drain.passive;
            kept = kept.or_else(|| pdbs.forbid(node_facts.pods).filter(|_| evicts));
            kept = kept.or_else(|| outside_windows(simulation.facts, pool, node_facts));
            kept = kept.or_else(|| Forecast::hold_if_replaced(simulation, host));
        }
        if kept.is_none() {
            let checkpoint = simulation.checkpoint();
            let movers = reschedule::remove_node(simulation, host, reason);
            let movers = reschedule::take_hinted(simulation, movers, &mut targets);
            kept = place_or_buy(simulation, pool, host, reason, &movers)
                .err()
                .inspect(|_| simulation.rollback(checkpoint));
        }
        if let Some(kept) = kept {
            decisions.keep(host, kept.though_due(reason));
        }
    }
}

enum Objection {
    /// It keeps its taint, and nothing more is done for now.
    Held(Kept),
    CalledOff(ReclaimReason, Kept),
}

fn objection_to_drain<'a>(
    barriers: &Barriers<'a>,
    node_facts: &'a NodeFacts<'a>,
    reason: RemoveReason,
    pdbs: &mut Pdbs<'a>,
) -> Option<Objection> {
    match barriers.ownership(node_facts) {
        // Its machine is gone, and its Node is about to follow.
        Some(kept) if kept.reason == KeepReason::NotOurs && !node_facts.node.ready => {
            return Some(Objection::Held(kept));
        }
        Some(kept) => return Some(Objection::CalledOff(ReclaimReason::NotRemovable, kept)),
        None => {}
    }
    if node_facts.node.cordoned && (reason.is_for_lack_of_use() || reason.is_rolling()) {
        let kept = Kept::new(KeepReason::Cordoned, "someone else cordoned it");
        return Some(Objection::CalledOff(ReclaimReason::NotRemovable, kept));
    }
    // A node that falls silent in the middle of a drain still has its pods.
    let died_meanwhile =
        reason == RemoveReason::Dead && !node_facts.node.annotations.has(keys::DRAIN_REASON, reason.into());
    let partition = || barriers.partition(node_facts, false).filter(|_| died_meanwhile);
    let pinned = barriers.contents(node_facts, reason, pdbs).or_else(partition);
    let pinned = pinned.map(|kept| Objection::CalledOff(ReclaimReason::Pinned, kept));
    let held = || barriers.brake(node_facts, reason);
    let not_due = || barriers.not_due(node_facts, reason).map(|kept| Objection::CalledOff(ReclaimReason::NotDue, kept));
    pinned.or_else(|| held().map(Objection::Held)).or_else(not_due)
}

fn give_back(
    simulation: &mut Simulation<'_>,
    host: NodeId,
    why: ReclaimReason,
    kept: Kept,
    decisions: &mut NodeDecisions,
) {
    let is_usable =
        simulation.node_facts(host).is_some_and(|node_facts| node_facts.node.ready && !node_facts.node.cordoned);
    simulation.keep_after_all(host, if is_usable { State::Open } else { State::Closed });
    decisions.reclaim(host, why, &*kept.detail);
}

fn continue_drains<'a>(
    simulation: &mut Simulation<'a>,
    pool: usize,
    draining: &[(NodeId, RemoveReason)],
    targets: &mut HintedTargets<'_, 'a>,
    decisions: &mut NodeDecisions,
) {
    // All bookings first, so that a pod that has lost its home does not take another's.
    let mut unbooked = Vec::new();
    for &(host, reason) in draining {
        let movers = reschedule::remove_node(simulation, host, reason);
        unbooked.push(reschedule::take_hinted(simulation, movers, targets));
    }
    let is_passive = simulation.facts.pools[pool].config.drain.passive;
    for (&(host, reason), movers) in draining.iter().zip(unbooked) {
        let checkpoint = simulation.checkpoint();
        if let Err(kept) = place_or_buy(simulation, pool, host, reason, &movers)
            && !is_passive
        {
            simulation.rollback(checkpoint);
            give_back(simulation, host, ReclaimReason::NoHome, kept, decisions);
        }
    }
}

/// Finds the movers homes, on new machines if the node has to go.
pub(super) fn place_or_buy(
    simulation: &mut Simulation<'_>,
    pool: usize,
    host: NodeId,
    reason: RemoveReason,
    movers: &[PlacementId],
) -> Result<(), Kept> {
    let mut without_node = movers.to_vec();
    without_node.retain(|id| !simulation.first_fit(*id, Reach::ReadyOrComing(pool)));
    if !reason.is_for_lack_of_use() {
        purchase(simulation, PurchaseRequest { pool, reason: AddReason::Replacement, only_full: false }, &without_node);
    }
    match without_node.into_iter().find(|id| simulation.placement(*id).host.is_none()) {
        Some(id) if !reason.is_forced() => {
            let mut kept = reschedule::unplaceable(simulation, host, id);
            let exceeded = simulation.simulated(host).group.and_then(|group| simulation.may_buy(group).err());
            if let Some(exceeded) = exceeded.filter(|_| !reason.is_for_lack_of_use()) {
                kept.detail = format!("{}, and {exceeded}", kept.detail).into();
            }
            Err(kept)
        }
        _ => Ok(()),
    }
}
