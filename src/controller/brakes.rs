//! The brakes that follow from a pool's stored state and the health of the watches. The planner adds the others.

use std::time::Duration;

use ebbtide_model::{Brake, BrakeKind, Name, doubled, is_spot_offering};

use crate::context::Context;
use crate::records::PoolRecords;
use crate::state::{BackOff, GroupHistory, TimedBrake};

/// A watch that has been down for less than this is assumed to be reconnecting.
const STALE_AFTER: Duration = Duration::from_secs(10);
/// A group is contested once others have changed its size this often within the window.
const CONTESTED_AFTER: usize = 3;
const CONTESTED_WINDOW: Duration = Duration::from_hours(1);
/// How long an offering of a catalogue is passed over once an order has found it sold out.
const SOLD_OUT_FOR: Duration = Duration::from_mins(3);
/// If this many on-demand offerings are sold out at once, the cause is likely to be a quota, and the whole group backs
/// off. Spot offerings do not count, since on-demand machines can stand in for them.
const MOST_SOLD_OUT: usize = 200;

pub fn brakes(pool: &PoolRecords, cx: &Context) -> Vec<Brake> {
    let (name, state) = (&pool.name, pool.state());
    let held = |kind, hold: &TimedBrake| Brake { until: Some(hold.until), ..Brake::on_pool(kind, name, &hold.detail) };
    let mut brakes = Vec::new();
    brakes.extend(state.pause.as_ref().map(|pause| pause.brake(name)));
    if cx.view.stale_for >= STALE_AFTER {
        brakes.push(Brake::on_pool(BrakeKind::StaleView, name, "a watch of the API server is broken"));
    }
    if pool.acts() {
        brakes.extend(pool.store.problem().map(|problem| Brake::on_pool(BrakeKind::StateUnavailable, name, problem)));
    }
    brakes.extend(state.node_loss.as_ref().map(|hold| held(BrakeKind::NodeLoss, hold)));
    let is_troubled = |own: &GroupHistory| own.back_off.is_some() || !own.resized_by_others.is_empty();
    let any_troubled = state.groups.values().any(is_troubled) || !cx.foreign_groups.is_empty();
    for group in pool.config.groups.iter().take_while(|_| any_troubled) {
        if let Some(BackOff { until, detail, .. }) = pool.history(&group.name).and_then(|own| own.back_off.as_ref()) {
            brakes
                .push(Brake { until: Some(*until), ..Brake::on_group(BrakeKind::BackOff, name, &group.name, detail) });
        }
        // A pool in observe mode is meant to run beside another autoscaler, so its groups are never contested.
        if pool.acts() {
            brakes.extend(contested(pool, &group.name, group.id(), cx));
        }
    }
    for (node, hold) in &state.drain_backoff {
        brakes.push(Brake { node: Some(node.clone()), ..held(BrakeKind::DrainFailed, hold) });
    }
    brakes.retain(|brake| brake.until.is_none_or(|until| cx.timing.now < until));
    brakes
}

pub fn contested(pool: &PoolRecords, group: &Name, id: &Name, cx: &Context) -> Option<Brake> {
    let brake = |detail: &str| Brake::on_group(BrakeKind::Contested, &pool.name, group, detail);
    if cx.foreign_groups.contains(id) {
        return Some(brake("a running Cluster Autoscaler also manages it; take it from one of the two"));
    }
    let changes = &pool.history(group)?.resized_by_others;
    let until = *changes.last()? + pool.config.brakes.hold;
    let detail = "someone else keeps changing its size; stop other autoscalers and GitOps tools from setting it";
    (changes.len() >= CONTESTED_AFTER && cx.timing.now < until).then(|| Brake { until: Some(until), ..brake(detail) })
}

pub fn note_resized_by_others(pool: &mut PoolRecords, group: &Name, cx: &Context) {
    let changes = &mut pool.history_mut(group).resized_by_others;
    changes.retain(|at| cx.timing.now.since(*at) < CONTESTED_WINDOW);
    changes.drain(..changes.len().saturating_sub(CONTESTED_AFTER));
    changes.push(cx.timing.now);
}

pub fn note_sold_out(pool: &mut PoolRecords, group: &Name, offerings: &[Name], detail: String, cx: &mut Context) {
    let sold_out = &mut pool.store.write_now().groups.entry(group.clone()).or_default().sold_out;
    sold_out.extend(offerings.iter().map(|name| (name.clone(), cx.timing.now + SOLD_OUT_FOR)));
    if sold_out.keys().filter(|name| !is_spot_offering(name)).count() >= MOST_SOLD_OUT {
        back_off(pool, group, detail, cx);
    }
    cx.timing.replan_now();
}

/// Starts an exponential back-off for the group. A failure during a back-off neither extends it nor counts.
pub fn back_off(pool: &mut PoolRecords, group: &Name, detail: String, cx: &mut Context) {
    let before = pool.history(group).and_then(|history| history.back_off.as_ref());
    if before.is_some_and(|before| cx.timing.now < before.until) {
        return;
    }
    let failures = before.map_or(0, |before| before.failures);
    let wait = doubled(pool.config.brakes.back_off, failures).min(pool.config.brakes.max_back_off);
    let until = cx.timing.now + cx.timing.jittered(wait).max(Duration::from_secs(1));
    let back_off = BackOff { failures: failures.saturating_add(1), since: cx.timing.now, until, detail };
    pool.store.write_now().groups.entry(group.clone()).or_default().back_off = Some(back_off);
    cx.timing.wants_pass = true;
}
