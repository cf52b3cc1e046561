//! Reuses listings for a short while, for providers that have no watch.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_model::provider::{GroupSpec, ProviderError};
use ebbtide_model::{Listing, Name};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{lock, share};

pub struct Listings {
    lifetime: Duration,
    /// It rises whenever what is known may have become wrong.
    epoch: AtomicU64,
    /// What is added to `epoch` for each group, which rises when only that group may have changed.
    group_epochs: Mutex<HashMap<Name, u64>>,
    known: Mutex<HashMap<Name, Known>>,
    changed: Notify,
}

#[derive(Clone)]
struct Known {
    epoch: u64,
    read: Instant,
    /// A failure is kept too, so that a provider in trouble is not asked on every pass.
    outcome: Result<Arc<Listing>, ProviderError>,
}

impl Listings {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            epoch: AtomicU64::new(0),
            group_epochs: Mutex::default(),
            known: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// `fetch` is awaited only if what is known of the group is too old.
    pub async fn get(
        &self,
        group: &GroupSpec,
        fetch: impl Future<Output = Result<Listing, ProviderError>>,
    ) -> Result<Arc<Listing>, ProviderError> {
        let own_epoch = lock(&self.group_epochs).get(group.config.id()).copied().unwrap_or(0);
        let epoch = self.epoch.load(Ordering::SeqCst) + own_epoch;
        let previous = match lock(&self.known).get(group.config.id()).cloned() {
            Some(known) if known.epoch == epoch && known.read.elapsed() < self.lifetime => return known.outcome,
            known => known.and_then(|known| known.outcome.ok()),
        };
        let outcome = fetch.await.map(|listing| share(listing, previous.as_ref()));
        let known = Known { epoch, read: Instant::now(), outcome: outcome.clone() };
        lock(&self.known).insert(group.config.id().clone(), known);
        outcome
    }

    /// Call it after a write, even a failed one. It also spoils a listing that is being fetched.
    pub fn forget(&self) {
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    /// As [`Self::forget`], for a change that cannot show in the listing of another group.
    #[cfg(feature = "aws")]
    pub fn forget_group(&self, id: &Name) {
        *lock(&self.group_epochs).entry(id.clone()).or_default() += 1;
    }

    #[cfg(feature = "aws")]
    pub fn announce_change_of(&self, id: &Name) {
        self.forget_group(id);
        self.changed.notify_one();
    }

    /// Forgets, and wakes the loop.
    pub fn announce_change(&self) {
        self.forget();
        self.changed.notify_one();
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ebbtide_model::config::{Group, Pool};

    #[tokio::test(start_paused = true)]
    async fn a_listing_is_reused_until_it_is_old_or_a_write_overtakes_it() {
        let listings = Listings::new(Duration::from_secs(10));
        let group = GroupSpec::new(&Pool::new("pool", 1), &Group::default());
        let with_min = |min| async move { Ok(Listing { min, ..Listing::default() }) };
        let first = listings.get(&group, with_min(1)).await.unwrap();
        assert_eq!(listings.get(&group, with_min(2)).await.unwrap().min, 1);

        tokio::time::advance(Duration::from_secs(10)).await;
        let overtaken = async {
            listings.forget();
            with_min(1).await
        };
        assert!(Arc::ptr_eq(&first, &listings.get(&group, overtaken).await.unwrap()));
        assert_eq!(listings.get(&group, with_min(3)).await.unwrap().min, 3);
    }
}
