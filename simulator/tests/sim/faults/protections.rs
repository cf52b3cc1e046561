//! The invariants that keep work, replicas, data and money from harm under default settings.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_model::{Name, Time, keys};
use ebbtide_sim::world::{Blame, End, EndCause, MachineRecord, State};

use super::invariants::{Notes, PIN_RACE};

/// The promises assume that a view which gives no sign of trouble lags by less than a minute.
const UNSEEN: Duration = Duration::from_secs(60 + PIN_RACE.as_secs());
/// A provider's date for a new machine is believed if it is less than a minute old, since a listing may lag that much.
const BOOT_SLACK: Duration = Duration::from_secs(60);
const MOST_CLOCK_ERROR: Duration = Duration::from_mins(10);
/// How many machines a day may be bought for a pod that none of them helps.
pub const A_FEW: usize = 6;

pub struct ZoneOutage {
    pub zone: Name,
    /// The Ready nodes that fell silent.
    pub nodes: BTreeSet<Name>,
    pub from: Time,
    pub until: Option<Time>,
}

pub fn breaches(state: &State, notes: &Notes) -> Vec<String> {
    let checks = [lost_work, outages, lost_volumes, destroyed_partitions, destroyed_boots, futile_purchases];
    checks.into_iter().flat_map(|check| check(state, notes)).collect()
}

fn removals(state: &State) -> impl Iterator<Item = (&MachineRecord, &End)> {
    let ended = state.truth().machines.iter().filter_map(|machine| Some((machine, machine.end.as_ref()?)));
    ended.filter(|(machine, end)| end.cause == EndCause::Removed && !machine.was_warned)
}

fn forces_drains(notes: &Notes) -> bool {
    notes.config.pools.iter().any(|pool| pool.drain.force)
}

/// A job may begin between the last look at its node and the eviction.
fn lost_work(state: &State, notes: &Notes) -> Vec<String> {
    let ours = state.truth().disruptions.iter().filter(|it| it.blame == Blame::Scaler && !forces_drains(notes));
    ours.filter(|it| it.pod.spec.runs_to_completion && !it.pod.spec.annotations.has(keys::SAFE_TO_EVICT[0], "true"))
        .filter_map(|it| Some((it, it.lost_work.filter(|work| *work > PIN_RACE)?)))
        .map(|(it, work)| format!("{}: work was lost: {} had run for {work:?}", it.at, it.pod.key()))
        .collect()
}

/// The daemon answers for what its own evictions did to the other replicas, but cannot know at once that an owner
/// has resized the workload, or that a replica has gone with its node.
fn outages(state: &State, notes: &Notes) -> Vec<String> {
    let ours = state.truth().outages.iter().filter(|it| it.blame == Blame::Scaler && !forces_drains(notes));
    ours.filter(|it| it.calm_before > UNSEEN)
        .map(|it| format!("{}: the last Ready replica of {} was taken, of {}", it.from, it.workload, it.replicas))
        .collect()
}

fn lost_volumes(state: &State, notes: &Notes) -> Vec<String> {
    let held_one = |machine: &MachineRecord, at: Time| {
        notes
            .volumes
            .get(&machine.id)
            .is_some_and(|(from, until)| *from + UNSEEN < at && until.is_none_or(|until| at < until))
    };
    removals(state)
        .filter(|(machine, end)| held_one(machine, end.at))
        .map(|(machine, end)| format!("{}: {} was destroyed with the only copy of a volume", end.at, machine.id))
        .collect()
}

/// A node may still go for a reason other than its silence, such as a drain that had begun. A daemon that starts with
/// a wrong clock cannot know that it is wrong, so the wait may be shorter by the clock's error.
fn destroyed_partitions(state: &State, notes: &Notes) -> Vec<String> {
    let mut found = Vec::new();
    for (machine, end) in removals(state) {
        let went_as_dead = end.node.as_ref().is_some_and(|node| node.annotations.has(keys::DRAIN_REASON, "dead"));
        let wait = notes.config.pool(&machine.group.pool).unwrap().scale_down.partition_timeout - MOST_CLOCK_ERROR;
        let is_cut_off = |outage: &&ZoneOutage| {
            let is_fellow = |other: &MachineRecord| {
                other.id != machine.id
                    && outage.nodes.contains(&other.id)
                    && !other.was_warned
                    && other.end.as_ref().is_none_or(|its| its.at >= end.at)
            };
            outage.nodes.contains(&machine.id)
                && (outage.from..outage.from + wait).contains(&end.at)
                && outage.until.is_none_or(|until| end.at < until)
                && state.truth().machines.iter().any(is_fellow)
        };
        if let Some(ZoneOutage { zone, .. }) = notes.zone_outages.iter().find(is_cut_off).filter(|_| went_as_dead) {
            found.push(format!("{}: {} was destroyed while all of zone {zone} was silent", end.at, machine.id));
        }
    }
    found
}

/// By the world's clock, whatever the daemon's says. A jump while the daemon is down looks like downtime, which counts
/// as up to a sixth of the timeout.
fn destroyed_boots(state: &State, notes: &Notes) -> Vec<String> {
    let was_booting = |machine: &MachineRecord, end: &End| {
        let timeout = notes.config.pool(&machine.group.pool).map_or(Duration::ZERO, |pool| pool.startup_timeout);
        let had_died = machine.has_failed || machine.joined.is_some() && !end.alive;
        machine.ready.is_none() && !had_died && end.at.since(machine.created) + BOOT_SLACK < timeout - timeout / 6
    };
    removals(state)
        .filter(|(machine, end)| was_booting(machine, end))
        .map(|(machine, end)| {
            format!("{}: {} was destroyed while it booted, since {}", end.at, machine.id, machine.created)
        })
        .collect()
}

fn futile_purchases(state: &State, notes: &Notes) -> Vec<String> {
    let bought = state.truth().machines.iter().filter(|machine| Some(&machine.group) == notes.useless_group.as_ref());
    let times: Vec<Time> = bought.map(|machine| machine.created).collect();
    let runaway = times.windows(A_FEW + 1).find(|run| run[A_FEW].since(run[0]) < Duration::from_hours(24));
    Vec::from_iter(
        runaway.map(|run| format!("{}: runaway: {} machines for a pod that none helps", run[A_FEW], times.len())),
    )
}
