//! A config folder, with a file of pools for each team.

use std::fs;

use serde_json::json;

use super::fixture::*;
use crate::harness::*;

const REFUSED: &str = r#"ebbtide_config_file_refused{file="batch.yaml"}"#;

#[tokio::test]
async fn a_wrong_file_holds_its_own_pools_through_a_restart_while_other_files_apply() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let whole = config("0s").replace("max_nodes: 10", "max_nodes: 10\n  min_nodes: 1");
    let (main, batch) = whole.split_at(whole.find("pools:").unwrap());
    let _swarm = plane.swarm(Some(&plane.config(&whole)), &[]).await;
    let folder = plane.dir().join("teams");
    fs::create_dir(&folder).unwrap();
    let write = |name: &str, text: &str| fs::write(folder.join(name), text).unwrap();
    let shop = |max_nodes: u32| format!("pools: [{{name: shop, max_nodes: {max_nodes}}}]");
    [("ebbtide.yaml", main), ("batch.yaml", batch), ("shop.yaml", &shop(1))]
        .iter()
        .for_each(|(name, text)| write(name, text));
    let values = json!({"poolFiles": {"batch": batch, "shop": shop(1)}});
    let start = || plane.daemon_with(&folder, &[], values.clone());
    let mut daemon = start();
    wait_for_fleet(&plane, &["small-1"]).await;

    // Had the file been applied with the mistyped key left out, the idle node would go.
    write("batch.yaml", &batch.replace("min_nodes", "minNodes"));
    write("shop.yaml", &shop(2));
    wait_for_metric(&daemon, r#"ebbtide_pool_max_nodes{pool="shop"}"#, 2.0).await;
    wait_for_metric(&daemon, REFUSED, 1.0).await;
    wait_for_event(&plane, "ConfigRefused batch.yaml").await;
    let table = plane.ebbtide(&["status"]).await.success();
    assert!(
        table.contains("The file batch.yaml is refused, so its last good") && table.contains("minNodes"),
        "{table}"
    );
    assert_eq!(plane.ebbtide(&["run", "--validate", "--config", "teams"]).await.code, Some(2));

    daemon.stop().await;
    let daemon = start();
    wait_for_metric(&daemon, r#"ebbtide_pool_min_nodes{pool="batch"}"#, 1.0).await;
    wait_for_metric(&daemon, "ebbtide_config_last_reload_successful", 0.0).await;
    wait_for_passes(&daemon).await;
    wait_for_fleet(&plane, &["small-1"]).await;

    write("batch.yaml", &batch.replace("min_nodes: 1", "min_nodes: 2"));
    wait_for_fleet(&plane, &["small-1", "small-2"]).await;
    assert_eq!(metric(&daemon, REFUSED).await, None);
    assert_eq!(plane.ebbtide(&["status", "-o", "json"]).await.json()["refused_files"], json!([]));
}
