//! Dry runs, single passes, signals, reloads and Events.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::fixture::*;
use crate::harness::*;

const NO_CONTROLLERS: Options = Options { scheduler: true, ..Options::API_ONLY };
const STATES: &str = "/api/v1/configmaps?labelSelector=ebbtide.dev/state";

async fn refused_pod(plane: &ControlPlane, name: &str, cpu: &str) {
    plane.apply(objects::pod(name, cpu, "1Gi")).await;
    let path = format!("{PODS}/{name}");
    let is_refused = async || plane.get(&path).await.unwrap()["status"]["conditions"][0]["reason"] == "Unschedulable";
    wait_until("the scheduler refuses the pod", is_refused).await;
}

/// Everything that the daemon could write to.
async fn written(plane: &ControlPlane) -> Value {
    let nodes = plane.nodes().await;
    let nodes: Vec<_> =
        nodes.iter().map(|n| json!([n["spec"], n["metadata"]["labels"], n["metadata"]["annotations"]])).collect();
    json!([nodes, replicas(plane).await, plane.list(STATES).await, plane.get(LEASE).await, events(plane).await])
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_a_single_pass_buys_once() {
    let Some(plane) = ControlPlane::start(NO_CONTROLLERS).await else { return };
    let path = plane.config(&config("0s"));
    let _swarm = plane.swarm(Some(&path), &["--replicas", "small=1"]).await;
    plane.wait_for_nodes(1).await;
    let before = written(&plane).await;

    let mut dry = plane.daemon(&path, &["--dry-run", "--log-format", "json", "--record", "recording"]);
    dry.wait_for_output("would remove a node").await;
    refused_pod(&plane, "too-big", "64").await;
    plane.apply(objects::pod("first", "3", "1Gi")).await;
    wait_for_pods(&plane, "first", 1).await;
    refused_pod(&plane, "second", "3").await;
    dry.wait_for_output("would add machines").await;
    wait_for_passes(&dry).await;
    let stopped = dry.stop().await;
    assert_eq!((stopped.code, &*stopped.stdout), (Some(0), ""));
    assert_eq!(written(&plane).await, before);
    let lines: Vec<Value> = stopped.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let saying = |key: &str, text: &str| lines.iter().filter(|line| line[key] == text).count();
    assert_eq!(saying("reason", "too-big"), 1, "{}", stopped.stderr);
    assert_ne!(fs::read_dir(plane.dir().join("recording")).unwrap().count(), 0);

    // A missing right is named, and a dry run needs only the manual's roles for reading.
    let path = path.to_str().unwrap();
    let account = account_with(&plane, &[]).await;
    let as_account = ["run", "--config", path, "--once", "--dry-run", "--kubeconfig", account.to_str().unwrap()];
    let refused = plane.ebbtide(&as_account).await;
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("error: cannot list nodes"), "{}", refused.stderr);
    account_with(&plane, &["ebbtide-read-state", "ebbtide-read"]).await;
    let allowed = wait_for("the role takes effect", async || {
        Some(plane.ebbtide(&as_account).await).filter(|run| !run.stderr.contains("is forbidden"))
    })
    .await;
    assert!(allowed.code == Some(0) && allowed.stderr.contains("would add machines"), "{}", allowed.stderr);

    for _ in 0..2 {
        plane.ebbtide(&["run", "--config", path, "--once"]).await.success();
        assert_eq!(replicas(&plane).await, 2);
        assert!(plane.get(LEASE).await.unwrap()["spec"]["holderIdentity"].is_null());
    }
    wait_for_event(&plane, "too-big NoScaleUp too-big").await;
}

#[tokio::test]
async fn it_reloads_a_swapped_config_refuses_a_bad_one_and_stops_cleanly() {
    let Some(plane) = ControlPlane::start(NO_CONTROLLERS).await else { return };
    let _swarm = plane.swarm(Some(&plane.config(&config("1h"))), &[]).await;
    // This is how the kubelet updates a mounted ConfigMap.
    let swap = |version: &str, text: &str| {
        fs::create_dir(plane.dir().join(version)).unwrap();
        plane.write(&format!("{version}/mounted.yaml"), text);
        symlink(version, plane.dir().join("..next")).unwrap();
        fs::rename(plane.dir().join("..next"), plane.dir().join("..data")).unwrap();
    };
    swap("v1", &format!("{}- {{name: spare, max_nodes: 1}}\n", config("1h")));
    let path = plane.dir().join("mounted.yaml");
    symlink("..data/mounted.yaml", &path).unwrap();
    let mut daemon = plane.daemon(&path, &[]);
    wait_for_metric(&daemon, r#"ebbtide_pool_max_nodes{pool="spare"}"#, 1.0).await;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(scrape(daemon.port, probe).await.unwrap().0, 200);
    }

    refused_pod(&plane, "too-big", "64").await;
    wait_for_event(&plane, "too-big NoScaleUp too-big").await;

    swap("v2", &config("1h").replace("max_nodes", "max_nodez"));
    wait_for_metric(&daemon, "ebbtide_config_last_reload_successful", 0.0).await;
    daemon.wait_for_output("max_nodez").await;
    swap("v3", &format!("state_namespace: default{}", config("1h")));
    daemon.wait_for_output("`state_namespace` needs a restart").await;
    assert_eq!(metric(&daemon, r#"ebbtide_pool_max_nodes{pool="spare"}"#).await, Some(1.0));

    swap("v4", &config("1h").replace("max_nodes: 10", "max_nodes: 10\n  min_nodes: 1"));
    wait_for_fleet(&plane, &["small-1"]).await;
    assert_eq!(metric(&daemon, "ebbtide_config_last_reload_successful").await, Some(1.0));
    let (_, metrics) = scrape(daemon.port, "/metrics").await.unwrap();
    assert!(!metrics.contains("spare"), "{metrics}");

    swap("v5", &format!("{}  - {{name: missing, provider: capi, price: 1}}\n", config("1h")));
    wait_for_event(&plane, "ebbtide-state-batch BrakeOn provider-unavailable on missing").await;
    wait_for_metric(&daemon, r#"ebbtide_brakes{pool="batch",group="missing",brake="provider-unavailable"}"#, 1.0).await;
    assert_eq!(events(&plane).await.iter().filter(|event| event.contains("NoScaleUp too-big")).count(), 1);

    assert_eq!(daemon.stop().await.code, Some(0));
    assert!(plane.get(LEASE).await.unwrap()["spec"]["holderIdentity"].is_null());
}

#[tokio::test]
async fn with_no_api_server_it_is_alive_but_not_ready() {
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = format!(
        "{{current-context: c, contexts: [{{name: c, context: {{cluster: c}}}}],
          clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{}'}}}}]}}",
        free_port()
    );
    fs::write(folder.path().join("kubeconfig"), kubeconfig).unwrap();
    let run = |config: &str| {
        fs::write(folder.path().join("config.yaml"), config).unwrap();
        let mut command = ebbtide();
        command.current_dir(&folder).args(["run", "--config", "config.yaml", "--kubeconfig", "kubeconfig"]);
        Process::spawn("ebbtide run", &mut command)
    };
    let refused = run(&config("1h").replace("provider: capi, ", "")).wait().await;
    assert_eq!(refused.code, Some(2));
    assert!(refused.stderr.contains("batch/small has no `provider`"), "{}", refused.stderr);

    let mut daemon = run(&config("1h"));
    daemon.wait_for_output("cannot list nodes").await;
    let log = daemon.stderr();
    let port = log.split("address=127.0.0.1:").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    assert_eq!(scrape(port, "/healthz").await.unwrap().0, 200);
    assert_eq!(scrape(port, "/readyz").await.unwrap().0, 503);
    assert_eq!(daemon.stop().await.code, Some(0));
}
