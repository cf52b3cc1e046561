//! One pool of the loop: hands each plan and each reply to the part that deals with it.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::{Mode, Pool};
use ebbtide_model::provider::Providers;
use ebbtide_model::snapshot::{ClusterState, GroupView, LazyIndex};
use ebbtide_model::{Brake, Name};
use ebbtide_planner::{PoolPlan, Timers};

use crate::adjustments::Adjustments;
use crate::calls::PoolReply;
use crate::context::Context;
use crate::evictions::Evictions;
use crate::groups::{self, GroupRun, Groups};
use crate::members::Members;
use crate::orders::Orders;
use crate::pod_adjustments::PodAdjustments;
use crate::records::PoolRecords;
use crate::removals::Removals;
use crate::state::Stage;
use crate::{leftovers, reservations, status};

pub(crate) struct PoolRun {
    pub records: PoolRecords,
    pub groups: Groups,
    pub members: Members,
    orders: Orders,
    removals: Removals,
    adjustments: Adjustments,
    pod_adjustments: PodAdjustments,
    evictions: Evictions,
    /// Indices into the config's groups, sorted by group name.
    by_name: Vec<usize>,
}

impl PoolRun {
    pub fn new(name: Name) -> Self {
        Self {
            records: PoolRecords::new(name),
            groups: Groups::default(),
            members: Members::default(),
            orders: Orders::default(),
            removals: Removals::default(),
            adjustments: Adjustments::default(),
            pod_adjustments: PodAdjustments::default(),
            evictions: Evictions::default(),
            by_name: Vec::new(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.records.name
    }

    pub fn configure(&mut self, config: &Pool, providers: &Providers) {
        self.groups.configure(config, providers, &mut self.records);
        if config.selector() != self.records.config.selector() {
            self.members = Members::default();
        }
        self.by_name = (0..config.groups.len()).collect();
        self.by_name.sort_by_key(|at| &config.groups[*at].name);
        self.records.config = Arc::new(config.clone());
        self.records.is_configured = true;
        self.adjustments.forget_queued();
        self.pod_adjustments.offer(Vec::new());
    }

    pub fn unconfigure(&mut self) {
        self.records.config = Arc::new(Pool { mode: Mode::Observe, ..Pool::clone(&self.records.config) });
        self.records.is_configured = false;
        self.groups = Groups::default();
        self.members = Members::default();
        self.adjustments.forget_queued();
        self.pod_adjustments.offer(Vec::new());
    }

    pub fn has_first_answers(&self) -> bool {
        !self.records.is_configured
            || self.records.store.has_answered() && self.groups.iter().all(|group| group.lister.has_answered())
    }

    /// How long the pool needs no periodic tick if nothing changes outside. Drains schedule their own wake-ups.
    pub fn idle_for(&self, cx: &Context) -> Duration {
        let state = self.records.state();
        let is_idle = state.orders.is_empty()
            && state.removals.values().all(|removal| removal.stage == Stage::Draining)
            && state.groups.values().all(|group| group.unfilled_since.is_none());
        let first_boot = state.groups.values().flat_map(|group| group.booting.values()).min();
        let until_overdue = first_boot
            .map_or(Duration::MAX, |since| (*since + self.records.config.startup_timeout).since(cx.timing.now));
        if is_idle { until_overdue } else { Duration::ZERO }
    }

    /// Whether a short wait, between evictions or for an empty node to settle, is all that delays the next call.
    pub fn is_mid_step(&self, cx: &Context) -> bool {
        self.evictions.is_under_way() || self.removals.any_settling(&self.records, &cx.timing)
    }

    pub fn poll_state(&mut self, cx: &mut Context) {
        let PoolRecords { name, store, is_configured, .. } = &mut self.records;
        if *is_configured || !store.is_known() {
            store.read(name, cx);
        }
    }

    /// Updates the records from the watch cache and the listings. Starts no call.
    pub fn observe(&mut self, index: &LazyIndex<'_>, nodes_changed: bool, cx: &mut Context) {
        let Self { records, groups, members, orders, removals, .. } = self;
        if records.store.is_known() {
            groups::follow_missing(records, cx);
            groups.observe(index, nodes_changed, &removals.groups_shrinking(records), records, cx);
            orders.settle(groups, records, cx);
            removals.forget_finished(groups, records, cx);
            reservations::follow(groups, records, index, cx);
            members.notice_loss_while_away(records, cx);
            groups::expire_history(groups, records, cx);
        }
    }

    pub fn view_of(&self, group: &GroupRun, cx: &Context) -> GroupView {
        groups::view_of(group, self.orders.unlisted(group, &self.records), &self.records, cx)
    }

    pub fn remember(&mut self, mut timers: Timers) {
        let state = self.records.store.state();
        for (group, learned) in state.missing.keys().filter_map(|group| state.timers.observed.get_key_value(group)) {
            Arc::make_mut(&mut timers.observed).insert(group.clone(), learned.clone());
        }
        if self.records.is_configured && timers != state.timers {
            let is_awaited =
                timers.evicted.iter().any(|(pod, it)| it.is_replicated && !state.timers.evicted.contains_key(pod));
            if is_awaited { self.records.store.write_now() } else { self.records.store.write_lazily() }.timers = timers;
        }
    }

    pub fn carry_out(&mut self, plan: &PoolPlan, brakes: &[Brake], cluster: &ClusterState, cx: &mut Context) {
        let Self { records, groups, members, orders, removals, adjustments, pod_adjustments, evictions, by_name } =
            self;
        if !records.acts() {
            return;
        }
        let mut wanted = plan.steps.adjustments.clone();
        if records.store.is_known() {
            removals.follow(plan, cluster, groups, records, cx);
            members.count_staying(records);
            wanted.extend(leftovers::unrecorded_returns(plan, cluster, (members, groups, adjustments), records, cx));
            wanted.extend(reservations::mark_reserved(groups, records, cx));
            plan.destroy.iter().for_each(|destruction| removals.destroy(destruction, groups, records, cx));
            orders.place(&plan.add, groups, removals, records, cx);
            pod_adjustments.offer(plan.steps.pod_adjustments.clone());
            evictions.offer(plan, cluster, removals, records, &mut cx.timing);
            status::report(records, members.count(), by_name, plan, brakes);
        }
        adjustments.offer(wanted, cx);
    }

    /// Starts every call that the records require and that is not blocked or backing off.
    pub fn advance(&mut self, cx: &mut Context) {
        let Self { records, groups, members, orders, removals, adjustments, pod_adjustments, evictions, .. } = self;
        if records.store.is_known() {
            leftovers::clear_leftovers(members, (adjustments, pod_adjustments), records, cx);
            orders.advance(groups, removals, records, cx);
            removals.advance(members.count(), groups, records, cx);
        }
        groups.advance(|| removals.groups_shrinking(records), records, cx);
        adjustments.advance(&records.name, cx);
        pod_adjustments.advance(records, cx);
        evictions.advance(adjustments.is_idle(), removals, groups, records, cx);
        let may_write = records.acts() || leftovers::has_just_retired(records);
        records.store.advance(&records.name, may_write, cx);
    }

    pub fn receive(&mut self, reply: PoolReply, cx: &mut Context) {
        let Self { records, groups, orders, removals, adjustments, pod_adjustments, evictions, .. } = self;
        match reply {
            PoolReply::StateLoaded { known, result } => {
                if records.store.loaded(&records.name, known, result, cx) {
                    // Another writer has changed the state. A new plan decides again on whatever we have neither stored
                    // nor acted on.
                    orders.withdraw_unstored(records);
                    removals.withdraw_unstored(groups, records, cx);
                    reservations::withdraw_unstored(records);
                    cx.timing.replan_now();
                }
            }
            PoolReply::StateStored(result) => {
                if let Err(error) = records.store.stored(result, cx) {
                    records.failed(cx, "store-state", "its ConfigMap", &error);
                }
            }
            PoolReply::Group(spec, reply) => {
                if let Some(group) = groups.get_mut(&spec.key.group) {
                    group.receive(&spec.config, reply, records, cx);
                }
            }
            PoolReply::Ordered { id, order, result } => orders.receive((&id, &order), result, groups, records, cx),
            PoolReply::Removal { key, reply } => removals.receive(&key, reply, groups, records, cx),
            PoolReply::Evicted { eviction, group, result } => evictions.receive(eviction, group, result, records, cx),
            PoolReply::PodAdjusted { adjustment, result } => pod_adjustments.receive(adjustment, result, records, cx),
            PoolReply::Adjusted { adjustment, nominated, edited } => {
                adjustments.receive(&adjustment, nominated, edited, records, cx);
            }
        }
    }
}
