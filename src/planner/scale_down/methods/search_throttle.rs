//! Decides when the consolidation search runs, and how much work it may do.

use std::hash::{BuildHasher, Hash, Hasher};
use std::time::Duration;

use ebbtide_model::Time;
use rustc_hash::{FxBuildHasher, FxHasher};

use super::consolidation::is_small;
use crate::AddReason;
use crate::facts::Supply;
use crate::memory::{PoolHints, SearchThrottle};
use crate::scheduling::NodeId;
use crate::simulation::{Origin, Simulation};

/// The number of searches in each `scale_down.after`, while searches find savings.
const SEARCHES_A_WAIT: u32 = 4;
/// After this many searches have each seen changed pods, searches are brief, since a finer packing would not last.
const RESTLESS_AFTER: u32 = 4;
/// A full search runs again once the pods have been stable for one `scale_down.after` for each change seen, within
/// these bounds. A pool that has changed often is likely to change again.
const CALM_WAITS: (u32, u32) = (3, 18);

/// How hard a pass searches, for a caller that sets this itself and has no history of searches.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    None,
    Brief,
    Full,
}

impl Effort {
    /// The last search after which the next has this effort. The pool's `scale_down.after` must not be zero.
    pub fn as_history(self, now: Time) -> Option<SearchThrottle> {
        let restless = SearchThrottle { at: now, pods_changed: now, changes: RESTLESS_AFTER + 1, ..Default::default() };
        match self {
            Self::None => Some(SearchThrottle { gap: Duration::from_secs(1), ..restless }),
            Self::Brief => Some(restless),
            Self::Full => None,
        }
    }
}

pub fn is_brief(search: &SearchThrottle) -> bool {
    search.changes > RESTLESS_AFTER
}

/// Returns the search that is due, if any, and records it in `hints` as done.
pub fn due_search(
    simulation: &Simulation<'_>,
    pool: usize,
    candidates: &[NodeId],
    hints: &mut PoolHints,
) -> Option<SearchThrottle> {
    let facts = simulation.facts;
    let pool_facts = &facts.pools[pool];
    let is_bought = |origin: Origin| match origin {
        Origin::New(reason) => !is_small(candidates) || reason != AddReason::Replacement,
        _ => false,
    };
    let is_in_flux = pool_facts.counts.starting > 0
        || simulation.nodes_of(pool).any(|(_, node_facts)| node_facts.phase.is_draining_for_lack_of_use())
        || simulation.planned().any(|(_, simulated)| simulated.pool == Some(pool) && is_bought(simulated.origin));
    let has_pods = candidates
        .iter()
        .any(|node_id| simulation.node_facts(*node_id).is_some_and(|node_facts| !node_facts.is_empty()));
    if is_in_flux || !has_pods || pool_facts.config.drain.passive {
        return None;
    }
    let (digest, last) = (digest(simulation, pool, candidates), hints.search);
    let (now, after) = (facts.input.now, pool_facts.config.scale_down.after);
    let calm_at = |last: &SearchThrottle| {
        last.pods_changed + after.saturating_mul(last.changes.clamp(CALM_WAITS.0, CALM_WAITS.1))
    };
    let is_answered =
        |last: &SearchThrottle| last.digest == digest && !(is_brief(last) && facts.has_passed(calm_at(last)));
    if last.is_some_and(|last| is_answered(&last) || last.at <= now && !facts.has_passed(last.at + last.gap)) {
        return None;
    }

    let pods = FxBuildHasher.hash_one(&pool_facts.workloads);
    let unchanged_since = last.filter(|last| last.pods == pods).map(|last| last.pods_changed);
    let earlier_changes = last.filter(|last| now < calm_at(last)).map_or(0, |last| last.changes);
    hints.search = Some(SearchThrottle {
        at: now,
        gap: last.map_or(after / SEARCHES_A_WAIT, |last| last.gap.saturating_mul(2).min(after)),
        digest,
        pods,
        pods_changed: unchanged_since.unwrap_or(now),
        changes: earlier_changes.saturating_add(unchanged_since.is_none().into()),
    });
    hints.search.inspect(|search| {
        if is_brief(search) {
            facts.wake_at(calm_at(search));
        }
    })
}

/// Shortens the gap to the next search, after a search that found a saving.
pub fn note_gain(simulation: &Simulation<'_>, pool: usize, hints: &mut PoolHints) {
    if let Some(search) = &mut hints.search {
        search.gap = simulation.facts.pools[pool].config.scale_down.after / SEARCHES_A_WAIT;
    }
}

fn digest(simulation: &Simulation<'_>, pool: usize, candidates: &[NodeId]) -> u64 {
    let mut hasher = FxHasher::default();
    for node_facts in &simulation.facts.nodes {
        (
            &node_facts.totals.allocated,
            node_facts.node.allocatable.cpu(),
            node_facts.node.ready,
            node_facts.node.cordoned,
        )
            .hash(&mut hasher);
    }
    candidates.hash(&mut hasher);
    let facts = simulation.facts;
    for offering in facts.offerings.of_pool(pool) {
        let is_on_offer = facts.growth_brake(&facts.groups[offering.group]).is_none()
            && !offering.is_likely_to_fail
            && offering.supply == Supply::OnOffer;
        (&offering.room, offering.cost.to_bits(), offering.priority, is_on_offer).hash(&mut hasher);
    }
    hasher.finish()
}
