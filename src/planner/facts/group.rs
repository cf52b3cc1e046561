//! The facts about each group: what its provider lists, and how many machines it has.

use std::sync::Arc;

use ebbtide_model::config::{Group, Pool};
use ebbtide_model::snapshot::{GroupView, Snapshot};
use ebbtide_model::{GroupKey, Listing, Machine};

use crate::NodeCounts;

/// What a provider lists and resizes. Sizes, limits and brakes belong to a group. What a machine is and what it costs
/// belong to an [`Offering`](super::Offering).
pub struct GroupFacts<'a> {
    pub key: GroupKey,
    pub config: &'a Group,
    pub pool: usize,
    /// `None` if no provider was asked.
    pub view: Option<&'a GroupView>,
    pub counts: NodeCounts,
    pub nodeless: Vec<&'a Machine>,
    /// Machines with no Node that are expected to join.
    pub upcoming: u32,
}

impl<'a> GroupFacts<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, (at, pool): (usize, &Pool), config: &'a Group) -> Self {
        let key = pool.key_of(config);
        Self {
            view: snapshot.groups.get(&key),
            key,
            config,
            pool: at,
            counts: NodeCounts::default(),
            nodeless: Vec::new(),
            upcoming: 0,
        }
    }

    pub fn listing(&self) -> Option<&'a Arc<Listing>> {
        self.view?.latest()
    }
}
