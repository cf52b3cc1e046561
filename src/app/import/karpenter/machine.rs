//! The settings of a class that shape an instance: its disks, its kubelet and its access to metadata.

use std::net::IpAddr;

use ebbtide_model::UsageError;
use ebbtide_model::config::provider::Ec2Kubelet;
use serde_yaml::{Mapping, Value};

use crate::import::manifests::Field;
use crate::import::manifests::values::{self, Reader};
use crate::import::output::Keys;

/// A field, the key that it becomes, and how its value is read.
type Settings = &'static [(&'static str, &'static str, Reader<Value>)];

const OF_CLASS: Settings = &[
    ("instanceStorePolicy", "use_instance_store", |it| one_of(it, "RAID0", "")),
    ("metadataOptions.httpEndpoint", "metadata.enabled", |it| one_of(it, "enabled", "disabled")),
    ("metadataOptions.httpProtocolIPv6", "metadata.ipv6", |it| one_of(it, "enabled", "disabled")),
    ("metadataOptions.httpTokens", "metadata.require_tokens", |it| one_of(it, "required", "optional")),
    ("metadataOptions.httpPutResponseHopLimit", "metadata.hop_limit", count),
    ("associatePublicIPAddress", "public_ip", flag),
    ("detailedMonitoring", "detailed_monitoring", flag),
];

const OF_DISK: Settings = &[
    ("deviceName", "device", text),
    ("ebs.volumeSize", "size", |it| values::quantity(it).map(Value::from)),
    ("ebs.volumeType", "type", text),
    ("ebs.iops", "iops", count),
    ("ebs.throughput", "throughput", count),
    ("ebs.encrypted", "encrypted", flag),
    ("ebs.kmsKeyID", "kms_key", text),
    ("ebs.snapshotID", "snapshot", text),
    ("rootVolume", "holds_pods", flag),
];

pub fn carry(spec: &Field<'_>, keys: &mut Keys) -> Result<(), UsageError> {
    for (field, to) in copy(spec, OF_CLASS, keys)? {
        field.carried(to);
    }
    kubelet(&spec.get("kubelet"), keys)?;
    let mut disks = Vec::new();
    for mapping in spec.get("blockDeviceMappings").items()? {
        let mut disk = Keys::default();
        copy(&mapping, OF_DISK, &mut disk)?;
        let deleted = mapping.get("ebs.deleteOnTermination");
        if deleted.read(values::flag)? == Some(false) {
            deleted.left_out("a disk is always deleted with its instance");
        }
        if disk.0.contains_key("device") && (disk.0.contains_key("size") || disk.0.contains_key("snapshot")) {
            mapping.carried("disks");
            disks.push(disk);
        } else {
            mapping.to_do("a disk needs a device, and a size or a snapshot; add this one to `disks`");
        }
    }
    if !disks.is_empty() {
        keys.set("disks", disks);
    }
    Ok(())
}

pub fn kubelet(kubelet: &Field<'_>, keys: &mut Keys) -> Result<(), UsageError> {
    for (from, to) in [("maxPods", "kubelet.max_pods"), ("podsPerCore", "kubelet.pods_per_core")] {
        let field = kubelet.get(from);
        match or_expression(&field, values::count)? {
            Some(0) => field.left_out("zero is the default"),
            Some(most) => {
                field.carried(to);
                keys.set(to, most);
            }
            None => {}
        }
    }
    for (from, to, read) in [
        ("kubeReserved", "kubelet.kube_reserved", values::quantity as Reader<String>),
        ("systemReserved", "kubelet.system_reserved", values::quantity),
        ("evictionHard", "kubelet.eviction_hard", threshold),
    ] {
        let mut amounts = Mapping::new();
        for (name, field) in kubelet.get(from).entries()? {
            amounts.extend(or_expression(&field, read)?.map(|amount| (Value::from(name), Value::from(amount))));
        }
        if !amounts.is_empty() {
            kubelet.get(from).carried(to);
            keys.set(to, amounts);
        }
    }
    let field = kubelet.get("clusterDNS");
    let addresses =
        field.list(|it| it.parse::<IpAddr>().map(|it| it.to_string()).map_err(|error| error.to_string()))?;
    if !addresses.is_empty() {
        field.carried("kubelet.cluster_dns");
        keys.set("kubelet.cluster_dns", addresses);
    }
    Ok(())
}

/// The definition of a class lets the kubelet's settings be anything, such as a formula of the number of cores.
fn or_expression<T>(field: &Field<'_>, read: Reader<T>) -> Result<Option<T>, UsageError> {
    if field.is_placeholder() {
        return field.read(read);
    }
    let value = field.read(values::text)?.and_then(|text| read(&text).ok());
    if value.is_none() {
        field.left_out("only a plain amount can be carried over");
    }
    Ok(value)
}

/// One term that finds subnets, security groups or images. `None` if nothing in it narrows the search.
pub fn selector(term: &Field<'_>, fields: &[(&str, &str)]) -> Result<Option<Keys>, UsageError> {
    let mut keys = Keys::default();
    for (from, to) in fields {
        if let Some(value) = term.get(from).read(values::text)?.filter(|value| !value.is_empty()) {
            keys.set(to, value);
        }
    }
    let tags = tags(&term.get("tags"))?;
    if !tags.is_empty() {
        keys.set("tags", tags);
    }
    let is_narrow = keys.0.keys().any(|key| key != "owner");
    if !is_narrow {
        term.to_do("it has no id, name or tags, and is not carried over");
    }
    Ok(is_narrow.then_some(keys))
}

pub fn tags(field: &Field<'_>) -> Result<Mapping, UsageError> {
    let mut map = Mapping::new();
    for (key, entry) in field.entries()? {
        if let Some(key) = entry.parse(&key, values::text)? {
            map.insert(key.into(), entry.read(values::text)?.unwrap_or_default().into());
        }
    }
    Ok(map)
}

/// Returns the fields that were copied, each with its key.
fn copy<'a>(
    block: &Field<'a>,
    settings: Settings,
    keys: &mut Keys,
) -> Result<Vec<(Field<'a>, &'static str)>, UsageError> {
    let mut copied = Vec::new();
    for (from, to, read) in settings {
        let field = block.get(from);
        if let Some(value) = field.read(*read)? {
            keys.set(to, value);
            copied.push((field, *to));
        }
    }
    Ok(copied)
}

fn text(text: &str) -> Result<Value, String> {
    Ok(text.into())
}

fn count(text: &str) -> Result<Value, String> {
    values::count(text).map(Value::from)
}

fn flag(text: &str) -> Result<Value, String> {
    values::flag(text).map(Value::from)
}

fn one_of(text: &str, yes: &str, no: &str) -> Result<Value, String> {
    let or_no = if no.is_empty() { ", or remove it".into() } else { format!(" or {no}") };
    (text == yes || text == no)
        .then(|| (text == yes).into())
        .ok_or_else(|| format!("found {text:?}; write {yes}{or_no}"))
}

fn threshold(text: &str) -> Result<String, String> {
    Ec2Kubelet::margin(text, 0).map(|_| text.to_owned()).ok_or_else(|| "write a quantity or a percentage".into())
}
