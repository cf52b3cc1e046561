//! Runs the state machines of a pool's removals: gathers their facts, and carries out their effects.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::config::LimitUnit;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Machine, MachineState, Name, Node};
use ebbtide_planner::{Destruction, Eviction, PlannedRemoval, PoolPlan};

use crate::calls::{PoolReply, make_removal_call};
use crate::context::Context;
use crate::groups::Groups;
use crate::lifecycle::removal::{
    Clearance, GroupStatus, RemovalEffect, RemovalFacts, RemovalMachine, RemovalReply, marks,
};
use crate::records::PoolRecords;
use crate::state::{Cause, Drain, OrderedMachines, Removal, Stage};
use crate::timing::Timing;

/// The most removals of one group that may have a call in flight.
const MAX_CALLS: usize = 32;

/// The state machine of each stored removal, by [`Removal::key`].
#[derive(Default)]
pub(crate) struct Removals(BTreeMap<Name, RemovalMachine>);

impl Removals {
    fn with_records<'a>(&'a self, pool: &'a PoolRecords) -> impl Iterator<Item = (&'a Removal, &'a RemovalMachine)> {
        pool.state().removals.iter().filter_map(|(key, record)| Some((record, self.0.get(key)?)))
    }

    fn draining<'a>(&'a self, pool: &'a PoolRecords) -> impl Iterator<Item = (&'a Drain, &'a RemovalMachine)> {
        let draining = self.with_records(pool).filter(|(record, _)| record.stage == Stage::Draining);
        draining.filter_map(|(record, machine)| Some((record.drain()?, machine)))
    }

    /// The groups whose size a removal is changing.
    pub fn groups_shrinking(&self, pool: &PoolRecords) -> BTreeSet<Name> {
        let is_lingering = |key| self.0.get(key).is_some_and(RemovalMachine::is_lingering);
        let committed = pool.state().removals.iter().filter(|(key, it)| it.is_committed() && !is_lingering(*key));
        committed.map(|(_, record)| record.group.clone()).collect()
    }

    pub fn is_calling_remove(&self, group: &Name, pool: &PoolRecords) -> bool {
        self.with_records(pool).any(|(record, machine)| record.group == *group && machine.is_calling_remove())
    }

    /// Whether every draining node has its taint. A node whose taint call is failing is ignored, so that it does not
    /// delay evictions from the others.
    pub fn are_all_tainted(&self, pool: &PoolRecords) -> bool {
        self.draining(pool).all(|(_, machine)| !machine.needs_taint() || machine.has_failed())
    }

    pub fn forced_nodes(&self, pool: &PoolRecords) -> BTreeSet<Name> {
        self.draining(pool).filter(|(_, it)| it.is_forcing()).map(|(drain, _)| drain.node.name.clone()).collect()
    }

    /// Whether an empty node is waiting out `drain.settle`.
    pub fn any_settling(&self, pool: &PoolRecords, timing: &Timing) -> bool {
        self.0.values().filter_map(|it| it.empty_for(timing)).any(|empty| empty < pool.config.drain.settle)
    }

    /// Starts the drains that the plan asks for, cancels those of the nodes that it reclaims, and puts the rest on
    /// hold.
    pub fn follow(
        &mut self,
        plan: &PoolPlan,
        cluster: &ClusterState,
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let going = plan.remove.iter().filter(|removal| !removal.waits_for_replacement);
        let by_node: BTreeMap<&Name, &PlannedRemoval> = going.clone().map(|removal| (&removal.node, removal)).collect();
        let reclaimed: BTreeMap<_, _> = plan.reclaim.iter().map(|reclaim| (&reclaim.node, reclaim)).collect();
        for removal in going {
            if let Some(node) = cluster.nodes.get(&removal.node) {
                self.begin_drain(removal, node, groups, pool, cx);
            }
        }
        for (key, mut record) in pool.state().removals.clone() {
            let (Cause::Drain(drain), Stage::Draining) = (&mut record.cause, record.stage) else { continue };
            if let Some(reclaim) = reclaimed.get(&drain.node.name) {
                let why = format!("{}: {}", reclaim.reason, reclaim.detail);
                self.run(&key, groups, pool, cx, |machine, facts, timing| machine.cancel(why, facts, timing));
            } else if let Some(machine) = self.0.get_mut(&key) {
                let planned = by_node.get(&drain.node.name).filter(|it| it.machine.as_ref() == Some(&record.machine));
                machine.set_planned(planned.is_some(), &cx.timing);
                if let Some(planned) = planned.filter(|planned| planned.reason != drain.reason) {
                    drain.reason = planned.reason;
                    pool.store.write_now().removals.insert(key, record);
                }
            }
        }
    }

    fn begin_drain(
        &mut self,
        removal: &PlannedRemoval,
        node: &Node,
        groups: &Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let Some(machine) = removal.machine.as_ref().filter(|_| groups.get(&removal.group).is_some()) else { return };
        let (taint, now) = (cx.config.drain_taint.clone(), cx.timing.now);
        let drain = Drain { node: node.reference(), reason: removal.reason, taint, forced: false };
        // Adopt an existing taint without writing it again. If the watch cache is behind and someone has just removed
        // the taint, a write would put it back.
        let edit = node.taint(&drain.taint).is_none().then(|| marks::apply(&drain, now, Some(node)));
        let record = Removal::new(&removal.group, machine, Cause::Drain(drain), Stage::Draining, now);
        if self.begin(record, edit.is_some(), pool, cx)
            && let Some(edit) = edit
        {
            cx.pending_writes.edit(&node.reference(), &edit, cx.timing.instant);
        }
    }

    /// Starts the removal of a machine that has no Node.
    pub fn destroy(&mut self, destruction: &Destruction, groups: &Groups, pool: &mut PoolRecords, cx: &mut Context) {
        let Destruction { group, machine, reason, .. } = destruction;
        let Some(run) = groups.get(group) else { return };
        let listed = run.lister.latest().and_then(|listing| listing.machine(machine));
        let late_node = listed.map(|machine| Machine { state: MachineState::Deleting, ..machine.clone() });
        let record = Removal::new(group, machine, Cause::NoNode(*reason), Stage::Terminating, cx.timing.now);
        self.begin(Removal { late_node, ..record }, false, pool, cx);
    }

    /// Returns false if the machine is being removed already, or the stored state has no room.
    fn begin(&mut self, record: Removal, needs_taint: bool, pool: &mut PoolRecords, cx: &mut Context) -> bool {
        let key = Removal::key(&record.group, &record.machine);
        if pool.state().removals.contains_key(&key) || !pool.state().has_room_for(&record) {
            return false;
        }
        self.0.insert(key.clone(), RemovalMachine::begun(&record, needs_taint, &cx.view.state, &cx.timing));
        pool.store.write_now().removals.insert(key, record);
        cx.timing.wants_pass = true;
        true
    }

    /// Gives a state machine to each record that has none, and returns the keys of all records.
    fn adopt(&mut self, pool: &PoolRecords, cx: &Context) -> Vec<Name> {
        for (key, record) in &pool.state().removals {
            self.0.entry(key.clone()).or_insert_with(|| RemovalMachine::found(record, &cx.view.state, &cx.timing));
        }
        pool.state().removals.keys().cloned().collect()
    }

    pub fn forget_finished(&mut self, groups: &mut Groups, pool: &mut PoolRecords, cx: &mut Context) {
        self.0.retain(|key, _| pool.state().removals.contains_key(key));
        for key in self.adopt(pool, cx) {
            self.run(&key, groups, pool, cx, RemovalMachine::expire);
        }
    }

    pub fn withdraw_unstored(&mut self, groups: &mut Groups, pool: &mut PoolRecords, cx: &mut Context) {
        for key in self.0.keys().cloned().collect::<Vec<_>>() {
            self.run(&key, groups, pool, cx, RemovalMachine::withdraw);
        }
    }

    /// `nodes` is the pool's size, from which `max_remove` follows.
    pub fn advance(&mut self, nodes: u32, groups: &mut Groups, pool: &mut PoolRecords, cx: &mut Context) {
        let keys = self.adopt(pool, cx);
        let mut calls: BTreeMap<Name, usize> = BTreeMap::new();
        for (record, machine) in self.with_records(pool) {
            *calls.entry(record.group.clone()).or_default() += usize::from(machine.is_in_flight());
        }
        for key in keys {
            let Some(calls) = pool.state().removals.get(&key).and_then(|it| calls.get_mut(&it.group)) else { continue };
            let is_in_flight = |removals: &Self| removals.0.get(&key).is_some_and(RemovalMachine::is_in_flight);
            if *calls >= MAX_CALLS || is_in_flight(self) {
                continue;
            }
            // Run the next stage at once if this one has finished.
            let mut stepped = None;
            while let Some(stage) = pool.state().removals.get(&key).map(|it| it.stage).filter(|it| Some(*it) != stepped)
            {
                stepped = Some(stage);
                let needs_taint = self.0.get(&key).is_some_and(RemovalMachine::needs_taint);
                let awaits_untaints = needs_taint && would_exceed_max_remove(nodes, pool);
                self.run(&key, groups, pool, cx, |machine, facts, timing| {
                    machine.step(RemovalFacts { awaits_untaints, ..facts }, timing)
                });
            }
            *calls += usize::from(is_in_flight(self));
        }
    }

    pub fn receive(
        &mut self,
        key: &Name,
        reply: RemovalReply,
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let Some(record) = pool.state().removals.get(key) else {
            self.0.remove(key);
            cx.timing.wants_pass = true;
            return;
        };
        if let (RemovalReply::Removed { .. }, Some(group)) = (&reply, groups.get_mut(&record.group)) {
            group.lister.wants_listing = true;
        }
        self.run(key, groups, pool, cx, |machine, facts, timing| machine.receive(reply, facts, timing));
    }

    /// Whether the pod may be evicted now, and the group of its node.
    pub fn clear(
        &mut self,
        eviction: &Eviction,
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) -> Option<(Clearance, Name)> {
        let is_its = |record: &Removal| {
            record.stage == Stage::Draining && record.drain().is_some_and(|drain| drain.node.name == eviction.node)
        };
        let (key, record) = pool.state().removals.iter().find(|(_, record)| is_its(record))?;
        let (key, mut cleared) = (key.clone(), (Clearance::Refused, record.group.clone()));
        self.run(&key, groups, pool, cx, |machine, facts, timing| {
            let (clearance, effects) = machine.clear(eviction, facts, timing);
            cleared.0 = clearance;
            effects
        });
        Some(cleared)
    }

    /// Gives one input to a state machine, and carries out the effects.
    fn run(
        &mut self,
        key: &Name,
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
        input: impl FnOnce(&mut RemovalMachine, RemovalFacts<'_>, &mut Timing) -> Vec<RemovalEffect>,
    ) {
        let (Some(record), Some(machine)) = (pool.state().removals.get(key), self.0.get_mut(key)) else { return };
        let facts = RemovalFacts {
            record,
            config: &cx.config,
            pool: &pool.config,
            view: &cx.view,
            pending_writes: &cx.pending_writes,
            group: status_of(&record.group, groups, pool, &cx.timing),
            is_paused: pool.is_paused(cx.timing.now),
            is_stored: pool.store.saved().removals.get(key) == Some(record),
            awaits_order: record.stage == Stage::Terminating && must_order_first(record, groups, pool),
            awaits_untaints: false,
        };
        let effects = input(machine, facts, &mut cx.timing);
        let (group, machine) = (record.group.clone(), record.machine.clone());
        for effect in effects {
            if effect == RemovalEffect::Forget {
                self.0.remove(key);
            }
            carry_out(effect, (key, &group, &machine), groups, pool, cx);
        }
    }
}

fn carry_out(
    effect: RemovalEffect,
    (key, group, machine): (&Name, &Name, &Name),
    groups: &mut Groups,
    pool: &mut PoolRecords,
    cx: &mut Context,
) {
    let (group, now) = (groups.get_mut(group), cx.timing.instant);
    match effect {
        RemovalEffect::SetStage(stage) => _ = pool.store.write_now().removals.get_mut(key).map(|it| it.stage = stage),
        RemovalEffect::SetMarked(marked) => {
            _ = pool.store.write_now().removals.get_mut(key).map(|it| it.marked = marked)
        }
        RemovalEffect::Forget => _ = pool.store.write_now().removals.remove(key),
        RemovalEffect::BackOff(node, brake) => _ = pool.store.write_now().drain_backoff.insert(node, brake),
        RemovalEffect::Call(call) => {
            let (cluster, client, key) = (cx.cluster.clone(), group.map(|it| it.client.clone()), key.clone());
            cx.call(&pool.name, async move {
                let group = client.as_ref().map(|client| (&*client.provider, &*client.spec));
                PoolReply::Removal { key, reply: make_removal_call(call, &*cluster, group).await }
            });
        }
        RemovalEffect::Unmark => _ = group.map(|it| it.unmark(machine, cx)),
        RemovalEffect::Assume(node, edit) => cx.pending_writes.edit(&node, &edit, now),
        RemovalEffect::Unassume(node, edit) => cx.pending_writes.withdraw(&node, &edit),
        RemovalEffect::NodeDeleted(node) => cx.pending_writes.delete(&node, now),
        RemovalEffect::Accepted { was_running } => {
            _ = group.map(|it| it.target.note_removal(was_running, it.lister.latest().map_or(0, |listing| listing.min)))
        }
        RemovalEffect::Report(event) => cx.tell(&event),
        RemovalEffect::ClusterFailed { step, subject, error } => pool.failed(cx, step, subject, &error),
        RemovalEffect::ProviderFailed(error) => cx.failed(&pool.name, "remove", machine, error),
    }
}

fn status_of<'a>(group: &Name, groups: &'a Groups, pool: &PoolRecords, timing: &Timing) -> GroupStatus<'a> {
    match groups.get(group).map(|group| (group.lister.current(timing), group.lister.latest())) {
        Some((Some(listing), _)) => GroupStatus::Listed(listing),
        Some((None, last)) => GroupStatus::Unanswered(last.map(|listing| &**listing)),
        None if pool.is_missing(group) => GroupStatus::Missing,
        None => GroupStatus::Unconfigured,
    }
}

/// See [`RemovalFacts::awaits_order`]. The saved orders count too, since they would be sent again after a restart.
fn must_order_first(record: &Removal, groups: &Groups, pool: &PoolRecords) -> bool {
    let mut orders = pool.state().orders_of(&record.group).chain(pool.store.saved().orders_of(&record.group));
    let listed = || groups.get(&record.group)?.lister.latest()?.machine(&record.machine);
    groups.get(&record.group).is_some_and(|group| group.target.is_being_cancelled())
        || orders.any(|(_, order)| match &order.wanted {
            OrderedMachines::Target { .. } => true,
            OrderedMachines::Names(names) => !order.closed && names.contains(&record.machine),
            launch => !order.closed && listed().is_some_and(|machine| launch.has_made(machine)),
        })
}

/// See [`RemovalFacts::awaits_untaints`].
fn would_exceed_max_remove(nodes: u32, pool: &PoolRecords) -> bool {
    pool.state().removals.values().any(|other| other.stage == Stage::Returning)
        && (pool.config.limits_in == LimitUnit::Weight
            || pool.state().drains().count() as u32 > pool.config.max_remove.of(nodes))
}
