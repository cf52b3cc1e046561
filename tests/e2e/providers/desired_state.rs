//! The desired-state provider, against a definition of VMRayCluster's shape on the real API server.

use async_trait::async_trait;
use ebbtide_model::MachineState;
use ebbtide_model::provider::{ProviderError, Removed};
use futures::future::join_all;
use serde_json::{Value, json};

use super::conformance;
use super::gate::{self, Gate};
use super::platform::{Names, Platform, Subject, assert_has, by_name, names, write};
use crate::harness::{ControlPlane, Options};

const RESOURCE: &str = "/apis/vmray.broadcom.com/v1alpha1/namespaces/default/vmrayclusters/ray";
const OBJECTS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: vmrayclusters.vmray.broadcom.com}
spec:
  group: vmray.broadcom.com
  scope: Namespaced
  names: {kind: VMRayCluster, plural: vmrayclusters}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              autoscaler_desired_workers: {type: object, additionalProperties: {type: string}}
              common_node_config:
                type: object
                required: [max_workers]
                properties:
                  max_workers: {type: integer}
                  available_node_types:
                    type: object
                    additionalProperties: {type: object, properties: {max_workers: {type: integer}}}
          status:
            type: object
            properties:
              head_node_status: {type: object, properties: {ray_status: {type: string}}}
              conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
              current_workers:
                type: object
                additionalProperties: {type: object, properties: {vm_status: {type: string}}}
---
apiVersion: vmray.broadcom.com/v1alpha1
kind: VMRayCluster
metadata: {name: ray}
spec: {common_node_config: {max_workers: 100}}
";

pub struct Operator<'a> {
    plane: &'a ControlPlane,
    gate: Gate,
}

impl<'a> Operator<'a> {
    pub async fn start(plane: &'a ControlPlane) -> Self {
        plane.apply_yaml(OBJECTS).await;
        write(plane.dir(), "gate-token", "unchecked");
        Self { plane, gate: Gate::start(None, gate::kubernetes(&plane.client)).await }
    }

    async fn read(&self) -> Value {
        self.plane.get(RESOURCE).await.unwrap()
    }

    async fn set_spec(&self, spec: Value) {
        self.plane.patch(RESOURCE, json!({"spec": spec})).await;
    }

    async fn set_workers(&self, workers: Value) {
        self.plane.patch(&format!("{RESOURCE}/status"), json!({"status": {"current_workers": workers}})).await;
    }

    async fn limit(&self, id: &str, max: u32) {
        self.set_spec(json!({"common_node_config": {"available_node_types": {id: {"max_workers": max}}}})).await;
    }
}

fn keys(map: &Value) -> Names {
    map.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}

#[async_trait(?Send)]
impl Platform for Operator<'_> {
    fn config(&self) -> Value {
        json!({
            "kind": "desired-state", "namespace": "default", "name": "ray", "refresh": "200ms",
            "server": self.gate.url, "token_file": self.plane.dir().join("gate-token"),
        })
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    async fn add_group(&self, id: &str) {
        self.limit(id, 10).await;
    }

    async fn work(&self, _id: &str) {
        let resource = self.read().await;
        let (desired, current) =
            (keys(&resource["spec"]["autoscaler_desired_workers"]), keys(&resource["status"]["current_workers"]));
        if desired != current {
            let status = |name: &String| desired.contains(name).then(|| json!({"vm_status": "running"}));
            self.set_workers(desired.symmetric_difference(&current).map(|name| (name.clone(), status(name))).collect())
                .await;
        }
    }

    async fn machines(&self, id: &str) -> Names {
        let desired = self.read().await["spec"]["autoscaler_desired_workers"].take();
        keys(&desired).into_iter().filter(|name| desired[name] == id).collect()
    }

    async fn add_stranger(&self, id: &str) -> String {
        self.set_spec(json!({"autoscaler_desired_workers": {"theirs": id}})).await;
        "theirs".into()
    }

    async fn sell_out(&self, id: &str) {
        self.limit(id, 0).await;
    }
}

#[tokio::test]
async fn the_desired_state_provider_conforms_and_respects_its_operator() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let operator = Operator::start(&plane).await;
    conformance::run(&operator).await;
    holds_the_group_until_the_maps_agree_or_the_deadline(&operator).await;
    says_why_the_operator_is_idle(&operator).await;
    rival_writers_never_pass_the_maximum(&operator).await;

    let mistyped = Subject::with(&operator, "add", json!({"fields": {"desired": "spec.workers", "max": null}}));
    assert_has(&mistyped.order(&by_name(&["x"])).await.unwrap_err().to_string(), "check `fields.desired`");
    assert_has(&Subject::with(&operator, "gpu", json!({})).problems().await, "has no node type gpu");
}

async fn holds_the_group_until_the_maps_agree_or_the_deadline(operator: &Operator<'_>) {
    let subject = Subject::new(operator, "settle").await;
    subject.order(&by_name(&["slow"])).await.unwrap();
    let listing = subject.list().await.unwrap();
    assert_eq!((&listing.machines[0].state, listing.max), (&MachineState::Starting, Some(10)));
    assert_has(&listing.unsettled.as_ref().unwrap().detail, "has yet to make slow");
    let impatient = Subject::with(operator, "settle", json!({"settle_timeout": "100ms"}));
    impatient.listed(|listing| listing.unsettled.is_none()).await;

    operator.set_workers(json!({"slow": {"vm_status": "failure"}})).await;
    assert_eq!(subject.listed(|it| it.unsettled.is_none()).await.machines[0].state, MachineState::Starting);
    impatient.listed(|it| it.unsettled.is_none() && matches!(it.machines[0].state, MachineState::Failed { .. })).await;
    assert_eq!(subject.remove_once("slow").await, Ok(Removed::NotYet));
    subject.listed(|it| it.unsettled.is_some() && it.machines[0].state == MachineState::Deleting).await;
    subject.alongside(subject.remove("slow")).await.unwrap();
    assert!(!operator.read().await["metadata"]["annotations"].to_string().contains("slow"));
}

async fn says_why_the_operator_is_idle(operator: &Operator<'_>) {
    let subject = Subject::new(operator, "headless").await;
    let set = async |head: &str, conditions: Value| {
        let status = json!({"head_node_status": {"ray_status": head}, "conditions": conditions});
        operator.plane.patch(&format!("{RESOURCE}/status"), json!({"status": status})).await;
    };
    set("failure", json!([{"type": "InvalidStorageClass", "status": "False", "message": "gold is not found"}])).await;
    let held = subject.list().await.unwrap().unsettled.clone().unwrap();
    assert!(held.stops_growth);
    for text in [held.detail, subject.problems().await] {
        assert_has(&text, "head_node_status.ray_status is failure");
        assert_has(&text, "InvalidStorageClass: gold is not found");
    }
    set("running", Value::Null).await;
    subject.listed(|listing| listing.unsettled.is_none()).await;
}

async fn rival_writers_never_pass_the_maximum(operator: &Operator<'_>) {
    operator.add_group("race").await;
    let taken = keys(&operator.read().await["spec"]["autoscaler_desired_workers"]).len();
    operator.set_spec(json!({"common_node_config": {"max_workers": taken + 2}})).await;
    let wanted = ["r1", "r2", "r3", "r4", "r5"];
    let order = async |name| Subject::with(operator, "race", json!({})).order(&by_name(&[name])).await;
    let outcomes = join_all(wanted.map(order)).await;
    let made: Vec<&str> =
        wanted.into_iter().zip(&outcomes).filter(|(_, it)| it.is_ok()).map(|(name, _)| name).collect();
    assert_eq!((made.len(), operator.machines("race").await), (2, names(&made)));
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(ProviderError::SoldOut(_)))));
}
