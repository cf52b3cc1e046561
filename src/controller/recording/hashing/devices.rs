//! Hashes the objects of Dynamic Resource Allocation.
//!
//! A selector is a program, and must keep its meaning. So selectors stay as they are, and so does what they usually
//! read: drivers, numbers, versions, and the text that says what kind a device is. Other text may be an address or a name.

use std::sync::Arc;

use ebbtide_model::{
    AllocatedDevice, Allocation, Attribute, Counters, Device, DeviceClaim, DeviceClaimRef, DeviceClass, DevicePool,
    DeviceReach, DeviceRequests, DeviceSlice, ListedDevice,
};

use super::Hasher;

/// The attributes that say what kind a device is, in lower case and with no domain.
const DESCRIPTIVE: [&str; 8] = ["type", "model", "productname", "brand", "architecture", "family", "profile", "vendor"];

impl Hasher {
    fn device(&self, device: &Device) -> Arc<Device> {
        let (taints, consumes) = (self.taints(&device.taints), self.counters(&device.consumes));
        let mut device = Device { taints, consumes, ..device.clone() };
        for (name, value) in &mut device.attributes {
            let is_descriptive =
                DESCRIPTIVE.iter().any(|it| name.rsplit('/').take(1).any(|own| own.eq_ignore_ascii_case(it)));
            if let Attribute::String(text) = value
                && !is_descriptive
                && *text != DevicePool::OWN_VALUE
            {
                *text = self.name(text);
            }
        }
        Arc::new(device)
    }

    fn counters(&self, counters: &Counters) -> Counters {
        counters.iter().map(|(set, amounts)| (self.name(set), amounts.clone())).collect()
    }

    pub(super) fn device_pool(&self, pool: &DevicePool) -> DevicePool {
        let devices = pool.devices.iter().map(|(count, device)| (*count, self.device(device))).collect();
        DevicePool { driver: pool.driver.clone(), devices, counters: self.counters(&pool.counters) }
    }

    pub(super) fn slice(&self, slice: &DeviceSlice) -> DeviceSlice {
        let listed = |ListedDevice { name, reach, device }: &ListedDevice| ListedDevice {
            name: self.name(name),
            reach: self.reach(reach),
            device: self.device(device),
        };
        DeviceSlice {
            name: self.name(&slice.name),
            driver: slice.driver.clone(),
            pool: self.name(&slice.pool),
            node: self.optional(slice.node.clone()),
            devices: slice.devices.iter().map(listed).collect(),
            counters: self.counters(&slice.counters),
            ..*slice
        }
    }

    fn reach(&self, reach: &DeviceReach) -> DeviceReach {
        match reach {
            DeviceReach::Node(node) => DeviceReach::Node(self.name(node)),
            DeviceReach::Selected(nodes) => {
                DeviceReach::Selected(self.node_selector(&Some(nodes.clone())).unwrap_or_default())
            }
            DeviceReach::Nowhere | DeviceReach::Everywhere => reach.clone(),
        }
    }

    /// A class's name stays, since it is also that of a resource.
    pub(super) fn device_class(&self, class: DeviceClass) -> DeviceClass {
        DeviceClass { unmodelled: self.optional(class.unmodelled), ..class }
    }

    pub(super) fn device_claim(&self, claim: &DeviceClaim) -> DeviceClaim {
        let held = |it: &AllocatedDevice| AllocatedDevice {
            pool: self.name(&it.pool),
            device: self.name(&it.device),
            ..it.clone()
        };
        let allocation = |it: &Allocation| Allocation {
            devices: it.devices.iter().map(held).collect(),
            reach: self.reach(&it.reach),
        };
        DeviceClaim {
            key: self.object_key(&claim.key),
            wanted: self.wanted(&claim.wanted),
            allocation: claim.allocation.as_ref().map(allocation),
            users: self.names(&claim.users),
            ..*claim
        }
    }

    pub(super) fn wanted(&self, wanted: &DeviceRequests) -> Arc<DeviceRequests> {
        let mut wanted = wanted.clone();
        wanted.unmodelled = self.optional(wanted.unmodelled);
        let alternatives = wanted.requests.iter_mut().flat_map(|request| &mut request.alternatives);
        alternatives.flat_map(|it| &mut it.tolerations).for_each(|it| *it = self.toleration(it));
        Arc::new(wanted)
    }

    pub(super) fn claim_reference(&self, claim: &DeviceClaimRef) -> DeviceClaimRef {
        match claim {
            DeviceClaimRef::Template(name) => DeviceClaimRef::Template(self.name(name)),
            DeviceClaimRef::Shared(name) => DeviceClaimRef::Shared(self.name(name)),
            DeviceClaimRef::Extended { .. } => claim.clone(),
        }
    }
}
