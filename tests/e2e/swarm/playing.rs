//! What the swarm does with no daemon.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// Its devices need Kubernetes 1.34.
const CONFIG: &str = "
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: batch
  max_nodes: 500
  groups:
  - name: small
    provider: capi
    node:
      allocatable: {cpu: 2, memory: 4Gi, pods: 20}
      volume_limits: {disks.example.com: 3}
      devices: [{driver: gpu.example.com, count: 2}]
  - {name: scarce, provider: capi}
  - {name: lost, provider: capi}
  - {name: slow, provider: capi}
";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

fn cluster_api(version: &str, path: &str) -> String {
    format!("/apis/cluster.x-k8s.io/{version}/namespaces/default/{path}")
}

async fn resize(plane: &ControlPlane, version: &str, replicas: u32) {
    plane.patch(&cluster_api(version, "machinedeployments/small/scale"), json!({"spec": {"replicas": replicas}})).await;
}

async fn grows_and_loses_the_marked_machine(plane: &ControlPlane, version: &str) {
    resize(plane, version, 3).await;
    plane.wait_for_nodes(3).await;
    let node = plane.node("small-2").await.unwrap();
    assert_eq!(node["spec"]["providerID"], "swarm://default/small-2");
    assert_eq!(node["status"]["addresses"][0]["address"], "240.0.0.2");
    assert_eq!(node["status"]["allocatable"]["cpu"], "2");
    assert_eq!(node["metadata"]["labels"]["clusterman.com/pool"], "batch");
    let deployment = cluster_api(version, "machinedeployments/small");
    wait_until("all have joined", async || plane.get(&deployment).await.unwrap()["status"]["readyReplicas"] == 3).await;

    let marked = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": "yes"}}});
    plane.patch(&cluster_api(version, "machines/small-2"), marked).await;
    resize(plane, version, 2).await;
    plane.wait_for_nodes(2).await;
    assert_eq!(names(&plane.nodes().await), ["small-1", "small-3"]);
}

#[tokio::test]
async fn it_plays_machines_and_pods_and_removes_only_its_own() {
    let Some(()) = needs_kubernetes(34) else { return };
    let Some(mut plane) = ControlPlane::start(Options::default()).await else { return };
    let config = plane.config(CONFIG);
    let mut swarm = plane.swarm(Some(&config), &["--keep"]).await;
    grows_and_loses_the_marked_machine(&plane, "v1beta2").await;

    // Neither a new swarm nor a new API server loses a machine or makes one too many.
    swarm.stop().await.success();
    let unserved = ["swarm", "--api-version", "v1beta1", "--kubeconfig"];
    let refused = Process::run(simulator().args(unserved).arg(&plane.kubeconfig)).await;
    assert!(refused.code == Some(2) && refused.stderr.contains("as v1beta2, not as v1beta1"), "{refused:?}");
    let mut swarm = plane.swarm(Some(&config), &[]).await;
    plane.start_api_server().await;
    resize(&plane, "v1beta2", 3).await;
    plane.wait_for_nodes(3).await;
    assert_eq!(names(&plane.nodes().await), ["small-1", "small-3", "small-4"]);

    plane.apply(objects::idle_node("foreign", "1", "1Gi", &[])).await;
    plane.apply(objects::node("lent", "1", "1Gi", &[])).await;
    let pod_on = |node: &str, name: &str, annotations: Value| {
        let mut pod = objects::pod(name, "10m", "1Mi");
        pod["spec"]["nodeName"] = node.into();
        pod["spec"]["terminationGracePeriodSeconds"] = 3600.into();
        pod["metadata"]["annotations"] = annotations;
        pod
    };
    plane.apply(pod_on("foreign", "untouched", json!({}))).await;
    plane.apply(pod_on("lent", "stubborn", json!({"swarm.ebbtide.dev/stop-after": "2h"}))).await;
    plane.apply(pod_on("lent", "brief", json!({"swarm.ebbtide.dev/run-for": "100ms"}))).await;
    plane.apply(objects::deployment("web", 3, "1500m", "1Gi")).await;
    wait_until("the pods run", async || plane.ready_pods("app=web").await == 3).await;
    wait_until("one finishes", async || plane.pods("app=brief").await[0]["status"]["phase"] == "Succeeded").await;

    plane.delete(&format!("{PODS}/stubborn")).await;
    plane.scale("web", 0).await;
    wait_until("the pods stop", async || plane.pods("app=web").await.is_empty()).await;
    assert_eq!(plane.pods("app=stubborn").await.len(), 1);
    plane.delete(&format!("{PODS}/stubborn?gracePeriodSeconds=1")).await;
    wait_until("its grace period ends", async || plane.pods("app=stubborn").await.is_empty()).await;

    swarm.stop().await.success();
    assert_eq!(names(&plane.nodes().await), ["foreign"]);
    assert_eq!(plane.pods("app=untouched").await[0]["status"]["phase"], "Pending");
    assert!(plane.list(LEASES).await.is_empty());
    assert!(plane.list("/apis/storage.k8s.io/v1/csinodes").await.is_empty());
    wait_until("the definitions are gone", async || plane.list(DEFINITIONS).await.is_empty()).await;
}

#[tokio::test]
async fn it_plays_both_versions_of_the_real_definitions_and_leaves_them() {
    let Some(()) = needs_kubernetes(34) else { return };
    let Some(definitions) = shared_data("crds") else { return };
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    for kind in ["machinedeployments", "machinesets", "machines"] {
        plane.apply_yaml(&fs::read_to_string(definitions.join(format!("cluster.x-k8s.io_{kind}.yaml"))).unwrap()).await;
    }
    let config = plane.config(CONFIG);
    for version in ["v1beta2", "v1beta1"] {
        let flags = ["--api-version", version, "--replicas", "scarce=1", "--fault", "scarce=sold-out"];
        let mut swarm = plane.swarm(Some(&config), &flags).await;
        grows_and_loses_the_marked_machine(&plane, version).await;
        wait_until("the order fails", async || {
            let machine = plane.get(&cluster_api(version, "machines/scarce-1")).await;
            machine.is_some_and(|machine| machine["status"]["conditions"][0]["reason"] == "InsufficientResources")
        })
        .await;
        swarm.stop().await.success();
        assert!(plane.list(&cluster_api(version, "machines")).await.is_empty());
        assert_eq!(plane.list(DEFINITIONS).await.len(), 3);
    }
}

#[tokio::test]
async fn faults_show_as_they_would_and_a_killed_swarm_can_be_cleaned_up() {
    let Some(()) = needs_kubernetes(34) else { return };
    let Some(plane) = ControlPlane::start(Options { node_lifecycle: true, ..Options::API_ONLY }).await else { return };
    let config = plane.config(CONFIG);
    let flags = "--heartbeat 1s --dies-after 2s --slow-boot 1h --replicas small=2 --replicas lost=1 --replicas slow=1 \
                 --fault small=dies:50% --fault lost=never-joins --fault batch/slow=slow";
    let swarm = plane.swarm(Some(&config), &flags.split_whitespace().collect::<Vec<_>>()).await;
    wait_until("the cluster notices a dead node and a live one", async || {
        let nodes = plane.nodes().await;
        nodes.len() == 2 && is_ready(&nodes[0]) && has_taint(&nodes[1], "node.kubernetes.io/unreachable")
    })
    .await;
    assert_eq!(names(&plane.nodes().await), ["small-1", "small-2"]);
    let has_devices = |slice: &Value| slice["spec"]["nodeName"] == "small-1" && slice["spec"]["devices"][1].is_object();
    wait_until("the live node has its devices", async || plane.list(SLICES).await.iter().any(has_devices)).await;
    let machines = cluster_api("v1beta2", "machines");
    assert_eq!(names(&plane.list(&machines).await), ["lost-1", "slow-1", "small-1", "small-2"]);

    let run = async |args: &[&str]| {
        Process::run(simulator().args(["swarm", "--kubeconfig"]).arg(&plane.kubeconfig).args(args)).await
    };
    let rival = run(&["--name", "rival", "--config", config.to_str().unwrap()]).await;
    assert!(rival.code == Some(1) && rival.stderr.contains("not this swarm's"), "{rival:?}");
    drop(swarm);
    run(&["--name", "rival", "--clean"]).await.success();
    assert_eq!(plane.list(&machines).await.len(), 4);
    run(&["--clean"]).await.success();
    assert!(plane.nodes().await.is_empty());
    assert!(plane.list(SLICES).await.is_empty());
}

#[tokio::test]
async fn it_never_picks_a_cluster_by_itself() {
    let unnamed = Process::run(simulator().arg("swarm")).await;
    assert!(unnamed.code == Some(2) && unnamed.stderr.contains("--kubeconfig"), "{unnamed:?}");

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "{current-context: a, contexts: [{name: a}, {name: b}]}").unwrap();
    let ambiguous = Process::run(simulator().args(["swarm", "--kubeconfig"]).arg(file.path())).await;
    assert!(ambiguous.code == Some(2) && ambiguous.stderr.contains("--context"), "{ambiguous:?}");
}

#[tokio::test]
async fn its_errors_hold_no_credentials() {
    let kubeconfig = |login: &str, user: &str| {
        let cluster = format!("clusters: [{{name: a, cluster: {{server: 'https://{login}127.0.0.1:1'}}}}]");
        let context = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]";
        format!("{cluster}\n{context}\nusers: [{{name: a, user: {{{user}}}}}]")
    };
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, 'echo hunter2; exit 1']}";
    for (text, cause) in [
        (kubeconfig("", plugin), "credential plugin"),
        (kubeconfig("me:hunter2@", "token: hunter2"), "cannot reach https://127.0.0.1:1"),
        (kubeconfig("", "token: [hunter2"), "malformed"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let failed = Process::run(simulator().args(["swarm", "--kubeconfig"]).arg(file.path())).await;
        assert!(failed.stderr.contains(cause) && !failed.stderr.contains("hunter2"), "{failed:?}");
    }
}
