//! What the stages of a removal share during one step.

use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::cluster::ClusterError;
use tokio::time::Instant;

use super::checks::Rules;
use super::{RemovalCall, RemovalEffect, RemovalFacts};
use crate::retry::Retry;
use crate::state::{Drain, Stage};
use crate::timing::{MAX_LAG, Timing};

/// The drain back-off after a cancellation for something that the watch cache may not show yet. The node is not picked
/// again until the cache must have caught up.
pub(super) const BRIEF_BACK_OFF: Duration = MAX_LAG;

/// The state that lasts through all stages.
pub(super) struct Progress {
    /// A removal has at most one call in flight.
    pub retry: Retry,
    /// When this process first saw the removal. `age` is how old the removal was at that time.
    pub seen: Instant,
    pub age: Duration,
    /// When the removal entered its current stage.
    pub staged: Instant,
}

pub(super) struct Step<'s> {
    pub facts: RemovalFacts<'s>,
    pub timing: &'s mut Timing,
    pub progress: &'s mut Progress,
    pub effects: Vec<RemovalEffect>,
}

/// How a stage ends one step.
pub(super) enum Next {
    Stay,
    Enter(Stage),
    /// Holds the reason, and how long the node is not chosen again.
    Cancel(String, Duration),
    Forget,
}

impl<'s> Step<'s> {
    pub fn is_older_than(&mut self, age: Duration) -> bool {
        self.timing.waited(self.progress.seen, age.saturating_sub(self.progress.age))
    }

    /// Whether a call may start now. If so, it counts as in flight from here on.
    pub fn may_call(&mut self) -> bool {
        self.progress.retry.begin(self.timing)
    }

    pub fn call(&mut self, call: RemovalCall) -> Next {
        self.effects.push(RemovalEffect::Call(call));
        Next::Stay
    }

    pub fn failed(&mut self, step: &'static str, subject: &Name, error: ClusterError) -> Next {
        self.effects.push(RemovalEffect::ClusterFailed { step, subject: subject.clone(), error });
        self.progress.retry.fail(self.timing);
        Next::Stay
    }

    pub fn rules(&self, drain: &'s Drain) -> Rules<'s> {
        Rules { config: self.facts.config, pool: self.facts.pool, drain, now: self.timing.now }
    }
}
