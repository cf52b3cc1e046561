//! CSIDrivers, and the room that they report for new volumes.

use serde_json::{Value, json};

use super::storage::{DRIVERS, LOCAL_DRIVER, STORAGE};
use super::{Cluster, HOSTNAME, ZONE, ZONES, object};

pub const SIZES: [&str; 4] = ["1Gi", "10G", "10Gi", "50Gi"];

pub fn add_shared(cluster: &mut Cluster) {
    for (driver, reports) in [(DRIVERS[0], true), (DRIVERS[1], false), (LOCAL_DRIVER, true)] {
        cluster.objects.push(object(STORAGE, "CSIDriver", driver, json!({"spec": {"storageCapacity": reports}})));
    }
    for zone in ZONES {
        add(cluster, "zonal", json!({"matchLabels": {ZONE: zone}}));
    }
    // These count only if a driver with the name of the class's provisioner reports its capacity.
    for class in ["anywhere", "in-tree", "two-zones"] {
        add(cluster, class, json!({}));
    }
    let nodes = cluster.dice.pick(&[
        Value::Null,
        json!({}),
        json!({"matchLabels": {"disk": ""}}),
        json!({"matchLabels": {"disk": "ssd", ZONE: "a"}}),
        json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1", "2"]}]}),
        json!({"matchExpressions": [{"key": "rack", "operator": "NotIn", "values": ["1"]}]}),
    ]);
    add(cluster, "local", nodes);
}

pub fn add_to_node(cluster: &mut Cluster, node: &str) {
    for _ in 0..cluster.dice.pick(&[0, 1, 1, 1, 2]) {
        add(cluster, "local", json!({"matchLabels": {HOSTNAME: node}}));
    }
}

fn add(cluster: &mut Cluster, class: &str, nodes: Value) {
    let mut fields = json!({"metadata": {"namespace": "blue"}, "storageClassName": class, "nodeTopology": nodes});
    for (field, percent) in [("capacity", 90), ("maximumVolumeSize", 30)] {
        if cluster.dice.chance(percent) {
            fields[field] = cluster.dice.pick(&["0", "10G", "10Gi", "20Gi", "1Ti"]).into();
        }
    }
    let name = format!("capacity-{}", cluster.objects.len());
    cluster.objects.push(object(STORAGE, "CSIStorageCapacity", &name, fields));
}
