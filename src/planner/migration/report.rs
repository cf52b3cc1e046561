//! What a plan says of migrations, and of the nodes that wait for their turn.

use rustc_hash::FxHashSet;

use super::Roll;
use crate::model::{MigrationStatus, Name};
use crate::planner::survey::Survey;
use crate::planner::verdict::DUE_TO_GO;
use crate::planner::{KeepReason, MigrationPlan, PoolPlan, RemoveReason};

/// Stands for a pool's `max_uptime` among the migrations. No object can have this name.
const MAX_UPTIME: &str = "max_uptime";

pub fn report(survey: &Survey<'_>, pools: &mut [PoolPlan]) -> Vec<MigrationPlan> {
    let mut plans = survey.migrations.plans.clone();
    for (&pool, roll) in &survey.migrations.rolls {
        if let Some(current) = &roll.current
            && let Some(plan) = plans.iter_mut().find(|plan| plan.name == current.wanted.migration.name)
        {
            describe(survey, roll, RemoveReason::Migration, &mut pools[pool], plan);
            current.delay.iter().for_each(|delay| plan.detail.clone_from(delay));
        }
        let (config, left) = (survey.pools[pool].config, roll.due.iter().filter(|it| it.1 == RemoveReason::MaxUptime));
        if let Some((most, left @ 1..)) = config.max_uptime.zip(Some(left.count() as u32)) {
            let mut plan = MigrationPlan {
                name: MAX_UPTIME.into(),
                pool: config.name.clone(),
                condition: format!("uptime lt {}", humantime::format_duration(most)),
                status: MigrationStatus::InProgress,
                left,
                ..MigrationPlan::default()
            };
            describe(survey, roll, RemoveReason::MaxUptime, &mut pools[pool], &mut plan);
            plans.push(plan);
        }
    }
    plans
}

fn describe(survey: &Survey<'_>, roll: &Roll<'_>, reason: RemoveReason, pool: &mut PoolPlan, plan: &mut MigrationPlan) {
    let due = roll.due.iter().filter(|(_, own)| *own == reason);
    plan.nodes = due.map(|(at, _)| survey.members[*at].node.name.clone()).collect();
    let nodes: FxHashSet<&Name> = plan.nodes.iter().collect();
    let mut obstacle = None;
    for keep in pool.keep.iter_mut().filter(|keep| nodes.contains(&keep.node)) {
        // Only a hold that was found in its turn is worded so.
        if !keep.detail.starts_with(DUE_TO_GO) && keeps_only_from_scale_down(keep.reason) {
            (keep.reason, keep.detail) = (KeepReason::Queued, format!("it is to be replaced for {}", plan.name));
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

fn keeps_only_from_scale_down(reason: KeepReason) -> bool {
    use KeepReason::*;
    matches!(reason, NoHome | Needed | MinNodes | Setpoint | Headroom | OnDemandFloor | InUse | TooYoung | Migration)
}
