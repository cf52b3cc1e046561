//! Hashes the objects of Dynamic Resource Allocation.
//!
//! A selector is a program, and must keep its meaning. So selectors stay as they are, and so does what they read: drivers,
//! and the attributes and capacities that say what kind a device is.

use std::sync::Arc;

use ebbtide_model::{
    AllocatedDevice, Allocation, Attribute, Device, DeviceClaim, DeviceClaimRef, DeviceClass, DeviceReach,
    DeviceRequests, DeviceSlice, ListedDevice,
};

use super::Hasher;

impl Hasher {
    pub(super) fn slice(&self, slice: &DeviceSlice) -> DeviceSlice {
        let node = slice.node.as_deref().unwrap_or_default();
        let listed = |ListedDevice { name, reach, device }: &ListedDevice| {
            let mut device = Device { taints: self.taints(&device.taints), ..Device::clone(device) };
            for (name, value) in device.attributes.iter_mut().filter(|(name, value)| value.is_identifying(name, node)) {
                *value = Attribute::String(self.hash(&format!("{name}{value:?}")).into());
            }
            ListedDevice { name: self.name(name), reach: self.reach(reach), device: Arc::new(device) }
        };
        DeviceSlice {
            name: self.name(&slice.name),
            driver: slice.driver.clone(),
            pool: self.name(&slice.pool),
            node: self.optional(slice.node.clone()),
            devices: slice.devices.iter().map(listed).collect(),
            counters: slice.counters.clone(),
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
