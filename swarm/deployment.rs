//! Plays the MachineDeployment and MachineSet controllers: as many Machines as there are replicas.

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::json;

use super::cache::Key;
use super::fault::{self, Rule};
use super::group::{DEPLOYMENT_LABEL, Group, serial_of};
use super::machine::{FINALIZER, has_node};
use super::queue::CONCURRENCY;
use super::server::{Kind, Object, Version, condition};
use super::{Step, Swarm};

const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
const PAUSED: &str = "cluster.x-k8s.io/paused";
/// On a MachineDeployment, it stands for `spec.paused` of the Cluster, of which the swarm has none.
const CLUSTER_PAUSED: &str = "swarm.ebbtide.dev/cluster-paused";
/// The most machines created in one step, so that a changed target or a signal is soon noticed.
const BATCH: usize = 200;

pub async fn step(swarm: &Swarm, group: &Group, deployment: &Object) -> Step {
    let is_paused = [PAUSED, CLUSTER_PAUSED].iter().any(|key| deployment.annotations().contains_key(*key));
    let deployment = &report_pause(swarm, deployment, is_paused).await?;
    if is_paused || deployment.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let (mut total, mut ready) = (0, 0);
    for (_, machine) in swarm.cache.borrow().all(Kind::Machine).filter(|(_, machine)| group.has(&machine.object)) {
        total += 1;
        ready += usize::from(has_node(&machine.object));
    }
    let Some(mut set) = swarm.server.get(Kind::MachineSet, Some(&group.namespace), &group.id).await? else {
        anyhow::bail!("its MachineSet is gone; start the swarm again");
    };
    if set.data["spec"]["replicas"] != replicas(deployment) {
        set = swarm.server.patch(Kind::MachineSet, &set, json!({"spec": {"replicas": replicas(deployment)}})).await?;
    }
    if total != replicas(deployment) {
        resize(swarm, group, &set).await?;
    }
    for (kind, object) in [(Kind::MachineSet, &set), (Kind::MachineDeployment, deployment)] {
        let mut status = json!({
            "observedGeneration": object.metadata.generation,
            "replicas": total, "readyReplicas": ready, "availableReplicas": ready,
        });
        match (swarm.server.version, kind) {
            (Version::V1beta2, _) => status["upToDateReplicas"] = total.into(),
            (Version::V1beta1, Kind::MachineDeployment) => status["updatedReplicas"] = total.into(),
            (Version::V1beta1, _) => {}
        }
        swarm.server.set_status(kind, object, status).await?;
    }
    Ok(None)
}

/// Keeps the condition `Paused`, which is all that a MachineDeployment shows of a paused Cluster.
async fn report_pause(swarm: &Swarm, deployment: &Object, is_paused: bool) -> anyhow::Result<Object> {
    let reason = if is_paused { "Paused" } else { "NotPaused" };
    let conditions = json!({"conditions": [condition("Paused", is_paused, reason)]});
    let (known, status) = match swarm.server.version {
        Version::V1beta1 => (&deployment.data["status"]["v1beta2"], json!({"v1beta2": conditions})),
        Version::V1beta2 => (&deployment.data["status"], conditions),
    };
    if known["conditions"][0]["reason"] == reason {
        return Ok(deployment.clone());
    }
    swarm.server.set_status(Kind::MachineDeployment, deployment, status).await
}

fn replicas(object: &Object) -> usize {
    object.data["spec"]["replicas"].as_u64().unwrap_or(0) as usize
}

/// Reads afresh: a cache may lack our own last writes, or the annotation that names a victim.
async fn resize(swarm: &Swarm, group: &Group, set: &Object) -> anyhow::Result<()> {
    let (server, namespace) = (&swarm.server, Some(group.namespace.as_str()));
    let Some(deployment) = server.get(Kind::MachineDeployment, namespace, &group.id).await? else {
        return Ok(());
    };
    let selector = format!("{},{DEPLOYMENT_LABEL}={}", server.selector(), group.id);
    let mut machines = server.list(Kind::Machine, namespace, &selector).await?;
    let missing = replicas(&deployment).saturating_sub(machines.len()).min(BATCH) as u32;
    let key = Key::of(Kind::MachineDeployment, &deployment);
    // Only an order that succeeded uses up its number, so a retry gives the same name.
    let use_up = |serial: u32| {
        let mut cache = swarm.cache.borrow_mut();
        let last = cache.serials.entry(key.clone()).or_default();
        *last = serial.max(*last);
        *last
    };
    let last = use_up(machines.iter().map(|machine| serial_of(&machine.name_any())).max().unwrap_or(0));
    let rule = Rule::of(&deployment)?;
    let orders = stream::iter(last + 1..=last + missing)
        .map(|serial| order(swarm, group, set, serial, rule).map_ok(move |()| serial))
        .buffer_unordered(CONCURRENCY);
    orders.map_ok(use_up).try_collect::<Vec<_>>().await?;

    machines.sort_by_cached_key(victim_order);
    machines.truncate(machines.len().saturating_sub(replicas(&deployment)));
    let victims = machines.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none());
    let deletions = stream::iter(victims).map(|machine| server.delete(Kind::Machine, machine));
    deletions.buffer_unordered(CONCURRENCY).try_collect().await
}

/// Cluster API's default order: already deleting, annotated, without a Node, and then by name.
fn victim_order(machine: &Object) -> (bool, bool, bool, String) {
    let is_staying = machine.metadata.deletion_timestamp.is_none();
    let is_unmarked = is_staying && !machine.annotations().contains_key(DELETE_FIRST);
    (is_staying, is_unmarked, is_unmarked && has_node(machine), machine.name_any())
}

async fn order(swarm: &Swarm, group: &Group, set: &Object, serial: u32, rule: Option<Rule>) -> anyhow::Result<()> {
    let name = group.machine_name(serial);
    let mut metadata = json!({
        "namespace": group.namespace, "name": name, "labels": group.labels(), "finalizers": [FINALIZER],
        "ownerReferences": swarm.server.owner_reference(Kind::MachineSet, set),
    });
    metadata["labels"]["cluster.x-k8s.io/set-name"] = set.name_any().into();
    if let Some(fault) = rule.and_then(|rule| rule.fault_of(serial)) {
        metadata["annotations"] = json!({fault::ANNOTATION: fault.as_str()});
    }
    let spec = group.machine_spec(swarm.server.version, "SwarmMachine", &name);
    swarm.server.create(Kind::Machine, json!({"metadata": metadata, "spec": spec})).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn victims_are_chosen_as_cluster_api_chooses_them() {
        let joined = json!({"nodeRef": {"name": "n"}});
        let mut machines: Vec<Object> = serde_json::from_value(json!([
            {"metadata": {"name": "b"}, "status": joined},
            {"metadata": {"name": "a"}, "status": joined},
            {"metadata": {"name": "c-no-node"}},
            {"metadata": {"name": "e-marked", "annotations": {DELETE_FIRST: ""}}},
            {"metadata": {"name": "d-marked", "annotations": {DELETE_FIRST: ""}}, "status": joined},
            {"metadata": {"name": "f-deleting", "deletionTimestamp": "2026-01-01T00:00:00Z"}, "status": joined},
        ]))
        .unwrap();
        machines.sort_by_key(victim_order);
        let names: Vec<_> = machines.iter().map(ResourceExt::name_any).collect();
        assert_eq!(names, ["f-deleting", "d-marked", "e-marked", "c-no-node", "a", "b"]);
    }
}
