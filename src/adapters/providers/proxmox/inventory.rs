//! Finds out which hosts and VMs there are.
//!
//! The cluster's list lags, and every list leaves out what the token may not see. So the hosts that we use are asked
//! themselves, and a VM that we know of is gone only when its VMID is free.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::provider::ProviderError;
use futures::future::{join_all, try_join_all};
use serde_json::Value;

use super::Proxmox;
use super::client::{encode, number, text};
use super::vm::{Vm, vm_path};
use crate::providers::shared::lock;

/// The most configs that are read at once. A host's API has only a few workers.
const AT_ONCE: usize = 8;
/// For how many refreshes a listing goes by a config. No write ever does.
const CONFIG_REUSE: u32 = 6;

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub is_online: bool,
    pub cpus: u64,
    pub memory: u64,
    pub used_memory: u64,
}

/// A VM or a container, as the lists show it.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    pub host: String,
    pub name: String,
    pub is_vm: bool,
    pub is_template: bool,
    pub is_running: bool,
    pub cpus: u64,
    pub memory: u64,
}

impl Guest {
    fn new(host: &str, item: &Value) -> (u32, Self) {
        let guest = Self {
            host: host.to_owned(),
            name: text(&item["name"]).to_owned(),
            is_vm: item["type"] != "lxc",
            is_template: number(&item["template"]) != 0,
            is_running: item["status"] == "running",
            cpus: number(&item["maxcpu"]).max(number(&item["cpus"])),
            memory: number(&item["maxmem"]),
        };
        (number(&item["vmid"]) as u32, guest)
    }
}

/// The template that a host's VMs are cloned from.
#[derive(Clone, Debug)]
pub struct Source {
    pub vmid: u32,
    pub host: String,
}

#[derive(Default)]
pub struct Inventory {
    pub hosts: BTreeMap<String, Host>,
    pub guests: BTreeMap<u32, Guest>,
    /// For each host that may get VMs.
    pub sources: BTreeMap<String, Source>,
}

impl Inventory {
    pub fn is_online(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| host.is_online)
    }

    /// The online hosts that hold a template. A clone runs there, and moves to its own host at the end.
    fn cloning_hosts(&self) -> BTreeSet<&String> {
        self.sources.values().map(|source| &source.host).filter(|host| self.is_online(host)).collect()
    }
}

impl Proxmox {
    pub(super) async fn inventory(&self) -> Result<Inventory, ProviderError> {
        let mut inventory = Inventory::default();
        for item in self.client.get_list("/cluster/resources").await? {
            let host = text(&item["node"]);
            match text(&item["type"]) {
                "qemu" | "lxc" => inventory.guests.extend([Guest::new(host, &item)]),
                "node" => {
                    let [cpus, memory, used_memory] = ["maxcpu", "maxmem", "mem"].map(|key| number(&item[key]));
                    let is_online = item["status"] == "online";
                    inventory.hosts.insert(host.to_owned(), Host { is_online, cpus, memory, used_memory });
                }
                _ => {}
            }
        }
        inventory.sources = self.sources(&inventory)?;
        let mut hosts = inventory.cloning_hosts();
        hosts.extend(inventory.sources.keys().filter(|host| inventory.is_online(host)));
        let asked = try_join_all(hosts.into_iter().map(|host| self.guests_on(host))).await?;
        inventory.guests.extend(asked.into_iter().flatten());
        Ok(inventory)
    }

    async fn guests_on(&self, host: &str) -> Result<Vec<(u32, Guest)>, ProviderError> {
        let items = self.client.get_list(&format!("/nodes/{}/qemu", encode(host))).await?;
        Ok(items.iter().map(|item| Guest::new(host, item)).collect())
    }

    /// A token that has lost its rights gets empty lists, which the missing template gives away.
    fn sources(&self, inventory: &Inventory) -> Result<BTreeMap<String, Source>, ProviderError> {
        let source = |vmid: u32| match inventory.guests.get(&vmid) {
            Some(guest) => Ok(Source { vmid, host: guest.host.clone() }),
            None => Err(ProviderError::Refused(format!(
                "the template {vmid} does not exist, or the token lacks VM.Audit on it; check `template` and `templates`"
            ))),
        };
        let shared = self.config.template.map(source).transpose()?;
        let mut hosts = self.config.hosts.clone();
        if hosts.is_empty() {
            hosts.extend(self.config.templates.keys().chain(shared.iter().map(|source| &source.host)).cloned());
        }
        let mut sources = BTreeMap::new();
        for host in hosts {
            let own = self.config.templates.get(&host).copied().map(source).transpose()?;
            sources.extend(own.or_else(|| shared.clone()).map(|source| (host, source)));
        }
        Ok(sources)
    }

    /// A VM that is being cloned has no name yet, so any of them might be the one that we are looking for.
    pub(super) async fn is_cloning(&self, inventory: &Inventory) -> Result<bool, ProviderError> {
        for host in inventory.cloning_hosts() {
            let path = format!("/nodes/{}/tasks?source=active&typefilter=qmclone&limit=1000", encode(host));
            let is_of_template =
                |task: &Value| self.config.template_vmids().any(|it| u64::from(it) == number(&task["id"]));
            if self.client.get_list(&path).await?.iter().any(|task| task["endtime"].is_null() && is_of_template(task)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Every VM in our range of VMIDs, ours or not.
    pub(super) async fn vms(&self, inventory: &Inventory) -> Result<Vec<Vm>, ProviderError> {
        let mut places: BTreeMap<u32, String> =
            lock(&self.known).values().map(|vm| (vm.vmid, vm.host.clone())).collect();
        for (vmid, guest) in inventory.guests.range(self.config.vmid_range()) {
            if guest.is_vm && !guest.is_template {
                places.insert(*vmid, guest.host.clone());
            } else {
                places.remove(vmid);
            }
        }
        let mut vms = Vec::new();
        for places in Vec::from_iter(places).chunks(AT_ONCE) {
            for vm in join_all(places.iter().map(|(vmid, host)| self.recall_vm(inventory, host, *vmid))).await {
                vms.extend(vm?);
            }
        }
        Ok(vms)
    }

    /// What was last read stands in for a VM whose host is down, and for a while for one that runs on under its name.
    async fn recall_vm(&self, inventory: &Inventory, host: &str, vmid: u32) -> Result<Option<Vm>, ProviderError> {
        let known = lock(&self.known).get(&vmid).cloned();
        let is_unchanged = |vm: &Vm| {
            let runs_on = inventory.guests.get(&vmid).is_some_and(|it| it.is_running && it.name == vm.setting("name"));
            runs_on
                && vm.host == host
                && vm.setting("lock").is_empty()
                && vm.read.elapsed() < self.config.refresh.saturating_mul(CONFIG_REUSE)
        };
        match known {
            Some(vm) if is_unchanged(&vm) => Ok(Some(vm)),
            _ if inventory.is_online(host) => self.read_vm(host, vmid).await,
            _ if self.is_gone(vmid).await? => Ok(None),
            Some(vm) => Ok(Some(vm)),
            None => Err(ProviderError::Unavailable(format!("cannot tell whose VM {vmid} is while {host} is offline"))),
        }
    }

    /// `None` if it is gone.
    pub(super) async fn read_vm(&self, host: &str, vmid: u32) -> Result<Option<Vm>, ProviderError> {
        match self.client.get(&format!("{}/config", vm_path(host, vmid))).await {
            Ok(config) => {
                let vm = Vm::new(vmid, host, config);
                lock(&self.known).insert(vmid, vm.clone());
                Ok(Some(vm))
            }
            Err(_) if self.is_gone(vmid).await? => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn is_gone(&self, vmid: u32) -> Result<bool, ProviderError> {
        let is_free = self.client.is_free(vmid).await?;
        if is_free {
            lock(&self.known).remove(&vmid);
        }
        Ok(is_free)
    }
}
