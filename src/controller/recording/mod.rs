//! Recordings: what the planner saw and decided, pass by pass.
//!
//! A recording is a folder of segments. Each is JSON lines in one zstd stream, and stands alone: a header, a whole
//! snapshot, and then only changes. [`entry`] defines the lines, [`encode`] and [`decode`] turn [`Frame`]s into lines
//! and back, [`segments`] rotates the files, and [`recorder`] keeps all of that off the loop's thread.

mod changes;
mod decode;
mod encode;
mod entry;
mod export;
mod hashing;
mod reader;
mod recorder;
mod segments;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_model::{Brake, Time};
use ebbtide_planner::{Input, Memory, Plan, Purpose};
use serde_json::{Value, json};

pub use export::export;
pub use reader::{Frames, holds_real_names, is_recording, is_recording_text, moment, moment_of, read};
pub use recorder::Recorder;
pub use segments::save_snapshot;
pub use settings::Settings;

/// One moment of a recording.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub at: Time,
    pub snapshot: Snapshot,
    /// Its `providers` are left out, since they say where credentials are.
    pub config: Option<Arc<Config>>,
    pub memory: Arc<Memory>,
    /// `memory` is what the plan of the frame before asked to have remembered.
    pub follows: bool,
    pub brakes: Vec<Brake>,
    pub purpose: Purpose,
    pub seed: u64,
    /// The plan that was made, as [`decisions`] gave it. It stays JSON, so that any release can read any other's.
    pub plan: Option<Arc<Value>>,
    /// Its names were hashed.
    pub hashed: bool,
}

impl Frame {
    /// A moment at which no plan was made.
    pub fn unplanned(at: Time, snapshot: Snapshot) -> Self {
        Self {
            at,
            snapshot,
            config: None,
            memory: Arc::default(),
            follows: false,
            brakes: Vec::new(),
            purpose: Purpose::Preview,
            seed: 0,
            plan: None,
            hashed: false,
        }
    }

    /// The planner's input at this moment.
    pub fn input<'a>(&'a self, config: &'a Config, memory: &'a Memory) -> Input<'a> {
        let Self { snapshot, brakes, purpose, seed, .. } = self;
        Input { config, snapshot, memory, brakes, purpose: *purpose, now: self.at, seed: *seed }
    }
}

/// The plan's JSON, with the pods that each pool was to evict next.
pub fn decisions(plan: &Plan) -> Value {
    let mut document = json!(plan);
    for (at, pool) in plan.pools.iter().enumerate() {
        document["pools"][at]["evict"] = pool.steps.evictions.iter().map(|each| each.pod.key.to_string()).collect();
    }
    document
}
