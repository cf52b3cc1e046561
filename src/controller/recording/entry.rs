//! The lines of a segment. Later releases must read them, so a field may be added, with a default, but never changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::{GroupView, Object, ObjectId};
use ebbtide_model::{Brake, Catalogue, DeletionCost, GroupKey, Name, Phase, Pod, SharedSpec, Time, Waiting};
use ebbtide_planner::{Hints, Memory, Purpose};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::LoopEvent;
use crate::state::timers_v1::{TimersV1, converted};

pub const VERSION: u32 = 1;
/// How every segment begins.
pub const MAGIC: &[u8] = br#"{"ebbtide_recording":"#;

#[derive(Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "ebbtide_recording")]
    pub version: u32,
    /// The release that wrote it.
    pub release: String,
    pub start: Time,
    pub hashed: bool,
}

/// Each but `Moment` and `Happened` holds until a later one replaces it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    Config(Arc<Config>),
    /// Pods name it by its place among the specs of the segment.
    Spec(SharedSpec),
    Pod(StoredPod),
    /// Any object but a pod.
    Put(Object),
    Remove(ObjectId),
    /// What a provider answered.
    Group {
        key: GroupKey,
        /// Its listing lacks the catalogue, which is large and seldom changes.
        view: Option<GroupView>,
    },
    /// For the listings of the group that follow.
    Catalogue {
        key: GroupKey,
        catalogue: Option<Arc<Catalogue>>,
    },
    Memory(StoredMemory),
    Plan(Arc<Value>),
    /// Closes a frame. What a crash left after the last of these does not count.
    Moment(Moment),
    /// For people to read. Nothing depends on its form.
    Happened {
        at: Time,
        what: Value,
    },
}

impl Entry {
    pub fn happened(at: Time, what: &LoopEvent) -> Self {
        Self::Happened { at, what: serde_json::json!(what) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Moment {
    pub at: Time,
    pub planned: bool,
    pub follows: bool,
    pub purpose: Purpose,
    pub seed: u64,
    pub brakes: Vec<Brake>,
    /// With a new config: its discovered groups, each with the entry that found it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discovered: Vec<(GroupKey, Name)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredMemory {
    timers: BTreeMap<Name, TimersV1>,
    hints: Hints,
}

impl From<Memory> for StoredMemory {
    fn from(Memory { timers, hints }: Memory) -> Self {
        Self { timers: converted(timers), hints }
    }
}

impl From<StoredMemory> for Memory {
    fn from(StoredMemory { timers, hints }: StoredMemory) -> Self {
        Self { timers: converted(timers), hints }
    }
}

/// A pod, with a number in place of its spec.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredPod {
    name: Name,
    uid: Name,
    pub spec: usize,
    node: Option<Name>,
    created: Option<Time>,
    started: Option<Time>,
    phase: Phase,
    ready: bool,
    terminating: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    surging: bool,
    #[serde(skip_serializing_if = "DeletionCost::is_unset")]
    deletion_cost: DeletionCost,
    waiting: Option<Box<Waiting>>,
}

impl StoredPod {
    pub fn new(pod: Pod, spec: usize) -> Self {
        let Pod {
            name,
            uid,
            spec: _,
            node,
            created,
            started,
            phase,
            ready,
            terminating,
            surging,
            deletion_cost,
            waiting,
        } = pod;
        Self { name, uid, spec, node, created, started, phase, ready, terminating, surging, deletion_cost, waiting }
    }

    pub fn with_spec(self, spec: SharedSpec) -> Pod {
        let Self {
            name,
            uid,
            spec: _,
            node,
            created,
            started,
            phase,
            ready,
            terminating,
            surging,
            deletion_cost,
            waiting,
        } = self;
        Pod { name, uid, spec, node, created, started, phase, ready, terminating, surging, deletion_cost, waiting }
    }
}
