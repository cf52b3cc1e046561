//! Works out where the pods of a kept node would land if it were drained in addition to the plan.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::{Name, Node, ObjectKey, Pod, PodSpec, SharedSpec};

use crate::scheduling::{Lookups, NodeId, SchedulerState};
use crate::{Home, Input, Plan};

/// Identifies the nodes on which the planner places no pod, even if the scheduler's filters would allow it.
pub struct ClosedNodes<'a> {
    nodes: BTreeSet<&'a Name>,
    drain_taint: &'a str,
}

impl<'a> ClosedNodes<'a> {
    pub fn of(input: Input<'a>, plan: &'a Plan) -> Self {
        let nodes = plan.pools.iter().flat_map(|pool| &pool.remove).map(|removal| &removal.node).collect();
        Self { nodes, drain_taint: &input.config.drain_taint }
    }

    pub fn why_no_room(&self, node: &Node) -> Option<&'static str> {
        if self.nodes.contains(&node.name) || node.deleting {
            Some("is being removed")
        } else if node.has_foreign_drain_taint(self.drain_taint) {
            Some("is being drained by another autoscaler")
        } else if node.is_virtual() {
            Some("is a virtual node")
        } else if node.cordoned {
            Some("is cordoned")
        } else {
            (!node.ready).then_some("is not Ready")
        }
    }
}

/// For each of `pods` in order, the fullest node that it fits on, or a summary of the filters that reject it.
pub fn land(input: Input<'_>, plan: &Plan, from: &Name, pods: &[&Pod]) -> BTreeMap<ObjectKey, Result<Name, String>> {
    let lookups = &Lookups::of(&input.snapshot.cluster, None);
    let mut scheduler = state_after(input, lookups, plan, from);
    let closed = ClosedNodes::of(input, plan);
    let is_open = |id: &NodeId| scheduler[*id].is_present() && closed.why_no_room(&scheduler[*id].node).is_none();
    let open: Vec<NodeId> = scheduler.ids().filter(is_open).collect();
    let land_one = |pod: &&Pod| {
        let spec = as_moved(input, lookups, pod);
        let prefiltered = scheduler.pre_filter(&spec);
        let fitting = open.iter().copied().filter(|node_id| scheduler.fits(&prefiltered, *node_id));
        let Some(node_id) =
            fitting.min_by(|a, b| scheduler[*a].free().score().total_cmp(&scheduler[*b].free().score()))
        else {
            let fit_errors = open.iter().filter_map(|node_id| scheduler.check(&prefiltered, *node_id).err());
            return (pod.key(), Err(summarise_rules(fit_errors.map(|fit_error| fit_error.rule().into()))));
        };
        scheduler.place(&spec, node_id);
        (pod.key(), Ok(scheduler[node_id].node.name.clone()))
    };
    pods.iter().map(land_one).collect()
}

pub(super) fn as_moved(input: Input<'_>, lookups: &Lookups, pod: &Pod) -> SharedSpec {
    let requests = input.config.pods.assumed_requests(&pod.spec);
    lookups.to_schedule(&PodSpec { requests, is_successor: true, ..PodSpec::clone(&pod.spec) }.into())
}

/// The existing nodes once the plan is carried out, except the node `without`.
fn state_after(input: Input<'_>, lookups: &Lookups, plan: &Plan, without: &Name) -> SchedulerState {
    let cluster = &input.snapshot.cluster;
    let mut scheduler = SchedulerState::of(cluster, lookups, input.config.pods.filler_priority_below);
    let id_by_name: BTreeMap<&Name, NodeId> = cluster.nodes.keys().zip(scheduler.ids()).collect();
    let removals = || plan.pools.iter().flat_map(|pool| &pool.remove);
    let emptied = || removals().map(|removal| &removal.node).chain([without]).filter_map(|name| id_by_name.get(name));
    emptied().for_each(|node_id| scheduler.set_drained(*node_id, true));
    let placed = plan
        .placed
        .iter()
        .filter_map(|each| Some((lookups.pending(cluster, cluster.unbound_pods.get(&each.pod)?), &each.home)));
    let moved = removals().flat_map(|removal| {
        let moves = removal.moves.iter();
        moves.filter_map(|each| Some((as_moved(input, lookups, cluster.pod_on(&removal.node, &each.pod)?), &each.to)))
    });
    for (spec, home) in placed.chain(moved) {
        if let Home::Node(name) = home
            && let Some(node_id) = id_by_name.get(name)
        {
            scheduler.place(&spec, *node_id);
        }
    }
    emptied().for_each(|node_id| scheduler.set_present(*node_id, false));
    scheduler
}

fn summarise_rules(rules: impl Iterator<Item = &'static str>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    rules.for_each(|rule| *counts.entry(rule).or_default() += 1);
    if counts.is_empty() {
        return "no other node is Ready and stays".to_owned();
    }
    let counts: Vec<_> = counts.iter().map(|(rule, count)| format!("{count} by {rule}")).collect();
    format!("every node that stays refuses it: {}", counts.join(", "))
}
