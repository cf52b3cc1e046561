//! The last stage of a removal: waits until the provider no longer lists the machine, and then deletes its Node.
//!
//! Deleting the Node earlier would break the provider's own shutdown: Cluster API would skip its drain and its wait for
//! volumes, and an AWS lifecycle hook would lose the node's DaemonSet pods. Cluster API deletes the Node before the
//! Machine, so there the Node is normally gone already.

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::NodeIndex;
use ebbtide_model::{MachineState, Node, NodeRef};

use super::step::{Next, Step};
use super::terminating::DEADLINE;
use super::{GroupStatus, RemovalCall, RemovalEffect, RemovalFacts};
use crate::timing::MAX_LAG;

#[derive(Default)]
pub(super) struct Gone {
    is_node_deleted: bool,
    /// The provider accepted the removal so long ago that its target must have been lowered by now.
    pub is_lingering: bool,
}

impl Gone {
    pub fn step(&mut self, step: &mut Step<'_>) -> Next {
        let facts = step.facts;
        let Some(node) = (!self.is_node_deleted).then(|| node_left(facts)).flatten() else { return Next::Stay };
        let is_machine_gone = match facts.group {
            GroupStatus::Listed(listing) => listing.machine(&facts.record.machine).is_none(),
            GroupStatus::Unanswered(_) => false,
            // There is no provider to ask, so an unready Node, after `DEADLINE`, is taken to mean that it is gone.
            GroupStatus::Missing | GroupStatus::Unconfigured => self.is_lingering && !node.ready,
        };
        if is_machine_gone && step.may_call() {
            step.call(RemovalCall::DeleteNode(node.reference()))
        } else {
            Next::Stay
        }
    }

    pub fn deleted(&mut self, node: NodeRef, result: Result<(), ClusterError>, step: &mut Step<'_>) -> Next {
        if let Err(error) = result {
            return step.failed("delete-node", &node.name, error);
        }
        self.is_node_deleted = true;
        step.progress.retry.succeed();
        step.effects.push(RemovalEffect::NodeDeleted(node));
        step.timing.wants_pass = true;
        Next::Stay
    }

    /// The record is kept until the watch cache and the listing show the removal, since until then the planner learns
    /// of it only from the record.
    pub fn expire(&mut self, step: &mut Step<'_>) -> Next {
        let (facts, staged) = (step.facts, step.progress.staged);
        let may_yet_show = facts.record.late_node.is_some() && !self.is_node_deleted;
        if may_yet_show && !step.timing.waited(staged, 2 * MAX_LAG) {
            return Next::Stay;
        }
        self.is_lingering = step.timing.instant - staged > DEADLINE;
        let has_node = || node_left(facts).is_some();
        let is_over = match (facts.group, facts.group.latest().map(|listing| listing.machine(&facts.record.machine))) {
            // The provider accepted the removal but never started it. Without the record, a new removal asks again.
            (_, Some(Some(machine))) => self.is_lingering && machine.state != MachineState::Deleting,
            (_, Some(None)) => !has_node() || self.is_lingering && self.is_node_deleted,
            (GroupStatus::Listed(_) | GroupStatus::Unanswered(_), None) => false,
            (GroupStatus::Missing, None) => !has_node(),
            (GroupStatus::Unconfigured, None) => !has_node() || step.timing.instant - staged > 2 * DEADLINE,
        };
        if is_over { Next::Forget } else { Next::Stay }
    }
}

/// The Node that a removal leaves behind: the drained one, or one that joined just as its machine was being destroyed
/// for having no Node.
fn node_left(facts: RemovalFacts<'_>) -> Option<&Node> {
    if facts.record.drain().is_some() {
        return facts.node();
    }
    let machine = facts.record.late_node.as_ref()?;
    NodeIndex::new(&facts.view.state).node_of(machine).filter(|node| !node.is_always_permanent())
}
