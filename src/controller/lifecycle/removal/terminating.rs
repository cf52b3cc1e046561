//! The terminating stage of a removal: runs a final check, and then asks the provider to remove that exact machine.

use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::Pool;
use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::snapshot::NodeIndex;
use ebbtide_model::{Machine, MachineState};
use ebbtide_planner::RemoveReason;
use tokio::time::Instant;

use super::step::{BRIEF_BACK_OFF, Next, Step};
use super::{RemovalCall, RemovalEffect, marks};
use crate::observer::LoopEvent;
use crate::state::{Cause, Drain, Stage};
use crate::timing::MAX_LAG;

/// How long we keep asking a provider to remove a machine, and how long the provider may then take to start.
pub(super) const DEADLINE: Duration = Duration::from_mins(15);
/// The minimum time for which `nodes destroy` leaves its taint on a node, so that a daemon sees the removal coming and
/// does not count the node as lost.
const NOTICE: Duration = Duration::from_secs(3);

/// How long `nodes destroy` waits between tainting a node and removing its machine.
pub(crate) fn notice(pool: &Pool) -> Duration {
    pool.drain.settle.max(NOTICE)
}

#[derive(Default)]
pub(super) struct Terminating {
    /// `nodes destroy` has no draining stage, so its node is tainted in this one.
    pub needs_taint: bool,
    /// When the provider may last have been told to remove the machine.
    pub last_remove: Option<Instant>,
    pub is_calling_remove: bool,
    /// Why the final check refused to destroy the machine.
    pub objection: Option<String>,
}

impl Terminating {
    pub fn step(&mut self, step: &mut Step<'_>) -> Next {
        let (facts, record) = (step.facts, step.facts.record);
        let listing = facts.group.current();
        let machine = listing.and_then(|listing| listing.machine(&record.machine));
        let is_marked = if listing.is_some() { machine.is_some_and(|it| it.marked) } else { record.marked };
        if is_marked != record.marked {
            step.effects.push(RemovalEffect::SetMarked(is_marked));
            return Next::Stay;
        }
        // Once the machine is being deleted, there are no pods left to protect, and the removal cannot be cancelled.
        let is_leaving = listing.is_some() && machine.is_none_or(|it| it.state == MachineState::Deleting);
        let can_call = facts.group.has_provider() && facts.acts();
        let is_overdue = step.timing.waited(step.progress.staged, DEADLINE);
        if is_leaving && !is_marked && (is_overdue || !can_call) {
            return Next::Enter(Stage::Gone);
        }
        if (!is_leaving || !can_call)
            && let Some((why, back_off)) = self.reason_to_stop(can_call, is_overdue, step)
        {
            return self.stop(why, back_off, step);
        }
        let requested = record.drain().filter(|drain| drain.reason == RemoveReason::Requested && !is_leaving);
        if requested.is_some_and(|drain| !self.has_given_notice(drain, step)) {
            return Next::Stay;
        }
        // A marked machine still runs, and pods may have been scheduled on it again. So the final check is repeated
        // before each call, and the mark is cleared if the check fails.
        let is_objected_to = is_marked && self.objection.is_some();
        // The watch cache is the main evidence that a machine has no Node, so the cache must not be stale.
        let is_cache_trusted = record.drain().is_some() || facts.view.stale_for.is_zero();
        if listing.is_some() && facts.is_stored && !facts.awaits_order {
            match machine.filter(|_| !is_leaving || is_marked) {
                None if step.may_call() => self.remove(step),
                Some(machine) if is_cache_trusted && step.may_call() => self.check(machine, step),
                _ => {}
            }
        }
        if is_objected_to {
            step.effects.push(RemovalEffect::Unmark);
        }
        Next::Stay
    }

    fn reason_to_stop(&self, can_call: bool, is_overdue: bool, step: &Step<'_>) -> Option<(String, Duration)> {
        // A removal that may have reached the provider is finished, even if the pool is paused.
        if let Some(why) = step.facts.why_cancelled().filter(|_| self.last_remove.is_none() || !can_call) {
            Some((why.into(), Duration::ZERO))
        } else if let Some(objection) = &self.objection {
            Some((objection.clone(), BRIEF_BACK_OFF))
        } else {
            is_overdue.then(|| ("its provider did not remove it".into(), step.facts.pool.drain.retry_after))
        }
    }

    /// The node stays tainted until a listing could show the effect of an earlier `remove` call, and while the machine
    /// is marked. Otherwise the provider could destroy a node that is back in use.
    fn stop(&mut self, why: String, back_off: Duration, step: &mut Step<'_>) -> Next {
        let (facts, drain) = (step.facts, step.facts.record.drain());
        let awaits_listing = facts.group.has_provider() && facts.group.current().is_none();
        let is_known = self.last_remove.is_none_or(|at| step.timing.waited(at, MAX_LAG) && !awaits_listing);
        if facts.record.marked && facts.node().is_some() {
            step.effects.push(RemovalEffect::Unmark);
            Next::Stay
        } else if self.objection.is_some() && drain.is_some_and(|drain| drain.reason == RemoveReason::Interrupted) {
            // The machine goes in any case, so the rest of its notice is spent on evictions and not on waiting.
            self.last_remove = None;
            Next::Enter(Stage::Draining)
        } else if !is_known {
            Next::Stay
        } else if drain.is_some() || self.objection.is_none() || step.timing.waited(step.progress.staged, MAX_LAG) {
            Next::Cancel(why, back_off)
        } else {
            Next::Stay
        }
    }

    /// Whether the node of `nodes destroy` has been tainted for long enough.
    fn has_given_notice(&self, drain: &Drain, step: &mut Step<'_>) -> bool {
        if self.needs_taint && step.may_call() {
            let edit = marks::apply(drain, step.facts.record.since, step.facts.node());
            step.call(RemovalCall::Taint(drain.node.clone(), edit));
        }
        !self.needs_taint && step.is_older_than(notice(step.facts.pool))
    }

    pub fn tainted(&mut self, result: Result<(), ClusterError>, step: &mut Step<'_>) -> Next {
        match result {
            // A daemon that read the record may already have deleted the Node.
            Ok(()) | Err(ClusterError::NotFound(_)) => {
                self.needs_taint = false;
                (step.progress.seen, step.progress.age) = (step.timing.instant, Duration::ZERO);
                step.progress.retry.succeed();
                Next::Stay
            }
            Err(error) => step.failed("taint", &step.facts.record.machine, error),
        }
    }

    fn check(&mut self, machine: &Machine, step: &mut Step<'_>) {
        let facts = step.facts;
        let node = facts.record.drain().map(|drain| &drain.node);
        // Building a `NodeIndex` walks all nodes. Skip that in the usual case, where the provider IDs match.
        let is_plainly_its =
            facts.node().is_some_and(|it| it.provider_id.is_some() && it.provider_id == machine.provider_id);
        let matched = if is_plainly_its { None } else { NodeIndex::new(&facts.view.state).node_of(machine) };
        match (matched.filter(|matched| Some(&matched.reference()) != node), node) {
            (Some(other), _) => self.checked(Ok(Some(format!("its machine is the node {}", other.name))), step),
            (None, Some(node)) => step.call(RemovalCall::CheckNode(node.name.clone())),
            (None, None) => step.call(RemovalCall::CheckJoined(Box::new(machine.clone()))),
        };
    }

    /// Takes the result of the final check, and calls the provider at once if there is no objection.
    pub fn checked(&mut self, objection: Result<Option<String>, ClusterError>, step: &mut Step<'_>) -> Next {
        let (facts, record) = (step.facts, step.facts.record);
        let objection = match objection {
            Ok(objection) => objection,
            Err(error) => return step.failed("inspect", &record.machine, error),
        };
        let may_call =
            record.stage == Stage::Terminating && facts.acts() && facts.group.has_provider() && !facts.awaits_order;
        if objection.is_none() && may_call && (!facts.is_paused || self.last_remove.is_some()) {
            self.remove(step);
            return Next::Stay;
        }
        if objection.is_some() && record.marked {
            step.progress.retry.fail(step.timing);
        }
        self.objection = objection;
        step.progress.retry.in_flight = false;
        step.timing.wants_pass = true;
        Next::Stay
    }

    fn remove(&mut self, step: &mut Step<'_>) {
        self.is_calling_remove = true;
        let machine = step.facts.record.machine.clone();
        let listed = step.facts.group.latest().and_then(|listing| listing.machine(&machine));
        let was_running = listed.is_some_and(|it| it.state == MachineState::Running && !it.interrupted);
        step.call(RemovalCall::Remove { machine, was_running });
    }

    pub fn removed(&mut self, was_running: bool, result: Result<Removed, ProviderError>, step: &mut Step<'_>) -> Next {
        self.is_calling_remove = false;
        self.last_remove = Some(step.timing.instant);
        if result != Ok(Removed::Yes) {
            step.progress.retry.fail(step.timing);
            step.effects.extend(result.err().map(RemovalEffect::ProviderFailed));
            return Next::Stay;
        }
        step.progress.retry.succeed();
        let (group, record) = (step.facts.group_key(), step.facts.record);
        let event = match &record.cause {
            Cause::Drain(Drain { node, reason, .. }) => {
                let drain = step.timing.now.since(record.since);
                LoopEvent::Removed { group, node: node.name.clone(), reason: *reason, drain }
            }
            Cause::NoNode(reason) => LoopEvent::Destroyed { group, machine: record.machine.clone(), reason: *reason },
        };
        step.effects.extend([RemovalEffect::Accepted { was_running }, RemovalEffect::Report(event)]);
        Next::Enter(Stage::Gone)
    }
}
