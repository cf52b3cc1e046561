//! Plans what is written on pods: the deletion costs that make scale-ins empty whole nodes, and the undoing of surges.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_model::{Name, Pod, PodSpec, keys};
use rustc_hash::FxHashSet;

use super::surge;
use crate::decisions::NodeDecisions;
use crate::facts::{ClusterFacts, NodeFacts};
use crate::scheduling::NodeId;
use crate::trend::Trend;
use crate::{PodAdjustment, PodEdit};

/// Above the cost of a pod that has none.
const ANCHOR_COST: i32 = 1;
const MOST_ANCHORS: usize = 3;

pub fn pod_adjustments(
    facts: &ClusterFacts<'_>,
    pool: usize,
    trend: &Trend,
    decisions: &NodeDecisions,
) -> Vec<PodAdjustment> {
    let is_steering = facts.pools[pool].config.scale_down.deletion_costs && trend.moving_until.is_some();
    let anchors = if is_steering { anchors(facts, pool, decisions) } else { FxHashSet::default() };
    let mut adjustments = Vec::new();
    for &at in &facts.pools[pool].nodes {
        let (node_id, node) = (NodeId::at(at), &facts.nodes[at]);
        let node_cost = decisions.emptying.get(&node_id).copied();
        if (node_cost.is_none() && anchors.is_empty() || !node.totals.any_of_a_replica_set) && !node.totals.any_marked {
            continue;
        }
        // The pods of a node that is being drained are about to go, and are not worth a write. A passive drain may
        // outlast the moving load, though.
        let is_draining = is_steering && (node.phase.has_our_taint() || decisions.is_removed(node_id));
        for pod in node.pods.iter().filter(|pod| pod.must_leave() && !pod.terminating) {
            let anchor_cost = anchors.contains(&pod.uid).then_some(ANCHOR_COST);
            let wanted = anchor_cost.or(node_cost.filter(|_| is_steerable(facts, pod)));
            let edit = if surge::must_be_undone(facts, pod, decisions.of(node_id)) {
                PodEdit::UndoSurge
            } else if wanted != pod.deletion_cost.ours() && !is_draining {
                PodEdit::DeletionCost(wanted)
            } else {
                continue;
            };
            adjustments.push(PodAdjustment { pod: pod.reference(), node: node.node.name.clone(), edit });
        }
    }
    // A node that has left every pool is looked after by the first. One that is being drained is another installation's.
    if facts.pool_order().first() == Some(&pool) {
        let is_abandoned = |node: &&NodeFacts<'_>| {
            node.pool.is_none() && node.totals.any_marked && !node.node.annotations.contains(keys::DRAIN_REASON)
        };
        for node in facts.nodes.iter().filter(is_abandoned) {
            let undo = |pod: &Pod| PodAdjustment {
                pod: pod.reference(),
                node: node.node.name.clone(),
                edit: PodEdit::UndoSurge,
            };
            adjustments.extend(node.pods.iter().filter(|pod| surge::must_be_undone(facts, pod, None)).map(undo));
        }
    }
    adjustments
}

/// Only a ReplicaSet reads the cost. If someone has set a cost on one of its pods, ours on another pod would upset the
/// order that they chose.
fn is_steerable(facts: &ClusterFacts<'_>, pod: &Pod) -> bool {
    pod.spec.is_of_a_replica_set() && facts.workloads().replicated(pod).is_some_and(|(_, it)| !it.has_foreign_costs)
}

/// The widest topology over which the pod asks to be spread.
fn spread_key(spec: &PodSpec) -> Option<&Name> {
    let keys =
        spec.spread.iter().map(|it| &it.topology_key).chain(spec.prefers_apart.iter().map(|it| &it.topology_key));
    keys.min_by_key(|key| *key == keys::HOSTNAME)
}

/// The UIDs of the pods that a scale-in should delete last: one in each of a few domains, for every workload that asks
/// to be spread. A ReplicaSet ignores spread when it scales in, and could otherwise leave the workload in one zone.
fn anchors<'a>(facts: &ClusterFacts<'a>, pool: usize, decisions: &NodeDecisions) -> FxHashSet<&'a Name> {
    let mut workloads: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for &at in facts.pools[pool].nodes.iter().filter(|at| !facts.nodes[**at].phase.has_our_taint()) {
        let node = &facts.nodes[at];
        let node_cost = decisions.emptying.get(&NodeId::at(at)).copied().unwrap_or(0);
        for pod in node.pods.iter().take_while(|_| node.totals.any_of_a_replica_set) {
            let domain =
                spread_key(&pod.spec).filter(|_| is_steerable(facts, pod)).and_then(|key| node.node.labels.get(key));
            if let Some((domain, (workload, _))) = domain.and_then(|domain| Some((domain, facts.workloads().of(pod)?)))
            {
                let is_new = pod.deletion_cost.ours() != Some(ANCHOR_COST);
                workloads.entry(workload).or_default().push((Reverse(node_cost), is_new, domain, &pod.uid));
            }
        }
    }
    workloads.retain(|_, pods| pods.len() > 2);
    let mut anchors = FxHashSet::default();
    for mut pods in workloads.into_values() {
        pods.sort_unstable();
        let mut domains = FxHashSet::default();
        let firsts = pods.into_iter().filter(|(_, _, domain, _)| domains.insert(*domain));
        anchors.extend(firsts.take(MOST_ANCHORS).map(|(.., uid)| uid));
    }
    anchors
}
