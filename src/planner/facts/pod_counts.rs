//! Counts the bound pods of each spec. From one pass to the next, only the nodes that changed are counted again.

use std::sync::Arc;

use ebbtide_model::snapshot::Residents;
use ebbtide_model::{DeletionCost, Pod, SharedSpec, SpecId, Taint, keys};
use rustc_hash::FxHashMap;

use super::{NodeFacts, NodePhase};
use crate::RemoveReason;

/// Of the pods that a drain must move. A surging pod is in none of these counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub pods: i32,
    /// The pods that are not terminating.
    pub replicas: i32,
    pub ready: i32,
    /// The part of `ready` on nodes that will go whatever happens to their pods.
    pub doomed: i32,
    /// The pods with a deletion cost that someone else set.
    pub foreign_costs: i32,
    /// The sum of the indices of the pods' nodes. For a single pod, that is its node.
    pub node_sum: i64,
}

#[derive(Clone, Debug, Default)]
pub struct PodCounts {
    /// Indexed like the nodes.
    nodes: Vec<CountedNode>,
    /// With the number of its pods, surging ones included. Holding the spec keeps its id from being reused.
    by_spec: FxHashMap<SpecId, (SharedSpec, i32, Counts)>,
}

#[derive(Clone, Debug, Default)]
struct CountedNode {
    residents: Option<Arc<Residents>>,
    is_ready: bool,
    is_doomed: bool,
}

impl PodCounts {
    /// Brings the counts up to date. That is quick if few pods have changed and the nodes are the same.
    pub fn update(&mut self, nodes: &[NodeFacts<'_>]) {
        if self.nodes.len() != nodes.len() {
            *self = Self { nodes: vec![CountedNode::default(); nodes.len()], by_spec: FxHashMap::default() };
        }
        for (at, node_facts) in nodes.iter().enumerate() {
            let (known, is_ready, is_doomed) = (&self.nodes[at], node_facts.node.ready, is_doomed(node_facts));
            if known.residents.as_ref().map(Arc::as_ptr) != node_facts.residents.map(Arc::as_ptr)
                || (known.is_ready, known.is_doomed) != (is_ready, is_doomed)
            {
                self.count(at, -1);
                self.nodes[at] = CountedNode { residents: node_facts.residents.cloned(), is_ready, is_doomed };
                self.count(at, 1);
            }
        }
        self.by_spec.retain(|_, (_, pods, _)| *pods > 0);
    }

    fn count(&mut self, at: usize, sign: i32) {
        let node = &self.nodes[at];
        for pod in node.residents.iter().flat_map(|pods| pods.iter()).filter(|pod| pod.must_leave()) {
            let new = || (pod.spec.clone(), 0, Counts::default());
            let (_, pods, counts) = self.by_spec.entry(pod.spec.id()).or_insert_with(new);
            *pods += sign;
            if !pod.surging {
                counts.add(pod, sign, node.is_ready, node.is_doomed);
                counts.node_sum += i64::from(sign) * at as i64;
            }
        }
    }

    /// In no particular order.
    pub fn specs(&self) -> impl ExactSizeIterator<Item = (&SharedSpec, &Counts)> {
        self.by_spec.values().map(|(spec, _, counts)| (spec, counts))
    }
}

impl Counts {
    pub fn add(&mut self, pod: &Pod, sign: i32, is_node_ready: bool, is_node_doomed: bool) {
        let is_ready = pod.ready && !pod.terminating && is_node_ready;
        self.pods += sign;
        self.replicas += sign * i32::from(!pod.terminating);
        self.ready += sign * i32::from(is_ready);
        self.doomed += sign * i32::from(is_ready && is_node_doomed);
        self.foreign_costs += sign * i32::from(matches!(pod.deletion_cost, DeletionCost::Theirs(_)));
    }
}

pub fn is_doomed(node_facts: &NodeFacts<'_>) -> bool {
    let is_notice = |taint: &Taint| keys::TERMINATION_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix));
    !node_facts.is_steady
        && (node_facts.is_interrupted()
            || node_facts.node.taints.iter().any(is_notice)
            || matches!(node_facts.phase, NodePhase::Terminating(_) | NodePhase::LeavingElsewhere)
            || node_facts.phase == NodePhase::Draining(RemoveReason::Requested))
}
