//! Checks that a node is replaced only if a migration, a repair, drift or `max_uptime` asks for it, at the pool's rate, and after
//! its replacement node is Ready.

use ebbtide_model::config::Pool;
use ebbtide_model::{Machine, Migration, MigrationStatus, Node, NodeCondition, Pod, Role, Time};

use super::facts::{Facts, GroupFacts, Leaving};
use crate::{AddReason, KeepReason, PoolPlan, RemoveReason};

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    for (pool, planned) in facts.pools() {
        let is_rolling = |each: &Leaving<'_>| each.removal.reason.is_rolling();
        let rolling: Vec<_> = facts.leaving_from(pool, planned).filter(is_rolling).collect();
        let (name, size) = (&pool.name, facts.size(pool, planned).max(1));
        let rate = pool.migration.rate.of(size);
        if rolling.iter().any(|each| each.is_new) && rolling.len() as u32 > rate {
            found.push(format!("migration.rate of pool {name} is {rate}, and {} nodes are replaced", rolling.len()));
        }
        for (reason, most) in [
            (AddReason::Migration, rate),
            (AddReason::Repair, rate),
            (AddReason::Prescaling, pool.migration.prescaling.of(size)),
        ] {
            let bought: u32 = planned.add.iter().filter(|add| add.reason == reason).map(|add| add.count).sum();
            if bought > most {
                found.push(format!("pool {name} buys {bought} machines for {reason}, and may buy {most}"));
            }
        }
        for leaving in rolling.iter().filter(|each| each.is_new) {
            let (node, reason) = (leaving.node, leaving.removal.reason);
            if !is_asked_for(facts, pool, node, reason) {
                found.push(format!("node {} is removed for {reason}, which does not ask for it", node.name));
            } else if !leaving.removal.waits_for_replacement && !may_drain(facts, pool, planned, reason) {
                found.push(format!("node {} is drained, but no replacement is Ready", node.name));
            }
        }
    }
}

pub fn open_for<'a>(facts: &Facts<'a>, pool: &'a Pool) -> impl Iterator<Item = &'a Migration> {
    facts.cluster.migrations.values().filter(|migration| {
        pool.migration.enabled
            && migration.pool == pool.name
            && matches!(migration.record.status, MigrationStatus::Pending | MigrationStatus::InProgress)
    })
}

fn launched(facts: &Facts<'_>, node: &Node) -> Option<Time> {
    let machine = facts.owners.get(node.name.as_str()).and_then(|owner| owner.machine?.created);
    [machine, node.created].into_iter().flatten().min()
}

/// Whether the node meets the migration's condition.
fn meets(facts: &Facts<'_>, migration: &Migration, node: &Node) -> Option<bool> {
    let started = migration.record.progress.started.filter(|_| migration.record.status == MigrationStatus::InProgress);
    let asked = migration.created.or(started).unwrap_or(facts.input.now);
    migration.goal.as_ref().ok()?.condition.is_met_by(node, launched(facts, node), asked)
}

pub fn needs_repair(facts: &Facts<'_>, pool: &Pool, node: &Node) -> bool {
    let has_lasted = |since: Option<Time>, wait| since.unwrap_or(facts.input.now) + wait <= facts.input.now;
    let is_bad = |condition: &NodeCondition| {
        let mut rules = pool.repair.conditions.iter();
        rules.any(|it| {
            (&it.kind, it.status) == (&condition.kind, condition.status) && has_lasted(condition.since, it.after)
        })
    };
    let is_shut_out = |pod: &Pod| {
        pod.spec.role == Role::Daemon
            && pod.is_unschedulable()
            && pod.spec.node_affinity.as_ref().is_some_and(|it| it.only_node() == Some(&node.name))
    };
    node.conditions.iter().any(is_bad) || pool.repair.daemons && facts.cluster.unbound_pods.values().any(is_shut_out)
}

fn is_asked_for(facts: &Facts<'_>, pool: &Pool, node: &Node, reason: RemoveReason) -> bool {
    if reason.is_repair() {
        return needs_repair(facts, pool, node);
    }
    if reason == RemoveReason::MaxUptime {
        return launched(facts, node).zip(pool.max_uptime).is_some_and(|(born, most)| born + most <= facts.input.now);
    }
    if reason == RemoveReason::Drifted {
        return facts.owners.get(node.name.as_str()).and_then(|owner| owner.machine).is_some_and(|it| it.drifted);
    }
    open_for(facts, pool).any(|migration| {
        migration.goal.as_ref().is_ok_and(|goal| goal.selector.matches(&node.labels))
            && meets(facts, migration, node) == Some(false)
    })
}

/// Whether some kept node could be the replacement, or a limit of the pool or a group could explain why there is none.
fn may_drain(facts: &Facts<'_>, pool: &Pool, planned: &PoolPlan, reason: RemoveReason) -> bool {
    let at_most = |group: &GroupFacts<'_>| {
        let weight = group.view.and_then(|view| view.latest()?.max_weight);
        group.weight(Some(&Machine { weight, ..Machine::default() }))
    };
    let heaviest = facts.groups_of(pool).map(at_most).max().unwrap_or(1);
    // The unused part of `max_nodes` may be meant for the replacements of nodes that have to wait, which are not in
    // `add` yet.
    let has_waiting = planned.keep.iter().any(|keep| matches!(keep.reason, KeepReason::Budget | KeepReason::MaxRemove));
    let is_limited =
        facts.total_weight(pool, planned) + facts.added_weight(pool) + facts.excess_weight(pool) + heaviest
            > pool.max_nodes
            || has_waiting
            || !pool.max_resources.is_empty()
            || facts.groups_of(pool).any(|group| {
                let provider_max = group.view.and_then(|view| view.latest()?.max);
                group.group.max_nodes.or(provider_max).is_some()
            });
    let is_replacement_node = |node: &Node| {
        node.ready
            && match reason {
                RemoveReason::Migration => {
                    open_for(facts, pool).any(|migration| meets(facts, migration, node) == Some(true))
                }
                _ => !is_asked_for(facts, pool, node, reason),
            }
    };
    is_limited
        || planned
            .keep
            .iter()
            .filter_map(|keep| facts.cluster.nodes.get(&keep.node))
            .any(|node| is_replacement_node(node))
}
