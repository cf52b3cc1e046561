//! The planner: a pure function of config, snapshot, remembered timers, the time and a seed.

mod adjustments;
pub mod audit;
mod decisions;
pub mod explain;
mod facts;
mod input;
mod inspector;
mod memory;
mod migration;
mod packing;
mod pass;
mod plan;
mod provisioning;
mod reasons;
mod report;
pub mod savings;
mod scale_down;
mod scale_up;
pub mod scheduling;
mod simulation;
mod size_bounds;
mod trend;
mod validity;

pub use input::{Input, Purpose};
pub use inspector::{Inspector, MachineReport, NodeReport};
pub use memory::{Cooldown, Evicted, Hints, Memory, ObservedTemplate, PurchaseAttempt, Replacement, Timers};
pub use pass::Outcome;
pub use plan::{
    Addition, Adjustment, Destruction, Eviction, GroupSummary, Home, Ignored, Keep, MigrationPlan, Move, NodeCounts,
    OfferingSummary, PlacedPod, Plan, PlannedRemoval, PodAdjustment, PodEdit, PoolPlan, Read, Reclaim, RequestPlan,
    Steps, Unplaced, Usage,
};
pub use reasons::{AddReason, DestroyReason, IgnoreReason, KeepReason, ReclaimReason, RemoveReason, UnplacedReason};
pub use scale_down::{pins, pins_of_the_dead};
pub use validity::same_but_for_untried_pods;

/// Makes a plan. Debug builds, and so all tests, audit every plan.
pub fn plan(input: Input<'_>) -> Outcome {
    let outcome = pass::decide(input);
    if cfg!(debug_assertions) {
        let violations = crate::audit::violations(input, &outcome.plan);
        assert!(violations.is_empty(), "the plan at {} fails its audit: {violations:#?}", input.now);
    }
    outcome
}
