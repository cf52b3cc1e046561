//! The planner's input.

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_model::{Brake, Time};
use serde::{Deserialize, Serialize};

use crate::memory::Memory;

/// Everything that a plan depends on.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    /// What the last plan asked to have remembered.
    pub memory: &'a Memory,
    /// The brakes that depend on past events. The planner adds the brakes that the snapshot shows.
    pub brakes: &'a [Brake],
    pub purpose: Purpose,
    pub now: Time,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// A pass of the daemon's loop. A wait with no timer yet starts now, and pools in `observe` mode are the last to be
    /// offered pending pods.
    Loop,
    /// `plan` and `explain`. A wait with no timer counts as over, and a pool in `observe` mode counts as active.
    Preview,
}
