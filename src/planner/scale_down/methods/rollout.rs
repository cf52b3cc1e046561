//! Replaces the nodes that a migration, a repair, drift or `max_uptime` makes due, a few at a time.
//!
//! Each node in progress has a slot, a [`Replacement`], and there are at most `migration.rate` slots. A slot first gets
//! a replacement node, and the old node drains once the replacement is Ready. If a blocker keeps the old node, the slot
//! passes to the next due node, together with its replacement node.

use ebbtide_model::Time;

use super::replacement_nodes::{Lack, ReplacementNodes};
use crate::decisions::{Kept, NodeDecision, NodeDecisions};
use crate::facts::{ClusterFacts, NodeFacts, NodePhase, OfferingId};
use crate::memory::Replacement;
use crate::migration::Rollout;
use crate::scale_down::blockers::{Blockers, Candidate};
use crate::scale_down::command::{Command, CommandBuilder};
use crate::scale_down::reschedule::{self, HintedTargets};
use crate::scheduling::NodeId;
use crate::simulation::{Origin, PlacementHints, Simulation, State};
use crate::{KeepReason, RemoveReason};

/// Returns a command for each node that gets a slot, and the slots to remember.
pub fn roll_out<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    hinted: &PlacementHints<'a>,
    decisions: &mut NodeDecisions,
) -> (Vec<Command>, Vec<Replacement>) {
    let (facts, pool) = (simulation.facts, blockers.pool);
    let Some(rollout) = blockers.migrations.rollout(pool) else { return Default::default() };
    let config = facts.pools[pool].config;
    let mut replacement_nodes = ReplacementNodes::new(simulation, pool, rollout);
    let size = replacement_nodes.size_without_them();
    let rate =
        config.migration.rate.of(size).max(1).min(config.max_remove.of(simulation.pool_totals[pool].before.total))
            as usize;
    let Earlier { under_way: mut replacements, mut open, mut spares, last_spent } =
        Earlier::recall(simulation, pool, rollout, decisions);
    if last_spent.is_some() {
        // `rule_out` below excludes a whole second, in which the replacement nodes of these slots may have joined too.
        // So record those nodes first.
        open.iter_mut().chain(&mut spares).for_each(|replacement| replacement_nodes.recognise(simulation, replacement));
    }
    let is_delayed = rollout.current.as_ref().is_some_and(|current| current.delay.is_some());

    let mut queue: Vec<_> =
        rollout.due.iter().filter(|(_, why)| !is_delayed || *why != RemoveReason::Migration).collect();
    queue.sort_by_key(|(at, _)| !open.iter().any(|replacement| replacement.is_of(&facts.nodes[*at].node.name)));
    let mut commands: Vec<Command> = Vec::new();
    for &(at, reason) in queue {
        let (node_id, node_facts) = (NodeId::at(at), &facts.nodes[at]);
        if replacements.len() >= rate {
            break;
        }
        if decisions.of(node_id).is_some() || matches!(simulation.simulated(node_id).state, State::Leaving(_)) {
            continue;
        }
        // The nodes that already have a slot were sorted first, so any slot that is still open is free to take.
        let own = open.iter().position(|replacement| replacement.is_of(&node_facts.node.name));
        let earlier = own.or((!open.is_empty()).then_some(0));
        let mut replacement = earlier.map_or_else(|| Replacement::new(reason, facts.input.now), |at| open[at].clone());
        (replacement.node, replacement.reason) = (Some(node_facts.node.name.clone()), reason);
        let checkpoint = simulation.checkpoint();
        let candidate = blockers.candidate(simulation, node_id, reason).map_err(NotReplaced::Blocked);
        let outcome = candidate
            .and_then(|candidate| replace(simulation, &replacement_nodes, (pool, candidate), &mut replacement, hinted));
        match outcome {
            Ok((mut command, replacement_node)) => {
                command.awaits_replacement =
                    replacement_node.is_some_and(|it| !replacement_nodes.is_ready(simulation, it, reason));
                commands.push(command);
                replacement_nodes.claim(replacement_node);
                earlier.map(|at| open.remove(at));
                replacements.push(replacement);
            }
            Err(not_replaced) => {
                simulation.rollback(checkpoint);
                match not_replaced {
                    // A disruption budget that stops replacements may still let the node go as empty or underused.
                    NotReplaced::Blocked(kept) if kept.reason == KeepReason::MaxRemove => {
                        decisions.stalled.push((node_id, kept.though_due(reason)));
                    }
                    NotReplaced::Blocked(kept) => decisions.keep(node_id, kept.though_due(reason)),
                    NotReplaced::Stalled(kept, offerings) => {
                        decisions.stalled.push((node_id, kept.though_due(reason)));
                        decisions.wanted_offerings.extend(offerings);
                    }
                }
            }
        }
    }

    // If the nodes to be replaced are blocked, keep their slots, so that the replacement nodes we bought are reused
    // later. Such a replacement node is protected from scale-down only for `startup_timeout`.
    let active = replacements.len();
    replacements.extend(open.into_iter().take(rate.saturating_sub(active)));
    let model =
        commands.iter().find(|command| command.reason() == RemoveReason::Migration).map(|command| command.node_id());
    let (spares, are_ready) =
        replacement_nodes.prescale(simulation, spares, config.migration.prescaling.of(size), model);
    for command in commands.iter_mut().filter(|command| command.reason() == RemoveReason::Migration) {
        command.awaits_replacement |= !are_ready;
    }
    for (at, replacement) in replacements.iter().enumerate() {
        let replacement_node = replacement.new_node.as_ref().and_then(|name| facts.node_named(name)).map(NodeId::at);
        let is_spared = |node_id: &NodeId| {
            let is_ready = |node_facts: &NodeFacts<'_>| {
                node_facts.phase == NodePhase::Ready && (at < active || node_facts.is_young(facts))
            };
            decisions.of(*node_id).is_none()
                && simulation.simulated(*node_id).state == State::Open
                && simulation.node_facts(*node_id).is_some_and(is_ready)
        };
        if let Some((node_id, node)) = replacement_node.filter(is_spared).zip(replacement.node.as_ref()) {
            decisions.keep(node_id, Kept::new(KeepReason::Needed, format!("it replaces {node}")));
        }
    }
    replacements.extend(spares);
    // The replacement node of a finished slot must not be mistaken for the node that another slot is waiting for.
    if let Some(joined) = last_spent {
        replacements.iter_mut().for_each(|replacement| replacement.rule_out(joined));
    }
    (commands, replacements)
}

/// The slots of the last plan that still apply.
struct Earlier {
    /// The slots whose old node has our drain taint.
    under_way: Vec<Replacement>,
    open: Vec<Replacement>,
    spares: Vec<Replacement>,
    /// The latest creation time among the replacement nodes of the finished slots.
    last_spent: Option<Time>,
}

impl Earlier {
    fn recall(simulation: &Simulation<'_>, pool: usize, rollout: &Rollout<'_>, decisions: &NodeDecisions) -> Self {
        let facts = simulation.facts;
        let mut remaining = facts.pools[pool].timers.replacements.clone();
        let mut under_way = Vec::new();
        for (node_id, node_facts) in simulation.nodes_of(pool) {
            if let NodePhase::Draining(reason) | NodePhase::Terminating(reason) = node_facts.phase
                && reason.is_rolling()
                && !matches!(decisions.of(node_id), Some(NodeDecision::Reclaim(..)))
            {
                let node = &node_facts.node.name;
                let known =
                    remaining.iter().position(|replacement| replacement.is_of(node)).map(|at| remaining.remove(at));
                under_way.push(
                    known.unwrap_or(Replacement {
                        node: Some(node.clone()),
                        ..Replacement::new(reason, facts.input.now)
                    }),
                );
            }
        }
        let is_due = |replacement: &mut Replacement| {
            rollout.due.iter().any(|(at, _)| replacement.is_of(&facts.nodes[*at].node.name))
        };
        let open = remaining.extract_if(.., is_due).collect();
        let spares =
            remaining.extract_if(.., |replacement| replacement.node.is_none() && rollout.current.is_some()).collect();
        let spent =
            remaining.iter().filter_map(|replacement| facts.cluster.nodes.get(replacement.new_node.as_ref()?)?.created);
        Self { under_way, open, spares, last_spent: spent.max() }
    }
}

/// Why a node is not replaced now.
enum NotReplaced {
    Blocked(Kept),
    /// A limit forbids buying a replacement from these offerings. The node may still be removed as underused, which may
    /// free the limit.
    Stalled(Kept, Vec<OfferingId>),
}

/// Finds a replacement node, and a target for each pod. There is no replacement node at a limit that removing the
/// old node frees: the old node then drains first.
fn replace<'a>(
    simulation: &mut Simulation<'a>,
    replacement_nodes: &ReplacementNodes<'a>,
    (pool, candidate): (usize, Candidate),
    replacement: &mut Replacement,
    hinted: &PlacementHints<'a>,
) -> Result<(Command, Option<NodeId>), NotReplaced> {
    let node_id = candidate.node_id();
    let mut builder = CommandBuilder::new(simulation, candidate);
    let (replacement_node, limit) = match replacement_nodes.find(simulation, replacement, node_id) {
        Ok(replacement_node) => (Some(replacement_node), None),
        Err(Lack::Limit(limit_error)) if !is_room_coming(simulation.facts, pool) => (None, Some(limit_error)),
        Err(Lack::Limit(limit_error)) => {
            return Err(NotReplaced::Blocked(Kept::new(
                KeepReason::Queued,
                format!("{limit_error} until a machine is gone"),
            )));
        }
        Err(Lack::Stalled(limit_error, offerings)) => {
            let kept = Kept::new(KeepReason::Queued, format!("it can have no successor: {limit_error}"));
            return Err(NotReplaced::Stalled(kept, offerings));
        }
        Err(Lack::Other(kept)) => return Err(NotReplaced::Blocked(kept)),
    };
    if let Some(sickness) = replacement_node.and_then(|it| simulation.facts.health.sickness(it.index())) {
        return Err(NotReplaced::Blocked(Kept::new(
            KeepReason::Queued,
            format!("its replacement {}", sickness.detail),
        )));
    }
    // Below the group's minimum, the provider makes a new machine in the old one's place.
    if let Some(own) = simulation
        .simulated(node_id)
        .group
        .filter(|own| replacement_node.is_none_or(|it| simulation.simulated(it).group != Some(*own)))
        && let Some(least) = simulation.facts.groups[own].listing().map(|listing| listing.min)
        && simulation.group_totals[own].staying < least
        && !replacement_nodes.may_leave_to_provider(simulation, node_id, replacement.reason)
    {
        let detail = format!("its provider's minimum for the group is {least}");
        return Err(NotReplaced::Blocked(Kept::new(KeepReason::MinNodes, detail)));
    }
    if let Some(replacement_node) = replacement_node {
        builder.prefer(simulation, replacement_node);
    }
    builder.follow_hints(simulation, &mut HintedTargets::new(hinted, false));
    let movers = builder.unplaced().to_vec();
    let command = builder.finish(simulation, pool).map_err(|kept| {
        let Some(limit_error) = limit else { return NotReplaced::Blocked(kept) };
        let detail = format!("its pods fit on no other node, and it can have no successor: {limit_error}");
        let offerings = simulation.facts.offerings.of_pool(pool).iter().map(|offering| offering.id);
        let wanted = offerings.filter(|offering| replacement_nodes.may_be_of(*offering, replacement.reason));
        NotReplaced::Stalled(Kept::new(KeepReason::NoHome, detail), wanted.collect())
    })?;
    // A machine that fails the goal would have to be replaced too, so none may be bought for these pods.
    let is_in_vain = |target: NodeId| {
        let simulated = simulation.simulated(target);
        matches!(simulated.origin, Origin::New(_))
            && simulated.offering.is_some_and(|offering| !replacement_nodes.may_be_of(offering, replacement.reason))
    };
    match movers.iter().find(|id| simulation.placement(**id).node_id.is_some_and(is_in_vain)) {
        Some(id) => Err(NotReplaced::Blocked(reschedule::why_node_stays(simulation, node_id, *id))),
        None => Ok((command, replacement_node)),
    }
}

/// Whether the pool is at its limit only until a machine that is leaving, or that never joined, is gone.
fn is_room_coming(facts: &ClusterFacts<'_>, pool: usize) -> bool {
    let pool_facts = &facts.pools[pool];
    let mut groups = facts.groups[pool_facts.groups.clone()].iter();
    pool_facts.counts.leaving > 0 || groups.any(|group| group.nodeless.iter().any(|it| !facts.is_booting(group, it)))
}
