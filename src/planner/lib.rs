//! The planner: a pure function of config, snapshot, remembered timers, the time and a seed.

mod adjustments;
pub mod audit;
mod decisions;
pub mod explain;
mod facts;
mod inquiry;
mod memory;
mod migration;
mod packing;
mod pass;
mod plan;
mod reasons;
mod report;
mod scale_down;
mod scale_up;
pub mod scheduling;
mod simulation;
mod size_bounds;
mod validity;

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_model::{Brake, Time};
use serde::{Deserialize, Serialize};

pub use facts::ClusterFacts;
pub use inquiry::{MachineReport, NodeReport};
pub use memory::{Cooldown, Evicted, Hints, Memory, ObservedTemplate, Replacement, Timers};
pub use plan::{
    Addition, Adjustment, Destruction, Eviction, GroupSummary, Home, Ignored, Keep, MigrationPlan, Move, NodeCounts,
    PlacedPod, Plan, PlannedRemoval, PoolPlan, Read, Reclaim, Steps, Unplaced, Usage,
};
pub use reasons::{AddReason, DestroyReason, IgnoreReason, KeepReason, ReclaimReason, RemoveReason, UnplacedReason};
pub use scale_down::{pins, pins_of_the_dead};
pub use scale_up::PodFitResults;
pub use validity::{PlanValidity, same_but_for_untried_pods};

/// Everything that a plan depends on.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    /// What the last plan asked to have remembered.
    pub memory: &'a Memory,
    /// The brakes that follow from history. The planner adds those that the snapshot shows.
    pub brakes: &'a [Brake],
    pub purpose: Purpose,
    pub now: Time,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// A pass of the loop. A wait with no timer yet starts now, and pools that only observe choose their pods last.
    Loop,
    /// `plan` and `explain`. A wait with no timer is taken as served, and a pool that only observes as active.
    Preview,
}

pub struct Outcome {
    pub plan: Plan,
    /// For the next pass. It is right whether or not the plan is carried out.
    pub memory: Memory,
    pub validity: Option<PlanValidity>,
}

/// Debug builds, and so all tests, have every plan audited.
pub fn plan(input: Input<'_>) -> Outcome {
    let outcome = pass::decide(&ClusterFacts::new(input));
    if cfg!(debug_assertions) {
        let violations = crate::audit::violations(input, &outcome.plan);
        assert!(violations.is_empty(), "the plan at {} fails its audit: {violations:#?}", input.now);
    }
    outcome
}
