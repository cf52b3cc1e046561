//! Writes the status of ProvisioningRequests and CapacityBuffers.

use ebbtide_formats::wire::Kind;
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::{RequestKind, StatusCondition, StatusUpdate};
use kube::Client;
use serde_json::{Value, json};

use super::kinds::paths;
use super::object::Remote;

/// Fails with `Conflict` if the object has changed since it was read.
pub(super) async fn update_status(client: &Client, update: &StatusUpdate) -> Result<(), ClusterError> {
    let StatusUpdate { kind, key, revision, conditions, replicas } = update;
    let condition = |it: &StatusCondition| {
        let status = if it.holds { "True" } else { "False" };
        json!({"type": it.kind, "status": status, "reason": it.reason, "message": it.message, "lastTransitionTime": it.since})
    };
    let mut status = json!({"conditions": Value::from_iter(conditions.iter().map(condition))});
    if let Some(replicas) = replicas {
        status["replicas"] = json!(replicas);
    }
    let patch = json!({"metadata": {"resourceVersion": revision}, "status": status});
    let versions = paths(match kind {
        RequestKind::ProvisioningRequest => Kind::ProvisioningRequest,
        RequestKind::CapacityBuffer => Kind::CapacityBuffer,
    });
    let mut outcome = Ok(());
    for (api, plural) in versions.iter().filter_map(|path| path.rsplit_once('/')) {
        let path = format!("{api}/namespaces/{}/{plural}/{}", key.namespace, key.name);
        outcome = Remote { client, path, label: format!("the {kind} {key}") }.patch("/status", &patch).await;
        if !matches!(outcome, Err(ClusterError::NotFound(_))) {
            break;
        }
    }
    outcome
}
