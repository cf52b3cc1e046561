//! Checks that the plan takes no count past its limit. A count that was past its limit already is not a violation.

use ebbtide_model::config::{Mode, Pool};
use ebbtide_model::{GroupKey, Machine, MachineState, Name};

use super::facts::{Facts, GroupFacts, listed_nodes};
use crate::{Addition, PoolPlan, Purpose, RemoveReason};

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    for (pool, planned) in facts.pools() {
        check_growth(facts, pool, planned, found);
        check_shrinking(facts, pool, planned, found);
    }
    check_all_pools(facts, found);
}

fn check_most(found: &mut Vec<String>, what: &str, (before, added): (u32, u32), limit: Option<u32>) {
    if let Some(limit) = limit.filter(|limit| added > 0 && before + added > *limit) {
        found.push(format!("{what} is {limit}, and the plan adds {added} to {before}"));
    }
}

fn check_growth(facts: &Facts<'_>, pool: &Pool, planned: &PoolPlan, found: &mut Vec<String>) {
    let (mut added, mut starting) = (0, 0);
    let is_booting = |machine: &&&Machine| {
        matches!(machine.state, MachineState::Starting | MachineState::Running)
            && machine.node_ref.is_none()
            && !machine.interrupted
            && machine.created.is_some_and(|created| created + pool.startup_timeout > facts.input.now)
    };
    for group in facts.groups_of(pool) {
        added += group.added;
        let booting = group.without_node.iter().filter(is_booting).count() as u32 + group.unlisted;
        starting += booting.max(group.summary.map_or(0, |summary| summary.nodes.starting));
        let key = pool.key_of(group.group);
        let size = group.nodes + group.not_joined();
        check_most(found, &format!("max_nodes of group {key}"), (size, group.added), group.group.max_nodes);
        if let Some(listing) = group.view.and_then(|view| view.latest()) {
            let live = listing.live() + group.unlisted;
            check_most(found, &format!("the provider's maximum for {key}"), (live, group.added), listing.max);
        }
    }
    let (name, weight) = (&pool.name, facts.added_weight(pool));
    let size = facts.total_weight(pool, planned) - facts.written_off_weight(planned) + facts.excess_weight(pool);
    check_most(found, &format!("max_nodes of pool {name}"), (size, weight), Some(pool.max_nodes));
    if added > 0 && facts.is_weight_unknown(pool, planned) {
        found.push(format!("pool {name} grows, though what it weighs is not known"));
    }
    for (resource, &limit) in &pool.max_resources {
        let amounts =
            (resource_before(facts, (pool, planned), resource), resource_added(facts, (pool, planned), resource));
        check_resource(found, (&format!("max_resources of pool {name}"), resource), amounts, limit);
    }
    // One machine may start, or leave, whatever it weighs.
    let begun = if starting + added == 1 { added } else { weight };
    check_most(found, &format!("max_add of pool {name}"), (starting, begun), pool.max_add);
}

fn check_shrinking<'a>(facts: &Facts<'a>, pool: &'a Pool, planned: &'a PoolPlan, found: &mut Vec<String>) {
    let (name, size) = (&pool.name, facts.total_weight(pool, planned));
    let counted = || facts.leaving_from(pool, planned).filter(|each| each.removal.reason != RemoveReason::Interrupted);
    let chosen = || counted().filter(|each| each.is_new && each.is_chosen());
    let under_way = counted().filter(|each| !each.is_new).map(|each| facts.weight_of(&each.node.name)).sum();
    let is_alone = under_way == 0 && chosen().count() == 1;
    let begun = if is_alone { 1 } else { chosen().map(|each| facts.weight_of(&each.node.name)).sum() };
    check_most(found, &format!("max_remove of pool {name}"), (under_way, begun), Some(pool.max_remove.of(size)));

    let unused = || counted().filter(|each| each.is_new && each.removal.reason.is_for_lack_of_use());
    let removed: u32 = planned.remove.iter().map(|removal| facts.weight_of(&removal.node)).sum();
    let left = size + facts.added_weight(pool) - removed;
    if unused().next().is_some() && left < pool.min_nodes {
        found.push(format!("min_nodes of pool {name} is {}, and the plan leaves {left}", pool.min_nodes));
    }
    for group in facts.groups_of(pool) {
        let least = group.view.and_then(|view| view.latest()).map_or(0, |listing| listing.min);
        let removed = unused().filter(|each| each.removal.group == group.group.name).count() as u32;
        if removed > 0 && group.nodes + group.not_joined() + group.added < least + removed {
            found.push(format!("the plan takes {} below its provider's minimum", pool.key_of(group.group)));
        }
    }
}

fn check_all_pools(facts: &Facts<'_>, found: &mut Vec<String>) {
    let limits = &facts.config.limits;
    // In the loop, a pool that only observes buys nothing, whatever it plans.
    let bought = |group: &GroupFacts<'_>| {
        if facts.input.purpose == Purpose::Loop && group.pool.mode == Mode::Observe { 0 } else { group.added }
    };
    let groups = || facts.groups.values();
    let size = facts.pools().map(|(pool, planned)| facts.size(pool, planned)).sum();
    check_most(found, "limits.max_nodes", (size, groups().map(bought).sum()), limits.max_nodes);

    let buying =
        || facts.pools().filter(|(pool, _)| facts.input.purpose != Purpose::Loop || pool.mode != Mode::Observe);
    for (resource, &limit) in &limits.max_resources {
        let added = buying().map(|pool| resource_added(facts, pool, resource)).sum();
        let before = facts.pools().map(|pool| resource_before(facts, pool, resource)).sum();
        check_resource(found, ("limits.max_resources", resource), (before, added), limit);
    }

    let price_of = |pool: &Pool, add: &Addition| {
        let group = facts.groups.get(&GroupKey { pool: pool.name.clone(), group: add.group.clone() });
        add.price.or_else(|| group?.offering(None).1).unwrap_or(0.0) * f64::from(add.count)
    };
    let added: f64 = buying().flat_map(|(pool, planned)| planned.add.iter().map(|add| price_of(pool, add))).sum();
    // Which machine a commitment pays for is the planner's to say.
    let bill = |group: &GroupFacts<'_>| match group.group.requirements.is_some() || !facts.config.commitments.is_empty()
    {
        true => group.summary.and_then(|summary| summary.bill).map_or(0.0, |(all, _)| all),
        false => group.offering(None).1.unwrap_or(0.0) * f64::from(group.nodes + group.not_joined()),
    };
    let total = added + groups().map(bill).sum::<f64>();
    if let Some(limit) = limits.max_price.filter(|limit| added > 0.0 && total > limit + 1e-6) {
        found.push(format!("limits.max_price is {limit}, and the plan makes it {total}"));
    }
}

fn check_resource(found: &mut Vec<String>, (what, resource): (&str, &str), (before, added): (i128, i128), limit: i64) {
    if added > 0 && before + added > i128::from(limit) {
        found.push(format!("{what} allows {limit} of {resource}, and the plan makes it {}", before + added));
    }
}

fn resource_of(group: &GroupFacts<'_>, offering: Option<&Name>, resource: &str) -> i128 {
    group.template(offering).map_or(0, |new| new.allocatable.get(resource).into())
}

fn resource_added(facts: &Facts<'_>, (pool, planned): (&Pool, &PoolPlan), resource: &str) -> i128 {
    let added = |add: &Addition| {
        let group = facts.groups.get(&GroupKey { pool: pool.name.clone(), group: add.group.clone() })?;
        Some(resource_of(group, add.offerings.first(), resource) * i128::from(add.count))
    };
    planned.add.iter().filter_map(added).sum()
}

fn resource_before(facts: &Facts<'_>, (pool, planned): (&Pool, &PoolPlan), resource: &str) -> i128 {
    let nodes = listed_nodes(planned).filter(|(name, _)| facts.counts_towards_limits(name));
    let nodes = nodes.filter_map(|(name, _)| facts.cluster.nodes.get(name));
    let on_order =
        facts.groups_of(pool).flat_map(|it| it.offerings_not_joined().map(|of| resource_of(it, of, resource)));
    nodes.map(|node| i128::from(node.allocatable.get(resource))).chain(on_order).sum()
}
