//! The loop's side of manual requests: applies reservations to their nodes, and keeps a command's resize from setting
//! the contested brake.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::snapshot::{ClusterState, NodeIndex};
use ebbtide_model::{Node, NodeEdit};
use ebbtide_planner::Adjustment;

use crate::context::Context;
use crate::pass::LazyIndex;
use crate::pending_writes::edited;
use crate::pool::PoolRun;
use crate::state::PoolState;

/// How soon to replan while a claim is not yet stored, or another edit of its node is still pending.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

impl PoolRun {
    pub fn follow_manual(&mut self, index: &LazyIndex<'_>, cx: &Context) {
        self.discount_manual_resizes();
        if !self.is_configured || self.store.state().manual.reservations.is_empty() {
            return;
        }
        let mut next = self.store.state().clone();
        next.manual.reservations.retain(|_, own| self.groups.contains_key(&own.group) || self.is_missing(&own.group));
        for (name, group) in &self.groups {
            if let Some(listing) = group.current(cx) {
                next.follow_reservations(name, listing, index.get(), cx.now);
            }
        }
        if next.manual != self.store.state().manual {
            self.store.write_now().manual = next.manual;
        }
    }

    /// Removes from `resized_by_others` the changes that a command made. This is done after the fact, because a listing
    /// may show the change before we have read the command's record.
    fn discount_manual_resizes(&mut self) {
        let manual = self.store.state().manual.clone();
        for group in manual.resized.keys() {
            let noticed = self.history(group).map_or(&[][..], |history| &history.resized_by_others);
            if noticed.iter().any(|at| manual.explains(group, *at)) {
                self.history_mut(group).resized_by_others.retain(|at| !manual.explains(group, *at));
            }
        }
    }

    /// Drops our unsaved claims after another writer has changed the stored state. That writer may have claimed
    /// different machines for the same reservation, and already marked their nodes.
    pub fn drop_unrecorded_claims(&mut self) {
        if self.store.state().manual != self.store.saved().manual {
            self.store.write_lazily().manual = self.store.saved().manual.clone();
        }
    }

    pub fn mark_reserved(&self, cx: &mut Context) -> Vec<Adjustment> {
        let marks = self.marks(self.store.saved(), &cx.view.state).into_iter();
        let marks = marks.map(|(node, edit)| Adjustment { node: node.reference(), nominate: Vec::new(), edit });
        let (put_off, due): (Vec<_>, Vec<_>) = marks.partition(|mark| cx.pending_writes.is_editing(&mark.node));
        if !put_off.is_empty() || self.store.state().manual != self.store.saved().manual {
            cx.replan_at(cx.after(LOOK_AGAIN));
        }
        due
    }

    fn marks<'a>(&self, state: &PoolState, cluster: &'a ClusterState) -> Vec<(&'a Node, NodeEdit)> {
        if state.manual.reservations.is_empty() {
            return Vec::new();
        }
        let index = NodeIndex::new(cluster);
        let listed = state.manual.reservations.iter().filter_map(|(id, reservation)| {
            Some(reservation.marks(id, &self.config, self.groups.get(&reservation.group)?.latest()?, &index))
        });
        listed.flatten().collect()
    }
}

/// Returns the cluster as it will be once every claimed node is marked, so that no plan removes a reserved node as
/// unused in the meantime.
pub(crate) fn show_reserved(pools: &[PoolRun], cluster: Arc<ClusterState>) -> Arc<ClusterState> {
    let mut shown = cluster.clone();
    for (node, edit) in pools.iter().flat_map(|pool| pool.marks(pool.store.state(), &cluster)) {
        Arc::make_mut(&mut shown).upsert(edited(node, [&edit]));
    }
    shown
}
