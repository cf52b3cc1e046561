//! Paces one plan's evictions. The scheduler places replacement pods in the order in which they are created, so
//! evicting one pod at a time, in the planned order, steers where they land.

use std::collections::VecDeque;
use std::time::Duration;

use ebbtide_planner::Eviction;
use tokio::time::Instant;

use crate::timing::Timing;

/// The pause between two evictions.
const GAP: Duration = Duration::from_millis(30);
/// How long the next eviction waits for a call that is still in flight.
const MAX_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    /// Waiting for the drain taints and the adjustments that must precede the first eviction.
    Gathering(Instant),
    /// Holds the time at which the last eviction was sent or skipped.
    Running(Instant),
}

#[derive(Default)]
pub(super) struct EvictionBatch {
    queue: VecDeque<Eviction>,
    phase: Phase,
}

impl EvictionBatch {
    /// Queues a plan's evictions. Ignored once the current batch has started to evict.
    pub fn offer(&mut self, evictions: VecDeque<Eviction>, timing: &Timing) {
        match self.phase {
            Phase::Running(_) => return,
            _ if evictions.is_empty() => self.phase = Phase::Idle,
            Phase::Idle => self.phase = Phase::Gathering(timing.instant),
            Phase::Gathering(_) => {}
        }
        self.queue = evictions;
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::Idle)
    }

    /// Returns the next eviction if it is due. `is_gathered` means that the taints and adjustments are in place, and
    /// `is_answered` that the previous eviction call has returned.
    pub fn due(&mut self, is_gathered: bool, is_answered: bool, timing: &mut Timing) -> Option<&Eviction> {
        match self.phase {
            Phase::Gathering(since) if is_gathered || timing.waited(since, MAX_WAIT * 5) => {
                self.phase = Phase::Running(timing.instant);
            }
            Phase::Running(since) if timing.waited(since, if is_answered { GAP } else { MAX_WAIT }) => {}
            _ => return None,
        }
        if self.queue.is_empty() {
            self.phase = Phase::Idle;
            timing.replan_now();
        }
        self.queue.front()
    }

    /// Whether the eviction that is due has waited too long for its checks, and should be skipped.
    pub fn is_out_of_patience(&self, timing: &mut Timing) -> bool {
        matches!(self.phase, Phase::Running(since) if timing.waited(since, MAX_WAIT))
    }

    /// Moves on from the eviction that is due, whether it was sent or skipped.
    pub fn step(&mut self, timing: &mut Timing) {
        self.queue.pop_front();
        self.phase = Phase::Running(timing.instant);
        timing.waited(timing.instant, GAP);
    }
}
