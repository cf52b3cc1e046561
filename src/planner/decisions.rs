//! Records the decision on each node (keep, reclaim or remove) while a plan is made.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::Name;

use super::facts::OfferingId;
use super::scheduling::NodeId;
use super::{KeepReason, ReclaimReason, RemoveReason};

#[derive(Clone, Debug)]
pub enum NodeDecision {
    Keep(Kept),
    Reclaim(ReclaimReason, String),
    Remove { reason: RemoveReason, waits: bool },
}

/// A reason for a node to stay.
#[derive(Clone, Debug, PartialEq)]
pub struct Kept {
    pub reason: KeepReason,
    /// A `Name` is cheap to clone, and thousands of nodes may share one detail.
    pub detail: Name,
    /// The node is due for removal, and `reason` blocks that.
    pub is_due: bool,
}

impl Kept {
    pub fn new(reason: KeepReason, detail: impl Into<Name>) -> Self {
        Self { reason, detail: detail.into(), is_due: false }
    }

    pub fn though_due(self, reason: RemoveReason) -> Self {
        Self { detail: format!("it is due to go ({reason}), but {}", self.detail).into(), is_due: true, ..self }
    }
}

#[derive(Default)]
pub struct NodeDecisions {
    /// Indexed by [`NodeId`].
    decisions: Vec<Option<NodeDecision>>,
    /// The nodes to remove, in order.
    pub removals: Vec<NodeId>,
    /// The nodes that a limit keeps from being replaced. They have no decision yet, since they may still be removed as
    /// underused.
    pub stalled: Vec<(NodeId, Kept)>,
    /// The offerings that could supply replacements for the `stalled` nodes.
    pub wanted_offerings: BTreeSet<OfferingId>,
    /// The nodes that are due for removal, and get the `finishing` taint while their Jobs finish.
    pub closed: BTreeSet<NodeId>,
    /// The underused nodes that only their unfinished Jobs keep. A soft taint steers new pods elsewhere.
    pub finishing: BTreeSet<NodeId>,
    /// The nodes that should empty first, each with the deletion cost for its pods.
    pub emptying: BTreeMap<NodeId, i32>,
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
