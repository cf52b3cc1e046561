//! Nominations that race with the scheduler, on an API server with the rules of Kubernetes 1.35.

use std::sync::{Arc, Mutex};

use ebbtide_adapters::kubernetes::{Kubernetes, load};
use ebbtide_formats::wire::Reducer;
use ebbtide_model::cluster::{Cluster, ClusterError};
use ebbtide_model::keys;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::harness::*;
use crate::providers::gate::{self, Call, Gate};

/// A method, a path and a body.
type Write = (&'static str, String, Value);

/// A way to the API server on which the writes in `rival` land just before our next patch.
async fn overtaken(plane: &ControlPlane, rival: Arc<Mutex<Vec<Write>>>) -> Gate {
    let server = gate::kubernetes(&plane.client);
    let backend = move |call: Call| -> BoxFuture<'static, _> {
        let first = if call.method() == "PATCH" { std::mem::take(&mut *rival.lock().unwrap()) } else { Vec::new() };
        let server = server.clone();
        Box::pin(async move {
            for (method, path, body) in first {
                let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
                let write = http::Request::builder().method(method).uri(path).header("content-type", kind);
                assert!(server(write.body(body.to_string().into()).unwrap()).await.status().is_success());
            }
            server(call).await
        })
    };
    Gate::start(None, Arc::new(backend)).await
}

#[tokio::test]
async fn a_nomination_yields_to_whatever_the_scheduler_did_first() {
    let Some(plane) = ControlPlane::start(Options { strict_nominations: true, ..Options::API_ONLY }).await else {
        return;
    };
    let rival = Arc::new(Mutex::new(Vec::new()));
    let gate = overtaken(&plane, rival.clone()).await;
    let client = kube::Client::try_from(kube::Config::new(gate.url.parse().unwrap())).unwrap();
    let cluster = Kubernetes::direct(client, "default".into());
    // The outcome, and then the pod's nomination and our mark.
    let race = async |name: &str, writes: Vec<(&'static str, &str, Value)>| {
        plane.apply(objects::pod(name, "1", "1Gi")).await;
        let state = load(&plane.client, Reducer::default()).await.unwrap();
        let pod = state.unbound_pods.values().find(|pod| pod.name == name).unwrap().reference();
        *rival.lock().unwrap() =
            writes.into_iter().map(|(method, path, body)| (method, format!("{PODS}{path}"), body)).collect();
        let outcome = match cluster.nominate(&pod, &"ours".into()).await {
            Ok(()) => "written",
            // The loop counts neither as a failed step.
            Err(ClusterError::Conflict(_) | ClusterError::NotFound(_)) => "lost",
            Err(error) => panic!("{name}: {error}"),
        };
        let pod = plane.get(&format!("{PODS}/{name}")).await.unwrap();
        json!([outcome, pod["status"]["nominatedNodeName"], pod["metadata"]["annotations"][keys::NOMINATED]])
    };
    let nomination = |node| json!({"status": {"nominatedNodeName": node}});

    let retried = ("PATCH", "/retried/status", json!({"status": {"message": "tried again"}}));
    assert_eq!(race("retried", vec![retried]).await, json!(["written", "ours", "ours"]));
    let elsewhere = ("PATCH", "/elsewhere/status", nomination("theirs"));
    assert_eq!(race("elsewhere", vec![elsewhere]).await, json!(["lost", "theirs", null]));
    let alike = ("PATCH", "/alike/status", nomination("ours"));
    assert_eq!(race("alike", vec![alike]).await, json!(["written", "ours", null]));
    let succeeded = vec![("DELETE", "/db-0", json!({})), ("POST", "", objects::pod("db-0", "1", "1Gi"))];
    assert_eq!(race("db-0", succeeded).await, json!(["lost", null, null]));
    let binding = ("POST", "/bound/binding", json!({"metadata": {"name": "bound"}, "target": {"name": "theirs"}}));
    assert_eq!(race("bound", vec![binding]).await, json!(["lost", null, null]));

    // The rule is in force: without a guard, that write is invalid.
    let unguarded = plane.try_call("PATCH", &format!("{PODS}/bound/status"), Some(nomination("ours"))).await;
    assert_eq!(unguarded.unwrap_err().0, 422);
}
