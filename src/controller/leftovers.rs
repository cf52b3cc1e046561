//! Removes leftover taints: drain taints with no removal record, and all our taints once a pool stops acting.

use std::collections::BTreeSet;

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, Node, Selector, Time};
use ebbtide_planner::{Adjustment, PoolPlan};

use crate::adjustments::Adjustments;
use crate::context::Context;
use crate::groups::Groups;
use crate::lifecycle::removal::marks;
use crate::members::Members;
use crate::observer::LoopEvent;
use crate::pending_writes::find_node;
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
        Adjustment { node: node.reference(), nominate: Vec::new(), edit: marks::undo(key, Some(node)) }
    };
    returns.map(adjustment).collect()
}

/// Cleans up a pool that was switched to observe mode or removed from the config: removes our taints from its
/// nodes, and only then stores its mode as `observe`.
pub fn clear_leftovers(members: &Members, adjustments: &mut Adjustments, pool: &mut PoolRecords, cx: &mut Context) {
    let state = pool.state();
    if pool.acts() || !pool.store.exists() || state.report.mode == Mode::Observe || !adjustments.is_idle() {
        return;
    }
    let selector = state.report.selector.parse::<Selector>().ok();
    let acting = cx.config.pools.iter().filter(|pool| pool.mode != Mode::Observe);
    let others: Vec<_> = acting.map(|pool| pool.selector()).collect();
    let own = cx.config.own_taints();
    let left = cx.view.state.nodes.values().filter(|node| {
        node.taints.iter().any(|taint| own.contains(&taint.key.as_str()))
            && selector.as_ref().is_some_and(|selector| selector.matches(&node.labels))
            && (members.contains(&node.reference()) || !others.iter().any(|other| other.matches(&node.labels)))
    });
    let left: Vec<_> = left.collect();
    if left.is_empty() && state.removals.is_empty() && cx.view.stale_for.is_zero() {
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
        Adjustment { node: node.reference(), nominate: Vec::new(), edit }
    };
    let wanted = waiting.map(|node| adjustment(node)).collect();
    adjustments.offer(wanted, cx);
}

/// Whether the cleanup has finished, and the switch to `observe` has yet to be written.
pub fn has_just_retired(pool: &PoolRecords) -> bool {
    pool.state().report.mode == Mode::Observe && pool.store.saved().report.mode != Mode::Observe
}
