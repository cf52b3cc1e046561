//! What creates and destroys machines: a folder for each kind of provider, and the parts that they share.

#[cfg(feature = "aws")]
mod aws_asg;
mod cluster_api;
mod desired_state;
mod discovery;
#[cfg(feature = "aws")]
mod ec2;
mod hetzner;
#[cfg(not(feature = "aws"))]
mod left_out;
mod proxmox;
mod shared;
mod webhook;

use std::sync::Arc;

use ebbtide_model::config::Config;
use ebbtide_model::config::provider::ProviderConfig;
use ebbtide_model::provider::{Provider, Providers};

pub use discovery::Discovery;
pub use shared::kubernetes::{Kubernetes, Right};

/// `home` is the cluster that is being scaled. A provider connects when it is first used, so one that is down holds up
/// nothing else, and it stops its watches when it is dropped.
pub fn build(config: &ProviderConfig, home: &kube::Client) -> Arc<dyn Provider> {
    match config {
        ProviderConfig::ClusterApi(config) => Arc::new(cluster_api::ClusterApi::new(config, home)),
        ProviderConfig::Proxmox(config) => Arc::new(proxmox::Proxmox::new(config, home)),
        #[cfg(feature = "aws")]
        ProviderConfig::AwsAsg(config) => Arc::new(aws_asg::AwsAsg::new(config, home)),
        #[cfg(feature = "aws")]
        ProviderConfig::Ec2(config) => Arc::new(ec2::Ec2::new(config, home)),
        #[cfg(not(feature = "aws"))]
        ProviderConfig::AwsAsg(_) | ProviderConfig::Ec2(_) => Arc::new(left_out::LeftOut),
        ProviderConfig::Hetzner(config) => Arc::new(hetzner::Hetzner::new(config, home)),
        ProviderConfig::DesiredState(config) => Arc::new(desired_state::DesiredState::new(config, home)),
        ProviderConfig::Webhook(config) => Arc::new(webhook::Webhook::new(config, home)),
    }
}

pub fn build_all(config: &Config, home: &kube::Client) -> Providers {
    config.providers.iter().map(|(name, provider)| (name.clone(), build(provider, home))).collect()
}
