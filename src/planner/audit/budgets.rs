//! Checks that the plan uses each disruption that a PDB allows only once.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use ebbtide_model::{Budget, ObjectKey, Phase, PodSpec, SpecId};
use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::harm;
use super::pins;

#[derive(Default)]
struct Drawn<'a> {
    pods: u32,
    nodes: Vec<&'a str>,
}

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    let mut covering: FxHashMap<SpecId, Vec<&Budget>> = FxHashMap::default();
    let lone = LazyCell::new(|| harm::lone_replicas(facts));
    let mut drawn: BTreeMap<&ObjectKey, Drawn<'_>> = BTreeMap::new();
    // Only new drains are checked. A drain under way waits for its PDBs, eviction by eviction.
    for leaving in facts.leaving().filter(|leaving| leaving.is_new && leaving.evicts_by_choice()) {
        // Only healthy pods are counted, since the API server may evict an unhealthy pod without using a disruption.
        let healthy = leaving.tenants().filter(|pod| pod.phase == Phase::Running && pod.ready);
        for pod in healthy.filter(|pod| !pins::is_left_to_finish(facts.config, pod)) {
            let budgets = covering.entry(pod.spec.id()).or_insert_with(|| budgets_of(facts, &pod.spec));
            if budgets.len() > 1 {
                found.push(format!("node {} is removed, but its pod {} has two budgets", leaving.node.name, pod.key()));
            }
            // A surge adds a healthy pod before it takes one.
            let may_surge =
                !budgets.is_empty() && pod.spec.deployment().is_some() && (pod.surging || lone.contains(&pod.key()));
            let has_spare =
                |budget: &Budget| may_surge && !budget.forbids_all && budget.current_healthy >= budget.desired_healthy;
            for budget in budgets.iter().filter(|budget| !has_spare(budget)) {
                let drawn = drawn.entry(&budget.key).or_default();
                drawn.pods += 1;
                if drawn.nodes.last() != Some(&leaving.node.name.as_str()) {
                    drawn.nodes.push(&leaving.node.name);
                }
            }
        }
    }
    for (key, Drawn { pods, nodes }) in drawn {
        let left = facts.cluster.budgets.get(key).filter(|budget| !budget.stale).map_or(0, |b| b.disruptions_allowed);
        // One node may hold more pods than that, since its drain can wait between them.
        if left == 0 || (pods > left && nodes.len() > 1) {
            found.push(format!("budget {key} has {left} disruptions left, and {nodes:?} would take {pods}"));
        }
    }
}

fn budgets_of<'a>(facts: &Facts<'a>, spec: &PodSpec) -> Vec<&'a Budget> {
    let from_namespace = facts.cluster.budgets.range(ObjectKey::new(spec.namespace.clone(), "")..);
    let in_namespace = from_namespace.map(|(_, budget)| budget).take_while(|b| b.key.namespace == spec.namespace);
    in_namespace.filter(|budget| budget.covers(spec)).collect()
}
