//! Adds the capacity that no pending pod asks for: headroom, `min_nodes` and the setpoint.

use ebbtide_model::config::Headroom;
use ebbtide_model::{PODS, PodSpec, Selector, SharedSpec, Toleration};

use crate::decisions::NodeDecisions;
use crate::facts::{Offering, OfferingId};
use crate::provisioning::{self, Buying, Request, Terms, choice, first_fit_all};
use crate::scheduling::admits;
use crate::simulation::{PlacementCause, PlacementId, Reach, Simulation, State};
use crate::size_bounds::SizeBounds;
use crate::{AddReason, ReclaimReason};

/// An upper bound on the pods of one node, which caps the number of headroom pods that are simulated.
const MOST_PODS_A_NODE: u32 = 1000;

pub fn keep_spare(simulation: &mut Simulation<'_>, bounds: &SizeBounds, decisions: &mut NodeDecisions) {
    let (facts, pool) = (simulation.facts, bounds.pool);
    keep_headroom(simulation, pool, decisions);

    for group in facts.pools[pool].groups.clone() {
        let least = facts.groups[group].listing().map_or(0, |listing| listing.min);
        let only_this = |offering: &Offering| (offering.group == group).then_some(0.0);
        while simulation.group_totals[group].staying < least
            && supply(simulation, pool, AddReason::MinNodes, only_this, decisions)
        {}
    }
    let cheapest = |offering: &Offering| Some(offering.cost);
    while simulation.pool_totals[pool].staying_weight < bounds.min_nodes
        && supply(simulation, pool, AddReason::MinNodes, cheapest, decisions)
    {}

    let useful = if bounds.may_grow { offerings_for_its_pods(simulation, pool) } else { Vec::new() };
    while let Some((resource, load)) = bounds.load(simulation).filter(|(_, load)| bounds.may_grow && *load > 1.0) {
        // Capacity beyond what is missing is worth nothing, or a large machine would be bought for a small gap.
        let missing = (load - 1.0) * bounds.setpoint.unwrap_or(1.0) * bounds.capacity(simulation, &resource);
        // A node whose own daemons use more than the setpoint would never bring the pool down to it.
        let cost_a_unit = |offering: &Offering| {
            let all = offering.template().filter(|_| useful.contains(&offering.id))?.allocatable.get(&resource);
            let (used, capacity) = bounds.usage.daemons.split(all, all - offering.room.get(&resource));
            let gained = capacity * bounds.setpoint? - used;
            (gained > 0.0).then(|| offering.cost / gained.min(missing))
        };
        if !supply(simulation, pool, AddReason::Setpoint, cost_a_unit, decisions) {
            break;
        }
    }
}

/// The offerings whose nodes would admit one of the pool's pods, or all of them if none would.
fn offerings_for_its_pods(simulation: &Simulation<'_>, pool: usize) -> Vec<OfferingId> {
    let offerings = simulation.facts.offerings.of_pool(pool).iter();
    let admits_one = |offering: &&Offering| {
        let mut pods = simulation.nodes_of(pool).filter_map(|(_, node_facts)| node_facts.largest);
        offering.template_node().is_some_and(|node| pods.any(|pod| admits(&pod.spec, node).is_ok()))
    };
    let useful: Vec<OfferingId> = offerings.clone().filter(admits_one).map(|it| it.id).collect();
    if useful.is_empty() { offerings.map(|it| it.id).collect() } else { useful }
}

/// Adds one node from the offerings that have a `cost`, by cancelling a drain or else by buying. False if neither is
/// possible.
fn supply(
    simulation: &mut Simulation<'_>,
    pool: usize,
    reason: AddReason,
    cost: impl Fn(&Offering) -> Option<f64>,
    decisions: &mut NodeDecisions,
) -> bool {
    let will_do = |node_id: &_| simulation.offering(*node_id).and_then(&cost).is_some();
    if let Some(node_id) = simulation.reclaimable(pool).into_iter().find(will_do) {
        simulation.keep_after_all(node_id, State::Open);
        decisions.reclaim(node_id, ReclaimReason::Needed, format!("the pool needs it for its {reason}"));
        return true;
    }
    choice::for_capacity(simulation, pool, cost)
        .and_then(|offering| choice::buy(simulation, offering, reason))
        .is_some()
}

fn keep_headroom(simulation: &mut Simulation<'_>, pool: usize, decisions: &mut NodeDecisions) {
    let config = simulation.facts.pools[pool].config;
    let mut shapes: Vec<&Headroom> = config.headroom.iter().collect();
    shapes.sort_by(|a, b| b.requests.score().total_cmp(&a.requests.score()));
    let mut without_node = Vec::new();
    for shape in shapes {
        let spec = stand_in(simulation, pool, shape);
        let count = shape.count.min(config.max_nodes.saturating_mul(MOST_PODS_A_NODE));
        without_node.extend((0..count).map(|_| simulation.add_placement(spec.clone(), PlacementCause::Headroom)));
    }
    hold(simulation, pool, without_node, AddReason::Headroom, decisions);
}

/// Finds room for imaginary pods: on free capacity, by cancelling drains, and then by buying.
pub(super) fn hold(
    simulation: &mut Simulation<'_>,
    pool: usize,
    mut without_node: Vec<PlacementId>,
    reason: AddReason,
    decisions: &mut NodeDecisions,
) {
    first_fit_all(simulation, &mut without_node, Reach::ReadyOrComing(pool));
    if without_node.is_empty() {
        return;
    }
    for node_id in simulation.reclaimable(pool) {
        let (checkpoint, mut left) = (simulation.checkpoint(), without_node.clone());
        simulation.keep_after_all(node_id, State::Open);
        first_fit_all(simulation, &mut left, Reach::ReadyOrComing(pool));
        if left.len() == without_node.len() {
            simulation.rollback(checkpoint);
        } else {
            without_node = left;
            decisions.reclaim(node_id, ReclaimReason::Needed, format!("the pool needs it for its {reason}"));
        }
    }
    let terms = Terms { pool, reach: None, buying: Some(Buying::anything(reason)) };
    provisioning::place(simulation, &Request::each(&without_node), terms, |_, _| {});
}

/// An imaginary pod for one `headroom` entry. The pod selects only the pool's nodes, and tolerates its groups' taints.
fn stand_in(simulation: &Simulation<'_>, pool: usize, shape: &Headroom) -> SharedSpec {
    let pool_facts = &simulation.facts.pools[pool];
    let mut node_selector = pool_facts.config.selector();
    node_selector.requirements.extend(Selector::from_labels(&shape.node_selector).requirements);
    let templates = simulation.facts.offerings.of_pool(pool).iter().filter_map(Offering::template);
    let taints = templates.flat_map(|template| &template.taints);
    let tolerations =
        taints.map(|taint| Toleration { key: Some(taint.key.clone()), ..Toleration::default() }).collect();
    let mut requests = shape.requests.clone();
    requests.set(PODS, 1);
    simulation.facts.lookups.to_schedule(&PodSpec { requests, node_selector, tolerations, ..PodSpec::default() }.into())
}
