//! How metrics, Events, recordings and the simulator's report learn what the loop does.

use std::time::Duration;

use ebbtide_model::{GroupKey, MigrationStatus, Name, ObjectKey, Time};
use ebbtide_planner::{AddReason, DestroyReason, Input, Outcome, RemoveReason};
use serde::{Deserialize, Serialize};

/// Its methods are called from the loop, so they must not block.
pub trait Observer: Send + Sync {
    /// A plan was made. A pass in which nothing can have changed makes none.
    fn planned(&self, _pass: &PassReport<'_>) {}

    /// If no observer does, no plan is made that could differ from the last only in its figures and wording.
    fn reads_plans(&self) -> bool {
        true
    }

    /// The loop is alive, whether or not it planned.
    fn ticked(&self, _now: Time) {}

    fn happened(&self, _at: Time, _what: &LoopEvent) {}
}

pub struct PassReport<'a> {
    pub input: Input<'a>,
    pub outcome: &'a Outcome,
    /// By the real clock.
    pub took: Duration,
}

/// A step that took effect, or failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum LoopEvent {
    Ordered {
        group: GroupKey,
        count: u32,
        reason: AddReason,
    },
    Joined {
        group: GroupKey,
        node: Name,
        boot: Duration,
    },
    DrainBegan {
        group: GroupKey,
        node: Name,
        reason: RemoveReason,
    },
    Evicted {
        group: GroupKey,
        node: Name,
        pod: ObjectKey,
    },
    EvictionRefused {
        group: GroupKey,
        node: Name,
        pod: ObjectKey,
        message: String,
    },
    DrainCancelled {
        pool: Name,
        node: Name,
        why: String,
    },
    Removed {
        group: GroupKey,
        node: Name,
        reason: RemoveReason,
        drain: Duration,
    },
    Destroyed {
        group: GroupKey,
        machine: Name,
        reason: DestroyReason,
    },
    /// A migration has a new status, meets a limit, or begins another attempt.
    Migration {
        pool: Name,
        name: Name,
        status: MigrationStatus,
        attempt_failed: bool,
        detail: String,
    },
    /// `step` is one of a few fixed words, fit for a metric's label.
    Failed {
        pool: Name,
        step: Name,
        error: String,
    },
}
