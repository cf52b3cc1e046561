//! Keeps the records of groups that discovery no longer finds, since the cause may be a brief outage or a lost tag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{Name, Time};

use super::PoolRun;
use crate::context::Context;

/// How long a missing group's records are kept. Without a limit, groups that are replaced under new names would fill
/// the ConfigMap.
const KEPT_FOR: Duration = Duration::from_hours(24);

impl PoolRun {
    pub fn is_missing(&self, group: &Name) -> bool {
        self.store.state().missing.contains_key(group)
    }

    /// Updates the set of missing groups. Must run before any step that drops the records of unconfigured groups.
    pub(super) fn follow_missing(&mut self, cx: &Context) {
        if !self.is_configured {
            return;
        }
        let (config, state) = (&self.config, self.store.state());
        let finds_any = config.groups.iter().any(|group| group.found_by.is_some());
        let discovers = finds_any || config.groups.iter().any(|group| group.discover.is_some());
        let recorded = (state.groups.keys().chain(state.timers.learned.keys()))
            .chain(state.orders.values().map(|order| &order.group))
            .chain(state.manual.reservations.values().map(|reservation| &reservation.group));
        let missing: BTreeMap<Name, Time> = recorded
            .filter(|name| discovers && config.group(name).is_none())
            .map(|name| (name.clone(), state.missing.get(name).copied().unwrap_or(cx.now)))
            .filter(|(_, since)| !finds_any || cx.now.since(*since) < KEPT_FOR)
            .collect();
        if missing != state.missing {
            let state = self.store.write_lazily();
            Arc::make_mut(&mut state.timers.learned)
                .retain(|name, _| config.group(name).is_some() || missing.contains_key(name));
            state.missing = missing;
        }
    }
}
