//! Catalogues for a cluster whose provider was not asked: from a price list, or from the default rates.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_formats::price_list::PriceList;
use ebbtide_model::config::Prices;
use ebbtide_model::config::provider::{Bytes, Size};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Catalogue, CatalogueEntry, Labels, Node, NodeTemplate, PODS, Resources, keys, offering_of};

use super::pricing::listed_price;

/// The sizes that the large clouds sell, in cores and in GiB for each core.
const COMMON_CORES: [u16; 7] = [2, 4, 8, 16, 32, 48, 64];
const COMMON_GIB_A_CORE: [i64; 3] = [2, 4, 8];
/// A disk is bought apart from its machine, so its size should not decide the choice.
const DISK: Bytes = Bytes::gib(500);

/// A type that the cluster has nodes of has their allocatable.
pub fn of_list(list: &PriceList, cluster: &ClusterState) -> Arc<Catalogue> {
    let of_node = |node: &Node| {
        let price = listed_price(list, node.instance_type()?, Some(node)).ok()?;
        let mut labels = node.labels.clone();
        labels.retain(|key, value| *value != node.name && key != keys::HOSTNAME);
        labels.insert(keys::CAPACITY_TYPE, if node.is_spot() { keys::SPOT } else { keys::ON_DEMAND });
        labels.insert(keys::ARCH, node.labels.architecture().map_or("amd64", |it| it.as_str()));
        CatalogueEntry::new(
            NodeTemplate { allocatable: node.allocatable.clone(), labels, ..NodeTemplate::default() },
            price,
        )
    };
    let kinds: BTreeMap<_, _> = cluster.nodes.values().map(|node| (offering_of(&node.labels), node)).collect();
    let mut entries: Vec<_> = kinds.into_values().filter_map(|node| of_node(node)).collect();
    let (zones, region) = (zones(cluster), cluster.nodes.values().find_map(|node| node.labels.get(keys::REGION)));
    for it in list.machine_types() {
        let cpus = u16::try_from(it.cpu_millis / 1000).unwrap_or(u16::MAX);
        let mut allocatable = Size { cpus, memory: Bytes(it.memory_bytes), disk: DISK }.allocatable();
        allocatable.set("nvidia.com/gpu", it.gpus);
        allocatable.set(PODS, it.pods.unwrap_or(allocatable.pods()));
        if allocatable.cpu() > 0 && allocatable.memory() > 0 {
            let price = list.price_in(&it.name, region.map(|it| it.as_str())).ok().flatten();
            let prices = [(keys::ON_DEMAND, price), (keys::SPOT, it.spot_price)];
            let arch = it.arch.as_deref().unwrap_or("amd64");
            entries.extend(offerings((&it.name, arch), &allocatable, &zones, &prices));
        }
    }
    Arc::new(Catalogue::new(entries, Vec::new()))
}

/// Each shape costs the default rates for its whole size, of which the system takes a share.
pub fn of_common_shapes(cluster: &ClusterState) -> Arc<Catalogue> {
    let arch = cluster.nodes.values().find_map(|node| node.labels.architecture()).map_or("amd64", |it| it.as_str());
    let (zones, mut entries) = (zones(cluster), Vec::new());
    for (cpus, each) in COMMON_CORES.into_iter().flat_map(|cpus| COMMON_GIB_A_CORE.map(|each| (cpus, each))) {
        let gib = i64::from(cpus) * each;
        let size = Size { cpus, memory: Bytes::gib(gib), disk: DISK };
        let price = Prices::ASSUMED.by_rates(&Resources::new(i64::from(cpus) * 1000, size.memory.0, 0));
        let name = format!("{cpus}-cores-{gib}-gib");
        entries.extend(offerings((&name, arch), &size.allocatable(), &zones, &[(keys::ON_DEMAND, price)]));
    }
    Arc::new(Catalogue::new(entries, Vec::new()))
}

/// For each zone of the cluster, the labels that name it. Storage drivers have keys of their own for the zone.
fn zones(cluster: &ClusterState) -> Vec<Labels> {
    let mut zones = BTreeMap::new();
    for node in cluster.nodes.values() {
        zones.entry(node.zone()).or_insert_with(|| {
            let naming = node.labels.iter().filter(|(_, value)| Some(*value) == node.zone());
            let own = node.zone().map(|zone| (keys::ZONE.into(), zone.clone()));
            naming.map(|(key, value)| (key.clone(), value.clone())).chain(own).collect()
        });
    }
    zones.into_values().collect()
}

fn offerings(
    (name, arch): (&str, &str),
    allocatable: &Resources,
    zones: &[Labels],
    prices: &[(&str, Option<f64>)],
) -> Vec<CatalogueEntry> {
    let offering = |zone: &Labels, (capacity_type, price): &(&str, Option<f64>)| {
        let mut labels = Labels::from_iter([
            (keys::INSTANCE_TYPE, name),
            (keys::CAPACITY_TYPE, capacity_type),
            (keys::ARCH, arch),
            (keys::BETA_ARCH, arch),
        ]);
        labels.overlay(zone);
        CatalogueEntry::new(
            NodeTemplate { allocatable: allocatable.clone(), labels, ..NodeTemplate::default() },
            Some((*price)?),
        )
    };
    zones.iter().flat_map(|zone| prices.iter().filter_map(move |price| offering(zone, price))).collect()
}
