//! Follows a pool's groups at their providers: their listings, their booting machines and their targets.

mod booting;
mod client;
mod deletions;
mod history;
mod lister;
mod marks;
mod missing;
mod run;
mod target;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::config::Pool;
use ebbtide_model::provider::{GroupSpec, Providers};
use ebbtide_model::snapshot::{ClusterState, LazyIndex, NodeIndex, Object};
use ebbtide_model::{Name, Node};

use crate::context::Context;
use crate::records::PoolRecords;
use client::GroupClient;

pub(crate) use history::expire_history;
pub(crate) use missing::follow_missing;
pub(crate) use run::GroupRun;
pub(crate) use view::{Unlisted, view_of};

/// The groups that have a provider, by name.
#[derive(Default)]
pub(crate) struct Groups(BTreeMap<Name, GroupRun>);

impl Groups {
    pub fn get(&self, name: &Name) -> Option<&GroupRun> {
        self.0.get(name)
    }

    pub fn get_mut(&mut self, name: &Name) -> Option<&mut GroupRun> {
        self.0.get_mut(name)
    }

    /// Sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = &GroupRun> {
        self.0.values()
    }

    /// A group that now names something else at the provider starts afresh, and loses its orders.
    pub fn configure(&mut self, config: &Pool, providers: &Providers, pool: &mut PoolRecords) {
        let mut before = std::mem::take(&mut self.0);
        for group in &config.groups {
            let Some(provider) = group.provider.as_ref().and_then(|name| providers.get(name)) else { continue };
            let client = GroupClient { spec: Arc::new(GroupSpec::new(config, group)), provider: provider.clone() };
            let run = match before.remove(&group.name) {
                Some(run) if run.is_same_group(group) => GroupRun { client, ..run },
                Some(_) => {
                    pool.store.write_now().orders.retain(|_, order| order.group != group.name);
                    GroupRun::new(client)
                }
                None => GroupRun::new(client),
            };
            self.0.insert(group.name.clone(), run);
        }
    }

    pub fn refresh(&mut self, cx: &mut Context) {
        self.0.values_mut().for_each(|group| group.lister.refresh(&group.client, cx));
    }

    /// `removing` are the groups whose provider is being asked to remove a machine.
    pub fn observe(
        &mut self,
        index: &LazyIndex<'_>,
        nodes_changed: bool,
        removing: &BTreeSet<Name>,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        for (name, group) in &mut self.0 {
            group.observe(index, nodes_changed, removing.contains(name), pool, cx);
        }
    }

    /// Starts the calls that the groups need. `removing` is as for [`Self::observe`].
    pub fn advance(&mut self, removing: impl FnOnce() -> BTreeSet<Name>, pool: &PoolRecords, cx: &mut Context) {
        let (acts, mut any_given_up, mut any_marks) = (pool.acts(), false, false);
        for group in self.0.values_mut() {
            group.lister.advance(&group.client, cx);
            any_given_up |= group.target.is_given_up;
            any_marks |= !group.marks.is_empty();
            if acts {
                group.boots.announce(&group.client, cx);
            }
        }
        if acts && any_given_up {
            let removing = removing();
            let given_up = self.0.values_mut().filter(|it| it.target.is_given_up && !removing.contains(it.name()));
            given_up.for_each(|group| group.cancel_unfilled(pool, cx));
        }
        if acts && any_marks && pool.store.is_known() {
            self.0.values_mut().for_each(|group| group.marks.clear_leftovers(&group.client, pool, cx));
        }
    }

    /// Filters out the nodes whose machine a provider is deleting, or has just deleted.
    pub fn not_being_deleted<'a>(&self, mut nodes: Vec<&'a Arc<Node>>) -> Vec<&'a Arc<Node>> {
        if nodes.is_empty() {
            return nodes;
        }
        let mut state = ClusterState::default();
        for node in &nodes {
            state.upsert(Object::Node(Arc::clone(node)));
        }
        let index = NodeIndex::new(&state);
        let deletions = self.iter().flat_map(|group| group.deletions.machines());
        for doomed in deletions.filter_map(|machine| index.node_of(machine)) {
            nodes.retain(|node| node.name != doomed.name);
        }
        nodes
    }
}
