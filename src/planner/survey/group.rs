//! What is known of each group: its machines, its new nodes and their price.

use std::borrow::Cow;
use std::sync::Arc;

use super::outline::{Outline, Sample, Sources};
use super::{Member, Survey, template};
use crate::config::Group;
use crate::model::{GroupKey, Labels, Listing, Machine, Node, NodeTemplate, Resources, SharedSpec, keys};
use crate::planner::{Learned, NodeCounts};
use crate::snapshot::GroupView;

/// What a GPU weighs against cores and memory where a pool has no prices.
const GPU_SCORE: f64 = 100.0;

pub struct GroupFacts<'a> {
    pub key: GroupKey,
    pub config: &'a Group,
    pub pool: usize,
    /// The labels that the daemon gives a node that joins without them.
    pub identity: Arc<Labels>,
    /// `None` if no provider was asked.
    pub view: Option<&'a GroupView>,
    /// `None` while too little is known to buy a machine.
    pub template: Option<Arc<NodeTemplate>>,
    /// A node of that template, on which pods are tried.
    pub trial_node: Option<Arc<Node>>,
    pub learned: Option<Arc<Learned>>,
    /// The daemons and mirror pods of a new node.
    pub daemons: Vec<SharedSpec>,
    /// What a new node has left once they run.
    pub room: Resources,
    pub price: Option<f64>,
    /// The price, or the node's size where there are no prices, so that the least cost is the least waste.
    pub cost: f64,
    pub counts: NodeCounts,
    pub nodeless: Vec<&'a Machine>,
    /// Machines with no Node that are expected to join.
    pub upcoming: u32,
    /// Its new nodes are less likely than another group's to meet the pool's migration.
    pub is_misfit: bool,
}

impl<'a> GroupFacts<'a> {
    pub fn listing(&self) -> Option<&'a Listing> {
        self.view?.latest()
    }

    pub fn failed_lately(&self) -> bool {
        self.view.is_some_and(|view| view.failed_lately)
    }

    /// Groups are tried in this order, whatever their prices. The lowest comes first.
    pub fn tier(&self) -> (bool, bool, i64) {
        (self.is_misfit, self.failed_lately(), -i64::from(self.config.priority))
    }
}

impl Survey<'_> {
    pub(super) fn describe_groups(&mut self) {
        let mut members_of = vec![Vec::new(); self.groups.len()];
        for member in &self.members {
            if let Some(group) = member.group.filter(|_| member.is_burst) {
                members_of[group].push(member);
            }
        }
        let arch = self.cluster.nodes.values().find_map(|node| node.labels.get(keys::ARCH));
        for (group, samples) in self.groups.iter_mut().zip(&mut members_of) {
            template::keep_samples(samples, group.config);
            let sample = |member: &&Member<'_>| Sample {
                node: member.node.clone(),
                volume_limits: self.cluster.volume_limits.get(&member.node.name).map(|it| Cow::Borrowed(&it.by_driver)),
            };
            let (pool, listing) = (&self.pools[group.pool], group.listing());
            let sources = Sources {
                key: group.key.clone(),
                group: Cow::Borrowed(group.config),
                pool_selector: Cow::Borrowed(&pool.selector),
                drain_taint: self.input.config.drain_taint.clone(),
                arch: arch.cloned(),
                remembered: pool.timers.learned.get(&group.key.group).cloned(),
                provided: listing.map(|listing| Cow::Borrowed(&listing.template)),
                varying_labels: Cow::Borrowed(listing.map_or(&[], |listing| &listing.varying_labels)),
                samples: samples.iter().map(sample).collect(),
            };
            let Outline { identity, template, trial_node, learned } =
                self.outlines.push(&self.input.memory.hints.outlines, sources, self.input.now);
            if let Some(node) = &trial_node {
                group.daemons = self.daemons.of_new_node(node, samples.first().copied());
                group.room = node.allocatable.clone();
                group.daemons.iter().for_each(|daemon| group.room -= &daemon.requests);
            }
            let allocatable = template.as_ref().map(|template| &template.allocatable);
            group.price = group.config.price.or_else(|| self.input.config.prices.by_rates(allocatable?));
            // No cost is zero, so that of two free fleets the smaller wins.
            let size = allocatable.map_or(1.0, |all| all.score() + GPU_SCORE * all.gpus() as f64 + 0.01);
            group.cost = group.price.unwrap_or(size).max(size * 1e-9);
            (group.identity, group.template, group.trial_node, group.learned) =
                (identity, template, trial_node, learned);
        }
    }
}
