//! What the node of a server type in a location will be like.

use std::collections::BTreeMap;

use ebbtide_model::config::provider::{Bytes, Size};
use ebbtide_model::{CatalogueEntry, Labels, Name, NodeTemplate, keys, offering_name};

use super::wire::{ServerType, price_in};

const CSI_DRIVER: &str = "csi.hetzner.cloud";
const MOST_VOLUMES: u32 = 16;

pub fn name(server_type: &ServerType, location: &str) -> Name {
    offering_name(&server_type.name, zone_of(location), false)
}

/// `address_price` is due on top of the server's own price.
pub fn entry(server_type: &ServerType, location: &str, address_price: f64) -> Option<CatalogueEntry> {
    let memory_mib = (server_type.memory * 1024.0) as u32;
    let disk = Bytes((server_type.disk * 1e9) as i64);
    let size = Size { cpus: server_type.cores, memory: Bytes(i64::from(memory_mib) << 20), disk };
    let architecture = match server_type.architecture.as_str() {
        "x86" => "amd64",
        "arm" => "arm64",
        _ => return None,
    };
    let (cores, memory_mib) = (server_type.cores.to_string(), memory_mib.to_string());
    let labels = Labels::from_iter([
        (keys::OS, "linux"),
        (keys::ARCH, architecture),
        // These four are as the cloud controller manager sets them, and the next as the CSI driver does.
        (keys::INSTANCE_TYPE, server_type.name.as_str()),
        (keys::REGION, location),
        (keys::ZONE, zone_of(location)),
        ("instance.hetzner.cloud/provided-by", "cloud"),
        ("csi.hetzner.cloud/location", location),
        (keys::CAPACITY_TYPE, keys::ON_DEMAND),
        ("ebbtide.dev/instance-family", server_type.name.trim_end_matches(|c: char| c.is_ascii_digit())),
        ("ebbtide.dev/instance-cpu", cores.as_str()),
        ("ebbtide.dev/instance-cpu-type", server_type.cpu_type.as_str()),
        ("ebbtide.dev/instance-memory", memory_mib.as_str()),
    ]);
    let volume_limits = BTreeMap::from([(CSI_DRIVER.into(), MOST_VOLUMES)]);
    let template = NodeTemplate { allocatable: size.allocatable(), labels, volume_limits, ..NodeTemplate::default() };
    CatalogueEntry::new(template, price_in(location, &server_type.prices).map(|price| price + address_price))
}

/// The API no longer names datacenters. The cloud controller manager keeps the old names as zones, by this same table,
/// and takes the name of any newer location as it is.
fn zone_of(location: &str) -> &str {
    match location {
        "ash" => "ash-dc1",
        "fsn1" => "fsn1-dc14",
        "hel1" => "hel1-dc2",
        "hil" => "hil-dc1",
        "nbg1" => "nbg1-dc3",
        "sin" => "sin-dc1",
        newer => newer,
    }
}
