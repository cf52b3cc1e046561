//! Plans the node edits that make the scheduler follow the plan: steering taints, nominations and missing labels.
//!
//! A new node carries the `starting` taint while it boots. Once the node is Ready, the pods that it was bought for are
//! nominated for it and the taint is lifted. That is done for one node after another, because the scheduler forgets a
//! nomination each time that it fails to place the pod. Only for replicas that prefer to be apart do nodes open together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::{Effect, Labels, Name, Node, NodeEdit, Pod, Taint, keys};

use super::Adjustment;
use super::decisions::{NodeDecision, NodeDecisions};
use super::facts::{NodeFacts, NodePhase, Offering};
use super::scheduling::{NodeId, admits};
use super::simulation::{JOIN_SLACK, PlacementCause, Simulation, State};

/// The `starting` taint is lifted after this long at the latest, in case the taint keeps the node from becoming Ready.
const LONGEST_STARTING_TAINT: Duration = Duration::from_secs(300);
/// A Ready node waits this long at most for the nodes that it should open together with.
const LONGEST_WAIT_FOR_OTHERS: Duration = Duration::from_secs(15);

/// `is_mixed` says that the pending pods have several sizes. With one size, any placement by the scheduler is as good
/// as ours, so no node gets the `starting` taint.
pub fn adjustments(
    simulation: &Simulation<'_>,
    pool: usize,
    decisions: &NodeDecisions,
    soft_tainted: &[NodeId],
    is_mixed: bool,
) -> Vec<Adjustment> {
    let steers = is_mixed && simulation.facts.pools[pool].config.scale_up.steer;
    // The plan no longer shows where the pods that have just been evicted, from any pool, were meant to land.
    let is_rescheduling =
        (0..simulation.facts.pools.len()).any(|pool| simulation.facts.in_flight.any_rescheduling(pool));
    let for_spread = if steers { nodes_for_a_first_spread(simulation, pool) } else { Vec::new() };
    let has_booted =
        |node_id: &NodeId| simulation.node_facts(*node_id).is_some_and(|it| it.has_booted(simulation.facts));
    let awaits_others = !for_spread.iter().all(has_booted);
    let mut adjustments = Vec::new();
    for (node_id, node_facts) in simulation.nodes_of(pool) {
        let is_chosen = matches!(simulation.simulated(node_id).state, State::Leaving(_))
            && node_facts.phase == NodePhase::Ready
            || decisions.finishing.contains(&node_id);
        let is_emptying = decisions.emptying.contains_key(&node_id)
            && !awaits_evicted_pods(simulation, node_id, decisions)
            && (!is_rescheduling || node_facts.node.taint(keys::EMPTYING).is_some());
        let (is_soft_tainted, is_closed) =
            (soft_tainted.binary_search(&node_id).is_ok(), decisions.closed.contains(&node_id));
        let is_marked = is_chosen || is_emptying || is_soft_tainted || is_closed;
        if node_facts.is_steady && !is_marked && !lacks_catalogue_labels(simulation, node_facts) {
            continue;
        }
        let mut edit = NodeEdit::default();
        let mut want = |key: &str, effect: Effect, wanted: bool| match (wanted, node_facts.node.taint(key)) {
            (true, None) => edit.add_taints.push(Taint::new(key, "", effect)),
            (false, Some(_)) => edit.remove_taints.push(key.into()),
            _ => {}
        };
        // A node whose drain begins with this plan gets the drain's taint instead.
        if !(is_chosen && matches!(decisions.of(node_id), Some(NodeDecision::Remove { waits: false, .. }))) {
            want(keys::CANDIDATE, Effect::PreferNoSchedule, is_chosen);
            want(keys::EMPTYING, Effect::PreferNoSchedule, is_emptying);
        }
        want(keys::PROMISED, Effect::PreferNoSchedule, is_soft_tainted);
        want(keys::FINISHING, Effect::NoSchedule, is_closed);
        let wants_starting_taint = steers
            && (needs_starting_taint(simulation, node_id, node_facts)
                || awaits_others && may_wait_for_others(simulation, node_facts));
        want(keys::STARTING, Effect::NoSchedule, wants_starting_taint);

        let is_opened =
            steers && !wants_starting_taint && node_facts.node.taint(keys::STARTING).is_some() && node_facts.node.ready;
        // The scheduler never clears the nomination of a pod that may not preempt, so a wrong one would hold the room.
        let nominees = || awaited_pods(simulation, node_id).filter(|pod| !pod.spec.never_preempts).map(Pod::reference);
        let nominate = if is_opened { nominees().collect() } else { Vec::new() };
        label_newcomer(simulation, node_facts, &mut edit);
        if !edit.is_empty() {
            let is_joint = is_opened && !for_spread.is_empty();
            adjustments.push(Adjustment { node: node_facts.node.reference(), nominate, edit, is_joint });
        }
    }
    // A `starting` taint must be written before its node becomes Ready, so edits that first nominate pods go last.
    adjustments.sort_by_key(|adjustment| !adjustment.is_plain());
    adjustments
}

/// The coming nodes over which the plan spreads a workload that prefers that and has no Ready pod yet. If one node
/// opened ahead of these, all the workload's pods would go into whatever room it had to spare, and stay there.
fn nodes_for_a_first_spread(simulation: &Simulation<'_>, pool: usize) -> Vec<NodeId> {
    let mut by_workload: BTreeMap<usize, BTreeSet<NodeId>> = BTreeMap::new();
    for (_, placement) in simulation.placements().filter(|(_, it)| !it.spec.prefers_apart.is_empty()) {
        if let (PlacementCause::Pending(pod), Some(node_id)) = (&placement.cause, placement.node_id)
            && simulation.simulated(node_id).pool == Some(pool)
            && !simulation.is_ready(node_id)
            && let Some((at, _)) = simulation.facts.workloads().of(pod).filter(|(_, workload)| workload.ready == 0)
        {
            by_workload.entry(at).or_default().insert(node_id);
        }
    }
    by_workload.into_values().filter(|nodes| nodes.len() > 1).flatten().collect()
}

fn may_wait_for_others(simulation: &Simulation<'_>, node_facts: &NodeFacts<'_>) -> bool {
    let node = node_facts.node;
    node.taint(keys::STARTING).is_some()
        && node.ready
        && !would_stall_a_daemon(simulation, node_facts)
        && node.ready_changed.is_some_and(|since| !simulation.facts.has_passed(since + LONGEST_WAIT_FOR_OTHERS))
}

/// A soft taint would send such pods elsewhere, into room that the plan has set aside for others.
fn awaits_evicted_pods(simulation: &Simulation<'_>, node_id: NodeId, decisions: &NodeDecisions) -> bool {
    let is_evicted = |from: NodeId| matches!(decisions.of(from), Some(NodeDecision::Remove { waits: false, .. }));
    simulation
        .placements_on(node_id)
        .any(|it| matches!(it.cause, PlacementCause::Moving { from, .. } if is_evicted(from)))
}

fn awaited_pods<'s>(simulation: &'s Simulation<'_>, node_id: NodeId) -> impl Iterator<Item = &'s Pod> {
    simulation
        .placements_on(node_id)
        .filter_map(|it| if let PlacementCause::Pending(pod) = it.cause { Some(pod) } else { None })
}

fn needs_starting_taint(simulation: &Simulation<'_>, node_id: NodeId, node_facts: &NodeFacts<'_>) -> bool {
    let facts = simulation.facts;
    node_facts.phase == NodePhase::Starting
        && node_facts.is_burst
        && !node_facts.has_booted(facts)
        && awaited_pods(simulation, node_id).next().is_some()
        && node_facts.node.created.is_some_and(|created| !facts.has_passed(created + LONGEST_STARTING_TAINT))
        && !would_stall_a_daemon(simulation, node_facts)
}

/// Whether the `starting` taint would keep a DaemonSet pod off the node. A DaemonSet that tolerates an unready node,
/// such as the network plugin, may be what the node needs to become Ready.
fn would_stall_a_daemon(simulation: &Simulation<'_>, node_facts: &NodeFacts<'_>) -> bool {
    let mut untainted = Node::clone(node_facts.node);
    untainted.taints.retain(|taint| taint.key != keys::STARTING);
    let mut tainted = untainted.clone();
    tainted.taints.push(Taint::new(keys::STARTING, "", Effect::NoSchedule));
    simulation.facts.daemons.missing_from(&untainted, node_facts.pods).any(|daemon| admits(daemon, &tainted).is_err())
}

/// A node may join while the daemon is down. However old that node is by now, pods select on its offering's labels.
fn lacks_catalogue_labels(simulation: &Simulation<'_>, node_facts: &NodeFacts<'_>) -> bool {
    node_facts.machine.is_some_and(|machine| machine.offering.is_some())
        && (simulation.facts.offerings.of_node(node_facts))
            .is_some_and(|it| it.identity().iter().any(|(key, _)| !node_facts.node.labels.contains(key)))
}

/// Adds the labels and the TTL annotation that a young node of a group joined without. Existing values stay.
fn label_newcomer(simulation: &Simulation<'_>, node_facts: &NodeFacts<'_>, edit: &mut NodeEdit) {
    let (facts, node) = (simulation.facts, node_facts.node);
    let Some(group) = node_facts.group.filter(|_| node_facts.machine.is_some() && node_facts.is_burst) else { return };
    let group = &facts.groups[group];
    let end = node.created.zip(group.config.ttl).filter(|_| node.ttl().is_none()).map(|(created, ttl)| created + ttl);
    // A provider that only sets a target size cannot label its nodes, so we set `worker-type`. Nodes of such a group
    // that were Ready before our first plan do not get that label.
    let last_look = facts.input.memory.hints.planned;
    let wants_type = || {
        node_facts.phase == NodePhase::Starting
            || last_look.is_some_and(|planned| node.created >= Some(planned - JOIN_SLACK))
            || group.listing().is_none_or(|listing| listing.target.is_none())
    };
    let is_missing = |key: &Name| !node.labels.contains(key) && (key != keys::WORKER_TYPE || wants_type());
    let identity = facts.offerings.of_node(node_facts).map(Offering::identity);
    let missing = || identity.into_iter().flat_map(Labels::iter).filter(|(key, _)| is_missing(key));
    let is_young = node_facts.is_young_and(facts, || end.is_some() || missing().next().is_some());
    if is_young || lacks_catalogue_labels(simulation, node_facts) {
        edit.labels.extend(missing().map(|(key, value)| (key.clone(), Some(value.clone()))));
    }
    if is_young {
        edit.annotations.extend(end.map(|end| (keys::WORKER_TTL.into(), Some(end.to_string().into()))));
    }
}
