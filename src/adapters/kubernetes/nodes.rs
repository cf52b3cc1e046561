//! Reading and writing one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_formats::wire::{Kind, Reducer};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::conflict::{retry_on_conflict, unless_conflict};
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Name, Node, NodeEdit, NodeRef, keys};
use kube::Client;
use serde_json::{Map, Value, json};

use super::object::Remote;

fn remote<'a>(client: &'a Client, name: &Name) -> Remote<'a> {
    Remote { client, path: format!("/api/v1/nodes/{name}"), label: format!("node {name}") }
}

pub(super) async fn read(client: &Client, name: &Name) -> Result<Option<Node>, ClusterError> {
    // The name may come from a user or a provider, and must not reach into the path.
    if !keys::is_dns_subdomain(name) {
        return Ok(None);
    }
    let remote = remote(client, name);
    let Some(json) = remote.get().await? else {
        return Ok(None);
    };
    match Reducer::default().reduce_json(Kind::Node, "", &json).map_err(|error| remote.unreadable(&error))?.object {
        Object::Node(node) => Ok(Some(Arc::unwrap_or_clone(node))),
        _ => Ok(None),
    }
}

pub(super) async fn delete(client: &Client, node: &NodeRef) -> Result<(), ClusterError> {
    remote(client, &node.name).delete(&node.uid).await
}

pub(super) async fn edit(client: &Client, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError> {
    let remote = remote(client, &node.name);
    let attempt = || async {
        let current = remote.get_with_uid(&node.uid).await?;
        let current = current.ok_or_else(|| ClusterError::NotFound(remote.label.clone()))?;
        let Some(patch) = patch_for(&current, edit) else {
            return Ok(Some(()));
        };
        unless_conflict(remote.patch("", &patch).await)
    };
    retry_on_conflict(attempt).await?.ok_or_else(|| ClusterError::Conflict(remote.label.clone()))
}

/// `None` if the node is as the edit would leave it. A patch replaces the whole list of taints, so it carries the
/// other writers' taints as they were read, and the `resourceVersion` that they were read at.
fn patch_for(node: &Value, edit: &NodeEdit) -> Option<Value> {
    let before = node["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
    let has_key = |taint: &Value, key: &Name| taint["key"] == key.as_str();
    let mut taints = before.to_vec();
    taints.retain(|taint| !edit.remove_taints.iter().any(|key| has_key(taint, key)));
    for taint in &edit.add_taints {
        if !taints.iter().any(|present| has_key(present, &taint.key)) {
            taints.push(json!({"key": taint.key, "value": taint.value, "effect": taint.effect}));
        }
    }
    let mut spec = Map::new();
    if taints != before {
        spec.insert("taints".into(), taints.into());
    }
    if let Some(cordoned) = edit.cordoned.filter(|&cordoned| cordoned != (node["spec"]["unschedulable"] == true)) {
        spec.insert("unschedulable".into(), cordoned.into());
    }
    let metadata = &node["metadata"];
    let labels = differences(&metadata["labels"], &edit.labels);
    let annotations = differences(&metadata["annotations"], &edit.annotations);
    (!spec.is_empty() || !labels.is_empty() || !annotations.is_empty()).then(|| {
        let version = &metadata["resourceVersion"];
        json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}, "spec": spec})
    })
}

fn differences(present: &Value, wanted: &BTreeMap<Name, Option<Name>>) -> Map<String, Value> {
    let differing = wanted.iter().filter(|(key, value)| present[key.as_str()].as_str() != value.as_deref());
    differing.map(|(key, value)| (key.to_string(), json!(value))).collect()
}
