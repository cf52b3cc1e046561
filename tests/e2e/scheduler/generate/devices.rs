//! DeviceClasses, ResourceSlices, and the claims that hold devices already.
//!
//! The allocator of Kubernetes 1.34 has defects that ebbtide does not copy. Each place here and in `claims.rs` that
//! keeps clear of one says which.

use serde_json::{Value, json};

use super::{Cluster, Dice, NODES, ZONE, ZONES, object};

pub const RESOURCE: &str = "resource.k8s.io/v1";
pub const GPU_DRIVER: &str = "gpu.example.com";
pub const NIC_DRIVER: &str = "nic.example.com";
/// The class `gpu` serves this resource, except on the nodes that list it.
pub const ACCELERATOR: &str = "example.com/accelerator";
/// The class `partition` serves this resource.
pub const PARTITION: &str = "example.com/partition";
pub const NUMA: &str = "example.com/numa";
pub const TAINT_KEYS: [&str; 2] = ["hot", "example.com/reserved"];
pub const EFFECTS: [&str; 2] = ["NoSchedule", "NoExecute"];
/// The most devices of one class that a node can reach.
const MOST_OF_A_CLASS: usize = 6;

pub fn add_shared(cluster: &mut Cluster) {
    for (name, driver, resource) in
        [("gpu", GPU_DRIVER, Some(ACCELERATOR)), ("partition", GPU_DRIVER, Some(PARTITION)), ("nic", NIC_DRIVER, None)]
    {
        let mut expressions =
            vec![format!("device.driver == '{driver}'"), format!("device.attributes[device.driver].class == '{name}'")];
        if name == "nic" && cluster.shares_devices {
            expressions.push("device.allowMultipleAllocations".into());
        }
        let selectors: Value = expressions.iter().map(|text| selector(text)).collect();
        let spec = json!({"selectors": selectors, "extendedResourceName": resource});
        cluster.objects.push(object(RESOURCE, "DeviceClass", name, json!({"spec": spec})));
    }
    if cluster.dice.chance(50) {
        add_fabric(cluster);
    }
}

pub fn selector(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}

/// Two GPUs that are on no one node.
fn add_fabric(cluster: &mut Cluster) {
    let reach = |dice: &mut Dice| match dice.below(4) {
        0 => ("allNodes", json!(true)),
        1 => ("nodeName", json!(format!("n{}", dice.below(NODES)))),
        _ => ("nodeSelector", nodes_with("matchExpressions", ZONE, dice.pick(&ZONES))),
    };
    let dice = &mut cluster.dice;
    let mut spec = json!({"devices": [gpu(dice, 0), gpu(dice, 1)]});
    if dice.chance(50) {
        spec["perDeviceNodeSelection"] = true.into();
        for at in 0..2 {
            let (field, value) = reach(dice);
            spec["devices"][at][field] = value;
        }
    } else {
        let (field, value) = reach(dice);
        spec[field] = value;
    }
    if dice.chance(40) {
        let nodes = dice.pick(&[Value::Null, nodes_with("matchExpressions", ZONE, "a")]);
        hold(cluster, (GPU_DRIVER, "fabric"), &spec["devices"][0], nodes);
    }
    add_slice(cluster, (GPU_DRIVER, "fabric"), "fabric", (1, 1), spec);
}

fn nodes_with(list: &str, key: &str, value: &str) -> Value {
    json!({"nodeSelectorTerms": [{list: [{"key": key, "operator": "In", "values": [value]}]}]})
}

pub fn add_to_node(cluster: &mut Cluster, node: &str) {
    let here = nodes_with("matchFields", "metadata.name", node);
    let mut specs = Vec::new();
    if cluster.dice.chance(85) {
        let mut devices: Vec<_> =
            (0..cluster.dice.pick(&[1, 2, 3, 4, 4])).map(|at| gpu(&mut cluster.dice, at)).collect();
        for device in &devices {
            if cluster.dice.chance(15) {
                hold(cluster, (GPU_DRIVER, node), device, here.clone());
            }
        }
        if devices.len() > 1 && cluster.dice.chance(20) {
            specs.push(json!({"devices": devices.split_off(1)}));
        }
        specs.push(json!({"devices": devices}));
    }
    if cluster.dice.chance(60) {
        let sets: Vec<_> = (0..=cluster.dice.below(2)).map(|at| partitioned_gpu(&mut cluster.dice, at)).collect();
        for (_, partitions) in &sets {
            if cluster.dice.chance(45) {
                let held = cluster.dice.pick(partitions);
                hold(cluster, (GPU_DRIVER, node), &held, here.clone());
            }
        }
        let (counters, partitions): (Vec<_>, Vec<_>) = sets.into_iter().unzip();
        specs.push(json!({"sharedCounters": counters, "devices": partitions.concat()}));
    }
    if !specs.is_empty() && cluster.dice.chance(12) {
        let stale = json!({"nodeName": node, "devices": [gpu(&mut cluster.dice, 0), gpu(&mut cluster.dice, 9)]});
        add_slice(cluster, (GPU_DRIVER, node), &format!("{node}-stale"), (1, 1), stale);
    }
    let is_incomplete = cluster.has_incomplete_pools && cluster.dice.chance(30);
    let announced = if is_incomplete { cluster.dice.pick(&[1, specs.len() + 1]) } else { specs.len() };
    for (at, mut spec) in specs.into_iter().enumerate() {
        spec["nodeName"] = node.into();
        add_slice(cluster, (GPU_DRIVER, node), &format!("{node}-gpus-{at}"), (2, announced), spec);
    }
    if cluster.dice.chance(75) {
        let devices: Vec<_> = (0..=cluster.dice.below(2)).map(|at| nic(cluster, at)).collect();
        for device in &devices {
            for _ in 0..cluster.dice.pick(if cluster.shares_devices { &[0, 1, 1, 2] } else { &[0, 0, 0, 1] }) {
                hold(cluster, (NIC_DRIVER, node), device, here.clone());
            }
        }
        let spec = json!({"nodeName": node, "devices": devices});
        add_slice(cluster, (NIC_DRIVER, node), &format!("{node}-nics"), (1, 1), spec);
    }
}

fn add_slice(
    cluster: &mut Cluster,
    (driver, pool): (&str, &str),
    name: &str,
    (generation, slices): (u32, usize),
    mut spec: Value,
) {
    // With shared capacity, 1.34 checks a request's nth pick against the slice's nth device as well, and crashes if
    // there is none. So each slice starts with devices that pass any such check, and that no class selects.
    if cluster.shares_devices {
        let node = spec["perDeviceNodeSelection"].as_bool().map(|_| "none");
        let capacity = json!({"memory": {"value": "1T"}, "bandwidth": {"value": "1T"}, "queues": {"value": "1k"}});
        let spare = |at| {
            let (name, attributes) = (format!("spare-{name}-{at}"), json!({"class": {"string": "spare"}}));
            json!({"name": name, "nodeName": node, "attributes": attributes, "capacity": capacity})
        };
        let devices = spec["devices"].as_array().unwrap().clone();
        spec["devices"] = (0..MOST_OF_A_CLASS).map(spare).chain(devices).collect();
    }
    spec["driver"] = driver.into();
    spec["pool"] = json!({"name": pool, "generation": generation, "resourceSliceCount": slices});
    cluster.objects.push(object(RESOURCE, "ResourceSlice", name, json!({"spec": spec})));
}

fn device(dice: &mut Dice, class: &str, name: &str) -> Value {
    let mut attributes = json!({"class": {"string": class}, "serial": {"string": name}});
    if dice.chance(90) {
        attributes[NUMA] =
            dice.pick(&[json!({"int": 0}), json!({"int": 0}), json!({"int": 1}), json!({"string": "0"})]);
    }
    json!({"name": name, "attributes": attributes})
}

fn gpu_of_class(dice: &mut Dice, class: &str, name: &str, memory: &str) -> Value {
    let mut gpu = device(dice, class, name);
    let attributes = &mut gpu["attributes"];
    attributes[dice.pick(&["model", "gpu.example.com/model"])] = json!({"string": dice.pick(&["a100", "h100", "l4"])});
    attributes["firmware"] = json!({"version": dice.pick(&["1.9.0", "2.0.0-rc.1", "2.0.0", "2.0.0+7", "2.10.0"])});
    if dice.chance(70) {
        attributes["ecc"] = json!({"bool": dice.chance(70)});
    }
    gpu["capacity"] = json!({"memory": {"value": memory}});
    gpu
}

fn gpu(dice: &mut Dice, at: usize) -> Value {
    let memory = dice.pick(&["24G", "40Gi", "80Gi"]);
    let gpu = gpu_of_class(dice, "gpu", &format!("gpu-{at}"), memory);
    at_times_tainted(dice, gpu)
}

fn at_times_tainted(dice: &mut Dice, mut device: Value) -> Value {
    if dice.chance(15) {
        let taint = |dice: &mut Dice| {
            let (key, value) = (dice.pick(&TAINT_KEYS), dice.pick(&["", "yes"]));
            json!({"key": key, "value": value, "effect": dice.pick(&EFFECTS)})
        };
        device["taints"] = dice.some(2, taint).into();
    }
    device
}

/// A counter set, and the partitions that draw on it. They have no taints, since 1.34 does not give back the counters
/// of a device that it passes over for a taint or a constraint.
fn partitioned_gpu(dice: &mut Dice, number: usize) -> (Value, Vec<Value>) {
    let set = format!("card-{number}");
    let counters = |memory: &str, engines: &str| json!({"memory": {"value": memory}, "engines": {"value": engines}});
    let partition = |at| {
        let memory = dice.pick(&["20Gi", "20Gi", "40Gi", "80Gi"]);
        let mut partition = gpu_of_class(dice, "partition", &format!("{set}-{at}"), memory);
        let consumed = counters(memory, dice.pick(&["1", "3", "4"]));
        partition["consumesCounters"] = json!([{"counterSet": set, "counters": consumed}]);
        partition
    };
    let partitions = (0..3).map(partition).collect();
    (json!({"name": set, "counters": counters("80Gi", "7")}), partitions)
}

fn nic(cluster: &mut Cluster, at: usize) -> Value {
    let dice = &mut cluster.dice;
    let mut nic = device(dice, "nic", &format!("nic-{at}"));
    if cluster.shares_devices {
        let policy = dice.pick(&[
            Value::Null,
            json!({"default": "2G", "validValues": ["2G", "5G"]}),
            json!({"default": "4G", "validRange": {"min": "2G"}}),
            json!({"default": "1G", "validRange": {"min": "1G", "max": "7G", "step": "2G"}}),
        ]);
        nic["allowMultipleAllocations"] = true.into();
        nic["capacity"]["bandwidth"] = json!({"value": "10G", "requestPolicy": policy});
        if dice.chance(25) {
            nic["capacity"]["queues"] = json!({"value": "4"});
        }
    }
    at_times_tainted(dice, nic)
}

/// Adds a claim that has the device, or a share of it. It is reserved for no pod but a machine, so nothing frees it.
fn hold(cluster: &mut Cluster, (driver, pool): (&str, &str), device: &Value, nodes: Value) {
    let (dice, name) = (&mut cluster.dice, format!("held-{}", cluster.held_claims.len()));
    let is_for_admin = dice.chance(12).then_some(true);
    let mut result = json!({
        "request": "r0", "driver": driver, "pool": pool, "device": device["name"], "adminAccess": is_for_admin,
    });
    if device["allowMultipleAllocations"] == true {
        result["shareID"] = format!("00000000-0000-4000-8000-{:012}", cluster.held_claims.len()).into();
        result["consumedCapacity"]["bandwidth"] = dice.pick(&["2G", "5G"]).into();
        if device["capacity"]["queues"].is_object() {
            result["consumedCapacity"]["queues"] = "1".into();
        }
    }
    let exactly = json!({"deviceClassName": device["attributes"]["class"]["string"], "adminAccess": is_for_admin});
    let fields = json!({
        "metadata": {"namespace": "red"},
        "spec": {"devices": {"requests": [{"name": "r0", "exactly": exactly}]}},
        "status": {
            "allocation": {"devices": {"results": [result]}, "nodeSelector": nodes},
            "reservedFor": [{"apiGroup": "example.com", "resource": "machines", "name": name, "uid": name}],
        },
    });
    cluster.objects.push(object(RESOURCE, "ResourceClaim", &name, fields));
    cluster.held_claims.push(name);
}
