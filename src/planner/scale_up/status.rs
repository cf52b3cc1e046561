//! Drafts the status of a ProvisioningRequest or a CapacityBuffer.

use ebbtide_model::config::Mode;
use ebbtide_model::{Brake, BrakeKind, PodSpec, StatusCondition, Time};

use crate::Purpose;
use crate::facts::ClusterFacts;

/// The pools for which `is_on` is true and that buy for all these pods, and whether the plan writes a status for them.
/// A pool in `observe` mode counts only if no other does, since another autoscaler may be answering.
pub fn answering(facts: &ClusterFacts<'_>, pods: &[&PodSpec], is_on: impl Fn(usize) -> bool) -> (Vec<usize>, bool) {
    let mut pools = facts.pool_order();
    pools.retain(|pool| is_on(*pool) && pods.iter().all(|pod| facts.pools[*pool].config.pods.admits(pod)));
    let acts = |pool: &usize| facts.pools[*pool].config.mode != Mode::Observe;
    let writes = facts.input.purpose == Purpose::Loop && pools.iter().any(acts);
    pools.retain(|pool| !writes || acts(pool));
    // A daemon that is paused writes nothing, and one whose view is stale could promise room that is gone.
    let is_halted = |brake: &Brake| {
        matches!(brake.kind, BrakeKind::Paused | BrakeKind::StaleView | BrakeKind::StateUnavailable)
            && brake.group.is_none()
            && pools.iter().any(|pool| facts.pools[*pool].config.name == brake.pool)
    };
    let writes = writes && !facts.brakes.iter().any(is_halted);
    (pools, writes)
}

/// Sets one condition. Its time changes only along with its status.
pub fn set(conditions: &mut Vec<StatusCondition>, (kind, holds): (&str, bool), reason: &str, message: &str, now: Time) {
    let at = conditions.iter().position(|it| it.kind == kind);
    let since = at.map(|at| &conditions[at]).filter(|it| it.holds == holds).and_then(|it| it.since);
    let since = since.or(Some(now.whole_second()));
    let condition = StatusCondition { kind: kind.into(), holds, reason: reason.into(), message: message.into(), since };
    match at {
        Some(at) => conditions[at] = condition,
        None => conditions.push(condition),
    }
}
