//! Hands each input of a removal to its stage, and makes the transitions between the stages.

use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_planner::Eviction;

use super::draining::Draining;
use super::gone::Gone;
use super::step::{Next, Progress, Step};
use super::terminating::Terminating;
use super::{Clearance, RemovalCall, RemovalEffect, RemovalFacts, RemovalReply, marks};
use crate::observer::LoopEvent;
use crate::retry::Retry;
use crate::state::{Drain, Removal, Stage, TimedBrake};
use crate::timing::Timing;

/// What a process knows of a removal beyond its record. A restart loses this, so the checks and waits are repeated.
pub(crate) struct RemovalMachine {
    progress: Progress,
    stages: Stages,
}

/// The state of every stage is kept throughout: another writer may move the record to any stage, and a removal can go
/// back from terminating to draining.
struct Stages {
    draining: Draining,
    terminating: Terminating,
    gone: Gone,
}

impl RemovalMachine {
    /// For a record that another process began, which may already have called the provider.
    pub fn found(record: &Removal, cluster: &ClusterState, timing: &Timing) -> Self {
        let (now, pods) = (timing.instant, record.drain().map_or(&[][..], |drain| cluster.pods_on(&drain.node.name)));
        let terminating = Terminating { last_remove: record.is_committed().then_some(now), ..Terminating::default() };
        Self {
            progress: Progress { retry: Retry::default(), seen: now, age: timing.now.since(record.since), staged: now },
            stages: Stages { draining: Draining::new(pods, now), terminating, gone: Gone::default() },
        }
    }

    /// For a record that this process has just made.
    pub fn begun(record: &Removal, needs_taint: bool, cluster: &ClusterState, timing: &Timing) -> Self {
        let mut machine = Self::found(record, cluster, timing);
        machine.stages.terminating.last_remove = None;
        machine.stages.draining.needs_taint = needs_taint;
        machine
    }

    /// For the record of `nodes destroy`, which begins in the terminating stage.
    pub fn requested(record: &Removal, timing: &Timing) -> Self {
        let mut machine = Self::begun(record, false, &ClusterState::default(), timing);
        machine.stages.terminating.needs_taint = true;
        machine
    }

    /// For a caller that paces the steps itself, and has no call in flight.
    pub fn end_back_off(&mut self) {
        self.progress.retry.succeed();
    }

    /// Says whether the latest plan asks for the drain. Otherwise the drain is on hold.
    pub fn set_planned(&mut self, is_planned: bool, timing: &Timing) {
        let held = &mut self.stages.draining.held;
        *held = if is_planned { None } else { held.or(Some(timing.instant)) };
    }

    /// Takes the removal as far as its current stage can go without waiting.
    pub fn step(&mut self, facts: RemovalFacts<'_>, timing: &mut Timing) -> Vec<RemovalEffect> {
        self.run(facts, timing, |stages, step| match (facts.record.stage, facts.record.drain()) {
            (Stage::Draining, Some(drain)) => stages.draining.step(drain, step),
            (Stage::Returning, Some(drain)) => untaint(drain, step),
            (Stage::Draining | Stage::Returning, None) => Next::Forget,
            (Stage::Terminating, _) => stages.terminating.step(step),
            (Stage::Gone, _) => stages.gone.step(step),
        })
    }

    pub fn receive(&mut self, reply: RemovalReply, facts: RemovalFacts<'_>, timing: &mut Timing) -> Vec<RemovalEffect> {
        self.run(facts, timing, |Stages { draining, terminating, gone }, step| match (reply, facts.record.drain()) {
            (RemovalReply::Inspected { asked, result }, Some(drain)) => draining.inspected(drain, asked, result, step),
            (RemovalReply::Tainted(result), Some(_)) => terminating.tainted(result, step),
            (RemovalReply::Untainted(Ok(()) | Err(ClusterError::NotFound(_))), Some(_)) => Next::Forget,
            (RemovalReply::Untainted(Err(error)), Some(drain)) => step.failed("give-back", &drain.node.name, error),
            (RemovalReply::NodeChecked(result), Some(drain)) => {
                let objection = result.map(|it| it.against_destroying(&step.rules(drain), draining.is_forced));
                terminating.checked(objection, step)
            }
            (RemovalReply::JoinChecked(result), None) => {
                terminating.checked(result.map(|joined| joined.then(|| "it has joined".into())), step)
            }
            (RemovalReply::Removed { was_running, result }, _) => terminating.removed(was_running, result, step),
            (RemovalReply::NodeDeleted { node, result }, _) => gone.deleted(node, result, step),
            // Another writer has replaced the record, so the reply says nothing about this removal.
            _ => {
                step.progress.retry.succeed();
                Next::Stay
            }
        })
    }

    pub fn cancel(&mut self, why: String, facts: RemovalFacts<'_>, timing: &mut Timing) -> Vec<RemovalEffect> {
        self.run(facts, timing, |_, _| Next::Cancel(why, Duration::ZERO))
    }

    /// Takes back what has been neither stored nor acted on, because another writer has changed the pool's state.
    pub fn withdraw(&mut self, facts: RemovalFacts<'_>, timing: &mut Timing) -> Vec<RemovalEffect> {
        self.run(facts, timing, |Stages { draining, terminating, .. }, step| {
            let is_untouched = !step.progress.retry.in_flight && step.progress.retry.failures == 0;
            let is_unsent = terminating.last_remove.is_none() && !terminating.is_calling_remove;
            match (facts.record.stage, facts.record.drain()) {
                _ if facts.is_stored => Next::Stay,
                (Stage::Draining, Some(drain)) if draining.needs_taint && is_untouched => {
                    let edit = marks::apply(drain, facts.record.since, facts.node());
                    step.effects.push(RemovalEffect::Unassume(drain.node.clone(), edit));
                    Next::Forget
                }
                (Stage::Terminating, Some(_)) if is_unsent => Next::Enter(Stage::Draining),
                (Stage::Terminating, None) if is_unsent => Next::Forget,
                _ => Next::Stay,
            }
        })
    }

    /// Forgets the removal if it is over.
    pub fn expire(&mut self, facts: RemovalFacts<'_>, timing: &mut Timing) -> Vec<RemovalEffect> {
        self.run(facts, timing, |stages, step| match facts.record.stage {
            Stage::Gone => stages.gone.expire(step),
            _ => Next::Stay,
        })
    }

    /// Whether a pod of the node may be evicted now.
    pub fn clear(
        &mut self,
        eviction: &Eviction,
        facts: RemovalFacts<'_>,
        timing: &mut Timing,
    ) -> (Clearance, Vec<RemovalEffect>) {
        let mut clearance = Clearance::Refused;
        let effects = self.run(facts, timing, |stages, step| {
            if let (Stage::Draining, Some(drain)) = (facts.record.stage, facts.record.drain()) {
                clearance = stages.draining.clear(eviction, drain, step);
            }
            Next::Stay
        });
        (clearance, effects)
    }

    fn run<'s>(
        &'s mut self,
        facts: RemovalFacts<'s>,
        timing: &'s mut Timing,
        act: impl FnOnce(&mut Stages, &mut Step<'s>) -> Next,
    ) -> Vec<RemovalEffect> {
        let mut step = Step { facts, timing, progress: &mut self.progress, effects: Vec::new() };
        match (act(&mut self.stages, &mut step), facts.record.drain()) {
            (Next::Stay, _) => {}
            (Next::Enter(stage), _) => self.stages.enter(stage, &mut step),
            (Next::Cancel(..), _) if facts.record.stage == Stage::Returning => {}
            (Next::Cancel(why, back_off), Some(drain)) => self.stages.cancel(drain, why, back_off, &mut step),
            (Next::Cancel(..), None) | (Next::Forget, _) => {
                step.effects.push(RemovalEffect::Forget);
                step.timing.replan_now();
            }
        }
        step.effects
    }

    pub fn is_in_flight(&self) -> bool {
        self.progress.retry.in_flight
    }

    pub fn needs_taint(&self) -> bool {
        self.stages.draining.needs_taint
    }

    pub fn has_failed(&self) -> bool {
        self.progress.retry.failures > 0
    }

    /// Whether the pods that remain on the node are to be deleted.
    pub fn is_forcing(&self) -> bool {
        self.stages.draining.is_forced && self.stages.draining.held.is_none()
    }

    /// How long the node has been empty, if it is.
    pub fn empty_for(&self, timing: &Timing) -> Option<Duration> {
        self.stages.draining.empty_since.map(|since| timing.instant - since)
    }

    pub fn is_calling_remove(&self) -> bool {
        self.stages.terminating.is_calling_remove
    }

    pub fn objection(&self) -> Option<&str> {
        self.stages.terminating.objection.as_deref()
    }

    pub fn is_lingering(&self) -> bool {
        self.stages.gone.is_lingering
    }
}

impl Stages {
    fn enter(&mut self, stage: Stage, step: &mut Step<'_>) {
        step.effects.push(RemovalEffect::SetStage(stage));
        step.progress.staged = step.timing.instant;
        self.draining.empty_since = None;
        self.terminating.objection = None;
        if !step.progress.retry.in_flight {
            step.progress.retry.succeed();
        }
        step.timing.wants_pass = true;
    }

    fn cancel(&mut self, drain: &Drain, why: String, back_off: Duration, step: &mut Step<'_>) {
        let (facts, node) = (step.facts, drain.node.name.clone());
        if !back_off.is_zero() {
            let detail = format!("its last drain was given up: {why}");
            step.effects
                .push(RemovalEffect::BackOff(node.clone(), TimedBrake { until: step.timing.now + back_off, detail }));
        }
        step.effects.push(RemovalEffect::Assume(drain.node.clone(), marks::undo(&drain.taint, facts.node())));
        self.enter(Stage::Returning, step);
        if facts.acts() {
            let pool = facts.pool.name.clone();
            step.effects.push(RemovalEffect::Report(LoopEvent::DrainCancelled { pool, node, why }));
        }
    }
}

/// The returning stage. The cancellation need not be stored first: after a restart, a drain whose taint is gone is
/// cancelled again.
fn untaint(drain: &Drain, step: &mut Step<'_>) -> Next {
    if !step.may_call() {
        return Next::Stay;
    }
    let edit = marks::undo(&drain.taint, step.facts.node());
    step.effects.push(RemovalEffect::Assume(drain.node.clone(), edit.clone()));
    step.call(RemovalCall::Untaint(drain.node.clone(), edit))
}
