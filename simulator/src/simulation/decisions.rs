//! Keeps what the loop did, and why.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ebbtide_controller::{LoopEvent, Observer, PassReport};
use ebbtide_model::Time;

use crate::report::{Decision, Deeds, Step, Unplaced};

pub struct DecisionLog {
    start: Time,
    deeds: Mutex<Deeds>,
}

impl DecisionLog {
    pub fn new(start: Time) -> Self {
        Self { start, deeds: Mutex::default() }
    }

    pub fn take(&self) -> Deeds {
        std::mem::take(&mut self.deeds())
    }

    fn deeds(&self) -> MutexGuard<'_, Deeds> {
        self.deeds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for DecisionLog {
    fn reads_plans(&self) -> bool {
        false
    }

    fn planned(&self, pass: &PassReport<'_>) {
        let by_reason = &mut self.deeds().unplaced;
        by_reason.clear();
        for pod in &pass.outcome.plan.unplaced {
            match by_reason.iter_mut().find(|known| known.reason == pod.reason) {
                Some(known) => known.pods += 1,
                None => {
                    let (example, detail) = (pod.pod.to_string(), pod.detail.clone());
                    by_reason.push(Unplaced { reason: pod.reason, pods: 1, example, detail });
                }
            }
        }
    }

    fn happened(&self, at: Time, what: &LoopEvent) {
        let (step, pool, subject, count, reason) = match what {
            LoopEvent::Ordered { group, count, reason } => {
                (Step::Buy, &group.pool, &group.group, *count, reason.to_string())
            }
            LoopEvent::DrainBegan { group, node, reason } => (Step::Drain, &group.pool, node, 1, reason.to_string()),
            LoopEvent::DrainCancelled { pool, node, why } => (Step::Reclaim, pool, node, 1, why.clone()),
            LoopEvent::Removed { group, node, reason, .. } => (Step::Remove, &group.pool, node, 1, reason.to_string()),
            LoopEvent::Destroyed { group, machine, reason } => {
                (Step::Destroy, &group.pool, machine, 1, reason.to_string())
            }
            LoopEvent::Migration { pool, name, status, detail, .. } => {
                (Step::Migrate, pool, name, 1, format!("{status}: {detail}"))
            }
            LoopEvent::Failed { pool, step, error } => (Step::Fail, pool, step, 1, error.clone()),
            _ => return,
        };
        let (seconds, pool, subject) = (at.since(self.start).as_secs_f64(), pool.clone(), subject.clone());
        let decision = Decision { seconds, step, pool, subject, count, reason };
        self.deeds().decisions.push(decision);
    }
}
