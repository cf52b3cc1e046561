//! Stops evicting for a while when a pool needs more room again soon after its drains.
//!
//! Under a steady stream of pods, room that is free now is what the next arrivals need. To take it away saves minutes
//! of a machine, and costs evictions and waiting.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::underused::is_landing;
use crate::model::{Pod, Resources, doubled};
use crate::planner::draft::{Draft, Need, Origin, State};
use crate::planner::memory::{PoolHints, Rest};
use crate::planner::survey::Survey;
use crate::planner::verdict::{Hold, Verdict, Verdicts};
use crate::planner::{AddReason, KeepReason, ReclaimReason, Unplaced, UnplacedReason};

/// A rest ends once the pool's pods request this share less of some resource: then there is something to save.
const REAL_FALL: f64 = 0.03;

/// The pool's rest, present or last. Demand, and the pods of the drains under way, have their homes by now.
pub fn follow_rest(draft: &Draft<'_>, pool: usize, verdicts: &Verdicts, hints: &mut PoolHints) -> Option<Rest> {
    let (facts, now) = (&draft.survey.pools[pool], draft.survey.input.now);
    let (after, longest) = (facts.config.scale_down.after, facts.config.scale_down.longest_rest());
    // The clock may have been set back, or `max_rest` lowered.
    let capped = |rest: Rest| Rest { until: rest.until.min(now + longest), ..rest };
    let workloads = LazyCell::new(|| settled_workloads(draft, pool));
    // An evicted pod counts nowhere until its successor is bound or refused.
    let has_ended = |rest: &Rest| has_fallen(&rest.workloads, &workloads) && !is_landing(draft.survey, hints);
    let mut last = facts.timers.rest.clone().map(capped).filter(|rest| now < rest.until + longest && !has_ended(rest));

    if !is_buying_for_demand(draft, pool) && !is_taking_a_node_back(draft, pool, verdicts) {
        return last;
    }
    let is_soon = hints.shrunk.take().is_some_and(|shrunk| now < shrunk + after);
    if !is_soon || last.as_ref().is_some_and(|rest| now < rest.until) {
        // What is bought for a rise is to be given up when the rise is over.
        last.iter_mut().for_each(|rest| rest.workloads.raise_to(&workloads));
        return last;
    }
    let earlier = last.map_or(0, |rest| rest.in_a_row);
    let length = doubled(after, earlier).min(longest);
    (!length.is_zero()).then(|| Rest {
        until: now + length,
        in_a_row: earlier.saturating_add(1),
        workloads: workloads.clone(),
    })
}

/// Whether a pod or a migration waits at a limit that the pool's nodes count towards. No rest is worth that wait.
pub fn may_free_a_limit(draft: &Draft<'_>, pool: usize, unplaced: &[(&Pod, Unplaced)], verdicts: &Verdicts) -> bool {
    let pools = &draft.survey.pools;
    let of_pods = unplaced.iter().filter(|(_, it)| it.reason == UnplacedReason::Limit);
    let of_pods = of_pods.filter_map(|(_, it)| pools.iter().position(|own| it.pool.as_ref() == Some(&own.config.name)));
    let of_migrations = verdicts.stalled.iter().filter_map(|(host, _)| draft.site(*host).pool);
    let limited: BTreeSet<usize> = of_pods.chain(of_migrations).collect();
    limited.into_iter().any(|limited| limited == pool || draft.limit_over_all_pools(limited).is_some())
}

/// Notes when pods last had to leave a node of the pool for lack of use.
pub fn note_drains(survey: &Survey<'_>, pool: usize, verdicts: &Verdicts, hints: &mut PoolHints) {
    let moves_pods = verdicts.removals.iter().any(|host| {
        let member = &survey.members[host.index()];
        matches!(verdicts.of(*host), Some(Verdict::Remove { reason, waits: false }) if reason.is_for_lack_of_use())
            && member.pool == Some(pool)
            && !member.is_empty()
    });
    if moves_pods {
        hints.shrunk = Some(survey.input.now);
    }
}

impl Rest {
    /// Why a node with pods stays, while the rest lasts.
    pub(super) fn hold(&self, survey: &Survey<'_>) -> Option<Hold> {
        let detail = || format!("the pool needed room soon after its last drain, and rests until {}", self.until);
        (!survey.has_passed(self.until)).then(|| Hold::new(KeepReason::Resting, detail()))
    }
}

fn is_buying_for_demand(draft: &Draft<'_>, pool: usize) -> bool {
    let mut own = draft.planned().filter(|(_, site)| site.pool == Some(pool) && !site.promises.is_empty());
    own.any(|(_, site)| site.origin == Origin::New(AddReason::PendingPods))
}

/// As when evicted pods land elsewhere than planned, and leave the last of them no room.
fn is_taking_a_node_back(draft: &Draft<'_>, pool: usize, verdicts: &Verdicts) -> bool {
    let lacks_room = |host| {
        matches!(verdicts.of(host), Some(Verdict::Reclaim(ReclaimReason::PendingPods | ReclaimReason::NoHome, _)))
    };
    draft.survey.pools[pool].counts.leaving > 0 && draft.members_of(pool).any(|(host, _)| lacks_room(host))
}

/// Each pod counts once, where it is going to run.
pub fn settled_workloads(draft: &Draft<'_>, pool: usize) -> Resources {
    let mut sum = draft.survey.pools[pool].workloads.clone();
    let leaving = draft.members_of(pool).filter(|(host, _)| matches!(draft.site(*host).state, State::Leaving(_)));
    leaving.for_each(|(_, member)| sum -= &member.totals.workloads);
    for (_, promise) in draft.promises() {
        if let (Need::Pending(pod) | Need::Moving { pod, .. }, Some(host)) = (promise.need, promise.host)
            && draft.site(host).pool == Some(pool)
        {
            sum += &pod.spec.requests;
        }
    }
    sum
}

pub fn has_fallen(then: &Resources, now: &Resources) -> bool {
    then.iter().any(|(name, amount)| (now.get(name) as f64) < amount as f64 * (1.0 - REAL_FALL))
}
