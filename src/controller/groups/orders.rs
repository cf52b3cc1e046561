//! Buys machines: stores each order, sends it until the provider answers, and counts it until a listing shows it.
//!
//! An order such as "raise the target from 3 to 4" is safe to retry only while nothing moves the target back to 3. So
//! in a group with a target, orders and removals never run at the same time.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_model::provider::{Order, ProviderError};
use ebbtide_model::{Listing, Name};
use ebbtide_planner::Addition;
use tokio::time::Instant;

use super::names::{Namer, new_machines};
use super::{GroupRun, find_machine};
use crate::LoopEvent;
use crate::context::{Context, MAX_LAG};
use crate::pool::PoolRun;
use crate::retry::Retry;
use crate::state::{OrderedMachines, StoredOrder};

/// An order is abandoned once it has failed this many times and is older than [`DEADLINE`].
const MIN_ATTEMPTS: u32 = 3;
const DEADLINE: Duration = Duration::from_secs(30);
/// How long the machines of a refused order count towards limits, in case some were made before the refusal.
const PARTLY_MADE: Duration = Duration::from_secs(15);
/// A group is backed off after this many consecutive conflicts.
const MAX_CONFLICTS: u32 = 8;

pub(crate) struct OrderProgress {
    since: Instant,
    retry: Retry,
    /// An earlier call may have taken effect at the provider.
    may_have_landed: bool,
    closed: Option<(Instant, Closed)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Closed {
    Confirmed,
    Unknown,
    Refused,
}

impl OrderProgress {
    fn new(may_have_landed: bool, cx: &Context) -> Self {
        Self { since: cx.instant, retry: Retry::default(), may_have_landed, closed: None }
    }
}

impl PoolRun {
    fn orders_of<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = (&'a Name, &'a StoredOrder)> {
        self.store.state().orders.iter().filter(move |(_, order)| order.group == *group)
    }

    pub(super) fn ordered_names<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = &'a Name> {
        self.orders_of(group).flat_map(|(_, order)| match &order.wanted {
            OrderedMachines::Names(names) => names.as_slice(),
            OrderedMachines::Target { .. } => &[],
        })
    }

    pub(super) fn is_ordering(&self, group: &Name) -> bool {
        // Check the saved copy too: an order that is still in the ConfigMap would be sent again after a restart.
        self.orders_of(group).next().is_some() || self.store.saved().orders.values().any(|order| order.group == *group)
    }

    /// Whether the machine's removal must wait for an order, or for the cancellation of one. Otherwise a retry of the
    /// order, now or after a restart, could buy the machine again.
    pub fn must_order_first(&self, name: &Name, machine: &Name) -> bool {
        let mut orders = self.store.state().orders.values().chain(self.store.saved().orders.values());
        self.groups.get(name).is_some_and(|group| group.target.is_being_cancelled())
            || orders.any(|order| match &order.wanted {
                _ if order.group != *name => false,
                OrderedMachines::Target { .. } => true,
                OrderedMachines::Names(names) => !order.closed && names.contains(machine),
            })
    }

    /// Counts the ordered machines that no listing shows yet, as (expected, probably not coming).
    pub(super) fn unlisted(&self, group: &GroupRun) -> (u32, u32) {
        let listing = group.observed.as_deref().or(group.latest());
        let (mut coming, mut in_doubt) = (0, 0);
        for (id, order) in self.orders_of(&group.spec.key.group) {
            let closed = self.sending.get(id).and_then(|sending| sending.closed);
            // A refused order may have been partly filled. Count it as coming until the next listing shows which
            // machines exist, or the planner would buy for the same pods again from another group.
            let is_refused = matches!(closed, Some((at, Closed::Refused)) if !group.awaits_listing_after(at));
            let sum = if is_refused { &mut in_doubt } else { &mut coming };
            *sum += listing.map_or(order.wanted.count(), |listing| not_shown(&order.wanted, listing).count());
        }
        (coming, in_doubt)
    }

    pub fn place_orders(&mut self, additions: &[Addition], cx: &mut Context) {
        for Addition { group: name, count, reason } in additions.iter().filter(|addition| addition.count > 0) {
            let Some(group) = self.groups.get(name) else { continue };
            let Some(listing) = group.current(cx).filter(|_| !group.target.conflicts.holds_back(cx)) else { continue };
            if group.target.is_being_cancelled() {
                cx.replan_at(cx.after(Duration::from_secs(1)));
                continue;
            }
            let mut namer = Namer::new(&group.spec.key, self.store.state().serial, cx);
            let mut by_others = false;
            let wanted = if let Some(listed) = listing.target {
                let ordered = self.orders_of(name).filter_map(|(_, order)| range(order)).map(|(_, to)| to).max();
                by_others = ordered.is_none() && group.target.was_set_back_to(listed);
                let from = ordered.unwrap_or(0).max(listed);
                OrderedMachines::Target { from, to: from.saturating_add(*count) }
            } else {
                let mut taken: BTreeSet<Name> = self.ordered_names(name).cloned().collect();
                let names = std::iter::repeat_with(|| namer.next());
                let unique = names.filter(|new| find_machine(listing, new).is_none() && taken.insert(new.clone()));
                OrderedMachines::Names(unique.take(*count as usize).collect())
            };
            let id = namer.next();
            let order = StoredOrder { group: name.clone(), wanted, reason: *reason, since: cx.now, closed: false };
            if !self.store.write_now().admit_order(&id, order) {
                continue;
            }
            self.sending.insert(id, OrderProgress::new(false, cx));
            if by_others && !self.is_removing(name) {
                self.note_resized_by_others(name, cx);
            }
            cx.wants_pass = true;
        }
    }

    pub fn drop_unrecorded_orders(&mut self) {
        let saved = &self.store.saved().orders;
        let unrecorded: Vec<_> =
            self.store.state().orders.keys().filter(|id| !saved.contains_key(*id)).cloned().collect();
        for id in unrecorded {
            if self.sending.get(&id).is_some_and(|sending| !sending.may_have_landed && !sending.retry.in_flight) {
                self.forget_order(&id);
            }
        }
    }

    /// Drops the orders that a listing now shows, and those that have gone unlisted for too long.
    pub fn settle_orders(&mut self, cx: &mut Context) {
        self.sending.retain(|id, _| self.store.state().orders.contains_key(id));
        for (id, order) in self.store.state().orders.clone() {
            let sending = self.sending.entry(id.clone()).or_insert_with(|| OrderProgress::new(true, cx));
            if order.closed || cx.now.since(order.since) > self.config.startup_timeout && !sending.retry.in_flight {
                sending.closed.get_or_insert((cx.instant, Closed::Unknown));
            }
            let Some(group) = self.groups.get(&order.group) else {
                let is_over = sending.closed.is_some_and(|(at, _)| cx.instant - at > self.config.startup_timeout);
                if is_over || !self.is_missing(&order.group) {
                    self.forget_order(&id);
                }
                continue;
            };
            let left = group.latest().map_or_else(|| order.wanted.clone(), |listing| not_shown(&order.wanted, listing));
            let Some((at, closed)) = sending.closed else {
                // A machine that is ordered by name may be listed while half created, so only the provider's reply ends
                // such an order.
                if left.count() == 0 && range(&order).is_some() && !sending.retry.in_flight {
                    if sending.may_have_landed {
                        self.confirm(&order, cx);
                    }
                    self.forget_order(&id);
                }
                continue;
            };
            let lag = if closed == Closed::Refused { PARTLY_MADE } else { MAX_LAG };
            let was_missed = group.listed.as_ref().is_some_and(|(_, asked)| *asked >= at + lag);
            if left.count() == 0 || was_missed || cx.instant - at > self.config.startup_timeout.max(lag) {
                self.forget_order(&id);
            } else if !order.closed || range(&order).is_none() && left != order.wanted {
                let wanted = if range(&order).is_some() { order.wanted.clone() } else { left };
                self.store.write_now().orders.insert(id, StoredOrder { wanted, closed: true, ..order });
            }
        }
    }

    pub fn advance_orders(&mut self, cx: &mut Context) {
        let open = self.store.state().orders.iter().filter(|(_, order)| !order.closed);
        for (id, order) in open.map(|(id, order)| (id.clone(), order.clone())).collect::<Vec<_>>() {
            let is_stopped = !self.acts() || self.is_paused(cx);
            let may_send = self.store.saved().orders.contains_key(&id) && self.may_send_order(&order);
            let (Some(sending), Some(group)) = (self.sending.get_mut(&id), self.groups.get(&order.group)) else {
                continue;
            };
            if sending.retry.in_flight || sending.closed.is_some() {
                continue;
            }
            if is_stopped || !may_send && !sending.may_have_landed && cx.waited(sending.since, MAX_LAG + DEADLINE) {
                self.close(&id, Closed::Unknown, cx);
            } else if may_send && sending.retry.begin(cx) {
                let sent = match &order.wanted {
                    OrderedMachines::Target { from, to } => Order::Target { from: *from, to: *to },
                    OrderedMachines::Names(names) => {
                        Order::Names(new_machines(&self.config, &group.spec.config, names))
                    }
                };
                let (provider, spec) = (group.provider.clone(), group.spec.clone());
                let call = async move { provider.order(&spec, &sent).await };
                cx.call(&self.name, call, move |pool, cx, answer| pool.answered(&id, &order, answer, cx));
            }
        }
    }

    fn may_send_order(&self, order: &StoredOrder) -> bool {
        let Some((from, _)) = range(order) else { return true };
        let is_earlier = |other: &StoredOrder| !other.closed && range(other).is_some_and(|(other, _)| other < from);
        !self.is_calling_remove(&order.group) && !self.orders_of(&order.group).any(|(_, other)| is_earlier(other))
    }

    fn answered(&mut self, id: &Name, order: &StoredOrder, answer: Result<(), ProviderError>, cx: &mut Context) {
        let (Some(sending), Some(group)) = (self.sending.get_mut(id), self.groups.get_mut(&order.group)) else {
            return;
        };
        sending.retry.in_flight = false;
        (group.wants_listing, cx.wants_pass) = (true, true);
        let Err(error) = answer else {
            sending.may_have_landed = true;
            self.confirm(order, cx);
            return self.close(id, Closed::Confirmed, cx);
        };
        cx.failed(&self.name, "order", &order.group, &error);
        // An earlier call whose reply was lost may have filled the whole order.
        let mut closed = if sending.may_have_landed { Closed::Unknown } else { Closed::Refused };
        let mut is_at_fault = true;
        match error {
            ProviderError::Unavailable(_) => {
                (sending.may_have_landed, group.target.expected, closed) = (true, None, Closed::Unknown);
                sending.retry.fail(cx);
                if sending.retry.failures < MIN_ATTEMPTS || cx.instant - sending.since < DEADLINE {
                    return;
                }
            }
            ProviderError::Conflict(_) => {
                group.target.conflicts.fail(cx);
                is_at_fault = group.target.conflicts.failures >= MAX_CONFLICTS;
            }
            ProviderError::SoldOut(_) | ProviderError::Refused(_) => {
                sending.may_have_landed |= matches!(&order.wanted, OrderedMachines::Names(names) if names.len() > 1);
            }
        }
        self.close(id, closed, cx);
        // Drop the group's unsent orders, since a later raise starts from a target that this order did not reach.
        let unsent = |id: &Name| self.sending.get(id).is_some_and(|own| !own.may_have_landed && !own.retry.in_flight);
        let later: Vec<_> = self.orders_of(&order.group).map(|(id, _)| id).filter(|id| unsent(id)).cloned().collect();
        later.iter().for_each(|id| self.forget_order(id));
        if is_at_fault {
            self.back_off(&order.group, error.to_string(), cx);
        }
    }

    fn confirm(&mut self, order: &StoredOrder, cx: &Context) {
        let Some(group) = self.groups.get_mut(&order.group) else { return };
        group.target.expected = range(order).map(|(_, to)| to);
        group.target.conflicts.succeed();
        cx.tell(&LoopEvent::Ordered {
            group: group.spec.key.clone(),
            count: order.wanted.count(),
            reason: order.reason,
        });
    }

    fn close(&mut self, id: &Name, closed: Closed, cx: &mut Context) {
        cx.replan_now();
        match self.sending.get_mut(id).filter(|sending| sending.may_have_landed) {
            Some(sending) => {
                sending.closed = Some((cx.instant, closed));
                self.store.write_now().orders.entry(id.clone()).and_modify(|order| order.closed = true);
            }
            None => self.forget_order(id),
        }
    }

    fn forget_order(&mut self, id: &Name) {
        self.store.write_now().orders.remove(id);
        self.sending.remove(id);
    }
}

fn range(order: &StoredOrder) -> Option<(u32, u32)> {
    match order.wanted {
        OrderedMachines::Target { from, to } => Some((from, to)),
        OrderedMachines::Names(_) => None,
    }
}

fn not_shown(wanted: &OrderedMachines, listing: &Listing) -> OrderedMachines {
    match wanted {
        OrderedMachines::Target { from, to } => {
            OrderedMachines::Target { from: listing.target.unwrap_or(0).max(*from), to: *to }
        }
        OrderedMachines::Names(names) => {
            OrderedMachines::Names(names.iter().filter(|name| find_machine(listing, name).is_none()).cloned().collect())
        }
    }
}
