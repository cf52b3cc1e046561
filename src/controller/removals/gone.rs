//! The last stage of a removal: waits until the provider no longer lists the machine, and then deletes its Node.
//!
//! Deleting the Node earlier would break the provider's own shutdown: Cluster API would skip its drain and its wait for
//! volumes, and an AWS lifecycle hook would lose the node's DaemonSet pods. Cluster API deletes the Node before the
//! Machine, so there the Node is normally gone already.

use ebbtide_model::snapshot::NodeIndex;
use ebbtide_model::{MachineState, Name, NodeRef};

use super::terminating::DEADLINE;
use crate::context::{Context, MAX_LAG};
use crate::groups::find_machine;
use crate::pending_writes::find_node;
use crate::pool::PoolRun;
use crate::state::{Removal, Stage};

impl PoolRun {
    pub(super) fn advance_gone(&mut self, key: &Name, removal: &Removal, cx: &mut Context) {
        let Some(progress) = self.progress.get_mut(key).filter(|progress| !progress.is_node_deleted) else { return };
        let Some(node) = node_left_by(removal, cx) else { return };
        let is_machine_gone = match self.groups.get(&removal.group) {
            Some(group) => group.current(cx).is_some_and(|listing| find_machine(listing, &removal.machine).is_none()),
            // The group has no provider to ask any more, so take an unready Node, after `DEADLINE`, to mean that the
            // machine is gone.
            None => progress.is_lingering && find_node(&cx.view.state, &node).is_some_and(|node| !node.ready),
        };
        if !is_machine_gone {
            return;
        }
        if !progress.retry.begin(cx) {
            return;
        }
        let (cluster, key) = (cx.cluster.clone(), key.clone());
        cx.call(
            &self.name,
            async move { (cluster.delete_node(&node).await, node) },
            move |pool, cx, (answer, node)| {
                if let Err(error) = answer {
                    return pool.step_failed(&key, "delete-node", &node.name, &error, cx);
                }
                if let Some(progress) = pool.progress.get_mut(&key) {
                    progress.is_node_deleted = true;
                    progress.retry.succeed();
                }
                cx.pending_writes.delete(&node, cx.instant);
                cx.wants_pass = true;
            },
        );
    }

    /// Drops the records of finished removals. A record is kept until the watch cache and the listing show the removal,
    /// since until then the planner learns of it only from the record.
    pub fn forget_finished_removals(&mut self, cx: &mut Context) {
        self.progress.retain(|key, _| self.store.state().removals.contains_key(key));
        for (key, removal) in self.store.state().removals.clone() {
            let is_missing = self.is_missing(&removal.group);
            let progress =
                self.progress.entry(key.clone()).or_insert_with(|| super::RemovalProgress::new(&removal, cx));
            if removal.stage != Stage::Gone {
                continue;
            }
            let may_yet_show = removal.late_node.is_some() && !progress.is_node_deleted;
            if may_yet_show && !cx.waited(progress.staged, 2 * MAX_LAG) {
                continue;
            }
            progress.is_lingering = cx.instant - progress.staged > DEADLINE;
            let has_node = || node_left_by(&removal, cx).is_some();
            let is_over = match self.groups.get(&removal.group).map(|group| group.latest()) {
                Some(Some(listing)) => match find_machine(listing, &removal.machine) {
                    // The provider accepted the removal but never started it. Drop the record, so that a new removal
                    // asks again.
                    Some(machine) => progress.is_lingering && machine.state != MachineState::Deleting,
                    None => !has_node() || progress.is_lingering && progress.is_node_deleted,
                },
                Some(None) => false,
                // No provider is left to say when the machine is gone.
                None => !has_node() || cx.instant - progress.staged > 2 * DEADLINE && !is_missing,
            };
            if is_over {
                self.forget(&key, cx);
            }
        }
    }
}

/// The Node that a removal leaves behind: the drained one, or one that joined just as its machine was being destroyed
/// for having no Node.
fn node_left_by(removal: &Removal, cx: &Context) -> Option<NodeRef> {
    let state = &cx.view.state;
    let node = match removal.drain() {
        Some(drain) => find_node(state, &drain.node),
        None => NodeIndex::new(state).node_of(removal.late_node.as_ref()?).filter(|it| !it.is_always_permanent()),
    };
    node.map(|node| node.reference())
}
