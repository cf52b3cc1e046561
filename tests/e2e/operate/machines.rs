//! Ordering, expiry and destruction with a provider that takes a target, while the daemon comes and goes.

use serde_json::{Value, json};

use super::user::*;
use crate::harness::*;

/// An unused node goes at once, so one that was not reserved in time would not survive.
pub const CONFIG: &str = "
interval: 1s
provision: {min_ttl: 1s}
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: batch
  max_nodes: 5
  scale_down: {after: 0s}
  drain: {settle: 0s}
  groups:
  - {name: small, provider: capi, node: {allocatable: {cpu: 4, memory: 16Gi, pods: 20}}}
";
const CLUSTER_API: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default";
const PIN: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

pub async fn replicas(plane: &ControlPlane) -> Value {
    plane.get(&format!("{CLUSTER_API}/machinedeployments/small")).await.unwrap()["spec"]["replicas"].clone()
}

async fn wait_for_fleet(plane: &ControlPlane, expected: &[&str]) {
    wait_until(&format!("the group is {expected:?}"), async || {
        names(&plane.nodes().await) == expected
            && names(&plane.list(&format!("{CLUSTER_API}/machines")).await) == expected
            && replicas(plane).await == expected.len()
    })
    .await;
}

async fn wait_for_reservation(plane: &ControlPlane, node: &str, order: &Value) {
    wait_until(&format!("{node} is reserved"), async || {
        plane.node(node).await.is_some_and(|node| node["metadata"]["annotations"]["ebbtide.dev/reserved"] == "true")
    })
    .await;
    assert_eq!(annotation(plane, node, "worker-ttl").await, order["ttl"]);
    assert_eq!(plane.node(node).await.unwrap()["metadata"]["labels"]["worker-type"], "burst");
}

#[tokio::test]
async fn workers_are_ordered_expire_and_are_destroyed_across_restarts_of_the_daemon() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let (plane, config) = (&plane, plane.config(CONFIG));
    let mut swarm = plane.swarm(Some(&config), &["--replicas", "small=1"]).await;
    let mut web = objects::deployment("web", 1, "1", "1Gi");
    web["spec"]["template"]["metadata"]["annotations"] = json!({PIN: "false"});
    web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    plane.apply(web).await;
    wait_until("web runs", async || plane.ready_pods("app=web").await == 1).await;
    refuses_what_is_out_of_bounds(plane).await;

    // One order under a running daemon and one with none. Both commands are over before any machine is made.
    let mut daemon = plane.daemon(&config, &[]);
    wait_until("the daemon has planned", async || stored_state(plane, "batch").await["report"]["nodes"] == 1).await;
    swarm.signal("STOP");
    let long = json_of(plane, "nodes provision --config config.yaml --count 2 --ttl 4h").await;
    wait_until("the daemon counts them", async || stored_state(plane, "batch").await["report"]["target"] == 3).await;
    daemon.stop().await.success();
    let brief = json_of(plane, "nodes provision --config config.yaml --ttl 1s").await;
    refused(
        plane,
        "nodes provision --config config.yaml --count 2 --ttl 1h",
        1,
        &["room for 1, not 2", "max_nodes of 5"],
    )
    .await;
    assert_eq!(json_of(plane, "nodes list --config config.yaml").await["on_order"][0]["count"], 3);
    swarm.signal("CONT");
    plane.wait_for_nodes(4).await;

    let mut daemon = plane.daemon(&config, &[]);
    wait_for_reservation(plane, "small-2", &long).await;
    wait_for_reservation(plane, "small-3", &long).await;
    wait_for_fleet(plane, &["small-1", "small-2", "small-3"]).await;
    daemon.wait_for_output("ttl-expired").await;
    assert_ne!(brief["reservation"], long["reservation"]);
    assert_eq!(annotation(plane, "small-1", "worker-ttl").await, Value::Null);

    // With a daemon and a waiting command both at work, one node is reserved.
    let waited = json_of(plane, "nodes provision --config config.yaml --size small --ttl 2h --wait").await;
    assert_eq!(waited["nodes"], json!(["small-5"]));
    wait_for_reservation(plane, "small-5", &waited).await;
    destroys_under_the_daemon(plane).await;
    // A plan may name a node whose reservation it has not read yet, but the stored state then refuses the drain.
    let is_drain_for_lack_of_use = |line: &str| line.contains("began a drain") && line.contains("underused");
    assert!(!daemon.stderr().lines().any(is_drain_for_lack_of_use), "{}", daemon.stderr());
    daemon.stop().await.success();

    run(plane, "nodes destroy small-3 --config config.yaml --force").await.success();
    annotate(plane, &format!("{NODES}/small-1"), "worker-ttl", json!(now())).await;
    // A replacement is empty for a moment, between an eviction and the arrival of the pod's successor.
    let _daemon = plane.daemon(&plane.config(&CONFIG.replace("after: 0s", "after: 1h")), &[]);
    expires_once_it_is_not_pinned(plane).await;
    let state = stored_state(plane, "batch").await;
    assert_eq!((&state["node_loss"], &state["by_hand"]["reservations"]), (&Value::Null, &json!({})));
    assert_eq!(state["groups"]["small"]["resized_by_others"][0], Value::Null, "{state}");
    an_extension_calls_off_the_drain(plane).await;
}

async fn refuses_what_is_out_of_bounds(plane: &ControlPlane) {
    refused(plane, "nodes provision --ttl 4h", 2, &["--config"]).await;
    for (flags, words) in [
        ("--count 0 --ttl 4h", "from 1 to 10"),
        ("--count 11 --ttl 4h", "from 1 to 10"),
        ("--ttl 169h", "to 168h"),
        ("--ttl 4", "30m or 4h"),
        ("--ttl 4h --size huge", "batch/small"),
    ] {
        refused(plane, &format!("nodes provision --config config.yaml {flags}"), 2, &[words]).await;
    }
    assert_eq!(json_of(plane, "nodes provision --config config.yaml --count 4 --ttl 4h --dry-run").await["count"], 4);
    assert_eq!((replicas(plane).await, stored_state(plane, "batch").await), (json!(1), Value::Null));
}

async fn destroys_under_the_daemon(plane: &ControlPlane) {
    refused(plane, "nodes destroy small-1 --config config.yaml", 1, &["not drained", "default/web-"]).await;
    refused(plane, "nodes destroy small-2 --config config.yaml", 1, &["not drained", "in service"]).await;
    run(plane, "nodes drain small-2 small-5").await.success();
    run(plane, "pause --owner test").await.success();
    refused(plane, "nodes destroy small-2 --config config.yaml --force", 1, &["paused by test"]).await;
    refused(plane, "nodes provision --config config.yaml --ttl 1h", 1, &["paused by test"]).await;
    run(plane, "resume --owner test").await.success();
    run(plane, "nodes destroy small-2 --config config.yaml --dry-run").await.success();
    assert_eq!(replicas(plane).await, 4);
    for node in ["small-2", "small-5"] {
        assert_eq!(json_of(plane, &format!("nodes destroy {node} --config config.yaml")).await["machine"], node);
    }
    wait_for_fleet(plane, &["small-1", "small-3"]).await;
}

async fn expires_once_it_is_not_pinned(plane: &ControlPlane) {
    wait_for_fleet(plane, &["small-1"]).await;
    let explained = json_of(plane, "explain node small-1 --config config.yaml").await;
    assert_eq!(explained["reason"], "pod-pinned");
    assert!(explained["detail"].as_str().unwrap().contains("ttl-expired"), "{explained}");

    let pod = format!("{PODS}/{}", name(&plane.pods("app=web").await[0]));
    annotate(plane, &pod, PIN, json!("true")).await;
    wait_until("its pod is evicted", async || plane.get(&pod).await.is_none()).await;
    assert!(plane.node("small-6").await.is_some_and(|node| is_ready(&node)), "its replacement comes first");
    wait_for_fleet(plane, &["small-6"]).await;
}

async fn an_extension_calls_off_the_drain(plane: &ControlPlane) {
    wait_until("web runs again", async || plane.ready_pods("app=web").await == 1).await;
    let pod = format!("{PODS}/{}", name(&plane.pods("app=web").await[0]));
    annotate(plane, &pod, "swarm.ebbtide.dev/stop-after", json!("2h")).await;
    annotate(plane, &pod, PIN, json!("true")).await;
    let expired = json!({"metadata": {"annotations": {"worker-ttl": now(), "ebbtide.dev/reserved": "true"}}});
    plane.patch(&format!("{NODES}/small-6"), expired).await;
    wait_until("its pod is evicted", async || {
        plane.get(&pod).await.unwrap()["metadata"]["deletionTimestamp"].is_string()
    })
    .await;

    assert_eq!(json_of(plane, "nodes extend small-6 --ttl 1h").await["nodes"][0]["drain_called_off"], true);
    wait_until("the daemon lets go", async || stored_state(plane, "batch").await["departures"] == json!({})).await;
    assert!(!has_taint(&plane.node("small-6").await.unwrap(), TERMINATING));
}
