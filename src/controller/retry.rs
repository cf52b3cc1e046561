//! Keeps a step to one call at a time, with a jittered back-off after each failure.

use std::time::Duration;

use ebbtide_model::doubled;
use tokio::time::Instant;

use crate::timing::Timing;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub(crate) struct Retry {
    pub in_flight: bool,
    /// Consecutive failures.
    pub failures: u32,
    not_before: Option<Instant>,
}

impl Retry {
    /// Returns whether a call may start now, and if so marks it as in flight.
    pub fn begin(&mut self, timing: &mut Timing) -> bool {
        let may = !self.in_flight && self.not_before.is_none_or(|at| timing.reached(at));
        self.in_flight |= may;
        may
    }

    /// Whether the step is still backing off. If so, schedules a replan for the end of the back-off. For steps that are
    /// retried only when a new plan asks for them again.
    pub fn holds_back(&self, timing: &mut Timing) -> bool {
        self.not_before.filter(|at| *at > timing.instant).map(|at| timing.replan_at(at)).is_some()
    }

    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    pub fn fail(&mut self, timing: &mut Timing) {
        let wait = timing.jittered(doubled(FIRST_WAIT, self.failures).min(LONGEST_WAIT));
        *self =
            Self { in_flight: false, failures: self.failures.saturating_add(1), not_before: Some(timing.after(wait)) };
    }
}
