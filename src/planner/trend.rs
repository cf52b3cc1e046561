//! Which way a pool's load is going. The load is what the pool's pods request.
//!
//! Time is counted in periods of `scale_down.after`, which is how users state the pace of their pool.

use ebbtide_model::{Resources, Time, keys};

use crate::facts::ClusterFacts;
use crate::memory::LoadHistory;

/// The load counts as moving for this many periods after its last change.
const MOVING_FOR: u32 = 3;
/// The history has three stretches of this many periods. Growth counts only if two of them show it, so that a single
/// burst is no trend.
const STRETCH: usize = 3;
const REMEMBERED: usize = 3 * STRETCH;

#[derive(Clone, Default)]
pub struct Trend {
    /// Until when the load counts as moving. `None` if the load stands still.
    pub moving_until: Option<Time>,
    /// By how much the load grows in one period.
    pub growth: Resources,
    /// The largest recent fall in one stretch, which the load may well repeat.
    pub fall: Resources,
    /// While the load grows, nodes that joined after this time may have been bought for growth that is still to come.
    pub growing_since: Option<Time>,
}

impl Trend {
    pub fn of(facts: &ClusterFacts<'_>, pool: usize, history: Option<&LoadHistory>) -> Self {
        let after = facts.pools[pool].config.scale_down.after;
        let still_at = history.and_then(|history| history.changed).map(|at| at + after.saturating_mul(MOVING_FOR));
        let Some((history, still_at)) = history.zip(still_at).filter(|(_, at)| !facts.has_passed(*at)) else {
            return Self::default();
        };
        let level =
            |stretches_ago: usize| history.levels.get(history.levels.len().saturating_sub(stretches_ago * STRETCH + 1));
        let mut changes =
            [0, 1, 2].map(|at| level(at).zip(level(at + 1)).map(|(end, start)| end.less(start)).unwrap_or_default());
        changes.sort_by(|a, b| a.score().total_cmp(&b.score()));
        let [lowest, median, _] = changes;
        Self {
            moving_until: Some(still_at),
            growth: median.scaled(1.0 / STRETCH as f64),
            fall: lowest.scaled(-1.0),
            growing_since: (median.score() > 0.0).then(|| facts.input.now - after.saturating_mul(REMEMBERED as u32)),
        }
    }
}

/// Adds the present load to the pool's history.
pub fn record(facts: &ClusterFacts<'_>, pool: usize, load: Resources, history: &mut Option<LoadHistory>) {
    let (now, after) = (facts.input.now, facts.pools[pool].config.scale_down.after);
    // An evicted pod is missing from the load until its successor is bound or refused, which is no real change.
    if facts.in_flight.any_rescheduling(pool) {
        return;
    }
    // The clock may have been set back.
    history.take_if(|history| now < history.period_began.max(history.changed.unwrap_or_default()));
    let history = history.get_or_insert_with(|| {
        // The marks of an earlier daemon say that the load was moving.
        let was_moving = facts.nodes_of(pool).any(|node| !node.is_steady && node.node.taint(keys::EMPTYING).is_some());
        LoadHistory { period_began: now, changed: was_moving.then_some(now), levels: Vec::new() }
    });
    let last = history.levels.pop().unwrap_or_else(|| load.clone());
    let ended = now.since(history.period_began).as_millis().checked_div(after.as_millis()).unwrap_or(0);
    let ended = u32::try_from(ended).unwrap_or(u32::MAX);
    history.period_began = history.period_began + after.saturating_mul(ended);
    history.changed = if last == load { history.changed } else { Some(now) };
    history.levels.extend(std::iter::repeat_n(last, REMEMBERED.min(ended as usize)));
    history.levels.drain(..history.levels.len().saturating_sub(REMEMBERED));
    history.levels.push(load);
}
