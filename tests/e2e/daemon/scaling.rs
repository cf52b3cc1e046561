//! A pool grows and shrinks.

use super::fixture::*;
use super::history::History;
use crate::harness::*;

#[tokio::test]
async fn a_pool_grows_for_waiting_pods_and_shrinks_lowest_score_first() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config("1h"));
    let _swarm = plane.swarm(Some(&path), &[]).await;
    let labels = [("clusterman.com/pool", "batch"), ("worker-type", "permanent")];
    plane.apply(objects::node("base", "50m", "1Gi", &labels)).await;
    let account = account_with(&plane, &ALL_ROLES).await;
    let mut daemon = plane.daemon(&path, &["--kubeconfig", account.to_str().unwrap()]);

    plane.apply(objects::deployment("web", 4, "3", "1Gi")).await;
    wait_for_pods(&plane, "web", 4).await;
    wait_for_fleet(&plane, &["small-1", "small-2", "small-3", "small-4"]).await;
    wait_for_event(&plane, "MachinesOrdered pending-pods").await;
    wait_for_metric(&daemon, r#"ebbtide_group_resource_allocated{pool="batch",group="small",resource="cpu"}"#, 12.0)
        .await;
    wait_for_metric(&daemon, r#"ebbtide_pod_wait_seconds_count{pool="batch"}"#, 4.0).await;

    // The order of the scores is not that of the names.
    let pinned = annotated(preferring("small-4", "pinned", 1, "100m"), "clusterman.com/safe_to_evict", "false");
    let guarded = annotated(preferring("small-2", "guarded", 2, "400m"), "swarm.ebbtide.dev/start-after", "1s");
    for deployment in
        [preferring("small-3", "low", 1, "100m"), preferring("small-1", "mid", 1, "200m"), guarded, pinned]
    {
        plane.apply(deployment.clone()).await;
        wait_for_pods(&plane, name(&deployment), deployment["spec"]["replicas"].as_u64().unwrap() as usize).await;
    }
    plane.apply(objects::budget("guarded", 1)).await;
    let history = History::begin(&plane, "app=guarded").await;
    plane.scale("web", 0).await;
    wait_for_pods(&plane, "web", 0).await;
    wait_for_metric(&daemon, r#"ebbtide_pool_resource_allocated{pool="batch",resource="pods"}"#, 5.0).await;

    // All are released at one moment, so that only their scores can order them.
    plane.config(&config("0s"));
    wait_for_fleet(&plane, &["small-4"]).await;
    let seen = history.up_to("removed small-2").await;
    let in_order = ["small-3", "small-1", "small-2"].map(|node| [format!("tainted {node}"), format!("removed {node}")]);
    assert_eq!(seen.nodes, in_order.concat());
    assert_eq!(seen.fewest_ready, 1, "the budget lets one pod go at a time");
    for (app, count) in [("low", 1), ("mid", 1), ("guarded", 2), ("pinned", 1)] {
        wait_for_pods(&plane, app, count).await;
    }
    assert_eq!(names(&plane.nodes().await), ["base", "small-4"]);

    wait_for_event(&plane, "small-4 NodeKept pod-pinned").await;
    wait_for_event(&plane, "small-3 DrainBegan underused").await;
    wait_for_metric(&daemon, r#"ebbtide_nodes_removed_total{pool="batch",group="small",reason="underused"}"#, 3.0)
        .await;
    let (_, metrics) = scrape(daemon.port, "/metrics").await.unwrap();
    assert!(!metrics.contains("small-") && !metrics.contains("guarded"), "{metrics}");
    let log = daemon.stop().await.stderr;
    let at = |text: &str| log.find(text).unwrap_or_else(|| panic!("no {text:?} in {log}"));
    assert!(at("will add machines") < at("ordered machines") && at("will remove a node") < at("began a drain"));
    assert!(!log.contains("forbidden"), "{log}");
}
