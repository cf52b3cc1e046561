//! Removes leftover taints: drain taints with no removal record, and all that we wrote on nodes and pods once a pool
//! stops acting.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, Node, Pod, Selector, Time};
use ebbtide_planner::{Adjustment, PodAdjustment, PodEdit, PoolPlan};

use crate::adjustments::Adjustments;
use crate::context::Context;
use crate::groups::Groups;
use crate::lifecycle::removal::marks;
use crate::members::Members;
use crate::observer::LoopEvent;
use crate::pending_writes::find_node;
use crate::pod_adjustments::PodAdjustments;
use crate::records::PoolRecords;

/// Returns the edits that cancel drains with no removal record. Such a node is untainted if the plan reclaims it,
/// if the pool is paused, or if its taint is older than `drain.timeout` and the plan does not remove it.
pub fn unrecorded_returns(
    plan: &PoolPlan,
    cluster: &ClusterState,
    (members, groups, adjustments): (&Members, &Groups, &Adjustments),
    pool: &PoolRecords,
    cx: &mut Context,
) -> Vec<Adjustment> {
    let known: Vec<_> = members.draining().iter().filter(|node| !members.may_have_unread_record(node, cx)).collect();
    let key = &cx.config.drain_taint;
    let mut dealt_with: BTreeSet<&Name> = pool.state().drains().map(|drain| &drain.node.name).collect();
    let reclaimed = plan.reclaim.iter().filter_map(|own| Some((&**cluster.nodes.get(&own.node)?, &*own.detail)));
    let is_paused = pool.is_paused(cx.timing.now);
    let held = groups.not_being_deleted(known).into_iter().filter_map(|node| {
        let node = find_node(cluster, &node.reference()).filter(|node| !node.deleting)?;
        let since = Time::from_seconds(node.taint(key)?.value.parse().unwrap_or(0));
        let is_overdue = cx.timing.now.since(since) >= pool.config.drain.timeout;
        (is_paused || is_overdue && !plan.remove.iter().any(|removal| removal.node == node.name))
            .then_some((node, if is_paused { "the pool is paused" } else { "its drain was held for too long" }))
    });
    let returns = reclaimed.chain(held).filter(|(node, _)| dealt_with.insert(&node.name));
    let adjustment = |(node, why): (&Node, &str)| {
        if !adjustments.has_failed(&node.name) {
            cx.tell(&LoopEvent::DrainCancelled { pool: pool.name.clone(), node: node.name.clone(), why: why.into() });
        }
        Adjustment::plain(node.reference(), marks::undo(key, Some(node)))
    };
    returns.map(adjustment).collect()
}

/// Cleans up a pool that was switched to observe mode or removed from the config: removes our marks from its
/// nodes and pods, and only then stores its mode as `observe`.
pub fn clear_leftovers(
    members: &Members,
    (adjustments, pod_adjustments): (&mut Adjustments, &mut PodAdjustments),
    pool: &mut PoolRecords,
    cx: &mut Context,
) {
    let state = pool.state();
    let is_busy = !adjustments.is_idle() || !pod_adjustments.is_idle();
    if pool.acts() || !pool.store.exists() || state.report.mode == Mode::Observe || is_busy {
        return;
    }
    let selector = state.report.selector.parse::<Selector>().ok();
    let acting = cx.config.pools.iter().filter(|pool| pool.mode != Mode::Observe);
    let others: Vec<_> = acting.map(|pool| pool.selector()).collect();
    let own = cx.config.own_taints();
    let nodes = cx.view.state.nodes.values().filter(|node| {
        selector.as_ref().is_some_and(|selector| selector.matches(&node.labels))
            && (members.contains(&node.reference()) || !others.iter().any(|other| other.matches(&node.labels)))
    });
    let is_tainted = |node: &&Arc<Node>| node.taints.iter().any(|taint| own.contains(&taint.key.as_str()));
    let left: Vec<_> = nodes.clone().filter(is_tainted).collect();
    let pods = nodes.flat_map(|node| cx.view.state.pods_on(&node.name));
    let (written, unwritten): (Vec<_>, _) =
        pods.filter_map(unmarking).partition(|it| cx.pending_writes.is_marking(&it.pod));
    let are_pods_clean = written.is_empty() && unwritten.is_empty();
    pod_adjustments.offer(unwritten);
    if left.is_empty() && are_pods_clean && state.removals.is_empty() && cx.view.stale_for.is_zero() {
        let state = pool.store.write_now();
        (state.report.mode, state.report.brakes, state.staying) = (Mode::Observe, Vec::new(), 0);
        return;
    }
    let recorded: BTreeSet<_> = pool.state().drains().map(|drain| &drain.node.name).collect();
    let waiting =
        left.iter().filter(|node| !recorded.contains(&node.name) && !cx.pending_writes.is_editing(&node.reference()));
    let adjustment = |node: &Node| {
        let mut edit = marks::undo(&cx.config.drain_taint, Some(node));
        edit.remove_taints = own.iter().map(|key| Name::from(*key)).collect();
        Adjustment::plain(node.reference(), edit)
    };
    let wanted = waiting.map(|node| adjustment(node)).collect();
    adjustments.offer(wanted, cx);
}

/// The write that takes a mark of ours off the pod, if it has one. A pod with both marks needs two.
pub fn unmarking(pod: &Pod) -> Option<PodAdjustment> {
    let edit = if pod.surging { PodEdit::UndoSurge } else { PodEdit::DeletionCost(None) };
    Some(PodAdjustment { pod: pod.reference(), node: pod.node.clone().filter(|_| pod.is_marked())?, edit })
}

/// Whether the cleanup has finished, and the switch to `observe` has yet to be written.
pub fn has_just_retired(pool: &PoolRecords) -> bool {
    pool.state().report.mode == Mode::Observe && pool.store.saved().report.mode != Mode::Observe
}
