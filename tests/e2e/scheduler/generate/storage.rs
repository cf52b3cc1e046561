//! Classes, volumes, claims and attach limits.

use serde_json::{Value, json};

use super::{Cluster, ZONE, ZONES, capacity, object, placement};
use crate::harness::name;

pub const STORAGE: &str = "storage.k8s.io/v1";
pub const DRIVERS: [&str; 2] = ["ebs.csi.aws.com", "disk.example.com"];
pub const LOCAL_DRIVER: &str = "lvm.example.com";
const IN_TREE: &str = "kubernetes.io/aws-ebs";
/// In each namespace, for any pod to use. The first is `ReadWriteOncePod`.
const SHARED_CLAIMS: [&str; 3] = ["sole", "shared-0", "shared-1"];

/// What a pod's volumes may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Sources {
    Any,
    OfResident,
    /// Claims whose volumes have yet to be made.
    Unbound,
}

pub fn add_shared(cluster: &mut Cluster) {
    let in_zone = |zone: &str| json!({"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]});
    for (name, provisioner, mode, topologies) in [
        ("anywhere", DRIVERS[1], "WaitForFirstConsumer", vec![]),
        ("two-zones", DRIVERS[0], "WaitForFirstConsumer", vec![in_zone("a"), in_zone("c")]),
        ("in-tree", IN_TREE, "WaitForFirstConsumer", vec![]),
        ("zonal", LOCAL_DRIVER, "WaitForFirstConsumer", vec![]),
        ("local", LOCAL_DRIVER, "WaitForFirstConsumer", vec![]),
        ("by-hand", "kubernetes.io/no-provisioner", "WaitForFirstConsumer", vec![]),
        ("at-once", DRIVERS[1], "Immediate", vec![]),
    ] {
        let fields = json!({"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies});
        cluster.objects.push(object(STORAGE, "StorageClass", name, fields));
    }
    for namespace in ["red", "blue"] {
        for name in SHARED_CLAIMS {
            let mut claim = claim(namespace, name);
            if name == SHARED_CLAIMS[0] {
                claim["spec"]["accessModes"] = json!(["ReadWriteOncePod"]);
            }
            bind(cluster, &mut claim);
            cluster.objects.push(claim);
        }
    }
}

pub fn add_limits(cluster: &mut Cluster, node: &str) {
    let dice = &mut cluster.dice;
    let drivers = DRIVERS.map(|name| {
        let allocatable = dice.chance(80).then(|| json!({"count": dice.pick(&[1, 1, 2, 3])}));
        json!({"name": name, "nodeID": node, "allocatable": allocatable})
    });
    // Every kubelet says so.
    let metadata = json!({"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": IN_TREE}});
    if dice.chance(85) {
        let fields = json!({"metadata": metadata, "spec": {"drivers": drivers}});
        cluster.objects.push(object(STORAGE, "CSINode", node, fields));
    }
}

fn claim(namespace: &str, name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, json!({"metadata": {"namespace": namespace}, "spec": spec}))
}

fn bind(cluster: &mut Cluster, claim: &mut Value) {
    let dice = &mut cluster.dice;
    let namespace = claim["metadata"]["namespace"].as_str().unwrap();
    let id = format!("vol-{namespace}-{}", name(claim));
    let mut volume = json!({"spec": {
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": namespace, "name": name(claim)},
    }});
    if dice.chance(20) {
        let handle: String = id.bytes().map(|byte| format!("{byte:x}")).collect();
        volume["spec"]["awsElasticBlockStore"] = json!({"volumeID": format!("vol-{handle}")});
    } else {
        volume["spec"]["csi"] = json!({"driver": dice.pick(&DRIVERS), "volumeHandle": id});
        if dice.chance(40) {
            volume["spec"]["nodeAffinity"]["required"] = placement::node_selector(dice);
        } else if dice.chance(40) {
            let key = dice.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
            volume["metadata"]["labels"][key] = dice.some(3, |dice| dice.pick(&ZONES)).join("__").into();
        }
    }
    cluster.objects.push(object("v1", "PersistentVolume", &id, volume));
    claim["spec"]["volumeName"] = id.into();
    claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
}

pub fn add_volumes(cluster: &mut Cluster, pod: &mut Value, sources: Sources) {
    let volumes = (0..=cluster.dice.below(2)).map(|at| {
        let mut volume = volume(cluster, pod, at, sources);
        volume["name"] = format!("v{at}").into();
        volume
    });
    pod["spec"]["volumes"] = volumes.collect();
}

fn volume(cluster: &mut Cluster, pod: &Value, at: usize, sources: Sources) -> Value {
    let claim_name = format!("{}-v{at}", name(pod));
    let mut claim = claim(pod["metadata"]["namespace"].as_str().unwrap(), &claim_name);
    let mut source = json!({"persistentVolumeClaim": {"claimName": claim_name}});
    claim["spec"]["resources"]["requests"]["storage"] = cluster.dice.pick(&capacity::SIZES).into();
    // Unlike the scheduler, we count the new volumes of placed pods. So a resident has none where capacity is reported.
    let classes = ["anywhere", "in-tree", "two-zones", "zonal", "local", "local"];
    let class = cluster.dice.pick(&classes[..if sources == Sources::OfResident { 2 } else { classes.len() }]);
    let source_number = match sources {
        Sources::Any => cluster.dice.below(20),
        Sources::OfResident => cluster.dice.below(16),
        Sources::Unbound => 12 + cluster.dice.below(5),
    };
    match source_number {
        0..=5 => return json!({"persistentVolumeClaim": {"claimName": cluster.dice.pick(&SHARED_CLAIMS)}}),
        6 => return json!({"awsElasticBlockStore": {"volumeID": format!("vol-{:x}", cluster.dice.below(1 << 30))}}),
        7..=11 => bind(cluster, &mut claim),
        12..=14 => claim["spec"]["storageClassName"] = class.into(),
        15 => {
            claim["spec"]["storageClassName"] = class.into();
            claim["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Pod", "name": name(pod), "controller": true}]);
            source = json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}});
        }
        16 => {
            claim["spec"]["storageClassName"] = class.into();
            claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/selected-node": "n1"});
        }
        17 => claim["spec"]["storageClassName"] = cluster.dice.pick(&["by-hand", "at-once", "missing"]).into(),
        18 => {
            bind(cluster, &mut claim);
            claim["metadata"]["deletionTimestamp"] = "2026-06-01T12:00:00Z".into();
        }
        _ => return source,
    }
    cluster.objects.push(claim);
    source
}
