//! An invariant checker for plans. It shares no code with the planner.
//!
//! Debug builds run the audit on every plan. Where the rules leave the planner a choice, every choice is accepted: each
//! count here is the one most favourable to the plan, so a reported violation is wrong on any reading.

mod additions;
mod budgets;
mod facts;
mod gangs;
mod harm;
mod homes;
mod limits;
mod lists;
mod migrations;
mod pins;
mod removals;
#[cfg(test)]
mod tests;
mod weights;

use crate::{Input, Plan};
use facts::Facts;

/// What is wrong with a plan.
pub fn violations(input: Input<'_>, plan: &Plan) -> Vec<String> {
    if !plan.pools.iter().map(|pool| &pool.name).eq(input.config.pools.iter().map(|pool| &pool.name)) {
        return vec!["the plan's pools are not those of the config".to_owned()];
    }
    let facts = Facts::gather(input, plan);
    let mut found = Vec::new();
    for check in [
        lists::check,
        additions::check,
        limits::check,
        removals::check,
        budgets::check,
        harm::check,
        gangs::check,
        homes::check,
        migrations::check,
    ] {
        check(&facts, &mut found);
    }
    found
}
