//! Learns, from a group's live nodes, which devices and how much storage a new node will have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Attribute, Device, DevicePool, Name, NodeTemplate, ObjectKey};

use super::NodeFacts;
use crate::scheduling::{Lookups, Pool, Pools};

/// What a live node's drivers have published.
#[derive(Clone, Debug, PartialEq)]
pub struct Hardware {
    devices: Pools,
    /// For each StorageClass, the free bytes and those of the node's volumes together.
    storage: BTreeMap<Name, i64>,
    /// The node has had time to start its drivers, so what it lacks now it will not get.
    is_settled: bool,
}

impl Hardware {
    pub fn of(node: &NodeFacts<'_>, cluster: &ClusterState, lookups: &Lookups, is_settled: bool) -> Self {
        let mut storage = lookups.capacities.on(node.node);
        let pods = node.pods.iter().take_while(|_| !storage.is_empty());
        let keys = pods
            .flat_map(|pod| pod.spec.claims.iter().map(|it| ObjectKey::new(pod.spec.namespace.clone(), it.clone())));
        let keys: BTreeSet<ObjectKey> = keys.collect();
        for claim in keys.iter().filter_map(|key| cluster.claims.get(key)).filter(|claim| claim.volume.is_some()) {
            if let Some(bytes) = claim.class.as_ref().and_then(|class| storage.get_mut(class)) {
                *bytes = bytes.saturating_add(claim.size);
            }
        }
        Self { devices: lookups.devices.on(&node.node.name), storage, is_settled }
    }

    fn pools_of<'s>(&'s self, driver: &'s Name) -> impl Iterator<Item = &'s Pool> {
        self.devices.pools().filter(move |pool| pool.driver == *driver && pool.is_complete)
    }
}

/// Gives `seen` the devices and the storage of these nodes, of which the newest comes first. While the nodes may still be
/// starting their drivers and device plugins, what was known `earlier` fills the gaps.
pub fn learn(seen: &mut NodeTemplate, nodes: &[&Hardware], earlier: Option<&NodeTemplate>) {
    let mut published = NodeTemplate::default();
    for driver in BTreeSet::from_iter(nodes.iter().flat_map(|node| node.devices.pools()).map(|pool| &pool.driver)) {
        // A node may have lost a device, so the one with the most stands for a new node.
        let count = |node: &&&Hardware| node.pools_of(driver).map(|pool| pool.devices.len()).sum::<usize>();
        for (at, pool) in
            nodes.iter().rev().max_by_key(count).into_iter().flat_map(|it| it.pools_of(driver)).enumerate()
        {
            let others = Vec::from_iter(nodes.iter().filter_map(|node| node.pools_of(driver).nth(at)));
            published.devices.push(generalised(pool, &others));
        }
    }
    for (class, bytes) in nodes.iter().flat_map(|node| &node.storage) {
        published.storage.entry(class.clone()).and_modify(|most| *most = *bytes.max(most)).or_insert(*bytes);
    }
    if let Some(earlier) = earlier.filter(|_| nodes.iter().all(|node| !node.is_settled)) {
        seen.overlay_hardware(earlier);
        for (name, amount) in earlier.allocatable.iter() {
            if seen.allocatable.get(name) == 0 {
                seen.allocatable.set(name, amount);
            }
        }
    }
    seen.overlay_hardware(&published);
}

/// The pool as another node would have it. Text that is particular to this node is replaced, but devices that agree in
/// it still do, so that a claim's constraints have the same answer.
fn generalised(pool: &Pool, others: &[&Pool]) -> DevicePool {
    let node = pool.node.as_ref().map_or("", Name::as_str);
    let mut devices: Vec<Device> = pool.devices.iter().map(|listed| Device::clone(&listed.device)).collect();
    for name in BTreeSet::from_iter(pool.devices.iter().flat_map(|listed| listed.device.attributes.keys())) {
        let own = Vec::from_iter(values(pool, name));
        let is_particular = own.iter().any(|value| value.is_identifying(name, node))
            || own.iter().all(|value| matches!(value, Attribute::String(_)))
                && others.iter().any(|other| values(other, name).zip(&own).any(|(its, own)| its != *own));
        if !is_particular {
            continue;
        }
        let numbers = Vec::from_iter(own.iter().map(|value| own.iter().position(|it| it == value).unwrap_or(0)));
        let all_differ = numbers.iter().copied().eq(0..own.len());
        for (value, number) in devices.iter_mut().filter_map(|device| device.attributes.get_mut(name)).zip(numbers) {
            *value = Attribute::String(if all_differ {
                DevicePool::OWN_VALUE.into()
            } else {
                format!("(value {number})").into()
            });
        }
    }
    let mut counted: Vec<(u32, Arc<Device>)> = Vec::new();
    for mut device in devices {
        // A taint on only some devices marks a fault of this node.
        device.taints.retain(|taint| pool.devices.iter().all(|listed| listed.device.taints.contains(taint)));
        match counted.last_mut().filter(|(_, last)| **last == device) {
            Some((count, _)) => *count += 1,
            None => counted.push((1, Arc::new(device))),
        }
    }
    DevicePool { driver: pool.driver.clone(), devices: counted, counters: pool.counters.clone() }
}

fn values<'p>(pool: &'p Pool, name: &'p Name) -> impl Iterator<Item = &'p Attribute> {
    pool.devices.iter().filter_map(move |listed| listed.device.attributes.get(name))
}

/// Whether some driver has yet to publish what the template promises.
pub fn is_awaited(node: &NodeFacts<'_>, template: &NodeTemplate, lookups: &Lookups) -> bool {
    let has_published =
        |DevicePool { driver, .. }: &DevicePool| lookups.devices.on(&node.node.name).complete_pools_of(driver) > 0;
    !template.devices.iter().all(has_published)
        || template.storage.keys().any(|class| lookups.capacities.reached(class, &node.node.labels).next().is_none())
}
