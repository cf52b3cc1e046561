//! Reading a node's pods, and writing to one pod.

use std::time::Duration;

use ebbtide_formats::wire::{Kind, Reducer, deletion_cost};
use ebbtide_model::cluster::{ClusterError, Evicted};
use ebbtide_model::conflict::{retry_on_conflict, unless_conflict};
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Name, Pod, PodRef, keys};
use http::Method;
use kube::Client;
use kube::core::Status;
use serde_json::{Value, json};

use super::object::Remote;
use super::{Source, classify, kinds, status_of};

pub(super) fn remote<'a>(client: &'a Client, pod: &PodRef) -> Remote<'a> {
    let path = format!("/api/v1/namespaces/{}/pods/{}", pod.key.namespace, pod.key.name);
    Remote { client, path, label: format!("pod {}", pod.key) }
}

pub(super) async fn read_on(client: &Client, node: &Name, mut reducer: Reducer) -> Result<Vec<Pod>, ClusterError> {
    let source = Source { fields: Some(format!("spec.nodeName={node}")), ..kinds::source(client, Kind::Pod) };
    let mut pods = Vec::new();
    kinds::list(&source, Kind::Pod, &mut reducer, &mut |object| {
        if let Object::Pod(pod) = object {
            pods.push(pod);
        }
    })
    .await?;
    Ok(pods)
}

pub(super) async fn evict(client: &Client, pod: &PodRef, grace: Option<Duration>) -> Result<Evicted, ClusterError> {
    evict_version(client, pod, grace, &Value::Null).await
}

/// Fails with `Conflict` if the pod no longer has this `resourceVersion`. Null matches any.
pub(super) async fn evict_version(
    client: &Client,
    pod: &PodRef,
    grace: Option<Duration>,
    version: &Value,
) -> Result<Evicted, ClusterError> {
    let remote = remote(client, pod);
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.key.namespace, "name": pod.key.name},
        "deleteOptions": {
            "preconditions": {"uid": pod.uid, "resourceVersion": version},
            "gracePeriodSeconds": grace.map(|grace| grace.as_secs()),
        },
    });
    let Err(error) = remote.exchange("evict", Method::POST, "/eviction", &eviction).await? else {
        return Ok(Evicted::Accepted);
    };
    if let Some(refusal) = status_of(&error).and_then(budget_refusal) {
        // Budgets are asked before the UID is, so the refusal may be about a successor of the same name.
        let is_gone = remote.is_gone(&pod.uid).await.unwrap_or(false);
        return Ok(if is_gone { Evicted::AlreadyGone } else { Evicted::Refused(refusal) });
    }
    match classify("evict", &remote.label, &error) {
        ClusterError::NotFound(_) => Ok(Evicted::AlreadyGone),
        ClusterError::Conflict(_) if remote.is_gone(&pod.uid).await? => Ok(Evicted::AlreadyGone),
        other => Err(other),
    }
}

/// A 429 with no such cause is a rate limit.
fn budget_refusal(status: &Status) -> Option<String> {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let cause = causes.find(|cause| cause.reason == "DisruptionBudget").map(|cause| cause.message.clone());
    cause.or_else(|| status.message.contains("more than one PodDisruptionBudget").then(|| status.message.clone()))
}

pub(super) async fn delete(client: &Client, pod: &PodRef) -> Result<(), ClusterError> {
    remote(client, pod).delete(&pod.uid).await
}

/// The field is the scheduler's, so only an empty one is written. The `resourceVersion` turns every lost race into a
/// conflict, where the server would call the write invalid for a bound pod or a successor of the same name.
pub(super) async fn nominate(client: &Client, pod: &PodRef, node: &Name) -> Result<(), ClusterError> {
    let remote = remote(client, pod);
    let lost = || ClusterError::Conflict(remote.label.clone());
    let attempt = || async {
        let current =
            remote.get_with_uid(&pod.uid).await?.ok_or_else(|| ClusterError::NotFound(remote.label.clone()))?;
        let name_at = |path| current.pointer(path).and_then(Value::as_str).filter(|name| !name.is_empty());
        match (name_at("/spec/nodeName"), name_at("/status/nominatedNodeName")) {
            (None, None) => {}
            (None, Some(nominated)) if *node == nominated => return Ok(Some(())),
            _ => return Err(lost()),
        }
        let version = &current["metadata"]["resourceVersion"];
        let patch = json!({
            "metadata": {"resourceVersion": version, "annotations": {keys::NOMINATED: node}},
            "status": {"nominatedNodeName": node},
        });
        unless_conflict(remote.patch("/status", &patch).await)
    };
    retry_on_conflict(attempt).await?.ok_or_else(lost)
}

pub(super) async fn set_deletion_cost(client: &Client, pod: &PodRef, cost: Option<i32>) -> Result<(), ClusterError> {
    let remote = remote(client, pod);
    let attempt = || async {
        let Some(current) = remote.get_with_uid(&pod.uid).await? else { return Ok(Some(())) };
        let before = deletion_cost(|key| current["metadata"]["annotations"][key].as_str());
        if before.with_ours(cost) == before {
            return Ok(Some(()));
        }
        let cost = cost.map(|cost| cost.to_string());
        let annotations = json!({keys::DELETION_COST: cost, keys::OUR_DELETION_COST: cost});
        patch_metadata(&remote, &current, json!({"annotations": annotations})).await
    };
    retry_on_conflict(attempt).await?.ok_or_else(|| ClusterError::Conflict(remote.label.clone()))
}

/// Writes labels or annotations, and returns `None` if the pod has changed since `current` was read. The write goes
/// through `pods/status`, since the right to patch a pod itself would allow changing its image.
pub(super) async fn patch_metadata(
    remote: &Remote<'_>,
    current: &Value,
    mut metadata: Value,
) -> Result<Option<()>, ClusterError> {
    metadata["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
    match remote.patch("/status", &json!({"metadata": metadata})).await {
        Err(ClusterError::NotFound(_)) => Ok(None),
        written => unless_conflict(written),
    }
}
