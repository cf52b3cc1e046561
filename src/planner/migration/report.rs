//! Fills in the plan's entry for each migration, and the keep reasons of the nodes that are queued for replacement.

use ebbtide_model::{MigrationStatus, Name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{MigrationGoal, Migrations, Rollout};
use crate::decisions::{Kept, NodeDecisions};
use crate::facts::ClusterFacts;
use crate::simulation::Simulation;
use crate::size_bounds::SizeBounds;
use crate::{KeepReason, MigrationPlan, PoolPlan, RemoveReason};

/// These stand for a pool's `max_uptime`, for drift and for repairs among the migrations. No object can have such a name.
const MAX_UPTIME: &str = "max_uptime";
const DRIFT: &str = "image_drift";
const SICK: &str = "sick_nodes";
const SHUT_OUT: &str = "shut_out_daemons";

/// For each node, the limit that keeps it from being replaced.
type Stalled<'a> = FxHashMap<&'a Name, &'a Kept>;

pub fn report(
    migrations: &Migrations<'_>,
    simulation: &Simulation<'_>,
    bounds: &[SizeBounds],
    decisions: &NodeDecisions,
    pools: &mut [PoolPlan],
) -> Vec<MigrationPlan> {
    let facts = simulation.facts;
    let stalled: Stalled<'_> =
        decisions.stalled.iter().map(|(node_id, kept)| (&facts.nodes[node_id.index()].node.name, kept)).collect();
    let mut plans = migrations.plans.clone();
    for (&pool, rollout) in &migrations.rollouts {
        if let Some(current) = &rollout.current
            && let Some(plan) = plans.iter_mut().find(|plan| plan.name == current.goal.migration.name)
        {
            if plan.status == MigrationStatus::InProgress {
                describe(facts, rollout, RemoveReason::Migration, &stalled, &mut pools[pool], plan);
                current.delay.iter().for_each(|delay| plan.detail.clone_from(delay));
                let is_stalled = plan.leaving == 0 && simulation.facts.pools[pool].counts.leaving == 0;
                let at_limit = |node| stalled.get(node).filter(|kept| kept.reason != KeepReason::MaxRemove);
                let limit = plan.nodes.iter().filter(|_| is_stalled).find_map(|node| Some((node, at_limit(node)?)));
                let limit = limit.map(|(node, kept)| format!("{node}: {}", kept.detail));
                if current.is_recorded {
                    record_limit(plan, &current.goal, limit);
                }
            } else if let Some(why) = why_not_complete(simulation, bounds, &current.goal, &pools[pool]) {
                reopen(plan, &current.goal, why);
            }
        }
        let config = facts.pools[pool].config;
        let uptime = config.max_uptime.map(|most| format!("uptime lt {}", humantime::format_duration(most)));
        let standing = [
            (MAX_UPTIME, RemoveReason::MaxUptime, uptime.unwrap_or_default()),
            (DRIFT, RemoveReason::Drifted, "image is current".to_owned()),
            (SICK, RemoveReason::Sick, "no bad condition".to_owned()),
            (SHUT_OUT, RemoveReason::DaemonShutOut, "every daemon has room".to_owned()),
        ];
        for (name, reason, condition) in standing {
            if let left @ 1.. = rollout.due.iter().filter(|it| it.1 == reason).count() as u32 {
                let (name, pool_name, status) = (name.into(), config.name.clone(), MigrationStatus::InProgress);
                let mut plan = MigrationPlan { name, pool: pool_name, condition, status, left, ..Default::default() };
                describe(facts, rollout, reason, &stalled, &mut pools[pool], &mut plan);
                plans.push(plan);
            }
        }
    }
    plans
}

/// Why a migration with no failing node left must stay open: the pool may be about to get a node that fails the
/// condition.
fn why_not_complete(
    simulation: &Simulation<'_>,
    bounds: &[SizeBounds],
    goal: &MigrationGoal<'_>,
    pool: &PoolPlan,
) -> Option<String> {
    let mut noncompliant =
        goal.covered_noncompliant(simulation.facts).into_iter().map(|at| &simulation.facts.groups[at].key.group);
    if let Some(group) = noncompliant.find(|group| pool.add.iter().any(|add| add.group == **group)) {
        return Some(format!("a new node of {group} may fail the condition"));
    }
    let least = bounds.iter().find(|bounds| bounds.pool == goal.pool)?.min_nodes;
    (simulation.pool_totals[goal.pool].staying_weight < least)
        .then(|| format!("the pool is below its min_nodes of {least}"))
}

/// Records on the NodeMigration that a limit blocks it, so that its owner learns of that at once and not at the
/// timeout.
fn record_limit(plan: &mut MigrationPlan, goal: &MigrationGoal<'_>, limit: Option<String>) {
    let stored = &goal.migration.record;
    let mut record = plan.record.take().unwrap_or_else(|| stored.clone());
    let progress = &mut record.progress;
    if progress.attempt.limit.is_some() != limit.is_some() {
        progress.note = limit.clone().unwrap_or_default();
        progress.attempt.limit = limit;
    }
    plan.record = Some(record).filter(|record| record != stored);
}

fn reopen(plan: &mut MigrationPlan, goal: &MigrationGoal<'_>, why: String) {
    let stored = &goal.migration.record;
    (plan.status, plan.detail) = (MigrationStatus::InProgress, why);
    if let Some(record) = &mut plan.record {
        (record.status, record.progress.note) = (MigrationStatus::InProgress, stored.progress.note.clone());
    }
    plan.record.take_if(|record| record == stored);
}

fn describe(
    facts: &ClusterFacts<'_>,
    rollout: &Rollout<'_>,
    reason: RemoveReason,
    stalled: &Stalled<'_>,
    pool: &mut PoolPlan,
    plan: &mut MigrationPlan,
) {
    let due = rollout.due.iter().filter(|(_, own)| *own == reason);
    plan.nodes = due.map(|(at, _)| facts.nodes[*at].node.name.clone()).collect();
    let nodes: FxHashSet<&Name> = plan.nodes.iter().collect();
    let mut obstacle = None;
    for keep in pool.keep.iter_mut().filter(|keep| nodes.contains(&keep.node)) {
        if let Some(kept) = stalled.get(&keep.node) {
            obstacle.get_or_insert_with(|| format!("{}: {}", keep.node, kept.detail));
            if keep.reason.is_only_against_savings() {
                (keep.reason, keep.detail) = (kept.reason, kept.detail.clone());
            }
        } else if !keep.is_due && keep.reason.is_only_against_savings() {
            (keep.reason, keep.detail) = (KeepReason::Queued, format!("it is to be replaced for {}", plan.name).into());
        } else {
            obstacle.get_or_insert_with(|| format!("{}: {}", keep.node, keep.detail));
        }
    }
    let leaving: Vec<_> = pool.remove.iter().filter(|removal| nodes.contains(&removal.node)).collect();
    plan.leaving = leaving.len() as u32;
    let doing = leaving.first().map(|first| match first.waits_for_replacement {
        true => format!("{} waits for its replacement", first.node),
        false => format!("{} is draining", first.node),
    });
    doing.or(obstacle).into_iter().for_each(|detail| plan.detail = detail);
}
