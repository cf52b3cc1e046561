//! Decides which commands are carried out now, given timers, windows, PDBs and `max_remove`.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::{Name, Time};

use super::blockers::outside_windows;
use super::disruption_budgets;
use super::order::in_order_of_removal;
use super::{Command, Pdbs};
use crate::decisions::{Kept, NodeDecisions};
use crate::facts::weights::exceeds_pace;
use crate::facts::{AveragePod, ClusterFacts, NodeFacts};
use crate::scheduling::NodeId;
use crate::simulation::{Moves, Origin, Simulation, State};
use crate::size_bounds::SizeBounds;
use crate::trend::Trend;
use crate::{AddReason, KeepReason, RemoveReason};

/// A node may go in the last fifth of its billing period, but no earlier than this before its end.
const LONGEST_LAST_STRETCH: Duration = Duration::from_secs(600);

/// While the load moves, how long a node that is full of average pods must have been removable, in periods of
/// `scale_down.after`. A half-full node waits a quarter of this, and no node longer than `LONGEST_WAIT`.
const WAIT_OF_A_FULL_NODE: f64 = 12.0;
const LONGEST_WAIT: f64 = 20.0;

/// Decides to remove or keep the node of each command. Returns the `scale_down.after` timers: since when each
/// underused node that is not draining yet has been removable.
pub fn admit<'a>(
    simulation: &Simulation<'a>,
    (bounds, trend): (&SizeBounds, &Trend),
    commands: Vec<Command>,
    moves: &Moves,
    pdbs: &mut Pdbs<'a>,
    decisions: &mut NodeDecisions,
) -> BTreeMap<Name, Time> {
    let facts = simulation.facts;
    let pool = &facts.pools[bounds.pool];
    let queue = queue(simulation, bounds.pool, commands, decisions);
    let has_taint = |node_facts: &NodeFacts<'_>| node_facts.phase.has_our_taint();
    let paused_drains = simulation
        .nodes_of(bounds.pool)
        .filter(|(node_id, node_facts)| has_taint(node_facts) && decisions.is_kept(*node_id));
    let most = pool.config.max_remove.of(simulation.pool_totals[bounds.pool].before.total);
    let mut leaving: u32 = paused_drains.map(|(node_id, _)| simulation.weight(node_id)).sum();
    let mut moving_pods = 0;

    // The simulation counts every chosen node as gone and every replacement as bought. `size` counts only the removals
    // admitted so far, and their replacements.
    let is_replacement =
        |node_id: &NodeId| simulation.simulated(*node_id).origin == Origin::New(AddReason::Replacement);
    let intended = simulation
        .planned()
        .filter(|(node_id, simulated)| simulated.pool == Some(bounds.pool) && is_replacement(node_id));
    let queued: u32 = queue.iter().map(|command| simulation.weight(command.node_id())).sum();
    let intended: u32 = intended.map(|(node_id, _)| simulation.weight(node_id)).sum();
    let mut size = simulation.pool_totals[bounds.pool].staying_weight + queued - intended;
    let mut ordered = BTreeSet::new();
    let average_pod = LazyCell::new(|| AveragePod::of(facts, bounds.pool));

    let removable_since = |node_facts: &NodeFacts<'_>| {
        pool.timers.removable.get(&node_facts.node.name).map(|since| facts.input.now.min(*since))
    };
    // The timer of a node that waits for its Jobs runs meanwhile, so that the node can go as soon as the last Job ends.
    let finishing = decisions
        .finishing
        .iter()
        .filter_map(|node_id| simulation.node_facts(*node_id))
        .filter(|it| it.pool == Some(bounds.pool));
    let mut removable: BTreeMap<Name, Time> =
        finishing.map(|it| (it.node.name.clone(), removable_since(it).unwrap_or(facts.input.now))).collect();
    for command in queue {
        let (node_id, reason) = (command.node_id(), command.reason());
        let node_facts = &facts.nodes[node_id.index()];
        let targets = || moves.from(node_id).iter().filter_map(|id| simulation.placement(*id).node_id);
        let replacements: BTreeSet<NodeId> =
            targets().filter(|target| is_replacement(target) && !ordered.contains(target)).collect();
        let (weight, added) =
            (simulation.weight(node_id), replacements.iter().map(|new| simulation.weight(*new)).sum::<u32>());
        let pods = if reason.is_for_lack_of_use() { node_facts.totals.workloads.pods() } else { 0 };
        let draws_on_pdbs = reason != RemoveReason::Dead && !pool.config.drain.passive;
        if !has_taint(node_facts) && !reason.is_forced() {
            let since = removable_since(node_facts);
            if reason.is_for_lack_of_use() {
                removable.insert(node_facts.node.name.clone(), since.unwrap_or(facts.input.now));
            }
            let is_at_min_nodes = reason.is_for_lack_of_use() && size + added < bounds.min_nodes + weight;
            let kept = (too_soon(facts, bounds.pool, node_facts, reason, since))
                .or_else(|| {
                    let still_at = trend.moving_until.filter(|_| pods > 0)?;
                    not_yet_worth_it(facts, bounds.pool, since, average_pod.burden_of(node_id.index()), still_at)
                })
                .or_else(|| pdbs.can_afford(node_facts.pods).err().filter(|_| draws_on_pdbs))
                .or_else(|| {
                    is_at_min_nodes.then(|| Kept::new(KeepReason::MinNodes, "it waits for another node's replacement"))
                })
                .or_else(|| {
                    exceeds_pace(leaving, weight, most)
                        .then(|| Kept::new(KeepReason::MaxRemove, format!("max_remove is {most}")))
                })
                .or_else(|| disruption_budgets::against(simulation, (node_facts, reason), (leaving, weight)))
                .or_else(|| {
                    let most = pool.config.scale_down.max_pods?;
                    (pods > 0 && moving_pods + pods > most.into())
                        .then(|| Kept::new(KeepReason::MaxRemove, format!("scale_down.max_pods is {most}")))
                });
            if let Some(kept) = kept {
                decisions.keep(node_id, kept);
                continue;
            }
        }
        if draws_on_pdbs && !has_taint(node_facts) {
            pdbs.reserve(node_facts.pods);
        }
        leaving += weight;
        moving_pods += pods;
        size = size + added - weight;
        ordered.extend(replacements);
        let waits =
            !reason.is_forced() && targets().any(|target| !simulation.is_ready(target)) || command.awaits_replacement;
        let is_fresh = |target: NodeId| {
            simulation.node_facts(target).is_none_or(|it| it.is_burst && it.is_empty() && it.is_young(facts))
        };
        let is_replaced = reason == RemoveReason::Underused && !has_taint(node_facts) && targets().any(is_fresh);
        decisions.remove(node_id, if is_replaced { RemoveReason::Replaced } else { reason }, waits);
    }
    removable
}

/// Admits every command whose turn would come in the end. Only a pace of zero keeps a node for good.
pub fn admit_all(simulation: &Simulation<'_>, commands: Vec<Command>, moves: &Moves, decisions: &mut NodeDecisions) {
    for command in commands {
        let (node_id, reason) = (command.node_id(), command.reason());
        let node_facts = &simulation.facts.nodes[node_id.index()];
        let Some(pool) = node_facts.pool.filter(|_| decisions.of(node_id).is_none()) else { continue };
        let most = simulation.facts.pools[pool].config.max_remove.of(simulation.pool_totals[pool].before.total);
        let kept = (most == 0).then(|| Kept::new(KeepReason::MaxRemove, "max_remove is 0"));
        let mut targets = moves.from(node_id).iter().filter_map(|id| simulation.placement(*id).node_id);
        match kept.or_else(|| disruption_budgets::against(simulation, (node_facts, reason), (0, 1))) {
            Some(kept) => decisions.keep(node_id, kept),
            None => decisions.remove(node_id, reason, targets.any(|target| !simulation.is_ready(target))),
        }
    }
}

/// Reserves PDB disruptions for the drains under way in all pools, before any new drain is admitted.
pub fn reserve_for_drains<'a>(facts: &'a ClusterFacts<'a>, decisions: &NodeDecisions, pdbs: &mut Pdbs<'a>) {
    for (at, node_facts) in facts.nodes.iter().enumerate() {
        let evicts =
            node_facts.pool.is_some_and(|pool| !facts.pools[pool].config.drain.passive) && node_facts.node.ready;
        if evicts && node_facts.phase.has_our_taint() && decisions.of(NodeId::at(at)).is_none() {
            pdbs.reserve(node_facts.pods);
        }
    }
}

/// Withdraws a new removal if one of its pods fits its target only without some other node that was not admitted. That
/// can happen to pods with inter-pod constraints or soft anti-affinity.
pub fn confirm(simulation: &mut Simulation<'_>, moves: &Moves, decisions: &mut NodeDecisions) {
    let is_new = |node_id: &NodeId| {
        simulation.node_facts(*node_id).is_some_and(|node_facts| !node_facts.phase.has_our_taint())
            && matches!(simulation.simulated(*node_id).state, State::Leaving(reason) if !reason.is_forced())
    };
    let new: Vec<NodeId> = decisions.removals.iter().copied().filter(is_new).collect();
    let mut doubtful: Vec<_> =
        new.iter().flat_map(|node_id| moves.from(*node_id).iter().map(|id| (*node_id, *id))).collect();
    doubtful
        .retain(|(_, id)| simulation.pre_filter(*id).has_inter_pod_constraints() || !simulation.apart(*id).is_empty());
    if doubtful.is_empty() {
        return;
    }
    let checkpoint = simulation.checkpoint();
    for node_id in simulation.scheduler.ids() {
        if decisions.is_kept(node_id) && matches!(simulation.simulated(node_id).state, State::Leaving(_)) {
            moves.from(node_id).iter().for_each(|id| simulation.assign(*id, None));
            simulation.set_state(node_id, State::Closed);
        }
    }
    for (node_id, id) in doubtful {
        let Some(target) = simulation.placement(id).node_id else { continue };
        simulation.assign(id, None);
        if !simulation.try_assign(id, target) {
            decisions.removals.retain(|other| *other != node_id);
            decisions.keep(node_id, Kept::new(KeepReason::Waiting, "its pods fit only once another node has gone"));
        }
    }
    simulation.rollback(checkpoint);
}

/// The commands whose node has not been reclaimed since: those already draining first, then by the urgency of the
/// reason, then in the order of removal.
fn queue(
    simulation: &Simulation<'_>,
    pool: usize,
    mut commands: Vec<Command>,
    decisions: &NodeDecisions,
) -> Vec<Command> {
    commands.retain(|command| decisions.of(command.node_id()).is_none());
    commands.sort_by_key(|command| command.node_id());
    let mut queue = in_order_of_removal(simulation, pool, commands, Command::node_id);
    let is_new = |command: &Command| !simulation.facts.nodes[command.node_id().index()].phase.has_our_taint();
    queue.sort_by_key(|command| is_new(command).then(|| command.reason().urgency()));
    queue
}

/// While the load moves, a saving may not last: the next scale-in may empty the node with no eviction, and the next
/// scale-up may need it. A saving that has lasted is likely to last as long again, so the more evictions a node takes,
/// the longer it must have been removable.
fn not_yet_worth_it(
    facts: &ClusterFacts<'_>,
    pool: usize,
    since: Option<Time>,
    burden: f64,
    still_at: Time,
) -> Option<Kept> {
    let periods = (WAIT_OF_A_FULL_NODE * burden * burden).min(LONGEST_WAIT);
    let wait = facts.pools[pool].config.scale_down.after.saturating_mul((periods * 100.0) as u32) / 100;
    let at = (since.unwrap_or(facts.input.now) + wait).min(still_at);
    let detail = "the load is moving, and the saving has not lasted long enough to be worth the evictions";
    (!facts.has_passed(at)).then(|| Kept::new(KeepReason::Waiting, detail))
}

fn too_soon(
    facts: &ClusterFacts<'_>,
    pool: usize,
    node_facts: &NodeFacts<'_>,
    reason: RemoveReason,
    since: Option<Time>,
) -> Option<Kept> {
    let (options, now) = (&facts.pools[pool].config.scale_down, facts.input.now);
    if reason.is_for_lack_of_use() {
        if !facts.has_waited(since, options.after) {
            return Some(Kept::new(
                KeepReason::Waiting,
                format!("it can go at {}", since.unwrap_or(now) + options.after),
            ));
        }
        let began = node_facts.machine.and_then(|machine| machine.created).or(node_facts.node.created);
        let own_period = node_facts.group.and_then(|group| facts.groups[group].config.billing_period);
        if let Some((began, period)) =
            began.zip(options.billing_period.or(own_period)).filter(|(_, period)| period.as_secs() > 0)
        {
            let used = Duration::from_millis((now.since(began).as_millis() % period.as_millis()) as u64);
            let end = now + (period - used);
            if !facts.has_passed(end - (period / 5).min(LONGEST_LAST_STRETCH)) {
                return Some(Kept::new(KeepReason::PaidFor, format!("it is paid for until {end}")));
            }
        }
    }
    outside_windows(facts, pool, node_facts).filter(|_| reason != RemoveReason::Dead)
}
