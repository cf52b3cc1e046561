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
    /// The node is not sick, and has had time to start its drivers, so what it lacks now it will not get.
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

/// Gives `seen` the devices and the storage of these nodes, of which the newest comes first.
///
/// A node may be faulty, or still starting its drivers. So it takes two settled nodes to show that the group has less
/// than is `stated`, or than was known `earlier`.
pub fn learn(seen: &mut NodeTemplate, nodes: &[&Hardware], stated: &NodeTemplate, earlier: Option<&NodeTemplate>) {
    let mut published = NodeTemplate::default();
    for driver in BTreeSet::from_iter(nodes.iter().flat_map(|node| node.devices.pools()).map(|pool| &pool.driver)) {
        // A node may have lost a device, or split one into partitions. So a node with the stated number stands for a
        // new one, or else the node with the most.
        let merit = |node: &&&Hardware| {
            let count = node.pools_of(driver).map(|pool| pool.devices.len()).sum::<usize>();
            (count > 0 && count == device_count(stated, driver), count)
        };
        for (at, pool) in
            nodes.iter().rev().max_by_key(merit).into_iter().flat_map(|it| it.pools_of(driver)).enumerate()
        {
            let others = nodes.iter().filter_map(|node| node.pools_of(driver).nth(at));
            let others = Vec::from_iter(others.filter(|other| other.devices.len() == pool.devices.len()));
            published.devices.push(generalised(pool, &others));
        }
    }
    for (class, bytes) in nodes.iter().flat_map(|node| &node.storage) {
        published.storage.entry(class.clone()).and_modify(|most| *most = *bytes.max(most)).or_insert(*bytes);
    }
    let settled = nodes.iter().filter(|node| node.is_settled).count();
    if settled < 2 {
        [stated].into_iter().chain(earlier).for_each(|known| seen.overlay_hardware(known));
        let counted = published.clone();
        published.devices.retain(|pool| device_count(&counted, &pool.driver) >= device_count(seen, &pool.driver));
        published.storage.retain(|class, bytes| seen.storage.get(class).is_none_or(|known| *bytes >= *known));
    }
    // A device plugin, too, may have yet to start.
    for (name, amount) in earlier.filter(|_| settled == 0).iter().flat_map(|earlier| earlier.allocatable.iter()) {
        if seen.allocatable.get(name) == 0 {
            seen.allocatable.set(name, amount);
        }
    }
    seen.overlay_hardware(&published);
}

fn device_count(template: &NodeTemplate, driver: &Name) -> usize {
    let pools = template.devices.iter().filter(|pool| pool.driver == *driver);
    pools.flat_map(|pool| &pool.devices).map(|(count, _)| *count as usize).sum()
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
        // A taint on only some devices, or on those of one node, marks a fault.
        let all = || others.iter().flat_map(|pool| &pool.devices);
        device.taints.retain(|taint| others.len() > 1 && all().all(|listed| listed.device.taints.contains(taint)));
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
