//! An owned copy of the planner's inputs, from a live cluster or from a saved frame.

use std::sync::Arc;

use ebbtide_controller::recording::Frame;
use ebbtide_formats::dump::Partial;
use ebbtide_model::config::{Config, Pool};
use ebbtide_model::snapshot::Snapshot;
use ebbtide_model::{Brake, Time};
use ebbtide_planner::{Input, Memory, Plan, Purpose};

pub struct Situation {
    pub config: Config,
    /// No config was given, so the groups were inferred from labels, and say nothing about which nodes are ours.
    pub is_inferred: bool,
    /// Set for a dump that seems to lack part of the cluster.
    pub partial: Option<Partial>,
    pub snapshot: Snapshot,
    pub memory: Memory,
    pub brakes: Vec<Brake>,
    pub now: Time,
    /// For a recording, `purpose` and `seed` are those of the recorded pass, so that the same plan comes out.
    purpose: Purpose,
    seed: u64,
}

impl Situation {
    /// The config is the given one, else the frame's, else inferred from the nodes' labels.
    pub fn new(given: Option<Config>, frame: Frame) -> Self {
        let given = given.map(|given| given.with_groups_found_in(frame.config.as_deref()));
        let config = given.or(frame.config.map(Arc::unwrap_or_clone));
        Self {
            is_inferred: config.is_none(),
            config: config.unwrap_or_else(|| ebbtide_model::infer_config(&frame.snapshot.cluster)),
            partial: None,
            snapshot: frame.snapshot,
            memory: Arc::unwrap_or_clone(frame.memory),
            brakes: frame.brakes,
            now: frame.at,
            purpose: frame.purpose,
            seed: frame.seed,
        }
    }

    pub fn input(&self) -> Input<'_> {
        let Self { config, snapshot, memory, brakes, now, purpose, seed, .. } = self;
        Input { config, snapshot, memory, brakes, purpose: *purpose, now: *now, seed: *seed }
    }

    /// A pool that has no node while some node has no pool, which is what a mistyped selector looks like.
    pub fn pool_without_nodes(&self) -> Option<&Pool> {
        let selectors: Vec<_> = self.config.pools.iter().map(Pool::selector).collect();
        let nodes = || self.snapshot.cluster.nodes.values().filter(|node| !node.is_control_plane());
        nodes().find(|node| !selectors.iter().any(|selector| selector.matches(&node.labels)))?;
        let unmatched = selectors.iter().position(|selector| !nodes().any(|node| selector.matches(&node.labels)));
        self.config.pools.get(unmatched?)
    }

    pub fn plan(&self) -> Plan {
        ebbtide_planner::plan(self.input()).plan
    }
}
