//! Keeps the spare room that CapacityBuffers ask for.

use std::collections::BTreeMap;

use ebbtide_model::{CapacityBuffer, ObjectKey, Pod, PodSpec, RequestKind, StatusUpdate};

use super::diagnosis::why_not_all;
use super::requests::MOST_PODS;
use super::spare::hold;
use super::stand_ins::stand_ins;
use super::status;
use crate::decisions::NodeDecisions;
use crate::facts::ClusterFacts;
use crate::simulation::{PlacementCause, Simulation};
use crate::{AddReason, RequestPlan};

/// The newest pod and the number of pods of each workload that a buffer names, keyed by namespace, kind and name.
type Workloads<'a> = BTreeMap<(&'a str, &'a str, &'a str), (Option<&'a Pod>, u32)>;

/// All buffers together get at most `MOST_PODS` units.
pub fn keep_buffers(simulation: &mut Simulation<'_>, decisions: &mut NodeDecisions) -> Vec<RequestPlan> {
    let facts = simulation.facts;
    let is_on = |pool: usize| facts.pools[pool].config.capacity_buffers;
    let all = facts.cluster.capacity_buffers.values().take_while(|_| (0..facts.pools.len()).any(is_on));
    let buffers = Vec::from_iter(all.filter(|buffer| buffer.is_active));
    let (workloads, mut units_left, mut plans) = (workloads(facts, &buffers), MOST_PODS, Vec::new());
    for buffer in buffers {
        let shape = shape(facts, buffer, &workloads);
        let blank = PodSpec { namespace: buffer.key.namespace.clone(), ..PodSpec::default() };
        let (pools, writes) = status::answering(facts, &[shape.as_ref().map_or(&blank, |(unit, _)| unit)], is_on);
        let Some(mut pool) = pools.first().copied() else { continue };
        let outcome = shape.and_then(|(unit, wanted)| {
            let (spec, count) = (stand_ins(simulation, &[&unit])?.remove(0), wanted.min(units_left));
            units_left -= count;
            let mut left = Vec::from_iter(
                (0..count).map(|_| simulation.add_placement(spec.clone(), PlacementCause::Buffer(&buffer.key))),
            );
            for &next in &pools {
                if !left.is_empty() {
                    pool = next;
                    hold(simulation, pool, left.clone(), AddReason::CapacityBuffer, decisions);
                    left.retain(|id| simulation.placement(*id).node_id.is_none());
                }
            }
            let short = left.first().map(|_| format!("it {}", why_not_all(simulation, count as usize, &left).1));
            let cut = (count < wanted).then(|| format!("all buffers together get at most {MOST_PODS} units"));
            Ok((count, short.or(cut).unwrap_or_else(|| "its room is kept".into())))
        });
        plans.push(plan(facts, buffer, (pool, writes), outcome));
    }
    plans
}

fn workloads<'a>(facts: &ClusterFacts<'a>, buffers: &[&'a CapacityBuffer]) -> Workloads<'a> {
    let named = buffers.iter().filter_map(|it| Some((&it.key.namespace, it.workload.as_ref()?)));
    let mut workloads: Workloads<'a> =
        named.map(|(namespace, it)| ((&**namespace, &*it.kind, &*it.name), (None, 0))).collect();
    let any_is_named = !workloads.is_empty();
    for pod in facts.cluster.pods().take_while(|_| any_is_named).filter(|pod| pod.occupies() && !pod.is_superseded()) {
        let (owner, workload) = (pod.spec.owner.as_ref().map(|it| (&*it.kind, &*it.name)), pod.spec.workload());
        for (kind, name) in workload.into_iter().chain(owner.filter(|_| owner != workload)) {
            if let Some((newest, count)) = workloads.get_mut(&(&*pod.spec.namespace, kind, name)) {
                (*newest, *count) = (newest.filter(|it| it.created >= pod.created).or(Some(pod)), *count + 1);
            }
        }
    }
    workloads
}

/// One unit, and how many to keep.
fn shape(
    facts: &ClusterFacts<'_>,
    buffer: &CapacityBuffer,
    workloads: &Workloads<'_>,
) -> Result<(PodSpec, u32), String> {
    let namespace = &buffer.key.namespace;
    let (unit, replicas) = match (&buffer.template, &buffer.workload) {
        (Some(name), _) => {
            let template = facts.cluster.pod_templates.get(&ObjectKey::new(namespace.clone(), name.clone()));
            (PodSpec::clone(&template.ok_or_else(|| format!("the PodTemplate {name} does not exist"))?.spec), 0)
        }
        (None, Some(it)) => match workloads.get(&(&**namespace, &*it.kind, &*it.name)) {
            // A further replica would get volumes of its own.
            Some((Some(pod), count)) => (PodSpec { claims: Vec::new(), ..PodSpec::clone(&pod.spec) }, *count),
            _ => return Err(format!("the {} {} has no pod to take the shape from", it.kind, it.name)),
        },
        (None, None) => return Err("it has neither a podTemplateRef nor a scalableRef".into()),
    };
    let count = buffer.units(&unit.requests, replicas).ok_or("it has no replicas, percentage or limits")?;
    Ok((unit, count))
}

fn plan(
    facts: &ClusterFacts<'_>,
    buffer: &CapacityBuffer,
    (pool, writes): (usize, bool),
    outcome: Result<(u32, String), String>,
) -> RequestPlan {
    let (is_ready, (pods, detail)) = (outcome.is_ok(), outcome.unwrap_or_else(|why| (0, why)));
    let (readiness, reason) = match (is_ready, pods) {
        (false, _) => ("FailedToGetPodTemplate", "NotReadyForProvisioning"),
        (true, 0) => ("AttributesSetSuccessfully", "BufferIsEmpty"),
        (true, _) => ("AttributesSetSuccessfully", "FakePodsInjected"),
    };
    let (kind, mut conditions, now) = (RequestKind::CapacityBuffer, buffer.conditions.clone(), facts.input.now);
    let why = if is_ready { "its shape and its size are known" } else { &detail };
    status::set(&mut conditions, ("ReadyForProvisioning", is_ready), readiness, why, now);
    status::set(&mut conditions, ("Provisioning", pods > 0), reason, &detail, now);
    let is_new = writes && (conditions != buffer.conditions || buffer.reported != Some(pods));
    let (key, revision) = (buffer.key.clone(), buffer.revision.clone());
    let update = is_new.then_some(StatusUpdate { kind, key, revision, conditions, replicas: Some(pods) });
    let pool = facts.pools[pool].config.name.clone();
    RequestPlan { kind, object: buffer.key.clone(), pool, pods, reason: reason.into(), detail, update }
}
