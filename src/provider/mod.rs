//! What creates and destroys machines: one trait, a folder for each kind of provider, and the parts that they share.

mod api;
mod cluster_api;
mod shared;

use std::sync::Arc;

pub use api::{Finding, GroupSpec, NewMachine, Order, Provider, ProviderError, Providers, Removed};

use crate::config::Config;
use crate::config::provider::ProviderConfig;

/// `home` is the cluster that is being scaled. A provider connects when it is first used, so one that is down holds up
/// nothing else, and it stops its watches when it is dropped.
pub fn build(config: &ProviderConfig, home: &kube::Client) -> Arc<dyn Provider> {
    match config {
        ProviderConfig::ClusterApi(config) => Arc::new(cluster_api::ClusterApi::new(config, home)),
    }
}

pub fn build_all(config: &Config, home: &kube::Client) -> Providers {
    config.providers.iter().map(|(name, provider)| (name.clone(), build(provider, home))).collect()
}
