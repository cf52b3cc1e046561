//! Tracks a group's target size: cancels the part that the provider cannot fill, and detects changes by others.

use std::time::Duration;

use ebbtide_model::provider::{Order, ProviderError};
use ebbtide_model::{FailureClass, GroupKey, Listing};
use tokio::time::Instant;

use super::GroupClient;
use super::deletions::Deletions;
use crate::brakes::{back_off, contested, note_resized_by_others};
use crate::calls::GroupReply;
use crate::context::Context;
use crate::records::PoolRecords;
use crate::retry::Retry;
use crate::timing::MAX_LAG;

/// How long after our own change a difference in the target is not blamed on others. A listing may show a removed
/// machine and the lowered target at slightly different times.
const OWN_CHANGE_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Target {
    /// The target that our own orders and removals should have produced. `None` if unknown.
    pub expected: Option<u32>,
    /// When we last had an order, a removal or a cancellation in progress.
    touched: Option<Instant>,
    /// The provider failed or timed out, so the unfilled part of the target is not expected to arrive.
    pub is_given_up: bool,
    /// How many slots of the target are held by machines whose deletion has stalled. The provider cannot fill these
    /// slots for now, so the planner buys for their pods again, and tries this group last.
    pub stalled: u32,
    cancelling: Retry,
    /// A cancellation that the listing does not show yet: the old target, the new target, and when it succeeded.
    cancelled: Option<(u32, u32, Instant)>,
    /// Backs off after orders that failed because the provider's target differed from the listed one.
    pub conflicts: Retry,
}

impl Target {
    pub fn unfilled(&self, listing: &Listing) -> u32 {
        self.cancelled.map_or(listing.unfilled(), |(_, to, _)| to.saturating_sub(listing.live()))
    }

    /// Whether the listed target is lower than the one that we expect.
    pub fn was_set_back_to(&self, listed: u32) -> bool {
        self.expected.is_some_and(|expected| listed < expected)
    }

    /// Whether the listed target is the expected one, is filled, and has no cancellation pending.
    pub fn is_settled(&self, listing: &Listing) -> bool {
        self.expected == listing.target && !self.is_given_up && !self.is_being_cancelled() && listing.unfilled() == 0
    }

    pub fn is_being_cancelled(&self) -> bool {
        self.cancelling.in_flight || self.cancelled.is_some()
    }

    /// Updates the expected target after a machine's removal. Only that of a running machine, above the group's
    /// minimum, certainly lowered the target by one. After any other the expected target becomes unknown.
    pub fn note_removal(&mut self, was_running: bool, min: u32) {
        self.expected = self.expected.filter(|expected| was_running && *expected > min).map(|expected| expected - 1);
    }

    /// `is_changing` says that an order or a removal of ours is in progress.
    pub(super) fn track(
        &mut self,
        key: &GroupKey,
        (before, listing): (Option<&Listing>, &Listing),
        deletions: &Deletions,
        is_changing: bool,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let (Some(listed), name) = (listing.target, &key.group) else { return };
        let (since, known) =
            pool.history(name).map_or((None, None), |history| (history.unfilled_since, history.unfilled));
        self.cancelled.take_if(|(from, _, at)| *from != listed || cx.timing.instant - *at > MAX_LAG);
        let mut by_others = false;
        if is_changing || self.is_being_cancelled() {
            self.touched = Some(cx.timing.instant);
        } else if self.touched.is_none_or(|at| cx.timing.instant - at >= OWN_CHANGE_WINDOW) {
            by_others = self.expected.replace(listed).is_some_and(|expected| expected != listed);
        }

        let unfilled = self.unfilled(listing);
        let (mut held, stalled_before) = (0, self.stalled);
        if listing.counts_deleting {
            held = deletions.under_way().count() as u32;
            self.stalled = deletions.stalled(cx.timing.instant).count() as u32;
        }
        if let Some(machine) = deletions.stalled(cx.timing.instant).next().filter(|_| self.stalled > stalled_before) {
            tracing::warn!(group = %key, %machine, "a slow deletion holds the place of a new machine");
        }
        // The provider fills a held slot as soon as the deletion ends, and every slot as soon as it is unpaused. A
        // cancellation at that moment would destroy the new machine, so the timeout starts only then.
        let progressed = unfilled > held && before.is_some_and(|before| has_progressed(before, listing));
        let next = (unfilled > held).then(|| since.filter(|_| !progressed).unwrap_or(cx.timing.now));
        let timeout = pool.config.startup_timeout;
        let failure = next.and_then(|since| match &listing.launch_failure {
            Some((FailureClass::SoldOut, message)) => Some(format!("sold out: {message}")),
            Some((FailureClass::Other, message)) => Some(format!("its machines fail to launch: {message}")),
            None => (cx.timing.now.since(since) >= timeout)
                .then(|| format!("its provider made no machine within {}", humantime::format_duration(timeout))),
        });
        self.is_given_up = failure.is_some();

        let unfilled = (unfilled > 0).then_some(unfilled);
        if (next, unfilled) != (since, known) {
            let history = pool.history_mut(name);
            (history.unfilled_since, history.unfilled) = (next, unfilled);
        }
        if let Some(failure) = failure {
            back_off(pool, name, failure, cx);
        }
        if by_others {
            note_resized_by_others(pool, name, cx);
        }
    }

    /// Lowers an abandoned target to the machines that exist. This is derived from the listing and is safe to repeat,
    /// so it needs no stored record.
    pub(super) fn cancel_unfilled(
        &mut self,
        client: &GroupClient,
        listing: &Listing,
        pool: &PoolRecords,
        cx: &mut Context,
    ) {
        let Some(from) = listing.target.filter(|_| listing.unsettled.is_none()) else { return };
        let to = listing.live().max(listing.min);
        let is_held = pool.is_paused(cx.timing.now)
            || pool.is_ordering(client.name())
            || contested(pool, client.name(), client.spec.config.id(), cx).is_some();
        if to < from && !is_held && !self.is_being_cancelled() && self.cancelling.begin(&mut cx.timing) {
            client.call(cx, async move |it| {
                let result = it.provider.order(&it.spec, &Order::Target { from, to }).await;
                GroupReply::TargetLowered { from, to, result }
            });
        }
    }

    pub(super) fn lowered(
        &mut self,
        key: &GroupKey,
        (from, to): (u32, u32),
        result: Result<(), ProviderError>,
        cx: &mut Context,
    ) {
        cx.timing.wants_pass = true;
        match result {
            Ok(()) => {
                (self.cancelled, self.expected) = (Some((from, to, cx.timing.instant)), Some(to));
                self.cancelling.succeed();
            }
            Err(error) => {
                self.expected = None;
                self.cancelling.fail(&mut cx.timing);
                cx.failed(&key.pool, "cancel", &key.group, error);
            }
        }
    }
}

/// Whether the provider has created a machine, or has just become able to: a slot was freed, or the group settled.
fn has_progressed(before: &Listing, after: &Listing) -> bool {
    before.live() < after.live()
        || after.counts_deleting && before.machines.len() > after.machines.len()
        || before.unsettled.is_some() && after.unsettled.is_none()
}
