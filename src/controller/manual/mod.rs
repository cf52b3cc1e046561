//! Carries out one order or one removal for `ebbtide nodes`, with the same state machines as the loop.
//!
//! A command holds no Lease, and needs no daemon. It stores its intent first, like the loop, and then makes the calls
//! itself, one after another.

pub mod cleanup;
mod order;
mod removal;

use std::time::Duration;

use ebbtide_model::cluster::Cluster;
use ebbtide_model::config::{Config, Pool};
use ebbtide_model::provider::{GroupSpec, Provider};

use crate::timing::Clock;

pub use crate::lifecycle::removal::marks;
pub use order::{OrderOutcome, machines_to_order, order};
pub use removal::remove;

/// The interval at which commands poll while they wait.
pub const POLL: Duration = Duration::from_millis(500);

/// A callback for the progress messages of a long operation. A message may quote untrusted text from outside.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// A group that a command may resize: it has a provider, and its pool is not in observe mode.
pub struct Supply<'a> {
    pub config: &'a Config,
    pub pool: &'a Pool,
    pub spec: GroupSpec,
    pub provider: &'a dyn Provider,
    pub cluster: &'a dyn Cluster,
    pub clock: &'a dyn Clock,
}
