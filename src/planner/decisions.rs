//! What has been decided for each node.

use std::collections::BTreeSet;

use ebbtide_model::Name;

use super::scheduling::NodeId;
use super::{KeepReason, ReclaimReason, RemoveReason};

#[derive(Clone, Debug)]
pub enum NodeDecision {
    Keep(Kept),
    Reclaim(ReclaimReason, String),
    Remove { reason: RemoveReason, waits: bool },
}

/// How the detail begins of a hold on a node that has to go.
pub const DUE_TO_GO: &str = "it is due to go";

/// A reason for a node to stay.
#[derive(Clone, Debug, PartialEq)]
pub struct Kept {
    pub reason: KeepReason,
    /// Thousands of nodes may share one.
    pub detail: Name,
}

impl Kept {
    pub fn new(reason: KeepReason, detail: impl Into<Name>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn though_due(self, reason: RemoveReason) -> Self {
        Self { detail: format!("{DUE_TO_GO} ({reason}), but {}", self.detail).into(), ..self }
    }
}

#[derive(Default)]
pub struct NodeDecisions {
    /// By member.
    decisions: Vec<Option<NodeDecision>>,
    /// The nodes to remove, in order.
    pub removals: Vec<NodeId>,
    /// The nodes that wait for a successor, whether or not their pods need it.
    pub awaiting: Vec<NodeId>,
    /// The nodes that a limit keeps from being replaced. That is no verdict, since scale-down may still take them.
    pub stalled: Vec<(NodeId, Kept)>,
    /// The groups that their successors could be of.
    pub wanted_groups: BTreeSet<usize>,
    /// The nodes that have to go, and take no new pods while those that run to completion finish.
    pub closed: BTreeSet<NodeId>,
    /// The nodes that could go for lack of use but for such pods. New pods are steered elsewhere.
    pub emptying: BTreeSet<NodeId>,
    /// Some node has to go whatever its use, whether or not it can yet.
    pub any_due: bool,
}

impl NodeDecisions {
    pub fn new(nodes: usize) -> Self {
        Self { decisions: vec![None; nodes], ..Self::default() }
    }

    pub fn of(&self, node_id: NodeId) -> Option<&NodeDecision> {
        self.decisions.get(node_id.index())?.as_ref()
    }

    pub fn take(&mut self, node_id: NodeId) -> Option<NodeDecision> {
        self.decisions[node_id.index()].take()
    }

    #[inline]
    pub fn keep(&mut self, node_id: NodeId, kept: Kept) {
        self.decisions[node_id.index()] = Some(NodeDecision::Keep(kept));
    }

    pub fn reclaim(&mut self, node_id: NodeId, reason: ReclaimReason, detail: impl Into<String>) {
        self.decisions[node_id.index()] = Some(NodeDecision::Reclaim(reason, detail.into()));
    }

    pub fn remove(&mut self, node_id: NodeId, reason: RemoveReason, waits: bool) {
        self.decisions[node_id.index()] = Some(NodeDecision::Remove { reason, waits });
        self.removals.push(node_id);
    }

    pub fn is_kept(&self, node_id: NodeId) -> bool {
        matches!(self.of(node_id), Some(NodeDecision::Keep(_)))
    }

    pub fn is_removed(&self, node_id: NodeId) -> bool {
        matches!(self.of(node_id), Some(NodeDecision::Remove { .. }))
    }
}
