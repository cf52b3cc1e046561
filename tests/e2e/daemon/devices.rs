//! A pool buys for resource claims, from what the config says of its devices.

use serde_json::{Value, json};

use super::fixture::*;
use crate::harness::*;

const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";

/// The cheaper groups have no device, and devices that the claims do not select.
const CONFIG: &str = "
interval: 1s
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: batch
  max_nodes: 10
  scale_down: {after: 1s}
  drain: {settle: 0s}
  groups:
  - {name: plain, provider: capi, price: 0.1, node: {allocatable: &size {cpu: 4, memory: 16Gi, pods: 20}}}
  - name: weak
    provider: capi
    price: 1
    node:
      allocatable: *size
      devices:
      - {driver: gpu.example.com, count: 4, attributes: {firmware: {version: 2.1.0}}, capacity: {memory: 16Gi}}
  - name: small
    provider: capi
    price: 2
    node:
      allocatable: *size
      devices:
      - driver: gpu.example.com
        count: 2
        attributes: {model: h100, cores: 132, ecc: true, firmware: {version: 2.1.0}}
        capacity: {memory: 80Gi}
";

const CLASS_AND_TEMPLATE: &str = r#"
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec: {selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: large-gpu}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu
          selectors:
          - cel: {expression: "device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('40Gi'))"}
          - cel:
              expression: >-
                cel.bind(it, device.attributes['gpu.example.com'],
                it.model == 'h100' && it.cores > 100 && it.ecc && it.firmware.major() == 2)
"#;

#[tokio::test]
async fn a_pool_grows_from_zero_for_device_claims_and_shrinks_to_nothing() {
    let Some(()) = needs_kubernetes(34) else { return };
    let Some(plane) = ControlPlane::start(Options::default()).await else { return };
    let path = plane.config(CONFIG);
    // For several passes, each new node is Ready and has no device.
    let _swarm = plane.swarm(Some(&path), &["--driver-start", "4s"]).await;
    let account = account_with(&plane, &ALL_ROLES).await;
    let mut daemon = plane.daemon(&path, &["--kubeconfig", account.to_str().unwrap()]);

    plane.apply_yaml(CLASS_AND_TEMPLATE).await;
    let mut trainers = objects::deployment("train", 3, "100m", "1Gi");
    trainers["spec"]["template"]["spec"]["resourceClaims"] =
        json!([{"name": "gpu", "resourceClaimTemplateName": "large-gpu"}]);
    plane.apply(trainers).await;
    wait_for_pods(&plane, "train", 3).await;
    wait_for_passes(&daemon).await;
    wait_for_fleet(&plane, &["small-1", "small-2"]).await;
    let is_allocated = |claim: &&Value| claim["status"]["allocation"]["devices"]["results"][0].is_object();
    assert_eq!(plane.list(CLAIMS).await.iter().filter(is_allocated).count(), 3);
    assert_eq!(plane.list(SLICES).await.len(), 2);

    plane.scale("train", 0).await;
    wait_for_fleet(&plane, &[]).await;
    wait_until("the slices have gone with their nodes", async || plane.list(SLICES).await.is_empty()).await;
    let log = daemon.stop().await.stderr;
    assert_eq!(machines_ordered(&log), 2, "{log}");
    assert!(!log.contains("forbidden"), "{log}");
}
