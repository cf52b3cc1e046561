//! A config and a saved cluster, stated as their differences from the plainest ones.
//!
//! The pool `p` has the group `g`, whose nodes have 4 cores and cost 1. Each `patch` is YAML, with or without braces.

use std::path::Path;
use std::sync::Arc;

use ebbtide_formats::config::parse_config;
use ebbtide_formats::dump;
use ebbtide_model::Time;
use ebbtide_model::config::Config;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_planner::savings::{Question, Savings, savings};
use ebbtide_planner::{Input, Memory, Plan, Purpose};
use serde_json::{Value, json};

pub const NOW: &str = "2026-06-01T12:00:00Z";
const LONG_AGO: &str = "2026-06-01T06:00:00Z";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone)]
pub struct Case {
    pub config: Value,
    pub objects: Vec<Value>,
}

fn patched(mut base: Value, patch: &str) -> Value {
    let text = if patch.starts_with('{') { patch.to_owned() } else { format!("{{{patch}}}") };
    merge(&mut base, serde_yaml::from_str(&text).unwrap_or_else(|error| panic!("{patch}: {error}")));
    base
}

/// As a JSON merge patch, but lists are merged item by item.
fn merge(base: &mut Value, patch: Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
            base.retain(|_, value| !value.is_null());
        }
        (Value::Array(base), Value::Array(patch)) => {
            base.resize(base.len().max(patch.len()), Value::Null);
            base.iter_mut().zip(patch).for_each(|(base, patch)| merge(base, patch));
        }
        (base, patch) => *base = patch,
    }
}

fn plain_group() -> Value {
    json!({"name": "g", "price": 1, "node": {"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}}})
}

/// Its app and its owner are named by what stands before the first `-` of its name.
fn plain_pod(name: &str, cpu: &str) -> Value {
    let app = name.split('-').next();
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "namespace": "apps", "name": name, "uid": name, "creationTimestamp": LONG_AGO, "labels": {"app": app},
            "ownerReferences": [{"kind": "ReplicaSet", "name": app, "controller": true}],
        },
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu, "memory": "100M"}}}]},
    })
}

impl Case {
    pub fn new() -> Self {
        Self { config: json!({"pools": [{"name": "p", "max_nodes": 50, "groups": [plain_group()]}]}), objects: vec![] }
    }

    pub fn config(self, patch: &str) -> Self {
        Self { config: patched(self.config, patch), ..self }
    }

    pub fn pool(self, patch: &str) -> Self {
        self.config(&format!("pools: [{{{patch}}}]"))
    }

    pub fn group(self, patch: &str) -> Self {
        self.pool(&format!("groups: [{{{patch}}}]"))
    }

    pub fn another_group(mut self, patch: &str) -> Self {
        self.config["pools"][0]["groups"].as_array_mut().unwrap().push(patched(plain_group(), patch));
        self
    }

    pub fn another_pool(mut self, patch: &str) -> Self {
        let pool = patched(Self::new().config["pools"][0].take(), patch);
        self.config["pools"].as_array_mut().unwrap().push(pool);
        self
    }

    pub fn object(self, yaml: &str) -> Self {
        self.with(json!({}), yaml)
    }

    /// Patches the object that was added last.
    pub fn and(mut self, patch: &str) -> Self {
        let last = self.objects.pop().unwrap();
        self.with(last, patch)
    }

    fn with(mut self, base: Value, patch: &str) -> Self {
        self.objects.push(patched(base, patch));
        self
    }

    /// A Ready node of `g`.
    pub fn node(self, name: &str) -> Self {
        let node = json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {
                "name": name, "creationTimestamp": LONG_AGO,
                "labels": {"clusterman.com/pool": "p", "ebbtide.dev/group": "g", "kubernetes.io/hostname": name},
            },
            "status": {
                "allocatable": self.config["pools"][0]["groups"][0]["node"]["allocatable"],
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO}],
            },
        });
        self.with(node, "")
    }

    /// A node of the pool and of no group.
    pub fn permanent(self, name: &str, cpu: u32) -> Self {
        self.node(name).and(&format!(
            "metadata: {{labels: {{ebbtide.dev/group: null}}}}, status: {{allocatable: {{cpu: '{cpu}'}}}}"
        ))
    }

    pub fn draining(self, name: &str) -> Self {
        self.node(name).and("spec: {taints: [{key: ebbtide.dev/terminating, value: '1780315100', effect: NoSchedule}]}")
    }

    pub fn annotated(self, key: &str, value: &str) -> Self {
        self.and(&format!("metadata: {{annotations: {{{key}: '{value}'}}}}"))
    }

    pub fn running(self, name: &str, cpu: &str, node: &str) -> Self {
        let status = "phase: Running, conditions: [{type: Ready, status: 'True'}]";
        self.with(plain_pod(name, cpu), &format!("spec: {{nodeName: {node}}}, status: {{{status}}}"))
    }

    /// Makes the pod that was added last one of the Deployment of its app.
    pub fn of_deployment(self) -> Self {
        let app = self.objects.last().unwrap()["metadata"]["labels"]["app"].as_str().unwrap().to_owned();
        self.and(&format!("metadata: {{labels: {{pod-template-hash: v1}}, ownerReferences: [{{name: {app}-v1}}]}}"))
    }

    /// For a test of something else, whose pods are each the only one of their workload.
    pub fn evicting_lone_replicas(self) -> Self {
        self.pool("scale_down: {lone_replicas: evict}")
    }

    /// An available Deployment. The patch is of its spec.
    pub fn deployment(self, name: &str, patch: &str) -> Self {
        let deployment = json!({"metadata": {"namespace": "apps", "name": name}, "status": {"availableReplicas": 1}});
        self.with(deployment, &format!("apiVersion: apps/v1, kind: Deployment, spec: {{{patch}}}"))
    }

    pub fn daemon(self, name: &str, cpu: &str, node: &str) -> Self {
        self.running(name, cpu, node).and("metadata: {ownerReferences: [{kind: DaemonSet}]}")
    }

    /// Pods that the scheduler has refused, named `app-0` and so on. The patch is of their spec.
    pub fn waiting(self, count: usize, app: &str, cpu: &str, patch: &str) -> Self {
        let refused =
            format!("type: PodScheduled, status: 'False', reason: Unschedulable, lastTransitionTime: {LONG_AGO}");
        let patch = format!("spec: {{{patch}}}, status: {{phase: Pending, conditions: [{{{refused}}}]}}");
        (0..count).fold(self, |case, at| case.with(plain_pod(&format!("{app}-{at}"), cpu), &patch))
    }

    /// The patch is of its template's spec.
    pub fn daemon_set(self, name: &str, cpu: &str, patch: &str) -> Self {
        let template = json!({"spec": patched(plain_pod(name, cpu)["spec"].take(), patch)});
        let set = json!({"metadata": {"namespace": "apps", "name": name}, "spec": {"template": template}});
        self.with(set, "apiVersion: apps/v1, kind: DaemonSet")
    }

    pub fn budget(self, app: &str, allowed: u32) -> Self {
        let budget = json!({
            "metadata": {"namespace": "apps", "name": app, "generation": 1},
            "spec": {"selector": {"matchLabels": {"app": app}}},
            "status": {"observedGeneration": 1, "disruptionsAllowed": allowed},
        });
        self.with(budget, "apiVersion: policy/v1, kind: PodDisruptionBudget")
    }

    /// A claim and its volume. The patch is of the volume's spec.
    pub fn bound_claim(self, name: &str, patch: &str) -> Self {
        let claim = json!({"metadata": {"namespace": "apps", "name": name}, "spec": {"volumeName": name}});
        self.with(claim, "apiVersion: v1, kind: PersistentVolumeClaim")
            .object(&format!("apiVersion: v1, kind: PersistentVolume, metadata: {{name: {name}}}, spec: {{{patch}}}"))
    }

    /// A bound claim whose volume is a disk of that node.
    pub fn local_volume(self, name: &str, node: &str) -> Self {
        self.bound_claim(name, &format!("local: {{path: /disk}}, {}", tied_to("kubernetes.io/hostname", node)))
    }

    /// Adds what a dump must have in order not to seem partial. Neither object bears on a plan.
    pub fn whole(self) -> Self {
        let ended = "metadata: {namespace: kube-system}, status: {phase: Succeeded}";
        self.budget("unused", 1).with(plain_pod("install", "0"), ended)
    }

    pub fn state_yaml(&self) -> String {
        serde_yaml::to_string(&json!({"apiVersion": "v1", "kind": "List", "items": self.objects})).unwrap()
    }

    pub fn config_yaml(&self) -> String {
        serde_yaml::to_string(&self.config).unwrap()
    }

    pub fn read(&self) -> (Config, Snapshot) {
        let config = parse_config(&self.config_yaml(), Path::new("config.yaml")).unwrap();
        let cluster = Arc::new(dump::read_text(&self.state_yaml()).unwrap().state);
        (config, Snapshot { cluster, ..Snapshot::default() })
    }

    pub fn plan(&self) -> Plan {
        let (config, snapshot) = self.read();
        audited_plan(&config, &snapshot, Purpose::Preview)
    }

    pub fn savings(&self) -> Savings {
        let ((config, snapshot), memory, now) = (&self.read(), &Memory::default(), NOW.parse().unwrap());
        let input = Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Preview, now, seed: 0 };
        let (other_prices, catalogue, wider_catalogue, label) = Default::default();
        savings(&Question { input, other_prices, catalogue, wider_catalogue, label, threads: 2 }, &|_| {})
    }

    /// What the plan does, and what it leaves waiting, such as `add 2 g; unplaced web-0 too-big`.
    pub fn outcome(&self) -> String {
        let plan = self.plan();
        let mut parts = Vec::new();
        for pool in &plan.pools {
            let mut added = std::collections::BTreeMap::new();
            pool.add.iter().for_each(|add| *added.entry(&add.group).or_insert(0) += add.count);
            parts.extend(added.iter().map(|(group, count)| format!("add {count} {group}")));
            parts.extend(pool.reclaim.iter().map(|reclaim| format!("reclaim {}", reclaim.node)));
            parts.extend(pool.remove.iter().map(|removal| format!("remove {}", removal.node)));
        }
        parts.extend(plan.unplaced.iter().map(|each| format!("unplaced {} {}", each.pod.name, each.reason)));
        parts.extend(plan.ignored.iter().map(|each| format!("ignored {} {}", each.pod.name, each.reason)));
        if parts.is_empty() { "nothing".to_owned() } else { parts.join("; ") }
    }

    /// The reason that the plan gives for a node.
    pub fn reason(&self, node: &str) -> String {
        let pool = self.plan().pools.remove(0);
        let kept = pool.keep.iter().find(|keep| keep.node == node).map(|keep| keep.reason.to_string());
        kept.or_else(|| pool.remove.iter().find(|each| each.node == node).map(|each| each.reason.to_string())).unwrap()
    }
}

pub fn audited_plan(config: &Config, snapshot: &Snapshot, purpose: Purpose) -> Plan {
    let now: Time = NOW.parse().unwrap();
    let input = Input { config, snapshot, memory: &Memory::default(), brakes: &[], purpose, now, seed: 0 };
    let plan = ebbtide_planner::plan(input).plan;
    assert_eq!(ebbtide_planner::audit::violations(input, &plan), Vec::<String>::new());
    plan
}

pub fn uses_claim(name: &str) -> String {
    format!("volumes: [{{name: data, persistentVolumeClaim: {{claimName: {name}}}}}]")
}

pub fn one_a_host(app: &str) -> String {
    let term = format!("topologyKey: kubernetes.io/hostname, labelSelector: {{matchLabels: {{app: {app}}}}}");
    format!("affinity: {{podAntiAffinity: {{{REQUIRED}: [{{{term}}}]}}}}")
}

/// The node affinity of a volume. `values` are separated by commas.
pub fn tied_to(key: &str, values: &str) -> String {
    let term = format!("matchExpressions: [{{key: {key}, operator: In, values: [{values}]}}]");
    format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{{{term}}}]}}}}")
}

pub fn rather_apart(app: &str, key: &str) -> String {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    let preferred = json!([{"weight": 100, "podAffinityTerm": term}]);
    format!("affinity: {{podAntiAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: {preferred}}}}}")
}

pub fn spread_over(app: &str, keys: &[&str]) -> String {
    let constraint = |key: &&str| {
        let selector = json!({"matchLabels": {"app": app}});
        json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector})
    };
    format!("topologySpreadConstraints: {}", keys.iter().map(constraint).collect::<Value>())
}
