//! The daemon is killed or frozen, or loses its API server, in the middle of its work.

use std::path::Path;
use std::time::Duration;

use ebbtide_model::Time;
use serde_json::json;

use super::fixture::*;
use super::history::History;
use crate::harness::*;

const LEADER: &str = "ebbtide_leader";

/// `small-1` is pinned. `small-2` has two pods under a budget, whose drain hangs until [`let_evicted_pods_go`].
pub(super) async fn prepare_a_slow_drain(plane: &ControlPlane) {
    plane.apply(objects::node("base", "50m", "1Gi", &[("clusterman.com/pool", "batch")])).await;
    let mut slow = annotated(preferring("small-2", "slow", 2, "400m"), "swarm.ebbtide.dev/stop-after", "2h");
    slow["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    plane.apply(annotated(preferring("small-1", "pinned", 1, "100m"), "karpenter.sh/do-not-disrupt", "true")).await;
    wait_for_pods(plane, "pinned", 1).await;
    plane.apply(slow).await;
    plane.apply(objects::budget("slow", 1)).await;
    wait_for_pods(plane, "slow", 2).await;
}

async fn evicted_pods(plane: &ControlPlane) -> Vec<String> {
    let pods = plane.pods("app=slow").await;
    let evicted = pods.iter().filter(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
    evicted.map(|pod| name(pod).to_owned()).collect()
}

pub(super) async fn wait_for_an_eviction(plane: &ControlPlane) {
    wait_until("a pod is evicted", async || !evicted_pods(plane).await.is_empty()).await;
}

pub(super) async fn let_evicted_pods_go(plane: &ControlPlane) {
    assert!(plane.node("small-2").await.is_some(), "the node went before its pods");
    wait_until("the drained node goes", async || {
        for pod in evicted_pods(plane).await {
            let _ = plane.try_call("DELETE", &format!("{PODS}/{pod}?gracePeriodSeconds=0"), None).await;
        }
        plane.node("small-2").await.is_none()
    })
    .await;
}

pub(super) async fn assert_only_the_drained_node_went(plane: &ControlPlane, history: &History) {
    let seen = history.up_to("removed small-2").await;
    assert_eq!(seen.nodes, ["tainted small-2", "removed small-2"]);
    assert_eq!(seen.fewest_ready, 1);
    wait_for_fleet(plane, &["small-1"]).await;
    wait_for_pods(plane, "slow", 2).await;
}

/// It deletes the Lease only to save the wait for it, which the test of a frozen leader covers.
async fn kill_and_restart(plane: &ControlPlane, mut daemon: Process, config: &Path) -> Process {
    daemon.signal("KILL");
    daemon.wait().await;
    plane.delete(LEASE).await;
    let daemon = plane.daemon(config, &[]);
    wait_for_passes(&daemon).await;
    daemon
}

#[tokio::test]
async fn a_killed_daemon_finishes_its_drain_and_does_not_repeat_its_purchase() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1s"));
    let mut swarm = plane.swarm(Some(&path), &["--replicas", "small=2"]).await;
    plane.wait_for_nodes(2).await;
    prepare_a_slow_drain(&plane).await;
    let history = History::begin(&plane, "app=slow").await;

    let daemon = plane.daemon(&path, &[]);
    wait_for_an_eviction(&plane).await;
    let daemon = kill_and_restart(&plane, daemon, &path).await;
    let_evicted_pods_go(&plane).await;
    assert_only_the_drained_node_went(&plane, &history).await;

    // With the swarm frozen, the order stands and no machine shows for it.
    swarm.signal("STOP");
    plane.apply(objects::deployment("web", 2, "3500m", "1Gi")).await;
    wait_until("machines are ordered", async || replicas(&plane).await > 1).await;
    let _daemon = kill_and_restart(&plane, daemon, &path).await;
    swarm.signal("CONT");
    wait_for_pods(&plane, "web", 2).await;
    assert_bought_in_all(&plane, &history, 3).await;
}

/// No node but the drained one has gone, so a machine bought twice would still be there.
async fn assert_bought_in_all(plane: &ControlPlane, history: &History, machines: u64) {
    assert_eq!(replicas(plane).await, machines);
    assert_eq!(history.up_to("removed small-2").await.nodes, ["tainted small-2", "removed small-2"]);
}

#[tokio::test]
async fn a_standby_takes_over_from_a_frozen_leader_which_then_writes_nothing() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1s"));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=2"]).await;
    plane.wait_for_nodes(2).await;
    prepare_a_slow_drain(&plane).await;
    let history = History::begin(&plane, "app=slow").await;

    let mut first = plane.daemon(&path, &[]);
    wait_for_an_eviction(&plane).await;
    let mut second = plane.daemon(&path, &[]);
    second.wait_for_output("standing by").await;
    assert_eq!(scrape(second.port, "/readyz").await.unwrap().0, 200);

    first.signal("STOP");
    let time =
        async |key: &str| plane.get(LEASE).await.unwrap()["spec"][key].as_str().unwrap().parse::<Time>().unwrap();
    let renewed = time("renewTime").await;
    wait_for_metric(&second, LEADER, 1.0).await;
    let takeover = time("acquireTime").await.since(renewed);
    eprintln!("the standby took over {takeover:?} after the last renewal");
    assert!(takeover >= Duration::from_secs(15));

    // The frozen leader wakes to a drain that it believes is its own, and to pods that wait.
    let_evicted_pods_go(&plane).await;
    assert_only_the_drained_node_went(&plane, &history).await;
    plane.apply(objects::deployment("web", 2, "3500m", "1Gi")).await;
    let frozen_at = first.stderr().len();
    first.signal("CONT");
    wait_for_pods(&plane, "web", 2).await;
    assert_bought_in_all(&plane, &history, 3).await;
    first.wait_for_output("no longer the leader").await;
    assert!(!first.stderr()[frozen_at..].contains("ordered machines"));
    assert_eq!(metric(&first, LEADER).await, Some(0.0));
    assert_eq!(metric(&first, r#"ebbtide_pool_nodes{pool="batch"}"#).await, None);

    second.stop().await.success();
    wait_for_metric(&first, r#"ebbtide_pool_nodes{pool="batch"}"#, 4.0).await;
}

#[tokio::test]
async fn a_drain_outlasts_a_restart_of_the_api_server() {
    let Some(mut plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1s"));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=2"]).await;
    plane.wait_for_nodes(2).await;
    prepare_a_slow_drain(&plane).await;
    let daemon = plane.daemon(&path, &[]);
    wait_for_an_eviction(&plane).await;

    plane.stop_api_server();
    wait_for_metric(&daemon, LEADER, 0.0).await;
    assert!(metric(&daemon, "ebbtide_view_age_seconds").await.unwrap() > 0.0);
    assert_eq!(scrape(daemon.port, "/healthz").await.unwrap().0, 200);
    plane.start_api_server().await;
    plane.patch(&format!("{NODES}/base"), json!({"metadata": {"labels": {"clusterman.com/pool": null}}})).await;

    let_evicted_pods_go(&plane).await;
    wait_for_fleet(&plane, &["small-1"]).await;
    wait_for_pods(&plane, "slow", 2).await;
    wait_for_metric(&daemon, r#"ebbtide_pool_nodes{pool="batch"}"#, 1.0).await;
    wait_for_metric(&daemon, "ebbtide_view_age_seconds", 0.0).await;
    assert_eq!(names(&plane.nodes().await), ["base", "small-1"]);
}
