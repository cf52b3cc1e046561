//! When to search for a cheaper fleet, and how hard.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHasher};

use super::consolidation::is_small;
use crate::AddReason;
use crate::draft::{Draft, Origin};
use crate::fit::HostId;
use crate::memory::{PoolHints, Search};

/// Searches are this many to a `scale_down.after` while they find something.
const SEARCHES_A_WAIT: u32 = 4;
/// Once this many searches have each met other pods than the last, the next are brief: a finer packing would not last.
const RESTLESS_AFTER: u32 = 4;
/// Pods get a whole search again once they have stayed the same for a `scale_down.after` for each such change, within
/// these bounds. A pool that has long been restless is likely to be so again.
const CALM_WAITS: (u32, u32) = (3, 18);

pub fn is_brief(search: &Search) -> bool {
    search.changes > RESTLESS_AFTER
}

/// The search that is due, if one is. It is noted as made.
pub fn due_search(draft: &Draft<'_>, pool: usize, candidates: &[HostId], hints: &mut PoolHints) -> Option<Search> {
    let survey = draft.survey;
    let facts = &survey.pools[pool];
    let is_bought = |origin: Origin| matches!(origin, Origin::New(reason) if !is_small(candidates) || reason != AddReason::Replacement);
    let is_in_flux = facts.counts.starting > 0
        || draft.members_of(pool).any(|(_, member)| member.standing.is_draining_for_lack_of_use())
        || draft.planned().any(|(_, site)| site.pool == Some(pool) && is_bought(site.origin));
    let has_pods = candidates.iter().any(|host| draft.member(*host).is_some_and(|member| !member.is_empty()));
    if is_in_flux || !has_pods || facts.config.drain.passive {
        return None;
    }
    let (digest, last) = (digest(draft, pool, candidates), hints.search);
    let (now, after) = (survey.input.now, facts.config.scale_down.after);
    let calm_at =
        |last: &Search| last.pods_changed + after.saturating_mul(last.changes.clamp(CALM_WAITS.0, CALM_WAITS.1));
    let is_answered = |last: &Search| last.digest == digest && !(is_brief(last) && survey.has_passed(calm_at(last)));
    if last.is_some_and(|last| is_answered(&last) || last.at <= now && !survey.has_passed(last.at + last.gap)) {
        return None;
    }

    let pods = FxBuildHasher.hash_one(&facts.workloads);
    let unchanged_since = last.filter(|last| last.pods == pods).map(|last| last.pods_changed);
    let earlier_changes = last.filter(|last| now < calm_at(last)).map_or(0, |last| last.changes);
    hints.search = Some(Search {
        at: now,
        gap: last.map_or(after / SEARCHES_A_WAIT, |last| last.gap.saturating_mul(2).min(after)),
        digest,
        pods,
        pods_changed: unchanged_since.unwrap_or(now),
        changes: earlier_changes.saturating_add(unchanged_since.is_none().into()),
    });
    hints.search.inspect(|search| {
        if is_brief(search) {
            survey.wake_at(calm_at(search));
        }
    })
}

/// The last search was worth it, so the next may come soon.
pub fn note_gain(draft: &Draft<'_>, pool: usize, hints: &mut PoolHints) {
    if let Some(search) = &mut hints.search {
        search.gap = draft.survey.pools[pool].config.scale_down.after / SEARCHES_A_WAIT;
    }
}

fn digest(draft: &Draft<'_>, pool: usize, candidates: &[HostId]) -> u64 {
    let mut hasher = FxHasher::default();
    for member in &draft.survey.members {
        (&member.totals.allocated, member.node.allocatable.cpu(), member.node.ready, member.node.cordoned)
            .hash(&mut hasher);
    }
    candidates.hash(&mut hasher);
    for group in &draft.survey.groups[draft.survey.pools[pool].groups.clone()] {
        let is_on_offer = draft.survey.growth_brake(group).is_none() && !group.is_likely_to_fail();
        (&group.room, group.cost.to_bits(), group.config.priority, is_on_offer).hash(&mut hasher);
    }
    hasher.finish()
}
