//! A pool's config with its stored state, which every part of the pool's loop reads and writes.

use std::fmt::Display;
use std::sync::Arc;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::{Mode, Pool};
use ebbtide_model::{Name, Time};

use crate::context::Context;
use crate::state::{GroupHistory, PoolState};
use crate::store::Store;

pub(crate) struct PoolRecords {
    pub name: Name,
    /// A pool that was removed from the config is kept in observe mode, so that its taints are cleaned up.
    pub config: Arc<Pool>,
    pub is_configured: bool,
    pub store: Store,
}

impl PoolRecords {
    pub fn new(name: Name) -> Self {
        let config = Arc::new(Pool { mode: Mode::Observe, ..Pool::new(name.clone(), 0) });
        Self { name, config, is_configured: false, store: Store::default() }
    }

    pub fn state(&self) -> &PoolState {
        self.store.state()
    }

    /// False in observe mode, where the pool may only undo its own earlier changes.
    pub fn acts(&self) -> bool {
        self.config.mode != Mode::Observe
    }

    pub fn is_paused(&self, now: Time) -> bool {
        self.state().pause_at(now).is_some()
    }

    /// Whether the group has records, and discovery no longer finds it.
    pub fn is_missing(&self, group: &Name) -> bool {
        self.state().missing.contains_key(group)
    }

    pub fn is_ordering(&self, group: &Name) -> bool {
        // Check the saved copy too: an order that is still in the ConfigMap would be sent again after a restart.
        self.state().orders_of(group).chain(self.store.saved().orders_of(group)).next().is_some()
    }

    pub fn history(&self, group: &Name) -> Option<&GroupHistory> {
        self.state().groups.get(group)
    }

    pub fn history_mut(&mut self, group: &Name) -> &mut GroupHistory {
        self.store.write_lazily().groups.entry(group.clone()).or_default()
    }

    /// Reports a failed step. `Forbidden` is ignored in observe mode, where a dry run refuses the cleanup calls.
    pub fn failed(&self, cx: &mut Context, step: &'static str, subject: impl Display, error: &ClusterError) {
        if self.acts() || !matches!(error, ClusterError::Forbidden(_)) {
            cx.failed(&self.name, step, subject, error);
        }
    }
}
