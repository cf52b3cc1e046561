//! Runs every filter for one pod.

use std::cmp::Ordering::Equal;

use ebbtide_model::{GroupKey, Name, SharedSpec};

use crate::facts::{ClusterFacts, Offering, Supply};
use crate::scheduling::{FitError, SchedulerState};
use crate::simulation::Simulation;

/// The filters' errors for a pod, on every node as it is and on a new node of every group.
pub struct PodFitResults {
    pub nodes: Vec<(Name, Vec<FitError>)>,
    pub groups: Vec<GroupFit>,
}

pub struct GroupFit {
    pub key: GroupKey,
    /// For a group with a catalogue: the cheapest offering that fits, or else the one that comes closest.
    pub offering: Option<Name>,
    pub price: Option<f64>,
    /// `None` where too little is known of a new node.
    pub errors: Option<Vec<FitError>>,
}

impl PodFitResults {
    pub fn of(pod: &SharedSpec, facts: &ClusterFacts<'_>) -> Self {
        let mut scheduler =
            SchedulerState::of(facts.cluster, &facts.lookups, facts.input.config.pods.filler_priority_below);
        let prefiltered = scheduler.pre_filter(pod);
        let nodes = scheduler
            .ids()
            .map(|node_id| (scheduler[node_id].node.name.clone(), scheduler.fit_errors(&prefiltered, node_id)))
            .collect();
        let mut simulation = Simulation::new(facts);
        let of_group = |at: usize| {
            let offerings = facts.offerings.of_group(at).iter();
            let tried = (offerings.filter(|it| it.supply != Supply::Withheld && it.paid.is_none()))
                .map(|it| (it, simulation.fit_errors_on_new_node(pod, it.id)));
            // Of the offerings that are too small, the dearest is likely to be the largest.
            let distance = |(it, errors): &(&Offering, Option<Vec<FitError>>)| match errors.as_deref() {
                Some([]) => (0, it.cost),
                errors => (errors.map_or(usize::MAX, <[_]>::len), -it.cost),
            };
            let (best, errors) = tried.min_by(|a, b| distance(a).partial_cmp(&distance(b)).unwrap_or(Equal)).unzip();
            let (offering, price) = (best.and_then(|it| it.name.clone()), best.and_then(|it| it.price));
            GroupFit { key: facts.groups[at].key.clone(), offering, price, errors: errors.flatten() }
        };
        Self { nodes, groups: (0..facts.groups.len()).map(of_group).collect() }
    }
}
