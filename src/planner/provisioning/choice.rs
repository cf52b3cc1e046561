//! Chooses among the offerings. Every purchase is chosen by a function of this module, and made by [`buy`].

use std::cmp::Ordering;

use ebbtide_model::{PodSpec, Resources, SharedSpec};

use super::limits::{LimitExceeded, may_buy};
use crate::AddReason;
use crate::facts::{ClusterFacts, NodeFacts, Offering, OfferingId};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementId, Simulation, State};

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
    let mut ranked: Vec<_> = offerings.filter(|it| it.tier() == like.tier() && cost(it).is_some()).collect();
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
/// zone. At the spot limit, any offering that fits the pods will do.
pub(super) fn for_packed(
    simulation: &mut Simulation<'_>,
    packed_for: OfferingId,
    ids: &[PlacementId],
) -> Option<OfferingId> {
    let (offerings, original) = (&simulation.facts.offerings, &simulation.facts.offerings[packed_for]);
    let mut specs: Vec<SharedSpec> = ids.iter().map(|id| simulation.placement(*id).spec.clone()).collect();
    let mut load = Resources::default();
    specs.iter().for_each(|spec| load += &spec.requests);
    specs.dedup_by_key(|spec| spec.id());
    let needs_on_demand = matches!(may_buy(simulation, packed_for), Err(LimitExceeded::SpotShare(_)));
    let is_as_good = |it: &&Offering| {
        load.fits_in(&it.room) && (needs_on_demand || it.tier() == original.tier() && it.cost <= original.cost)
    };
    let mut ranked: Vec<&Offering> = offerings.of_pool(original.pool).iter().filter(is_as_good).collect();
    ranked.sort_by(|a, b| preference(simulation, a, b, |it| it.cost));
    ranked.into_iter().map(|it| it.id).find(|&id| {
        may_buy(simulation, id).is_ok() && (id == packed_for || specs.iter().all(|it| simulation.fits_new_node(it, id)))
    })
}

/// For one pod that up to `sharers` like it may share a machine with: the offering that costs the least for each.
pub(super) fn for_pod(
    simulation: &mut Simulation<'_>,
    tier: &[OfferingId],
    spec: &SharedSpec,
    sharers: usize,
) -> Option<OfferingId> {
    let offerings = &simulation.facts.offerings;
    let allowed = tier.iter().filter(|id| may_buy(simulation, **id).is_ok());
    let mut ranked: Vec<&Offering> = allowed.map(|id| &offerings[*id]).collect();
    ranked.sort_by(|a, b| preference(simulation, a, b, |it| it.cost / copies(spec, &it.room, sharers)));
    ranked.into_iter().map(|it| it.id).find(|id| simulation.fits_new_node(spec, *id))
}

/// How many copies of the pod fit in `room`, from 1 to `most`.
fn copies(spec: &PodSpec, room: &Resources, most: usize) -> f64 {
    let held = spec.requests.iter().map(|(name, amount)| room.get(name) / amount).min();
    held.unwrap_or(1).clamp(1, most as i64) as f64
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
        fitness(it.id).is_some()
            && (old.offering == Some(it.id) || pods.iter().all(|spec| simulation.fits_new_node(spec, it.id)))
    });
    let rank = |it: &Offering| {
        let is_too_small = !old.totals.workloads.fits_in(&it.room);
        let is_elsewhere = it.zone().zip(old.node.zone()).is_some_and(|(new, old)| new != old);
        (fitness(it.id), is_elsewhere, it.is_likely_to_fail, old.offering != Some(it.id), is_too_small, it.tier())
    };
    ranked.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.cost.total_cmp(&b.cost)));
    ranked.into_iter().map(|it| it.id).collect()
}

/// The offerings among which the bin packer may look for cheaper nodes. A saving is not worth a doubtful order.
pub fn for_consolidation(simulation: &Simulation<'_>, pool: usize) -> Vec<OfferingId> {
    let offerings = simulation.facts.offerings.of_pool(pool).iter();
    offerings.filter(|it| !it.is_likely_to_fail && may_buy(simulation, it.id).is_ok()).map(|it| it.id).collect()
}

/// Orders two offerings: by tier, by `cost`, by the cost of one machine, and then by fewer nodes in the zone and in the
/// group.
fn preference(simulation: &Simulation<'_>, a: &Offering, b: &Offering, cost: impl Fn(&Offering) -> f64) -> Ordering {
    let staying = |offering: &Offering| simulation.group_totals[offering.group].staying;
    let crowd = |offering: &Offering| {
        let in_zone =
            simulation.facts.offerings.of_pool(offering.pool).iter().filter(|it| it.zone() == offering.zone());
        (in_zone.map(staying).sum::<u32>(), staying(offering))
    };
    (a.tier().cmp(&b.tier()))
        .then_with(|| cost(a).total_cmp(&cost(b)))
        .then_with(|| a.cost.total_cmp(&b.cost))
        .then_with(|| crowd(a).cmp(&crowd(b)))
}
