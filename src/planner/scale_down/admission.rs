//! Which of the nodes that can go do so now: timers, windows, budgets and `max_remove`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::{Name, Time};

use super::Pdbs;
use super::blockers::outside_windows;
use super::order::in_order_of_removal;
use crate::decisions::{Kept, NodeDecisions};
use crate::facts::{ClusterFacts, NodeFacts};
use crate::scheduling::NodeId;
use crate::simulation::{Moves, Origin, Simulation, State, exceeds_pace};
use crate::size_bounds::SizeBounds;
use crate::{AddReason, KeepReason, RemoveReason};

/// A node may go in the last fifth of its billing period, but no earlier than this before its end.
const LONGEST_LAST_STRETCH: Duration = Duration::from_secs(600);

/// Gives each of the pool's leaving nodes its verdict, and returns since when each that is not draining was removable.
pub fn admit<'a>(
    simulation: &Simulation<'a>,
    bounds: &SizeBounds,
    moves: &Moves,
    pdbs: &mut Pdbs<'a>,
    decisions: &mut NodeDecisions,
) -> BTreeMap<Name, Time> {
    let facts = simulation.facts;
    let pool = &facts.pools[bounds.pool];
    let queue = queue(simulation, bounds.pool, decisions);
    let has_taint = |node_facts: &NodeFacts<'_>| node_facts.phase.has_our_taint();
    let held =
        simulation.nodes_of(bounds.pool).filter(|(host, node_facts)| has_taint(node_facts) && decisions.is_kept(*host));
    let most = pool.config.max_remove.of(simulation.pool_totals[bounds.pool].before.total);
    let mut leaving: u32 = held.map(|(host, _)| simulation.weight(host)).sum();
    let mut moving_pods = 0;

    // The draft counts every chosen node as gone and every replacement as bought. This counts only what is admitted.
    let is_replacement = |host: &NodeId| simulation.simulated(*host).origin == Origin::New(AddReason::Replacement);
    let intended =
        simulation.planned().filter(|(host, simulated)| simulated.pool == Some(bounds.pool) && is_replacement(host));
    let queued: u32 = queue.iter().map(|(host, ..)| simulation.weight(*host)).sum();
    let intended: u32 = intended.map(|(host, _)| simulation.weight(host)).sum();
    let mut size = simulation.pool_totals[bounds.pool].staying_weight + queued - intended;
    let mut ordered = BTreeSet::new();

    let removable_since = |node_facts: &NodeFacts<'_>| {
        pool.timers.removable.get(&node_facts.node.name).map(|since| facts.input.now.min(*since))
    };
    // A node that empties by itself serves its wait meanwhile, and so goes as soon as its last such pod has finished.
    let emptying = decisions
        .emptying
        .iter()
        .filter_map(|host| simulation.node_facts(*host))
        .filter(|it| it.pool == Some(bounds.pool));
    let mut removable: BTreeMap<Name, Time> =
        emptying.map(|it| (it.node.name.clone(), removable_since(it).unwrap_or(facts.input.now))).collect();
    for (host, node_facts, reason) in queue {
        let targets = || moves.from(host).iter().filter_map(|id| simulation.placement(*id).host);
        let replacements: BTreeSet<NodeId> =
            targets().filter(|home| is_replacement(home) && !ordered.contains(home)).collect();
        let (weight, added) =
            (simulation.weight(host), replacements.iter().map(|new| simulation.weight(*new)).sum::<u32>());
        let pods = if reason.is_for_lack_of_use() { node_facts.totals.workloads.pods() } else { 0 };
        let draws_on_pdbs = reason != RemoveReason::Dead && !pool.config.drain.passive;
        if !has_taint(node_facts) && !reason.is_forced() {
            let since = removable_since(node_facts);
            if reason.is_for_lack_of_use() {
                removable.insert(node_facts.node.name.clone(), since.unwrap_or(facts.input.now));
            }
            let is_at_floor = reason.is_for_lack_of_use() && size + added < bounds.min_nodes + weight;
            let kept = (too_soon(facts, bounds.pool, node_facts, reason, since))
                .or_else(|| pdbs.can_afford(node_facts.pods).err().filter(|_| draws_on_pdbs))
                .or_else(|| {
                    is_at_floor.then(|| Kept::new(KeepReason::MinNodes, "it waits for another node's replacement"))
                })
                .or_else(|| {
                    exceeds_pace(leaving, weight, most)
                        .then(|| Kept::new(KeepReason::MaxRemove, format!("max_remove is {most}")))
                })
                .or_else(|| {
                    let most = pool.config.scale_down.max_pods?;
                    (pods > 0 && moving_pods + pods > most.into())
                        .then(|| Kept::new(KeepReason::MaxRemove, format!("scale_down.max_pods is {most}")))
                });
            if let Some(kept) = kept {
                decisions.keep(host, kept);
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
        let waits = !reason.is_forced() && targets().any(|home| !simulation.is_ready(home))
            || decisions.awaiting.contains(&host);
        let is_fresh = |home: NodeId| {
            simulation.node_facts(home).is_none_or(|it| it.is_burst && it.is_empty() && it.is_young(facts))
        };
        let is_replaced = reason == RemoveReason::Underused && !has_taint(node_facts) && targets().any(is_fresh);
        decisions.remove(host, if is_replaced { RemoveReason::Replaced } else { reason }, waits);
    }
    removable
}

/// The drains under way, in all pools, have the first claim on budgets.
pub fn reserve_for_drains<'a>(facts: &'a ClusterFacts<'a>, decisions: &NodeDecisions, pdbs: &mut Pdbs<'a>) {
    for (at, node_facts) in facts.nodes.iter().enumerate() {
        let evicts =
            node_facts.pool.is_some_and(|pool| !facts.pools[pool].config.drain.passive) && node_facts.node.ready;
        if evicts && node_facts.phase.has_our_taint() && decisions.of(NodeId::at(at)).is_none() {
            pdbs.reserve(node_facts.pods);
        }
    }
}

/// Withdraws each new removal with a home that counted on the departure of a node which has to wait.
pub fn confirm(simulation: &mut Simulation<'_>, moves: &Moves, decisions: &mut NodeDecisions) {
    let is_new = |host: &NodeId| {
        simulation.node_facts(*host).is_some_and(|node_facts| !node_facts.phase.has_our_taint())
            && matches!(simulation.simulated(*host).state, State::Leaving(reason) if !reason.is_forced())
    };
    let new: Vec<NodeId> = decisions.removals.iter().copied().filter(is_new).collect();
    let mut doubtful: Vec<_> = new.iter().flat_map(|host| moves.from(*host).iter().map(|id| (*host, *id))).collect();
    doubtful
        .retain(|(_, id)| simulation.pre_filter(*id).has_inter_pod_constraints() || !simulation.apart(*id).is_empty());
    if doubtful.is_empty() {
        return;
    }
    let checkpoint = simulation.checkpoint();
    for host in simulation.scheduler.ids() {
        if decisions.is_kept(host) && matches!(simulation.simulated(host).state, State::Leaving(_)) {
            moves.from(host).iter().for_each(|id| simulation.assign(*id, None));
            simulation.set_state(host, State::Closed);
        }
    }
    for (host, id) in doubtful {
        let Some(home) = simulation.placement(id).host else { continue };
        simulation.assign(id, None);
        if !simulation.try_assign(id, home) {
            decisions.removals.retain(|other| *other != host);
            decisions.keep(host, Kept::new(KeepReason::Waiting, "its pods fit only once another node has gone"));
        }
    }
    simulation.rollback(checkpoint);
}

/// Already draining, interrupted, past their TTL, dead, empty, then the lowest score.
fn queue<'a>(
    simulation: &Simulation<'a>,
    pool: usize,
    decisions: &NodeDecisions,
) -> Vec<(NodeId, &'a NodeFacts<'a>, RemoveReason)> {
    let reason =
        |host: NodeId| if let State::Leaving(reason) = simulation.simulated(host).state { Some(reason) } else { None };
    let hosts = simulation.nodes_of(pool).map(|(host, _)| host);
    let hosts = hosts.filter(|host| reason(*host).is_some() && decisions.of(*host).is_none()).collect();
    let entry = |host| Some((host, simulation.node_facts(host)?, reason(host)?));
    let mut queue: Vec<_> =
        in_order_of_removal(simulation, pool, hosts, |host| host).into_iter().filter_map(entry).collect();
    queue.sort_by_key(|(_, node_facts, reason)| (!node_facts.phase.has_our_taint()).then(|| reason.urgency()));
    queue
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
        if let Some((began, period)) = began.zip(options.billing_period).filter(|(_, period)| period.as_secs() > 0) {
            let used = Duration::from_millis((now.since(began).as_millis() % period.as_millis()) as u64);
            let end = now + (period - used);
            if !facts.has_passed(end - (period / 5).min(LONGEST_LAST_STRETCH)) {
                return Some(Kept::new(KeepReason::PaidFor, format!("it is paid for until {end}")));
            }
        }
    }
    outside_windows(facts, pool, node_facts).filter(|_| reason != RemoveReason::Dead)
}
