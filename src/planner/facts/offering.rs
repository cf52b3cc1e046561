//! The offerings: the kinds of machine that can be bought.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ebbtide_model::{Labels, Name, Node, NodeTemplate, Resources, SharedSpec, keys};

use super::cache::FactsCache;
use super::ownership::Ownership;
use super::resolved_template::{CachedTemplate, Sample, Sources};
use super::{ClusterFacts, GroupFacts, NodeFacts};
use crate::ObservedTemplate;

/// The score of one GPU, which is added to that of cores and memory to cost an offering that has no price.
const GPU_SCORE: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OfferingId(pub(super) usize);

impl OfferingId {
    pub fn index(self) -> usize {
        self.0
    }
}

/// A shape of machine, in some zone or zones, with a capacity type and a price.
pub struct Offering {
    pub id: OfferingId,
    /// The group that such a machine is ordered from.
    pub group: usize,
    pub pool: usize,
    pub(super) resolved: Arc<CachedTemplate>,
    /// The daemons and mirror pods of a new node.
    pub daemons: Vec<SharedSpec>,
    /// A new node's allocatable, less the requests of `daemons`.
    pub room: Resources,
    pub is_spot: bool,
    pub priority: i32,
    pub price: Option<f64>,
    /// The price, or the node's size where there are no prices, so that the least cost is the least waste.
    pub cost: f64,
    /// The last orders failed, or the zone is partitioned and has no Ready node.
    pub is_likely_to_fail: bool,
    /// A new node is less likely than one of another offering to meet the goal of the pool's migration.
    pub is_noncompliant: bool,
}

impl Offering {
    pub fn identity(&self) -> &Labels {
        &self.resolved.resolved.identity
    }

    /// `None` while too little is known to buy a machine.
    pub fn template(&self) -> Option<&Arc<NodeTemplate>> {
        self.resolved.resolved.template.as_ref()
    }

    pub fn template_node(&self) -> Option<&Arc<Node>> {
        self.resolved.resolved.template_node.as_ref()
    }

    pub fn observed(&self) -> Option<&Arc<ObservedTemplate>> {
        self.resolved.resolved.observed.as_ref()
    }

    pub fn zone(&self) -> Option<&Name> {
        self.template()?.labels.zone()
    }

    /// Offerings are tried in this order, whatever their prices. The lowest comes first.
    pub fn tier(&self) -> (bool, bool, i64) {
        (self.is_noncompliant, self.is_likely_to_fail, -i64::from(self.priority))
    }

    fn of_group<'a>(
        facts: &ClusterFacts<'a>,
        (at, group): (usize, &GroupFacts<'a>),
        samples: &[usize],
        arch: Option<&Name>,
        earlier: Option<&FactsCache>,
    ) -> Self {
        let sample = |at: &usize| {
            let node = facts.nodes[*at].node;
            Sample { node, volume_limits: facts.cluster.volume_limits.get(&node.name).map(|it| &it.by_driver) }
        };
        let pool = &facts.pools[group.pool];
        let known = earlier.map(|earlier| &earlier.resolved_templates[at]);
        let is_unchanged = earlier.is_some_and(|it| Arc::ptr_eq(&it.remembered[group.pool], &pool.timers.observed));
        let sources = Sources {
            pool: pool.config,
            group: group.config,
            drain_taint: &facts.input.config.drain_taint,
            arch,
            remembered: match known {
                Some(known) if is_unchanged => known.remembered.as_ref(),
                _ => pool.timers.observed.get(&group.key.group),
            },
            listing: group.listing(),
            samples: samples.iter().map(sample).collect(),
        };
        let resolved = known.filter(|known| known.follows_from(&sources)).cloned();
        let resolved = resolved.unwrap_or_else(|| Arc::new(CachedTemplate::new(&sources, facts.input.now)));
        let (mut daemons, mut room) = (Vec::new(), Resources::default());
        if let Some(node) = &resolved.resolved.template_node {
            daemons = facts.daemons.of_new_node(node, samples.first().map(|at| &facts.nodes[*at]));
            room = node.allocatable.clone();
            daemons.iter().for_each(|daemon| room -= &daemon.requests);
        }
        let allocatable = resolved.resolved.template.as_ref().map(|template| &template.allocatable);
        let price = group.config.price.or_else(|| facts.input.config.prices.by_rates(allocatable?));
        let size = allocatable.map_or(1.0, |all| all.score() + GPU_SCORE * all.gpus() as f64 + 0.01);
        Self {
            id: group.offering,
            group: at,
            pool: group.pool,
            resolved,
            daemons,
            room,
            is_spot: group.config.spot,
            priority: group.config.priority,
            price,
            // The cost is never zero, so that among free machines the smallest total size wins.
            cost: price.unwrap_or(size).max(size * 1e-9),
            is_likely_to_fail: group.view.is_some_and(|view| view.failed_lately),
            is_noncompliant: false,
        }
    }
}

/// The offerings of all pools, sorted by pool.
#[derive(Default)]
pub struct Offerings(Vec<Offering>);

impl Offerings {
    /// A template in `earlier` is reused if its sources have not changed.
    pub(super) fn of_groups(facts: &ClusterFacts<'_>, ownership: &Ownership, earlier: Option<&FactsCache>) -> Self {
        let arch = facts.cluster.nodes.values().find_map(|node| node.labels.get(keys::ARCH));
        let groups = facts.groups.iter().enumerate().zip(&ownership.groups);
        Self(groups.map(|(group, own)| Offering::of_group(facts, group, &own.samples, arch, earlier)).collect())
    }

    pub fn all(&self) -> &[Offering] {
        &self.0
    }

    pub(super) fn all_mut(&mut self) -> &mut [Offering] {
        &mut self.0
    }

    pub fn of_pool(&self, pool: usize) -> &[Offering] {
        &self.0[self.0.partition_point(|it| it.pool < pool)..self.0.partition_point(|it| it.pool <= pool)]
    }

    /// What the node was bought as. `None` for a node of no group.
    pub fn of_node(&self, node_facts: &NodeFacts<'_>) -> Option<&Offering> {
        node_facts.offering.map(|id| &self[id])
    }
}

impl Index<OfferingId> for Offerings {
    type Output = Offering;

    fn index(&self, id: OfferingId) -> &Offering {
        &self.0[id.0]
    }
}

impl IndexMut<OfferingId> for Offerings {
    fn index_mut(&mut self, id: OfferingId) -> &mut Offering {
        &mut self.0[id.0]
    }
}

/// The observed templates to store for a pool's groups. If none has changed, this returns the same `Arc`, so that the
/// next pass can compare pointers.
pub fn observed_templates(facts: &ClusterFacts<'_>, pool: usize) -> Arc<BTreeMap<Name, Arc<ObservedTemplate>>> {
    let (offerings, before) = (facts.offerings.of_pool(pool), &facts.pools[pool].timers.observed);
    let observed = || offerings.iter().filter_map(|it| Some((&facts.groups[it.group].key.group, it.observed()?)));
    if offerings.iter().all(|it| it.resolved.remembered.as_ref() == it.observed()) && observed().count() == before.len()
    {
        return before.clone();
    }
    Arc::new(observed().map(|(name, observed)| (name.clone(), observed.clone())).collect())
}
