//! Checks that no removal chosen by the planner loses work or data, or takes a service down.

use std::collections::BTreeMap;

use crate::Purpose;
use ebbtide_model::cluster::SurgeStep;
use ebbtide_model::config::{LoneReplicas, Pool};
use ebbtide_model::{ObjectKey, Pod, Volume, keys};
use rustc_hash::FxHashSet;

use super::facts::{Facts, Leaving};
use super::pins;

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    for leaving in facts.leaving().filter(|leaving| leaving.is_new && leaving.is_chosen()) {
        if let Some(volume) = only_copy_on(facts, leaving) {
            found.push(format!("node {} is removed, but it has the only copy of {}", leaving.node.name, volume.name));
        }
    }
    let by_choice: Vec<_> = facts.leaving().filter(Leaving::evicts_by_choice).collect();
    let chosen: FxHashSet<_> = by_choice.iter().map(|leaving| &leaving.node.name).collect();
    let evictions = facts.plan.pools.iter().flat_map(|pool| &pool.steps.evictions);
    let evicted: FxHashSet<_> = evictions
        .filter(|it| chosen.contains(&it.node) && it.surge != Some(SurgeStep::Begin))
        .map(|it| &it.pod.key)
        .collect();
    let is_evicted = |pod: &Pod| evicted.contains(&pod.key());
    for leaving in by_choice.iter().filter(|leaving| !leaving.pool.scale_down.evict.jobs) {
        let is_at_work = |pod: &&Pod| pod.spec.runs_to_completion && !pins::is_expendable(facts.config, pod);
        if let Some(pod) = leaving.tenants().filter(is_at_work).find(|pod| leaving.is_new || is_evicted(pod)) {
            found.push(format!("node {} is removed, but its pod {} runs to completion", leaving.node.name, pod.key()));
        }
    }
    if !evicted.is_empty() {
        check_replicas(facts, is_evicted, found);
        let lone = lone_replicas(facts);
        for leaving in by_choice.iter().filter(|leaving| leaving.removal.reason.is_for_lack_of_use()) {
            let is_cut_off = |pod: &&Pod| is_evicted(pod) && pod.ready && lone.contains(&pod.key());
            let unwilling = leaving.tenants().filter(is_cut_off).filter(|pod| !accepts_a_gap(facts, leaving.pool, pod));
            found.extend(unwilling.map(|pod| format!("the lone replica {} is evicted for a saving", pod.key())));
        }
    }
}

/// The pods that are the only one of their service.
pub fn lone_replicas(facts: &Facts<'_>) -> FxHashSet<ObjectKey> {
    let mut workloads: BTreeMap<_, Vec<&Pod>> = BTreeMap::new();
    for pod in facts.cluster.pods().filter(|pod| serves(facts, pod) && !pod.surging) {
        workloads.entry((&pod.spec.namespace, pod.spec.workload())).or_default().push(pod);
    }
    let lone = workloads.into_iter().filter(|((_, workload), pods)| workload.is_some() && pods.len() == 1);
    lone.map(|(_, pods)| pods[0].key()).collect()
}

fn accepts_a_gap(facts: &Facts<'_>, pool: &Pool, pod: &Pod) -> bool {
    let lacks_owners = facts.input.purpose == Purpose::Preview && facts.cluster.deployments.is_empty();
    match pod.spec.annotations.get(keys::LONE_REPLICA) {
        Some(stated) if stated.trim().eq_ignore_ascii_case("evict") => true,
        None if pool.scale_down.lone_replicas == LoneReplicas::Evict || pins::is_expendable(facts.config, pod) => true,
        _ => lacks_owners && pod.spec.is_of_a_replica_set() && pod.spec.template_hash().is_none(),
    }
}

fn serves(facts: &Facts<'_>, pod: &Pod) -> bool {
    pod.must_leave() && !pod.spec.runs_to_completion && !facts.config.pods.is_filler(&pod.spec)
}

/// A bound `local` or `hostPath` volume that this node alone can mount.
fn only_copy_on<'a>(facts: &Facts<'a>, Leaving { node, .. }: Leaving<'_>) -> Option<&'a Volume> {
    let is_claimed = |volume: &Volume| {
        facts.cluster.claims.values().any(|claim| !claim.ephemeral && claim.volume.as_ref() == Some(&volume.name))
    };
    facts.cluster.volumes.values().filter(|volume| volume.local).find(|volume| {
        volume.node_affinity.as_ref().is_some_and(|affinity| {
            let mut holders = facts.cluster.nodes.values().filter(|it| affinity.matches(&it.name, &it.labels));
            affinity.matches(&node.name, &node.labels) && holders.all(|it| it.name == node.name) && is_claimed(volume)
        })
    })
}

#[derive(Default)]
struct Replicas {
    pods: u32,
    ready: u32,
    ready_and_evicted: u32,
    any_surging: bool,
}

fn check_replicas(facts: &Facts<'_>, is_evicted: impl Fn(&Pod) -> bool, found: &mut Vec<String>) {
    let mut workloads: BTreeMap<_, Replicas> = BTreeMap::new();
    for pod in facts.cluster.pods().filter(|pod| serves(facts, pod)) {
        let Some(workload) = pod.spec.workload() else { continue };
        let replicas = workloads.entry((&pod.spec.namespace, workload)).or_default();
        let is_ready = pod.ready && !pod.terminating;
        replicas.pods += 1;
        replicas.any_surging |= pod.surging;
        replicas.ready += u32::from(is_ready);
        replicas.ready_and_evicted += u32::from(is_ready && is_evicted(pod));
    }
    for ((namespace, (kind, name)), Replicas { pods, ready, ready_and_evicted, any_surging }) in workloads {
        if (pods > 1 || any_surging) && ready > 0 && ready == ready_and_evicted {
            found.push(format!("the last Ready replica of {namespace}/{kind}/{name} is evicted"));
        }
    }
}
