//! Checks that each node and each pending pod appears exactly once, in the right list of the plan.

use ebbtide_model::{ObjectKey, Pod, Role};
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::{Facts, listed_nodes};

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    check_nodes(facts, found);
    check_pods(facts, found);
}

fn check_nodes(facts: &Facts<'_>, found: &mut Vec<String>) {
    let mut seen = FxHashSet::default();
    for (node, _) in facts.plan.pools.iter().flat_map(listed_nodes) {
        if !facts.cluster.nodes.contains_key(node) {
            found.push(format!("node {node} is listed, and does not exist"));
        }
        if !seen.insert(node) {
            found.push(format!("node {node} is listed twice"));
        }
    }
    let selectors: Vec<_> = facts.config.pools.iter().map(|pool| (&pool.name, pool.selector())).collect();
    for (name, node) in facts.cluster.nodes.iter() {
        let by_selector = selectors.iter().find(|(_, selector)| selector.matches(&node.labels)).map(|(pool, _)| *pool);
        let owner = facts.owners.get(name.as_str()).filter(|owner| owner.machine.is_some());
        match facts.fates.get(name.as_str()).map(|(pool, _)| &pool.name) {
            None if by_selector.is_some() => found.push(format!("node {name} is in no list")),
            Some(pool) if by_selector != Some(pool) && owner.is_none_or(|owner| owner.group.pool != *pool) => {
                found.push(format!("node {name} is listed in pool {pool}, which is not its own"));
            }
            _ => {}
        }
    }
}

fn check_pods(facts: &Facts<'_>, found: &mut Vec<String>) {
    let plan = facts.plan;
    let refused = facts.cluster.unbound_pods.values().filter(|pod| pod.is_unschedulable() && may_be_demand(facts, pod));
    let refused: FxHashSet<_> = refused.map(|pod| pod.spec.id()).collect();
    let is_demand =
        |pod: &Pod| (refused.contains(&pod.spec.id()) || pod.spec.gang.is_some()) && may_be_demand(facts, pod);
    let mut entries: FxHashMap<&ObjectKey, u32> = FxHashMap::default();
    for key in plan.placed.iter().map(|each| &each.pod).chain(plan.unplaced.iter().map(|each| &each.pod)) {
        *entries.entry(key).or_default() += 1;
        if !facts.cluster.unbound_pods.get(key).is_some_and(is_demand) {
            found.push(format!("pod {key} is placed or unplaced, and is not demand"));
        }
    }
    for ignored in plan.ignored.iter().filter(|ignored| entries.contains_key(&ignored.pod)) {
        found.push(format!("pod {} is both demand and ignored", ignored.pod));
    }
    // A pod with a stale nomination is still demand. Only the planner judges staleness, so pods that the scheduler
    // nominated are skipped.
    let is_surely_demand = |pod: &Pod| {
        is_demand(pod)
            && refused.contains(&pod.spec.id())
            && pod.spec.consumed_request().is_none()
            && pod.nomination().is_none_or(|nominated| nominated.ours)
    };
    for (key, _) in facts.cluster.unbound_pods.iter().filter(|(_, pod)| is_surely_demand(pod)) {
        let count = entries.get(key).copied().unwrap_or(0);
        if count != 1 {
            found.push(format!("pod {key} is demand, and is placed or unplaced {count} times"));
        }
    }
}

fn may_be_demand(facts: &Facts<'_>, pod: &Pod) -> bool {
    pod.occupies()
        && !pod.terminating
        && pod.spec.role == Role::Workload
        && !pod.waiting.as_ref().is_some_and(|waiting| waiting.gated)
        && !facts.config.pods.is_filler(&pod.spec)
}
