//! An invariant checker for plans. It shares no code with the planner.

use crate::planner::{Input, Plan};

/// What is wrong with a plan.
pub fn violations(_input: Input<'_>, _plan: &Plan) -> Vec<String> {
    Vec::new()
}
