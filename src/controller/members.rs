//! Tracks a pool's nodes, and sets the node-loss brake when too many vanish without a known removal.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{Name, Node, NodeRef};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::Instant;

use crate::context::Context;
use crate::groups::Groups;
use crate::lifecycle::removal::marks;
use crate::records::PoolRecords;
use crate::state::{SHOWN_AFTER, TimedBrake};

/// Nodes lost within this window are added up as one loss.
const LOSS_WINDOW: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(crate) struct Members {
    /// Sorted by name.
    nodes: Vec<Arc<Node>>,
    /// The nodes that have the drain taint.
    draining: Vec<Arc<Node>>,
    /// For each node that a command has tainted, by UID: when we will surely have read the command's removal record.
    /// Measured from when we first saw the taint, since the timestamp in the taint comes from another clock.
    records_read_by: FxHashMap<Name, Instant>,
    losses: VecDeque<Instant>,
    compared_with_stored: bool,
}

impl Members {
    pub fn count(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn contains(&self, node: &NodeRef) -> bool {
        self.nodes.binary_search_by(|own| own.name.cmp(&node.name)).is_ok_and(|at| self.nodes[at].uid == node.uid)
    }

    pub fn draining(&self) -> &[Arc<Node>] {
        &self.draining
    }

    /// Whether a command tainted the node so recently that our copy of the stored state may be out of date. The copy
    /// may lack the command's removal record, or still show a pause that ended before the command ran.
    pub fn may_have_unread_record(&self, node: &Node, cx: &mut Context) -> bool {
        self.records_read_by
            .get(&node.uid)
            .filter(|at| cx.timing.instant < **at)
            .inspect(|at| cx.timing.replan_at(**at))
            .is_some()
    }

    fn follow_drains(&mut self, nodes: &[Arc<Node>], cx: &Context) {
        self.draining = nodes.iter().filter(|node| node.taint(&cx.config.drain_taint).is_some()).cloned().collect();
        let from_now = cx.timing.after(cx.config.interval.saturating_add(SHOWN_AFTER));
        self.records_read_by = (self.draining.iter().filter(|node| marks::is_requested(node)))
            .map(|node| (node.uid.clone(), self.records_read_by.get(&node.uid).copied().unwrap_or(from_now)))
            .collect();
    }

    pub fn follow(&mut self, nodes: Vec<Arc<Node>>, groups: &Groups, pool: &mut PoolRecords, cx: &mut Context) {
        self.follow_drains(&nodes, cx);
        let before = std::mem::replace(&mut self.nodes, nodes);

        let drains = pool.state().drains();
        let ours: FxHashSet<&Name> = drains.map(|drain| &drain.node.uid).collect();
        let mut after = self.nodes.iter().peekable();
        let vanished = before.iter().filter(|node| {
            while after.next_if(|other| other.name < node.name).is_some() {}
            after.peek().is_none_or(|other| other.uid != node.uid)
                && !ours.contains(&node.uid)
                && !node.has_foreign_drain_taint(&cx.config.drain_taint)
        });
        // A rollout replaces every node. The provider lists those machines as deleting, so they do not count as lost.
        let lost = groups.not_being_deleted(vanished.collect()).len();
        if lost > 0 {
            let losses = &mut self.losses;
            losses.retain(|at| cx.timing.instant - *at < LOSS_WINDOW);
            let size = before.len() + losses.len();
            losses.extend(std::iter::repeat_n(cx.timing.instant, lost));
            hold_after_loss(pool, self.losses.len() as u32, size as u32, cx);
        }
    }

    /// Compares the node count with the stored one after a restart. The daemon's own node may have been among the lost
    /// nodes, in which case no process saw them vanish.
    pub fn notice_loss_while_away(&mut self, pool: &mut PoolRecords, cx: &Context) {
        if !pool.is_configured {
            return;
        }
        let (state, count) = (pool.state(), self.count());
        if !self.compared_with_stored && state.report.selector == pool.config.selector().to_string() {
            let staying = state.staying;
            hold_after_loss(pool, staying.saturating_sub(count), staying, cx);
        }
        self.compared_with_stored = true;
        self.count_staying(pool);
    }

    pub fn count_staying(&self, pool: &mut PoolRecords) {
        let drains = pool.state().drains();
        let leaving = drains.filter(|drain| self.contains(&drain.node)).count();
        let staying = self.count().saturating_sub(leaving as u32);
        if staying != pool.state().staying {
            pool.store.write_lazily().staying = staying;
        }
    }
}

fn hold_after_loss(pool: &mut PoolRecords, lost: u32, size: u32, cx: &Context) {
    if lost > pool.config.brakes.max_lost.of(size) {
        let detail = format!("{lost} of {size} nodes vanished that ebbtide did not remove");
        pool.store.write_now().node_loss = Some(TimedBrake { until: cx.timing.now + pool.config.brakes.hold, detail });
    }
}
