//! Device drivers, which publish their node's slices, and the claims that record which devices the pods hold.

use std::sync::Arc;

use ebbtide_model::snapshot::{ClusterState, Object, ObjectId};
use ebbtide_model::{DeviceClaim, DeviceSlice, Name, ObjectKey, SharedSpec};
use ebbtide_planner::scheduling::Lookups;

use super::State;

/// One claim stands for all that a node's pods have from templates.
fn claim_of_node(node: &Name) -> ObjectKey {
    ObjectKey::new("kube-system", format!("{node}-claims"))
}

impl State {
    /// Gives a node its devices, before any pod that needs one is on it.
    pub fn install_devices(&mut self, node: &Name, slices: impl Iterator<Item = Arc<DeviceSlice>>) {
        let mut own = ClusterState::default();
        slices.for_each(|slice| _ = own.upsert(Object::DeviceSlice(slice)));
        let Some(host) = self.hosts.get_mut(node).filter(|_| !own.device_slices.is_empty()) else { return };
        host.slices = own.device_slices.keys().cloned().collect();
        let id = host.id;
        self.hosts.scheduler.set_devices(id, Lookups::of(&own, None).devices.on(node));
        own.device_slices.values().for_each(|slice| self.publish(Object::DeviceSlice(slice.clone())));
    }

    pub(super) fn withdraw_devices(&mut self, node: &Name) {
        for slice in self.hosts.get(node).map(|host| host.slices.clone()).unwrap_or_default() {
            self.withdraw(&ObjectId::DeviceSlice(slice));
            self.withdraw(&ObjectId::DeviceClaim(claim_of_node(node)));
        }
    }

    /// Brings the claims up to date, after a pod of this spec has come to the node or left it.
    pub(super) fn publish_claims(&mut self, node: &Name, spec: &SharedSpec) {
        if self.hosts.get(node).is_none_or(|host| host.slices.is_empty())
            || self.hosts.as_scheduled(spec).device_claims.is_empty()
        {
            return;
        }
        let Some(host) = self.hosts.get(node) else { return };
        let allocations = self.hosts.scheduler.allocations(host.id);
        let uids = Vec::from_iter(host.pods.iter().map(|id| Name::from(id.to_string())));
        for key in spec.shared_device_claims().map(Some).chain([None]) {
            let allocation = allocations.iter().find(|(own, _)| *own == key).map(|(_, it)| it.clone());
            let claim = match &key {
                Some(key) => self.cluster.device_claims.get(key).map(|claim| DeviceClaim::clone(claim)),
                None => Some(DeviceClaim { key: claim_of_node(node), users: uids.clone(), ..DeviceClaim::default() }),
            };
            claim.into_iter().for_each(|it| {
                self.publish(Object::DeviceClaim(Arc::new(DeviceClaim { allocation: allocation.clone(), ..it })))
            });
        }
    }
}
