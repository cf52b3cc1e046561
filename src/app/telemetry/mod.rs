//! How the daemon tells what it does: logs, metrics and Kubernetes Events. Each is an `Observer` of the loop.

mod decisions;
mod events;
mod logging;
mod metrics;

use std::sync::{Mutex, MutexGuard, PoisonError};

use ebbtide_planner::KeepReason;

pub use decisions::DecisionLog;
pub use events::Events;
pub use logging::LogArgs;
pub use metrics::{Appraiser, Metrics, Vitals};

/// Whether a node is kept for the reason that most nodes are, most of the time. Telling of each would bury the rest.
fn is_ordinary(reason: KeepReason) -> bool {
    use KeepReason::*;
    matches!(
        reason,
        Permanent | GrowOnly | Starting | NoHome | Needed | InUse | Setpoint | Headroom | Queued | Migration
    )
}

/// Telemetry that is half updated is still worth having.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
