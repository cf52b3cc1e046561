//! Runs the state machines of a pool's orders: gathers their facts, and carries out their effects.
//!
//! An order such as "raise the target from 3 to 4" is safe to retry only while nothing moves the target back to 3. So
//! in a group with a target, orders and removals never run at the same time.

mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::provider::ProviderError;
use ebbtide_planner::Addition;

use crate::brakes::{back_off, note_resized_by_others, note_sold_out};
use crate::calls::PoolReply;
use crate::context::Context;
use crate::groups::{GroupRun, Groups, Unlisted};
use crate::lifecycle::order::{OrderEffect, OrderMachine, OrderedFrom, SendFacts};
use crate::observer::LoopEvent;
use crate::records::PoolRecords;
use crate::removals::Removals;
use crate::state::{OrderId, OrderedMachines, StoredOrder};

pub(crate) use names::{Namer, order_for};

/// A group is backed off after this many consecutive conflicts.
const MAX_CONFLICTS: u32 = 8;

/// The state machine of each stored order.
#[derive(Default)]
pub(crate) struct Orders(BTreeMap<OrderId, OrderMachine>);

impl Orders {
    pub fn unlisted(&self, group: &GroupRun, pool: &PoolRecords) -> Unlisted {
        let listing = group.observed.as_ref().or(group.lister.latest());
        let mut unlisted = Unlisted::default();
        for (id, order) in pool.state().orders_of(group.name()) {
            // A refused order may have been partly filled. Count it as coming until the next listing shows which
            // machines exist, or the planner would buy for the same pods again from another group.
            let refused = self.0.get(id).and_then(OrderMachine::refused_at);
            let is_in_doubt = refused.is_some_and(|at| !group.lister.awaits_listing_after(at));
            let sum = if is_in_doubt { &mut unlisted.in_doubt } else { &mut unlisted.ordered };
            let count = listing.map_or(order.wanted.count(), |listing| order.wanted.not_shown_by(listing).count());
            *sum += count;
            if let Some(offering) = order.wanted.offerings().first().filter(|_| !is_in_doubt && count > 0) {
                *unlisted.launching.entry(offering.clone()).or_default() += count;
            }
        }
        unlisted
    }

    /// Stores an order for each of the plan's additions.
    pub fn place(
        &mut self,
        additions: &[Addition],
        groups: &Groups,
        removals: &Removals,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        for Addition { group: name, count, reason, offerings, .. } in
            additions.iter().filter(|addition| addition.count > 0)
        {
            let Some(group) = groups.get(name) else { continue };
            let listing = group.lister.current(&cx.timing);
            let Some(listing) = listing.filter(|_| !group.target.conflicts.holds_back(&mut cx.timing)) else {
                continue;
            };
            if group.target.is_being_cancelled() {
                cx.timing.replan_at(cx.timing.after(Duration::from_secs(1)));
                continue;
            }
            let mut namer = Namer::new(&group.client.spec.key, pool.state().serial, &mut cx.timing);
            let mut by_others = false;
            let wanted = if let Some(listed) = listing.target {
                let ranges = pool.state().orders_of(name).filter_map(|(_, order)| order.wanted.range());
                let ordered = ranges.map(|(_, to)| to).max();
                by_others = ordered.is_none() && group.target.was_set_back_to(listed);
                let from = ordered.unwrap_or(0).max(listed);
                OrderedMachines::Target { from, to: from.saturating_add(*count) }
            } else if !offerings.is_empty() {
                OrderedMachines::Launch { token: namer.token(), count: *count, offerings: offerings.clone() }
            } else {
                let mut taken: BTreeSet<Name> = pool.state().ordered_names(name).cloned().collect();
                let names = std::iter::repeat_with(|| namer.next());
                let unique = names.filter(|new| listing.machine(new).is_none() && taken.insert(new.clone()));
                OrderedMachines::Names(unique.take(*count as usize).collect())
            };
            let (id, since) = (OrderId(namer.next()), cx.timing.now);
            let order = StoredOrder { group: name.clone(), wanted, reason: *reason, since, closed: false };
            if !pool.store.write_now().admit_order(&id, order) {
                continue;
            }
            self.0.insert(id, OrderMachine::begun(&cx.timing));
            if by_others && !removals.groups_shrinking(pool).contains(name) {
                note_resized_by_others(pool, name, cx);
            }
            cx.timing.wants_pass = true;
        }
    }

    pub fn withdraw_unstored(&mut self, pool: &mut PoolRecords) {
        let unstored = pool.state().orders.keys().filter(|id| !pool.store.saved().orders.contains_key(*id));
        self.withdraw(unstored.cloned().collect(), pool);
    }

    /// Forgets those of these orders that cannot have reached the provider.
    fn withdraw(&mut self, ids: Vec<OrderId>, pool: &mut PoolRecords) {
        for id in ids {
            if self.0.get(&id).is_some_and(OrderMachine::is_unsent) {
                self.forget(&id, pool);
            }
        }
    }

    /// Drops the orders that a listing now shows, and those that have gone unlisted for too long.
    pub fn settle(&mut self, groups: &mut Groups, pool: &mut PoolRecords, cx: &mut Context) {
        self.0.retain(|id, _| pool.state().orders.contains_key(id));
        for (id, order) in pool.state().orders.clone() {
            let from = match groups.get(&order.group) {
                Some(group) => OrderedFrom::Group(group.lister.listed.as_ref().map(|(it, asked)| (&**it, *asked))),
                None if pool.is_missing(&order.group) => OrderedFrom::Missing,
                None => OrderedFrom::Unconfigured,
            };
            let machine = self.0.entry(id.clone()).or_insert_with(|| OrderMachine::found(&cx.timing));
            for effect in machine.settle(&order, from, pool.config.startup_timeout, &cx.timing) {
                self.carry_out(effect, (&id, &order), groups, pool, cx);
            }
        }
    }

    pub fn advance(&mut self, groups: &mut Groups, removals: &Removals, pool: &mut PoolRecords, cx: &mut Context) {
        let open = pool.state().orders.iter().filter(|(_, order)| !order.closed && groups.get(&order.group).is_some());
        for (id, order) in open.map(|(id, order)| (id.clone(), order.clone())).collect::<Vec<_>>() {
            let facts = SendFacts {
                is_stopped: !pool.acts() || pool.is_paused(cx.timing.now),
                may_send: pool.store.saved().orders.contains_key(&id) && is_next(&order, removals, pool),
            };
            for effect in self.0.get_mut(&id).map(|it| it.step(facts, &mut cx.timing)).unwrap_or_default() {
                self.carry_out(effect, (&id, &order), groups, pool, cx);
            }
        }
    }

    pub fn receive(
        &mut self,
        (id, order): (&OrderId, &StoredOrder),
        result: Result<(), ProviderError>,
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let (Some(machine), Some(group)) = (self.0.get_mut(id), groups.get_mut(&order.group)) else { return };
        group.lister.wants_listing = true;
        for effect in machine.receive(result, &order.wanted, &mut cx.timing) {
            self.carry_out(effect, (id, order), groups, pool, cx);
        }
    }

    fn carry_out(
        &mut self,
        effect: OrderEffect,
        (id, order): (&OrderId, &StoredOrder),
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        match (effect, groups.get_mut(&order.group)) {
            (OrderEffect::Forget, _) => self.forget(id, pool),
            (OrderEffect::Close(left), _) => {
                if let Some(stored) = pool.store.write_now().orders.get_mut(id) {
                    stored.closed = true;
                    stored.wanted = left.unwrap_or_else(|| stored.wanted.clone());
                }
            }
            (_, None) => {}
            (OrderEffect::Send, Some(group)) => {
                let (client, id, order) = (group.client.clone(), id.clone(), order.clone());
                let sent = order_for(&order.wanted, &client.spec);
                cx.call(&pool.name, async move {
                    PoolReply::Ordered { id, order, result: client.provider.order(&client.spec, &sent).await }
                });
            }
            (OrderEffect::Confirmed, Some(group)) => {
                group.target.expected = order.wanted.range().map(|(_, to)| to);
                group.target.conflicts.succeed();
                let group = group.client.spec.key.clone();
                cx.tell(&LoopEvent::Ordered { group, count: order.wanted.count(), reason: order.reason });
            }
            (OrderEffect::Failed(error), Some(group)) => {
                cx.failed(&pool.name, "order", &order.group, &error);
                match error {
                    ProviderError::Unavailable(_) => group.target.expected = None,
                    ProviderError::Conflict(_) => group.target.conflicts.fail(&mut cx.timing),
                    ProviderError::SoldOut(_) | ProviderError::Refused(_) => {}
                }
            }
            (OrderEffect::Abandoned(error @ ProviderError::SoldOut(_)), _) if !order.wanted.offerings().is_empty() => {
                note_sold_out(pool, &order.group, order.wanted.offerings(), error.to_string(), cx);
            }
            (OrderEffect::Abandoned(error), Some(group)) => {
                // A later raise starts from a target that this order did not reach.
                self.withdraw(pool.state().orders_of(&order.group).map(|(id, _)| id.clone()).collect(), pool);
                if !matches!(error, ProviderError::Conflict(_)) || group.target.conflicts.failures >= MAX_CONFLICTS {
                    back_off(pool, &order.group, error.to_string(), cx);
                }
            }
        }
    }

    fn forget(&mut self, id: &OrderId, pool: &mut PoolRecords) {
        pool.store.write_now().orders.remove(id);
        self.0.remove(id);
    }
}

/// Whether nothing else has to change the group's target first.
fn is_next(order: &StoredOrder, removals: &Removals, pool: &PoolRecords) -> bool {
    let Some((from, _)) = order.wanted.range() else { return true };
    let is_earlier = |other: &StoredOrder| !other.closed && other.wanted.range().is_some_and(|(other, _)| other < from);
    !removals.is_calling_remove(&order.group, pool)
        && !pool.state().orders_of(&order.group).any(|(_, other)| is_earlier(other))
}
