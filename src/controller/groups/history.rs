//! Drops the parts of a pool's history that no longer hold anything back.

use std::time::Duration;

use ebbtide_model::Time;

use super::Groups;
use crate::context::Context;
use crate::records::PoolRecords;
use crate::state::{BackOff, GroupHistory};

/// How long a failed group is still tried last after its back-off has ended.
const TRIED_LAST_FOR: Duration = Duration::from_mins(30);

/// Whether a group failed recently, and no group has produced a node since. Failures must be remembered meanwhile,
/// or a group that failed earlier would move back ahead of the groups that have not been tried.
fn is_searching_for_a_group(groups: &Groups, pool: &PoolRecords, cx: &Context) -> bool {
    let failures = pool.state().groups.values().filter_map(|history| history.back_off.as_ref());
    failures.map(|back_off| back_off.since).max().is_some_and(|last| {
        cx.timing.now < last + pool.config.startup_timeout + TRIED_LAST_FOR
            && !groups.iter().any(|group| group.boots.has_node_launched_since(pool.history(group.name()), last))
    })
}

pub fn expire_history(groups: &Groups, pool: &mut PoolRecords, cx: &Context) {
    let is_searching = is_searching_for_a_group(groups, pool, cx);
    let is_forgotten = |back_off: &BackOff| back_off.until + TRIED_LAST_FOR <= cx.timing.now && !is_searching;
    let is_over = |until: Time| until <= cx.timing.now;
    // While the group backs off, its trial machines take the zones in turn, so no zone is forgotten.
    let is_zone_forgotten =
        |history: &GroupHistory, at: Time| history.back_off.is_none() && is_over(at + TRIED_LAST_FOR);
    let is_blank = |history: &GroupHistory| *history == GroupHistory::default();
    let config = pool.config.clone();
    let state = pool.state();
    let any_expired = state.drain_backoff.values().chain(&state.node_loss).any(|hold| is_over(hold.until))
        || state.groups.values().filter_map(|group| group.back_off.as_ref()).any(is_forgotten)
        || state.groups.values().flat_map(|group| group.sold_out.values()).any(|until| is_over(*until))
        || state.groups.values().any(|group| group.failed_zones.values().any(|at| is_zone_forgotten(group, *at)))
        || state.groups.values().any(is_blank)
        || state.groups.keys().any(|name| config.group(name).is_none() && !pool.is_missing(name));
    if any_expired {
        let state = pool.store.write_lazily();
        state.drain_backoff.retain(|_, hold| !is_over(hold.until));
        state.node_loss.take_if(|hold| is_over(hold.until));
        state.groups.retain(|name, _| config.group(name).is_some() || state.missing.contains_key(name));
        for group in state.groups.values_mut() {
            group.back_off.take_if(|back_off| is_forgotten(back_off));
            group.sold_out.retain(|_, until| !is_over(*until));
            let failed_zones = std::mem::take(&mut group.failed_zones);
            group.failed_zones = failed_zones.into_iter().filter(|(_, at)| !is_zone_forgotten(group, *at)).collect();
            group.on_trial &= group.back_off.is_some();
        }
        state.groups.retain(|_, history| !is_blank(history));
    }
}
