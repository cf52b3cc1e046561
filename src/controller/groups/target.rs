//! Tracks a group's target size: cancels the part that the provider cannot fill, and detects changes by others.

use std::time::Duration;

use ebbtide_model::provider::{Order, ProviderError};
use ebbtide_model::{FailureClass, Listing, Name};
use tokio::time::Instant;

use crate::context::{Context, MAX_LAG};
use crate::pool::PoolRun;
use crate::retry::Retry;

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
    pub cancelling: Retry,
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
}

impl PoolRun {
    pub(super) fn track_target(&mut self, name: &Name, listing: &Listing, before: Option<&Listing>, cx: &mut Context) {
        let Some(listed) = listing.target else { return };
        let is_changing = self.is_ordering(name) || self.is_removing(name);
        let (since, known) =
            self.history(name).map_or((None, None), |history| (history.unfilled_since, history.unfilled));
        let Some(group) = self.groups.get_mut(name).filter(|group| group.error.is_none()) else { return };
        let target = &mut group.target;

        target.cancelled.take_if(|(from, _, at)| *from != listed || cx.instant - *at > MAX_LAG);
        let mut by_others = false;
        if is_changing || target.is_being_cancelled() {
            target.touched = Some(cx.instant);
        } else if target.touched.is_none_or(|at| cx.instant - at >= OWN_CHANGE_WINDOW) {
            by_others = target.expected.replace(listed).is_some_and(|expected| expected != listed);
        }

        let unfilled = target.unfilled(listing);
        let (mut held, stalled_before) = (0, target.stalled);
        if listing.counts_deleting {
            held = group.deletions.under_way().count() as u32;
            target.stalled = group.deletions.stalled(cx.instant).count() as u32;
        }
        if let Some(machine) = group.deletions.stalled(cx.instant).next().filter(|_| target.stalled > stalled_before) {
            tracing::warn!(group = %group.spec.key, %machine, "a slow deletion holds the place of a new machine");
        }
        // The provider fills a held slot as soon as the deletion ends, and every slot as soon as it is unpaused. A
        // cancellation at that moment would destroy the new machine, so the timeout starts only then.
        let progressed = unfilled > held && before.is_some_and(|before| has_progressed(before, listing));
        let next = (unfilled > held).then(|| since.filter(|_| !progressed).unwrap_or(cx.now));
        let timeout = self.config.startup_timeout;
        let failure = next.and_then(|since| match &listing.launch_failure {
            Some((FailureClass::SoldOut, message)) => Some(format!("sold out: {message}")),
            Some((FailureClass::Other, message)) => Some(format!("its machines fail to launch: {message}")),
            None => (cx.now.since(since) >= timeout)
                .then(|| format!("its provider made no machine within {}", humantime::format_duration(timeout))),
        });
        target.is_given_up = failure.is_some();

        let unfilled = (unfilled > 0).then_some(unfilled);
        if (next, unfilled) != (since, known) {
            let history = self.history_mut(name);
            (history.unfilled_since, history.unfilled) = (next, unfilled);
        }
        if let Some(failure) = failure {
            self.back_off(name, failure, cx);
        }
        if by_others {
            self.note_resized_by_others(name, cx);
        }
    }

    /// Lowers each abandoned target to the machines that exist. This is derived from the listing and is safe to repeat,
    /// so it needs no stored record.
    pub(super) fn cancel_unfilled(&mut self, cx: &mut Context) {
        let given_up = self.groups.iter().filter(|(_, group)| group.target.is_given_up && group.is_observed());
        let cancellable = given_up.filter_map(|(name, group)| {
            let listing = group.current(cx).filter(|listing| listing.unsettled.is_none())?;
            let (from, to) = (listing.target?, listing.live().max(listing.min));
            let is_held = self.is_paused(cx)
                || self.is_ordering(name)
                || self.is_removing(name)
                || self.contested(name, group.spec.config.id(), cx).is_some();
            (to < from && !is_held && !group.target.is_being_cancelled()).then(|| (name.clone(), from, to))
        });
        for (name, from, to) in cancellable.collect::<Vec<_>>() {
            let Some(group) = self.groups.get_mut(&name) else { continue };
            if group.target.cancelling.begin(cx) {
                let (provider, spec) = (group.provider.clone(), group.spec.clone());
                let call = async move { provider.order(&spec, &Order::Target { from, to }).await };
                cx.call(&self.name, call, move |pool, cx, answer| pool.cancelled(&name, from, to, answer, cx));
            }
        }
    }

    fn cancelled(&mut self, name: &Name, from: u32, to: u32, answer: Result<(), ProviderError>, cx: &mut Context) {
        let Some(group) = self.groups.get_mut(name) else { return };
        let target = &mut group.target;
        (group.wants_listing, cx.wants_pass) = (true, true);
        match answer {
            Ok(()) => {
                (target.cancelled, target.expected) = (Some((from, to, cx.instant)), Some(to));
                target.cancelling.succeed();
            }
            Err(error) => {
                target.expected = None;
                target.cancelling.fail(cx);
                cx.failed(&self.name, "cancel", name, error);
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
