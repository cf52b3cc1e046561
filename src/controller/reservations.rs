//! The loop's side of manual requests: applies reservations to their nodes, and keeps a command's resize from setting
//! the contested brake.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::snapshot::{ClusterState, LazyIndex, NodeIndex};
use ebbtide_model::{Node, NodeEdit};
use ebbtide_planner::Adjustment;

use crate::context::Context;
use crate::groups::Groups;
use crate::pending_writes::edited;
use crate::records::PoolRecords;
use crate::state::PoolState;

/// How soon to replan while a claim is not yet stored, or another edit of its node is still pending.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub fn follow(groups: &Groups, pool: &mut PoolRecords, index: &LazyIndex<'_>, cx: &Context) {
    discount_manual_resizes(pool);
    if !pool.is_configured || pool.state().manual.reservations.is_empty() {
        return;
    }
    let mut next = pool.state().clone();
    next.manual.reservations.retain(|_, own| groups.get(&own.group).is_some() || pool.is_missing(&own.group));
    for group in groups.iter() {
        if let Some(listing) = group.lister.current(&cx.timing) {
            next.follow_reservations(group.name(), listing, index.get(), cx.timing.now);
        }
    }
    if next.manual != pool.state().manual {
        pool.store.write_now().manual = next.manual;
    }
}

/// Removes from `resized_by_others` the changes that a command made. This is done after the fact, because a listing
/// may show the change before we have read the command's record.
fn discount_manual_resizes(pool: &mut PoolRecords) {
    let manual = pool.state().manual.clone();
    for group in manual.resized.keys() {
        let noticed = pool.history(group).map_or(&[][..], |history| &history.resized_by_others);
        if noticed.iter().any(|at| manual.explains(group, *at)) {
            pool.history_mut(group).resized_by_others.retain(|at| !manual.explains(group, *at));
        }
    }
}

/// Drops our unsaved claims after another writer has changed the stored state. That writer may have claimed
/// different machines for the same reservation, and already marked their nodes.
pub fn withdraw_unstored(pool: &mut PoolRecords) {
    if pool.state().manual != pool.store.saved().manual {
        pool.store.write_lazily().manual = pool.store.saved().manual.clone();
    }
}

pub fn mark_reserved(groups: &Groups, pool: &PoolRecords, cx: &mut Context) -> Vec<Adjustment> {
    let marks = marks(groups, pool, pool.store.saved(), &cx.view.state).into_iter();
    let marks = marks.map(|(node, edit)| Adjustment::plain(node.reference(), edit));
    let (put_off, due): (Vec<_>, Vec<_>) = marks.partition(|mark| cx.pending_writes.is_editing(&mark.node));
    if !put_off.is_empty() || pool.state().manual != pool.store.saved().manual {
        cx.timing.replan_at(cx.timing.after(LOOK_AGAIN));
    }
    due
}

fn marks<'a>(
    groups: &Groups,
    pool: &PoolRecords,
    state: &PoolState,
    cluster: &'a ClusterState,
) -> Vec<(&'a Node, NodeEdit)> {
    if state.manual.reservations.is_empty() {
        return Vec::new();
    }
    let index = NodeIndex::new(cluster);
    let listed = state.manual.reservations.iter().filter_map(|(id, reservation)| {
        Some(reservation.marks(id, &pool.config, groups.get(&reservation.group)?.lister.latest()?, &index))
    });
    listed.flatten().collect()
}

/// Returns the cluster as it will be once every claimed node is marked, so that no plan removes a reserved node as
/// unused in the meantime.
pub(crate) fn show_reserved<'p>(
    pools: impl Iterator<Item = (&'p Groups, &'p PoolRecords)>,
    cluster: Arc<ClusterState>,
) -> Arc<ClusterState> {
    let mut shown = cluster.clone();
    for (node, edit) in pools.flat_map(|(groups, pool)| marks(groups, pool, pool.state(), &cluster)) {
        Arc::make_mut(&mut shown).upsert(edited(node, [&edit]));
    }
    shown
}
