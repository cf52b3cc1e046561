//! What `ebbtide check` finds out about a Proxmox cluster.

use std::collections::BTreeSet;

use ebbtide_model::config::provider::Size;
use ebbtide_model::provider::{Finding, GroupSpec, ProviderError};

use super::Proxmox;
use super::client::{encode, number, text};
use super::inventory::Inventory;
use super::placement::Room;
use super::privileges::Needs;
use super::vm::{Vm, vm_path};
use crate::providers::shared::user_data::sample;

const ON_NEW_VMS: [&str; 11] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
];
const ON_ISO_STORAGE: [&str; 3] = ["Datastore.Allocate", "Datastore.AllocateTemplate", "Datastore.Audit"];

impl Proxmox {
    pub(super) async fn inspect(&self, group: &GroupSpec, findings: &mut Vec<Finding>) -> Result<(), ProviderError> {
        if let Err(error) = self.user_data(group, &sample()).await {
            findings.push(Finding::failure(error.to_string(), "correct what the provider's `join` names"));
        }
        // A failure to list is reported as that.
        let (Ok(inventory), Some(size)) = (self.inventory().await, group.config.size) else {
            return Ok(());
        };
        let on_vms = self.config.resource_pool.as_ref().map_or("/vms".into(), |pool| format!("/pool/{pool}"));
        let mut rights: BTreeSet<(String, &[&str])> = BTreeSet::from([(on_vms, &ON_NEW_VMS[..])]);
        // A cluster need not have SDN installed.
        let vnets = self.client.get_list("/cluster/sdn/vnets").await.unwrap_or_default();
        for (host, source) in &inventory.sources {
            rights.extend([
                (format!("/nodes/{host}"), &["Sys.Audit"][..]),
                (format!("/vms/{}", source.vmid), &["VM.Clone"]),
            ]);
            if !inventory.hosts.contains_key(host) {
                findings.push(Finding::failure(format!("there is no host {host}"), "correct `hosts` or `templates`"));
            } else if !inventory.is_online(host) || !inventory.is_online(&source.host) {
                findings
                    .push(Finding::warning(format!("{host} or its template is offline"), "it gets no VMs meanwhile"));
            } else {
                let config = self.client.get(&format!("{}/config", vm_path(&source.host, source.vmid))).await?;
                let template = Vm::new(source.vmid, &source.host, config);
                findings.extend(self.inspect_template(&template, size));
                findings.extend(self.inspect_storage(host, &template).await);
                let needs = Needs::of(&self.config, &template, &vnets);
                rights.extend(needs.privileges);
                findings.extend(needs.root_only.iter().map(|device| {
                    let problem =
                        format!("no token may clone VM {}, as its {device} is passed through directly", source.vmid);
                    Finding::failure(problem, "make a resource mapping for the device, and use that in the template")
                }));
                findings.extend(needs.unknown_bridges.iter().map(|bridge| {
                    let problem =
                        format!("cannot tell the SDN zone of {bridge}, or whether the token has SDN.Use on it");
                    Finding::warning(problem, "if it is a VNet, grant SDN.Audit on it too")
                }));
            }
        }
        if self.config.join.snippet.is_none() {
            rights.insert((format!("/storage/{}", self.config.join.iso_storage), &ON_ISO_STORAGE));
        }
        for (path, privileges) in rights {
            findings.extend(self.missing_privileges(&path, privileges).await?);
        }
        if Room::new(&self.config, &inventory).take(size).is_none() {
            let fix = "add a host, or change `memory_reserve` or `cpu_overcommit`";
            findings.push(Finding::warning("no host has room for another VM of this size", fix));
        }
        self.inspect_range(&inventory, findings).await
    }

    fn inspect_template(&self, template: &Vm, size: Size) -> Vec<Finding> {
        let (vmid, disk, join) = (template.vmid, &self.config.disk, &self.config.join);
        let mut findings = Vec::new();
        let mut fail = |problem: &str, fix: &str| findings.push(Finding::failure(format!("VM {vmid} {problem}"), fix));
        if number(&template.config["template"]) == 0 {
            fail("is not a template", &format!("run `qm template {vmid}`"));
        }
        if template.setting("net0").is_empty() {
            fail("has no network device", &format!("run `qm set {vmid} --net0 virtio,bridge=vmbr0`"));
        }
        match (template.cloud_init_drive(), &join.snippet) {
            (None, Some(_)) => {
                fail("has no cloud-init drive", &format!("run `qm set {vmid} --ide2 STORAGE:cloudinit`"))
            }
            (Some(drive), None) if drive != join.drive => {
                fail("has a cloud-init drive, which would hide our image", &format!("set `join.drive` to {drive}"));
            }
            (_, None)
                if !template.setting(&join.drive).is_empty() && template.property(&join.drive, "media").is_none() =>
            {
                fail(&format!("has a disk at {}", join.drive), "set `join.drive` to a free drive");
            }
            _ => {}
        }
        match template.disk_bytes(disk) {
            None => fail(&format!("has no disk {disk}"), "set `disk` to the one that it boots from"),
            Some(bytes) if bytes > size.disk.mib() << 20 => findings.push(Finding::warning(
                format!("the disk of VM {vmid} is larger than the group's size, and cannot be shrunk"),
                "raise the size's `disk`, or make a smaller template",
            )),
            Some(_) => {}
        }
        findings
    }

    fn disk_storage<'a>(&'a self, template: &'a Vm) -> &'a str {
        self.config.storage.as_deref().unwrap_or_else(|| storage_of(template, &self.config.disk))
    }

    async fn inspect_storage(&self, host: &str, template: &Vm) -> Vec<Finding> {
        let join = &self.config.join;
        let for_joining = match &join.snippet {
            Some(snippet) => (snippet.split(':').next().unwrap_or_default(), "snippets"),
            None => (join.iso_storage.as_str(), "iso"),
        };
        let disks = [storage_of(template, &self.config.disk), self.disk_storage(template)].map(|it| (it, "images"));
        let mut findings = Vec::new();
        for (storage, content) in disks.into_iter().chain([for_joining]).filter(|(storage, _)| !storage.is_empty()) {
            let status = self.client.get(&format!("/nodes/{}/storage/{}/status", encode(host), encode(storage))).await;
            let finding = match status {
                Err(error) => {
                    Finding::warning(error.to_string(), "enable the storage there, and grant Datastore.Audit")
                }
                Ok(status) if !text(&status["content"]).split(',').any(|it| it == content) => Finding::failure(
                    format!("the storage {storage} does not take {content}"),
                    format!("add {content} to its content types, or name another storage"),
                ),
                Ok(status) if content == "images" && host != template.host && number(&status["shared"]) == 0 => {
                    Finding::failure(
                        format!("VM {} cannot be cloned to {host}, since {storage} is not shared", template.vmid),
                        format!("give {host} a template of its own under `templates`"),
                    )
                }
                Ok(_) => continue,
            };
            findings.push(finding);
        }
        findings
    }

    async fn missing_privileges(&self, path: &str, needed: &[&str]) -> Result<Option<Finding>, ProviderError> {
        let held = self.client.get(&format!("/access/permissions?path={}", encode(path))).await?;
        // The value says whether a privilege propagates, so 0 means that it is held too.
        let missing =
            Vec::from_iter(needed.iter().copied().filter(|privilege| held[path][privilege].is_null())).join(", ");
        let fix = format!("grant a role with them on {path}, to the token and to its user (`pveum acl modify`)");
        Ok((!missing.is_empty()).then(|| Finding::failure(format!("the token lacks {missing} on {path}"), fix)))
    }

    async fn inspect_range(&self, inventory: &Inventory, findings: &mut Vec<Finding>) -> Result<(), ProviderError> {
        let is_cloning = self.is_cloning(inventory).await?;
        for vm in self.vms(inventory).await.unwrap_or_default() {
            let vmid = vm.vmid;
            if vm.setting("lock") == "clone" {
                findings.extend((!is_cloning).then(|| {
                    let fix =
                        format!("if it is a leftover, run `qm unlock {vmid}` and `qm destroy {vmid}` on {}", vm.host);
                    Finding::warning(format!("VM {vmid} is a clone that never finished"), fix)
                }));
            } else if vm.mark().is_none() {
                let problem = format!("VM {vmid} is within `vmids` but is not ours, and will be left alone");
                findings.push(Finding::warning(problem, "choose VMIDs that nothing else uses"));
            }
        }
        Ok(())
    }
}

fn storage_of<'a>(vm: &'a Vm, disk: &str) -> &'a str {
    vm.setting(disk).split(':').next().unwrap_or_default()
}
