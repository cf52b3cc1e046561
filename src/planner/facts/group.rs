//! The facts about each group: its machines, the template of its new nodes, and their price.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::{Group, Pool};
use ebbtide_model::snapshot::{GroupView, Snapshot};
use ebbtide_model::{GroupKey, Labels, Listing, Machine, Name, Node, NodeTemplate, Resources, SharedSpec, keys};

use super::ClusterFacts;
use super::cache::FactsCache;
use super::ownership::Ownership;
use super::resolved_template::{CachedTemplate, Sample, Sources};
use crate::{NodeCounts, ObservedTemplate};

/// The score of one GPU, which is added to that of cores and memory to cost a group that has no price.
const GPU_SCORE: f64 = 100.0;

pub struct GroupFacts<'a> {
    pub key: GroupKey,
    pub config: &'a Group,
    pub pool: usize,
    /// `None` if no provider was asked.
    pub view: Option<&'a GroupView>,
    resolved: Option<Arc<CachedTemplate>>,
    /// The daemons and mirror pods of a new node.
    pub daemons: Vec<SharedSpec>,
    /// A new node's allocatable, less the requests of `daemons`.
    pub room: Resources,
    pub price: Option<f64>,
    /// The price, or the node's size where there are no prices, so that the least cost is the least waste.
    pub cost: f64,
    pub counts: NodeCounts,
    /// The sum, over the group's nodes, of the requested share of each node's most used resource.
    pub nodes_in_use: f64,
    pub nodeless: Vec<&'a Machine>,
    /// Machines with no Node that are expected to join.
    pub upcoming: u32,
    /// The group's new nodes are less likely than another group's to meet the goal of the pool's migration.
    pub is_noncompliant: bool,
    /// The group's zone is partitioned and has no Ready node, so a new node is unlikely to join.
    pub is_cut_off: bool,
}

impl<'a> GroupFacts<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, (at, pool): (usize, &Pool), config: &'a Group) -> Self {
        let key = pool.key_of(config);
        Self {
            view: snapshot.groups.get(&key),
            key,
            config,
            pool: at,
            resolved: None,
            daemons: Vec::new(),
            room: Resources::default(),
            price: None,
            cost: 0.0,
            counts: NodeCounts::default(),
            nodes_in_use: 0.0,
            nodeless: Vec::new(),
            upcoming: 0,
            is_noncompliant: false,
            is_cut_off: false,
        }
    }

    pub fn listing(&self) -> Option<&'a Arc<Listing>> {
        self.view?.latest()
    }

    pub fn identity(&self) -> Option<&Labels> {
        Some(&self.resolved.as_ref()?.resolved.identity)
    }

    pub fn template(&self) -> Option<&Arc<NodeTemplate>> {
        self.resolved.as_ref()?.resolved.template.as_ref()
    }

    pub fn template_node(&self) -> Option<&Arc<Node>> {
        self.resolved.as_ref()?.resolved.template_node.as_ref()
    }

    pub fn learned(&self) -> Option<&Arc<ObservedTemplate>> {
        self.resolved.as_ref()?.resolved.learned.as_ref()
    }

    pub fn is_likely_to_fail(&self) -> bool {
        self.is_cut_off || self.view.is_some_and(|view| view.failed_lately)
    }

    /// Groups are tried in this order, whatever their prices. The lowest comes first.
    pub fn tier(&self) -> (bool, bool, i64) {
        (self.is_noncompliant, self.is_likely_to_fail(), -i64::from(self.config.priority))
    }
}

impl ClusterFacts<'_> {
    /// Fills in each group's template, daemons and cost. Returns the templates to cache, and reuses an `earlier` one
    /// whose sources have not changed.
    pub(super) fn describe_groups(
        &mut self,
        ownership: &Ownership,
        earlier: Option<&FactsCache>,
    ) -> Vec<Arc<CachedTemplate>> {
        let arch = self.cluster.nodes.values().find_map(|node| node.labels.get(keys::ARCH));
        let mut resolved_templates = Vec::with_capacity(self.groups.len());
        for (group, own) in self.groups.iter_mut().zip(&ownership.groups) {
            let sample = |at: &usize| {
                let node = self.nodes[*at].node;
                Sample { node, volume_limits: self.cluster.volume_limits.get(&node.name).map(|it| &it.by_driver) }
            };
            let pool = &self.pools[group.pool];
            let known = earlier.map(|earlier| &earlier.resolved_templates[resolved_templates.len()]);
            let is_unchanged = earlier.is_some_and(|it| Arc::ptr_eq(&it.remembered[group.pool], &pool.timers.learned));
            let remembered = match known {
                Some(known) if is_unchanged => known.remembered.as_ref(),
                _ => pool.timers.learned.get(&group.key.group),
            };
            let sources = Sources {
                pool: pool.config,
                group: group.config,
                drain_taint: &self.input.config.drain_taint,
                arch,
                remembered,
                listing: group.listing(),
                samples: own.samples.iter().map(sample).collect(),
            };
            let known = known.filter(|known| known.follows_from(&sources)).cloned();
            let known = known.unwrap_or_else(|| Arc::new(CachedTemplate::new(&sources, self.input.now)));
            if let Some(node) = &known.resolved.template_node {
                group.daemons = self.daemons.of_new_node(node, own.samples.first().map(|at| &self.nodes[*at]));
                group.room = node.allocatable.clone();
                group.daemons.iter().for_each(|daemon| group.room -= &daemon.requests);
            }
            let allocatable = known.resolved.template.as_ref().map(|template| &template.allocatable);
            group.price = group.config.price.or_else(|| self.input.config.prices.by_rates(allocatable?));
            // The cost is never zero, so that among free machines the smallest total size wins.
            let size = allocatable.map_or(1.0, |all| all.score() + GPU_SCORE * all.gpus() as f64 + 0.01);
            group.cost = group.price.unwrap_or(size).max(size * 1e-9);
            group.resolved = Some(known.clone());
            resolved_templates.push(known);
        }
        resolved_templates
    }

    /// The observed templates to store for a pool's groups. If none has changed, this returns the same `Arc`, so that
    /// the next pass can compare pointers.
    pub(crate) fn learned(&self, pool: usize) -> Arc<BTreeMap<Name, Arc<ObservedTemplate>>> {
        let (groups, before) = (&self.groups[self.pools[pool].groups.clone()], &self.pools[pool].timers.learned);
        let learned = || groups.iter().filter_map(|group| Some((&group.key.group, group.learned()?)));
        let mut resolved_templates = groups.iter().flat_map(|group| &group.resolved);
        if resolved_templates.all(|known| known.remembered == known.resolved.learned)
            && learned().count() == before.len()
        {
            return before.clone();
        }
        Arc::new(learned().map(|(name, learned)| (name.clone(), learned.clone())).collect())
    }
}
