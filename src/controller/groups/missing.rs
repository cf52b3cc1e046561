//! Keeps the records of groups that discovery no longer finds, since the cause may be a brief outage or a lost tag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{Name, Time};

use crate::context::Context;
use crate::records::PoolRecords;

/// How long a missing group's records are kept. Without a limit, groups that are replaced under new names would fill
/// the ConfigMap.
const KEPT_FOR: Duration = Duration::from_hours(24);

/// Updates the set of missing groups. Must run before any step that drops the records of unconfigured groups.
pub fn follow_missing(pool: &mut PoolRecords, cx: &Context) {
    if !pool.is_configured {
        return;
    }
    let (config, state) = (&pool.config, pool.state());
    let finds_any = config.groups.iter().any(|group| group.found_by.is_some());
    let discovers = finds_any || config.groups.iter().any(|group| group.discover.is_some());
    let recorded = (state.groups.keys().chain(state.timers.observed.keys().filter(|key| !is_of_a_catalogue(key))))
        .chain(state.orders.values().map(|order| &order.group))
        .chain(state.manual.reservations.values().map(|reservation| &reservation.group));
    let missing: BTreeMap<Name, Time> = recorded
        .filter(|name| discovers && config.group(name).is_none())
        .map(|name| (name.clone(), state.missing.get(name).copied().unwrap_or(cx.timing.now)))
        .filter(|(_, since)| !finds_any || cx.timing.now.since(*since) < KEPT_FOR)
        .collect();
    if missing != state.missing {
        let state = pool.store.write_lazily();
        Arc::make_mut(&mut state.timers.observed)
            .retain(|name, _| is_of_a_catalogue(name) || config.group(name).is_some() || missing.contains_key(name));
        state.missing = missing;
    }
}

/// Such a key is `group/instance type`, and its group is never a discovered one.
fn is_of_a_catalogue(observed: &str) -> bool {
    observed.contains('/')
}
