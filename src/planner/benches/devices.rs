//! Gives each node of a seeded cluster 8 GPUs, and some of its pods a claim for one.

use std::collections::HashMap;
use std::sync::Arc;

use ebbtide_model::snapshot::{ClusterState, Object, Snapshot};
use ebbtide_model::{
    AllocatedDevice, Allocation, Attribute, Device, DeviceAlternative, DeviceClaim, DeviceClaimRef,
    DeviceClaimTemplate, DeviceClass, DevicePool, DeviceReach, DeviceRequest, DeviceRequests, ObjectKey, Pod, PodSpec,
    SharedSpec,
};

use super::clusters::Situation;

const DRIVER: &str = "gpu.example.com";
const GPUS: u32 = 8;

/// All GPUs are taken, or half of them if the nodes are half empty. A third of the pending workloads want one too.
pub fn with_devices(snapshot: &Snapshot, situation: Situation) -> Snapshot {
    let mut cluster = ClusterState::clone(&snapshot.cluster);
    let selectors = vec![format!("device.driver == '{DRIVER}'").into()];
    cluster.upsert(Object::DeviceClass(DeviceClass { name: DRIVER.into(), selectors, ..DeviceClass::default() }));
    let selectors = vec![format!("device.attributes['{DRIVER}'].model == 'large'").into()];
    let one =
        DeviceAlternative { name: "gpu".into(), class: DRIVER.into(), selectors, count: Some(1), ..Default::default() };
    let requests = vec![DeviceRequest { name: "gpu".into(), alternatives: vec![one] }];
    let wanted = Arc::new(DeviceRequests { requests, ..DeviceRequests::default() });
    let mut specs = HashMap::new();
    let mut claim_one = |cluster: &mut ClusterState, pod: &Pod| {
        let key = ObjectKey::new(pod.spec.namespace.clone(), "gpu");
        cluster.upsert(Object::DeviceClaimTemplate(DeviceClaimTemplate { key, wanted: wanted.clone() }));
        let claiming =
            || PodSpec { device_claims: vec![DeviceClaimRef::Template("gpu".into())], ..PodSpec::clone(&pod.spec) };
        let spec: &SharedSpec = specs.entry(pod.spec.id()).or_insert_with(|| claiming().into());
        cluster.upsert(Object::Pod(Pod { spec: spec.clone(), ..pod.clone() }));
    };
    let taken = if matches!(situation, Situation::HalfEmpty) { GPUS / 2 } else { GPUS };
    for node in snapshot.cluster.nodes.keys() {
        let attributes = [("model", "large".into()), ("uuid", node.clone())];
        let attributes = attributes.map(|(name, value)| (name.into(), Attribute::String(value))).into();
        let devices = vec![(GPUS, Arc::new(Device { attributes, ..Device::default() }))];
        let slice = DevicePool { driver: DRIVER.into(), devices, ..DevicePool::default() }.slice_of(node, 0);
        let pods = snapshot.cluster.pods_on(node).iter().filter(|pod| pod.must_leave());
        for (pod, listed) in pods.zip(&slice.devices).take(taken as usize) {
            claim_one(&mut cluster, pod);
            let held = AllocatedDevice {
                driver: DRIVER.into(),
                pool: slice.pool.clone(),
                device: listed.name.clone(),
                share: None,
            };
            let allocation = Some(Allocation { devices: vec![held], reach: DeviceReach::Node(node.clone()) });
            let (key, wanted, users) = (pod.key(), wanted.clone(), vec![pod.uid.clone()]);
            cluster.upsert(Object::DeviceClaim(Arc::new(DeviceClaim {
                key,
                wanted,
                allocation,
                users,
                ..Default::default()
            })));
        }
        cluster.upsert(Object::DeviceSlice(Arc::new(slice)));
    }
    let workloads = Vec::from_iter(snapshot.cluster.unbound_pods.values());
    for replicas in workloads.chunk_by(|a, b| a.spec.id() == b.spec.id()).step_by(3) {
        replicas.iter().for_each(|pod| claim_one(&mut cluster, pod));
    }
    Snapshot { cluster: Arc::new(cluster), ..Snapshot::default() }
}
