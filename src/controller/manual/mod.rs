//! Manual requests: what `nodes provision` and `nodes destroy` store, and how the loop handles those records.
//!
//! A command stores its intent and then calls the provider itself, so it needs no daemon. Its order is stored as
//! closed: the loop counts the order towards limits and delays removals for it, but never sends it again.

mod follow;
mod records;
mod reservation;

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::config::Pool;
use ebbtide_model::{Name, Time};
use serde::{Deserialize, Serialize};

use super::context::MAX_LAG;

pub use super::removals::marks;
pub(super) use follow::show_reserved;
pub use records::{last_objection, machines_named};
pub use reservation::RESERVATION;
pub use reservation::Reservation;

/// After this long, the watch cache and every listing are assumed to show a command's change, even with clock skew.
pub const SHOWN_AFTER: Duration = MAX_LAG.saturating_mul(2);
/// The minimum time for which a command leaves its taint on a node, so that a daemon sees the removal coming and does
/// not count the node as lost.
const NOTICE: Duration = Duration::from_secs(3);

/// How long a command waits between tainting a node and removing its machine.
pub fn settling(pool: &Pool) -> Duration {
    pool.drain.settle.max(NOTICE)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManualRequests {
    /// Keyed by a random id. A reservation is kept until its nodes are annotated with it.
    pub reservations: BTreeMap<Name, Reservation>,
    /// When a command last changed each group's size.
    pub resized: BTreeMap<Name, Time>,
}

impl ManualRequests {
    /// Whether a resize of the group that the loop saw at `noticed` may have been made by a command.
    fn explains(&self, group: &Name, noticed: Time) -> bool {
        self.resized.get(group).is_some_and(|at| noticed.since(*at).max(at.since(noticed)) <= SHOWN_AFTER)
    }
}
