//! How metrics, Events, recordings and the simulator's report learn what the loop does.

use std::time::Duration;

use ebbtide_model::{GroupKey, MigrationStatus, Name, ObjectKey, Time};
use ebbtide_planner::{AddReason, DestroyReason, Input, Outcome, RemoveReason};
use serde::{Deserialize, Serialize};

/// Receives reports from the loop. The methods are called on the loop itself, so they must not block.
pub trait Observer: Send + Sync {
    /// Called for each new plan. A pass whose inputs are unchanged makes no plan.
    fn planned(&self, _pass: &PassReport<'_>) {}

    /// Whether this observer reads the details of plans. If none does, the loop skips any plan that would differ from
    /// the last one only in its figures and wording.
    fn reads_plans(&self) -> bool {
        true
    }

    /// A heartbeat: called on every tick, whether or not the loop planned.
    fn ticked(&self, _now: Time) {}

    fn happened(&self, _at: Time, _what: &LoopEvent) {}
}

pub struct PassReport<'a> {
    pub input: Input<'a>,
    pub outcome: &'a Outcome,
    /// Real elapsed time, even in the simulator.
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
    /// A lone replica's successor was started. The replica is evicted once the successor is Ready.
    SurgeBegan {
        group: GroupKey,
        node: Name,
        pod: ObjectKey,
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
    /// A migration changed status, was blocked by a limit, or began another attempt.
    Migration {
        pool: Name,
        name: Name,
        status: MigrationStatus,
        attempt_failed: bool,
        detail: String,
    },
    /// `step` comes from a small fixed set, so it is safe as a metric label.
    Failed {
        pool: Name,
        step: Name,
        error: String,
    },
}
