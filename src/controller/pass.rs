//! One pass: update the records from the watch cache and the listings, run the planner if its result could change, and
//! hand the plan to the pools.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::{ClusterState, GroupView, LazyIndex, Snapshot, all_alike, match_alike};
use ebbtide_model::{Brake, GroupKey, Name, Node, Time};
use ebbtide_planner::{Hints, Input, Memory, Plan, Purpose};

use super::clock_jumps::ClockJumps;
use super::context::Context;
use super::migrations::{self, MigrationWrites};
use super::observer::PassReport;
use super::pending_writes::{edited, find_node};
use super::pool::PoolRun;
use super::requests::StatusWrites;
use super::reservations::show_reserved;

/// What the loop would hand to the planner.
pub struct Inputs {
    pub snapshot: Snapshot,
    pub memory: Memory,
    pub brakes: Vec<Brake>,
}

#[derive(Default)]
pub(super) struct Passes {
    last: Option<Planned>,
    /// The nodes as of the last time that they were assigned to pools.
    nodes: Option<Arc<BTreeMap<Name, Arc<Node>>>>,
    groups: BTreeMap<GroupKey, GroupView>,
    hints: Hints,
    clock_jumps: ClockJumps,
    pub migration_writes: MigrationWrites,
    pub status_writes: StatusWrites,
}

/// The inputs of the last plan, kept to tell whether a new plan is needed. The groups are compared in `view_groups`.
struct Planned {
    /// Includes the edits from `foresee_edits`, so that their watch events do not cause a replan.
    cluster: Arc<ClusterState>,
    brakes: Vec<Brake>,
    at: Time,
    next_pass: Option<Time>,
}

impl Planned {
    fn holds_for(&self, cluster: &Arc<ClusterState>, brakes: &[Brake], cx: &Context) -> bool {
        let would_do_the_same = || {
            !cx.observers.iter().any(|observer| observer.reads_plans())
                && ebbtide_planner::same_but_for_untried_pods(&self.cluster, cluster)
        };
        self.at <= cx.timing.now
            && self.next_pass.is_none_or(|at| cx.timing.now < at)
            && self.brakes == brakes
            && (self.cluster == *cluster || would_do_the_same())
    }
}

impl Passes {
    pub fn any_made(&self) -> bool {
        self.last.is_some()
    }

    /// Drops the pool membership and the group views, which were derived from the previous config.
    pub fn forget_config(&mut self) {
        self.nodes = None;
        self.groups.clear();
    }

    pub fn inputs(&mut self, pools: &mut [PoolRun], cx: &mut Context) -> Inputs {
        self.observe(pools, cx);
        self.view_groups(pools, cx);
        let snapshot = Snapshot { cluster: self.cluster(pools, cx), groups: self.groups.clone() };
        Inputs { snapshot, memory: self.take_memory(pools), brakes: brakes(pools, cx) }
    }

    pub fn make(&mut self, pools: &mut [PoolRun], cx: &mut Context) {
        self.observe(pools, cx);
        cx.timing.wants_pass = false;
        let is_due = self.view_groups(pools, cx) || cx.timing.replan.is_some_and(|at| at <= cx.timing.instant);
        let (cluster, brakes) = (self.cluster(pools, cx), brakes(pools, cx));
        if !is_due && self.last.as_ref().is_some_and(|last| last.holds_for(&cluster, &brakes, cx)) {
            return;
        }
        cx.timing.replan = None;
        let mut snapshot = Snapshot { cluster, groups: std::mem::take(&mut self.groups) };
        let memory = self.take_memory(pools);
        let config = cx.config.clone();
        let input = Input {
            config: &config,
            snapshot: &snapshot,
            memory: &memory,
            brakes: &brakes,
            purpose: Purpose::Loop,
            now: cx.timing.now,
            seed: cx.seed,
        };
        let began = std::time::Instant::now();
        let mut outcome = ebbtide_planner::plan(input);
        let report = PassReport { input, outcome: &outcome, took: began.elapsed() };
        cx.observers.iter().for_each(|observer| observer.planned(&report));

        let plan = &outcome.plan;
        for at in brakes.iter().filter_map(|brake| brake.until).chain(plan.next_pass) {
            cx.timing.replan_at(cx.timing.after(at.since(cx.timing.now)));
        }
        for pool in pools.iter_mut() {
            pool.remember(outcome.memory.timers.remove(pool.name()).unwrap_or_default());
            if let Some(own) = plan.pools.iter().find(|own| own.name == *pool.name()) {
                pool.carry_out(own, &plan.brakes, &snapshot.cluster, cx);
            }
        }
        self.migration_writes.carry_out(plan, cx);
        self.status_writes.carry_out(plan, cx);
        pools.iter_mut().for_each(|pool| migrations::report(plan, &mut pool.records));
        foresee_edits(plan, &mut snapshot.cluster);
        let next_pass = plan.next_pass;
        self.last = Some(Planned { cluster: snapshot.cluster, brakes, at: cx.timing.now, next_pass });
        self.groups = snapshot.groups;
        self.hints = outcome.memory.hints;
    }

    /// Must run before any write of the stored state. That write would save timestamps from before a clock jump beside
    /// a `written` time from after it, and a restart would take the jump for elapsed time.
    pub fn follow_clock(&mut self, pools: &mut [PoolRun], cx: &Context) {
        self.clock_jumps.follow(pools.iter_mut().map(|pool| &mut pool.records), cx);
    }

    fn observe(&mut self, pools: &mut [PoolRun], cx: &mut Context) {
        let state = cx.view.state.clone();
        cx.pending_writes.prune(&cx.view, cx.timing.instant);
        let before = self.nodes.replace(state.nodes.clone());
        let mut must_match_again = self.clock_jumps.take_any_moved();
        if before.as_ref().is_none_or(|before| !Arc::ptr_eq(before, &state.nodes)) {
            must_match_again |= before.is_none_or(|before| !all_alike(&before, &state.nodes, match_alike));
            count_members(pools, &state, cx);
        }
        let index = LazyIndex::new(&state);
        for pool in pools {
            pool.observe(&index, must_match_again, cx);
        }
    }

    /// Refreshes each group's `GroupView`. Returns whether any changed.
    fn view_groups(&mut self, pools: &[PoolRun], cx: &Context) -> bool {
        if self.groups.is_empty() {
            let groups = pools.iter().flat_map(|pool| pool.groups.iter().map(move |group| (pool, group)));
            self.groups =
                groups.map(|(pool, group)| (group.client.spec.key.clone(), pool.view_of(group, cx))).collect();
            return !self.groups.is_empty();
        }
        let mut any_changed = false;
        for pool in pools {
            let Some(first) = pool.groups.iter().next() else { continue };
            for ((_, known), group) in self.groups.range_mut(&first.client.spec.key..).zip(pool.groups.iter()) {
                let view = pool.view_of(group, cx);
                any_changed |= *known != view;
                *known = view;
            }
        }
        any_changed
    }

    fn cluster(&self, pools: &[PoolRun], cx: &Context) -> Arc<ClusterState> {
        self.clock_jumps.date_unready_nodes(show_reserved(
            pools.iter().map(|pool| (&pool.groups, &pool.records)),
            cx.pending_writes.apply(&cx.view.state),
        ))
    }

    fn take_memory(&mut self, pools: &[PoolRun]) -> Memory {
        let timers = configured(pools).map(|pool| (pool.name().clone(), pool.records.state().timers.clone())).collect();
        Memory { timers, hints: std::mem::take(&mut self.hints) }
    }
}

fn configured(pools: &[PoolRun]) -> impl Iterator<Item = &PoolRun> {
    pools.iter().filter(|pool| pool.records.is_configured)
}

/// Applies to `cluster` the plan's node edits that cannot change the next plan, so that their watch events do not cause
/// another run of the planner.
fn foresee_edits(plan: &Plan, cluster: &mut Arc<ClusterState>) {
    let acting = plan.pools.iter().filter(|pool| pool.mode != Mode::Observe);
    for adjustment in acting.flat_map(|pool| &pool.steps.adjustments) {
        // Any edit of an unready node qualifies: the node is unusable until it is Ready, which causes a replan.
        let node = find_node(cluster, &adjustment.node).filter(|node| adjustment.only_steers() || !node.ready);
        if let Some(node) = node.map(|node| edited(node, [&adjustment.edit])) {
            Arc::make_mut(cluster).upsert(node);
        }
    }
}

fn brakes(pools: &[PoolRun], cx: &Context) -> Vec<Brake> {
    configured(pools).flat_map(|pool| crate::brakes::brakes(&pool.records, cx)).collect()
}

fn count_members(pools: &mut [PoolRun], state: &ClusterState, cx: &mut Context) {
    let selectors: Vec<_> = configured(pools).map(|pool| pool.records.config.selector()).collect();
    let mut members = vec![Vec::new(); selectors.len()];
    for node in state.nodes.values().filter(|node| !node.is_virtual()) {
        if let Some(first) = selectors.iter().position(|selector| selector.matches(&node.labels)) {
            members[first].push(node.clone());
        }
    }
    for (pool, members) in pools.iter_mut().zip(members) {
        pool.members.follow(members, &pool.groups, &mut pool.records, cx);
    }
}
