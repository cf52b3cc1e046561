//! Resources, in every place where a pod or a node can state them.

use serde_json::{Value, json};

use super::Dice;

const GPU: &str = "example.com/gpu";
const HUGE_PAGES: &str = "hugepages-2Mi";

pub fn allocatable(dice: &mut Dice) -> Value {
    json!({
        "cpu": dice.pick(&["4", "6", "7500m", "8"]),
        "memory": dice.pick(&["8Gi", "12G", "16Gi"]),
        "pods": dice.pick(&["3", "5", "110", "110", "110"]),
        "ephemeral-storage": dice.pick(&["10Gi", "20Gi"]),
        GPU: dice.pick(&["0", "1", "2"]),
        HUGE_PAGES: dice.pick(&["0", "1Gi"]),
    })
}

fn requests(dice: &mut Dice) -> Value {
    let mut requests = json!({});
    for (resource, percent, amounts) in [
        ("cpu", 80, &["0", "250m", "250m", "500m", "0.5", "1", "1500m", "250001u"][..]),
        ("memory", 70, &["256Mi", "512Mi", "1Gi", "1e9", "2Gi", "1000000000m"]),
        ("ephemeral-storage", 10, &["5Gi", "10Gi"]),
    ] {
        if dice.chance(percent) {
            requests[resource] = dice.pick(amounts).into();
        }
    }
    requests
}

pub fn container(name: &str, requests: Value) -> Value {
    json!({"name": name, "image": "example.com/app", "resources": {"requests": requests}})
}

fn any_container(dice: &mut Dice, name: &str) -> Value {
    let mut container = container(name, requests(dice));
    if dice.chance(10) {
        container["resources"] = json!({"limits": requests(dice)});
    } else if dice.chance(8) {
        let (resource, amount) = dice.pick(&[(GPU, "1"), (HUGE_PAGES, "512Mi")]);
        container["resources"] = json!({"limits": {"cpu": "250m", resource: amount}});
    }
    container
}

pub fn spec(dice: &mut Dice) -> Value {
    let mut spec = json!({"containers": [any_container(dice, "main")]});
    if dice.chance(12) {
        // The pod's own figures must cover its containers'.
        let (cpu, memory) = (json!({"cpu": dice.pick(&["1", "3"])}), json!({"memory": "4Gi"}));
        spec["containers"][0] = container("main", dice.pick(&[json!({}), json!({"cpu": "500m", "memory": "1Gi"})]));
        spec["resources"][dice.pick(&["requests", "limits"])] = dice.pick(&[cpu, memory]);
    } else {
        if dice.chance(35) {
            spec["containers"].as_array_mut().unwrap().push(any_container(dice, "second"));
        }
        let init = (0..dice.pick(&[0, 0, 0, 1, 2, 3])).map(|at| {
            let mut container = any_container(dice, &format!("init-{at}"));
            if dice.chance(50) {
                container["restartPolicy"] = "Always".into();
            }
            container
        });
        spec["initContainers"] = init.collect();
    }
    if dice.chance(10) {
        spec["runtimeClassName"] = "sandboxed".into();
    }
    spec
}

/// The status of a pod whose containers do not yet have what its spec asks for.
pub fn resizing(dice: &mut Dice, spec: &Value) -> Value {
    let mut status = json!({"phase": "Running"});
    for (containers, statuses) in [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")] {
        let report = |container: &Value| {
            let stated = &container["resources"];
            let mut actual = if stated["requests"].is_null() { &stated["limits"] } else { &stated["requests"] }.clone();
            let wanted = actual.clone();
            if containers == "containers" || container["restartPolicy"] == "Always" {
                actual["cpu"] = dice.pick(&["100m", "1", "2"]).into();
            }
            json!({
                "name": container["name"], "image": "example.com/app", "imageID": "", "ready": true, "restartCount": 0,
                "resources": {"requests": actual}, "allocatedResources": dice.pick(&[&actual, &wanted]),
            })
        };
        status[statuses] = spec[containers].as_array().into_iter().flatten().map(report).collect();
    }
    if dice.chance(60) {
        let reason = dice.pick(&["Infeasible", "Deferred"]);
        status["conditions"] = json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
    }
    status
}
