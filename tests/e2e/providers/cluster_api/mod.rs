//! The Cluster API provider, against its real definitions in both versions.

mod controller;
mod interference;

use ebbtide_model::provider::{Order, ProviderError, Removed};
use ebbtide_model::{Effect, Listing, Resources, Taint};
use futures::future::join_all;
use serde_json::json;

pub use self::controller::ClusterApi;
use self::controller::{MARK, size_key};
use super::conformance;
use super::platform::{Platform, Subject, assert_has, grant_documented_roles, names};
use crate::harness::{ControlPlane, DEADLINE, Options, wait_until};

const INFRASTRUCTURE: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: testmachinetemplates.infrastructure.cluster.x-k8s.io}
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: TestMachineTemplate, plural: testmachinetemplates}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1
kind: TestMachineTemplate
metadata: {name: template}
status: {capacity: {cpu: 4, memory: 16Gi}, nodeInfo: {architecture: arm64}}
";

#[tokio::test]
async fn v1beta1_conforms_and_scales_from_zero() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let Some(capi) = ClusterApi::install(&plane, "v1beta1").await else { return };
    conformance::run(&capi).await;
    describes_a_new_node(&capi).await;
    reads_taints_a_blocked_set_and_an_endless_rollout(&capi, "v1beta1").await;
    needs_no_more_than_the_documented_role(&capi).await;
}

#[tokio::test]
async fn v1beta2_conforms_and_wins_every_decrement_race() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let Some(capi) = ClusterApi::install(&plane, "v1beta2").await else { return };
    conformance::run(&capi).await;
    describes_a_new_node(&capi).await;
    reads_taints_a_blocked_set_and_an_endless_rollout(&capi, "v1beta2").await;
    removes_nothing_in_a_rollout(&capi).await;
    deletes_the_machine_whose_decrement_was_absorbed(&capi).await;
    clears_its_own_leftover_mark_and_stops_at_another(&capi).await;
    waits_for_someone_elses_decrement(&capi).await;
    removes_many_at_once_beside_a_rival(&capi).await;
    keeps_to_its_bounds_and_cancels_only_what_is_unmade(&capi).await;
    scales_a_standalone_set_through_a_kubeconfig(&capi).await;
}

async fn describes_a_new_node(capi: &ClusterApi<'_>) {
    capi.plane.apply_yaml(INFRASTRUCTURE).await;
    let subject = Subject::new(capi, "zero").await;
    assert_eq!(subject.list().await.unwrap().template.allocatable, Resources::new(4000, 16 << 30, 110));

    // Whatever woke the loop so far is used up here, so that only the annotations can wake it next.
    futures::FutureExt::now_or_never(subject.provider.changed());
    let annotations =
        [("cpu", "3500m"), ("gpu-count", "2"), ("labels", "a=b, c=d"), ("taints", "gpu=yes:NoSchedule,odd")];
    let annotations =
        annotations.map(|(key, value)| (format!("capacity.cluster-autoscaler.kubernetes.io/{key}"), value));
    capi.annotate("machinedeployments/zero", annotations.into_iter().collect()).await;
    tokio::time::timeout(DEADLINE, subject.provider.changed()).await.unwrap();
    let template = subject.listed(|listing| listing.template.allocatable.cpu() == 3500).await.template.clone();
    assert_eq!((template.allocatable.memory(), template.allocatable.get("nvidia.com/gpu")), (16 << 30, 2));
    assert_eq!(template.labels, [("a", "b"), ("c", "d"), ("kubernetes.io/arch", "arm64")].into_iter().collect());
    assert_eq!(template.taints, [Taint::new("gpu", "yes", Effect::NoSchedule)]);
    assert_has(&subject.problems().await, "cannot read capacity.cluster-autoscaler.kubernetes.io/taints");
}

async fn removes_nothing_in_a_rollout(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "rollout").await;
    let machines = subject.filled(2).await;
    capi.add_scalable("MachineSet", "rollout-set", Some("rollout"), 2).await;
    capi.add_scalable("MachineSet", "rollout-next", Some("rollout"), 1).await;
    let writes = capi.gate().writes();
    assert!(
        matches!(subject.remove_once(&machines[0]).await, Err(ProviderError::Conflict(it)) if it.contains("rollout"))
    );
    subject.listed(|listing| listing.unsettled.as_ref().is_some_and(|it| !it.stops_growth)).await;

    // The template has changed, and the controller has yet to make the new set.
    capi.plane.delete(&capi.path("machinesets/rollout-next")).await;
    let upgrade = json!({"spec": {"template": {"spec": {"version": "v1.35.0"}}}});
    capi.plane.patch(&capi.path("machinedeployments/rollout"), upgrade).await;
    assert!(matches!(subject.remove_once(&machines[0]).await, Err(ProviderError::Conflict(_))));
    assert_eq!(capi.gate().writes(), writes);
}

async fn deletes_the_machine_whose_decrement_was_absorbed(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "absorbed").await;
    let machines = subject.filled(3).await;
    capi.plane.delete(&capi.path(&format!("machines/{}", machines[1]))).await;
    subject.alongside(subject.remove(&machines[2])).await.unwrap();
    assert_eq!((capi.replicas("absorbed").await, subject.truth().await), (2, names(&[&machines[0]])));
}

async fn clears_its_own_leftover_mark_and_stops_at_another(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "leftover").await;
    let machines = subject.filled(4).await;
    capi.gate().cut_after_writes(1);
    subject.remove_once(&machines[0]).await.unwrap_err();
    capi.gate().mend();
    subject.alongside(subject.remove(&machines[3])).await.unwrap();
    assert_eq!(subject.truth().await, machines[..3].iter().cloned().collect());

    capi.annotate(&format!("machines/{}", machines[1]), json!({MARK: "yes"})).await;
    assert_has(&subject.remove_once(&machines[2]).await.unwrap_err().to_string(), "someone else marked");
    subject.alongside(subject.remove(&machines[1])).await.unwrap();
    assert_eq!(subject.truth().await, names(&[&machines[0], &machines[2]]));
}

async fn waits_for_someone_elses_decrement(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "shrinking").await;
    let machines = subject.filled(3).await;
    capi.plane.patch(&capi.path("machinedeployments/shrinking"), json!({"spec": {"replicas": 2}})).await;
    assert_eq!(subject.remove_once(&machines[2]).await, Ok(Removed::NotYet));
    assert_eq!(capi.replicas("shrinking").await, 2);
}

async fn removes_many_at_once_beside_a_rival(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "many").await;
    let machines = subject.filled(16).await;
    let writes = capi.gate().writes();
    let outcomes = subject.alongside(join_all(machines[6..].iter().map(|machine| subject.remove(machine)))).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!(capi.gate().writes() - writes, 10 + 1, "a mark for each, and one decrement");

    let rival = subject.restarted();
    let insist = async |caller: &Subject<'_>, machine: &str| while caller.remove(machine).await.is_err() {};
    let both = [(&subject, 3), (&rival, 4), (&subject, 5), (&rival, 5)];
    subject.alongside(join_all(both.map(|(caller, index)| insist(caller, &machines[index])))).await;
    assert_eq!(subject.truth().await, machines[..3].iter().cloned().collect());
}

async fn keeps_to_its_bounds_and_cancels_only_what_is_unmade(capi: &ClusterApi<'_>) {
    let subject = Subject::new(capi, "bounds").await;
    let machines = subject.filled(2).await;
    let order = async |from, to| subject.order(&Order::Target { from, to }).await;
    assert!(matches!(order(1, 3).await, Err(ProviderError::Conflict(_))));
    order(2, 4).await.unwrap();
    assert!(matches!(order(4, 1).await, Err(ProviderError::Conflict(_))));
    order(4, 2).await.unwrap();

    capi.annotate("machinedeployments/bounds", json!({size_key("min"): "2", size_key("max"): "3"})).await;
    subject.listed(|listing| (listing.min, listing.max) == (2, Some(3))).await;
    assert!(matches!(order(2, 4).await, Err(ProviderError::Refused(_))));
    for caller in [&subject, &subject.restarted()] {
        caller.alongside(caller.remove(&machines[0])).await.unwrap();
    }
    capi.finish_deletions("bounds").await;
    capi.work("bounds").await;
    let now = subject.truth().await;
    assert_eq!((capi.replicas("bounds").await, now.len()), (2, 2));
    assert!(!now.contains(&machines[0]) && now.contains(&machines[1]), "the chosen one is replaced: {now:?}");
}

async fn reads_taints_a_blocked_set_and_an_endless_rollout(capi: &ClusterApi<'_>, version: &str) {
    let subject = Subject::new(capi, "details").await;
    let taint = json!({"key": "gpu", "value": "yes", "effect": "NoSchedule", "propagation": "Always"});
    let message = "Scaling up from 0 to 1 replicas is blocked because:\n* KubeadmControlPlane main is upgrading";
    let mut status = json!({"conditions": [{
        "type": "ScalingUp", "status": "True", "reason": "ScalingUp", "message": message,
        "lastTransitionTime": "2026-06-01T12:00:00Z",
    }]});
    let mut spec = json!({"strategy": {"type": "OnDelete"}});
    if version == "v1beta1" {
        status = json!({"v1beta2": status});
    } else {
        spec = json!({"rollout": spec});
    }
    spec["template"] = json!({"spec": {"taints": [taint]}});
    capi.plane.patch(&capi.path("machinedeployments/details"), json!({"spec": spec})).await;
    capi.add_scalable("MachineSet", "details-set", Some("details"), 1).await;
    capi.add_scalable("MachineSet", "details-next", Some("details"), 1).await;
    status["observedGeneration"] = 1.into();
    capi.plane.patch(&capi.path("machinesets/details-next/status"), json!({"status": status})).await;

    let is_whole =
        |it: &Listing| it.launch_failure.is_some() && it.unsettled.is_some() && !it.template.taints.is_empty();
    let listing = subject.listed(is_whole).await;
    assert_eq!(listing.template.taints, [Taint::new("gpu", "yes", Effect::NoSchedule)]);
    assert_has(&listing.launch_failure.as_ref().unwrap().1, "blocked because: * KubeadmControlPlane main is upgrading");
    assert_has(&listing.unsettled.as_ref().unwrap().detail, "once you delete its old Machines");
}

async fn scales_a_standalone_set_through_a_kubeconfig(capi: &ClusterApi<'_>) {
    capi.add_scalable("MachineSet", "alone", None, 1).await;
    let machine = capi.add_machine(json!({"set": "alone"}), ("MachineSet", "alone")).await;
    let settings = json!({"server": null, "token_file": null, "kubeconfig": capi.plane.kubeconfig});
    let subject = Subject::with(capi, "alone", settings.clone());
    assert_eq!(subject.list().await.unwrap().machines[0].id, *machine);
    assert_eq!(subject.remove_once(&machine).await, Ok(Removed::NotYet));
    subject.listed(|listing| listing.target == Some(0)).await;

    let owned = Subject::with(capi, "bounds-set", settings).list().await;
    assert_has(&owned.unwrap_err().to_string(), "set the group's `id` to bounds");
}

async fn needs_no_more_than_the_documented_role(capi: &ClusterApi<'_>) {
    capi.add_group("least").await;
    let kubeconfig = capi.plane.kubeconfig_of("default", "scaler").await;
    let subject =
        || Subject::with(capi, "least", json!({"server": null, "token_file": null, "kubeconfig": kubeconfig}));
    assert_has(&subject().problems().await, "may not get, list, watch, patch, delete machines");
    grant_documented_roles(capi.plane, "providers/cluster-api.md", "scaler").await;
    wait_until("the role is in force", async || !subject().problems().await.contains("may not")).await;
    let subject = subject();
    let machines = subject.filled(2).await;
    subject.alongside(subject.remove(&machines[1])).await.unwrap();
    assert_eq!(subject.truth().await, names(&[&machines[0]]));
}
