//! The time of one iteration, and when the next iteration and the next plan are due.

use std::time::Duration;

use ebbtide_model::Time;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

/// How long the watch cache or a provider's listing may lag behind one of our writes before we stop waiting for it.
pub(crate) const MAX_LAG: Duration = Duration::from_secs(60);
/// Stands in for "never", and is small enough to add to any `Instant` without overflow.
const FOREVER: Duration = Duration::from_hours(24 * 3650);

/// The wall clock. Sleeps use `tokio::time`, which the simulator pauses.
pub trait Clock: Send + Sync {
    fn now(&self) -> Time;

    /// How long the cluster and the providers are certain not to change on their own. Only the simulator can know.
    fn still_for(&self) -> Duration {
        Duration::ZERO
    }

    /// The minimum time between passes. The simulator raises it to trade accuracy for speed.
    fn step(&self) -> Duration {
        Duration::ZERO
    }
}

pub(crate) struct Timing {
    /// The wall-clock time of this iteration, for timestamps that are stored. The wall clock may jump.
    pub now: Time,
    /// The monotonic time of this iteration. Safety waits use this, so that a clock jump cannot cut them short.
    pub instant: Instant,
    /// When the next iteration is due. Each iteration computes this from scratch.
    pub wake: Instant,
    /// Something that the planner reads may have changed.
    pub wants_pass: bool,
    /// When to plan even if nothing has changed.
    pub replan: Option<Instant>,
    pub rng: ChaCha8Rng,
}

impl Timing {
    pub fn new(now: Time, seed: u64) -> Self {
        let instant = Instant::now();
        Self { now, instant, wake: instant, wants_pass: true, replan: None, rng: ChaCha8Rng::seed_from_u64(seed) }
    }

    pub fn begin_iteration(&mut self, now: Time) {
        (self.now, self.instant) = (now, Instant::now());
        self.wake = self.after(FOREVER);
    }

    pub fn after(&self, wait: Duration) -> Instant {
        self.instant + wait.min(FOREVER)
    }

    /// Whether `at` has been reached. If not, schedules an iteration for that instant.
    pub fn reached(&mut self, at: Instant) -> bool {
        if at > self.instant {
            self.wake = self.wake.min(at);
        }
        at <= self.instant
    }

    /// Whether `wait` has elapsed since `since`. If not, schedules an iteration for when it will have.
    pub fn waited(&mut self, since: Instant, wait: Duration) -> bool {
        self.reached(since + wait.min(FOREVER))
    }

    pub fn replan_now(&mut self) {
        self.replan_at(self.instant);
    }

    pub fn replan_at(&mut self, at: Instant) {
        self.replan = Some(self.replan.map_or(at, |earlier| earlier.min(at)));
    }

    /// A random duration between 75% and 100% of `wait`.
    pub fn jittered(&mut self, wait: Duration) -> Duration {
        let millis = wait.min(FOREVER).as_millis() as u64;
        Duration::from_millis(self.rng.random_range(millis - millis / 4..=millis))
    }
}
