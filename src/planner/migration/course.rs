//! From one status of a migration to the next.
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

use super::{Fitness, Outcome, Wanted};
use crate::RemoveReason;
use crate::memory::Turn;
use crate::survey::{Member, Standing, Survey};

/// Clusterman looks for new migrations once a minute.
const UNCLAIMED_AFTER: Duration = Duration::from_mins(10);

/// Its pool and its goal, or why it is skipped.
pub fn admit<'a>(
    survey: &Survey<'_>,
    migration: &'a Migration,
    pool: Option<usize>,
) -> Result<(usize, &'a Goal), String> {
    let is_elsewhere = |own: &&Name| !migration.cluster.is_empty() && **own != migration.cluster;
    if migration.record.status == MigrationStatus::Stop {
        return Err("it was stopped".into());
    }
    if let Some(own) = survey.input.config.cluster.as_ref().filter(is_elsewhere) {
        return Err(format!("it is for the cluster {:.63}, and this is {own}", migration.cluster));
    }
    let pool = pool.ok_or_else(|| format!("the config has no pool {:.63}", migration.pool))?;
    if !survey.pools[pool].config.migration.enabled {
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
    /// It ran out of time.
    Slow,
}

/// What should stand on the object now.
pub fn advance(survey: &Survey<'_>, wanted: &Wanted<'_>) -> MigrationRecord {
    let (config, now) = (survey.pools[wanted.pool].config, survey.input.now);
    let mut record = wanted.migration.record.clone();
    let is_blind =
        |kind| matches!(kind, BrakeKind::StaleView | BrakeKind::StateUnavailable | BrakeKind::ProviderUnavailable);
    // Nodes may only seem to be gone, or to be someone else's.
    let is_blind = survey.brakes.iter().any(|brake| brake.pool == config.name && is_blind(brake.kind));
    if wanted.resumed.is_none() {
        let attempt = Attempt { begins: now, ..Attempt::default() };
        let counted = failed_drains(survey, wanted);
        // Attempts that came with no progress are Clusterman's, and count. Ours were those of an earlier run.
        if record.progress.started.is_some() {
            record.attempts = 0;
        }
        record.status = MigrationStatus::InProgress;
        record.progress = Progress { started: Some(now), attempt, counted, ..Progress::default() };
    }
    let progress = &mut record.progress;
    keep_time(&mut progress.attempt, is_blind || is_held(survey, wanted.pool) || awaits_jobs(survey, wanted), now);
    if is_blind {
        return record;
    }

    let is_left = |member: &&Member<'_>| match wanted.judge(survey, member) {
        Outcome::Fails => wanted.covers(member),
        Outcome::Undecided => wanted.covers(member) && !member.is_newer_than(wanted.started),
        Outcome::Meets | Outcome::Unknown => false,
    };
    let left = members(survey, wanted).filter(is_left).count() as u32;
    (progress.done, progress.left) = (progress.done.saturating_add(progress.left.saturating_sub(left)), left);
    if wanted.resumed.is_none() {
        progress.attempt.left_before = left;
    }
    let given_up = failed_drains(survey, wanted);
    let fresh = given_up.iter().filter(|(node, until)| progress.counted.get(*node) != Some(until)).count() as u32;
    progress.attempt.failed_drains = progress.attempt.failed_drains.saturating_add(fresh);
    progress.counted = given_up;

    let is_unsettled = || progress.done > 0 && (is_untried(survey, wanted) || may_relapse(survey, wanted));
    if left == 0 && !may_yet_fail(survey, wanted) && !is_unsettled() {
        return ended(record, MigrationStatus::Completed, passed_over(survey, wanted));
    }
    let Some(setback) = setback(survey, wanted, progress) else { return record };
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

fn members<'s, 'a>(survey: &'s Survey<'a>, wanted: &Wanted<'_>) -> impl Iterator<Item = &'s Member<'a>> + use<'s, 'a> {
    survey.pools[wanted.pool].members.iter().map(|at| &survey.members[*at])
}

/// Whether the whole pool is kept from draining, which is no fault of the migration's.
fn is_held(survey: &Survey<'_>, pool: usize) -> bool {
    let (config, now) = (survey.pools[pool].config, survey.input.now);
    let windows = &config.scale_down.windows;
    windows.iter().filter_map(|window| window.next_change(now)).for_each(|change| survey.wake_at(change));
    config.mode == Mode::GrowOnly
        || survey.brakes.iter().any(|brake| brake.kind.stops_removal() && brake.covers(&config.name, None, None))
        || !windows.is_empty() && !windows.iter().any(|window| window.is_open(now))
}

/// Whether a node is closed until its pods that run to completion have finished, which may take days.
fn awaits_jobs(survey: &Survey<'_>, wanted: &Wanted<'_>) -> bool {
    let is_running = |pod: &Pod| pod.must_leave() && pod.spec.runs_to_completion;
    members(survey, wanted).any(|it| it.is_closed_to_finish() && wanted.covers(it) && it.pods.iter().any(is_running))
}

fn keep_time(attempt: &mut Attempt, is_held: bool, now: Time) {
    if is_held {
        attempt.held_since.get_or_insert(now);
    } else if let Some(since) = attempt.held_since.take() {
        attempt.held_seconds = attempt.held_seconds.saturating_add(now.since(since).as_secs());
    }
}

/// By node that is to be replaced: the end of the brake that its failed drain put on it.
fn failed_drains(survey: &Survey<'_>, wanted: &Wanted<'_>) -> BTreeMap<Name, Time> {
    let brakes = survey.brakes.iter().filter(|brake| brake.kind == BrakeKind::DrainFailed);
    let is_its = |(node, _): &(Name, Time)| {
        survey.member_named(node).map(|at| &survey.members[at]).is_some_and(|member| {
            member.pool == Some(wanted.pool) && wanted.covers(member) && wanted.judge(survey, member) == Outcome::Fails
        })
    };
    brakes.filter_map(|brake| brake.node.clone().zip(brake.until)).filter(is_its).collect()
}

/// A machine that was launched before the start may still join with the old image, and a new node is yet to be judged.
fn may_yet_fail(survey: &Survey<'_>, wanted: &Wanted<'_>) -> bool {
    let mut groups = survey.groups[survey.pools[wanted.pool].groups.clone()].iter();
    let is_early = |machine: &Machine| machine.created.is_some_and(|created| created <= wanted.started);
    groups.any(|group| group.nodeless.iter().any(|machine| is_early(machine) && survey.is_booting(group, machine)))
        || members(survey, wanted).any(|it| wanted.covers(it) && wanted.judge(survey, it) == Outcome::Undecided)
}

/// Whether every node was drained first, at a limit, and the first new one is still to come.
fn is_untried(survey: &Survey<'_>, wanted: &Wanted<'_>) -> bool {
    let facts = &survey.pools[wanted.pool];
    (facts.counts.leaving + facts.counts.starting > 0 || facts.counts.total() == 0 && facts.config.min_nodes > 0)
        && !members(survey, wanted).any(|it| it.standing != Standing::Starting && it.is_newer_than(wanted.started))
}

/// Whether a group that is being left has a machine on its way, or may get one in the room that another is to free.
fn may_relapse(survey: &Survey<'_>, wanted: &Wanted<'_>) -> bool {
    let is_room_coming = survey.pools[wanted.pool].counts.leaving > 0;
    wanted.covered_misfits(survey).iter().any(|group| is_room_coming || survey.groups[*group].upcoming > 0)
}

/// Whether a migration for a pool that is not ours may be Clusterman's, or another installation's, to act on.
pub fn may_be_anothers(survey: &Survey<'_>, migration: &Migration) -> bool {
    let is_running =
        |other: &Migration| other.pool == migration.pool && other.record.status == MigrationStatus::InProgress;
    let is_unclaimed = || migration.created.is_none_or(|created| survey.has_passed(created + UNCLAIMED_AFTER));
    survey.cluster.migrations.values().any(is_running)
        || migration.record.status == MigrationStatus::Stop
        || !is_unclaimed()
}

fn passed_over(survey: &Survey<'_>, wanted: &Wanted<'_>) -> String {
    let selected = members(survey, wanted).filter(|member| wanted.goal.selector.matches(&member.node.labels));
    let mut others = selected.filter(|member| wanted.judge(survey, member) != Outcome::Meets);
    let Some(first) = others.next() else { return String::new() };
    let why = if first.is_ours() { "does not report the trait" } else { "is not ours to replace" };
    format!("it passed over {} of the pool's nodes, such as {}, which {why}", others.count() + 1, first.node.name)
}

fn setback(survey: &Survey<'_>, wanted: &Wanted<'_>, progress: &Progress) -> Option<Setback> {
    let (facts, attempt) = (&survey.pools[wanted.pool], &progress.attempt);
    let (settings, condition) = (&facts.config.migration, &wanted.goal.condition);
    let turns: Vec<_> = facts.timers.turns.iter().filter(|turn| turn.reason == RemoveReason::Migration).collect();
    if wanted.best_fitness() == Fitness::Never {
        return Some(Setback::Hopeless(format!("no group of the pool makes nodes with {condition}; add one")));
    }
    if let Some(member) = members(survey, wanted).find(|member| is_no_better(survey, wanted, &turns, member)) {
        let value = condition.subject.of(member.node).map(|value| format!(", with {value:.80}")).unwrap_or_default();
        let name = &member.node.name;
        return Some(Setback::Hopeless(format!("the new node {name} fails {condition} too{value}; mend its group")));
    }
    if let Some(machine) = never_joined(survey, wanted, &turns, attempt.begins) {
        let why =
            format!("the replacement {machine} was not a usable node within {}", format_duration(wanted.boot_timeout));
        let any_joined =
            members(survey, wanted).any(|it| it.standing == Standing::Ready && it.is_newer_than(attempt.begins));
        return Some(if any_joined { Setback::Failed(why) } else { Setback::Hopeless(why) });
    }
    if attempt.failed_drains > settings.allowed_failed_drains {
        let most = settings.allowed_failed_drains;
        return Some(Setback::Failed(format!("more drains were given up than the {most} that are allowed")));
    }
    let end = attempt.begins + settings.expected_duration + Duration::from_secs(attempt.held_seconds);
    let is_over = attempt.held_since.is_none() && survey.has_passed(end);
    let limit = attempt.limit.as_ref().filter(|_| progress.left >= attempt.left_before);
    is_over.then(|| limit.cloned().map_or(Setback::Slow, Setback::Hopeless))
}

fn is_successor(turns: &[&Turn], member: &Member<'_>) -> bool {
    turns.iter().any(|turn| turn.successor.as_ref() == Some(&member.node.name))
}

/// A node bought for waiting pods shows what a replacement would be, unless its group was never expected to do.
fn is_no_better(survey: &Survey<'_>, wanted: &Wanted<'_>, turns: &[&Turn], member: &Member<'_>) -> bool {
    let is_like_one = || wanted.covers(member) && !wanted.misfits().any(|group| member.group == Some(group));
    member.is_newer_than(wanted.started)
        && member.node.ready
        && match wanted.judge(survey, member) {
            Outcome::Fails => is_successor(turns, member) || is_like_one(),
            Outcome::Unknown => is_successor(turns, member),
            Outcome::Meets | Outcome::Undecided => false,
        }
}

/// A group that is sold out has its back-off, and says nothing against the new image.
fn never_joined<'a>(survey: &Survey<'a>, wanted: &Wanted<'_>, turns: &[&Turn], since: Time) -> Option<&'a Name> {
    let is_late = |born: Time| survey.has_passed(born + wanted.boot_timeout);
    let has_failed = |machine: &&&Machine| {
        machine.created.filter(|born| *born >= since.whole_second()).is_some_and(|born| match machine.state {
            MachineState::Starting | MachineState::Running => is_late(born),
            MachineState::Failed { class, .. } => class != FailureClass::SoldOut,
            MachineState::Deleting => false,
        })
    };
    let is_awaited =
        |name: &Name| turns.iter().any(|turn| turn.successor.is_none() && turn.group.as_ref() == Some(name));
    let groups = survey.groups[survey.pools[wanted.pool].groups.clone()].iter();
    let machine =
        groups.filter(|group| is_awaited(&group.key.group)).flat_map(|group| &group.nodeless).find(has_failed);
    let is_stuck = |member: &&Member<'_>| {
        matches!(member.standing, Standing::Starting | Standing::Unready)
            && is_successor(turns, member)
            && member.is_newer_than(since)
            && member.born().is_some_and(is_late)
    };
    machine.map(|machine| &machine.id).or_else(|| members(survey, wanted).find(is_stuck).map(|it| &it.node.name))
}
