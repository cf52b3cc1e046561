//! Plays one machine: ordered, provisioned, joined, deleting, gone.

use std::time::Duration;

use ebbtide_model::keys;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::cache::{Entry, remaining};
use super::fault::{self, Fault};
use super::group::{Group, quantities};
use super::server::{Kind, Object, Server, Version, condition, is_ready};
use super::{Step, Swarm};

pub const FINALIZER: &str = "swarm.ebbtide.dev/machine";
/// They start the annotations with which others hold a Machine's deletion.
const HOOKS: [&str; 2] =
    ["pre-drain.delete.hook.machine.cluster.x-k8s.io", "pre-terminate.delete.hook.machine.cluster.x-k8s.io"];
const VOLUME_POLL: Duration = Duration::from_millis(500);

pub fn has_node(machine: &Object) -> bool {
    machine.data["status"]["nodeRef"].is_object()
}

pub async fn step(swarm: &Swarm, group: &Group, entry: &Entry) -> Step {
    let (server, machine) = (&swarm.server, &*entry.object);
    if let Some(since) = entry.deleting_since {
        let machine = server.set_status(Kind::Machine, machine, json!({"phase": "Deleting"})).await?;
        let left = remaining(since, swarm.timing.shutdown);
        let is_hooked = machine.annotations().keys().any(|key| HOOKS.iter().any(|hook| key.starts_with(hook)));
        return if left.is_some() || is_hooked { Ok(left) } else { shut_down(server, &machine).await };
    }
    if has_node(machine) || machine.data["status"]["conditions"].is_array() {
        return Ok(None);
    }
    let fault = Fault::of(machine)?;
    let boot = if fault == Some(Fault::Slow) { swarm.timing.slow_boot } else { swarm.timing.boot };
    if fault == Some(Fault::SoldOut) {
        server.set_status(Kind::Machine, machine, sold_out(server.version)).await?;
    } else if machine.data["spec"]["providerID"].is_null() {
        let id = group.provider_id(&machine.name_any());
        server.patch(Kind::Machine, machine, json!({"spec": {"providerID": id}})).await?;
    } else if let Some(left) = remaining(entry.seen, boot) {
        server.set_status(Kind::Machine, machine, json!({"phase": "Provisioned"})).await?;
        return Ok(Some(left));
    } else if fault == Some(Fault::NeverJoins) {
        server.set_status(Kind::Machine, machine, json!({"phase": "Provisioned"})).await?;
    } else {
        join(swarm, group, machine, fault).await?;
    }
    Ok(None)
}

fn sold_out(version: Version) -> Value {
    let message = "InsufficientInstanceCapacity: the group is sold out";
    let mut not_ready = condition("InfrastructureReady", false, "InsufficientResources");
    not_ready["message"] = message.into();
    match version {
        Version::V1beta1 => json!({
            "phase": "Failed", "conditions": [not_ready],
            "failureReason": "InsufficientResources", "failureMessage": message,
        }),
        Version::V1beta2 => json!({"phase": "Provisioning", "conditions": [not_ready]}),
    }
}

async fn join(swarm: &Swarm, group: &Group, machine: &Object, fault: Option<Fault>) -> anyhow::Result<()> {
    let (server, name) = (&swarm.server, machine.name_any());
    let addresses =
        json!([{"type": "InternalIP", "address": group.address(&name)}, {"type": "Hostname", "address": name}]);
    let size = quantities(&group.node.allocatable);
    let mut taints = vec![json!({"key": keys::NOT_READY, "effect": "NoSchedule"})];
    taints.extend(group.node.taints.iter().map(|taint| json!(taint)));
    let mut node = json!({
        "metadata": {
            "name": name, "labels": group.node.labels,
            "annotations": {"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": group.namespace},
        },
        "spec": {"providerID": group.provider_id(&name), "taints": taints},
        "status": {
            "capacity": size, "allocatable": size, "addresses": addresses,
            "nodeInfo": {"kernelVersion": swarm.kernel},
            "conditions": [condition("Ready", false, "KubeletNotReady")],
        },
    });
    node["metadata"]["labels"][keys::HOSTNAME] = name.as_str().into();
    if let Some(fault @ (Fault::Dies | Fault::Dead)) = fault {
        node["metadata"]["annotations"][fault::ANNOTATION] = fault.as_str().into();
    }
    let node = server.create(Kind::Node, node).await?;
    if !group.node.volume_limits.is_empty() {
        let limits = group.node.volume_limits.iter();
        let drivers =
            limits.map(|(driver, count)| json!({"name": driver, "nodeID": name, "allocatable": {"count": count}}));
        let metadata = json!({"name": name, "ownerReferences": server.owner_reference(Kind::Node, &node)});
        server
            .create(Kind::CSINode, json!({"metadata": metadata, "spec": {"drivers": Value::from_iter(drivers)}}))
            .await?;
    }
    let mut status = json!({"phase": "Running", "addresses": addresses, "nodeRef": {"name": name}});
    match server.version {
        Version::V1beta1 => (status["infrastructureReady"], status["bootstrapReady"]) = (true.into(), true.into()),
        Version::V1beta2 => {
            status["initialization"] = json!({"infrastructureProvisioned": true, "bootstrapDataSecretCreated": true});
        }
    }
    server.set_status(Kind::Machine, machine, status).await.map(drop)
}

/// Cluster API would drain the node first. The swarm does not, so that a removal with no drain shows. Like Cluster
/// API, it waits for the volumes of a Ready node to detach, and for nothing if the Node is gone.
async fn shut_down(server: &Server, machine: &Object) -> Step {
    let node = server.get(Kind::Node, None, &machine.name_any()).await?;
    let is_its_node = |node: &Object| node.data["spec"]["providerID"] == machine.data["spec"]["providerID"];
    if let Some(node) = node.filter(|node| server.owns(node) && is_its_node(node)) {
        if is_ready(&node) && node.data["status"]["volumesAttached"][0].is_object() {
            return Ok(Some(VOLUME_POLL));
        }
        server.delete(Kind::Node, &node).await?;
    }
    release(server, machine).await.map(|()| None)
}

/// Takes off our finalizer.
pub async fn release(server: &Server, machine: &Object) -> anyhow::Result<()> {
    let others: Vec<_> = machine.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).collect();
    if others.len() < machine.finalizers().len() {
        server.patch(Kind::Machine, machine, json!({"metadata": {"finalizers": others}})).await?;
    }
    Ok(())
}
