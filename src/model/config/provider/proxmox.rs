//! The settings of the `proxmox` provider.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, Invalid, SecretRef, default_owner, default_refresh, require, require_url, require_word};
use crate::config::values;

/// Clones a template on Proxmox VE. Each of its groups needs a `size`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProxmoxConfig {
    /// Such as `https://pve1.example:8006`. When one cannot be reached, the next is tried.
    pub endpoints: Vec<String>,
    /// An API token, as `USER@REALM!ID=SECRET`.
    pub token: SecretRef,
    /// A PEM file with the cluster's CA. The default is the system's roots.
    pub ca_file: Option<PathBuf>,
    /// The VMIDs that ebbtide may use. It touches no VM outside them.
    pub vmids: Vmids,
    /// The VMID of the template. It must be on shared storage to be cloned to other hosts than its own.
    pub template: Option<u32>,
    /// The VMID of a template for each host that has its own.
    #[serde(default)]
    pub templates: BTreeMap<String, u32>,
    /// The hosts that may get VMs. The default is each host that holds a template.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Whether disks are linked to the template's or copied.
    #[serde(default)]
    pub clone: CloneMode,
    /// The storage for a full clone's disks. The default is the template's.
    pub storage: Option<String>,
    /// The Proxmox resource pool that new VMs are put in.
    pub resource_pool: Option<String>,
    /// The disk that is grown to the group's size.
    #[serde(default = "default_disk")]
    pub disk: String,
    /// The first network device. What is left out stays as in the template.
    #[serde(default)]
    pub network: Network,
    /// How a new VM learns to join the cluster.
    pub join: Join,
    /// The memory of each host that is never given to a new VM.
    #[serde(default = "default_memory_reserve")]
    pub memory_reserve: Bytes,
    /// The most virtual CPUs for each CPU of a host.
    #[serde(default = "default_cpu_overcommit")]
    pub cpu_overcommit: f64,
    /// The region in `proxmox://<region>/<vmid>`, if a cloud controller gives nodes such provider IDs.
    pub region: Option<String>,
    /// Marks the VMs of this installation. Give each Kubernetes cluster that shares the VMIDs its own.
    #[serde(default = "default_owner")]
    pub owner: String,
    /// How long a task, such as a clone, may take.
    #[serde(default = "default_task_timeout", with = "values::duration")]
    #[schemars(with = "String")]
    pub task_timeout: Duration,
    /// How long a listing is reused.
    #[serde(default = "default_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub refresh: Duration,
}

fn default_disk() -> String {
    "scsi0".into()
}

fn default_memory_reserve() -> Bytes {
    Bytes::gib(2)
}

fn default_cpu_overcommit() -> f64 {
    2.0
}

fn default_task_timeout() -> Duration {
    Duration::from_secs(600)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Vmids {
    pub first: u32,
    pub last: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CloneMode {
    #[default]
    Linked,
    Full,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Network {
    /// Such as `vmbr0`.
    pub bridge: Option<String>,
    /// A VLAN tag.
    pub vlan: Option<u16>,
    /// Static addresses. The default is DHCP.
    pub addresses: Option<Addresses>,
}

/// The first VMID gets the first address, and so on, so no two VMs can get the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Addresses {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
    /// The length of the subnet's prefix, such as 24.
    pub prefix: u8,
    pub gateway: Ipv4Addr,
    #[serde(default)]
    pub nameservers: Vec<Ipv4Addr>,
}

impl Addresses {
    pub fn netmask(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(!u32::MAX.checked_shr(self.prefix.into()).unwrap_or(0))
    }

    fn validate(&self) -> Result<(), Invalid> {
        let (key, mask) = ("network.addresses", self.netmask());
        require((1..=30).contains(&self.prefix), "network.addresses.prefix", "write a length from 1 to 30")?;
        require(self.first <= self.last, key, "`first` comes after `last`; swap them")?;
        let is_one_subnet = self.first & mask == self.last & mask && self.first & mask == self.gateway & mask;
        require(is_one_subnet, key, "`first`, `last` and `gateway` must be in one subnet; check them and `prefix`")?;
        let reserved = [self.gateway, self.first & mask, self.first | !mask];
        let is_clear = !reserved.iter().any(|address| (self.first..=self.last).contains(address));
        require(is_clear, key, "the range holds the gateway, or the subnet's first or last address; narrow it")
    }
}

/// Exactly one of `talos`, `cloud_init` and `snippet`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Join {
    /// The `worker.yaml` of `talosctl gen config`, unchanged.
    pub talos: Option<SecretRef>,
    /// A template for cloud-init user data.
    pub cloud_init: Option<SecretRef>,
    /// User data that an administrator has put on every host, such as `local:snippets/join.yaml`.
    pub snippet: Option<String>,
    /// Where the `cidata` image of `talos` and `cloud_init` is kept until the node joins.
    #[serde(default = "default_iso_storage")]
    pub iso_storage: String,
    /// The drive that the image is put in.
    #[serde(default = "default_drive")]
    pub drive: String,
}

fn default_iso_storage() -> String {
    "local".into()
}

fn default_drive() -> String {
    "ide2".into()
}

impl ProxmoxConfig {
    pub fn vmid_range(&self) -> RangeInclusive<u32> {
        self.vmids.first..=self.vmids.last
    }

    /// `None` with DHCP, and for a VMID beyond the last address.
    pub fn address_of(&self, vmid: u32) -> Option<Ipv4Addr> {
        let addresses = self.network.addresses.as_ref()?;
        let address = addresses.first.to_bits().checked_add(vmid.checked_sub(self.vmids.first)?)?;
        Some(Ipv4Addr::from_bits(address)).filter(|address| *address <= addresses.last)
    }

    pub fn template_vmids(&self) -> impl Iterator<Item = u32> {
        self.template.into_iter().chain(self.templates.values().copied())
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let secrets = [Some(&mut self.token), self.join.talos.as_mut(), self.join.cloud_init.as_mut()];
        SecretRef::files(secrets).chain(&mut self.ca_file)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(!self.endpoints.is_empty(), "endpoints", "list at least one, such as https://pve1.example:8006")?;
        self.endpoints.iter().try_for_each(|url| require_url(url, "endpoints"))?;
        let Vmids { first, last } = self.vmids;
        let is_range = 100 <= first && first <= last && last <= 999_999_999;
        require(is_range, "vmids", "write a rising range within 100 to 999999999, such as {first: 5000, last: 5099}")?;
        require(self.template_vmids().next().is_some(), "template", "name a template by `template` or `templates`")?;
        let is_apart = !self.template_vmids().any(|vmid| self.vmid_range().contains(&vmid));
        require(is_apart, "vmids", "the range holds a template; choose VMIDs that nothing else uses")?;
        for host in &self.hosts {
            let message = format!("{host} has no template; add it to `templates`, or set `template`");
            require(self.template.is_some() || self.templates.contains_key(host), "hosts", message)?;
        }
        let is_full = self.clone == CloneMode::Full;
        require(
            is_full || self.storage.is_none(),
            "storage",
            "a linked clone stays beside its template; set `clone: full`",
        )?;
        require(
            self.cpu_overcommit.is_finite() && self.cpu_overcommit > 0.0,
            "cpu_overcommit",
            "write a number above 0",
        )?;
        require(!self.task_timeout.is_zero(), "task_timeout", "write a time above zero, such as 10m")?;
        require(
            self.network.vlan.is_none_or(|tag| (1..=4094).contains(&tag)),
            "network.vlan",
            "write a tag from 1 to 4094",
        )?;
        self.network.addresses.iter().try_for_each(Addresses::validate)?;
        self.validate_join()?;
        self.validate_words()
    }

    fn validate_join(&self) -> Result<(), Invalid> {
        let Join { talos, cloud_init, snippet, .. } = &self.join;
        let ways = [talos.is_some(), cloud_init.is_some(), snippet.is_some()].into_iter().filter(|set| *set).count();
        require(ways == 1, "join", "set exactly one of `talos`, `cloud_init` and `snippet`")?;
        let is_volume = snippet.as_ref().is_none_or(|volume| volume.contains(":snippets/") && !volume.contains(','));
        require(is_volume, "join.snippet", "write a volume, such as local:snippets/join.yaml")?;
        require(self.join.drive != self.disk, "join.drive", "that is the VM's disk; choose a free drive, such as ide2")
    }

    fn validate_words(&self) -> Result<(), Invalid> {
        let words = [
            (Some(&self.owner), "owner"),
            (Some(&self.disk), "disk"),
            (self.storage.as_ref(), "storage"),
            (self.region.as_ref(), "region"),
            (self.network.bridge.as_ref(), "network.bridge"),
            (Some(&self.join.iso_storage), "join.iso_storage"),
            (Some(&self.join.drive), "join.drive"),
        ];
        let hosts = self.hosts.iter().map(|host| (Some(host), "hosts"));
        let holders = self.templates.keys().map(|host| (Some(host), "templates"));
        let mut all = words.into_iter().chain(hosts).chain(holders);
        all.try_for_each(|(word, key)| word.map_or(Ok(()), |word| require_word(word, key)))
    }
}
