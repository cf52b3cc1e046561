//! Stops evicting for a while when a pool needs more room again soon after its drains.
//!
//! Under a steady stream of pods, room that is free now is what the next arrivals need. To take it away saves minutes
//! of a machine, and costs evictions and waiting.

use std::cell::LazyCell;

use ebbtide_model::{Pod, Resources, doubled};
use rustc_hash::FxHashMap;

use super::underused::is_landing;
use crate::draft::{Denial, Draft, Need, Origin, State};
use crate::memory::{PoolHints, Rest};
use crate::survey::{GroupFacts, Member, Survey};
use crate::verdict::{Hold, Verdict, Verdicts};
use crate::{AddReason, KeepReason, ReclaimReason, Unplaced, UnplacedReason};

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

/// A rest that is under way.
pub struct Resting {
    hold: Hold,
    /// The groups that a pod or a migration waits for, each with the limit that it is at.
    limits: Vec<(usize, Denial)>,
}

impl Resting {
    /// `None` once the rest is over.
    pub fn of(rest: &Rest, draft: &mut Draft<'_>, unplaced: &[(&Pod, Unplaced)], verdicts: &Verdicts) -> Option<Self> {
        if draft.survey.has_passed(rest.until) {
            return None;
        }
        let detail = format!("the pool needed room soon after its last drain, and rests until {}", rest.until);
        Some(Self {
            hold: Hold::new(KeepReason::Resting, detail),
            limits: limits_in_the_way(draft, unplaced, verdicts),
        })
    }

    /// Why the node stays. No rest is worth a wait at a limit, where its removal may be what makes room.
    pub(super) fn hold(&self, survey: &Survey<'_>, member: &Member<'_>) -> Option<Hold> {
        let is_in_the_way = || self.limits.iter().any(|(group, limit)| limit.counts(survey, *group, member));
        (!member.is_empty() && !is_in_the_way()).then(|| self.hold.clone())
    }
}

/// The groups that a pod or a migration waits for, each with the limit that it is at.
pub(super) fn limits_in_the_way(
    draft: &mut Draft<'_>,
    unplaced: &[(&Pod, Unplaced)],
    verdicts: &Verdicts,
) -> Vec<(usize, Denial)> {
    let survey = draft.survey;
    // A pod's reason tells of one group only, and another may be at a limit.
    let denied = unplaced.iter().filter(|(_, it)| matches!(it.reason, UnplacedReason::Limit | UnplacedReason::Brake));
    let specs: FxHashMap<_, _> = denied.map(|(pod, _)| (pod.spec.id(), &pod.spec)).collect();
    if specs.is_empty() && verdicts.wanted_groups.is_empty() {
        return Vec::new();
    }
    let limit = |(at, group): (usize, &GroupFacts<'_>)| {
        let denial = draft.may_buy(at).err().filter(|denial| denial.reason() == UnplacedReason::Limit)?;
        let pods = &survey.pools[group.pool].config.pods;
        let is_awaited = verdicts.wanted_groups.contains(&at)
            || specs.values().any(|spec| pods.admits(spec) && draft.fits_new_node(spec, at));
        is_awaited.then_some((at, denial))
    };
    survey.groups.iter().enumerate().filter_map(limit).collect()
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
