//! The `cidata` image that tells a new VM how to join. It holds secrets, so it lives only until the VM has.

use std::net::Ipv4Addr;

use ebbtide_model::config::provider::Addresses;
use ebbtide_model::provider::{GroupSpec, NewMachine, ProviderError};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::{encode, text};
use super::inventory::Inventory;
use super::vm::Vm;
use super::{Proxmox, iso};
use crate::providers::shared::join::Join;

const FILE_PREFIX: &str = "ebbtide-";

impl Proxmox {
    /// `None` where a snippet does the joining.
    pub(super) async fn user_data(
        &self,
        group: &GroupSpec,
        machine: &NewMachine,
    ) -> Result<Option<String>, ProviderError> {
        let join = Join { talos: self.config.join.talos.as_ref(), cloud_init: self.config.join.cloud_init.as_ref() };
        join.user_data(&self.client.secrets, group, machine).await
    }

    /// Returns the setting that puts the image in a drive.
    pub(super) async fn upload_seed(&self, vm: &Vm, user_data: String) -> Result<String, ProviderError> {
        let name = vm.setting("name");
        let meta_data = json!({"instance-id": name, "local-hostname": name, "hostname": name});
        let mut files = vec![("user-data", user_data), ("meta-data", meta_data.to_string())];
        if let Some((addresses, address)) = self.config.network.addresses.as_ref().zip(self.config.address_of(vm.vmid))
        {
            files.push(("network-config", network_config(addresses, address, vm.mac_address()).to_string()));
        }
        let image = iso::image("CIDATA", &files);
        self.client.upload_iso(&self.iso_storage_path(&vm.host), &file_name(vm), &image).await?;
        Ok(format!("{},media=cdrom", self.seed_volume(vm)))
    }

    /// The drive is emptied first, since a VM whose image is missing does not start.
    pub(super) async fn delete_seed(&self, vm: &Vm) -> Result<(), ProviderError> {
        if self.config.join.snippet.is_some() {
            return Ok(());
        }
        let (volume, drive) = (self.seed_volume(vm), self.config.join.drive.as_str());
        if vm.setting(drive).contains(&volume) {
            let form = vec![(drive, "none,media=cdrom".into()), ("digest", vm.setting("digest").into())];
            self.client.write(Method::PUT, &format!("{}/config", vm.path()), form).await?;
        }
        let content = format!("{}/content", self.iso_storage_path(&vm.host));
        if self.client.get_list(&format!("{content}?content=iso")).await?.iter().any(|item| item["volid"] == *volume) {
            self.client.delete(&format!("{content}/{}", encode(&volume))).await?;
        }
        Ok(())
    }

    /// Someone else may delete a VM before it has joined, and the image with its secrets would then stay for good.
    pub(super) async fn delete_orphaned_seeds(&self, inventory: &Inventory) -> Result<(), ProviderError> {
        let prefix = format!("{}:iso/{FILE_PREFIX}", self.config.join.iso_storage);
        let vmid_of =
            |volume: &str| volume.strip_prefix(&prefix)?.strip_suffix(".iso")?.split_once('-')?.0.parse().ok();
        let hosts =
            inventory.sources.keys().filter(|host| inventory.is_online(host) && self.config.join.snippet.is_none());
        for content in hosts.map(|host| format!("{}/content", self.iso_storage_path(host))) {
            for item in self.client.get_list(&format!("{content}?content=iso")).await? {
                let volume = text(&item["volid"]);
                if let Some(vmid) = vmid_of(volume)
                    && (self.config.vmids.first..=self.config.vmids.last).contains(&vmid)
                    && self.client.is_free(vmid).await?
                {
                    self.client.delete(&format!("{content}/{}", encode(volume))).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn iso_storage_path(&self, host: &str) -> String {
        format!("/nodes/{}/storage/{}", encode(host), self.config.join.iso_storage)
    }

    fn seed_volume(&self, vm: &Vm) -> String {
        format!("{}:iso/{}", self.config.join.iso_storage, file_name(vm))
    }
}

fn file_name(vm: &Vm) -> String {
    format!("{FILE_PREFIX}{}-{}.iso", vm.vmid, vm.setting("name"))
}

/// Version 1 of cloud-init's format, which Talos reads too.
fn network_config(addresses: &Addresses, address: Ipv4Addr, mac_address: Option<String>) -> Value {
    let subnet =
        json!({"type": "static", "address": address, "netmask": addresses.netmask(), "gateway": addresses.gateway});
    let mut config = vec![json!({"type": "physical", "name": "eth0", "mac_address": mac_address, "subnets": [subnet]})];
    if !addresses.nameservers.is_empty() {
        config.push(json!({"type": "nameserver", "address": addresses.nameservers}));
    }
    json!({"version": 1, "config": config})
}
