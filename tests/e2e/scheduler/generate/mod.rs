//! Seeded clusters that use every hard rule. Each vocabulary is small, so that rules meet often.

mod capacity;
mod claims;
mod devices;
mod placement;
mod sizes;
mod storage;

use serde_json::{Value, json};

use super::dice::Dice;
use storage::Sources;

const NODES: usize = 12;
const WAITING_PODS: usize = 80;
/// Further waiting pods, which ask for little but devices or new volumes, so that those decide.
const HARDWARE_PODS: usize = 32;
const HOSTNAME: &str = "kubernetes.io/hostname";
const ADMIN_ACCESS: &str = "resource.kubernetes.io/admin-access";
const ZONE: &str = "topology.kubernetes.io/zone";
const ZONES: [&str; 3] = ["a", "b", "c"];
const NAMESPACES: [&str; 4] = ["red", "red", "red", "blue"];
const APPS: [&str; 4] = ["web", "db", "cache", "batch"];
const TAINT_KEYS: [&str; 2] = ["spot", "dedicated"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

struct Cluster {
    dice: Dice,
    objects: Vec<Value>,
    /// Fillers give up only their resources in our model, so they have a namespace that no rule looks into.
    has_fillers: bool,
    /// The scheduler has another allocator for clusters with shared devices, so only some have them.
    shares_devices: bool,
    has_incomplete_pools: bool,
    /// The names of the allocated ResourceClaims.
    held_claims: Vec<String>,
}

/// Nodes are named `n0`, their pods `n0-0`, and waiting pods `w0`.
pub fn cluster(seed: u64) -> Vec<Value> {
    let mut cluster = Cluster {
        dice: Dice::new(seed),
        objects: lasting_objects(),
        has_fillers: seed % 2 == 1,
        shares_devices: seed % 4 >= 2,
        has_incomplete_pools: seed % 5 == 4,
        held_claims: Vec::new(),
    };
    storage::add_shared(&mut cluster);
    capacity::add_shared(&mut cluster);
    devices::add_shared(&mut cluster);
    for node in (0..NODES).map(|at| format!("n{at}")) {
        cluster.add_node(&node);
        for at in 0..cluster.dice.below(5) {
            cluster.add_resident(&node, &format!("{node}-{at}"));
        }
    }
    for at in 0..WAITING_PODS {
        let mut pod = cluster.pod(&format!("w{at}"), false);
        if cluster.dice.chance(25) {
            pod["spec"]["priorityClassName"] = cluster.dice.pick(&["patient", "filler"]).into();
        }
        cluster.objects.push(pod);
    }
    for at in WAITING_PODS..WAITING_PODS + HARDWARE_PODS {
        cluster.add_hardware_pod(&format!("w{at}"));
    }
    cluster.objects
}

fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"]["name"] = name.into();
    fields
}

fn lasting_objects() -> Vec<Value> {
    let namespace = |name, labels| object("v1", "Namespace", name, json!({"metadata": {"labels": labels}}));
    let priority = |name, fields| object("scheduling.k8s.io/v1", "PriorityClass", name, fields);
    let overhead = json!({"handler": "vm", "overhead": {"podFixed": {"cpu": "500m", "memory": "1Gi"}}});
    vec![
        namespace("red", json!({"team": "one", ADMIN_ACCESS: "true"})),
        namespace("blue", json!({"team": "two", ADMIN_ACCESS: "true"})),
        namespace("fillers", json!({})),
        priority("filler", json!({"value": -20})),
        priority("patient", json!({"value": 0, "preemptionPolicy": "Never"})),
        object("node.k8s.io/v1", "RuntimeClass", "sandboxed", overhead),
    ]
}

impl Cluster {
    fn add_node(&mut self, name: &str) {
        let dice = &mut self.dice;
        let mut labels = json!({HOSTNAME: name});
        for (key, percent, values) in
            [(ZONE, 90, &ZONES[..]), ("rack", 85, &["1", "2", "10", "x"]), ("disk", 70, &["ssd", "ssd", ""])]
        {
            if dice.chance(percent) {
                labels[key] = dice.pick(values).into();
            }
        }
        let mut taints = Vec::new();
        for key in TAINT_KEYS {
            if dice.chance(12) {
                taints.push(json!({"key": key, "value": dice.pick(&["", "yes"]), "effect": dice.pick(&EFFECTS)}));
            }
        }
        let mut allocatable = sizes::allocatable(dice);
        // Never as zero: 1.34 then refuses the node, where later versions turn to the class.
        if dice.chance(25) {
            allocatable[devices::ACCELERATOR] = dice.pick(&["1", "2"]).into();
        }
        let fields = json!({
            "metadata": {"labels": labels},
            "spec": {"taints": taints, "unschedulable": dice.chance(6)},
            "status": {"allocatable": allocatable, "capacity": allocatable},
        });
        self.objects.push(object("v1", "Node", name, fields));
        storage::add_limits(self, name);
        capacity::add_to_node(self, name);
        devices::add_to_node(self, name);
    }

    fn add_hardware_pod(&mut self, name: &str) {
        let spec =
            json!({"containers": [sizes::container("main", json!({}))], "tolerations": [{"operator": "Exists"}]});
        let mut pod = object("v1", "Pod", name, json!({"metadata": {"namespace": "red"}, "spec": spec}));
        if self.dice.chance(80) {
            claims::add_claims(self, &mut pod);
        } else {
            storage::add_volumes(self, &mut pod, Sources::Unbound);
        }
        self.objects.push(pod);
    }

    fn add_resident(&mut self, node: &str, name: &str) {
        let mut pod = self.pod(name, true);
        let dice = &mut self.dice;
        if self.has_fillers && dice.chance(25) {
            let requests = json!({"cpu": dice.pick(&["2", "6"]), "memory": "4Gi"});
            pod["metadata"] = json!({"name": name, "namespace": "fillers"});
            pod["spec"] = json!({"priorityClassName": "filler", "containers": [sizes::container("main", requests)]});
        }
        pod["spec"]["nodeName"] = node.into();
        match dice.below(12) {
            0 => pod["status"] = json!({"phase": dice.pick(&["Succeeded", "Failed"])}),
            1 => pod["metadata"]["deletionTimestamp"] = "2026-06-01T12:00:00Z".into(),
            2..=4 => pod["status"] = sizes::resizing(dice, &pod["spec"]),
            _ => {}
        }
        self.objects.push(pod);
    }

    fn pod(&mut self, name: &str, is_resident: bool) -> Value {
        let dice = &mut self.dice;
        let mut labels = json!({"app": dice.pick(&APPS)});
        for (key, values) in [("tier", ["front", "back"]), ("revision", ["1", "2"])] {
            if dice.chance(65) {
                labels[key] = dice.pick(&values).into();
            }
        }
        let metadata = json!({"namespace": dice.pick(&NAMESPACES), "labels": labels});
        let mut pod = object("v1", "Pod", name, json!({"metadata": metadata, "spec": sizes::spec(dice)}));
        placement::add_host_ports(dice, &mut pod["spec"]);
        if dice.chance(if is_resident { 10 } else { 15 }) {
            pod["spec"]["affinity"]["podAntiAffinity"] = placement::pod_terms(dice, self.has_fillers);
        }
        if !is_resident {
            placement::add_constraints(dice, &mut pod["spec"], self.has_fillers);
        }
        if dice.chance(if is_resident { 45 } else { 25 }) {
            storage::add_volumes(self, &mut pod, if is_resident { Sources::OfResident } else { Sources::Any });
        }
        if is_resident && self.dice.chance(15) {
            claims::add_extended_resource(&mut self.dice, &mut pod, devices::ACCELERATOR);
        } else if !is_resident && self.dice.chance(5) {
            claims::add_claims(self, &mut pod);
        }
        pod
    }
}
