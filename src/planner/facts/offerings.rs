//! Lists the offerings of all groups, and finds the offering of a machine.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use ebbtide_model::{Labels, Machine, Name, is_spot_offering, keys, offering_of};
use rustc_hash::FxHashMap;

use super::cache::{CachedGroup, FactsCache};
use super::catalogue::{CatalogueSources, ResolvedCatalogue, catalogue_of_nodes, observed_types};
use super::hardware::Hardware;
use super::offering::{Offering, OfferingId, Supply};
use super::ownership::Ownership;
use super::resolved_template::{CachedTemplate, Sample, Sources};
use super::{ClusterFacts, NodeFacts};
use crate::ObservedTemplate;

/// With this many spot offerings sold out, the others are tried after the on-demand ones. To try a whole catalogue's
/// first would keep pods waiting for minutes.
const SCARCE_SPOT: usize = 32;

/// Sorted by pool and by group. A group begins with its own offering, which for a group with a catalogue stands for the
/// machines that the catalogue does not know. Then come the catalogue's offerings by name, and then the twins.
#[derive(Default)]
pub struct Offerings {
    all: Vec<Offering>,
    /// Indexed by group.
    ranges: Vec<Range<usize>>,
    pub(super) cached: Vec<CachedGroup>,
    /// How many values of [`Offering::zone_number`] there are.
    pub zones: usize,
}

impl Offerings {
    /// What `earlier` holds is reused if its sources have not changed.
    pub(super) fn of_groups(facts: &ClusterFacts<'_>, ownership: &Ownership, earlier: Option<&FactsCache>) -> Self {
        let mut offerings = Self::default();
        let arch = facts.cluster.nodes.values().find_map(|node| node.labels.get(keys::ARCH));
        for (at, own) in ownership.groups.iter().enumerate() {
            let template = own_template(facts, at, &own.samples, arch, earlier);
            let known = earlier.and_then(|earlier| earlier.groups[at].catalogue.as_ref());
            let catalogue = (facts.groups[at].config.requirements.is_some())
                .then(|| catalogue(facts, at, &own.samples, &template.resolved.identity, known));
            offerings.add_group(facts, at, CachedGroup { template, catalogue }, own.samples.first().copied());
        }
        let mut numbers = FxHashMap::default();
        for offering in &mut offerings.all {
            let next = numbers.len();
            offering.zone_number = *numbers.entry((offering.pool, offering.zone().cloned())).or_insert(next);
        }
        Self { zones: numbers.len(), ..offerings }
    }

    fn add_group(&mut self, facts: &ClusterFacts<'_>, at: usize, cached: CachedGroup, sibling: Option<usize>) {
        let (group, first) = (&facts.groups[at], self.all.len());
        let unlisted = sibling.map_or(Vec::new(), |sibling| facts.daemons.unlisted_on(&facts.nodes[sibling]));
        let new = |resolved, price| {
            Offering::new((at, group), resolved, (&facts.daemons, &unlisted), (price, facts.input.config))
        };
        self.push(new(cached.template.resolved.clone(), group.config.price));
        if let Some(catalogue) = &cached.catalogue {
            let sold_out = group.view.into_iter().flat_map(|view| &view.sold_out);
            let is_spot_scarce = sold_out.filter(|name| is_spot_offering(name)).count() >= SCARCE_SPOT;
            for it in &catalogue.entries {
                let (name, price) = (&it.entry.name, it.entry.price());
                let supply = if !it.meets_requirements || catalogue.sources.is_provided && price.is_none() {
                    Supply::Withheld
                } else if !it.entry.is_available || group.view.is_some_and(|view| view.sold_out.contains(name)) {
                    Supply::SoldOut
                } else {
                    Supply::OnOffer
                };
                let (name, is_spot) = (Some(name.clone()), it.entry.is_spot());
                let zone_failed = group.view.and_then(|view| view.failed_zones.get(it.entry.zone()?)).copied();
                let mut offering = Offering { name, is_spot, supply, zone_failed, ..new(it.resolved.clone(), price) };
                offering.is_likely_to_fail |= zone_failed.is_some() || is_spot && is_spot_scarce;
                self.push(offering);
            }
            // With nothing on offer, the group's own offering is what tells a pod why it waits.
            if self.all[first + 1..].iter().any(|it| it.supply != Supply::Withheld) {
                self.all[first].supply = Supply::Withheld;
            }
        }
        for original in first..self.all.len() {
            for (at, commitment) in facts.commitments.iter().enumerate() {
                if commitment.covers(&self.all[original]) {
                    let twin = self.push(self.all[original].twin_under((at, commitment.config)));
                    self.all[original].twins.push(twin);
                }
            }
        }
        self.ranges.push(first..self.all.len());
        self.cached.push(cached);
    }

    fn push(&mut self, offering: Offering) -> OfferingId {
        let id = OfferingId(self.all.len());
        self.all.push(Offering { id, ..offering });
        id
    }

    pub fn all(&self) -> &[Offering] {
        &self.all
    }

    pub(super) fn all_mut(&mut self) -> &mut [Offering] {
        &mut self.all
    }

    pub fn of_pool(&self, pool: usize) -> &[Offering] {
        &self.all[self.all.partition_point(|it| it.pool < pool)..self.all.partition_point(|it| it.pool <= pool)]
    }

    pub fn of_group(&self, group: usize) -> &[Offering] {
        &self.all[self.ranges[group].clone()]
    }

    /// The offering with this name in the group's catalogue, or else the group's own.
    pub fn named(&self, group: usize, name: Option<&Name>) -> OfferingId {
        let catalogue = self.cached[group].catalogue.as_ref().zip(name);
        let at = catalogue.and_then(|(it, name)| it.entries.binary_search_by(|it| it.entry.name.cmp(name)).ok());
        OfferingId(self.ranges[group].start + at.map_or(0, |at| at + 1))
    }

    /// At list price. `labels` are those of the machine's Node, which count if no provider was asked.
    pub(super) fn of_machine(&self, group: usize, machine: Option<&Machine>, labels: &Labels) -> OfferingId {
        let name = self.cached[group].catalogue.as_ref().and_then(|_| name_of(machine, labels));
        self.named(group, name.as_ref())
    }

    /// What the node was bought as. `None` for a node of no group.
    pub fn of_node(&self, node_facts: &NodeFacts<'_>) -> Option<&Offering> {
        node_facts.offering.map(|id| &self[id])
    }
}

impl Index<OfferingId> for Offerings {
    type Output = Offering;

    fn index(&self, id: OfferingId) -> &Offering {
        &self.all[id.0]
    }
}

impl IndexMut<OfferingId> for Offerings {
    fn index_mut(&mut self, id: OfferingId) -> &mut Offering {
        &mut self.all[id.0]
    }
}

fn name_of(machine: Option<&Machine>, labels: &Labels) -> Option<Name> {
    machine.and_then(|machine| machine.offering.clone()).or_else(|| offering_of(labels))
}

fn sample<'a>(facts: &ClusterFacts<'a>, at: usize) -> Sample<'a> {
    let (node_facts, node) = (&facts.nodes[at], facts.nodes[at].node);
    let is_settled = node_facts.youth_ends(facts).is_none_or(|end| end <= facts.input.now)
        && super::health::bad_condition(facts, node_facts).is_none();
    let hardware = Hardware::of(node_facts, facts.cluster, &facts.lookups, is_settled);
    Sample { node, hardware, volume_limits: facts.cluster.volume_limits.get(&node.name).map(|it| &it.by_driver) }
}

fn own_template<'a>(
    facts: &ClusterFacts<'a>,
    at: usize,
    samples: &[usize],
    arch: Option<&'a Name>,
    earlier: Option<&FactsCache>,
) -> Arc<CachedTemplate> {
    let group = &facts.groups[at];
    let pool = &facts.pools[group.pool];
    let known = earlier.map(|earlier| &earlier.groups[at].template);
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
        samples: samples.iter().map(|at| sample(facts, *at)).collect(),
    };
    let resolved = known.filter(|known| known.follows_from(&sources)).cloned();
    resolved.unwrap_or_else(|| Arc::new(CachedTemplate::new(&sources, facts.input.now)))
}

fn catalogue(
    facts: &ClusterFacts<'_>,
    at: usize,
    samples: &[usize],
    identity: &Labels,
    known: Option<&Arc<ResolvedCatalogue>>,
) -> Arc<ResolvedCatalogue> {
    let group = &facts.groups[at];
    let pool = &facts.pools[group.pool];
    let named = |at: &usize| {
        let node_facts = &facts.nodes[*at];
        Some((name_of(node_facts.machine, &node_facts.node.labels)?, sample(facts, *at)))
    };
    let samples: Vec<_> = samples.iter().filter_map(named).collect();
    let provided = group.listing().and_then(|listing| listing.catalogue.clone());
    let is_provided = provided.is_some();
    let catalogue = provided.unwrap_or_else(|| Arc::new(catalogue_of_nodes(&samples)));
    let listed = group.listing().into_iter().flat_map(|it| &it.machines).filter_map(|it| it.offering.as_ref());
    let in_use = listed.chain(samples.iter().map(|(name, _)| name)).cloned().collect();
    let observed = observed_types(group.config, &samples, &catalogue, &pool.timers.observed);
    let sources = CatalogueSources { catalogue, is_provided, observed, in_use };
    let resolved = known.filter(|known| known.sources == sources).cloned();
    resolved.unwrap_or_else(|| Arc::new(ResolvedCatalogue::new(sources, (pool.config, group.config), identity)))
}

/// The observed templates to store for a pool's groups. If none has changed, this returns the same `Arc`, so that the
/// next pass can compare pointers.
pub fn observed_templates(facts: &ClusterFacts<'_>, pool: usize) -> Arc<BTreeMap<Name, Arc<ObservedTemplate>>> {
    let (groups, before) = (facts.pools[pool].groups.clone(), &facts.pools[pool].timers.observed);
    let cached = || facts.groups[groups.clone()].iter().zip(&facts.offerings.cached[groups.clone()]);
    let own = || cached().filter_map(|(group, it)| Some((&group.key.group, it.template.resolved.observed.as_ref()?)));
    let types = || cached().filter_map(|(_, it)| it.catalogue.as_ref()).flat_map(|it| &it.sources.observed);
    if cached().all(|(_, it)| it.template.remembered == it.template.resolved.observed)
        && types().all(|(key, observed)| before.get(key) == Some(observed))
        && own().count() + types().count() == before.len()
    {
        return before.clone();
    }
    Arc::new(own().chain(types()).map(|(name, observed)| (name.clone(), observed.clone())).collect())
}
