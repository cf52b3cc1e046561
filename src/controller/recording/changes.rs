//! What turns one state of the cluster into another. Parts that share a pointer are not looked into.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::Pod;
use ebbtide_model::snapshot::{ClusterState, Object};

/// Removals must be applied first, since a pod can come back on another node.
#[derive(Default)]
pub struct Changes {
    pub removed: Vec<Object>,
    pub put: Vec<Object>,
}

impl Changes {
    pub fn between(old: &ClusterState, new: &ClusterState) -> Self {
        // Naming every field makes a new one a compile error here.
        let ClusterState {
            nodes,
            bound_pods,
            unbound_pods,
            daemon_sets,
            deployments,
            budgets,
            namespaces,
            claims,
            volumes,
            storage_classes,
            volume_limits,
            migrations,
            priority_classes,
            storage_drivers,
            storage_capacities,
            device_slices,
            device_classes,
            device_claims,
            device_claim_templates,
            pod_groups,
            pod_templates,
            provisioning_requests,
            capacity_buffers,
        } = new;
        let mut changes = Self::default();
        changes.add(&old.nodes, nodes, Object::Node);
        changes.add(&old.unbound_pods, unbound_pods, Object::Pod);
        changes.add(&old.daemon_sets, daemon_sets, Object::DaemonSet);
        changes.add(&old.deployments, deployments, Object::Deployment);
        changes.add(&old.budgets, budgets, Object::Budget);
        changes.add(&old.namespaces, namespaces, Object::Namespace);
        changes.add(&old.claims, claims, Object::Claim);
        changes.add(&old.volumes, volumes, Object::Volume);
        changes.add(&old.storage_classes, storage_classes, Object::StorageClass);
        changes.add(&old.volume_limits, volume_limits, Object::VolumeLimits);
        changes.add(&old.migrations, migrations, |migration| Object::Migration(Box::new(migration)));
        changes.add(&old.priority_classes, priority_classes, Object::PriorityClass);
        changes.add(&old.storage_drivers, storage_drivers, Object::StorageDriver);
        changes.add(&old.storage_capacities, storage_capacities, Object::StorageCapacity);
        changes.add(&old.device_slices, device_slices, Object::DeviceSlice);
        changes.add(&old.device_classes, device_classes, Object::DeviceClass);
        changes.add(&old.device_claims, device_claims, Object::DeviceClaim);
        changes.add(&old.device_claim_templates, device_claim_templates, Object::DeviceClaimTemplate);
        changes.add(&old.pod_groups, pod_groups, Object::PodGroup);
        changes.add(&old.pod_templates, pod_templates, Object::PodTemplate);
        changes.add(&old.provisioning_requests, provisioning_requests, Object::ProvisioningRequest);
        changes.add(&old.capacity_buffers, capacity_buffers, Object::CapacityBuffer);
        let emptied = old.bound_pods.keys().filter(|node| !bound_pods.contains_key(*node));
        for node in bound_pods.keys().chain(emptied) {
            let (before, after) = (old.pods_on(node), new.pods_on(node));
            if !std::ptr::eq(before, after) {
                let by_key = |pods: &[Pod]| Arc::new(pods.iter().map(|pod| (pod.key(), pod.clone())).collect());
                changes.add(&by_key(before), &by_key(after), Object::Pod);
            }
        }
        changes
    }

    fn add<K: Ord, V: Clone + PartialEq>(
        &mut self,
        old: &Arc<BTreeMap<K, V>>,
        new: &Arc<BTreeMap<K, V>>,
        object: fn(V) -> Object,
    ) {
        if Arc::ptr_eq(old, new) {
            return;
        }
        let removed = old.iter().filter(|(key, _)| !new.contains_key(key));
        self.removed.extend(removed.map(|(_, value)| object(value.clone())));
        let put = new.iter().filter(|(key, value)| old.get(key) != Some(value));
        self.put.extend(put.map(|(_, value)| object(value.clone())));
    }
}
