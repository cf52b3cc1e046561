//! Removals while Cluster API is paused, waits for a hook or a volume, or deletes Machines by itself.

use serde_json::{Value, json};

use super::fixture::*;
use crate::harness::*;

const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";
const STATE: &str = "/api/v1/namespaces/kube-system/configmaps/ebbtide-state-batch";

async fn annotate(plane: &ControlPlane, path: &str, key: &str, value: Value) {
    plane.patch(path, json!({"metadata": {"annotations": {key: value}}})).await;
}

async fn attach(plane: &ControlPlane, node: &str, count: usize) {
    let volumes = vec![json!({"name": "kubernetes.io/csi/disks.example.com^1", "devicePath": ""}); count];
    plane.patch(&format!("{NODES}/{node}/status"), json!({"status": {"volumesAttached": volumes}})).await;
}

async fn state(plane: &ControlPlane) -> Value {
    let map = plane.get(STATE).await;
    map.map_or(Value::Null, |map| serde_json::from_str(map["data"]["state.json"].as_str().unwrap()).unwrap())
}

async fn destroy(plane: &ControlPlane, more: &[&str]) -> Finished {
    plane.ebbtide(&[&["nodes", "destroy", "--config", "config.yaml"], more].concat()).await
}

#[tokio::test]
async fn a_pause_holds_the_group_a_hook_keeps_the_node_and_a_rollout_is_no_loss() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let path = plane.config(&config("0s"));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=4", "--shutdown", "2s"]).await;
    plane.wait_for_nodes(4).await;
    for node in ["small-2", "small-3", "small-4"] {
        annotate(&plane, &format!("{NODES}/{node}"), "karpenter.sh/do-not-disrupt", "true".into()).await;
    }
    annotate(&plane, &format!("{MACHINES}/small-1"), HOOK, "test".into()).await;
    annotate(&plane, GROUP, "swarm.ebbtide.dev/cluster-paused", "true".into()).await;
    wait_until("the pause shows", async || {
        plane.get(GROUP).await.unwrap()["status"]["conditions"][0]["status"] == "True"
    })
    .await;
    let daemon = plane.daemon(&path, &[]);
    wait_for_event(&plane, "is paused").await;
    wait_for_passes(&daemon).await;
    assert!(replicas(&plane).await == 4 && !has_taint(&plane.node("small-1").await.unwrap(), TERMINATING));

    annotate(&plane, GROUP, "swarm.ebbtide.dev/cluster-paused", Value::Null).await;
    let is_taken_on = async || state(&plane).await["departures"]["small/small-1"]["stage"] == "gone";
    wait_until("its Machine is being deleted", is_taken_on).await;
    wait_for_passes(&daemon).await;
    assert!(has_taint(&plane.node("small-1").await.expect("the hook still needs the Node"), TERMINATING));
    annotate(&plane, &format!("{MACHINES}/small-1"), HOOK, Value::Null).await;
    wait_for_fleet(&plane, &["small-2", "small-3", "small-4"]).await;

    for machine in ["small-2", "small-3", "small-4"] {
        plane.delete(&format!("{MACHINES}/{machine}")).await;
    }
    // The new nodes are unused, and the brake would keep them.
    wait_for_fleet(&plane, &[]).await;
    assert_eq!(state(&plane).await["node_loss"], Value::Null);
}

#[tokio::test]
async fn a_command_waits_for_volumes_and_the_machine_and_a_daemon_finishes_a_forced_one() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1h").replace("{settle: 0s}", "{settle: 0s, volume_timeout: 1s}"));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=2"]).await;
    plane.wait_for_nodes(2).await;
    plane.ebbtide(&["nodes", "cordon", "small-1"]).await.success();
    plane.apply(objects::deployment("web", 1, "1", "1Gi")).await;
    wait_for_pods(&plane, "web", 1).await;

    attach(&plane, "small-1", 1).await;
    let refused = destroy(&plane, &["small-1"]).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("volumes are still attached"), "{refused:?}");
    assert_eq!(replicas(&plane).await, 2);
    // Cluster API waits for the volume too, but only while there is a Node.
    let unfinished = destroy(&plane, &["small-1", "--force", "--timeout", "4s"]).await;
    assert!(unfinished.code == Some(1) && unfinished.stderr.contains("its Node stays"), "{unfinished:?}");
    assert!(plane.node("small-1").await.is_some() && plane.get(&format!("{MACHINES}/small-1")).await.is_some());
    attach(&plane, "small-1", 0).await;
    wait_for_fleet(&plane, &["small-2"]).await;

    let line = ["nodes", "destroy", "small-2", "--force", "--config", "config.yaml"];
    let mut command = Process::spawn("ebbtide nodes destroy", &mut plane.command(&line));
    command.wait_for_output("letting load balancers finish").await;
    command.signal("KILL");
    assert_eq!(replicas(&plane).await, 1);
    let _daemon = plane.daemon(&path, &[]);
    wait_for_fleet(&plane, &["small-3"]).await;
}
