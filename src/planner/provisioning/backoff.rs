//! Stops buying for a workload when the machines bought for it do not help.
//!
//! Our model of the scheduler may be wrong, and so may a group's template. Either way a machine joins and the pod still
//! fits nowhere, so a purchase is judged by that outcome, whatever the cause. After one failure a workload gets one
//! machine at a time. After two it gets none for a back-off period, which each further failure lengthens. The count is
//! reset when one of the workload's pods runs on a new node.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::time::Duration;

use ebbtide_model::{Brake, BrakeKind, Labels, Name, Pod, PodSpec, SharedSpec, SpecId, Time, doubled};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::facts::{ClusterFacts, NodeFacts, NodePhase};
use crate::memory::PurchaseAttempt;
use crate::scheduling::{FitError, NodeId};
use crate::simulation::{Origin, Placement, PlacementCause, PlacementId, Simulation, State};
use crate::{Unplaced, UnplacedReason};

/// The back-off begins after this many failed purchases.
const MOST_FAILURES: u32 = 2;
/// A purchase has not failed just because other pods filled the new node first. Once that has happened this many times
/// it counts as a failure, since something may be putting a pod on every node that joins.
const MOST_CROWDED_OUT: u32 = 3;
/// The first back-off, as a multiple of `startup_timeout`. Each later one is four times as long.
const FIRST_BACKOFF: u32 = 4;
/// Failures are also remembered this long once no pod is pending, since a CronJob comes back with the same pods.
const LONGEST_BACKOFF: Duration = Duration::from_hours(24);
/// Limits the workloads tracked for each pool, to keep the stored state small. Others are tracked as entries clear.
const MOST_TRACKED: usize = 300;
/// A back-off that begins in the middle of a pass shows as a brake only in the next pass, which is requested this soon.
const SHOW_BACKOFF_AFTER: Duration = Duration::from_secs(1);

/// The names under which attempts are stored.
#[derive(Default)]
struct Workloads(FxHashMap<SpecId, Name>);

impl Workloads {
    /// Jobs and bare pods get a new name each time, so those with the same scheduling requirements count as one
    /// workload.
    fn of(&mut self, spec: &SharedSpec) -> Name {
        let name = || match spec.owner.as_ref().filter(|_| !spec.runs_to_completion) {
            Some(owner) => format!("{}/{}/{}", spec.namespace, owner.kind, owner.name),
            None => {
                let (labels, annotations) = (Labels::default(), Labels::default());
                let shape = PodSpec {
                    labels,
                    annotations,
                    owner: None,
                    gang: None,
                    local_volumes: Vec::new(),
                    ..PodSpec::clone(spec)
                };
                format!("{}/Pod/{:x}", spec.namespace, FxBuildHasher.hash_one(shape))
            }
        };
        self.0.entry(spec.id()).or_insert_with(|| name().into()).clone()
    }

    /// A pending pod is placed with a spec of the planner's own making, which its workload must not depend on.
    fn of_placed(&mut self, placement: &Placement<'_>) -> Name {
        self.of(if let PlacementCause::Pending(pod) = placement.cause { &pod.spec } else { &placement.spec })
    }
}

/// Loads the attempts that have not helped yet into the simulation. Takes the pods of workloads in back-off out of
/// `waiting`, and returns them with a brake for each workload.
pub fn recall<'a>(
    simulation: &mut Simulation<'a>,
    waiting: &mut Vec<&'a Pod>,
) -> (Vec<(&'a Pod, Unplaced)>, Vec<Brake>) {
    let facts = simulation.facts;
    let (mut refused, mut brakes) = (Vec::new(), Vec::new());
    if facts.pools.iter().all(|pool| pool.timers.attempts.is_empty()) {
        return (refused, brakes);
    }
    let mut workloads = Workloads::default();
    let mut counts: BTreeMap<Name, u32> = BTreeMap::new();
    waiting.iter().for_each(|pod| *counts.entry(workloads.of(&pod.spec)).or_default() += 1);
    for (at, pool) in facts.pools.iter().enumerate().filter(|(_, pool)| !pool.timers.attempts.is_empty()) {
        let definition = definition(facts, at);
        let mut attempts = pool.timers.attempts.clone();
        attempts.retain(|workload, attempt| {
            let waiting = counts.get(workload).copied().unwrap_or(0);
            attempt.definition.is_none_or(|own| own == definition)
                && !has_helped(simulation, at, (workload, attempt), waiting, &mut workloads)
        });
        for (workload, attempt) in &attempts {
            let Some(until) = attempt.held_until.filter(|until| !facts.has_passed(*until)) else { continue };
            let pods: Vec<_> = waiting.extract_if(.., |pod| workloads.of(&pod.spec) == *workload).collect();
            let Some(first) = pods.first() else { continue };
            let detail = format!("{}; the next is tried at {until}", did_not_help(first));
            for pod in pods {
                let (reason, pool) = (UnplacedReason::PurchasesDidNotHelp, Some(pool.config.name.clone()));
                refused.push((pod, Unplaced { pod: pod.key(), reason, detail: detail.clone(), pool }));
            }
            let brake = Brake::on_pool(BrakeKind::FutilePurchases, &pool.config.name, detail);
            brakes.push(Brake { until: Some(until), ..brake });
        }
        simulation.attempts[at] = attempts;
    }
    (refused, brakes)
}

fn did_not_help(pod: &Pod) -> String {
    let (kind, name) = pod.spec.owner.as_ref().map_or(("Pod", &pod.name), |owner| (&owner.kind, &owner.name));
    format!("machines bought for {}/{kind}/{name} did not help it", pod.spec.namespace)
}

fn definition(facts: &ClusterFacts<'_>, pool: usize) -> u64 {
    let groups = facts.pools[pool].config.groups.iter().map(|group| (&group.name, group.id(), group.promised()));
    let definition = FxBuildHasher.hash_one(groups.collect::<Vec<_>>());
    let requirements = facts.pools[pool].config.groups.iter().filter_map(|group| group.requirements.as_ref());
    requirements.fold(definition, |definition, requirements| FxBuildHasher.hash_one((definition, requirements)))
}

fn has_helped(
    simulation: &Simulation<'_>,
    pool: usize,
    (workload, attempt): (&Name, &PurchaseAttempt),
    waiting: u32,
    workloads: &mut Workloads,
) -> bool {
    let mut is_its = |pod: &Pod| workloads.of(&pod.spec) == *workload;
    if joined_since(simulation, pool, attempt.newest_node)
        .any(|(_, node_facts)| node_facts.pods.iter().any(&mut is_its))
    {
        return true;
    }
    // After a failure, it is not enough that fewer pods wait: they may have been deleted.
    let mut started = simulation.facts.nodes.iter().flat_map(|node_facts| node_facts.pods);
    waiting < attempt.waiting
        && (attempt.failures == 0
            || started.any(|pod| pod.started.is_none_or(|at| at >= attempt.bought) && is_its(pod)))
}

fn joined_since<'a>(
    simulation: &Simulation<'a>,
    pool: usize,
    time: Time,
) -> impl Iterator<Item = (NodeId, &'a NodeFacts<'a>)> + use<'a> {
    simulation.nodes_of(pool).filter(move |(_, it)| it.phase == NodePhase::Ready && it.node.created > Some(time))
}

fn newest_node(simulation: &Simulation<'_>, pool: usize) -> Time {
    simulation.nodes_of(pool).filter_map(|(_, node_facts)| node_facts.node.created).max().unwrap_or_default()
}

/// Judges the last purchase for each workload in `wanted`, and returns the placements that machines may be bought for.
pub fn worth_buying_for(
    simulation: &mut Simulation<'_>,
    pool: usize,
    wanted: &[PlacementId],
    is_for_all_or_none: bool,
) -> Vec<PlacementId> {
    if simulation.attempts[pool].is_empty() {
        return wanted.to_vec();
    }
    let mut workloads = Workloads::default();
    let mut by_workload: BTreeMap<Name, Vec<PlacementId>> = BTreeMap::new();
    wanted
        .iter()
        .for_each(|id| by_workload.entry(workloads.of_placed(simulation.placement(*id))).or_default().push(*id));
    let mut refused = BTreeSet::new();
    for (workload, ids) in by_workload {
        let Some(mut attempt) = simulation.attempts[pool].remove(&workload) else { continue };
        judge(simulation, pool, (&workload, &mut attempt), &ids, &mut workloads);
        let is_free = attempt.held_until.is_none_or(|until| simulation.facts.has_passed(until));
        if attempt.failures > 0 && !(is_for_all_or_none && is_free) {
            let mut coming = simulation
                .placements()
                .filter(|(_, it)| it.node_id.is_some_and(|node_id| !simulation.is_ready(node_id)));
            let may_try = is_free && !coming.any(|(_, placement)| workloads.of_placed(placement) == workload);
            refused.extend(ids.into_iter().skip(may_try.into()));
        }
        simulation.attempts[pool].insert(workload, attempt);
    }
    wanted.iter().copied().filter(|id| !refused.contains(id)).collect()
}

fn judge(
    simulation: &mut Simulation<'_>,
    pool: usize,
    (workload, attempt): (&Name, &mut PurchaseAttempt),
    without_node: &[PlacementId],
    workloads: &mut Workloads,
) {
    let facts = simulation.facts;
    // A node of another group was bought for other pods, and says nothing against this purchase.
    let was_bought = |node_facts: &NodeFacts<'_>| {
        node_facts.group.is_some_and(|it| attempt.groups.contains(&facts.groups[it].key.group))
    };
    let is_new = |node_facts: &NodeFacts<'_>| {
        matches!(node_facts.phase, NodePhase::Ready | NodePhase::Starting)
            && node_facts.node.created > Some(attempt.newest_node)
    };
    let joined: Vec<_> =
        simulation.nodes_of(pool).filter(|(_, node_facts)| is_new(node_facts) && was_bought(node_facts)).collect();
    let is_its = |placement: &Placement<'_>| workloads.of_placed(placement) == *workload;
    if joined.is_empty() || joined.iter().flat_map(|(node_id, _)| simulation.placements_on(*node_id)).any(is_its) {
        return;
    }
    let mut specs: Vec<SharedSpec> = without_node.iter().map(|id| simulation.placement(*id).spec.clone()).collect();
    specs.dedup_by_key(|spec| spec.id());
    let healthy = joined.iter().filter(|(node_id, _)| facts.health.sickness(node_id.index()).is_none());
    let would_have_done = healthy.filter(|(node_id, node_facts)| {
        let room = node_facts.node.allocatable.less(&simulation.overhead(*node_id));
        let is_starting = node_facts.phase == NodePhase::Starting;
        specs.iter().filter(|spec| is_starting || spec.requests.fits_in(&room)).any(|spec| {
            let prefiltered = simulation.scheduler.pre_filter(spec);
            simulation
                .scheduler
                .fit_errors(&prefiltered, *node_id)
                .iter()
                .all(|fit_error| matches!(fit_error, FitError::Resource { .. }))
        })
    });
    // A Node shows its zone and labels long before it is Ready. If those rule the pods out, the purchase fails at once,
    // since waiting would let one machine after another be bought. Resources are judged only once the node is Ready.
    let phases: Vec<NodePhase> = would_have_done.map(|(_, node_facts)| node_facts.phase).collect();
    if phases.contains(&NodePhase::Starting) && !phases.contains(&NodePhase::Ready) {
        return;
    }
    let any_would_have_done = !phases.is_empty();
    // Headroom is meant to be used by other pods, so only a pending pod can be crowded out.
    let is_waiting =
        without_node.iter().any(|id| matches!(simulation.placement(*id).cause, PlacementCause::Pending(_)));
    attempt.crowded_out += u32::from(any_would_have_done && is_waiting);
    let has_failed = !any_would_have_done || is_waiting && attempt.crowded_out >= MOST_CROWDED_OUT;
    conclude(facts, pool, attempt, attempt.failures.saturating_add(has_failed.into()));
}

/// Records the result of one purchase and starts any back-off. Other nodes of that purchase are not judged again.
fn conclude(facts: &ClusterFacts<'_>, pool: usize, attempt: &mut PurchaseAttempt, failures: u32) {
    let now = facts.input.now;
    if let Some(earlier_backoffs) = failures.checked_sub(MOST_FAILURES).filter(|_| failures > attempt.failures) {
        let first = facts.pools[pool].config.startup_timeout.saturating_mul(FIRST_BACKOFF);
        attempt.held_until = Some(now + doubled(first, earlier_backoffs.saturating_mul(2)).min(LONGEST_BACKOFF));
        facts.wake_at(now + SHOW_BACKOFF_AFTER);
    }
    (attempt.failures, attempt.bought) = (failures, now);
    attempt.groups.clear();
}

/// The pool and the message for a pending pod that gets no machine because earlier purchases failed.
pub fn why_refused(simulation: &Simulation<'_>, pod: &Pod) -> Option<(usize, String)> {
    let has_failed = |attempt: &PurchaseAttempt| attempt.failures > 0;
    let failing = simulation.attempts.iter().enumerate().filter(|(_, attempts)| attempts.values().any(has_failed));
    let mut own = failing.filter(|(_, it)| it.get(&Workloads::default().of(&pod.spec)).is_some_and(has_failed));
    own.next().map(|(pool, _)| (pool, format!("{}, so it gets one at a time", did_not_help(pod))))
}

/// The state of one workload's pods in the finished plan.
#[derive(Default)]
struct Situation {
    waiting: u32,
    /// Some pod is placed on a node that is not Ready yet.
    awaits_a_machine: bool,
    /// The pods run only once all have a node.
    is_gang: bool,
    /// Such pods cannot all have a node, so the nodes that came for them go unused.
    is_given_up: bool,
    /// The Ready nodes that pending pods, or headroom, are placed on.
    ready_targets: Vec<NodeId>,
    /// The groups that this plan buys from for the workload.
    bought_from: BTreeSet<Name>,
}

/// The pool's attempts to store for the next pass. `is_ordered` says whether a new node is in this plan's `add`.
pub fn remember_attempts(
    simulation: &Simulation<'_>,
    refused: &[(&Pod, Unplaced)],
    pool: usize,
    is_ordered: impl Fn(NodeId) -> bool,
) -> BTreeMap<Name, PurchaseAttempt> {
    let (facts, mut attempts) = (simulation.facts, simulation.attempts[pool].clone());
    if attempts.is_empty() && simulation.pool_totals[pool].bought == 0 {
        return attempts;
    }
    let (now, timeout) = (facts.input.now, facts.pools[pool].config.startup_timeout);
    let (mut situations, newest) = (situations(simulation, refused, pool, is_ordered), newest_node(simulation, pool));
    attempts.retain(|workload, attempt| {
        let situation = situations.remove(workload).unwrap_or_default();
        let targets = situation.ready_targets.iter().filter_map(|node_id| simulation.node_facts(*node_id));
        let mut new_targets =
            targets.filter(|node_facts| node_facts.node.created > Some(attempt.newest_node)).peekable();
        let is_incomplete = situation.is_gang && situation.awaits_a_machine;
        if situation.waiting == 0 && !is_incomplete && new_targets.peek().is_some() {
            return false;
        }
        // The pods seem to fit, and yet the scheduler has refused them for as long as a machine may take to start.
        let is_long_ready = |node_facts: &NodeFacts<'_>| {
            node_facts
                .node
                .ready_changed
                .max(node_facts.node.created)
                .is_some_and(|since| facts.has_passed(since + timeout))
                && facts.has_passed(attempt.bought + timeout + timeout)
        };
        if !attempt.groups.is_empty() && !is_incomplete && new_targets.any(is_long_ready) {
            conclude(facts, pool, attempt, attempt.failures.saturating_add(1).max(MOST_FAILURES));
        }
        // In a partial stock-out, each try would pay for all but the last machine again.
        if !attempt.groups.is_empty() && situation.is_given_up && !situation.is_gang && newest > attempt.newest_node {
            conclude(facts, pool, attempt, attempt.failures.saturating_add(1));
        }
        let is_open = situation.waiting > 0 || situation.awaits_a_machine || situation.is_given_up;
        note(attempt, situation, now, newest);
        is_open
            || attempt.failures > 0
                && now < attempt.bought.max(attempt.held_until.unwrap_or_default()) + LONGEST_BACKOFF
    });
    let fresh = situations.into_iter().filter(|(_, situation)| !situation.bought_from.is_empty());
    for (workload, situation) in fresh.take(MOST_TRACKED.saturating_sub(attempts.len())) {
        let attempt = attempts.entry(workload).or_default();
        attempt.definition = Some(definition(facts, pool));
        note(attempt, situation, now, newest);
    }
    attempts
}

fn note(attempt: &mut PurchaseAttempt, situation: Situation, now: Time, newest_node: Time) {
    if attempt.groups.is_empty() && !situation.bought_from.is_empty() {
        (attempt.bought, attempt.newest_node) = (now, newest_node);
    }
    // A Node with a creation time in the future must not, once it is gone, keep later Nodes from counting as new.
    attempt.newest_node = attempt.newest_node.min(newest_node);
    attempt.groups.extend(situation.bought_from);
    // With no pod pending the last count is kept, so that `has_helped` can still see it drop when a pod starts later.
    if situation.waiting > 0 {
        attempt.waiting = situation.waiting;
    }
}

fn situations(
    simulation: &Simulation<'_>,
    refused: &[(&Pod, Unplaced)],
    pool: usize,
    is_ordered: impl Fn(NodeId) -> bool,
) -> BTreeMap<Name, Situation> {
    let mut workloads = Workloads::default();
    let mut situations: BTreeMap<Name, Situation> = BTreeMap::new();
    for (pod, _) in refused {
        situations.entry(workloads.of(&pod.spec)).or_default().waiting += 1;
    }
    for spec in &simulation.given_up {
        situations.entry(workloads.of(spec)).or_default().is_given_up = true;
    }
    let is_for_a_saving =
        |from: NodeId| matches!(simulation.simulated(from).state, State::Leaving(it) if it.is_for_lack_of_use());
    for (_, placement) in simulation.placements() {
        // Consolidation has its own limit on fruitless purchases.
        if matches!(placement.cause, PlacementCause::Moving { from, .. } if is_for_a_saving(from)) {
            continue;
        }
        let situation = situations.entry(workloads.of_placed(placement)).or_default();
        situation.waiting += u32::from(matches!(placement.cause, PlacementCause::Pending(_)));
        situation.is_gang |= placement.spec.gang.is_some() || matches!(placement.cause, PlacementCause::Requested(..));
        let Some(node_id) = placement.node_id else { continue };
        let simulated = simulation.simulated(node_id);
        if !simulation.is_ready(node_id) {
            situation.awaits_a_machine = true;
        } else if !matches!(placement.cause, PlacementCause::Moving { .. } | PlacementCause::Nominated) {
            situation.ready_targets.push(node_id);
        }
        if simulated.pool == Some(pool) && matches!(simulated.origin, Origin::New(_)) && is_ordered(node_id) {
            situation.bought_from.extend(simulated.group.map(|group| simulation.facts.groups[group].key.group.clone()));
        }
    }
    situations
}
