//! Objects to apply. Change them as JSON for anything more.

use serde_json::{Value, json};

/// A Ready node with no kubelet: pods that are bound to it never start, and never finish stopping.
pub fn idle_node(name: &str, cpu: &str, memory: &str, labels: &[(&str, &str)]) -> Value {
    let standard = [("kubernetes.io/hostname", name), ("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")];
    let labels: Value = standard.iter().chain(labels).copied().collect();
    let size = json!({"cpu": cpu, "memory": memory, "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A Ready node whose kubelet the swarm plays. Set `["spec"]["providerID"]` to make it a provider's machine.
pub fn node(name: &str, cpu: &str, memory: &str, labels: &[(&str, &str)]) -> Value {
    let mut node = idle_node(name, cpu, memory, labels);
    node["metadata"]["labels"]["swarm.ebbtide.dev/name"] = "swarm".into();
    node
}

/// A pod with no controller, labelled `app=<name>`.
pub fn pod(name: &str, cpu: &str, memory: &str) -> Value {
    let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"containers": [container]},
    })
}

/// Its pods are labelled `app=<name>`.
pub fn deployment(name: &str, replicas: u32, cpu: &str, memory: &str) -> Value {
    let mut deployment = workload("Deployment", name, cpu, memory);
    deployment["spec"]["replicas"] = replicas.into();
    deployment
}

pub fn daemon_set(name: &str, cpu: &str, memory: &str) -> Value {
    workload("DaemonSet", name, cpu, memory)
}

fn workload(kind: &str, name: &str, cpu: &str, memory: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod(name, cpu, memory)["spec"]});
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    })
}

/// A disruption budget over the pods labelled `app=<app>`.
pub fn budget(app: &str, min_available: u32) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    })
}
