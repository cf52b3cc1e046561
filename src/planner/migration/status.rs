//! The state machine of a migration's status.
//!
//! ```text
//! pending ──▶ inprogress ──▶ completed
//!    │          │  ▲  └────▶ failed
//!    │          │  └─ another attempt
//!    └──────────┴─▶ (stop) ─▶ skipped
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::config::Mode;
use ebbtide_model::{
    Attempt, BrakeKind, FailureClass, Goal, Machine, MachineState, Migration, MigrationRecord, MigrationStatus, Name,
    Pod, Progress, Time,
};
use humantime::format_duration;

use super::{Compliance, Fitness, MigrationGoal};
use crate::RemoveReason;
use crate::facts::{ClusterFacts, NodeFacts, NodePhase};
use crate::memory::Replacement;

/// Clusterman looks for new migrations once a minute.
const UNCLAIMED_AFTER: Duration = Duration::from_mins(10);

/// The migration's pool and goal, or why the migration is skipped.
pub fn admit<'a>(
    facts: &ClusterFacts<'_>,
    migration: &'a Migration,
    pool: Option<usize>,
) -> Result<(usize, &'a Goal), String> {
    let is_elsewhere = |own: &&Name| !migration.cluster.is_empty() && **own != migration.cluster;
    if migration.record.status == MigrationStatus::Stop {
        return Err("it was stopped".into());
    }
    if let Some(own) = facts.input.config.cluster.as_ref().filter(is_elsewhere) {
        return Err(format!("it is for the cluster {:.63}, and this is {own}", migration.cluster));
    }
    let pool = pool.ok_or_else(|| format!("the config has no pool {:.63}", migration.pool))?;
    if !facts.pools[pool].config.migration.enabled {
        return Err("its pool has migration.enabled: false".into());
    }
    Ok((pool, migration.goal.as_ref().map_err(|error| format!("its spec is malformed: {error:.300}"))?))
}

pub fn ended(mut record: MigrationRecord, status: MigrationStatus, note: String) -> MigrationRecord {
    (record.status, record.progress.note) = (status, note);
    record
}

/// Why an attempt ends.
enum Setback {
    /// Another attempt would go the same way.
    Hopeless(String),
    Failed(String),
    /// The attempt took longer than `migration.expected_duration`.
    Slow,
}

/// The record that the NodeMigration should have now.
pub fn advance(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> MigrationRecord {
    let (config, now) = (facts.pools[goal.pool].config, facts.input.now);
    let mut record = goal.migration.record.clone();
    let is_blind =
        |kind| matches!(kind, BrakeKind::StaleView | BrakeKind::StateUnavailable | BrakeKind::ProviderUnavailable);
    // Under these brakes the snapshot is unreliable: nodes may only seem to be gone, or to be someone else's.
    let is_blind = facts.brakes.iter().any(|brake| brake.pool == config.name && is_blind(brake.kind));
    if goal.resumed.is_none() {
        let attempt = Attempt { begins: now, ..Attempt::default() };
        let counted = failed_drains(facts, goal);
        // Attempts on a record with no start time were made by Clusterman, and still count. With a start time they are
        // from an earlier run of ours, and are reset.
        if record.progress.started.is_some() {
            record.attempts = 0;
        }
        record.status = MigrationStatus::InProgress;
        record.progress = Progress { started: Some(now), attempt, counted, ..Progress::default() };
    }
    let progress = &mut record.progress;
    keep_time(&mut progress.attempt, is_blind || is_paused(facts, goal.pool) || awaits_jobs(facts, goal), now);
    if is_blind {
        return record;
    }

    let is_left = |node_facts: &&NodeFacts<'_>| match goal.judge(facts, node_facts) {
        Compliance::Fails => goal.covers(node_facts),
        Compliance::Undecided => goal.covers(node_facts) && !node_facts.is_newer_than(goal.started),
        Compliance::Meets | Compliance::Unknown => false,
    };
    let left = nodes(facts, goal).filter(is_left).count() as u32;
    (progress.done, progress.left) = (progress.done.saturating_add(progress.left.saturating_sub(left)), left);
    if goal.resumed.is_none() {
        progress.attempt.left_before = left;
    }
    let given_up = failed_drains(facts, goal);
    let fresh = given_up.iter().filter(|(node, until)| progress.counted.get(*node) != Some(until)).count() as u32;
    progress.attempt.failed_drains = progress.attempt.failed_drains.saturating_add(fresh);
    progress.counted = given_up;

    let is_unsettled = || progress.done > 0 && (is_untried(facts, goal) || may_get_noncompliant_node(facts, goal));
    if left == 0 && !may_yet_fail(facts, goal) && !is_unsettled() {
        return ended(record, MigrationStatus::Completed, passed_over(facts, goal));
    }
    let Some(setback) = setback(facts, goal, progress) else { return record };
    record.attempts = record.attempts.saturating_add(1);
    let has_another = record.attempts < config.migration.max_attempts;
    let has_advanced = left < record.progress.attempt.left_before;
    let (wait, note) = match setback {
        Setback::Hopeless(why) => (None, why),
        Setback::Failed(why) => (has_another.then_some(config.brakes.back_off), why),
        Setback::Slow => {
            let why = format!("an attempt took longer than {}", format_duration(config.migration.expected_duration));
            ((has_another || has_advanced).then_some(Duration::ZERO), why)
        }
    };
    let Some(wait) = wait else { return ended(record, MigrationStatus::Failed, note) };
    record.progress.attempt = Attempt { begins: now + wait, left_before: left, ..Attempt::default() };
    record.progress.note = note;
    record
}

fn nodes<'s, 'a>(
    facts: &'s ClusterFacts<'a>,
    goal: &MigrationGoal<'_>,
) -> impl Iterator<Item = &'s NodeFacts<'a>> + use<'s, 'a> {
    facts.pools[goal.pool].nodes.iter().map(|at| &facts.nodes[*at])
}

/// Whether the whole pool is kept from draining. Such time does not count against the migration's deadline.
fn is_paused(facts: &ClusterFacts<'_>, pool: usize) -> bool {
    let (config, now) = (facts.pools[pool].config, facts.input.now);
    let windows = &config.scale_down.windows;
    windows.iter().filter_map(|window| window.next_change(now)).for_each(|change| facts.wake_at(change));
    config.mode == Mode::GrowOnly
        || facts.brakes.iter().any(|brake| brake.kind.stops_removal() && brake.covers(&config.name, None, None))
        || !windows.is_empty() && !windows.iter().any(|window| window.is_open(now))
}

/// Whether a node is closed until its pods that run to completion have finished, which may take days.
fn awaits_jobs(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> bool {
    let is_running = |pod: &Pod| pod.must_leave() && pod.spec.runs_to_completion;
    nodes(facts, goal).any(|it| it.is_closed_to_finish() && goal.covers(it) && it.pods.iter().any(is_running))
}

fn keep_time(attempt: &mut Attempt, is_paused: bool, now: Time) {
    if is_paused {
        attempt.held_since.get_or_insert(now);
    } else if let Some(since) = attempt.held_since.take() {
        attempt.held_seconds = attempt.held_seconds.saturating_add(now.since(since).as_secs());
    }
}

/// For each node to be replaced whose drain failed, when its `DrainFailed` brake ends.
fn failed_drains(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> BTreeMap<Name, Time> {
    let brakes = facts.brakes.iter().filter(|brake| brake.kind == BrakeKind::DrainFailed);
    let is_its = |(node, _): &(Name, Time)| {
        facts.node_named(node).map(|at| &facts.nodes[at]).is_some_and(|node_facts| {
            node_facts.pool == Some(goal.pool)
                && goal.covers(node_facts)
                && goal.judge(facts, node_facts) == Compliance::Fails
        })
    };
    brakes.filter_map(|brake| brake.node.clone().zip(brake.until)).filter(is_its).collect()
}

/// Whether a node may still turn out to fail: a machine launched before the start may join with the old image, or a new
/// node is still undecided.
fn may_yet_fail(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> bool {
    let mut groups = facts.groups[facts.pools[goal.pool].groups.clone()].iter();
    let is_early = |machine: &Machine| machine.created.is_some_and(|created| created <= goal.started);
    groups.any(|group| group.nodeless.iter().any(|machine| is_early(machine) && facts.is_booting(group, machine)))
        || nodes(facts, goal).any(|it| goal.covers(it) && goal.judge(facts, it) == Compliance::Undecided)
}

/// Whether no new node has finished starting yet, though one is expected. That happens at a limit, where the old nodes
/// drain first.
fn is_untried(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> bool {
    let pool_facts = &facts.pools[goal.pool];
    (pool_facts.counts.leaving + pool_facts.counts.starting > 0
        || pool_facts.counts.total() == 0 && pool_facts.config.min_nodes > 0)
        && !nodes(facts, goal).any(|it| it.phase != NodePhase::Starting && it.is_newer_than(goal.started))
}

/// Whether a noncompliant group has a machine on order, or may get one once a leaving node frees the pool's limit.
fn may_get_noncompliant_node(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> bool {
    let is_room_coming = facts.pools[goal.pool].counts.leaving > 0;
    goal.covered_noncompliant(facts).iter().any(|group| is_room_coming || facts.groups[*group].upcoming > 0)
}

/// Whether a migration for a pool that is not ours may be Clusterman's, or another installation's, to act on.
pub fn may_be_anothers(facts: &ClusterFacts<'_>, migration: &Migration) -> bool {
    let is_running =
        |other: &Migration| other.pool == migration.pool && other.record.status == MigrationStatus::InProgress;
    let is_unclaimed = || migration.created.is_none_or(|created| facts.has_passed(created + UNCLAIMED_AFTER));
    facts.cluster.migrations.values().any(is_running)
        || migration.record.status == MigrationStatus::Stop
        || !is_unclaimed()
}

fn passed_over(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>) -> String {
    let selected = nodes(facts, goal).filter(|node_facts| goal.spec.selector.matches(&node_facts.node.labels));
    let mut others = selected.filter(|node_facts| goal.judge(facts, node_facts) != Compliance::Meets);
    let Some(first) = others.next() else { return String::new() };
    let why = if first.is_ours() { "does not report the trait" } else { "is not ours to replace" };
    format!("it passed over {} of the pool's nodes, such as {}, which {why}", others.count() + 1, first.node.name)
}

fn setback(facts: &ClusterFacts<'_>, goal: &MigrationGoal<'_>, progress: &Progress) -> Option<Setback> {
    let (pool_facts, attempt) = (&facts.pools[goal.pool], &progress.attempt);
    let (settings, condition) = (&pool_facts.config.migration, &goal.spec.condition);
    let replacements: Vec<_> = pool_facts
        .timers
        .replacements
        .iter()
        .filter(|replacement| replacement.reason == RemoveReason::Migration)
        .collect();
    if goal.best_fitness() == Fitness::Never {
        return Some(Setback::Hopeless(format!("no group of the pool makes nodes with {condition}; add one")));
    }
    if let Some(node_facts) = nodes(facts, goal).find(|node_facts| is_no_better(facts, goal, &replacements, node_facts))
    {
        let value =
            condition.subject.of(node_facts.node).map(|value| format!(", with {value:.80}")).unwrap_or_default();
        let name = &node_facts.node.name;
        return Some(Setback::Hopeless(format!("the new node {name} fails {condition} too{value}; mend its group")));
    }
    if let Some(machine) = never_joined(facts, goal, &replacements, attempt.begins) {
        let why =
            format!("the replacement {machine} was not a usable node within {}", format_duration(goal.boot_timeout));
        let any_joined = nodes(facts, goal).any(|it| it.phase == NodePhase::Ready && it.is_newer_than(attempt.begins));
        return Some(if any_joined { Setback::Failed(why) } else { Setback::Hopeless(why) });
    }
    if attempt.failed_drains > settings.allowed_failed_drains {
        let most = settings.allowed_failed_drains;
        return Some(Setback::Failed(format!("more drains were given up than the {most} that are allowed")));
    }
    let end = attempt.begins + settings.expected_duration + Duration::from_secs(attempt.held_seconds);
    let is_over = attempt.held_since.is_none() && facts.has_passed(end);
    let limit = attempt.limit.as_ref().filter(|_| progress.left >= attempt.left_before);
    is_over.then(|| limit.cloned().map_or(Setback::Slow, Setback::Hopeless))
}

fn is_replacement_node(replacements: &[&Replacement], node_facts: &NodeFacts<'_>) -> bool {
    replacements.iter().any(|replacement| replacement.new_node.as_ref() == Some(&node_facts.node.name))
}

/// Whether a node that joined during the migration shows that replacing is futile. A node bought for pending pods
/// counts too, unless its group was already known to be noncompliant.
fn is_no_better(
    facts: &ClusterFacts<'_>,
    goal: &MigrationGoal<'_>,
    replacements: &[&Replacement],
    node_facts: &NodeFacts<'_>,
) -> bool {
    let is_like_one = || goal.covers(node_facts) && !goal.noncompliant().any(|id| node_facts.offering == Some(id));
    node_facts.is_newer_than(goal.started)
        && node_facts.node.ready
        && match goal.judge(facts, node_facts) {
            Compliance::Fails => is_replacement_node(replacements, node_facts) || is_like_one(),
            Compliance::Unknown => is_replacement_node(replacements, node_facts),
            Compliance::Meets | Compliance::Undecided => false,
        }
}

/// A replacement that failed, or was not usable within the boot timeout. A sold-out group is ignored: it has its own
/// back-off, and says nothing about the new image.
fn never_joined<'a>(
    facts: &ClusterFacts<'a>,
    goal: &MigrationGoal<'_>,
    replacements: &[&Replacement],
    since: Time,
) -> Option<&'a Name> {
    let is_late = |born: Time| facts.has_passed(born + goal.boot_timeout);
    let has_failed = |machine: &&&Machine| {
        machine.created.filter(|born| *born >= since.whole_second()).is_some_and(|born| match machine.state {
            MachineState::Starting | MachineState::Running => is_late(born),
            MachineState::Failed { class, .. } => class != FailureClass::SoldOut,
            MachineState::Deleting => false,
        })
    };
    let is_awaited = |name: &Name| {
        replacements
            .iter()
            .any(|replacement| replacement.new_node.is_none() && replacement.group.as_ref() == Some(name))
    };
    let groups = facts.groups[facts.pools[goal.pool].groups.clone()].iter();
    let machine =
        groups.filter(|group| is_awaited(&group.key.group)).flat_map(|group| &group.nodeless).find(has_failed);
    let is_stuck = |node_facts: &&NodeFacts<'_>| {
        matches!(node_facts.phase, NodePhase::Starting | NodePhase::Unready)
            && is_replacement_node(replacements, node_facts)
            && node_facts.is_newer_than(since)
            && node_facts.born().is_some_and(is_late)
    };
    machine.map(|machine| &machine.id).or_else(|| nodes(facts, goal).find(is_stuck).map(|it| &it.node.name))
}
