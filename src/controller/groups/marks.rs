//! Asks the provider to clear its delete mark from each machine whose removal was cancelled.
//!
//! A leftover mark would make the provider pick that machine at the next scale-down, although pods have been scheduled
//! on it again. The work is derived from the listing alone, so it also covers a crash or a lost record.

use std::collections::BTreeMap;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Listing, Name};

use super::GroupClient;
use crate::calls::GroupReply;
use crate::context::Context;
use crate::records::PoolRecords;
use crate::retry::Retry;

/// The machines that the listing shows as marked.
#[derive(Default)]
pub(super) struct Marks(BTreeMap<Name, Retry>);

impl Marks {
    pub fn follow(&mut self, listing: &Listing) {
        let mut before = std::mem::take(&mut self.0);
        let marked = listing.machines.iter().filter(|machine| machine.marked);
        self.0 = marked.map(|it| (it.id.clone(), before.remove(&it.id).unwrap_or_default())).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Clears the marks of machines that have no removal record.
    pub fn clear_leftovers(&mut self, client: &GroupClient, pool: &PoolRecords, cx: &mut Context) {
        let leftovers = self.0.keys().filter(|machine| !pool.state().has_removal(client.name(), machine));
        for machine in leftovers.cloned().collect::<Vec<_>>() {
            self.clear(client, machine, cx);
        }
    }

    pub fn clear(&mut self, client: &GroupClient, machine: Name, cx: &mut Context) {
        if self.0.get_mut(&machine).is_some_and(|retry| retry.begin(&mut cx.timing)) {
            client.call(cx, async move |it| GroupReply::Unmarked {
                result: it.provider.unmark(&it.spec, &machine).await,
                machine,
            });
        }
    }

    /// Only a later listing shows whether the mark is gone, so even a successful call is followed by a back-off.
    pub fn receive(&mut self, machine: Name, result: Result<(), ProviderError>, pool: &PoolRecords, cx: &mut Context) {
        // A dry run refuses the call, which is no failure in observe mode.
        if let (Err(error), true) = (result, pool.acts()) {
            cx.failed(&pool.name, "give-back", &machine, error);
        }
        self.0.entry(machine).and_modify(|retry| retry.fail(&mut cx.timing));
    }
}
