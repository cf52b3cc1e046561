//! What a plan is made from.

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
