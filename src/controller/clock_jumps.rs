//! Keeps a jump of the wall clock from expiring the timeouts after which a machine is destroyed.
//!
//! These timeouts outlive the process, so they are measured from wall-clock timestamps. If the clock jumped an hour
//! ahead, a machine launched a minute ago would look overdue, and a rebooting node would look dead. So the timestamps
//! are shifted by the size of the jump.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{Name, Node, NodeRef, Time};
use tokio::time::Instant;

use super::context::Context;
use super::pending_writes::find_node;
use super::records::PoolRecords;

/// A smaller difference between the wall clock and the monotonic clock is treated as drift.
const LEAST_JUMP: Duration = Duration::from_secs(3);
/// Downtime across a restart cannot be told from a clock jump, so at most `startup_timeout` divided by this number
/// counts as elapsed.
const RESTARTS_PER_TIMEOUT: u32 = 6;

#[derive(Default)]
pub(super) struct ClockJumps {
    /// The wall clock and the monotonic clock at the last call of `follow`.
    last: Option<(Time, Instant)>,
    /// The pools whose stored timestamps have been adjusted for the downtime before this process started.
    resumed: BTreeSet<Name>,
    /// Since when each node has been unready, by our clock. Tracked only from the first jump on: the API server's clock
    /// may not have jumped with ours, so the Node's own timestamps are no longer comparable.
    unready: Option<BTreeMap<NodeRef, Time>>,
    any_moved: bool,
}

/// The clock read `to` where `from` was expected.
#[derive(Clone, Copy)]
struct Jump {
    from: Time,
    to: Time,
}

impl Jump {
    fn carry(self, time: Time) -> Time {
        self.to - self.from.since(time)
    }
}

impl ClockJumps {
    /// Whether any stored time has moved since the last call.
    pub fn take_any_moved(&mut self) -> bool {
        std::mem::take(&mut self.any_moved)
    }

    pub fn follow<'p>(&mut self, pools: impl Iterator<Item = &'p mut PoolRecords>, cx: &Context) {
        let expected = self
            .last
            .replace((cx.timing.now, cx.timing.instant))
            .map(|(time, instant)| time + (cx.timing.instant - instant));
        let jump = expected.map(|from| Jump { from, to: cx.timing.now });
        let jump = jump.filter(|Jump { from, to }| to.since(*from).max(from.since(*to)) >= LEAST_JUMP);
        self.follow_unready_nodes(jump, cx);
        for pool in pools.filter(|pool| pool.store.is_known()) {
            let own = if self.resumed.contains(&pool.name) { jump } else { self.resume(pool, cx) };
            if let Some(jump) = own {
                self.any_moved |= carry_waits(pool, jump);
            }
        }
    }

    fn resume(&mut self, pool: &PoolRecords, cx: &Context) -> Option<Jump> {
        self.resumed.insert(pool.name.clone());
        let written = pool.store.state().written?;
        let longest_gap = pool.config.startup_timeout / RESTARTS_PER_TIMEOUT;
        Some(Jump { from: cx.timing.now.clamp(written, written + longest_gap), to: cx.timing.now })
    }

    fn follow_unready_nodes(&mut self, jump: Option<Jump>, cx: &Context) {
        if jump.is_none() && self.unready.is_none() {
            return;
        }
        let known = self.unready.take();
        let since = |node: &Node| match &known {
            Some(known) => known.get(&node.reference()).copied(),
            None => node.ready_changed.or(node.created),
        };
        let carried =
            |node: &Node| since(node).map_or(cx.timing.now, |since| jump.map_or(since, |jump| jump.carry(since)));
        let unready = cx.view.state.nodes.values().filter(|node| !node.ready);
        self.unready = Some(unready.map(|node| (node.reference(), carried(node))).collect());
    }

    /// Returns the cluster with the time since when each node has been unready translated to our clock.
    pub fn date_unready_nodes(&self, mut cluster: Arc<ClusterState>) -> Arc<ClusterState> {
        for (node, &since) in self.unready.iter().flatten() {
            let Some(node) = find_node(&cluster, node) else { continue };
            // `created` stays as it is, since the planner compares the creation times of nodes with one another.
            let dated = Node { ready_changed: Some(since), never_ready: Some(node.was_never_ready()), ..node.clone() };
            Arc::make_mut(&mut cluster).upsert(Object::Node(Arc::new(dated)));
        }
        cluster
    }
}

/// Shifts the pool's stored timestamps by the jump. Returns whether any moved.
fn carry_waits(pool: &mut PoolRecords, jump: Jump) -> bool {
    let state = pool.store.state();
    let any_booting = state.groups.values().any(|group| !group.booting.is_empty() || group.unfilled_since.is_some());
    if jump.from == jump.to || !any_booting && state.timers.nodeless.is_empty() {
        return false;
    }
    let state = pool.store.write_now();
    let booting =
        state.groups.values_mut().flat_map(|group| group.booting.values_mut().chain(&mut group.unfilled_since));
    for since in booting.chain(state.timers.nodeless.values_mut()) {
        *since = jump.carry(*since);
    }
    true
}
