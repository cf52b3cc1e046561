//! Makes VMs: clone, configure, grow the disk, start. Each step can be repeated, so a half-made VM is simply finished.

use std::collections::BTreeSet;
use std::sync::Mutex;

use base64::Engine;
use ebbtide_model::config::provider::{CloneMode, Size};
use ebbtide_model::provider::{GroupSpec, NewMachine, ProviderError};
use ebbtide_model::{FailureClass, MachineState};
use futures::future::join_all;
use reqwest::Method;
use tokio::sync::Semaphore;

use super::client::Form;
use super::inventory::Inventory;
use super::placement::{self, Room};
use super::vm::{Mark, Vm, vm_path};
use super::{Proxmox, TAG, UNTAGGED};
use crate::providers::shared::{combine, lock, not_ours, now};

/// More clones at once tend to time out on the storage's lock.
const AT_ONCE: usize = 4;

/// What the machines of one order share.
struct Batch<'a> {
    group: &'a GroupSpec,
    size: Size,
    inventory: Inventory,
    existing: Vec<Vm>,
    room: Mutex<Room>,
    taken_vmids: Mutex<BTreeSet<u32>>,
    slots: Semaphore,
}

impl Proxmox {
    pub(super) async fn create(&self, group: &GroupSpec, machines: &[NewMachine]) -> Result<(), ProviderError> {
        let size = group.config.size.ok_or_else(|| ProviderError::Refused(format!("{} has no `size`", group.key)))?;
        // A clone from before a crash or a lost reply may be one of these machines.
        let before = self.inventory().await?;
        self.client
            .wait_until("an earlier clone of the template", || async { Ok(!self.is_cloning(&before).await?) })
            .await?;
        let inventory = self.inventory().await?;
        if let Err(error) = self.delete_orphaned_seeds(&inventory).await {
            tracing::warn!(%error, "cannot delete the join images of VMs that are gone");
        }
        let batch = Batch {
            group,
            size,
            existing: self.vms(&inventory).await?,
            room: Mutex::new(Room::new(&self.config, &inventory)),
            taken_vmids: Mutex::new(inventory.guests.keys().copied().collect()),
            slots: Semaphore::new(AT_ONCE),
            inventory,
        };
        combine(join_all(machines.iter().map(|machine| self.create_one(&batch, machine))).await)
    }

    async fn create_one(&self, batch: &Batch<'_>, machine: &NewMachine) -> Result<(), ProviderError> {
        let _slot = batch.slots.acquire().await;
        // First, so that a broken template costs no VM.
        let user_data = self.user_data(batch.group, machine).await?;
        let vm = match self.find(batch.group, &batch.existing, &machine.name)? {
            Some(vm) => self.read_own(batch.group, &vm.host, vm.vmid, &machine.name).await?,
            None if batch.inventory.guests.values().any(|it| machine.name == *it.name && it.is_running) => {
                return Err(not_ours(&machine.name));
            }
            None => self.clone_template(batch, machine).await?,
        };
        let outcome = self.set_up(batch, &vm, user_data).await;
        let failure = match &outcome {
            Err(ProviderError::SoldOut(message)) => Some((FailureClass::SoldOut, message.clone())),
            Err(ProviderError::Refused(message)) => Some((FailureClass::Other, message.clone())),
            _ => None,
        };
        match failure {
            Some((class, message)) => {
                lock(&self.failed).insert(machine.name.clone(), MachineState::Failed { class, message })
            }
            None => lock(&self.failed).remove(&machine.name),
        };
        self.listings.announce_change();
        outcome
    }

    async fn clone_template(&self, batch: &Batch<'_>, machine: &NewMachine) -> Result<Vm, ProviderError> {
        let host = lock(&batch.room).take(batch.size);
        let (host, source) = host.and_then(|host| batch.inventory.sources.get_key_value(&host)).ok_or_else(|| {
            let Size { cpus, memory, .. } = batch.size;
            ProviderError::SoldOut(format!("no host has room for {cpus} CPUs and {} MiB", memory.mib()))
        })?;
        let (owner, group) = (&self.config.owner, batch.group.config.id());
        for vmid in placement::vmids(&self.config, &machine.name) {
            if !lock(&batch.taken_vmids).insert(vmid) || !self.client.is_free(vmid).await? {
                continue;
            }
            let mark =
                Mark { owner: owner.clone(), group: group.clone(), name: machine.name.clone(), vmid, created: now() };
            let mut form = vec![
                ("newid", vmid.to_string()),
                ("name", machine.name.to_string()),
                ("description", mark.to_string()),
                ("full", u8::from(self.config.clone == CloneMode::Full).to_string()),
            ];
            form.extend((*host != source.host).then(|| ("target", host.clone())));
            form.extend(self.config.storage.clone().map(|storage| ("storage", storage)));
            form.extend(self.config.resource_pool.clone().map(|pool| ("pool", pool)));
            match self.client.write(Method::POST, &format!("{}/clone", vm_path(&source.host, source.vmid)), form).await
            {
                // Asking for a VMID reserves nothing, so someone may have been quicker. That may be an earlier request
                // of our own that arrived late.
                Err(ProviderError::Conflict(_)) if !self.client.is_free(vmid).await? => {
                    if let Ok(vm) = self.read_own(batch.group, host, vmid, &machine.name).await {
                        return Ok(vm);
                    }
                }
                // Proxmox clears away a failed clone itself, and whatever has the VMID by now is not ours.
                Err(error) => return Err(error),
                Ok(()) => return self.read_own(batch.group, host, vmid, &machine.name).await,
            }
        }
        Err(ProviderError::SoldOut("every VMID of `vmids`, or every static address, is in use".into()))
    }

    async fn set_up(&self, batch: &Batch<'_>, vm: &Vm, user_data: Option<String>) -> Result<(), ProviderError> {
        if self.is_running(vm).await? {
            return Ok(());
        }
        let path = vm.path();
        let seed = match user_data {
            Some(user_data) => Some((self.config.join.drive.as_str(), self.upload_seed(vm, user_data).await?)),
            None => None,
        };
        let configure = |vm: &Vm, label: (&'static str, String)| {
            let settings = self.settings(batch, vm).into_iter().chain([label]).chain(seed.clone()).collect();
            let path = format!("{path}/config");
            async move { self.client.write(Method::PUT, &path, settings).await }
        };
        match configure(vm, ("tags", tags(batch.group, vm))).await {
            Err(ProviderError::Refused(message)) if message.contains("modifying tag") => {
                // The refused write may have changed the digest.
                let vm = self.read_own(batch.group, &vm.host, vm.vmid, vm.setting("name")).await?;
                let description = vm.setting("description").replace(UNTAGGED, "");
                configure(&vm, ("description", format!("{}\n\n{UNTAGGED}", description.trim_end()))).await?;
            }
            written => written?,
        }
        // A size is absolute, so a repeat changes nothing. Proxmox cannot shrink a disk.
        let disk_mib = batch.size.disk.mib();
        if vm.disk_bytes(&self.config.disk).is_none_or(|bytes| bytes < disk_mib << 20) {
            let form = vec![("disk", self.config.disk.clone()), ("size", format!("{disk_mib}M"))];
            self.client.write(Method::PUT, &format!("{path}/resize"), form).await?;
        }
        match self.client.write(Method::POST, &format!("{path}/status/start"), Form::new()).await {
            Err(_) if self.is_running(vm).await? => Ok(()),
            started => started,
        }
    }

    fn settings(&self, batch: &Batch<'_>, vm: &Vm) -> Form<'_> {
        let mut settings = vec![
            ("digest", vm.setting("digest").to_owned()),
            ("sockets", "1".into()),
            ("cores", batch.size.cpus.to_string()),
            ("memory", batch.size.memory.mib().to_string()),
            // A kubelet counts on all the memory that it saw at its start.
            ("balloon", "0".into()),
        ];
        // A clone inherits these: one would cap its CPUs, and the other would make it impossible to destroy.
        let inherited = Vec::from_iter(["vcpus", "protection"].into_iter().filter(|key| !vm.config[key].is_null()));
        settings.extend((!inherited.is_empty()).then(|| ("delete", inherited.join(","))));
        settings.extend(self.network_device(vm).map(|device| ("net0", device)));
        if let Some(snippet) = &self.config.join.snippet {
            settings.extend(self.snippet_settings(vm, snippet));
        }
        settings
    }

    /// It keeps the MAC address that the clone was given.
    fn network_device(&self, vm: &Vm) -> Option<String> {
        let network = &self.config.network;
        let changes = [("bridge=", network.bridge.clone()), ("tag=", network.vlan.map(|tag| tag.to_string()))];
        let changes: Vec<_> = changes.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let device = Some(vm.setting("net0")).filter(|device| !device.is_empty()).unwrap_or("virtio");
        let kept = device.split(',').filter(|part| !changes.iter().any(|(key, _)| part.starts_with(key)));
        let parts = kept.map(str::to_owned).chain(changes.iter().map(|(key, value)| format!("{key}{value}")));
        (!changes.is_empty()).then(|| Vec::from_iter(parts).join(","))
    }

    /// The snippet is the same for every VM, so the name travels in the SMBIOS serial number.
    fn snippet_settings(&self, vm: &Vm, snippet: &str) -> Form<'static> {
        let serial = base64::engine::general_purpose::STANDARD.encode(format!("ds=nocloud;h={}", vm.setting("name")));
        let uuid = vm.property("smbios1", "uuid").map(|uuid| format!(",uuid={uuid}")).unwrap_or_default();
        let mut settings =
            vec![("cicustom", format!("user={snippet}")), ("smbios1", format!("base64=1,serial={serial}{uuid}"))];
        match self.config.network.addresses.as_ref().zip(self.config.address_of(vm.vmid)) {
            None => settings.push(("ipconfig0", "ip=dhcp".into())),
            Some((addresses, address)) => {
                settings.push(("ipconfig0", format!("ip={address}/{},gw={}", addresses.prefix, addresses.gateway)));
                let nameservers = Vec::from_iter(addresses.nameservers.iter().map(ToString::to_string)).join(" ");
                settings.extend((!nameservers.is_empty()).then_some(("nameserver", nameservers)));
            }
        }
        settings
    }
}

/// The template's tags, and ours.
fn tags(group: &GroupSpec, vm: &Vm) -> String {
    let group_tag = group.config.id().to_ascii_lowercase();
    let tags: BTreeSet<&str> = vm.setting("tags").split(';').chain([TAG, &group_tag]).collect();
    Vec::from_iter(tags.into_iter().filter(|tag| !tag.is_empty())).join(";")
}
