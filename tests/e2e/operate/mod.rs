//! `ebbtide nodes`, `volumes`, `import`, `mcp` and `completions`.

mod by_name;
mod importing;
mod inventory;
mod machines;
mod mcp;
mod service;
mod user;
mod volumes;

use crate::harness::*;

#[tokio::test]
async fn nodes_are_listed_cordoned_and_drained_with_no_config_and_no_daemon() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let _swarm = plane.swarm(None, &[]).await;
    inventory::set_up(&plane).await;
    inventory::lists_and_shows(&plane).await;
    inventory::refuses_limited_credentials(&plane).await;
    service::cordons_and_uncordons(&plane).await;
    service::extends(&plane).await;
    service::drains(&plane).await;
}

#[tokio::test]
async fn workers_are_ordered_and_destroyed_with_no_daemon_by_command_and_by_mcp() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    mcp::serves_the_official_client(&plane).await;
    by_name::orders_and_destroys(&plane).await;
}

#[tokio::test]
async fn bash_completes_a_subcommand() {
    let Some(bash) = find_program("bash") else { return };
    let script = Process::run(ebbtide().args(["completions", "bash"])).await.success();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let ask = r#"source "$0"; COMP_WORDS=(ebbtide nodes pro); COMP_CWORD=2; _ebbtide ebbtide pro nodes; echo "${COMPREPLY[@]}""#;
    assert_eq!(Process::run(command(bash).args(["-c", ask]).arg(file.path())).await.success(), "provision\n");
    assert_eq!(Process::run(ebbtide().args(["completions", "csh"])).await.code, Some(2));
}
