//! The brakes that follow from a pool's stored state and the health of the watches. The planner adds the others.

use std::time::Duration;

use ebbtide_model::{Brake, BrakeKind, Name, Time, doubled};

use super::PoolRun;
use crate::context::Context;
use crate::state::{BackOff, GroupHistory, TimedBrake};

/// A watch that has been down for less than this is assumed to be reconnecting.
const STALE_AFTER: Duration = Duration::from_secs(10);
/// A group is contested once others have changed its size this often within the window.
const CONTESTED_AFTER: usize = 3;
const CONTESTED_WINDOW: Duration = Duration::from_hours(1);
/// How long a failed group is still tried last after its back-off has ended.
const TRIED_LAST_FOR: Duration = Duration::from_mins(30);

impl PoolRun {
    pub fn brakes(&self, cx: &Context) -> Vec<Brake> {
        let (pool, state) = (&self.name, self.store.state());
        let held =
            |kind, hold: &TimedBrake| Brake { until: Some(hold.until), ..Brake::on_pool(kind, pool, &hold.detail) };
        let mut brakes = Vec::new();
        brakes.extend(state.pause.as_ref().map(|pause| pause.brake(pool)));
        if cx.view.stale_for >= STALE_AFTER {
            brakes.push(Brake::on_pool(BrakeKind::StaleView, pool, "a watch of the API server is broken"));
        }
        if self.acts() {
            brakes
                .extend(self.store.problem().map(|problem| Brake::on_pool(BrakeKind::StateUnavailable, pool, problem)));
        }
        brakes.extend(state.node_loss.as_ref().map(|hold| held(BrakeKind::NodeLoss, hold)));
        let is_troubled = |own: &GroupHistory| own.back_off.is_some() || !own.resized_by_others.is_empty();
        let any_troubled = state.groups.values().any(is_troubled) || !cx.foreign_groups.is_empty();
        for group in self.config.groups.iter().take_while(|_| any_troubled) {
            if let Some(BackOff { until, detail, .. }) = self.history(&group.name).and_then(|own| own.back_off.as_ref())
            {
                brakes.push(Brake {
                    until: Some(*until),
                    ..Brake::on_group(BrakeKind::BackOff, pool, &group.name, detail)
                });
            }
            // A pool in observe mode is meant to run beside another autoscaler, so its groups are never contested.
            if self.acts() {
                brakes.extend(self.contested(&group.name, group.id(), cx));
            }
        }
        for (node, hold) in &state.drain_backoff {
            brakes.push(Brake { node: Some(node.clone()), ..held(BrakeKind::DrainFailed, hold) });
        }
        brakes.retain(|brake| brake.until.is_none_or(|until| cx.now < until));
        brakes
    }

    pub fn contested(&self, group: &Name, id: &Name, cx: &Context) -> Option<Brake> {
        let brake = |detail: &str| Brake::on_group(BrakeKind::Contested, &self.name, group, detail);
        if cx.foreign_groups.contains(id) {
            return Some(brake("a running Cluster Autoscaler also manages it; take it from one of the two"));
        }
        let changes = &self.history(group)?.resized_by_others;
        let until = *changes.last()? + self.config.brakes.hold;
        let detail = "someone else keeps changing its size; stop other autoscalers and GitOps tools from setting it";
        (changes.len() >= CONTESTED_AFTER && cx.now < until).then(|| Brake { until: Some(until), ..brake(detail) })
    }

    pub fn note_resized_by_others(&mut self, group: &Name, cx: &Context) {
        let changes = &mut self.history_mut(group).resized_by_others;
        changes.retain(|at| cx.now.since(*at) < CONTESTED_WINDOW);
        changes.drain(..changes.len().saturating_sub(CONTESTED_AFTER));
        changes.push(cx.now);
    }

    /// Starts an exponential back-off for the group. A failure during a back-off neither extends it nor counts.
    pub fn back_off(&mut self, group: &Name, detail: String, cx: &mut Context) {
        let before = self.history(group).and_then(|history| history.back_off.as_ref());
        if before.is_some_and(|before| cx.now < before.until) {
            return;
        }
        let failures = before.map_or(0, |before| before.failures);
        let wait = doubled(self.config.brakes.back_off, failures).min(self.config.brakes.max_back_off);
        let until = cx.now + cx.jittered(wait).max(Duration::from_secs(1));
        let back_off = BackOff { failures: failures.saturating_add(1), since: cx.now, until, detail };
        self.store.write_now().groups.entry(group.clone()).or_default().back_off = Some(back_off);
        cx.wants_pass = true;
    }

    pub fn history(&self, group: &Name) -> Option<&GroupHistory> {
        self.store.state().groups.get(group)
    }

    pub fn history_mut(&mut self, group: &Name) -> &mut GroupHistory {
        self.store.write_lazily().groups.entry(group.clone()).or_default()
    }

    /// Whether a group failed recently, and no group has produced a node since. Failures must be remembered meanwhile,
    /// or a group that failed earlier would move back ahead of the groups that have not been tried.
    fn is_searching_for_a_group(&self, cx: &Context) -> bool {
        let failures = self.store.state().groups.values().filter_map(|history| history.back_off.as_ref());
        failures.map(|back_off| back_off.since).max().is_some_and(|last| {
            cx.now < last + self.config.startup_timeout + TRIED_LAST_FOR
                && !self.groups.keys().any(|group| self.has_node_launched_since(group, last))
        })
    }

    pub(super) fn expire_history(&mut self, cx: &Context) {
        let is_searching = self.is_searching_for_a_group(cx);
        let is_forgotten = |back_off: &BackOff| back_off.until + TRIED_LAST_FOR <= cx.now && !is_searching;
        let is_over = |until: Time| until <= cx.now;
        let is_blank = |history: &GroupHistory| *history == GroupHistory::default();
        let config = self.config.clone();
        let state = self.store.state();
        let any_expired = state.drain_backoff.values().chain(&state.node_loss).any(|hold| is_over(hold.until))
            || state.groups.values().filter_map(|group| group.back_off.as_ref()).any(is_forgotten)
            || state.groups.values().any(is_blank)
            || state.groups.keys().any(|name| config.group(name).is_none() && !self.is_missing(name));
        if any_expired {
            let state = self.store.write_lazily();
            state.drain_backoff.retain(|_, hold| !is_over(hold.until));
            state.node_loss.take_if(|hold| is_over(hold.until));
            state.groups.retain(|name, _| config.group(name).is_some() || state.missing.contains_key(name));
            for group in state.groups.values_mut() {
                group.back_off.take_if(|back_off| is_forgotten(back_off));
                group.on_trial &= group.back_off.is_some();
            }
            state.groups.retain(|_, history| !is_blank(history));
        }
    }
}
