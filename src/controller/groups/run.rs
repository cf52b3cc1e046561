//! The runtime state of one group.

use std::sync::Arc;

use ebbtide_model::config::Group;
use ebbtide_model::snapshot::LazyIndex;
use ebbtide_model::{Listing, Name};

use super::GroupClient;
use super::booting::Boots;
use super::deletions::Deletions;
use super::lister::Lister;
use super::marks::Marks;
use super::target::Target;
use crate::calls::GroupReply;
use crate::context::Context;
use crate::records::PoolRecords;

pub(crate) struct GroupRun {
    pub client: GroupClient,
    pub lister: Lister,
    pub target: Target,
    /// The last listing that `observe` applied to the records.
    pub observed: Option<Arc<Listing>>,
    pub(super) boots: Boots,
    pub(super) deletions: Deletions,
    pub(super) marks: Marks,
}

impl GroupRun {
    pub(super) fn new(client: GroupClient) -> Self {
        Self {
            client,
            lister: Lister::default(),
            target: Target::default(),
            observed: None,
            boots: Boots::default(),
            deletions: Deletions::default(),
            marks: Marks::default(),
        }
    }

    pub fn name(&self) -> &Name {
        self.client.name()
    }

    pub(super) fn is_same_group(&self, config: &Group) -> bool {
        let own = &self.client.spec.config;
        own.provider == config.provider && own.id() == config.id()
    }

    /// The newest listing, if `observe` has seen it, so that `target` is up to date.
    fn observed_listing(&self) -> Option<&Arc<Listing>> {
        self.lister.latest().filter(|listing| self.observed.as_ref().is_some_and(|seen| Arc::ptr_eq(listing, seen)))
    }

    /// Updates the records from the newest listing. Starts no call.
    pub(super) fn observe(
        &mut self,
        index: &LazyIndex<'_>,
        nodes_changed: bool,
        is_removing: bool,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let key = &self.client.spec.key;
        let is_changing = is_removing || pool.is_ordering(&key.group);
        let is_settled = self.observed_listing().is_some_and(|listing| {
            (!nodes_changed || listing.machines.is_empty())
                && self.target.is_settled(listing)
                && self.deletions.is_empty()
        });
        if is_settled && !is_changing && pool.history(&key.group).is_none() {
            return;
        }
        let Some(listing) = self.lister.latest() else { return };
        let before = self.observed.replace(listing.clone());
        self.deletions.expire(cx.timing.instant);
        if nodes_changed || before.as_ref().is_none_or(|before| !Arc::ptr_eq(before, listing)) {
            self.boots.track(key, listing, before.as_deref(), index.get(), pool, cx);
        }
        self.boots.record_overdue(&key.group, listing, pool, cx);
        if !self.lister.has_failed() {
            self.target.track(key, (before.as_deref(), listing), &self.deletions, is_changing, pool, cx);
        }
    }

    pub(super) fn cancel_unfilled(&mut self, pool: &PoolRecords, cx: &mut Context) {
        if let Some(listing) = self.lister.current(&cx.timing).filter(|_| self.observed_listing().is_some()) {
            self.target.cancel_unfilled(&self.client, listing, pool, cx);
        }
    }

    pub fn unmark(&mut self, machine: &Name, cx: &mut Context) {
        self.marks.clear(&self.client, machine.clone(), cx);
    }

    /// `asked_as` is the group's config when the call began.
    pub fn receive(&mut self, asked_as: &Group, reply: GroupReply, pool: &PoolRecords, cx: &mut Context) {
        match reply {
            GroupReply::Listed { .. } if !self.is_same_group(asked_as) => {}
            GroupReply::Listed { asked, result } => {
                if let Some(listing) = self.lister.receive(&self.client, asked, result, cx) {
                    self.deletions.follow(&listing, cx.timing.instant);
                    self.marks.follow(&listing);
                }
            }
            GroupReply::Joined { machine, result } => self.boots.announced(machine, result, &pool.name, cx),
            GroupReply::Unmarked { machine, result } => {
                self.lister.wants_listing = true;
                self.marks.receive(machine, result, pool, cx);
            }
            GroupReply::TargetLowered { from, to, result } => {
                self.lister.wants_listing = true;
                self.target.lowered(&self.client.spec.key, (from, to), result, cx);
            }
        }
    }
}
