//! `ebbtide explain` on a live cluster.

use serde_json::json;

use crate::harness::{ControlPlane, NODES, Options, PODS, wait_until};

#[tokio::test]
async fn a_pod_that_the_scheduler_refused_is_explained() {
    let Some(plane) = ControlPlane::start(Options { scheduler: true, ..Options::API_ONLY }).await else { return };
    let node = json!({
        "metadata": {"name": "home", "labels": {"clusterman.com/pool": "p"}},
        "status": {"capacity": {"cpu": "2", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]},
    });
    plane.create(NODES, node).await;
    let container = json!({"name": "main", "image": "example.com/app", "resources": {"requests": {"cpu": "3"}}});
    plane.create(PODS, json!({"metadata": {"name": "big"}, "spec": {"containers": [container]}})).await;
    let is_refused = async || plane.pods("").await[0]["status"]["conditions"][0]["reason"] == "Unschedulable";
    wait_until("the scheduler refuses the pod", is_refused).await;
    let group = "{name: g, node: {allocatable: {cpu: 4, memory: 8Gi, pods: 10}}}";
    plane.config(&format!("pools: [{{name: p, max_nodes: 5, scale_up: {{quiet: 0s}}, groups: [{group}]}}]"));

    let pod = plane.ebbtide(&["explain", "pod", "default/big", "--config", "config.yaml", "-o", "json"]).await.json();
    assert_eq!(pod["home"], json!({"kind": "new", "pool": "p", "group": "g"}));
    assert_eq!(pod["nodes"][0]["refusals"][0]["short_by"], 1.0);
    let node = plane.ebbtide(&["explain", "node", "home", "--config", "config.yaml", "-o", "json"]).await.json();
    assert_eq!(node["reason"], "permanent");
}
