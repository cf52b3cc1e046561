//! How much a node counts towards its pool's limits: 1, or its weight with `limits_in: weight`.

use std::collections::BTreeMap;

use ebbtide_model::config::LimitUnit;
use ebbtide_model::{Machine, Name};

use super::{ClusterFacts, NodeFacts, NodePhase};

/// A pool's size before the plan, in the unit of its limits.
#[derive(Clone, Copy, Default)]
pub struct Weighed {
    /// Every node and machine, booting or leaving.
    pub total: u32,
    pub starting: u32,
    /// A group that was never listed and may have machines, so that `total` may be too low.
    pub in_doubt: Option<usize>,
}

pub fn of_node(facts: &ClusterFacts<'_>, node_facts: &NodeFacts<'_>) -> u32 {
    let by_group = || node_facts.group.map_or(1, |group| of_machine(facts, group, node_facts.machine));
    recalled(facts, node_facts).unwrap_or_else(by_group)
}

/// The weight of a machine of the group, or of a new machine if `machine` is `None`.
pub fn of_machine(facts: &ClusterFacts<'_>, group: usize, machine: Option<&Machine>) -> u32 {
    let group = &facts.groups[group];
    if facts.pools[group.pool].config.limits_in == LimitUnit::Nodes {
        return 1;
    }
    let listed = machine.and_then(|machine| machine.weight).or_else(|| group.listing()?.weight);
    listed.or(group.config.weight).map_or(1, u32::from).max(1)
}

/// The most by which the group's coming machines, with `bought` more, can outweigh what was ordered. The provider stops
/// once the ordered weight is reached, so the excess is less than its heaviest machine.
pub fn overshoot(facts: &ClusterFacts<'_>, at: usize, bought: u32) -> u32 {
    let group = &facts.groups[at];
    let is_weighed = facts.pools[group.pool].config.limits_in == LimitUnit::Weight;
    let Some(listing) = is_weighed.then(|| group.listing()).flatten() else { return 0 };
    let Some(heaviest) = listing.max_weight.map(u32::from) else { return 0 };
    let in_doubt = group.nodeless.iter().filter(|machine| machine.is_placeholder()).count() as u32;
    let coming = [group.view.map_or(0, |view| view.ordered), listing.unfilled(), in_doubt];
    let coming = coming.into_iter().fold(bought, u32::saturating_add);
    coming.saturating_mul(heaviest.saturating_sub(of_machine(facts, at, None))).min(heaviest.saturating_sub(1))
}

/// The stored weight of a node that no listing shows now, as when its group is not found or its provider does not
/// answer.
fn recalled(facts: &ClusterFacts<'_>, node_facts: &NodeFacts<'_>) -> Option<u32> {
    let pool = &facts.pools[node_facts.pool?];
    let applies = node_facts.machine.is_none() && pool.config.limits_in == LimitUnit::Weight;
    let weight = applies.then(|| pool.timers.weights.get(&node_facts.node.name))??;
    Some((*weight).clamp(1, u16::MAX.into()))
}

pub fn to_remember(facts: &ClusterFacts<'_>, pool: usize) -> BTreeMap<Name, u32> {
    if facts.pools[pool].config.limits_in == LimitUnit::Nodes {
        return BTreeMap::new();
    }
    let known = facts.nodes_of(pool).filter_map(|node_facts| {
        let weight = node_facts.machine.map(|_| of_node(facts, node_facts)).or_else(|| recalled(facts, node_facts))?;
        (weight > 1).then(|| (node_facts.node.name.clone(), weight))
    });
    known.collect()
}

pub fn of_pool(facts: &ClusterFacts<'_>, pool: usize) -> Weighed {
    let pool_facts = &facts.pools[pool];
    if pool_facts.config.limits_in == LimitUnit::Nodes {
        return Weighed { total: pool_facts.size(), starting: pool_facts.counts.starting, in_doubt: None };
    }
    let mut weighed = Weighed::default();
    let mut add = |weight: u32, is_starting: bool| {
        weighed.total = weighed.total.saturating_add(weight);
        weighed.starting = weighed.starting.saturating_add(if is_starting { weight } else { 0 });
    };
    for node_facts in facts.nodes_of(pool).filter(|node_facts| !node_facts.is_written_off(facts)) {
        add(of_node(facts, node_facts), node_facts.phase == NodePhase::Starting);
    }
    for at in pool_facts.groups.clone() {
        let group = &facts.groups[at];
        for machine in &group.nodeless {
            add(of_machine(facts, at, Some(machine)), facts.is_booting(group, machine));
        }
        let of_new = |count: u32| count.saturating_mul(of_machine(facts, at, None));
        add(of_new(group.view.map_or(0, |view| view.ordered)), true);
        if let Some(listing) = group.listing() {
            add(of_new(listing.unfilled()), listing.launch_failure.is_none());
        }
    }
    Weighed { in_doubt: group_in_doubt(facts, pool), ..weighed }
}

fn group_in_doubt(facts: &ClusterFacts<'_>, pool: usize) -> Option<usize> {
    let is_unweighed = |node_facts: &NodeFacts<'_>| {
        node_facts.machine.is_none() && !node_facts.node.is_always_permanent() && recalled(facts, node_facts).is_none()
    };
    facts.pools[pool].groups.clone().find(|at| {
        let unlisted = facts.groups[*at].view.filter(|view| view.latest().is_none());
        unlisted.is_some_and(|view| view.ordered > 0 || facts.nodes_of(pool).any(is_unweighed))
    })
}

/// Whether one more machine would exceed `max_add` or `max_remove`. A machine that is heavier than the limit is allowed
/// when nothing else is under way, or it could never start or leave.
pub fn exceeds_pace(under_way: u32, weight: u32, limit: u32) -> bool {
    limit == 0 || under_way > 0 && under_way.saturating_add(weight) > limit
}
