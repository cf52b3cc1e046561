//! What pods ask of devices: claims, templates and extended resources.

use serde_json::{Value, json};

use super::devices::{ACCELERATOR, EFFECTS, NUMA, PARTITION, RESOURCE, TAINT_KEYS, selector};
use super::{Cluster, Dice, HOSTNAME, NODES, object};
use crate::harness::name;

/// `GPU` stands for the attributes in the driver's domain, and `MEMORY` for that capacity.
const GPU_SELECTORS: [&str; 18] = [
    "GPU.model == 'a100'",
    "GPU.model in ['h100', 'l4']",
    "GPU.model.startsWith('h') || GPU.model.matches('^l[0-9]$')",
    "GPU.model.upperAscii() != 'A100'",
    "['a100', 'l4'].exists(model, model == GPU.model)",
    "has(GPU.ecc) && GPU.ecc",
    "GPU.?ecc.orValue(true)",
    "'ecc' in GPU",
    "GPU.ecc || !has(GPU.ecc)",
    "device.attributes['example.com'].?numa.orValue(0) == 0",
    "!has(device.attributes['other.example.com'].model)",
    "GPU.firmware.isLessThan(semver('2.0.0'))",
    "GPU.firmware.compareTo(semver('2.0.0')) >= 0",
    "cel.bind(it, GPU, it.firmware.major() == 2 && it.firmware.minor() < 10)",
    "MEMORY.compareTo(quantity('40Gi')) >= 0",
    "MEMORY == quantity('40960Mi')",
    "MEMORY.sub(quantity('24G')).isGreaterThan(quantity('0'))",
    "MEMORY.asInteger() < 50000000000",
];
/// It fails on every device, and is only for a pod's first request. Otherwise the verdict would hang on the scheduler's
/// random order of pools.
const FAILING_SELECTOR: &str = "GPU.missing == 1";

/// Writes the claims of one pod.
struct Writer<'d> {
    dice: &'d mut Dice,
    shares_devices: bool,
    has_incomplete_pools: bool,
    requests_so_far: usize,
    /// The allocation may end in an error on some node.
    may_fail: bool,
}

pub fn add_claims(cluster: &mut Cluster, pod: &mut Value) {
    // Beside a claim, 1.34 wants devices even for the resources that the node lists.
    if cluster.dice.chance(12) {
        return add_extended_resource(&mut cluster.dice, pod, ACCELERATOR);
    }
    if cluster.dice.chance(8) {
        add_extended_resource(&mut cluster.dice, pod, PARTITION);
    }
    let Cluster { dice, objects, shares_devices, has_incomplete_pools, held_claims, .. } = cluster;
    let (shares_devices, has_incomplete_pools) = (*shares_devices, *has_incomplete_pools);
    let mut writer = Writer { dice, shares_devices, has_incomplete_pools, requests_so_far: 0, may_fail: false };
    let (mut entries, mut made) = (Vec::new(), Vec::new());
    for entry in (0..writer.dice.pick(&[1, 1, 1, 1, 2])).map(|at| format!("c{at}")) {
        if entries.is_empty()
            && pod["metadata"]["namespace"] == "red"
            && !held_claims.is_empty()
            && writer.dice.chance(8)
        {
            entries.push(json!({"name": entry, "resourceClaimName": writer.dice.pick(held_claims)}));
            continue;
        }
        let (claim, spec) = (format!("{}-{entry}", name(pod)), writer.claim());
        let mut metadata = json!({"namespace": pod["metadata"]["namespace"]});
        if writer.dice.chance(30) {
            // A template may have been replaced since its claim was made.
            let stated = if writer.dice.chance(20) { json!({"devices": {}}) } else { spec.clone() };
            let fields = json!({"metadata": metadata, "spec": {"spec": stated}});
            objects.push(object(RESOURCE, "ResourceClaimTemplate", &claim, fields));
            // This is the work of the resource claim controller, which would slow every cluster down.
            metadata["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Pod", "name": name(pod), "controller": true}]);
            made.push(json!({"name": entry, "resourceClaimName": claim}));
            entries.push(json!({"name": entry, "resourceClaimTemplateName": claim}));
        } else {
            entries.push(json!({"name": entry, "resourceClaimName": claim}));
        }
        objects.push(object(RESOURCE, "ResourceClaim", &claim, json!({"metadata": metadata, "spec": spec})));
    }
    pod["spec"]["resourceClaims"] = entries.into();
    if !made.is_empty() {
        pod["status"]["resourceClaimStatuses"] = made.into();
    }
    // An error on one node ends the scheduler's attempt, and leaves no verdict for the others.
    if writer.may_fail {
        pod["spec"]["nodeSelector"][HOSTNAME] = format!("n{}", writer.dice.below(NODES)).into();
    }
}

/// Init containers get none: 1.34 adds their devices to the others', where later versions reuse them.
pub fn add_extended_resource(dice: &mut Dice, pod: &mut Value, resource: &str) {
    for container in pod["spec"]["containers"].as_array_mut().unwrap() {
        container["resources"]["limits"][resource] = dice.pick(&["1", "1", "2"]).into();
    }
}

impl Writer<'_> {
    fn claim(&mut self) -> Value {
        if self.shares_devices && self.dice.chance(8) {
            return self.two_ports();
        }
        let (mut requests, mut constraints) = (Vec::new(), Vec::new());
        // The names that a constraint may cover, and whether those are all.
        let (mut coverable, mut covers_all) = (Vec::new(), true);
        for name in (0..self.dice.pick(&[1, 1, 1, 2, 2, 3])).map(|at| format!("r{at}")) {
            let has_alternatives = self.dice.chance(30);
            let count = if has_alternatives { 2 + self.dice.below(2) } else { 1 };
            let mut alternatives: Vec<_> = (0..count).map(|at| self.alternative(at)).collect();
            self.requests_so_far += 1;
            if alternatives.iter().all(is_coverable) {
                coverable.push(name.clone());
            } else {
                covers_all = false;
            }
            if has_alternatives {
                for (at, alternative) in alternatives.iter_mut().enumerate() {
                    alternative["name"] = format!("a{at}").into();
                    coverable.extend(is_coverable(alternative).then(|| format!("{name}/a{at}")));
                }
                requests.push(json!({"name": name, "firstAvailable": alternatives}));
                continue;
            }
            let mut exactly = alternatives.remove(0);
            if self.dice.chance(10) {
                exactly["adminAccess"] = true.into();
            }
            if exactly["allocationMode"] == "All" && exactly["deviceClassName"] == "gpu" && self.dice.chance(25) {
                constraints.push(json!({"requests": [name], "matchAttribute": NUMA}));
                self.may_fail = true;
            }
            requests.push(json!({"name": name, "exactly": exactly}));
        }
        if !coverable.is_empty() && self.dice.chance(45) {
            let is_for_all = covers_all && self.dice.chance(50);
            coverable.retain(|_| !is_for_all && self.dice.chance(80));
            let attribute = self.dice.pick(&[NUMA, NUMA, "gpu.example.com/model", "gpu.example.com/firmware"]);
            if covers_all || !coverable.is_empty() {
                constraints.push(json!({"requests": coverable, "matchAttribute": attribute}));
            }
        }
        json!({"devices": {"requests": requests, "constraints": constraints}})
    }

    /// 1.34 takes the values of two devices to be distinct even if they are equal, so only a serial number will do.
    fn two_ports(&mut self) -> Value {
        self.requests_so_far += 2;
        let exactly = json!({"deviceClassName": "nic", "capacity": {"requests": {"bandwidth": "2G"}}});
        let requests = ["r0", "r1"].map(|name| json!({"name": name, "exactly": exactly}));
        json!({"devices": {"requests": requests, "constraints": [{"distinctAttribute": "nic.example.com/serial"}]}})
    }

    fn alternative(&mut self, position: usize) -> Value {
        let dice = &mut *self.dice;
        let usual = if self.shares_devices { "nic" } else { "gpu" };
        let class = if dice.chance(1) { "missing" } else { dice.pick(&["gpu", "gpu", "partition", "nic", usual]) };
        let mut wanted = json!({"deviceClassName": class});
        // 1.34 confuses a later alternative for all devices with the first. Nor does it hold such a request to the
        // shares that the pod's earlier requests took.
        let is_shared = class == "nic" && self.shares_devices;
        if position == 0 && (!is_shared || self.requests_so_far == 0) && dice.chance(15) {
            wanted["allocationMode"] = "All".into();
            self.may_fail |= self.has_incomplete_pools;
        } else {
            wanted["count"] = dice.pick(&[1, 1, 1, 1, 2, 2, 3]).into();
        }
        if class != "nic" && dice.chance(45) {
            let mut texts = dice.some(2, |dice| dice.pick(&GPU_SELECTORS));
            if self.requests_so_far == 0 && dice.chance(8) {
                (texts, self.may_fail) = (vec![FAILING_SELECTOR], true);
            }
            let in_full = |text: &str| {
                let text = text.replace("GPU", "device.attributes['gpu.example.com']");
                selector(&text.replace("MEMORY", "device.capacity['gpu.example.com'].memory"))
            };
            wanted["selectors"] = texts.into_iter().map(in_full).collect();
        }
        if dice.chance(35) {
            wanted["tolerations"] = dice.some(2, toleration).into();
        }
        if is_shared && dice.chance(80) {
            wanted["capacity"]["requests"]["bandwidth"] = dice.pick(&["500M", "2G", "3G", "5G", "6G", "8G"]).into();
            if dice.chance(15) {
                wanted["capacity"]["requests"]["queues"] = dice.pick(&["1", "3"]).into();
            }
        } else if self.shares_devices && dice.chance(20) {
            wanted["capacity"]["requests"]["memory"] = dice.pick(&["24G", "40Gi"]).into();
        }
        wanted
    }
}

/// 1.34 does not give back the counters of a partition that fails a constraint. And a request for all devices that
/// fails one is an error, which the scheduler meets or misses by its random order of pools.
fn is_coverable(alternative: &Value) -> bool {
    alternative["deviceClassName"] != "partition" && alternative["allocationMode"] != "All"
}

fn toleration(dice: &mut Dice) -> Value {
    let mut toleration = match dice.below(4) {
        0 => json!({"operator": "Exists"}),
        1 | 2 => json!({"operator": "Exists", "key": dice.pick(&TAINT_KEYS)}),
        _ => json!({"key": dice.pick(&TAINT_KEYS), "value": dice.pick(&["", "yes"])}),
    };
    if dice.chance(30) {
        toleration["effect"] = dice.pick(&EFFECTS).into();
    }
    toleration
}
