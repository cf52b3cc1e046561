//! Everything that a run takes from its scenario, worked out once so that every policy meets the same load.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::Config;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Budget, DaemonSet, Deployment, GroupKey, Node};

use super::{Incident, WorldSpec};
use crate::world::{Action, BudgetRule, GroupModel, Settings};

pub const MAX_NODES: u32 = 100_000;

#[derive(Default)]
pub struct Load {
    pub name: String,
    pub description: String,
    pub duration: Duration,
    pub settings: Settings,
    pub world: WorldSpec,
    /// The saved or recorded cluster that the run starts from.
    pub cluster: Arc<ClusterState>,
    pub recorded_config: Option<Arc<Config>>,
    pub permanent_nodes: Vec<Node>,
    pub daemon_sets: Vec<DaemonSet>,
    pub deployments: Vec<Deployment>,
    pub budgets: Vec<(Budget, BudgetRule)>,
    /// By the time since the start.
    pub actions: Vec<(Duration, Action)>,
    pub incidents: Vec<Incident>,
    /// Groups to add to the first pool of each config, as a config writes them.
    pub machine_types: Vec<serde_json::Value>,
    /// What was odd in the input, and what was done about it.
    pub notes: Vec<String>,
}

/// A group, as the world will play it.
pub struct Offer {
    pub key: GroupKey,
    pub model: GroupModel,
    pub startup_timeout: Duration,
    pub initial: u32,
}
