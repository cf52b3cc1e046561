//! The settings of each kind of provider.

mod aws;
mod ec2;
mod hetzner;
mod kubernetes;
mod proxmox;
mod secret;
mod size;
mod webhook;

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Group;
use crate::keys;
pub use aws::{AwsConfig, AwsCredentials, GroupId, TagValue, Tags};
pub use ec2::{
    Ec2Config, Ec2ControlPlane, Ec2Disk, Ec2Kubelet, Ec2Metadata, Ec2Selector, ImageFamily, ImageSelector,
    LaunchTemplateRef,
};
pub use hetzner::{HetznerConfig, HetznerJoin};
pub use kubernetes::{ApiServer, ClusterApiConfig, DesiredStateConfig, Fields};
pub use proxmox::{Addresses, CloneMode, Join, Network, ProxmoxConfig};
pub use secret::{SecretKey, SecretRef};
pub use size::{Bytes, Size};
pub use webhook::WebhookConfig;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ProviderConfig {
    ClusterApi(ClusterApiConfig),
    Proxmox(Box<ProxmoxConfig>),
    AwsAsg(Box<AwsConfig>),
    Ec2(Box<Ec2Config>),
    Hetzner(Box<HetznerConfig>),
    DesiredState(Box<DesiredStateConfig>),
    Webhook(Box<WebhookConfig>),
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// Dotted, and relative to the provider or the group that was validated.
    pub key: &'static str,
    /// The cause and the fix.
    pub message: String,
}

impl ProviderConfig {
    /// Makes relative paths start at `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let paths: Vec<&mut PathBuf> = match self {
            Self::ClusterApi(config) => config.paths().collect(),
            Self::Proxmox(config) => config.paths().collect(),
            Self::AwsAsg(config) => config.paths().collect(),
            Self::Ec2(config) => config.paths().collect(),
            Self::Hetzner(config) => config.paths().collect(),
            Self::DesiredState(config) => config.paths().collect(),
            Self::Webhook(config) => config.paths().collect(),
        };
        for path in paths {
            *path = folder.join(&path);
        }
    }

    /// It reads no file and asks no server.
    pub fn validate(&self) -> Result<(), Invalid> {
        match self {
            Self::ClusterApi(config) => config.validate(),
            Self::Proxmox(config) => config.validate(),
            Self::AwsAsg(config) => config.validate(),
            Self::Ec2(config) => config.validate(),
            Self::Hetzner(config) => config.validate(),
            Self::DesiredState(config) => config.validate(),
            Self::Webhook(config) => config.validate(),
        }
    }

    /// The period in which the provider bills its machines, if that is long enough to matter.
    pub fn billing_period(&self) -> Option<Duration> {
        matches!(self, Self::Hetzner(_)).then_some(Duration::from_hours(1))
    }

    /// Whether both providers reach the same account or cluster, so that one group id means the same group at each.
    pub fn has_the_groups_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::AwsAsg(a), Self::AwsAsg(b)) => (&a.region, &a.endpoint) == (&b.region, &b.endpoint),
            _ => self == other,
        }
    }

    /// Whether this provider can make the machines of `group`.
    pub fn validate_group(&self, group: &Group) -> Result<(), Invalid> {
        let id_key = if group.id.is_some() { "id" } else { "name" };
        let can_discover = group.discover.is_none() || matches!(self, Self::AwsAsg(_));
        require(can_discover, "discover", "only an aws-asg provider finds groups by their tags; give the `id`")?;
        let has_catalogue = matches!(self, Self::Ec2(_) | Self::Hetzner(_) | Self::Webhook(_));
        let message = "only an ec2, hetzner or webhook provider has a catalogue; remove this key";
        require(has_catalogue || group.requirements.is_none(), "requirements", message)?;
        match self {
            Self::Ec2(_) | Self::Hetzner(_) => {
                let message = "this provider sells from a catalogue; write `requirements: []` to allow all of it";
                require(group.requirements.is_some(), "requirements", message).and(require_word(group.id(), id_key))
            }
            Self::ClusterApi(_) => kubernetes::require_name(group.id(), id_key),
            Self::Proxmox(_) => {
                let message = "a Proxmox group needs a size; write `size: small`, `medium` or `large`";
                require(group.size.is_some(), "size", message).and(require_word(group.id(), id_key))
            }
            Self::AwsAsg(_) => GroupId::parse(group.id()).map(drop).map_err(|message| Invalid { key: id_key, message }),
            Self::DesiredState(_) | Self::Webhook(_) => require_word(group.id(), id_key),
        }
    }
}

fn require(holds: bool, key: &'static str, message: impl Into<String>) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid { key, message: message.into() }) }
}

/// Credentials travel to this address, so plain HTTP is for this host only.
fn require_url(text: &str, key: &'static str) -> Result<(), Invalid> {
    let Ok(url) = url::Url::parse(text) else {
        return require(false, key, "this is not a URL; write one such as https://host.example:8443");
    };
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    require(is_plain, key, "the URL holds a user, a password or a query; name credentials by file or variable")?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let is_private = url.scheme() == "https" || url.scheme() == "http" && is_loopback;
    require(is_private, key, "write an https:// URL; http:// is allowed only for a loopback address")
}

/// Such a word needs no quoting in a URL, a tag or a description.
fn require_word(text: &str, key: &'static str) -> Result<(), Invalid> {
    let message =
        format!("{text:?} is not a plain name; use up to 63 letters and digits, with `-`, `_` or `.` between");
    require(!text.is_empty() && keys::is_label_value(text), key, message)
}

fn default_owner() -> String {
    "ebbtide".into()
}

fn default_refresh() -> Duration {
    Duration::from_secs(10)
}
