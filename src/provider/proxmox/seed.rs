//! The `cidata` image that tells a new VM how to join. It holds secrets, so it lives only until the VM has.

use std::io::{self, Cursor, Write};
use std::net::Ipv4Addr;

use reqwest::Method;
use serde_json::{Value, json};

use super::client::encode;
use super::vm::Vm;
use super::{Proxmox, talos};
use crate::config::provider::Addresses;
use crate::provider::shared::user_data;
use crate::provider::{GroupSpec, NewMachine, ProviderError};

/// That of a CD drive. Linux mounts no FAT volume whose sectors are smaller than its device's.
const SECTOR: u16 = 2048;
/// Room for the file system's own tables.
const OVERHEAD: usize = 256 << 10;

impl Proxmox {
    /// `None` where a snippet does the joining.
    pub(super) async fn user_data(
        &self,
        group: &GroupSpec,
        machine: &NewMachine,
    ) -> Result<Option<String>, ProviderError> {
        let (join, secrets) = (&self.config.join, &self.client.secrets);
        if let Some(worker) = secrets.read_optional(join.talos.as_ref()).await? {
            return talos::patch(worker.text(), machine).map(Some);
        }
        let template = secrets.read_optional(join.cloud_init.as_ref()).await?;
        template.map(|template| user_data::render(template.text(), group, machine)).transpose()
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
        let image =
            image(&files).map_err(|error| ProviderError::Refused(format!("cannot build a cidata image: {error}")))?;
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

    pub(super) fn iso_storage_path(&self, host: &str) -> String {
        format!("/nodes/{}/storage/{}", encode(host), self.config.join.iso_storage)
    }

    fn seed_volume(&self, vm: &Vm) -> String {
        format!("{}:iso/{}", self.config.join.iso_storage, file_name(vm))
    }
}

fn file_name(vm: &Vm) -> String {
    format!("ebbtide-{}-{}.iso", vm.vmid, vm.setting("name"))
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

/// A FAT volume, which NoCloud takes as well as an ISO 9660 one.
fn image(files: &[(&str, String)]) -> io::Result<Vec<u8>> {
    let content: usize = files.iter().map(|(_, text)| text.len()).sum();
    let mut disk = Cursor::new(vec![0; (content + OVERHEAD).next_multiple_of(OVERHEAD)]);
    let format = fatfs::FormatVolumeOptions::new().bytes_per_sector(SECTOR).bytes_per_cluster(SECTOR.into());
    fatfs::format_volume(&mut disk, format.volume_label(*b"CIDATA     "))?;
    disk.set_position(0);
    let volume = fatfs::FileSystem::new(&mut disk, fatfs::FsOptions::new())?;
    for (name, text) in files {
        let mut file = volume.root_dir().create_file(name)?;
        file.write_all(text.as_bytes())?;
        file.flush()?;
    }
    volume.unmount()?;
    Ok(disk.into_inner())
}
