//! A ProvisioningRequest, from its creation to the end of its pods.

use std::fs;

use serde_json::{Value, json};

use super::fixture::*;
use crate::harness::*;

const REQUEST: &str = "/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests/job";
const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const FLEET: [&str; 3] = ["small-1", "small-2", "small-3"];

/// What the manual asks for beyond its roles.
const REQUEST_ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: requests}
rules:
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
";

/// The reason of the request's condition of this type, if that condition is true.
async fn reason(plane: &ControlPlane, kind: &str) -> Option<Value> {
    let request = plane.get(REQUEST).await.unwrap();
    let mut conditions = request["status"]["conditions"].as_array()?.iter();
    conditions.find(|it| it["type"] == kind && it["status"] == "True").map(|it| it["reason"].clone())
}

async fn wait_for_condition(plane: &ControlPlane, kind: &str) -> Value {
    wait_for(&format!("the request is {kind}"), async || reason(plane, kind).await).await
}

async fn start_kubelet(plane: &ControlPlane, node: &str) {
    let path = format!("{NODES}/{node}");
    plane.patch(&path, json!({"metadata": {"annotations": {"swarm.ebbtide.dev/fault": null}}})).await;
    wait_until(&format!("{node} is Ready"), async || is_ready(&plane.get(&path).await.unwrap())).await;
}

#[tokio::test]
async fn an_atomic_request_is_provisioned_once_all_its_nodes_are_ready_and_they_go_after_its_pods() {
    let Some(definitions) = shared_data("batch-crds") else { return };
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let definition = definitions.join("autoscaling.x-k8s.io_provisioningrequests.yaml");
    plane.apply_yaml(&fs::read_to_string(definition).unwrap()).await;
    let path = plane.config(&format!("{}  provisioning_requests: true", config("0s")));
    // Each node joins, and is NotReady until the test starts its kubelet.
    let _swarm = plane.swarm(Some(&path), &["--fault", "small=dead"]).await;

    let mut workers = objects::deployment("worker", 3, "3", "1Gi");
    let template = &workers["spec"]["template"];
    plane
        .apply(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "worker"}, "template": template}))
        .await;
    let request = json!({
        "apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": {"name": "job"},
        "spec": {"provisioningClassName": ATOMIC, "podSets": [{"podTemplateRef": {"name": "worker"}, "count": 3}]},
    });
    let untouched = plane.apply(request).await;

    // The dry run has every right, so only its own restraint keeps it from writing.
    let mut dry = plane.daemon(&path, &["--dry-run"]);
    dry.wait_for_output("would add machines").await;
    wait_for_passes(&dry).await;
    dry.stop().await.success();
    assert_eq!(plane.get(REQUEST).await.unwrap(), untouched);
    assert_eq!(replicas(&plane).await, 0);

    plane.apply_yaml(REQUEST_ROLE).await;
    let account = account_with(&plane, &[&ALL_ROLES[..], &["requests"]].concat()).await;
    let mut daemon = plane.daemon(&path, &["--kubeconfig", account.to_str().unwrap()]);
    assert_eq!(wait_for_condition(&plane, "Accepted").await, "Accepted");
    wait_until("the nodes have joined", async || names(&plane.nodes().await) == FLEET).await;
    for node in &FLEET[..2] {
        start_kubelet(&plane, node).await;
    }
    wait_for_passes(&daemon).await;
    assert_eq!(reason(&plane, "Provisioned").await, None, "one node is not Ready");
    start_kubelet(&plane, FLEET[2]).await;
    assert_eq!(wait_for_condition(&plane, "Provisioned").await, "CapacityIsProvisioned");

    // The nodes are empty, and only the booking keeps them.
    wait_for_passes(&daemon).await;
    wait_for_fleet(&plane, &FLEET).await;
    assert_eq!(reason(&plane, "BookingExpired").await, None);

    workers = annotated(workers, "autoscaling.x-k8s.io/consume-provisioning-request", "job");
    plane.apply(annotated(workers, "autoscaling.x-k8s.io/provisioning-class-name", ATOMIC)).await;
    wait_for_pods(&plane, "worker", 3).await;
    assert_eq!(wait_for_condition(&plane, "BookingExpired").await, "CapacityBookingConsumed");

    plane.scale("worker", 0).await;
    wait_for_fleet(&plane, &[]).await;
    wait_for_passes(&daemon).await;
    assert_eq!(reason(&plane, "Failed").await, None);
    let log = daemon.stop().await.stderr;
    assert_eq!(machines_ordered(&log), 3, "{log}");
    assert!(!log.contains("forbidden"), "{log}");
}
