//! What `nodes provision` and `nodes destroy` store.
//!
//! A command's order is stored as closed: the loop counts the order towards limits and delays removals for it, but
//! never sends it. A command's removal is stored like any other, so a running loop helps to finish it.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Listing, Name, Time};
use ebbtide_planner::{AddReason, DestroyReason, RemoveReason};
use serde::{Deserialize, Serialize};

use super::{Cause, OrderId, OrderedMachines, PoolState, Removal, Reservation, Stage, StoredOrder};
use crate::timing::MAX_LAG;

/// After this long, the watch cache and every listing are assumed to show a command's change, even with clock skew.
pub const SHOWN_AFTER: Duration = MAX_LAG.saturating_mul(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ManualRequests {
    /// Keyed by a random id. A reservation is kept until its nodes are annotated with it.
    pub reservations: BTreeMap<Name, Reservation>,
    /// When a command last changed each group's size.
    pub resized: BTreeMap<Name, Time>,
}

impl ManualRequests {
    /// Whether a resize of the group that the loop saw at `noticed` may have been made by a command.
    pub(crate) fn explains(&self, group: &Name, noticed: Time) -> bool {
        self.resized.get(group).is_some_and(|at| noticed.since(*at).max(at.since(noticed)) <= SHOWN_AFTER)
    }
}

impl PoolState {
    /// Drops the old records of finished commands, as a daemon would have if one were running.
    pub fn forget_finished_manual(&mut self, now: Time) {
        let is_old = |since: Time| now.since(since) > SHOWN_AFTER;
        let is_requested = |cause: &Cause| match cause {
            Cause::Drain(drain) => drain.reason == RemoveReason::Requested,
            Cause::NoNode(reason) => *reason == DestroyReason::Requested,
        };
        self.orders.retain(|_, order| order.reason != AddReason::Requested || !is_old(order.since));
        self.removals.retain(|_, own| own.stage != Stage::Gone || !is_requested(&own.cause) || !is_old(own.since));
        self.manual.resized.retain(|_, at| !is_old(*at));
    }

    /// Whether an order that raises the group's target is in progress. Any other change of the target must wait for it.
    pub fn is_raising(&self, group: &Name, listing: &Listing, now: Time) -> bool {
        self.orders.values().any(|order| {
            let is_pending =
                matches!(order.wanted, OrderedMachines::Target { to, .. } if !order.closed || listing.target < Some(to));
            order.group == *group && is_pending && now.since(order.since) <= SHOWN_AFTER
        })
    }

    pub fn record_order(&mut self, id: &Name, reservation: Reservation, wanted: OrderedMachines) {
        let now = reservation.ordered;
        self.manual.reservations.insert(id.clone(), reservation);
        self.renew_order(id, wanted, now);
    }

    /// Keeps a command's order counted during a slow provider call. The loop drops a closed order about a minute after
    /// first seeing its key, so each renewal stores the order under a new key.
    pub fn renew_order(&mut self, id: &Name, wanted: OrderedMachines, now: Time) {
        let Some(reservation) = self.manual.reservations.get_mut(id) else { return };
        reservation.renewed = now;
        let group = reservation.group.clone();
        self.manual.resized.insert(group.clone(), now);
        self.orders.retain(|key, _| !key.0.starts_with(id.as_str()));
        let order = StoredOrder { group, wanted, reason: AddReason::Requested, since: now, closed: true };
        self.orders.insert(OrderId(format!("{id}-{}", now.millis()).into()), order);
    }

    /// Drops an order that the provider refused. The machines in `made` were created anyway, and stay reserved.
    pub fn withdraw_order(&mut self, id: &Name, made: &[Name]) {
        self.orders.retain(|key, _| !key.0.starts_with(id.as_str()));
        if let Some(reservation) = self.manual.reservations.remove(id).filter(|_| !made.is_empty()) {
            let rest = Reservation { count: made.len() as u32, machines: made.to_vec(), ..reservation };
            self.record_order(id, rest, OrderedMachines::Names(made.to_vec()));
        }
    }

    /// Records a command's removal. Returns whether an earlier removal of the machine may have reached the provider.
    pub fn record_removal(&mut self, removal: Removal, listing: &Listing) -> bool {
        let Removal { group, machine, .. } = &removal;
        // Drop the fulfilled orders, which would look unfilled again once this machine is gone.
        self.orders.retain(|_, order| match &mut order.wanted {
            _ if order.group != *group => true,
            OrderedMachines::Target { to, .. } => listing.target < Some(*to),
            launch @ OrderedMachines::Launch { .. } => launch.not_shown_by(listing).count() > 0,
            OrderedMachines::Names(names) => {
                names.retain(|name| name != machine);
                !names.is_empty()
            }
        });
        // Otherwise the loop would back the group off for a machine that vanished before it joined.
        if let Some(history) = self.groups.get_mut(group) {
            history.booting.remove(machine);
        }
        self.manual.resized.insert(group.clone(), removal.since);
        let has_node = removal.drain().is_some();
        let earlier = self.removals.insert(Removal::key(group, machine), removal);
        if earlier.is_none() && has_node {
            self.staying = self.staying.saturating_sub(1);
        }
        earlier.is_some_and(|earlier| earlier.is_committed())
    }
}
