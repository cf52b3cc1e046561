//! A pass: take in what changed, plan if that can matter, and hand the plan to the pools.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::by_hand::show_reserved;
use super::context::Context;
use super::pool::PoolRun;
use super::{Inputs, PassReport, migrations};
use crate::model::{Brake, GroupKey, Name, Node, Time};
use crate::planner::{self, Hints, Input, Memory, Purpose};
use crate::snapshot::{ClusterState, GroupView, NodeIndex, Snapshot};

#[derive(Default)]
pub(super) struct Passes {
    last: Option<Planned>,
    /// The nodes that the pools last counted.
    nodes: Option<Arc<BTreeMap<Name, Arc<Node>>>>,
    hints: Hints,
}

/// What the last plan was made from.
struct Planned {
    view: Arc<ClusterState>,
    overlay: u64,
    groups: BTreeMap<GroupKey, GroupView>,
    brakes: Vec<Brake>,
    at: Time,
    next_pass: Option<Time>,
}

/// The index of the view's nodes, which is built only if someone asks.
pub(super) struct LazyIndex<'a> {
    state: &'a ClusterState,
    index: OnceCell<NodeIndex<'a>>,
}

impl<'a> LazyIndex<'a> {
    pub fn get(&self) -> &NodeIndex<'a> {
        self.index.get_or_init(|| NodeIndex::new(self.state))
    }
}

impl Passes {
    pub fn any_made(&self) -> bool {
        self.last.is_some()
    }

    pub fn forget_nodes(&mut self) {
        self.nodes = None;
    }

    pub fn inputs(&mut self, pools: &mut [PoolRun], cx: &mut Context) -> Inputs {
        self.observe(pools, cx);
        self.assemble(pools, cx)
    }

    pub fn make(&mut self, pools: &mut [PoolRun], cx: &mut Context) {
        self.observe(pools, cx);
        cx.wants_pass = false;
        if cx.replan.is_none_or(|at| at > cx.instant) && self.still_holds(pools, cx) {
            return;
        }
        cx.replan = None;
        let Inputs { snapshot, memory, brakes } = self.assemble(pools, cx);
        let config = cx.config.clone();
        let input = Input {
            config: &config,
            snapshot: &snapshot,
            memory: &memory,
            brakes: &brakes,
            purpose: Purpose::Loop,
            now: cx.now,
            seed: cx.seed,
        };
        let began = std::time::Instant::now();
        let mut outcome = planner::plan(input);
        let report = PassReport { input, outcome: &outcome, took: began.elapsed() };
        cx.observers.iter().for_each(|observer| observer.planned(&report));

        let plan = &outcome.plan;
        for at in brakes.iter().filter_map(|brake| brake.until).chain(plan.next_pass) {
            cx.replan_at(cx.after(at.since(cx.now)));
        }
        let overlay = cx.overlay.revision;
        for pool in pools.iter_mut() {
            pool.remember(outcome.memory.timers.remove(&pool.name).unwrap_or_default());
            if let Some(own) = plan.pools.iter().find(|own| own.name == pool.name) {
                pool.carry_out(own, &plan.brakes, &snapshot.cluster, cx);
            }
        }
        migrations::carry_out(plan, pools, cx);
        let view = cx.view.state.clone();
        self.last =
            Some(Planned { view, overlay, groups: snapshot.groups, brakes, at: cx.now, next_pass: plan.next_pass });
        self.hints = outcome.memory.hints;
    }

    fn observe(&mut self, pools: &mut [PoolRun], cx: &mut Context) {
        let state = cx.view.state.clone();
        cx.overlay.prune(&cx.view, cx.instant);
        let nodes_changed = self.nodes.as_ref().is_none_or(|nodes| !Arc::ptr_eq(nodes, &state.nodes));
        if nodes_changed {
            self.nodes = Some(state.nodes.clone());
            count_members(pools, &state, cx);
        }
        let index = LazyIndex { state: &state, index: OnceCell::new() };
        for pool in pools {
            pool.observe(&index, nodes_changed, cx);
        }
    }

    /// Whether a new plan would be the last one again.
    fn still_holds(&self, pools: &[PoolRun], cx: &Context) -> bool {
        self.last.as_ref().is_some_and(|last| {
            Arc::ptr_eq(&last.view, &cx.view.state)
                && last.overlay == cx.overlay.revision
                && last.at <= cx.now
                && last.next_pass.is_none_or(|at| cx.now < at)
                && group_views(pools, cx).all(|(key, view)| last.groups.get(key) == Some(&view))
                && last.brakes == brakes(pools, cx)
        })
    }

    fn assemble(&mut self, pools: &[PoolRun], cx: &Context) -> Inputs {
        let groups = group_views(pools, cx).map(|(key, view)| (key.clone(), view)).collect();
        let timers = configured(pools).map(|pool| (pool.name.clone(), pool.store.state().timers.clone())).collect();
        Inputs {
            snapshot: Snapshot { cluster: show_reserved(pools, cx.overlay.apply(&cx.view.state)), groups },
            memory: Memory { timers, hints: std::mem::take(&mut self.hints) },
            brakes: brakes(pools, cx),
        }
    }
}

fn configured(pools: &[PoolRun]) -> impl Iterator<Item = &PoolRun> {
    pools.iter().filter(|pool| pool.is_configured)
}

fn group_views<'a>(pools: &'a [PoolRun], cx: &'a Context) -> impl Iterator<Item = (&'a GroupKey, GroupView)> {
    pools.iter().flat_map(|pool| pool.groups.values().map(|group| (&group.spec.key, pool.view_of(group, cx))))
}

fn brakes(pools: &[PoolRun], cx: &Context) -> Vec<Brake> {
    configured(pools).flat_map(|pool| pool.brakes(cx)).collect()
}

fn count_members(pools: &mut [PoolRun], state: &ClusterState, cx: &mut Context) {
    let selectors: Vec<_> = configured(pools).map(|pool| pool.config.selector()).collect();
    let mut members = vec![Vec::new(); selectors.len()];
    for node in state.nodes.values() {
        if let Some(first) = selectors.iter().position(|selector| selector.matches(&node.labels)) {
            members[first].push(node.clone());
        }
    }
    for (pool, members) in pools.iter_mut().zip(members) {
        pool.count_members(members, cx);
    }
}
