//! `ebbtide mcp`, driven by the official Python client.

use std::path::Path;

use super::machines::{CONFIG, replicas};
use super::user::pod_on;
use crate::harness::*;

pub async fn serves_the_official_client(plane: &ControlPlane) {
    let Some(mcp) = find_program("mcp") else { return };
    let config = plane.config(CONFIG);
    let mut swarm = plane.swarm(Some(&config), &[]).await;
    plane.apply(objects::node("base", "4", "8Gi", &[("clusterman.com/pool", "batch")])).await;

    let mut python = command(mcp.with_file_name("python"));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/operate/mcp_client.py"));
    python.arg(env!("CARGO_BIN_EXE_ebbtide")).arg(&plane.kubeconfig).arg(&config);
    let mut client = Process::spawn("the MCP client", &mut python);
    client.wait_for_output("provisioned small-1").await;
    plane.apply(pod_on("small-1", "tenant")).await;
    client.wait().await.success();

    assert_eq!(names(&plane.nodes().await), ["base"]);
    assert_eq!(replicas(plane).await, 0);
    assert!(plane.pods("").await.is_empty());
    plane.delete(&format!("{NODES}/base")).await;
    swarm.stop().await.success();
}
