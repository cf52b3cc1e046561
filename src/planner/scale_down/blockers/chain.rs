//! Every blocker, in the order in which they are asked. Users are told of the first that keeps a node.
//!
//! To add a blocker, write its function here, add a row to [`CHAIN`], and give it a [`KeepReason`]. The compiler then
//! asks for the advice that `explain` gives.

use ebbtide_model::config::Mode;
use ebbtide_model::{Brake, BrakeKind, Node, Pod, keys};

use super::architectures::Forecast;
use super::{Blockers, Subject, shared_claims};
use crate::decisions::Kept;
use crate::facts::{ClusterFacts, Extent, LoneMove, NodeFacts, NodePhase, Partition};
use crate::provisioning::LimitExceeded;
use crate::scale_down::{disruption_budgets, reschedule};
use crate::simulation::{Simulation, State};
use crate::{KeepReason, RemoveReason};

/// While no node of their zone, group or host is Ready, silent nodes are kept for this many times
/// `scale_down.partition_timeout`: a day by default, which is longer than most outages of a zone.
const CUT_OFF_WAITS: u32 = 12;

/// How far the removal of a node has progressed.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    NotBegun,
    /// The node gets or keeps the `finishing` taint, and its drain has not begun.
    Waiting,
    Draining,
    /// The provider is deleting the machine, so nothing can keep the node.
    Deleting,
}

/// The kinds of removal, as bits.
const SAVING: u8 = 1;
/// The node's TTL has passed, or its machine is at risk.
const EXPIRY: u8 = 2;
/// A migration, a repair, drift or `max_uptime`.
const ROLLOUT: u8 = 4;
const DEAD: u8 = 8;
/// The machine is interrupted and goes whatever we do, or a person asked for the removal.
const FORCED: u8 = 16;
/// The removals in which ebbtide chooses to evict pods.
const EVICTING: u8 = SAVING | EXPIRY | ROLLOUT;
const ALL: u8 = EVICTING | DEAD | FORCED;

/// The stages at which a blocker is asked. A lasting blocker also cancels or pauses a drain that has begun.
const LASTING: &[Stage] = &[Stage::NotBegun, Stage::Waiting, Stage::Draining];
const BEFORE: &[Stage] = &[Stage::NotBegun];
const DURING: &[Stage] = &[Stage::Draining];

pub static CHAIN: &[Blocker] = &[
    Blocker { check: ownership, blocks: ALL, stages: LASTING },
    Blocker { check: phase, blocks: SAVING | ROLLOUT, stages: BEFORE },
    Blocker { check: cordoned_meanwhile, blocks: SAVING | ROLLOUT, stages: DURING },
    Blocker { check: partition, blocks: DEAD, stages: LASTING },
    Blocker { check: pins, blocks: EVICTING | DEAD, stages: LASTING },
    Blocker { check: local_volume, blocks: EVICTING | DEAD, stages: LASTING },
    Blocker { check: unsafe_pods, blocks: EVICTING, stages: LASTING },
    Blocker { check: unmodelled_claim, blocks: EVICTING, stages: LASTING },
    Blocker { check: overlapping_pdbs, blocks: EVICTING, stages: LASTING },
    Blocker { check: unfinished_pods, blocks: EVICTING, stages: LASTING },
    Blocker { check: gang, blocks: SAVING, stages: LASTING },
    Blocker { check: shared_claim, blocks: EVICTING, stages: LASTING },
    Blocker { check: lone_replica, blocks: EVICTING, stages: LASTING },
    Blocker { check: pdb_against_a_surge, blocks: EVICTING, stages: LASTING },
    Blocker { check: exhausted_pdb, blocks: EVICTING, stages: BEFORE },
    Blocker { check: brake, blocks: ALL, stages: LASTING },
    Blocker { check: no_longer_due, blocks: ROLLOUT, stages: DURING },
    Blocker { check: migration_in_progress, blocks: SAVING, stages: BEFORE },
    Blocker { check: commitment, blocks: SAVING, stages: BEFORE },
    Blocker { check: pool_options, blocks: SAVING, stages: BEFORE },
    Blocker { check: awaited_by_a_pod, blocks: ALL, stages: BEFORE },
    Blocker { check: cooldown, blocks: SAVING, stages: BEFORE },
    Blocker { check: pods_rescheduling, blocks: SAVING, stages: BEFORE },
    Blocker { check: setpoint, blocks: SAVING, stages: BEFORE },
    Blocker { check: last_replica, blocks: EVICTING, stages: BEFORE },
    // For a saving the windows are checked only at admission, so that `scale_down.after` can run while they are closed.
    Blocker { check: windows, blocks: EXPIRY | ROLLOUT, stages: BEFORE },
    Blocker { check: closed_disruption_budget, blocks: ROLLOUT, stages: BEFORE },
    Blocker { check: architecture, blocks: EVICTING, stages: BEFORE },
];

pub struct Blocker {
    pub(super) check: for<'a> fn(&mut Blockers<'_, 'a>, &mut Simulation<'a>, Subject<'a>) -> Option<Kept>,
    blocks: u8,
    stages: &'static [Stage],
}

impl Blocker {
    pub fn applies(&self, reason: RemoveReason, stage: Stage) -> bool {
        let kind = match reason {
            RemoveReason::Underused | RemoveReason::Replaced => SAVING,
            RemoveReason::TtlExpired | RemoveReason::AtRisk => EXPIRY,
            RemoveReason::Migration | RemoveReason::MaxUptime | RemoveReason::Drifted => ROLLOUT,
            RemoveReason::Sick | RemoveReason::DaemonShutOut => ROLLOUT,
            RemoveReason::Dead => DEAD,
            RemoveReason::Interrupted | RemoveReason::Requested => FORCED,
        };
        self.blocks & kind != 0 && self.stages.contains(&stage)
    }
}

fn ownership<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let (reason, detail) = if !node.is_burst {
        (KeepReason::Permanent, why_permanent(node.node))
    } else if node.group.is_none() {
        (KeepReason::NotOurs, "no group of the pool has its machine")
    } else if !node.in_selector && node.phase != NodePhase::Starting {
        (KeepReason::OutsideSelector, "its labels do not put it in this pool")
    } else if blockers.facts.pools[blockers.pool].config.mode == Mode::GrowOnly {
        (KeepReason::GrowOnly, "the pool only grows")
    } else {
        return None;
    };
    Some(Kept::new(reason, detail))
}

fn why_permanent(node: &Node) -> &'static str {
    if node.is_control_plane() {
        "it is a control-plane node"
    } else if node.is_always_permanent() {
        "it is labelled worker-type=permanent"
    } else {
        "it belongs to no group"
    }
}

fn phase<'a>(_: &mut Blockers<'_, 'a>, _: &mut Simulation<'a>, Subject { node, .. }: Subject<'a>) -> Option<Kept> {
    let (reason, detail) = match node.phase {
        NodePhase::Starting => (KeepReason::Starting, "it is not yet a usable node"),
        NodePhase::Cordoned => (KeepReason::Cordoned, "someone else cordoned it"),
        NodePhase::Unready => (KeepReason::Unready, "it is unready, and may yet recover"),
        NodePhase::LeavingElsewhere => (KeepReason::LeavingElsewhere, "someone else is removing it"),
        _ => return None,
    };
    Some(Kept::new(reason, detail))
}

fn cordoned_meanwhile<'a>(
    _: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    node.node.cordoned.then(|| Kept::new(KeepReason::Cordoned, "someone else cordoned it"))
}

/// Keeps a dead node that may only be cut off by a network partition. If its whole domain is unreachable the wait is
/// much longer, unless pods are pending at a limit that the node counts towards.
fn partition<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    // A drain that began because the node was dead has passed this check already. A node that became unready in the
    // middle of another drain has not, and still has its pods.
    if node.phase.has_our_taint() && node.node.annotations.has(keys::DRAIN_REASON, RemoveReason::Dead.into()) {
        return None;
    }
    let Partition { since, place, extent, healing } = blockers.facts.partitions.of(node)?;
    let options = &blockers.facts.pools[blockers.pool].config.scale_down;
    let longest = *since + options.surely_dead_after().saturating_mul(CUT_OFF_WAITS);
    let end = match extent {
        Extent::Alone => *since,
        Extent::WholePlace if !blockers.is_in_the_way(node) => longest,
        Extent::Several | Extent::WholePlace => *since + options.surely_dead_after(),
    };
    let end = healing.map_or(end, |healing| end.max((healing + options.dead_after).min(longest)));
    let detail = || format!("it may only be cut off, like other nodes of {place}, and is kept until {end}");
    (!blockers.facts.has_passed(end)).then(|| Kept::new(KeepReason::Partition, detail()))
}

fn pins<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let has_annotated_pods = node.totals.any_annotations;
    if node.is_steady && !has_annotated_pods {
        return None;
    }
    let pods = if has_annotated_pods { node.pods } else { &[] };
    blockers.pods.explicit(node.node, pods, &mut |end| blockers.facts.wake_at(end))
}

fn local_volume<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let volume = blockers.facts.local_volumes.on_node(node)?;
    Some(Kept::new(KeepReason::LocalVolume, format!("it has the only copy of the bound volume {volume}")))
}

fn unsafe_pods<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    ask_of_unusual_pods(node, node.totals.may_block_eviction, |pods| blockers.pods.implicit(pods))
}

fn unmodelled_claim<'a>(
    _: &mut Blockers<'_, 'a>,
    simulation: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let any_unmodelled = node.totals.claimants.iter().any(|spec| simulation.scheduler.unmodelled_claim(spec).is_some());
    let pods = node.pods.iter().take_while(|_| any_unmodelled);
    pods.filter(|pod| pod.must_leave() && !pod.terminating).find_map(|pod| {
        let what = simulation.scheduler.unmodelled_claim(&pod.spec)?;
        Some(Kept::new(KeepReason::NotModelled, format!("{} {what}", pod.key())))
    })
}

fn unfinished_pods<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, as_if_finished, .. }: Subject<'a>,
) -> Option<Kept> {
    let any_may_finish = node.totals.any_annotations || node.totals.any_runs_to_completion;
    (!as_if_finished).then(|| ask_of_unusual_pods(node, any_may_finish, |pods| blockers.pods.finishing(pods))).flatten()
}

/// Skips the walk over the pods if the node's totals show only ordinary pods, as on most nodes. Debug builds check the
/// shortcut.
fn ask_of_unusual_pods(node: &NodeFacts<'_>, any_unusual: bool, ask: impl Fn(&[Pod]) -> Option<Kept>) -> Option<Kept> {
    if any_unusual {
        return ask(node.pods);
    }
    debug_assert_eq!(ask(node.pods), None, "the node's `Totals` have to allow for this blocker");
    None
}

/// A gang that loses one member usually has to start again, whatever that member says of itself.
fn gang<'a>(blockers: &mut Blockers<'_, 'a>, _: &mut Simulation<'a>, subject: Subject<'a>) -> Option<Kept> {
    let facts = blockers.facts;
    if !subject.node.totals.any_gang || facts.pools[blockers.pool].config.drain.passive {
        return None;
    }
    let has_finished = |pod: &Pod| subject.as_if_finished && blockers.pods.is_finishing(&pod.spec);
    let mut members = subject.node.pods.iter().filter(|pod| pod.must_leave() && !pod.terminating && !has_finished(pod));
    let (pod, gang) = members.find_map(|pod| Some((pod, facts.gangs.of(&pod.spec)?)))?;
    Some(Kept::new(KeepReason::Gang, format!("{} is a member of the gang {}", pod.key(), gang.name)))
}

fn shared_claim<'a>(
    blockers: &mut Blockers<'_, 'a>,
    simulation: &mut Simulation<'a>,
    Subject { node_id, node, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    let evicts = node.totals.any_shared_claims && !blockers.facts.pools[blockers.pool].config.drain.passive;
    evicts.then(|| shared_claims::against(simulation, blockers.pdbs, node_id, reason)).flatten()
}

fn overlapping_pdbs<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    blockers.pdbs.overlap(node.pods)
}

/// A lone replica that cannot surge blocks only a saving. A passive drain evicts nothing, and is not blocked.
fn lone_replica<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node_id, node, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    let facts = blockers.facts;
    if node.is_empty() || facts.pools[blockers.pool].config.drain.passive {
        return None;
    }
    facts.workloads().lone_on(facts, node_id.index()).find_map(|pod| {
        let why = match LoneMove::of(facts, pod)? {
            LoneMove::Keep(why) if reason.is_for_lack_of_use() => why,
            LoneMove::Unknown => "its Deployment cannot be read",
            LoneMove::Keep(_) | LoneMove::Surge | LoneMove::Evict => return None,
        };
        Some(Kept::new(KeepReason::LoneReplica, format!("{} is a lone replica, and {why}", pod.key())))
    })
}

fn pdb_against_a_surge<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    blockers.pdbs.against_a_surge(node.pods).filter(|_| !blockers.facts.pools[blockers.pool].config.drain.passive)
}

fn exhausted_pdb<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    let kept = blockers.pdbs.exhausted(node.pods)?;
    would_evict_now(blockers, node, reason).then_some(kept)
}

fn last_replica<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    let kept = blockers.pdbs.replicas.last_among(node.pods)?;
    would_evict_now(blockers, node, reason).then_some(kept)
}

/// Whether an exhausted PDB or a last replica should block the node. Neither blocks a passive drain, which evicts
/// nothing. Nor do they block an underused node whose timer is running while the pods of our last drain recover, or
/// every drain would reset that node's `scale_down.after` timer.
fn would_evict_now(blockers: &Blockers<'_, '_>, node: &NodeFacts<'_>, reason: RemoveReason) -> bool {
    let is_queued = reason.is_for_lack_of_use() && has_timer(blockers, node) && blockers.facts.in_flight.any_recovering;
    !blockers.facts.pools[blockers.pool].config.drain.passive && !is_queued
}

fn has_timer(blockers: &Blockers<'_, '_>, node: &NodeFacts<'_>) -> bool {
    blockers.facts.pools[blockers.pool].timers.removable.contains_key(&node.node.name)
}

/// An interrupted machine goes whatever we do, so only the brakes that stop all action keep its pods from being
/// evicted.
fn brake<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    let applies = |brake: &&Brake| {
        reason != RemoveReason::Interrupted
            || matches!(brake.kind, BrakeKind::Paused | BrakeKind::StaleView | BrakeKind::StateUnavailable)
    };
    let brake =
        blockers.facts.removal_brakes(&blockers.facts.groups[node.group?], Some(&node.node.name)).find(applies)?;
    Some(Kept::new(KeepReason::Brake, format!("{}: {}", brake.kind, brake.detail)))
}

fn no_longer_due<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    (!blockers.migrations.is_due(blockers.facts, node))
        .then(|| Kept::new(KeepReason::Migration, "nothing asks for it to be replaced any more"))
}

fn migration_in_progress<'a>(blockers: &mut Blockers<'_, 'a>, _: &mut Simulation<'a>, _: Subject<'a>) -> Option<Kept> {
    let name = blockers.migrations.holding_scale_down(blockers.pool)?;
    Some(Kept::new(KeepReason::Migration, format!("scale-down waits for the end of {name}")))
}

/// `min_age`, `empty_only`, `max_pods` and `usage_threshold`.
fn pool_options<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let options = &blockers.facts.pools[blockers.pool].config.scale_down;
    let grown_up = (!options.min_age.is_zero()).then(|| Some(node.node.created? + options.min_age)).flatten();
    if let Some(time) = grown_up.filter(|time| !blockers.facts.has_passed(*time)) {
        return Some(Kept::new(KeepReason::TooYoung, format!("it reaches scale_down.min_age at {time}")));
    }
    if node.is_empty() {
        return None;
    }
    if options.empty_only {
        return Some(Kept::new(KeepReason::InUse, "it has pods, and only empty nodes go"));
    }
    if let Some(most) = options.max_pods.filter(|most| node.totals.workloads.pods() > i64::from(*most)) {
        return Some(Kept::new(KeepReason::InUse, format!("it has more pods than scale_down.max_pods, {most}")));
    }
    let threshold = options.usage_threshold?;
    let (resource, share) = node.totals.workloads.largest_share_of(&node.node.allocatable)?;
    (share > threshold).then(|| {
        let (share, threshold) = (share * 100.0, threshold * 100.0);
        Kept::new(KeepReason::InUse, format!("{share:.0}% of its {resource} is used, above {threshold:.0}%"))
    })
}

fn awaited_by_a_pod<'a>(
    _: &mut Blockers<'_, 'a>,
    simulation: &mut Simulation<'a>,
    Subject { node_id, .. }: Subject<'a>,
) -> Option<Kept> {
    reschedule::awaited(simulation, node_id).filter(|_| simulation.simulated(node_id).state == State::Open)
}

fn cooldown<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    blockers.savings.cooldown.as_ref()?.keeps(blockers.facts, node)
}

/// Just after an eviction, capacity may look free that the replacement pods are about to take. So a node with no
/// `scale_down.after` timer yet must wait. An empty node waits only if it is young, since it may have been bought for
/// those pods.
fn pods_rescheduling<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let must_wait = blockers.facts.in_flight.any_rescheduling(blockers.pool)
        && !has_timer(blockers, node)
        && (!node.is_empty() || node.is_young(blockers.facts));
    must_wait.then(|| Kept::new(KeepReason::Waiting, "the pods of other nodes are still moving"))
}

fn setpoint<'a>(blockers: &mut Blockers<'_, 'a>, _: &mut Simulation<'a>, _: Subject<'a>) -> Option<Kept> {
    blockers
        .savings
        .is_at_setpoint
        .then(|| Kept::new(KeepReason::Setpoint, "the pool is not below its setpoint by the margin"))
}

/// Removing a machine that is paid for in full would only leave the commitment idle. An empty one still makes way for a
/// machine that a pending pod needs.
fn commitment<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    let commitment = blockers.facts.commitment_of(blockers.facts.offerings.of_node(node)?)?;
    let counts = |(group, limit): &(usize, LimitExceeded)| limit.counts(blockers.facts, *group, node);
    (commitment.marginal_share == 0.0 && !(node.is_empty() && blockers.savings.limits.iter().any(counts)))
        .then(|| Kept::new(KeepReason::PaidFor, format!("the commitment {} pays for it", commitment.name)))
}

/// Admission applies the budgets too, but by then a rollout has bought the replacement node.
fn closed_disruption_budget<'a>(
    _: &mut Blockers<'_, 'a>,
    simulation: &mut Simulation<'a>,
    Subject { node, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    disruption_budgets::against(simulation, (node, reason), (0, 1))
}

fn windows<'a>(
    blockers: &mut Blockers<'_, 'a>,
    _: &mut Simulation<'a>,
    Subject { node, .. }: Subject<'a>,
) -> Option<Kept> {
    outside_windows(blockers.facts, blockers.pool, node)
}

pub fn outside_windows(facts: &ClusterFacts<'_>, pool: usize, node: &NodeFacts<'_>) -> Option<Kept> {
    let (options, now) = (&facts.pools[pool].config.scale_down, facts.input.now);
    if options.windows.is_empty() || node.is_empty() {
        return None;
    }
    let next = options.windows.iter().filter_map(|window| window.next_change(now)).min();
    next.into_iter().for_each(|change| facts.wake_at(change));
    let detail = || next.map_or("no window will open".into(), |next| format!("the next window opens at {next}"));
    (!options.windows.iter().any(|window| window.is_open(now))).then(|| Kept::new(KeepReason::OutsideWindow, detail()))
}

fn architecture<'a>(
    blockers: &mut Blockers<'_, 'a>,
    simulation: &mut Simulation<'a>,
    Subject { node_id, reason, .. }: Subject<'a>,
) -> Option<Kept> {
    if reason.is_for_lack_of_use() {
        blockers.forecast.check(simulation, node_id)
    } else {
        Forecast::check_with_replacement(simulation, node_id)
    }
}
