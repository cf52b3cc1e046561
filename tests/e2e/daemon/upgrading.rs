//! This daemon takes over from an earlier release in the middle of its work. `tests/upgrade` runs these.

use std::path::Path;

use super::failures::{
    assert_only_the_drained_node_went, let_evicted_pods_go, prepare_a_slow_drain, wait_for_an_eviction,
};
use super::fixture::*;
use super::history::History;
use crate::harness::*;

fn earlier_daemon(plane: &ControlPlane, config: &Path) -> Process {
    let mut command = command(std::env::var("EBBTIDE_EARLIER").expect("tests/upgrade sets EBBTIDE_EARLIER"));
    command.args(["run", "--config"]).arg(config).arg("--kubeconfig").arg(&plane.kubeconfig);
    Process::spawn("the earlier ebbtide", &mut command)
}

/// As in a rolling update, the new daemon is ready before the earlier one is stopped.
async fn upgrade(plane: &ControlPlane, mut earlier: Process, config: &Path) -> Process {
    let mut daemon = plane.daemon(config, &[]);
    daemon.wait_for_output("standing by").await;
    earlier.stop().await.success();
    wait_for_passes(&daemon).await;
    daemon
}

#[tokio::test]
#[ignore = "it needs a build of the earlier release"]
async fn a_drain_and_a_pause_of_another_pool_go_on() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&format!("{}- {{name: other, max_nodes: 1}}\n", config("1s")));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=2"]).await;
    plane.wait_for_nodes(2).await;
    prepare_a_slow_drain(&plane).await;
    let history = History::begin(&plane, "app=slow").await;
    let earlier = earlier_daemon(&plane, &path);
    wait_for_an_eviction(&plane).await;
    let mut pause = command(std::env::var("EBBTIDE_EARLIER").unwrap());
    Process::run(pause.args(["pause", "--pool", "other", "--for", "1h", "--kubeconfig"]).arg(&plane.kubeconfig))
        .await
        .success();

    let daemon = upgrade(&plane, earlier, &path).await;
    let pools = plane.ebbtide(&["status", "-o", "json"]).await.json()["pools"].take();
    assert_eq!(
        (&pools[0]["under_way"][0]["node"], pools[1]["pause"].is_object()),
        (&"small-2".into(), true),
        "{pools}"
    );
    let_evicted_pods_go(&plane).await;
    assert_only_the_drained_node_went(&plane, &history).await;
    assert!(!daemon.stderr().contains("ERROR"), "{}", daemon.stderr());
}

#[tokio::test]
#[ignore = "it needs a build of the earlier release"]
async fn a_purchase_is_neither_lost_nor_made_twice() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1h"));
    let mut swarm = plane.swarm(Some(&path), &[]).await;
    // With the swarm frozen, the order stands and no machine shows for it.
    swarm.signal("STOP");
    plane.apply(objects::deployment("web", 2, "3500m", "1Gi")).await;
    let earlier = earlier_daemon(&plane, &path);
    wait_until("machines are ordered", async || replicas(&plane).await == 2).await;

    let daemon = upgrade(&plane, earlier, &path).await;
    swarm.signal("CONT");
    wait_for_pods(&plane, "web", 2).await;
    wait_for_fleet(&plane, &["small-1", "small-2"]).await;
    assert_eq!(machines_ordered(&daemon.stderr()), 0);
}
