//! Chooses among the offerings. Every purchase is chosen by a function of this module, and made by [`buy`].

use std::cmp::Ordering;

use ebbtide_model::{Resources, SharedSpec};

use super::dimensions::Dimensions;
use super::limits::{LimitExceeded, may_buy};
use crate::AddReason;
use crate::facts::{ClusterFacts, NodeFacts, Offering, OfferingId, Supply};
use crate::scheduling::{NodeId, admits};
use crate::simulation::{PlacementId, Simulation, State};

/// The most offerings that a spot order names beside the planned one.
const MOST_ALTERNATIVES: usize = 15;

/// Plans one new machine. `None` if a limit or a brake forbids that.
pub fn buy(simulation: &mut Simulation<'_>, offering: OfferingId, reason: AddReason) -> Option<NodeId> {
    may_buy(simulation, offering).ok().and_then(|()| simulation.add_purchase(offering, reason))
}

/// Buys one machine in place of some that this plan was to buy. `None`, with nothing changed, unless it fits all their
/// pods.
pub(super) fn exchange(
    simulation: &mut Simulation<'_>,
    reason: AddReason,
    planned: &[NodeId],
    offering: OfferingId,
) -> Option<NodeId> {
    let checkpoint = simulation.checkpoint();
    let ids: Vec<_> = planned.iter().flat_map(|node_id| simulation.simulated(*node_id).placements.clone()).collect();
    ids.iter().for_each(|id| simulation.assign(*id, None));
    planned.iter().for_each(|node_id| simulation.set_state(*node_id, State::Absent));
    let bought = buy(simulation, offering, reason).filter(|new| ids.iter().all(|id| simulation.try_assign(*id, *new)));
    // A pod on another node may have fitted only because of the zone that these pods were to be in.
    let is_moved = |new: NodeId| planned.iter().any(|old| simulation.zone(*old) != simulation.zone(new));
    let is_moved = bought.is_some_and(is_moved);
    let bought = bought.filter(|_| !is_moved || simulation.do_inter_pod_constraints_hold());
    if bought.is_none() {
        simulation.rollback(checkpoint);
    }
    bought
}

/// The offerings of this tier to which `cost` gives a cost, best first.
pub(super) fn ranked(
    simulation: &Simulation<'_>,
    like: &Offering,
    cost: impl Fn(&Offering) -> Option<f64>,
) -> Vec<OfferingId> {
    let offerings = simulation.facts.offerings.of_pool(like.pool).iter();
    let mut ranked: Vec<_> =
        offerings.filter(|it| it.supply == Supply::OnOffer && it.tier() == like.tier() && cost(it).is_some()).collect();
    ranked.sort_by(|a, b| preference(simulation, a, b, |it| cost(it).unwrap_or(f64::MAX)));
    ranked.into_iter().map(|it| it.id).collect()
}

/// The pool's offerings, in the tiers in which they are tried.
pub(super) fn tiers(facts: &ClusterFacts<'_>, pool: usize) -> Vec<Vec<OfferingId>> {
    let mut offerings: Vec<&Offering> = facts.offerings.of_pool(pool).iter().collect();
    offerings.sort_by_key(|it| it.tier());
    offerings.chunk_by(|a, b| a.tier() == b.tier()).map(|tier| tier.iter().map(|it| it.id).collect()).collect()
}

/// For pods that the bin packer put on a machine of `packed_for`: that offering, or an equally good one in an emptier
/// zone. At the spot limit, any offering that fits the pods will do. With `is_pinned`, the zone stays.
pub(super) fn for_packed(
    simulation: &mut Simulation<'_>,
    packed_for: OfferingId,
    ids: &[PlacementId],
    is_pinned: bool,
) -> Option<OfferingId> {
    // Left to a later round, pinned pods would join a machine that is bought already, and lose their spread.
    let is_used_up = is_pinned && matches!(may_buy(simulation, packed_for), Err(LimitExceeded::CommitmentUsed(_)));
    let packed_for = if is_used_up { simulation.facts.offerings[packed_for].original() } else { packed_for };
    if is_pinned && may_buy(simulation, packed_for).is_ok() {
        return Some(packed_for);
    }
    let (offerings, original) = (&simulation.facts.offerings, &simulation.facts.offerings[packed_for]);
    let mut specs: Vec<SharedSpec> = ids.iter().map(|id| simulation.placement(*id).spec.clone()).collect();
    let mut load = Resources::default();
    specs.iter().for_each(|spec| load += &spec.requests);
    let all = specs.clone();
    specs.dedup_by_key(|spec| spec.id());
    let needs_on_demand = matches!(may_buy(simulation, packed_for), Err(LimitExceeded::SpotShare(_)));
    let is_as_good = |it: &&Offering| {
        (needs_on_demand || it.cost <= original.cost && it.tier() == original.tier())
            && (!is_pinned || it.zone_number == original.zone_number)
            && load.fits_in(&it.room)
    };
    let mut ranked: Vec<&Offering> = offerings.of_pool(original.pool).iter().filter(is_as_good).collect();
    ranked.sort_by(|a, b| preference(simulation, a, b, |it| it.cost));
    ranked.into_iter().map(|it| it.id).find(|&id| {
        may_buy(simulation, id).is_ok()
            && (id == packed_for
                || specs.iter().all(|it| takes(simulation, id, it, is_pinned))
                    && has_hardware_for(simulation, id, &all))
    })
}

/// Whether a new node has the devices and the disks for all these pods together, as far as the bin packer can tell.
fn has_hardware_for(simulation: &mut Simulation<'_>, offering: OfferingId, specs: &[SharedSpec]) -> bool {
    if specs.iter().all(|spec| spec.device_claims.is_empty() && spec.claims.is_empty()) {
        return true;
    }
    let Some(node_id) = simulation.template_node(offering) else { return false };
    let dimensions = Dimensions::of(&mut simulation.scheduler, specs.iter());
    let room = dimensions.room(&simulation.scheduler, node_id, &simulation.facts.offerings[offering].room);
    dimensions.size(&mut simulation.scheduler, specs).into_iter().zip(room).all(|(size, room)| size <= room)
}

/// The rules of a pinned pod's zone hold only once the pods before it are placed.
fn takes(simulation: &mut Simulation<'_>, offering: OfferingId, spec: &SharedSpec, is_pinned: bool) -> bool {
    if !is_pinned {
        return simulation.fits_new_node(spec, offering);
    }
    let prefiltered = simulation.scheduler.pre_filter(spec);
    simulation.template_node(offering).is_some_and(|node_id| simulation.scheduler.suits(&prefiltered, node_id))
}

/// The spot offerings that a provider may launch in place of `planned`, cheapest first: more types are less likely to be
/// sold out or taken back together. Each holds the pods of any of `machines`, and exceeds no limit that `planned` meets.
pub fn spot_alternatives<'a>(
    simulation: &Simulation<'a>,
    planned: &Offering,
    reason: AddReason,
    machines: &[NodeId],
) -> Vec<&'a Offering> {
    let (facts, pool) = (simulation.facts, simulation.facts.pools[planned.pool].config);
    let Some(own) = planned.template().filter(|_| planned.is_spot && planned.name.is_some()) else { return Vec::new() };
    let (mut needed, mut specs) = (Resources::default(), Vec::new());
    for node_id in machines {
        needed.raise_to(&planned.room.less(simulation.scheduler[*node_id].free()));
        specs.extend(simulation.placements_on(*node_id).map(|placement| &placement.spec));
    }
    specs.dedup_by_key(|spec| spec.id());
    let needed =
        if reason == AddReason::PendingPods || reason == AddReason::Replacement { &needed } else { &planned.room };
    // Any dearer machine would be worth replacing as soon as it came.
    let may_cost_more = reason != AddReason::Replacement && facts.input.config.limits.max_price.is_none();
    let most = planned.cost / if may_cost_more { (1.0 - pool.scale_down.min_saving).max(0.5) } else { 1.0 };
    let will_do = |it: &&Offering| {
        let Some((template, node)) = it.template().zip(it.template_node()) else { return false };
        let mut limited = pool.max_resources.keys().chain(facts.input.config.limits.max_resources.keys());
        needed.fits_in(&it.room)
            && it.daemons.iter().all(|daemon| planned.daemons.iter().any(|own| own.id() == daemon.id()))
            && template.labels.architecture() == own.labels.architecture()
            && template.volume_limits.iter().all(|(driver, limit)| own.volume_limits.get(driver) <= Some(limit))
            && (it.devices() == planned.devices() && template.allocatable.gpus() >= own.allocatable.gpus()
                || specs.iter().all(|spec| spec.device_claims.is_empty()))
            && own.storage.iter().all(|(class, bytes)| template.storage.get(class) >= Some(bytes))
            && limited.all(|name| template.allocatable.get(name) <= own.allocatable.get(name))
            && specs.iter().all(|spec| admits(spec, node).is_ok())
    };
    let is_alike = |it: &&Offering| {
        (it.is_spot, it.supply, it.zone_number, it.tier())
            == (true, Supply::OnOffer, planned.zone_number, planned.tier())
    };
    let others = facts.offerings.of_group(planned.group).iter().filter(|it| it.id != planned.id && it.cost <= most);
    let mut alternatives: Vec<&Offering> = others.filter(is_alike).filter(will_do).collect();
    alternatives.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    alternatives.truncate(MOST_ALTERNATIVES);
    alternatives
}

/// The offerings in a planned node's zone that cost less than it and have the resources for its pods, cheapest first.
pub(super) fn cheaper_than(simulation: &Simulation<'_>, tier: &[OfferingId], node_id: NodeId) -> Vec<OfferingId> {
    let mut load = Resources::default();
    simulation.placements_on(node_id).for_each(|placement| load += &placement.spec.requests);
    let (offerings, cost) = (&simulation.facts.offerings, simulation.offering(node_id).map_or(0.0, |it| it.cost));
    let will_do = |it: &Offering| it.cost < cost && load.fits_in(&it.room) && it.zone() == simulation.zone(node_id);
    let mut cheaper: Vec<OfferingId> = tier.iter().copied().filter(|id| will_do(&offerings[*id])).collect();
    cheaper.sort_by(|a, b| offerings[*a].cost.total_cmp(&offerings[*b].cost));
    cheaper
}

/// For capacity that no pod asks for: the best of the offerings to which `cost` gives a cost.
pub fn for_capacity(
    simulation: &Simulation<'_>,
    pool: usize,
    cost: impl Fn(&Offering) -> Option<f64>,
) -> Option<OfferingId> {
    let offerings = simulation.facts.offerings.of_pool(pool).iter();
    let usable = offerings.filter(|it| cost(it).is_some() && may_buy(simulation, it.id).is_ok());
    usable.min_by(|a, b| preference(simulation, a, b, |it| cost(it).unwrap_or(f64::MAX))).map(|it| it.id)
}

/// The offerings that could replace a node, best first: its own, and any whose new node fits each of `pods`. `fitness`
/// rules an offering out or ranks it. Among equally fit offerings, those in the node's zone come first.
pub fn for_replacement<F: Ord>(
    simulation: &mut Simulation<'_>,
    (pool, old): (usize, &NodeFacts<'_>),
    pods: &[SharedSpec],
    fitness: impl Fn(OfferingId) -> Option<F>,
) -> Vec<OfferingId> {
    let mut ranked: Vec<&Offering> = simulation.facts.offerings.of_pool(pool).iter().collect();
    ranked.retain(|it| {
        it.supply != Supply::Withheld
            && fitness(it.id).is_some()
            && (old.offering == Some(it.id) || pods.iter().all(|spec| simulation.fits_new_node(spec, it.id)))
    });
    let rank = |it: &Offering| {
        let is_too_small = !old.totals.workloads.fits_in(&it.room);
        let is_elsewhere = it.zone().zip(old.node.zone()).is_some_and(|(new, old)| new != old);
        let is_another = old.offering.map(|own| simulation.facts.offerings[own].original()) != Some(it.original());
        (fitness(it.id), is_elsewhere, it.is_likely_to_fail, is_another, is_too_small, it.tier())
    };
    ranked.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.cost.total_cmp(&b.cost)));
    ranked.into_iter().map(|it| it.id).collect()
}

/// The offerings among which the bin packer may look for cheaper nodes. A saving is not worth a doubtful order.
pub fn for_consolidation(simulation: &Simulation<'_>, pool: usize) -> Vec<OfferingId> {
    let offerings = simulation.facts.offerings.of_pool(pool).iter();
    offerings.filter(|it| !it.is_likely_to_fail && may_buy(simulation, it.id).is_ok()).map(|it| it.id).collect()
}

/// Orders two offerings: by tier, by `cost`, by the cost of one machine, and then by fewer nodes in the zone and of the
/// offering.
fn preference(simulation: &Simulation<'_>, a: &Offering, b: &Offering, cost: impl Fn(&Offering) -> f64) -> Ordering {
    let totals = &simulation.offering_totals;
    let crowd = |it: &Offering| (totals.staying_in_zone[it.zone_number], totals.staying[it.id.index()]);
    (a.tier().cmp(&b.tier()))
        .then_with(|| cost(a).total_cmp(&cost(b)))
        .then_with(|| a.cost.total_cmp(&b.cost))
        .then_with(|| crowd(a).cmp(&crowd(b)))
}
