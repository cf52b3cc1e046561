//! Creates what a swarm needs before it plays.

use std::time::Duration;

use anyhow::Context;
use ebbtide_model::{CPU, MEMORY, PODS};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::fault;
use super::group::{Group, quantities};
use super::server::{CLUSTER_API, Kind, Server};

const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";

/// Refuses, before anything is written, to play what the server lacks or a MachineDeployment that is someone else's.
pub async fn check(server: &Server, groups: &[Group]) -> anyhow::Result<()> {
    for Group { namespace, id, node, .. } in groups {
        anyhow::ensure!(
            server.has_slices || node.devices.is_empty(),
            "the group {id} has devices, and the server has no resource.k8s.io/v1; use Kubernetes 1.34 or later"
        );
        // A namespace of our own could not be cleaned up without deleting what others put in it.
        anyhow::ensure!(
            server.get(Kind::Namespace, None, namespace).await?.is_some(),
            "the provider's namespace does not exist; run `kubectl create namespace {namespace}`"
        );
        if !server.has_cluster_api {
            continue;
        }
        let existing = server.get(Kind::MachineDeployment, Some(namespace), id).await?;
        anyhow::ensure!(
            existing.is_none_or(|deployment| server.owns(&deployment)),
            "the MachineDeployment {namespace}/{id} exists and is not this swarm's; give the group another id"
        );
    }
    Ok(())
}

pub async fn all(server: &mut Server, groups: &[Group]) -> anyhow::Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    for kind in Kind::OF_CLUSTER_API {
        define(server, kind).await?;
    }
    server.has_cluster_api = true;
    for group in groups {
        add_group(server, group).await?;
    }
    Ok(())
}

pub fn definition_name(kind: Kind) -> String {
    format!("{kind:?}s.{CLUSTER_API}").to_lowercase()
}

/// Installs a definition with no schema, unless there is one, and waits until it is served.
async fn define(server: &Server, kind: Kind) -> anyhow::Result<()> {
    let name = definition_name(kind);
    if server.get(Kind::CustomResourceDefinition, None, &name).await?.is_none() {
        let mut subresources = json!({"status": {}});
        if kind != Kind::Machine {
            subresources["scale"] =
                json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        }
        let version = json!({
            "name": server.version.as_str(), "served": true, "storage": true, "subresources": subresources,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        });
        let names = json!({"kind": format!("{kind:?}"), "plural": format!("{kind:?}s").to_lowercase()});
        let spec = json!({"group": CLUSTER_API, "scope": "Namespaced", "names": names, "versions": [version]});
        server.create(Kind::CustomResourceDefinition, json!({"metadata": {"name": name}, "spec": spec})).await?;
    }
    let mut served = Ok(());
    for _ in 0..300 {
        served = server.list(kind, None, &server.selector()).await.map(drop);
        if served.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    served.with_context(|| format!("{name} is not served as {}; try another --api-version", server.version.as_str()))
}

async fn add_group(server: &Server, group: &Group) -> anyhow::Result<()> {
    let mut body = json!({
        "metadata": {"namespace": group.namespace, "name": group.id, "labels": group.labels()},
        "spec": group.set_spec(server.version),
    });
    body["metadata"]["annotations"] = annotations(group);
    let deployment = server.create(Kind::MachineDeployment, body.clone()).await?;
    // A swarm that carries on takes its faults from this call, not from the last.
    let rule = group.fault.map(|rule| rule.to_string());
    if deployment.annotations().get(fault::ANNOTATION) != rule.as_ref() {
        let patch = json!({"metadata": {"annotations": {fault::ANNOTATION: rule}}});
        server.patch(Kind::MachineDeployment, &deployment, patch).await?;
    }
    body["metadata"]["annotations"] = json!({REVISION: "1"});
    body["metadata"]["ownerReferences"] = server.owner_reference(Kind::MachineDeployment, &deployment);
    server.create(Kind::MachineSet, body).await.map(drop)
}

/// What lets an autoscaler size the group, from zero too.
fn annotations(group: &Group) -> Value {
    let size = quantities(&group.node.allocatable);
    let labels: Vec<_> = group.node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taints = group.node.taints.iter().map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect));
    let mut annotations = json!({
        REVISION: "1",
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "0",
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": group.max_nodes.to_string(),
        format!("{CAPACITY}/cpu"): size[CPU],
        format!("{CAPACITY}/memory"): size[MEMORY],
        format!("{CAPACITY}/maxPods"): size[PODS],
        format!("{CAPACITY}/labels"): labels.join(","),
    });
    if !group.node.taints.is_empty() {
        annotations[format!("{CAPACITY}/taints")] = taints.collect::<Vec<_>>().join(",").into();
    }
    annotations
}
