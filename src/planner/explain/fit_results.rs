//! Runs every filter for one pod.

use ebbtide_model::{GroupKey, Name, SharedSpec};

use crate::facts::ClusterFacts;
use crate::scheduling::{FitError, SchedulerState};
use crate::simulation::Simulation;

/// The filters' errors for a pod, on every node as it is and on a new node of every group.
pub struct PodFitResults {
    pub nodes: Vec<(Name, Vec<FitError>)>,
    /// `None` where too little is known of a new node.
    pub groups: Vec<(GroupKey, Option<Vec<FitError>>)>,
}

impl PodFitResults {
    pub fn of(pod: &SharedSpec, facts: &ClusterFacts<'_>) -> Self {
        let mut scheduler = SchedulerState::of(facts.cluster, facts.input.config.pods.filler_priority_below);
        let prefiltered = scheduler.pre_filter(pod);
        let nodes = scheduler
            .ids()
            .map(|node_id| (scheduler[node_id].node.name.clone(), scheduler.fit_errors(&prefiltered, node_id)))
            .collect();
        let mut simulation = Simulation::new(facts);
        let of_group = |at: usize| {
            (facts.groups[at].key.clone(), simulation.fit_errors_on_new_node(pod, facts.groups[at].offering))
        };
        Self { nodes, groups: (0..facts.groups.len()).map(of_group).collect() }
    }
}
