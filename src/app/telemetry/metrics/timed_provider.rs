//! A provider whose calls are timed and whose errors are counted.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, Name};

use super::catalog::{PROVIDER_DURATION, PROVIDER_ERRORS};
use super::{Metrics, State};

pub(super) struct TimedProvider {
    pub name: Name,
    pub inner: Arc<dyn Provider>,
    pub metrics: Arc<Metrics>,
}

impl TimedProvider {
    async fn time<T>(
        &self,
        call: &str,
        work: impl Future<Output = Result<T, ProviderError>>,
    ) -> Result<T, ProviderError> {
        let began = Instant::now();
        let outcome = work.await;
        let State { config, tallies, .. } = &*self.metrics.lock();
        // A call may end after its provider has left the config, and must not bring the series back.
        if !config.providers.contains_key(&self.name) {
            return outcome;
        }
        tallies.add(&PROVIDER_DURATION, &[&self.name, call], began.elapsed().as_secs_f64());
        if let Err(error) = &outcome {
            let error = match error {
                ProviderError::SoldOut(_) => "sold-out",
                ProviderError::Conflict(_) => "conflict",
                ProviderError::Refused(_) => "refused",
                ProviderError::Unavailable(_) => "unavailable",
            };
            tallies.add(&PROVIDER_ERRORS, &[&self.name, call, error], 1.0);
        }
        outcome
    }
}

#[async_trait]
impl Provider for TimedProvider {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        self.time("list", self.inner.list(group)).await
    }

    async fn changed(&self) {
        self.inner.changed().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        self.time("order", self.inner.order(group, order)).await
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        self.time("remove", self.inner.remove(group, machine)).await
    }

    async fn unmark(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        self.time("remove", self.inner.unmark(group, machine)).await
    }

    async fn joined(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        self.time("joined", self.inner.joined(group, machine)).await
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        self.inner.check(group).await
    }
}
