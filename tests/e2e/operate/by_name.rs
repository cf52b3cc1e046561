//! Ordering and destruction with no daemon, from a stand-in webhook server that can be made to fail.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::routing::{get, put};
use axum::{Json, Router};
use http::StatusCode;
use serde_json::{Value, json};

use super::user::*;
use crate::harness::*;

const CAPACITY: usize = 5;

#[derive(Default)]
struct Host {
    machines: BTreeSet<String>,
    /// What a deletion is answered with instead of being done.
    fault: Option<StatusCode>,
    is_listing_down: bool,
}

type Shared = Arc<Mutex<Host>>;

async fn serve(host: Shared) -> String {
    let list = async |State(host): State<Shared>| {
        let machine = |name| json!({"name": name, "owner": "ebbtide", "state": "running", "provider_id": format!("test://{name}")});
        let host = host.lock().unwrap();
        let status = if host.is_listing_down { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        (status, Json(json!({"machines": host.machines.iter().map(machine).collect::<Vec<_>>()})))
    };
    let create = async |State(host): State<Shared>, Path(name): Path<String>, _body: String| {
        let machines = &mut host.lock().unwrap().machines;
        if machines.len() < CAPACITY && machines.insert(name) {
            StatusCode::OK
        } else {
            StatusCode::INSUFFICIENT_STORAGE
        }
    };
    let delete = async |State(host): State<Shared>, Path(name): Path<String>| {
        let mut host = host.lock().unwrap();
        host.fault.unwrap_or_else(|| if host.machines.remove(&name) { StatusCode::OK } else { StatusCode::NOT_FOUND })
    };
    let routes = Router::new().route("/groups/vm/machines", get(list));
    let routes = routes.route("/groups/vm/machines/{name}", put(create).delete(delete)).with_state(host);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, routes).await });
    url
}

async fn join(plane: &ControlPlane, name: &str, id: &str, labels: &[(&str, &str)]) {
    let mut node = objects::idle_node(name, "2", "4Gi", &[&[("clusterman.com/pool", "lab")], labels].concat());
    node["spec"] = json!({"providerID": format!("test://{id}")});
    plane.apply(node).await;
    plane.patch(&format!("{NODES}/{name}"), json!({"spec": {"taints": null}})).await;
}

pub async fn orders_and_destroys(plane: &ControlPlane) {
    let host = Shared::default();
    let machines = || host.lock().unwrap().machines.iter().cloned().collect::<Vec<_>>();
    let (url, token) = (serve(host.clone()).await, plane.write("token", "a-token-for-this-test"));
    let config = plane.config(&format!(
        "
providers: {{hook: {{kind: webhook, url: '{url}', token: {{file: '{}'}}, refresh: 100ms}}}}
pools: [{{name: lab, max_nodes: 9, drain: {{settle: 0s}}, groups: [{{name: vm, provider: hook, size: medium}}]}}]
",
        token.display()
    ));
    let line = ["nodes", "provision", "--config", "config.yaml", "--count=3", "--ttl=4h", "--size=medium", "--wait"];
    let mut waiting = Process::spawn("the order", &mut plane.command(&line));
    waiting.wait_for_output("0 of 3 workers").await;
    let first = machines();
    let listed = json_of(plane, "nodes list --config config.yaml --pool lab").await;
    assert_eq!(
        (&listed["nodes"][2]["name"], &listed["nodes"][2]["status"]),
        (&json!(first[2]), &json!("provisioning"))
    );
    for name in &first {
        join(plane, name, name, &[]).await;
    }
    let waited = waiting.wait().await;
    assert!(
        waited.stderr.contains("no daemon has run") && waited.success().contains(&format!("node/{} ready", first[2]))
    );
    assert_eq!(annotation(plane, &first[0], "ebbtide.dev/reserved").await, "true");
    assert_eq!(plane.node(&first[0]).await.unwrap()["metadata"]["labels"]["ebbtide.dev/group"], "vm");

    // What a provider made before it ran out is reserved too, by the next daemon.
    refused(plane, "nodes provision --config config.yaml --count 3 --ttl 1h", 1, &["reserved only", "sold out"]).await;
    let late: Vec<_> = machines().into_iter().filter(|name| !first.contains(name)).collect();
    join(plane, &late[0], &late[0], &[]).await;
    plane.daemon(&config, &["--once"]).wait().await.success();
    assert_eq!(annotation(plane, &late[0], "ebbtide.dev/reserved").await, "true");

    never_destroys_what_is_not_ours(plane, &late).await;
    assert_eq!(machines().len(), CAPACITY);
    finishes_when_repeated(plane, &host, &first).await;
    assert_eq!(machines(), late);
    asks_on_a_terminal(plane, &late[1]).await;
    assert_eq!(machines(), late[..1]);
}

async fn never_destroys_what_is_not_ours(plane: &ControlPlane, late: &[String]) {
    let relabelled = json!({"metadata": {"labels": {"worker-type": "permanent"}}});
    plane.patch(&format!("{NODES}/{}", late[0]), relabelled).await;
    join(plane, "head", "head", &[("node-role.kubernetes.io/control-plane", ""), ("worker-type", "burst")]).await;
    join(plane, "plain", "plain", &[]).await;
    join(plane, "theirs", "theirs", &[("worker-type", "burst"), ("ebbtide.dev/group", "vm")]).await;
    plane.apply(objects::idle_node("unknown", "1", "1Gi", &[])).await;
    for (name, words) in [
        (late[0].as_str(), "is a permanent node"),
        ("head", "is a permanent node"),
        ("plain", "is a permanent node"),
        ("theirs", "no provider of the config lists"),
        (&late[1], "may be the node unknown"),
        ("typo", "no node or machine"),
    ] {
        refused(plane, &format!("nodes destroy {name} --config config.yaml --force --yes"), 1, &[words]).await;
    }
    plane.delete(&format!("{NODES}/unknown")).await;
}

async fn finishes_when_repeated(plane: &ControlPlane, host: &Shared, nodes: &[String]) {
    let destroy = |at: usize| format!("nodes destroy {} --config config.yaml", nodes[at]);
    run(plane, &format!("nodes drain {}", nodes.join(" "))).await.success();

    let on_the_node = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [nodes[0]]}]}]);
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": on_the_node}},
    });
    plane
        .apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec}))
        .await;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk"});
    let metadata = json!({"namespace": "default", "name": "data"});
    plane
        .apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}))
        .await;
    refused(plane, &destroy(0), 1, &["only copy of the bound volume disk", "--force"]).await;
    for path in ["/api/v1/namespaces/default/persistentvolumeclaims/data", "/api/v1/persistentvolumes/disk"] {
        plane.patch(path, json!({"metadata": {"finalizers": null}})).await;
        plane.delete(path).await;
    }

    host.lock().unwrap().fault = Some(StatusCode::FORBIDDEN);
    refused(plane, &destroy(0), 1, &["was not destroyed", "403"]).await;
    assert!(!has_taint(&plane.node(&nodes[0]).await.unwrap(), TERMINATING));
    assert_eq!(stored_state(plane, "lab").await["departures"], json!({}));
    // Listings that fail once the removal is stored do not cancel it, since a daemon may be carrying it out.
    let line = format!("{} --timeout 1s", destroy(0));
    let mut blind = Process::spawn("the destroy", &mut plane.command(&line.split(' ').collect::<Vec<_>>()));
    blind.wait_for_output("letting load balancers finish").await;
    host.lock().unwrap().is_listing_down = true;
    assert!(blind.wait().await.stderr.contains("may still exist"));
    assert!(has_taint(&plane.node(&nodes[0]).await.unwrap(), TERMINATING));
    host.lock().unwrap().is_listing_down = false;

    host.lock().unwrap().fault = Some(StatusCode::BAD_GATEWAY);
    refused(plane, &destroy(0), 1, &["may still exist", "Repeat this"]).await;
    refused(plane, &format!("nodes uncordon {}", nodes[0]), 1, &["too late"]).await;
    host.lock().unwrap().fault = None;
    assert_eq!(json_of(plane, &destroy(0)).await["machine"], nodes[0]);

    let verbs = ["get", "list", "watch", "patch", "update"];
    let keeper =
        account(plane, "keeper", true, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}])).await;
    let line = format!("{} --kubeconfig {}", destroy(1), keeper.display());
    refused(plane, &line, 1, &["is gone, but its Node is not", "cannot delete resource \"nodes\""]).await;
    let finished = json_of(plane, &destroy(1)).await;
    assert_eq!((&finished["machine"], &finished["node"]), (&Value::Null, &json!(nodes[1])));

    plane.delete(&format!("{NODES}/{}", nodes[2])).await;
    let finished = json_of(plane, &destroy(2)).await;
    assert_eq!((&finished["machine"], &finished["node"]), (&json!(nodes[2]), &Value::Null));
    assert!(plane.nodes().await.iter().all(|node| !nodes.iter().any(|gone| gone == name(node))));
}

async fn asks_on_a_terminal(plane: &ControlPlane, machine: &str) {
    let typed = r#"echo "$0" | script -qec '"$PROGRAM" nodes destroy "$MACHINE" --config config.yaml' /dev/null"#;
    if find_program("script").is_none() {
        run(plane, &format!("nodes destroy {machine} --config config.yaml")).await.success();
        return;
    }
    for (answer, code, words) in [("n", 1, "nothing was destroyed"), ("y", 0, "it had no Node")] {
        let mut shell = command("sh");
        shell.args(["-c", typed, answer]).current_dir(plane.dir()).env("KUBECONFIG", &plane.kubeconfig);
        shell.env("PROGRAM", env!("CARGO_BIN_EXE_ebbtide")).env("MACHINE", machine).env("SHELL", "/bin/sh");
        let outcome = Process::run(&mut shell).await;
        assert!(
            outcome.code == Some(code) && outcome.stdout.contains("[y/N]") && outcome.stdout.contains(words),
            "{outcome:?}"
        );
    }
}
