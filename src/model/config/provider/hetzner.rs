//! The settings of the `hetzner` provider.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, SecretRef, require, require_url, require_word};
use crate::config::values;
use crate::keys;

/// Buys servers from the catalogue of Hetzner Cloud. Each of its groups needs `requirements`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HetznerConfig {
    /// An API token of the project, with the permission Read & Write.
    pub token: SecretRef,
    /// The cluster's name, which marks its servers. Two clusters with one owner would delete each other's servers.
    pub owner: String,
    /// A name such as `ubuntu-24.04`, an ID in quotes, or a label selector such as `os=talos` for the newest snapshot.
    pub image: String,
    /// How a new server learns to join the cluster.
    pub join: HetznerJoin,
    /// The name of a private network to attach. Servers are bought only where it has a subnet.
    pub network: Option<String>,
    /// The names of the firewalls to apply.
    #[serde(default)]
    pub firewalls: Vec<String>,
    /// The names of the project's SSH keys for root. With none, Hetzner makes a root password for each server.
    #[serde(default)]
    pub ssh_keys: Vec<String>,
    /// Whether a server gets a public IPv4 address, whose price is added to its own.
    #[serde(default = "yes")]
    pub public_ipv4: bool,
    /// Whether a server gets a public IPv6 network.
    #[serde(default = "yes")]
    pub public_ipv6: bool,
    /// Hetzner's labels for each server, such as those that a load balancer selects on. They are not node labels.
    #[serde(default)]
    pub server_labels: BTreeMap<String, String>,
    /// Try server types even where Hetzner lists them as out of stock.
    #[serde(default)]
    pub ignore_stock: bool,
    /// The address of the API.
    #[serde(default = "default_url")]
    pub url: String,
    /// How long a listing is reused.
    #[serde(default = "default_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub refresh: Duration,
    /// How long server types, prices, stock and images are reused.
    #[serde(default = "default_catalogue_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub catalogue_refresh: Duration,
}

/// Exactly one of `talos` and `cloud_init`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HetznerJoin {
    /// The `worker.yaml` of `talosctl gen config`, unchanged.
    pub talos: Option<SecretRef>,
    /// A template for cloud-init user data.
    pub cloud_init: Option<SecretRef>,
}

fn yes() -> bool {
    true
}

fn default_url() -> String {
    "https://api.hetzner.cloud/v1".into()
}

/// Longer than other providers', since the whole project has one request a second.
fn default_refresh() -> Duration {
    Duration::from_secs(15)
}

fn default_catalogue_refresh() -> Duration {
    Duration::from_mins(5)
}

impl HetznerConfig {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        SecretRef::files([Some(&mut self.token), self.join.talos.as_mut(), self.join.cloud_init.as_mut()])
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require_url(&self.url, "url")?;
        require_word(&self.owner, "owner")?;
        let is_one_way = self.join.talos.is_some() != self.join.cloud_init.is_some();
        require(is_one_way, "join", "set exactly one of `talos` and `cloud_init`")?;
        // Hetzner takes an empty filter for none, and would answer with whatever the project has.
        let is_named = |name: &String| !name.trim().is_empty();
        require(is_named(&self.image), "image", "write a name such as ubuntu-24.04, an ID or a label selector")?;
        require(self.network.iter().all(is_named), "network", "write the network's name, or leave the key out")?;
        require(self.firewalls.iter().all(is_named), "firewalls", "a name is empty; remove it")?;
        require(self.ssh_keys.iter().all(is_named), "ssh_keys", "a name is empty; remove it")?;
        let is_reachable = self.public_ipv4 || self.public_ipv6 || self.network.is_some();
        require(is_reachable, "network", "a server with no public address needs a private network; name one")?;
        let may_have_firewall = self.public_ipv4 || self.public_ipv6 || self.firewalls.is_empty();
        require(
            may_have_firewall,
            "firewalls",
            "Hetzner applies none to a server with no public address; remove them",
        )?;
        for (key, value) in &self.server_labels {
            let is_label = keys::is_label_key(key) && keys::is_label_value(value);
            require(is_label, "server_labels", format!("{key:?}: {value:?} is not a label; write it as for a node"))?;
            let is_reserved = key.starts_with(keys::OWN_PREFIX) || key.starts_with("hetzner.cloud/");
            require(!is_reserved, "server_labels", format!("the prefix of {key} is reserved; choose another key"))?;
        }
        Ok(())
    }
}
