//! Stores what the last plan found, for `ebbtide status`.

use std::sync::Arc;

use ebbtide_model::Brake;
use ebbtide_planner::PoolPlan;

use crate::records::PoolRecords;
use crate::state::Report;

/// The most brakes that are stored for `ebbtide status`, and the most text of each.
const MAX_REPORTED_BRAKES: usize = 200;
const MAX_DETAIL: usize = 500;

/// `by_name` are the indices of the plan's groups, sorted by group name.
pub fn report(pool: &mut PoolRecords, nodes: u32, by_name: &[usize], plan: &PoolPlan, brakes: &[Brake]) {
    let mut brakes: Vec<_> = brakes.iter().filter(|brake| brake.pool == pool.name).cloned().collect();
    brakes.sort_by_key(|brake| brake.node.is_some());
    brakes.truncate(MAX_REPORTED_BRAKES);
    brakes.iter_mut().for_each(|brake| brake.detail.truncate(brake.detail.floor_char_boundary(MAX_DETAIL)));
    let known = &pool.state().report;
    let counts = || by_name.iter().filter_map(|at| plan.groups.get(*at)).map(|it| (&it.name, &it.nodes));
    let are_known = known.groups.iter().eq(counts());
    let counts = || Arc::new(counts().map(|(name, nodes)| (name.clone(), *nodes)).collect());
    let report = Report {
        mode: pool.config.mode,
        selector: pool.config.selector().to_string(),
        nodes,
        target: plan.target,
        max_nodes: pool.config.max_nodes,
        groups: if are_known { known.groups.clone() } else { counts() },
        brakes,
    };
    let kinds = |report: &Report| report.brakes.iter().map(|brake| brake.kind).collect::<Vec<_>>();
    if (known.mode, &known.selector, kinds(known)) != (report.mode, &report.selector, kinds(&report)) {
        pool.store.write_now().report = report;
    } else if *known != report {
        pool.store.write_lazily().report = report;
    }
}
