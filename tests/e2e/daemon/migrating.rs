//! Migrations, with Clusterman's definition of NodeMigration and with ours.

use std::path::Path;

use serde_json::{Value, json};

use super::fixture::*;
use super::history::History;
use crate::harness::*;

const MIGRATIONS: &str = "/apis/clusterman.yelp.com/v1/nodemigrations";
const STATUS: &str = "clusterman.yelp.com/migration_status";
const ATTEMPTS: &str = "clusterman.yelp.com/attempts";
const OURS: &str = include_str!("../../../deploy/chart/crds/nodemigration.yaml");
const OLD: &str = "5.15.0-1034-aws";
const NEW: &str = "6.1.94-99.176.amzn2023.x86_64";

fn config_with(settings: &str) -> String {
    config("1h").replace("max_nodes: 10\n  max_remove: 1", &format!("max_nodes: 25\n  {settings}"))
}

/// That many nodes of the old kernel, with two pods of `web` on each, and a swarm whose new machines have the new one.
async fn old_pool(plane: &ControlPlane, config: &Path, nodes: u32) -> Process {
    let replicas = format!("small={nodes}");
    let mut swarm = plane.swarm(Some(config), &["--keep", "--kernel", OLD, "--replicas", &replicas]).await;
    plane.wait_for_nodes(nodes as usize).await;
    plane.apply(objects::deployment("web", 2 * nodes, "1800m", "1Gi")).await;
    wait_for_pods(plane, "web", 2 * nodes as usize).await;
    swarm.stop().await;
    plane.swarm(Some(config), &["--kernel", NEW]).await
}

async fn with_kernel(plane: &ControlPlane, kernel: &str) -> usize {
    plane.nodes().await.iter().filter(|node| node["status"]["nodeInfo"]["kernelVersion"] == kernel).count()
}

/// As Clusterman's own documentation has it: with no attempts label.
fn migration(name: &str, subject: &str, operator: &str, target: &str) -> Value {
    json!({
        "apiVersion": "clusterman.yelp.com/v1", "kind": "NodeMigration",
        "metadata": {"name": name, "labels": {(STATUS): "pending"}},
        "spec": {"cluster": "prod", "pool": "batch", "condition": {"trait": subject, "operator": operator, "target": target}},
    })
}

/// Waits for that status, and returns the label of the attempts.
async fn wait_for_status(plane: &ControlPlane, name: &str, status: &str) -> String {
    wait_for(&format!("{name} is {status}"), async || {
        let labels = plane.get(&format!("{MIGRATIONS}/{name}")).await?["metadata"]["labels"].take();
        assert!(
            labels[STATUS] == status || !["failed", "completed", "skipped"].iter().any(|end| labels[STATUS] == *end),
            "{labels}"
        );
        (labels[STATUS] == status).then(|| labels[ATTEMPTS].as_str().unwrap().to_owned())
    })
    .await
}

async fn listed(plane: &ControlPlane, name: &str) -> Value {
    let list = plane.ebbtide(&["migrate", "list", "-o", "json"]).await.json();
    list["migrations"].as_array().unwrap().iter().find(|each| each["name"] == name).unwrap().clone()
}

#[tokio::test]
async fn twenty_nodes_under_a_budget_get_a_new_kernel_across_a_restart_and_no_pod_waits() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config_with("migration: {rate: 20%}"));
    let _swarm = old_pool(&plane, &path, 20).await;
    plane.apply(objects::budget("web", 36)).await;
    let mut daemon = plane.daemon(&path, &[]);
    wait_for_passes(&daemon).await;
    let start = ["migrate", "start", "kernel", "ge", "6.1", "--name", "roll"];
    assert!(plane.ebbtide(&start).await.stderr.contains("apply deploy/chart/crds/nodemigration.yaml"));

    plane.apply_yaml(OURS).await;
    wait_until("the kind is served", async || plane.try_call("GET", MIGRATIONS, None).await.is_ok()).await;
    let trial =
        plane.ebbtide(&[&start[..], &["--dry-run", "--config", path.to_str().unwrap()]].concat()).await.success();
    assert!(trial.contains("It would replace 20 nodes") && plane.list(MIGRATIONS).await.is_empty(), "{trial}");
    let history = History::begin(&plane, "app=web").await;
    let mut waiting = Process::spawn("ebbtide migrate", &mut plane.command(&[&start[..], &["--wait"]].concat()));

    let is_half_way = async || {
        with_kernel(&plane, OLD).await <= 12 && plane.nodes().await.iter().any(|node| has_taint(node, TERMINATING))
    };
    wait_until("it is in the middle of a drain, half way through", is_half_way).await;
    daemon.signal("KILL");
    daemon.wait().await;
    assert!(with_kernel(&plane, OLD).await > 0);
    let status = plane.ebbtide(&["status"]).await.success();
    assert!(status.contains("kernel ge 6.1") && status.contains("inprogress"), "{status}");
    let plan = plane.ebbtide(&["plan", "-o", "json"]).await.json();
    assert_eq!(plan["migrations"][0]["name"], "roll");

    let daemon = plane.daemon(&path, &[]);
    assert_eq!(wait_for_status(&plane, "roll", "completed").await, "0");
    assert_eq!(waiting.wait().await.success(), "roll: completed, 20/20 nodes replaced\n");
    wait_for_pods(&plane, "web", 40).await;
    assert_eq!((with_kernel(&plane, OLD).await, with_kernel(&plane, NEW).await, replicas(&plane).await), (0, 20, 20));
    for number in 1..=20 {
        history.up_to(&format!("removed small-{number}")).await;
    }
    let seen = history.up_to("removed small-1").await;
    assert!(seen.refused.is_empty() && seen.fewest_ready >= 36 && seen.fewest_usable == 20, "{seen:?}");
    wait_for_metric(&daemon, r#"ebbtide_migrations{pool="batch",status="completed"}"#, 1.0).await;
    wait_for_event(&plane, "roll is completed").await;
}

#[tokio::test]
async fn with_clustermans_definition_it_stops_fails_and_counts_attempts() {
    let Some(definition) = shared_data("crds/clusterman.yelp.com_nodemigrations.yaml") else { return };
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    plane.apply_yaml(&std::fs::read_to_string(definition).unwrap()).await;
    stop_failure_and_attempts(&plane).await;

    let refusal = plane.ebbtide(&["migrate", "start", "kubelet", "ge", "1.30"]).await.stderr;
    assert!(refusal.contains("lacks the trait kubelet"), "{refusal}");
    plane.apply_yaml(OURS).await;
    let start = async || plane.ebbtide(&["migrate", "start", "kubelet", "ge", "1.30"]).await.stdout.contains("created");
    wait_until("ours has taken its place", start).await;
    assert_eq!(listed(&plane, "too-new").await["status"], "failed");
}

#[tokio::test]
async fn with_our_definition_it_stops_fails_and_counts_attempts() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    plane.apply_yaml(OURS).await;
    stop_failure_and_attempts(&plane).await;
}

async fn stop_failure_and_attempts(plane: &ControlPlane) {
    let path = plane.config(&config_with("migration: {}"));
    let _swarm = old_pool(plane, &path, 2).await;
    let mut daemon = plane.daemon(&path, &["--record", "run"]);

    plane.apply(migration("malformed", "kernel", "ge", "newest")).await;
    plane.apply(migration("too-new", "kernel", "ge", "7")).await;
    assert_eq!(wait_for_status(plane, "too-new", "failed").await, "1");
    assert!(listed(plane, "too-new").await["detail"].as_str().unwrap().contains(NEW));
    wait_for_status(plane, "malformed", "skipped").await;
    wait_for_fleet(plane, &["small-1", "small-2", "small-3"]).await;

    // These pods take their whole grace period to stop, so the drain is still under way when the stop comes.
    let mut slow = annotated(preferring("small-1", "slow", 1, "100m"), "swarm.ebbtide.dev/stop-after", "10m");
    slow["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 600.into();
    plane.apply(slow).await;
    wait_for_pods(plane, "slow", 1).await;
    let only_the_first = ["-l", "kubernetes.io/hostname=small-1"];
    plane
        .ebbtide(&[&["migrate", "start", "kernel", "ge", "6", "--name", "stopped"], &only_the_first[..]].concat())
        .await
        .success();
    wait_until("its drain begins", async || has_taint(&plane.node("small-1").await.unwrap(), TERMINATING)).await;
    assert_eq!(
        plane.ebbtide(&["migrate", "stop", "--pool", "batch", "--dry-run"]).await.success(),
        "stopped: would be stopped\n"
    );
    assert_eq!(plane.ebbtide(&["migrate", "stop", "--pool", "batch"]).await.success(), "stopped: stopped\n");
    assert_eq!(wait_for_status(plane, "stopped", "skipped").await, "0");
    wait_for_fleet(plane, &["small-1", "small-2", "small-3", "small-4"]).await;

    let pin = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    for node in ["small-1", "small-2"] {
        plane.patch(&format!("{NODES}/{node}"), pin.clone()).await;
    }
    plane.config(&config_with("migration: {expected_duration: 1s, max_attempts: 4}"));
    wait_for_metric(&daemon, r#"ebbtide_config_reloads_total{result="applied"}"#, 1.0).await;
    let mut pinned = migration("pinned", "kernel", "ge", "6");
    pinned["metadata"]["labels"][ATTEMPTS] = "1".into();
    plane.apply(pinned).await;
    assert_eq!(wait_for_status(plane, "pinned", "failed").await, "4");
    wait_for_metric(&daemon, r#"ebbtide_migration_attempts_failed_total{pool="batch"}"#, 4.0).await;
    assert_eq!(with_kernel(plane, OLD).await, 2);
    daemon.stop().await;
    let replayed =
        Process::run(simulator().current_dir(plane.dir()).args(["replay", "run", "-o", "json"])).await.json();
    assert!(replayed["same"].as_u64().unwrap() >= 10 && replayed["differences"] == json!([]), "{replayed}");
}

#[tokio::test]
async fn without_the_right_the_daemon_runs_on_and_a_dry_run_writes_nothing() {
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(&config_with("migration: {}"));
    let _swarm = old_pool(&plane, &path, 1).await;
    plane.apply_yaml(OURS).await;
    let created = plane.apply(migration("roll", "kernel", "ge", "6")).await;
    let revision =
        async || plane.get(&format!("{MIGRATIONS}/roll")).await.unwrap()["metadata"]["resourceVersion"].take();
    let mut dry_run = plane.daemon(&path, &["--dry-run"]);
    wait_for_metric(&dry_run, r#"ebbtide_planned_nodes{pool="batch",action="add",reason="migration"}"#, 1.0).await;
    wait_for_passes(&dry_run).await;
    dry_run.stop().await;

    let grant = async |groups: &[&str]| {
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "daemon"}));
        let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
        plane.apply(json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules})).await;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "daemon"});
        let subjects = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "ebbtide"}]);
        let binding = json!({"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects});
        plane.apply(binding).await;
    };
    let others = ["", "apps", "policy", "storage.k8s.io", "events.k8s.io", "coordination.k8s.io", "cluster.x-k8s.io"];
    grant(&others).await;
    let account = plane.kubeconfig_of("default", "ebbtide").await;
    let as_daemon = ["--kubeconfig", account.to_str().unwrap()];
    let mut daemon = plane.daemon(&path, &as_daemon);
    daemon.wait_for_output("migrations are off").await;
    wait_for_passes(&daemon).await;
    let check =
        plane.ebbtide(&[&["check", "--config", path.to_str().unwrap()], &as_daemon[..]].concat()).await.success();
    assert!(check.contains("may not list, watch, patch nodemigrations"), "{check}");
    assert_eq!((revision().await, replicas(&plane).await), (created["metadata"]["resourceVersion"].clone(), 1));

    grant(&[&others[..], &["clusterman.yelp.com"]].concat()).await;
    wait_for_status(&plane, "roll", "completed").await;
    wait_for_fleet(&plane, &["small-2"]).await;

    let completed = r#"ebbtide_migrations{pool="batch",status="completed"}"#;
    wait_for_metric(&daemon, completed, 1.0).await;
    grant(&others).await;
    wait_until("it forgets what it can no longer watch", async || metric(&daemon, completed).await.is_none()).await;
    wait_for_metric(&daemon, "ebbtide_view_age_seconds", 0.0).await;
}
