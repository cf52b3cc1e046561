//! Proxmox VE: each machine is a clone of a template, in a range of VMIDs that is ours.

mod check;
mod client;
mod create;
mod inventory;
mod iso;
mod placement;
mod privileges;
mod seed;
mod vm;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use ebbtide_model::config::provider::ProxmoxConfig;
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, Machine, MachineState, Name};
use reqwest::Method;

use self::client::{Client, Form, number};
use self::inventory::Inventory;
use self::vm::Vm;
use super::shared::listings::Listings;
use super::shared::{lock, names_of, not_ours};

/// On every VM that we have set up.
const TAG: &str = "ebbtide";
/// A line of the description that stands in for [`TAG`], where the datacenter restricts tags.
const UNTAGGED: &str = "ebbtide has set this VM up, and may not tag it.";

pub struct Proxmox {
    config: ProxmoxConfig,
    client: Client,
    listings: Listings,
    /// The VMs of our range, as they were last read.
    known: Mutex<BTreeMap<u32, Vm>>,
    /// Why a VM could not be set up. Proxmox itself shows it only as stopped.
    failed: Mutex<BTreeMap<Name, MachineState>>,
    /// Orders run one at a time, so that no two are promised the same room.
    write_lock: tokio::sync::Mutex<()>,
    /// The machine names of the order that holds the lock.
    making: Mutex<Weak<Vec<Name>>>,
}

impl Proxmox {
    pub fn new(config: &ProxmoxConfig, home: &kube::Client) -> Self {
        Self {
            config: config.clone(),
            client: Client::new(config, home),
            listings: Listings::new(config.refresh),
            known: Mutex::default(),
            failed: Mutex::default(),
            write_lock: tokio::sync::Mutex::default(),
            making: Mutex::default(),
        }
    }

    fn owns(&self, group: &GroupSpec, vm: &Vm) -> bool {
        vm.is_marked(&self.config.owner, group.config.id())
    }

    /// Our VM of that name. It is an error if only someone else's has it.
    fn find<'a>(&self, group: &GroupSpec, vms: &'a [Vm], name: &str) -> Result<Option<&'a Vm>, ProviderError> {
        let named = || vms.iter().filter(|vm| vm.setting("name") == name);
        match named().find(|vm| self.owns(group, vm)) {
            None if named().next().is_some() => Err(not_ours(name)),
            ours => Ok(ours),
        }
    }

    /// VMIDs are reused, so this goes before every step that follows a wait.
    async fn read_own(&self, group: &GroupSpec, host: &str, vmid: u32, name: &str) -> Result<Vm, ProviderError> {
        let vm = self.read_vm(host, vmid).await?.filter(|vm| self.owns(group, vm) && vm.setting("name") == name);
        vm.ok_or_else(|| ProviderError::Unavailable(format!("VM {vmid} is no longer {name}")))
    }

    async fn is_running(&self, vm: &Vm) -> Result<bool, ProviderError> {
        Ok(self.client.get(&format!("{}/status/current", vm.path())).await?["status"] == "running")
    }

    fn machine(&self, inventory: &Inventory, vm: &Vm) -> Machine {
        let name = Name::from(vm.setting("name"));
        let is_running = inventory.guests.get(&vm.vmid).is_some_and(|guest| guest.is_running);
        Machine {
            state: match lock(&self.failed).get(&name) {
                _ if vm.setting("lock") == "destroyed" => MachineState::Deleting,
                _ if is_running => MachineState::Running,
                failed => failed.cloned().unwrap_or_default(),
            },
            created: vm.mark().map(|mark| mark.created),
            provider_id: self.config.region.as_ref().map(|region| format!("proxmox://{region}/{}", vm.vmid).into()),
            system_uuid: vm.property("smbios1", "uuid").map(Name::from),
            hostname: Some(name.clone()),
            host: Some(vm.host.as_str().into()),
            id: name,
            ..Machine::default()
        }
    }

    /// Its node has been drained, so the VM is simply switched off. The image goes before the VM that leads us to it.
    async fn destroy(&self, group: &GroupSpec, vm: &Vm) -> Result<(), ProviderError> {
        let name = vm.setting("name");
        let vm = self.read_own(group, &vm.host, vm.vmid, name).await?;
        let is_running = self.is_running(&vm).await?;
        if number(&vm.config["protection"]) != 0 {
            // A clone has its template's protection until we set it up, which also tags it.
            let is_tagged = vm.setting("tags").split(';').any(|tag| tag == TAG);
            if is_running || is_tagged || vm.setting("description").contains(UNTAGGED) {
                let fix = format!("run `qm set {} --protection 0` to let it go", vm.vmid);
                return Err(ProviderError::Refused(format!("someone has protected {name}; {fix}")));
            }
            let form = vec![("delete", "protection".into()), ("digest", vm.setting("digest").into())];
            self.client.write(Method::PUT, &format!("{}/config", vm.path()), form).await?;
        }
        if is_running {
            self.client.write(Method::POST, &format!("{}/status/stop", vm.path()), Form::new()).await?;
        }
        self.delete_seed(&self.read_own(group, &vm.host, vm.vmid, name).await?).await?;
        let vm = self.read_own(group, &vm.host, vm.vmid, name).await?;
        self.client.delete(&format!("{}?purge=1", vm.path())).await
    }
}

#[async_trait]
impl Provider for Proxmox {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        let fetch = async {
            let inventory = self.inventory().await?;
            let vms = self.vms(&inventory).await?;
            let machines = vms.iter().filter(|vm| self.owns(group, vm)).map(|vm| self.machine(&inventory, vm));
            Ok(Listing { machines: machines.collect(), ..Listing::default() })
        };
        self.listings.get(group, fetch).await
    }

    async fn changed(&self) {
        self.listings.changed().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let machines = names_of(order)?;
        let _guard = self.write_lock.lock().await;
        let names = Arc::new(machines.iter().map(|machine| machine.name.clone()).collect());
        *lock(&self.making) = Arc::downgrade(&names);
        let outcome = self.create(group, machines).await;
        self.listings.forget();
        outcome
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        if lock(&self.making).upgrade().is_some_and(|names| names.contains(machine)) {
            return Ok(Removed::NotYet);
        }
        // In this order, a clone that finishes meanwhile is seen either as a task or as a VM.
        let is_cloning = self.is_cloning(&self.inventory().await?).await?;
        let vms = self.vms(&self.inventory().await?).await?;
        match self.find(group, &vms, machine)? {
            None if is_cloning => return Ok(Removed::NotYet),
            None => {}
            // Such as a backup, a migration, or a destruction that we began before a restart.
            Some(vm) if !vm.setting("lock").is_empty() => return Ok(Removed::NotYet),
            Some(vm) => {
                let outcome = self.destroy(group, vm).await;
                // The lagging list may still show it, so what we knew of it must not stand in for it.
                let is_gone = self.is_gone(vm.vmid).await;
                self.listings.forget();
                if is_gone != Ok(true) {
                    outcome?;
                }
            }
        }
        lock(&self.failed).remove(machine);
        Ok(Removed::Yes)
    }

    async fn joined(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        if self.config.join.snippet.is_some() {
            return Ok(());
        }
        self.list(group).await?;
        let known =
            lock(&self.known).values().find(|vm| *machine == *vm.setting("name") && self.owns(group, vm)).cloned();
        match known {
            Some(vm) => self.delete_seed(&self.read_own(group, &vm.host, vm.vmid, machine).await?).await,
            None => Ok(()),
        }
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Err(error) = self.inspect(group, &mut findings).await {
            findings.push(Finding::failure(error.to_string(), "check the token's privileges"));
        }
        findings
    }
}
