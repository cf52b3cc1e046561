//! The loop's part: it carries reservations to their nodes, and does not take a command for a rival.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::snapshot::{ClusterState, NodeIndex};
use ebbtide_model::{Node, NodeEdit};
use ebbtide_planner::Adjustment;

use crate::context::Context;
use crate::overlay::edited;
use crate::pass::LazyIndex;
use crate::pool::PoolRun;
use crate::state::PoolState;

/// How soon to look whether a claim has been stored, or another edit of its node has landed.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

impl PoolRun {
    pub fn follow_by_hand(&mut self, index: &LazyIndex<'_>, cx: &Context) {
        self.excuse_resizing();
        if !self.is_configured || self.store.state().by_hand.reservations.is_empty() {
            return;
        }
        let mut next = self.store.state().clone();
        next.by_hand.reservations.retain(|_, own| self.groups.contains_key(&own.group) || self.is_missing(&own.group));
        for (name, group) in &self.groups {
            if let Some(listing) = group.current(cx) {
                next.follow_reservations(name, listing, index.get(), cx.now);
            }
        }
        if next.by_hand != self.store.state().by_hand {
            self.store.record().by_hand = next.by_hand;
        }
    }

    /// A listing may show a command's change before the stored state tells of it, so this works backwards.
    fn excuse_resizing(&mut self) {
        let by_hand = self.store.state().by_hand.clone();
        for group in by_hand.resized.keys() {
            let noticed = self.history(group).map_or(&[][..], |history| &history.resized_by_others);
            if noticed.iter().any(|at| by_hand.explains(group, *at)) {
                self.history_mut(group).resized_by_others.retain(|at| !by_hand.explains(group, *at));
            }
        }
    }

    /// The other writer may have claimed other machines, and marked their nodes.
    pub fn drop_unrecorded_claims(&mut self) {
        if self.store.state().by_hand != self.store.saved().by_hand {
            self.store.note().by_hand = self.store.saved().by_hand.clone();
        }
    }

    pub fn mark_reserved(&self, cx: &mut Context) -> Vec<Adjustment> {
        let marks = self.marks(self.store.saved(), &cx.view.state).into_iter();
        let marks = marks.map(|(node, edit)| Adjustment { node: node.reference(), nominate: Vec::new(), edit });
        let (put_off, due): (Vec<_>, Vec<_>) = marks.partition(|mark| cx.overlay.is_editing(&mark.node));
        if !put_off.is_empty() || self.store.state().by_hand != self.store.saved().by_hand {
            cx.replan_at(cx.after(LOOK_AGAIN));
        }
        due
    }

    fn marks<'a>(&self, state: &PoolState, cluster: &'a ClusterState) -> Vec<(&'a Node, NodeEdit)> {
        if state.by_hand.reservations.is_empty() {
            return Vec::new();
        }
        let index = NodeIndex::new(cluster);
        let listed = state.by_hand.reservations.iter().filter_map(|(id, reservation)| {
            Some(reservation.marks(id, &self.config, self.groups.get(&reservation.group)?.latest()?, &index))
        });
        listed.flatten().collect()
    }
}

/// The cluster as it will be once every claimed node is marked, so that no plan takes one for unused meanwhile.
pub(crate) fn show_reserved(pools: &[PoolRun], cluster: Arc<ClusterState>) -> Arc<ClusterState> {
    let mut shown = cluster.clone();
    for (node, edit) in pools.iter().flat_map(|pool| pool.marks(pool.store.state(), &cluster)) {
        Arc::make_mut(&mut shown).upsert(edited(node, [&edit]));
    }
    shown
}
