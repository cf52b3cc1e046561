//! The terminating stage of a removal: runs a final check, and then asks the provider to remove that exact machine.

use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::snapshot::NodeIndex;
use ebbtide_model::{GroupKey, Machine, MachineState, Name};
use ebbtide_planner::RemoveReason;

use super::checks::{Inspection, Rules, has_joined};
use super::draining::BRIEF_BACK_OFF;
use crate::LoopEvent;
use crate::context::{Context, MAX_LAG};
use crate::groups::find_machine;
use crate::manual::settling;
use crate::pending_writes::find_node;
use crate::pool::PoolRun;
use crate::state::{Cause, Removal, Stage};

/// How long we keep asking a provider to remove a machine, and how long the provider may then take to start.
pub(super) const DEADLINE: Duration = Duration::from_mins(15);

impl PoolRun {
    pub(super) fn advance_terminating(&mut self, key: &Name, removal: &Removal, cx: &mut Context) {
        let group = self.groups.get(&removal.group);
        let listed = group.and_then(|group| group.current(cx)).map(|listing| find_machine(listing, &removal.machine));
        // Once the machine is being deleted, there are no pods left to protect, and the removal cannot be cancelled.
        let alive = listed.map(|machine| machine.filter(|machine| machine.state != MachineState::Deleting).cloned());
        let is_leaving = matches!(alive, Some(None));
        let marked = listed.flatten().filter(|machine| machine.marked).cloned();
        let is_marked = if listed.is_some() { marked.is_some() } else { removal.marked };
        let (can_call, awaits_listing) = (group.is_some() && self.acts(), group.is_some() && listed.is_none());
        if is_marked != removal.marked {
            self.store.write_now().removals.insert(key.clone(), Removal { marked: is_marked, ..removal.clone() });
            return;
        }
        let may_send = self.is_recorded(key, removal) && !self.must_order_first(&removal.group, &removal.machine);
        let cancelled = self.why_cancelled(removal, cx);
        let Some(progress) = self.progress.get_mut(key) else { return };

        let is_overdue = cx.waited(progress.staged, DEADLINE);
        if is_leaving && !is_marked && (is_overdue || !can_call) {
            return self.move_to(key, Stage::Gone, cx);
        }
        if !is_leaving || !can_call {
            // A removal that may have reached the provider is finished, even if the pool is paused.
            let cancelled = cancelled.filter(|_| progress.last_remove.is_none() || !can_call);
            let end = (cancelled.map(|why| (why.to_owned(), Duration::ZERO)))
                .or_else(|| Some((progress.objection.clone()?, BRIEF_BACK_OFF)))
                .or_else(|| {
                    is_overdue.then(|| ("its provider did not remove it".into(), self.config.drain.retry_after))
                });
            if let Some((why, back_off_for)) = end {
                // Keep the node tainted until a listing could show the effect of an earlier `remove` call, and while
                // the machine is marked. Otherwise the provider could destroy a node that is back in use.
                let is_known = progress.last_remove.is_none_or(|at| cx.waited(at, MAX_LAG) && !awaits_listing);
                let has_node = removal.drain().is_some_and(|drain| find_node(&cx.view.state, &drain.node).is_some());
                if is_marked && has_node {
                    self.unmark(&removal.group, &removal.machine, cx);
                } else if is_known {
                    self.call_off(key, removal, &why, back_off_for, cx);
                }
                return;
            }
        }
        // `nodes destroy` stores its removal first, and only then taints the node and lets it settle. Wait for that.
        let is_requested = removal.drain().is_some_and(|drain| drain.reason == RemoveReason::Requested);
        if is_requested && !is_leaving && !progress.is_older_than(settling(&self.config), cx) {
            return;
        }
        // The watch cache is the main evidence that a machine has no Node, so the cache must not be stale.
        let is_cache_trusted = removal.drain().is_some() || cx.view.stale_for.is_zero();
        // A marked machine still runs, and pods may have been scheduled on it again. So the final check is repeated
        // before each call, and the mark is cleared if the check fails.
        let is_objected_to = is_marked && progress.objection.is_some();
        match alive.map(|alive| alive.or(marked)) {
            Some(None) if may_send && progress.retry.begin(cx) => self.remove(key, removal, cx),
            Some(Some(machine)) if may_send && is_cache_trusted && progress.retry.begin(cx) => {
                self.check_then_remove(key, removal, machine, cx);
            }
            _ => {}
        }
        if is_objected_to {
            self.unmark(&removal.group, &removal.machine, cx);
        }
    }

    fn call_off(&mut self, key: &Name, removal: &Removal, why: &str, back_off_for: Duration, cx: &mut Context) {
        let is_interrupted = removal.drain().is_some_and(|drain| drain.reason == RemoveReason::Interrupted);
        let Some(progress) = self.progress.get_mut(key) else { return };
        if is_interrupted && progress.objection.is_some() {
            progress.last_remove = None;
            self.move_to(key, Stage::Draining, cx);
        } else if removal.drain().is_some() || progress.objection.is_none() || cx.waited(progress.staged, MAX_LAG) {
            self.cancel_removal(key, why, back_off_for, cx);
        }
    }

    fn check_then_remove(&mut self, key: &Name, removal: &Removal, machine: Machine, cx: &mut Context) {
        let state = cx.view.state.clone();
        // Building a `NodeIndex` walks all nodes. Skip that in the usual case, where the provider IDs match.
        let is_plainly_its = |node| {
            find_node(&state, node)
                .is_some_and(|node| node.provider_id.is_some() && node.provider_id == machine.provider_id)
        };
        let node = removal.drain().map(|drain| &drain.node);
        if !node.is_some_and(is_plainly_its) {
            let matched = NodeIndex::new(&state).node_of(&machine);
            if let Some(other) = matched.filter(|matched| Some(&matched.reference()) != node) {
                let objection = format!("its machine is the node {}", other.name);
                return self.checked(key, Ok(Some(objection)), cx);
            }
        }
        let (cluster, key) = (cx.cluster.clone(), key.clone());
        match removal.drain().cloned() {
            None => {
                cx.call(&self.name, async move { has_joined(&*cluster, &machine).await }, move |pool, cx, answer| {
                    pool.checked(&key, answer.map(|joined| joined.then(|| "it has joined".into())), cx);
                })
            }
            Some(drain) => {
                let name = drain.node.name.clone();
                cx.call(
                    &self.name,
                    async move { Inspection::read(&*cluster, &name).await },
                    move |pool, cx, answer| {
                        let rules = Rules { config: &cx.config, pool: &pool.config, drain: &drain, now: cx.now };
                        let is_forced = pool.progress.get(&key).is_some_and(|progress| progress.is_forced);
                        let objection = answer.map(|inspection| objection_to(inspection, &rules, is_forced));
                        pool.checked(&key, objection, cx);
                    },
                );
            }
        }
    }

    fn checked(&mut self, key: &Name, objection: Result<Option<String>, ClusterError>, cx: &mut Context) {
        let Some(removal) = self.removal(key) else { return };
        let objection = match objection {
            Ok(objection) => objection,
            Err(error) => return self.step_failed(key, "inspect", &removal.machine, &error, cx),
        };
        let may_call = removal.stage == Stage::Terminating
            && self.acts()
            && self.groups.contains_key(&removal.group)
            && !self.must_order_first(&removal.group, &removal.machine);
        let is_paused = self.is_paused(cx);
        let Some(progress) = self.progress.get_mut(key) else { return };
        if objection.is_none() && may_call && (!is_paused || progress.last_remove.is_some()) {
            return self.remove(key, &removal, cx);
        }
        if objection.is_some() && removal.marked {
            progress.retry.fail(cx);
        }
        (progress.objection, progress.retry.in_flight, cx.wants_pass) = (objection, false, true);
    }

    fn remove(&mut self, key: &Name, removal: &Removal, cx: &mut Context) {
        let (Some(group), Some(progress)) = (self.groups.get(&removal.group), self.progress.get_mut(key)) else {
            return;
        };
        progress.is_calling_remove = true;
        let listed = group.latest().and_then(|listing| find_machine(listing, &removal.machine));
        let was_running = listed.is_some_and(|machine| machine.state == MachineState::Running && !machine.interrupted);
        let (provider, spec, machine) = (group.provider.clone(), group.spec.clone(), removal.machine.clone());
        let (key, removal) = (key.clone(), removal.clone());
        cx.call(&self.name, async move { provider.remove(&spec, &machine).await }, move |pool, cx, answer| {
            if let Some(group) = pool.groups.get_mut(&removal.group) {
                group.wants_listing = true;
                if answer == Ok(Removed::Yes) {
                    group.note_removal(was_running);
                }
            }
            pool.removed(&key, &removal, answer, cx);
        });
    }

    fn removed(&mut self, key: &Name, removal: &Removal, answer: Result<Removed, ProviderError>, cx: &mut Context) {
        let Some(progress) = self.progress.get_mut(key) else { return };
        (progress.is_calling_remove, progress.last_remove) = (false, Some(cx.instant));
        if answer != Ok(Removed::Yes) {
            progress.retry.fail(cx);
            if let Err(error) = answer {
                cx.failed(&self.name, "remove", &removal.machine, error);
            }
            return;
        }
        progress.retry.succeed();
        let group = GroupKey { pool: self.name.clone(), group: removal.group.clone() };
        cx.tell(&match &removal.cause {
            Cause::Drain(drain) => LoopEvent::Removed {
                group,
                node: drain.node.name.clone(),
                reason: drain.reason,
                drain: cx.now.since(removal.since),
            },
            Cause::NoNode(reason) => LoopEvent::Destroyed { group, machine: removal.machine.clone(), reason: *reason },
        });
        self.move_to(key, Stage::Gone, cx);
    }
}

/// The final check before a drained node's machine is destroyed, shared by the loop and `nodes destroy`.
pub(crate) fn objection_to(mut inspection: Inspection, rules: &Rules<'_>, is_forced: bool) -> Option<String> {
    inspection.pods.retain(|_| !rules.drain.forced);
    inspection.against_destroying(rules, is_forced)
}
