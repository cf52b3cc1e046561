//! The state machine of a removal: starts and cancels removals, and dispatches each to the code for its stage.

pub(super) mod checks;
mod draining;
mod gone;
pub mod marks;
mod terminating;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::Pool;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Machine, MachineState, Name, Node};
use ebbtide_planner::{Destruction, PlannedRemoval, PoolPlan};
use tokio::time::Instant;

use super::LoopEvent;
use super::context::Context;
use super::groups::find_machine;
use super::pending_writes::find_node;
use super::pool::PoolRun;
use super::retry::Retry;
use super::state::{Cause, Drain, Removal, Stage, TimedBrake};

pub(super) use draining::Clearance;
pub(super) use terminating::objection_to;

/// The most removals of one group that may have a call in flight.
const MAX_CALLS: usize = 32;

/// The in-memory state of a removal. A restart loses this state, so the checks and waits are repeated.
pub(super) struct RemovalProgress {
    retry: Retry,
    /// When this process first saw the removal. `age` is how old the removal was at that time.
    seen: Instant,
    age: Duration,
    /// When the removal entered its current stage.
    staged: Instant,
    needs_taint: bool,
    /// Since when the drain has been on hold, because plans no longer ask for it. `None` while the latest plan does.
    held: Option<Instant>,
    /// The UIDs of the pods that the node had when it was chosen.
    known_pods: BTreeSet<Name>,
    inspected: Option<Instant>,
    last_eviction: Instant,
    is_forced: bool,
    empty_since: Option<Instant>,
    /// When the provider may last have been told to remove the machine.
    last_remove: Option<Instant>,
    is_calling_remove: bool,
    /// Why the final check refused to destroy the machine.
    objection: Option<String>,
    is_node_deleted: bool,
    /// The provider accepted the removal so long ago that its target must have been lowered by now.
    is_lingering: bool,
}

impl RemovalProgress {
    fn new(removal: &Removal, cx: &Context) -> Self {
        let pods = removal.drain().map_or(&[][..], |drain| cx.view.state.pods_on(&drain.node.name));
        Self {
            retry: Retry::default(),
            seen: cx.instant,
            age: cx.now.since(removal.since),
            staged: cx.instant,
            needs_taint: false,
            held: Some(cx.instant),
            known_pods: pods.iter().map(|pod| pod.uid.clone()).collect(),
            inspected: None,
            last_eviction: cx.instant,
            is_forced: false,
            empty_since: None,
            last_remove: removal.is_committed().then_some(cx.instant),
            is_calling_remove: false,
            objection: None,
            is_node_deleted: false,
            is_lingering: false,
        }
    }

    fn is_older_than(&self, age: Duration, cx: &mut Context) -> bool {
        cx.waited(self.seen, age.saturating_sub(self.age))
    }

    pub fn is_settling(&self, pool: &Pool, cx: &Context) -> bool {
        self.empty_since.is_some_and(|since| cx.instant - since < pool.drain.settle)
    }
}

impl PoolRun {
    /// The drains of all removals, at any stage, each with its removal's key.
    pub fn drains(&self) -> impl Iterator<Item = (&Name, &Drain)> {
        self.store.state().removals.iter().filter_map(|(key, removal)| Some((key, removal.drain()?)))
    }

    pub fn has_removal(&self, group: &Name, machine: &Name) -> bool {
        self.store.state().removals.contains_key(&Removal::key(group, machine))
    }

    pub fn is_removing(&self, group: &Name) -> bool {
        let is_lingering = |key| self.progress.get(key).is_some_and(|progress| progress.is_lingering);
        let mut removals = self.store.state().removals.iter();
        removals.any(|(key, removal)| removal.group == *group && removal.is_committed() && !is_lingering(key))
    }

    pub fn is_calling_remove(&self, group: &Name) -> bool {
        self.progress_in(group).any(|progress| progress.is_calling_remove)
    }

    fn progress_in<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = &'a RemovalProgress> {
        let removals = self.store.state().removals.iter().filter(move |(_, removal)| removal.group == *group);
        removals.filter_map(|(key, _)| self.progress.get(key))
    }

    /// Starts the drains that the plan asks for, cancels those of the nodes that it reclaims, and puts the rest on
    /// hold.
    pub fn follow_removals(&mut self, plan: &PoolPlan, cluster: &ClusterState, cx: &mut Context) {
        let going = plan.remove.iter().filter(|removal| !removal.waits_for_replacement);
        let by_node: BTreeMap<&Name, &PlannedRemoval> = going.clone().map(|removal| (&removal.node, removal)).collect();
        let reclaimed: BTreeMap<_, _> = plan.reclaim.iter().map(|reclaim| (&reclaim.node, reclaim)).collect();
        for removal in going {
            if let Some(node) = cluster.nodes.get(&removal.node) {
                self.begin_drain(removal, node, cx);
            }
        }
        for (key, mut removal) in self.store.state().removals.clone() {
            let (Cause::Drain(drain), Stage::Draining) = (&mut removal.cause, removal.stage) else { continue };
            if let Some(reclaim) = reclaimed.get(&drain.node.name) {
                self.cancel_removal(&key, &format!("{}: {}", reclaim.reason, reclaim.detail), Duration::ZERO, cx);
            } else if let Some(progress) = self.progress.get_mut(&key) {
                let planned =
                    by_node.get(&drain.node.name).filter(|own| own.machine.as_ref() == Some(&removal.machine));
                progress.held = if planned.is_some() { None } else { progress.held.or(Some(cx.instant)) };
                if let Some(planned) = planned.filter(|planned| planned.reason != drain.reason) {
                    drain.reason = planned.reason;
                    self.store.write_now().removals.insert(key, removal);
                }
            }
        }
        self.count_staying();
    }

    fn begin_drain(&mut self, removal: &PlannedRemoval, node: &Node, cx: &mut Context) {
        let Some(machine) = &removal.machine else { return };
        let drain = Drain {
            node: node.reference(),
            reason: removal.reason,
            taint: cx.config.drain_taint.clone(),
            forced: false,
        };
        // Adopt an existing taint without writing it again. If the watch cache is behind and someone has just removed
        // the taint, a write would put it back.
        let edit = node.taint(&drain.taint).is_none().then(|| marks::apply(&drain, cx.now, Some(node)));
        if let Some(progress) = self.begin(&removal.group, machine, Cause::Drain(drain), Stage::Draining, cx) {
            progress.needs_taint = edit.is_some();
            edit.inspect(|edit| cx.pending_writes.edit(&node.reference(), edit, cx.instant));
        }
    }

    pub fn begin_destruction(&mut self, destruction: &Destruction, cx: &mut Context) {
        let Destruction { group, machine, reason, .. } = destruction;
        self.begin(group, machine, Cause::NoNode(*reason), Stage::Terminating, cx);
    }

    fn begin(
        &mut self,
        group: &Name,
        machine: &Name,
        cause: Cause,
        stage: Stage,
        cx: &mut Context,
    ) -> Option<&mut RemovalProgress> {
        let key = Removal::key(group, machine);
        if self.store.state().removals.contains_key(&key) || !self.groups.contains_key(group) {
            return None;
        }
        let listed = self.groups.get(group).and_then(|group| find_machine(group.latest()?, machine));
        let late_node = listed.filter(|_| matches!(cause, Cause::NoNode(_)));
        let late_node = late_node.map(|machine| Machine { state: MachineState::Deleting, ..machine.clone() });
        let removal = Removal { late_node, ..Removal::new(group, machine, cause, stage, cx.now) };
        if !self.store.state().has_room_for(&removal) {
            return None;
        }
        self.progress.insert(key.clone(), RemovalProgress { last_remove: None, ..RemovalProgress::new(&removal, cx) });
        self.store.write_now().removals.insert(key.clone(), removal);
        cx.wants_pass = true;
        self.progress.get_mut(&key)
    }

    fn is_recorded(&self, key: &Name, removal: &Removal) -> bool {
        self.store.saved().removals.get(key) == Some(removal)
    }

    pub fn drop_unrecorded_removals(&mut self, cx: &mut Context) {
        for (key, removal) in self.store.state().removals.clone() {
            let Some(progress) = self.progress.get(&key).filter(|_| !self.is_recorded(&key, &removal)) else {
                continue;
            };
            let is_untouched = !progress.retry.in_flight && progress.retry.failures == 0;
            let is_unsent = progress.last_remove.is_none() && !progress.is_calling_remove;
            match (&removal.cause, removal.stage) {
                (Cause::Drain(drain), Stage::Draining) if progress.needs_taint && is_untouched => {
                    let node = find_node(&cx.view.state, &drain.node);
                    cx.pending_writes.withdraw(&drain.node, &marks::apply(drain, removal.since, node));
                    self.forget(&key, cx);
                }
                (Cause::Drain(_), Stage::Terminating) if is_unsent => {
                    self.move_to(&key, Stage::Draining, cx);
                }
                (Cause::NoNode(_), Stage::Terminating) if is_unsent => self.forget(&key, cx),
                _ => {}
            }
        }
    }

    pub fn advance_removals(&mut self, cx: &mut Context) {
        if self.store.state().removals.is_empty() {
            return;
        }
        let mut calls: BTreeMap<Name, usize> = BTreeMap::new();
        let removals = self.store.state().removals.clone();
        for (key, removal) in &removals {
            let progress = self.progress.entry(key.clone()).or_insert_with(|| RemovalProgress::new(removal, cx));
            *calls.entry(removal.group.clone()).or_default() += usize::from(progress.retry.in_flight);
        }
        for (key, mut removal) in removals {
            let calls = calls.entry(removal.group.clone()).or_default();
            if *calls >= MAX_CALLS || self.is_in_flight(&key) {
                continue;
            }
            // Run the next stage at once if this one has finished.
            loop {
                match (removal.stage, removal.drain()) {
                    (Stage::Draining, Some(drain)) => self.advance_draining(&key, &removal, drain, cx),
                    (Stage::Returning, Some(drain)) => self.advance_returning(&key, drain, cx),
                    (Stage::Draining | Stage::Returning, None) => self.forget(&key, cx),
                    (Stage::Terminating, _) => self.advance_terminating(&key, &removal, cx),
                    (Stage::Gone, _) => self.advance_gone(&key, &removal, cx),
                }
                let Some(next) = self.removal(&key).filter(|next| next.stage != removal.stage) else { break };
                removal = next;
            }
            *calls += usize::from(self.is_in_flight(&key));
        }
    }

    fn is_in_flight(&self, key: &Name) -> bool {
        self.progress.get(key).is_some_and(|progress| progress.retry.in_flight)
    }

    fn removal(&self, key: &Name) -> Option<Removal> {
        self.store.state().removals.get(key).cloned()
    }

    fn move_to(&mut self, key: &Name, stage: Stage, cx: &mut Context) {
        self.store.write_now().removals.entry(key.clone()).and_modify(|removal| removal.stage = stage);
        if let Some(progress) = self.progress.get_mut(key) {
            (progress.staged, progress.empty_since, progress.objection) = (cx.instant, None, None);
            if !progress.retry.in_flight {
                progress.retry.succeed();
            }
        }
        cx.wants_pass = true;
    }

    fn forget(&mut self, key: &Name, cx: &mut Context) {
        self.store.write_now().removals.remove(key);
        self.progress.remove(key);
        cx.replan_now();
    }

    /// Cancels a removal. If it has a node, the node is untainted, and is not picked again for `back_off_for`.
    fn cancel_removal(&mut self, key: &Name, why: &str, back_off_for: Duration, cx: &mut Context) {
        let Some(removal) = self.removal(key).filter(|removal| removal.stage != Stage::Returning) else {
            return;
        };
        let Some(drain) = removal.drain() else { return self.forget(key, cx) };
        if !back_off_for.is_zero() {
            let hold =
                TimedBrake { until: cx.now + back_off_for, detail: format!("its last drain was given up: {why}") };
            self.store.write_now().drain_backoff.insert(drain.node.name.clone(), hold);
        }
        let undo = marks::undo(&drain.taint, find_node(&cx.view.state, &drain.node));
        cx.pending_writes.edit(&drain.node, &undo, cx.instant);
        self.move_to(key, Stage::Returning, cx);
        if self.acts() {
            cx.tell(&LoopEvent::DrainCancelled {
                pool: self.name.clone(),
                node: drain.node.name.clone(),
                why: why.into(),
            });
        }
    }

    /// Untaints the node of a cancelled drain. There is no need to store the cancellation first: after a restart, a
    /// drain whose taint is gone is cancelled again.
    fn advance_returning(&mut self, key: &Name, drain: &Drain, cx: &mut Context) {
        if !self.progress.get_mut(key).is_some_and(|progress| progress.retry.begin(cx)) {
            return;
        }
        let edit = marks::undo(&drain.taint, find_node(&cx.view.state, &drain.node));
        cx.pending_writes.edit(&drain.node, &edit, cx.instant);
        let (cluster, node, key) = (cx.cluster.clone(), drain.node.clone(), key.clone());
        let call = async move { (cluster.edit_node(&node, &edit).await, node) };
        cx.call(&self.name, call, move |pool, cx, (answer, node)| match answer {
            Ok(()) | Err(ClusterError::NotFound(_)) => pool.forget(&key, cx),
            Err(error) => pool.step_failed(&key, "give-back", &node.name, &error, cx),
        });
    }

    fn step_failed(&mut self, key: &Name, step: &'static str, subject: &Name, error: &ClusterError, cx: &mut Context) {
        self.failed(cx, step, subject, error);
        if let Some(progress) = self.progress.get_mut(key) {
            progress.retry.fail(cx);
        }
    }
}
