//! One VM's config, and the mark in it that proves the VM ours.

use std::fmt;
use std::time::Instant;

use ebbtide_model::{Name, Time};
use serde_json::Value;

use super::client::{encode, text};

const MARK_PREFIX: &str = "ebbtide.dev/v1 ";

/// It stands in the VM's description, the one free field that the clone call itself sets. It repeats the name and the
/// VMID, so a copy that someone makes of our VM is not ours.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub owner: String,
    pub group: Name,
    pub name: Name,
    pub vmid: u32,
    pub created: Time,
}

impl Mark {
    fn parse(description: &str) -> Option<Self> {
        let line = description.lines().find_map(|line| line.trim().strip_prefix(MARK_PREFIX))?;
        let field = |key: &str| line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        Some(Self {
            owner: field("owner")?.into(),
            group: field("group")?.into(),
            name: field("name")?.into(),
            vmid: field("vmid")?.parse().ok()?,
            created: field("created")?.parse().ok()?,
        })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, group, name, vmid, created } = self;
        writeln!(f, "ebbtide made this VM and will destroy it. Delete the line below to keep it.\n")?;
        write!(f, "{MARK_PREFIX}owner={owner} group={group} name={name} vmid={vmid} created={created}")
    }
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub vmid: u32,
    pub host: String,
    pub config: Value,
    pub read: Instant,
}

pub fn vm_path(host: &str, vmid: u32) -> String {
    format!("/nodes/{}/qemu/{vmid}", encode(host))
}

impl Vm {
    pub fn new(vmid: u32, host: &str, config: Value) -> Self {
        Self { vmid, host: host.to_owned(), config, read: Instant::now() }
    }

    pub fn path(&self) -> String {
        vm_path(&self.host, self.vmid)
    }

    pub fn setting(&self, key: &str) -> &str {
        text(&self.config[key])
    }

    /// A part of a setting such as `local:vm-1-disk-0,size=4G`.
    pub fn property(&self, key: &str, property: &str) -> Option<&str> {
        self.setting(key).split(',').find_map(|part| part.strip_prefix(property)?.strip_prefix('='))
    }

    pub fn mark(&self) -> Option<Mark> {
        Mark::parse(self.setting("description"))
            .filter(|mark| mark.vmid == self.vmid && mark.name == self.setting("name"))
    }

    pub fn is_marked(&self, owner: &str, group: &str) -> bool {
        self.mark().is_some_and(|mark| mark.owner == owner && mark.group == group)
    }

    /// The network device is written `<model>=<address>`.
    pub fn mac_address(&self) -> Option<String> {
        let mut values = self.setting("net0").split(',').filter_map(|part| Some(part.split_once('=')?.1));
        values.find(|value| value.split(':').count() == 6).map(str::to_ascii_lowercase)
    }

    pub fn disk_bytes(&self, disk: &str) -> Option<u64> {
        let size = self.property(disk, "size")?;
        let digits = size.trim_end_matches(['K', 'M', 'G', 'T']);
        let power = ["", "K", "M", "G", "T"].iter().position(|unit| *unit == &size[digits.len()..])?;
        Some((digits.parse::<f64>().ok()? * 1024_f64.powi(power as i32)) as u64)
    }

    /// The drive on which Proxmox offers a `cidata` image of its own.
    pub fn cloud_init_drive(&self) -> Option<&str> {
        let is_drive = |key: &str| ["ide", "sata", "scsi"].iter().any(|bus| key.starts_with(bus));
        let mut settings = self.config.as_object()?.iter();
        settings.find(|(key, value)| is_drive(key) && text(value).contains("cloudinit")).map(|(key, _)| key.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vm(vmid: u32, name: &str) -> Vm {
        let description =
            "A note.\n\nebbtide.dev/v1 owner=lab group=small name=w1 vmid=5000 created=2026-06-01T12:00:00Z\n";
        Vm::new(vmid, "pve1", json!({"name": name, "description": description}))
    }

    #[test]
    fn a_mark_of_the_first_version_is_still_read_and_written() {
        let mark = vm(5000, "w1").mark().unwrap();
        assert!(vm(5000, "w1").is_marked("lab", "small"));
        assert_eq!(Mark::parse(&mark.to_string()), Some(mark));
    }

    #[test]
    fn a_copy_of_our_vm_and_the_vm_of_another_owner_or_group_are_not_ours() {
        assert!(!vm(5001, "w1").is_marked("lab", "small"));
        assert!(!vm(5000, "renamed").is_marked("lab", "small"));
        assert!(!vm(5000, "w1").is_marked("other", "small"));
        assert!(!vm(5000, "w1").is_marked("lab", "large"));
    }
}
