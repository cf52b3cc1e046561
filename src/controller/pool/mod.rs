//! The runtime state of one pool: its stored state, its groups, and the code that turns a plan into calls.

mod adjustments;
mod brakes;
mod eviction_batch;
mod evictions;
mod leftovers;
mod members;
mod missing;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::{Mode, Pool};
use ebbtide_model::provider::{GroupSpec, Providers};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Brake, Name};
use ebbtide_planner::{PoolPlan, Timers};

use super::context::Context;
use super::groups::{GroupRun, OrderProgress};
use super::pass::LazyIndex;
use super::removals::RemovalProgress;
use super::state::{Report, Stage, Store};
use adjustments::Adjustments;
use evictions::Evictions;
use members::Members;

/// The most brakes that are stored for `ebbtide status`, and the most text of each.
const MAX_REPORTED_BRAKES: usize = 200;
const MAX_DETAIL: usize = 500;

pub(super) struct PoolRun {
    pub name: Name,
    /// A pool that was removed from the config is kept in observe mode, so that its taints are cleaned up.
    pub config: Arc<Pool>,
    pub is_configured: bool,
    pub store: Store,
    /// Only the groups that have a provider.
    pub groups: BTreeMap<Name, GroupRun>,
    /// The in-memory state of each stored order, by order id.
    pub sending: BTreeMap<Name, OrderProgress>,
    /// The in-memory state of each stored removal, by [`Removal::key`](crate::state::Removal::key).
    pub progress: BTreeMap<Name, RemovalProgress>,
    pub members: Members,
    /// Indexes into `config.groups`, sorted by group name.
    by_name: Vec<usize>,
    adjustments: Adjustments,
    evictions: Evictions,
}

impl PoolRun {
    pub fn new(name: Name) -> Self {
        Self {
            config: Arc::new(Pool { mode: Mode::Observe, ..Pool::new(name.clone(), 0) }),
            name,
            is_configured: false,
            store: Store::default(),
            groups: BTreeMap::new(),
            sending: BTreeMap::new(),
            progress: BTreeMap::new(),
            members: Members::default(),
            by_name: Vec::new(),
            adjustments: Adjustments::default(),
            evictions: Evictions::default(),
        }
    }

    pub fn configure(&mut self, config: &Pool, providers: &Providers) {
        let mut before = std::mem::take(&mut self.groups);
        for group in &config.groups {
            let Some(provider) = group.provider.as_ref().and_then(|name| providers.get(name)) else { continue };
            let (spec, provider) = (GroupSpec::new(config, group), provider.clone());
            let run = match before.remove(&group.name) {
                Some(mut run) if run.is_same_group(group) => {
                    (run.spec, run.provider) = (Arc::new(spec), provider);
                    run
                }
                Some(_) => {
                    self.store.write_now().orders.retain(|_, order| order.group != group.name);
                    GroupRun::new(spec, provider)
                }
                None => GroupRun::new(spec, provider),
            };
            self.groups.insert(group.name.clone(), run);
        }
        if config.selector() != self.config.selector() {
            self.members = Members::default();
        }
        self.by_name = (0..config.groups.len()).collect();
        self.by_name.sort_by_key(|at| &config.groups[*at].name);
        (self.config, self.is_configured) = (Arc::new(config.clone()), true);
        self.adjustments.forget_queued();
    }

    pub fn unconfigure(&mut self) {
        self.config = Arc::new(Pool { mode: Mode::Observe, ..Pool::clone(&self.config) });
        (self.is_configured, self.groups, self.members) = (false, BTreeMap::new(), Members::default());
        self.adjustments.forget_queued();
    }

    /// False in observe mode, where the pool may only undo its own earlier changes.
    pub fn acts(&self) -> bool {
        self.config.mode != Mode::Observe
    }

    pub fn is_paused(&self, cx: &Context) -> bool {
        self.store.state().pause_at(cx.now).is_some()
    }

    pub fn has_first_answers(&self) -> bool {
        !self.is_configured || self.store.has_answered() && self.groups.values().all(GroupRun::has_answered)
    }

    /// How long the pool needs no periodic tick if nothing changes outside. Drains schedule their own wake-ups.
    pub fn idle_for(&self, cx: &Context) -> Duration {
        let state = self.store.state();
        let is_idle = state.orders.is_empty()
            && state.removals.values().all(|removal| removal.stage == Stage::Draining)
            && state.groups.values().all(|group| group.unfilled_since.is_none());
        let first_boot = state.groups.values().flat_map(|group| group.booting.values()).min();
        let until_overdue =
            first_boot.map_or(Duration::MAX, |since| (*since + self.config.startup_timeout).since(cx.now));
        if is_idle { until_overdue } else { Duration::ZERO }
    }

    /// Whether a short wait, between evictions or for an empty node to settle, is all that delays the next call.
    pub fn is_mid_step(&self, cx: &Context) -> bool {
        self.evictions.is_under_way() || self.progress.values().any(|progress| progress.is_settling(&self.config, cx))
    }

    pub fn poll_state(&mut self, cx: &mut Context) {
        if self.is_configured || !self.store.is_known() {
            self.store.read(&self.name, cx);
        }
    }

    /// Called when another writer has changed the stored state. Drops the intent that we have neither stored nor acted
    /// on, and lets a new plan decide again.
    pub fn reconsider(&mut self, cx: &mut Context) {
        self.drop_unrecorded_orders();
        self.drop_unrecorded_removals(cx);
        self.drop_unrecorded_claims();
        cx.replan_now();
    }

    /// Updates the records from the watch cache and the listings. Starts no call.
    pub fn observe(&mut self, index: &LazyIndex<'_>, nodes_changed: bool, cx: &mut Context) {
        if self.store.is_known() {
            self.follow_missing(cx);
            self.observe_groups(index, nodes_changed, cx);
            self.settle_orders(cx);
            self.forget_finished_removals(cx);
            self.follow_manual(index, cx);
            self.notice_loss_while_away(cx);
            self.expire_history(cx);
        }
    }

    pub fn remember(&mut self, mut timers: Timers) {
        let state = self.store.state();
        for (group, learned) in state.missing.keys().filter_map(|group| state.timers.learned.get_key_value(group)) {
            Arc::make_mut(&mut timers.learned).insert(group.clone(), learned.clone());
        }
        if self.is_configured && timers != state.timers {
            let is_awaited = timers.evicted.keys().any(|pod| !state.timers.evicted.contains_key(pod));
            if is_awaited { self.store.write_now() } else { self.store.write_lazily() }.timers = timers;
        }
    }

    pub fn carry_out(&mut self, plan: &PoolPlan, brakes: &[Brake], cluster: &ClusterState, cx: &mut Context) {
        if !self.acts() {
            return;
        }
        let mut adjustments = plan.steps.adjustments.clone();
        if self.store.is_known() {
            self.follow_removals(plan, cluster, cx);
            adjustments.extend(self.unrecorded_returns(plan, cluster, cx));
            adjustments.extend(self.mark_reserved(cx));
            plan.destroy.iter().for_each(|destruction| self.begin_destruction(destruction, cx));
            self.place_orders(&plan.add, cx);
            self.offer_evictions(plan, cluster, cx);
            self.report(plan, brakes);
        }
        self.adjustments.offer(adjustments, cx);
    }

    /// Starts every call that the records require and that is not blocked or backing off.
    pub fn advance(&mut self, cx: &mut Context) {
        if self.store.is_known() {
            self.clear_leftovers(cx);
            self.advance_orders(cx);
            self.advance_removals(cx);
        }
        self.advance_groups(cx);
        self.advance_adjustments(cx);
        self.advance_evictions(cx);
        let may_write = self.acts() || self.has_just_retired();
        self.store.advance(&self.name, may_write, cx);
    }

    /// Reports a failed step. `Forbidden` is ignored in observe mode, where a dry run refuses the cleanup calls.
    pub fn failed(&self, cx: &mut Context, step: &'static str, subject: impl Display, error: &ClusterError) {
        if self.acts() || !matches!(error, ClusterError::Forbidden(_)) {
            cx.failed(&self.name, step, subject, error);
        }
    }

    fn report(&mut self, plan: &PoolPlan, brakes: &[Brake]) {
        let mut brakes: Vec<_> = brakes.iter().filter(|brake| brake.pool == self.name).cloned().collect();
        brakes.sort_by_key(|brake| brake.node.is_some());
        brakes.truncate(MAX_REPORTED_BRAKES);
        brakes.iter_mut().for_each(|brake| brake.detail.truncate(brake.detail.floor_char_boundary(MAX_DETAIL)));
        let known = &self.store.state().report;
        let counts = || self.by_name.iter().filter_map(|at| plan.groups.get(*at)).map(|it| (&it.name, &it.nodes));
        let are_known = known.groups.iter().eq(counts());
        let counts = || Arc::new(counts().map(|(name, nodes)| (name.clone(), *nodes)).collect());
        let report = Report {
            mode: self.config.mode,
            selector: self.config.selector().to_string(),
            nodes: self.members.count(),
            target: plan.target,
            max_nodes: self.config.max_nodes,
            groups: if are_known { known.groups.clone() } else { counts() },
            brakes,
        };
        let kinds = |report: &Report| report.brakes.iter().map(|brake| brake.kind).collect::<Vec<_>>();
        if (known.mode, &known.selector, kinds(known)) != (report.mode, &report.selector, kinds(&report)) {
            self.store.write_now().report = report;
        } else if *known != report {
            self.store.write_lazily().report = report;
        }
    }
}
