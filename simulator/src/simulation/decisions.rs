//! Keeps what the loop did, and why.

use std::sync::{Mutex, PoisonError};

use ebbtide::lifecycle::{Happening, Observer};
use ebbtide::model::Time;

use crate::report::{Decision, Step};

pub struct DecisionLog {
    start: Time,
    decisions: Mutex<Vec<Decision>>,
}

impl DecisionLog {
    pub fn new(start: Time) -> Self {
        Self { start, decisions: Mutex::default() }
    }

    pub fn take(&self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Observer for DecisionLog {
    fn reads_plans(&self) -> bool {
        false
    }

    fn happened(&self, at: Time, what: &Happening) {
        let (step, pool, subject, count, reason) = match what {
            Happening::Ordered { group, count, reason } => {
                (Step::Buy, &group.pool, &group.group, *count, reason.to_string())
            }
            Happening::DrainBegan { group, node, reason } => (Step::Drain, &group.pool, node, 1, reason.to_string()),
            Happening::DrainCancelled { pool, node, why } => (Step::Reclaim, pool, node, 1, why.clone()),
            Happening::Removed { group, node, reason, .. } => (Step::Remove, &group.pool, node, 1, reason.to_string()),
            Happening::Destroyed { group, machine, reason } => {
                (Step::Destroy, &group.pool, machine, 1, reason.to_string())
            }
            Happening::Migration { pool, name, status, detail, .. } => {
                (Step::Migrate, pool, name, 1, format!("{status}: {detail}"))
            }
            Happening::Failed { pool, step, error } => (Step::Fail, pool, step, 1, error.clone()),
            _ => return,
        };
        let (seconds, pool, subject) = (at.since(self.start).as_secs_f64(), pool.clone(), subject.clone());
        let decision = Decision { seconds, step, pool, subject, count, reason };
        self.decisions.lock().unwrap_or_else(PoisonError::into_inner).push(decision);
    }
}
