//! Plays a node's kubelet: it becomes Ready, and renews its Lease.

use std::time::Instant;

use ebbtide_model::keys;
use kube::ResourceExt;
use serde_json::json;

use super::cache::{Entry, remaining};
use super::fault::Fault;
use super::server::{Kind, Object, condition, is_ready, now};
use super::{Step, Swarm, driver};

const LEASE_NAMESPACE: &str = "kube-node-lease";

/// A dead kubelet writes nothing. It is for the cluster to notice.
pub fn is_dead(swarm: &Swarm, node: &Entry) -> anyhow::Result<bool> {
    Ok(match Fault::of(&node.object)? {
        Some(Fault::Dead) => true,
        Some(Fault::Dies) => remaining(node.seen, swarm.timing.dies_after).is_none(),
        _ => false,
    })
}

pub async fn step(swarm: &Swarm, entry: &Entry) -> Step {
    if is_dead(swarm, entry)? {
        return Ok(None);
    }
    let node = &*entry.object;
    if !is_ready(node) {
        let left = remaining(entry.seen, swarm.timing.not_ready);
        if left.is_none() {
            let mut ready = condition("Ready", true, "KubeletReady");
            ready["lastHeartbeatTime"] = json!(now());
            swarm.server.set_status(Kind::Node, node, json!({"conditions": [ready]})).await?;
        }
        return Ok(left);
    }
    // This is the node lifecycle controller's work, but a test bed may run without one.
    let taints = node.data["spec"]["taints"].as_array().map(Vec::as_slice).unwrap_or_default();
    let kept: Vec<_> = taints.iter().filter(|t| t["key"] != keys::NOT_READY && t["key"] != keys::UNREACHABLE).collect();
    if kept.len() < taints.len() {
        swarm.server.patch(Kind::Node, node, json!({"spec": {"taints": kept}})).await?;
    }
    let next_beat = heartbeat(swarm, node).await?;
    Ok(driver::step(swarm, entry).await?.into_iter().chain(next_beat).min())
}

async fn heartbeat(swarm: &Swarm, node: &Object) -> Step {
    let (server, name) = (&swarm.server, node.name_any());
    let renewed = swarm.cache.borrow().leases.get(&name).map(|(at, _)| *at);
    if let Some(left) = renewed.and_then(|at| remaining(at, swarm.timing.heartbeat)) {
        return Ok(Some(left));
    }
    let renew_time = format!("{:.6}", now().timestamp());
    let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renew_time});
    // It is taken out, so that a failure makes the next try start afresh.
    let known = swarm.cache.borrow_mut().leases.remove(&name);
    let mut lease = match known {
        Some((_, lease)) => lease,
        None => {
            let owners = server.owner_reference(Kind::Node, node);
            let metadata = json!({"namespace": LEASE_NAMESPACE, "name": name, "ownerReferences": owners});
            server.create(Kind::Lease, json!({"metadata": metadata, "spec": spec})).await?
        }
    };
    if lease.data["spec"] != spec {
        lease = server.patch(Kind::Lease, &lease, json!({ "spec": spec })).await?;
    }
    lease.metadata.managed_fields = None;
    swarm.cache.borrow_mut().leases.insert(name, (Instant::now(), lease));
    Ok(Some(swarm.timing.heartbeat))
}
