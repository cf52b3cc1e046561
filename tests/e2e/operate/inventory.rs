//! `nodes list` and `show`.

use std::time::Duration;

use serde_json::{Value, json};

use super::user::*;
use crate::harness::*;

/// `base` is permanent and has GPUs and a pinned pod. `burst` has a TTL and no pods. `down` is not Ready.
pub async fn set_up(plane: &ControlPlane) {
    let place = [("topology.kubernetes.io/region", "r1"), ("topology.kubernetes.io/zone", "z1")];
    let mut base = objects::node("base", "8", "16Gi", &place);
    base["metadata"]["labels"]["node.kubernetes.io/instance-type"] = "g.large".into();
    base["metadata"]["annotations"] = json!({"note": "red\u{1b}[31m\nforged"});
    base["status"]["addresses"] = json!([{"type": "InternalIP", "address": "127.0.0.9"}]);
    base["status"]["capacity"]["nvidia.com/gpu"] = "4".into();
    base["status"]["allocatable"]["nvidia.com/gpu"] = "2".into();
    base["status"]["allocatable"]["amd.com/gpu"] = "1".into();
    let mut burst = objects::node("burst", "4", "8Gi", &[("worker-type", "burst")]);
    burst["metadata"]["annotations"] = json!({"worker-ttl": now() + Duration::from_hours(2)});
    let mut down = objects::idle_node("down", "1", "1Gi", &[]);
    down["status"]["conditions"][0]["status"] = "False".into();
    let mut pinned = pod_on("base", "pinned");
    pinned["metadata"]["annotations"] = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    for object in [base, burst, down, pinned] {
        plane.apply(object).await;
    }
    wait_until("the nodes are usable", async || {
        plane.nodes().await[..2].iter().all(|node| !has_taint(node, "node.kubernetes.io/not-ready"))
    })
    .await;
}

fn column<'a>(listed: &'a Value, key: &str) -> Vec<&'a str> {
    listed["nodes"].as_array().unwrap().iter().map(|node| node[key].as_str().unwrap()).collect()
}

pub async fn lists_and_shows(plane: &ControlPlane) {
    let listed = json_of(plane, "nodes list").await;
    assert_eq!(column(&listed, "status"), ["busy", "ready", "not-ready"]);
    assert_eq!(column(&listed, "type"), ["permanent", "burst", "permanent"]);
    let mut base = listed["nodes"][0].clone();
    assert!(base["created"].take().is_string());
    let version_1: Value = serde_json::from_str(include_str!("worker_version_1.json")).unwrap();
    assert_eq!((&listed["version"], base), (&json!(1), version_1));
    assert_eq!(column(&json_of(plane, "nodes list --type burst").await, "name"), ["burst"]);
    assert_eq!(column(&json_of(plane, "nodes list -l topology.kubernetes.io/zone=z1").await, "name"), ["base"]);
    refused(plane, "nodes list --pool typo", 2, &["no pool \"typo\"", "default"]).await;

    let (narrow, wide) = (run(plane, "nodes list").await.success(), run(plane, "nodes list -o wide").await.success());
    assert!(narrow.starts_with("NAME ") && narrow.contains("1h5") && !narrow.contains("127.0.0.9"), "{narrow}");
    assert!(wide.contains("127.0.0.9") && wide.contains("nvidia=2,amd=1"), "{wide}");
    let shown = run(plane, "nodes show base").await.success();
    assert!(shown.contains(r"note=red\u{1b}[31m\nforged") && shown.contains("default/pinned has cluster-"), "{shown}");
    refused(plane, "nodes show typo", 1, &["no node \"typo\""]).await;

    plane.write("nodes.json", &plane.get(NODES).await.unwrap().to_string());
    plane.write("pods.json", &plane.get(PODS).await.unwrap().to_string());
    assert_eq!(json_of(plane, "nodes list --from nodes.json pods.json").await, listed);
    let saved = json_of(plane, "nodes show base --from nodes.json pods.json").await;
    assert_eq!(saved["conditions"][0]["type"], "Ready");
    assert_eq!(saved["addresses"], json!([{"type": "InternalIP", "address": "127.0.0.9"}]));
}

pub async fn refuses_limited_credentials(plane: &ControlPlane) {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let limited = account(plane, "limited", false, rules).await;
    for line in ["nodes list", "nodes show base", "nodes cordon base", "nodes drain base --force", "volumes"] {
        let line = format!("{line} --kubeconfig {}", limited.display());
        let outcome = refused(plane, &line, 1, &["cannot", "at the cluster scope", "grant that right"]).await;
        assert_eq!(outcome.stdout, "");
    }
    // With a right to nodes and none to every pod, the node would look empty.
    let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["*"]}]);
    let line = format!("nodes drain base --kubeconfig {}", account(plane, "nodes-only", true, rules).await.display());
    refused(plane, &line, 1, &["cannot list resource \"pods\""]).await;
    assert!(!is_cordoned(plane, "base").await);
}
