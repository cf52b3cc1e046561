//! Seeded clusters, on which our rules and the real scheduler must give the same verdict for every pod and node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_formats::wire::object_from_value;
use ebbtide_model::SharedSpec;
use ebbtide_model::config::PodRules;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_planner::scheduling::{FitError, FitRule, Lookups, NodeId, NodeInfo, SchedulerState};
use serde_json::Value;
use strum::VariantArray;

use super::dice::setting;
use super::generate;
use super::oracle::Oracle;
use crate::harness::name;

/// Each try starts a scheduler.
const SHRINK_TRIES: usize = 16;
/// An object matters if another has its name, or that of its owner, of its StorageClass or of its device's pool.
const NAMES: [&str; 4] = [
    "/metadata/name",
    "/metadata/ownerReferences/0/name",
    "/storageClassName",
    "/status/allocation/devices/results/0/pool",
];

#[derive(Debug)]
struct Verdict {
    pod: String,
    node: String,
    wants_devices: bool,
    scheduler_accepts: bool,
    refusals: Vec<FitError>,
}

impl Verdict {
    fn is_disputed(&self) -> bool {
        self.scheduler_accepts != self.refusals.is_empty()
    }
}

#[tokio::test]
async fn our_rules_and_the_real_scheduler_agree_on_every_pod_and_node() {
    let Some(oracle) = Oracle::start().await else { return };
    let (first, clusters) = (setting("SCHEDULER_SEED", 0), setting("SCHEDULER_CLUSTERS", 8));
    let (mut fits, mut total, mut asked_again) = (0, 0, 0);
    let (mut device_fits, mut device_total) = (0, 0);
    let mut sole_refusals: BTreeMap<FitRule, usize> = BTreeMap::new();
    for seed in first..first + clusters {
        let objects = generate::cluster(seed);
        let mut verdicts = compare(&oracle, &objects).await;
        // The scheduler does not wait for its volume caches, so its very first verdicts can be early.
        if verdicts.iter().any(Verdict::is_disputed) {
            asked_again += 1;
            verdicts = compare(&oracle, &objects).await;
        }
        let disputed: Vec<_> = verdicts.iter().filter(|verdict| verdict.is_disputed()).collect();
        if let Some(verdict) = disputed.first() {
            let state = serde_yaml::to_string(&shrink(&oracle, objects, verdict).await).unwrap();
            panic!("SCHEDULER_SEED={seed}: {} verdicts differ. The first is {verdict:?} in\n{state}", disputed.len());
        }
        for verdict in verdicts {
            total += 1;
            fits += usize::from(verdict.scheduler_accepts);
            device_total += usize::from(verdict.wants_devices);
            device_fits += usize::from(verdict.wants_devices && verdict.scheduler_accepts);
            if let [only] = verdict.refusals.as_slice() {
                *sole_refusals.entry(only.rule()).or_default() += 1;
            }
        }
    }
    eprintln!("{total} verdicts, {fits} fit, {asked_again} clusters asked again; by one rule alone: {sole_refusals:?}");
    eprintln!("{device_total} verdicts on pods that want devices, {device_fits} fit");
    assert!(4 * fits >= total && 4 * (total - fits) >= total, "{fits} of {total} fit, which proves too little");
    assert!(8 * device_fits >= device_total, "{device_fits} of {device_total} get devices, which proves too little");
    for rule in FitRule::VARIANTS {
        assert!(sole_refusals.contains_key(rule), "{rule:?} never decided a verdict; teach the generator to use it");
    }
}

async fn compare(oracle: &Oracle, objects: &[Value]) -> Vec<Verdict> {
    let (accepted, stored) = oracle.ask(objects).await;
    let cluster: ClusterState = stored.iter().filter_map(|object| object_from_value(object).ok()).collect();
    let fillers_below = PodRules::default().filler_priority_below;
    let lookups = Lookups::of(&cluster, None);
    let specs: Vec<_> = cluster.unbound_pods.values().map(|pod| lookups.pending(&cluster, pod)).collect();
    let mut state = SchedulerState::of(&cluster, &lookups, fillers_below);
    let mut built = build_up(&cluster, &lookups, &specs, fillers_below);
    let mut verdicts = Vec::new();
    for (pod, spec) in cluster.unbound_pods.values().zip(&specs) {
        assert_eq!(spec.unmodelled, None);
        let (prefiltered, built_prefiltered) = (state.pre_filter(spec), built.pre_filter(spec));
        let wants_devices = !spec.device_claims.is_empty();
        for host in state.ids() {
            let (pod, node) = (pod.name.to_string(), state[host].node.name.to_string());
            let refusals = state.fit_errors(&prefiltered, host);
            assert_eq!(state.fits(&prefiltered, host), refusals.is_empty(), "{pod} on {node}");
            assert_eq!(built.fits(&built_prefiltered, host), refusals.is_empty(), "{pod} on {node}, built up");
            let scheduler_accepts = accepted.get(&pod).is_some_and(|nodes| nodes.contains(&node));
            verdicts.push(Verdict { pod, node, wants_devices, scheduler_accepts, refusals });
        }
    }
    verdicts
}

/// The same scheduler state as the planner comes by it: counting first, then adding hosts and pods, with trials undone.
fn build_up(cluster: &ClusterState, lookups: &Lookups, waiting: &[SharedSpec], fillers_below: i32) -> SchedulerState {
    let mut state = SchedulerState::new(cluster, lookups, fillers_below);
    for spec in waiting {
        state.pre_filter(spec);
    }
    let mut hosts: Vec<NodeId> = Vec::new();
    for (name, node) in cluster.nodes.iter() {
        let (terminating, staying): (Vec<_>, Vec<_>) =
            cluster.pods_on(name).iter().cloned().partition(|pod| pod.terminating);
        let host =
            state.add(NodeInfo::new(Arc::default()).with_residents(Some(Arc::new(terminating.into_iter().collect()))));
        state.set_devices(host, lookups.devices.on(name));
        staying.iter().filter(|pod| pod.occupies()).for_each(|pod| state.place(&pod.spec, host));
        let limits = cluster.volume_limits.get(name).map(|limits| limits.by_driver.clone());
        state.set_node(host, node.clone(), limits.unwrap_or_default());
        hosts.push(host);
    }
    for (spec, &host) in waiting.iter().zip(hosts.iter().cycle()) {
        state.place(spec, host);
        state.pre_filter(spec);
        state.set_drained(host, true);
        state.set_present(host, false);
        state.unplace(spec, host);
        state.set_present(host, true);
        state.place(spec, host);
        state.set_drained(host, false);
        state.unplace(spec, host);
    }
    state
}

/// Drops nodes and pods for as long as the real scheduler still disagrees, and then whatever nothing names.
async fn shrink(oracle: &Oracle, mut objects: Vec<Value>, verdict: &Verdict) -> Vec<Value> {
    let is_bound = |object: &Value| object["kind"] == "Pod" && !object["spec"]["nodeName"].is_null();
    objects.retain(|object| object["kind"] != "Pod" || is_bound(object) || name(object) == verdict.pod);
    let is_optional = |object: &&Value| is_bound(object) || (object["kind"] == "Node" && name(object) != verdict.node);
    let optional = objects.iter().filter(is_optional).map(|object| name(object).to_owned());
    let elsewhere = |each: &String| each.split('-').next() != Some(&verdict.node);
    let (far, near): (Vec<_>, Vec<_>) = optional.partition(elsewhere);
    let mut batches = std::collections::VecDeque::from([far, near]);
    for _ in 0..SHRINK_TRIES {
        let Some(mut batch) = batches.pop_front() else { break };
        let dropped: BTreeSet<_> = batch.iter().map(String::as_str).collect();
        let mut fewer = objects.clone();
        fewer.retain(|object| {
            !dropped.contains(name(object)) && !object["spec"]["nodeName"].as_str().is_some_and(|n| dropped.contains(n))
        });
        let fewer = without_unnamed(fewer);
        if compare(oracle, &fewer).await.iter().any(|again| again.node == verdict.node && again.is_disputed()) {
            objects = fewer;
        } else if batch.len() > 1 {
            let half = batch.split_off(batch.len() / 2);
            batches.extend([batch, half]);
        }
    }
    without_unnamed(objects)
}

fn without_unnamed(objects: Vec<Value>) -> Vec<Value> {
    let needs_no_name =
        |object: &Value| ["Pod", "Node", "ResourceSlice", "DeviceClass"].iter().any(|kind| object["kind"] == *kind);
    let (mut kept, mut rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(needs_no_name);
    loop {
        let text = serde_json::to_string(&kept).unwrap();
        let is_named = |object: &mut Value| {
            NAMES.iter().filter_map(|pointer| object.pointer(pointer)).any(|name| text.contains(&name.to_string()))
        };
        let before = kept.len();
        kept.extend(rest.extract_if(.., is_named));
        if kept.len() == before {
            return kept;
        }
    }
}
