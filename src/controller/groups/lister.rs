//! Keeps a group's listing fresh.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::Listing;
use ebbtide_model::provider::ProviderError;
use tokio::time::Instant;

use super::GroupClient;
use crate::calls::GroupReply;
use crate::context::Context;
use crate::retry::Retry;
use crate::timing::Timing;

/// A list call that takes longer than this counts as failed until it returns.
const SLOW_LISTING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Lister {
    /// The last successful listing, and when it was requested.
    pub listed: Option<(Arc<Listing>, Instant)>,
    error: Option<String>,
    retry: Retry,
    asked: Option<Instant>,
    pub wants_listing: bool,
}

impl Lister {
    pub fn has_answered(&self) -> bool {
        self.listed.is_some() || self.error.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Whether a listing is on its way, and the current one was requested no later than `at`.
    pub fn awaits_listing_after(&self, at: Instant) -> bool {
        self.error.is_none()
            && (self.wants_listing || self.retry.in_flight)
            && self.listed.as_ref().is_some_and(|(_, asked)| *asked <= at)
    }

    /// The newest listing, however old.
    pub fn latest(&self) -> Option<&Arc<Listing>> {
        self.listed.as_ref().map(|(listing, _)| listing)
    }

    /// The newest listing, unless the latest list call failed or is overdue.
    pub fn current(&self, timing: &Timing) -> Option<&Arc<Listing>> {
        self.latest().filter(|_| self.failure(timing).is_none())
    }

    pub(super) fn failure(&self, timing: &Timing) -> Option<&str> {
        let is_slow = self.retry.in_flight && self.asked.is_some_and(|at| timing.instant - at >= SLOW_LISTING);
        self.error.as_deref().or((is_slow || self.listed.is_none()).then_some("its provider has not answered yet"))
    }

    /// Requests a new listing, unless the provider confirms that the last one is still current.
    pub(super) fn refresh(&mut self, client: &GroupClient, cx: &mut Context) {
        let is_well = self.error.is_none() && !self.retry.in_flight;
        match &mut self.listed {
            Some((listing, asked)) if is_well && client.provider.is_current(&client.spec, listing) => {
                *asked = cx.timing.instant;
            }
            listed => self.wants_listing |= !self.retry.in_flight || listed.is_some(),
        }
        self.advance(client, cx);
    }

    #[inline]
    pub(super) fn advance(&mut self, client: &GroupClient, cx: &mut Context) {
        if self.wants_listing && self.retry.begin(&mut cx.timing) {
            let asked = cx.timing.instant;
            (self.wants_listing, self.asked) = (false, Some(asked));
            client.call(cx, async move |it| GroupReply::Listed { asked, result: it.provider.list(&it.spec).await });
        }
    }

    /// Takes the reply to a list call. Returns the listing if it differs from the last one.
    pub(super) fn receive(
        &mut self,
        client: &GroupClient,
        asked: Instant,
        result: Result<Arc<Listing>, ProviderError>,
        cx: &mut Context,
    ) -> Option<Arc<Listing>> {
        cx.timing.wants_pass = true;
        let mut listing = match result {
            Ok(listing) => listing,
            Err(error) => {
                cx.failed(&client.spec.key.pool, "list", client.name(), &error);
                (self.error, self.wants_listing) = (Some(error.to_string()), true);
                self.retry.fail(&mut cx.timing);
                return None;
            }
        };
        self.error = None;
        self.retry.succeed();
        if let Some((_, at)) = self.listed.as_mut().filter(|(known, _)| *known == listing) {
            *at = asked;
            return None;
        }
        // `Listing::machine` is a binary search. In an unsorted listing, a live machine could appear to be gone.
        if !listing.machines.is_sorted_by_key(|machine| &machine.id) {
            Arc::make_mut(&mut listing).machines.sort_by(|a, b| a.id.cmp(&b.id));
        }
        self.listed = Some((listing.clone(), asked));
        Some(listing)
    }
}
