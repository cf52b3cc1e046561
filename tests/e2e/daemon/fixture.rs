//! One pool of one group, and ways to look at it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;

pub const TERMINATING: &str = "ebbtide.dev/terminating";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ebbtide";
pub const GROUP: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machinedeployments/small";
pub const MACHINES: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines";
pub const ALL_ROLES: [&str; 4] = ["ebbtide-read", "ebbtide-write", "ebbtide-read-state", "ebbtide-write-state"];

/// Nodes of 4 cores, which go one at a time once they have been removable for `after`.
pub fn config(after: &str) -> String {
    format!(
        "
listen: 127.0.0.1:0
interval: 1s
providers: {{capi: {{kind: cluster-api, namespace: default}}}}
pools:
- name: batch
  max_nodes: 10
  max_remove: 1
  scale_down: {{after: {after}}}
  drain: {{settle: 0s}}
  groups:
  - {{name: small, provider: capi, price: 0.2, node: {{allocatable: {{cpu: 4, memory: 16Gi, pods: 20}}}}}}
"
    )
}

/// A Deployment whose pods go to that node while it will have them.
pub fn preferring(node: &str, name: &str, replicas: u32, cpu: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
    let mut deployment = objects::deployment(name, replicas, cpu, "10Mi");
    deployment["spec"]["template"]["spec"]["affinity"] = json!({"nodeAffinity": preferred});
    deployment
}

pub fn annotated(mut deployment: Value, key: &str, value: &str) -> Value {
    deployment["spec"]["template"]["metadata"]["annotations"][key] = value.into();
    deployment
}

pub async fn wait_for_pods(plane: &ControlPlane, app: &str, count: usize) {
    let selector = format!("app={app}");
    let are_all = async || plane.pods(&selector).await.len() == count && plane.ready_pods(&selector).await == count;
    wait_until(&format!("{app} has {count} pods, all running"), are_all).await;
}

pub async fn replicas(plane: &ControlPlane) -> u64 {
    plane.get(GROUP).await.unwrap()["spec"]["replicas"].as_u64().unwrap()
}

/// Waits until the group is exactly these nodes, with no machine beside them and no drain or hold on any.
pub async fn wait_for_fleet(plane: &ControlPlane, expected: &[&str]) {
    let is_held = |node: &Value| has_taint(node, TERMINATING) || has_taint(node, "ebbtide.dev/starting");
    wait_until(&format!("the group is {expected:?}"), async || {
        let nodes = plane.list(&format!("{NODES}?labelSelector=ebbtide.dev/group=small")).await;
        names(&nodes) == expected
            && !nodes.iter().any(is_held)
            && names(&plane.list(MACHINES).await) == expected
            && replicas(plane).await == expected.len() as u64
    })
    .await;
}

/// The value of a series, written as it is in the exposition.
pub async fn metric(daemon: &Process, series: &str) -> Option<f64> {
    let (_, text) = scrape(daemon.port, "/metrics").await?;
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub async fn wait_for_metric(daemon: &Process, series: &str, value: f64) {
    wait_until(&format!("{series} is {value}"), async || metric(daemon, series).await == Some(value)).await;
}

/// Waits until the loop has come round in three more seconds, and so has had its chance to do something wrong.
pub async fn wait_for_passes(daemon: &Process) {
    let last = async || metric(daemon, "ebbtide_last_pass_timestamp_seconds").await;
    let mut seen = wait_for("the loop runs", last).await;
    for _ in 0..3 {
        seen = wait_for("the loop comes round", async || last().await.filter(|&at| at > seen)).await;
    }
}

/// How many machines the daemon's log says that it ordered.
pub fn machines_ordered(log: &str) -> u32 {
    let count = |line: &str| line.split(' ').find_map(|word| word.strip_prefix("count=")?.parse::<u32>().ok()).unwrap();
    log.lines().filter(|line| line.contains("ordered machines")).map(count).sum()
}

/// Our Events, each as `object reason note`.
pub async fn events(plane: &ControlPlane) -> Vec<String> {
    let events = plane.list("/api/v1/events?fieldSelector=reportingComponent=ebbtide").await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    events.iter().map(|e| [&e["involvedObject"]["name"], &e["reason"], &e["message"]].map(text).join(" ")).collect()
}

pub async fn wait_for_event(plane: &ControlPlane, text: &str) {
    let is_posted = async || events(plane).await.iter().any(|event| event.contains(text));
    wait_until(&format!("an Event says {text:?}"), is_posted).await;
}

/// The kubeconfig of an account with those of the manual's roles, and Cluster API's rights.
pub async fn account_with(plane: &ControlPlane, roles: &[&str]) -> PathBuf {
    let manual = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/running.md")).unwrap();
    plane.apply_yaml(manual.split("```yaml").nth(1).unwrap().split("```").next().unwrap()).await;
    plane.apply_yaml(CLUSTER_API_ROLE).await;
    for role in roles.iter().chain(&["cluster-api"]) {
        let (kind, binding) =
            if role.ends_with("-state") { ("Role", "RoleBinding") } else { ("ClusterRole", "ClusterRoleBinding") };
        let namespace = (kind == "Role").then_some("kube-system");
        plane
            .apply(json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": binding,
                "metadata": {"name": role, "namespace": namespace},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "ebbtide"}],
            }))
            .await;
    }
    plane.kubeconfig_of("default", "ebbtide").await
}

const CLUSTER_API_ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cluster-api}
rules: [{apiGroups: [cluster.x-k8s.io], resources: ['*'], verbs: [get, list, watch, patch, delete]}]
";
