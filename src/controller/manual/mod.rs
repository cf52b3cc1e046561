//! What a command stores when it orders or destroys machines, and what the loop makes of that.
//!
//! The command records its intent and then calls the provider itself, so it needs no daemon. Its order is stored as
//! closed: the loop counts it towards limits and holds removals back for it, but never sends it a second time.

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

/// After this long, every view and listing shows what a command did, whatever its clock said.
pub const SHOWN_AFTER: Duration = MAX_LAG.saturating_mul(2);
/// The least time for which a command's taint shows, so that a daemon does not count the node as lost.
const NOTICE: Duration = Duration::from_secs(3);

/// How long a node that a command has tainted stays.
pub fn settling(pool: &Pool) -> Duration {
    pool.drain.settle.max(NOTICE)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManualRequests {
    /// By an id of no meaning. Each stays until its nodes carry it.
    pub reservations: BTreeMap<Name, Reservation>,
    /// By group: when a command last changed its size.
    pub resized: BTreeMap<Name, Time>,
}

impl ManualRequests {
    /// Whether a change of the group's size that was noticed at that time may have been a command's.
    fn explains(&self, group: &Name, noticed: Time) -> bool {
        self.resized.get(group).is_some_and(|at| noticed.since(*at).max(at.since(noticed)) <= SHOWN_AFTER)
    }
}
