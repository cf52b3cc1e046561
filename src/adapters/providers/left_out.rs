//! Takes the place of a provider that this build has no feature for.

use std::sync::Arc;

use async_trait::async_trait;
use ebbtide_model::provider::{GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, Name};

pub struct LeftOut;

fn refusal() -> ProviderError {
    ProviderError::Refused("this ebbtide was built without AWS; build it with `--features aws`".into())
}

#[async_trait]
impl Provider for LeftOut {
    async fn list(&self, _: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        Err(refusal())
    }

    async fn order(&self, _: &GroupSpec, _: &Order) -> Result<(), ProviderError> {
        Err(refusal())
    }

    async fn remove(&self, _: &GroupSpec, _: &Name) -> Result<Removed, ProviderError> {
        Err(refusal())
    }
}
