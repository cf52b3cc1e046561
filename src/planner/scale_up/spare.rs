//! Adds the capacity that no pending pod asks for: headroom, `min_nodes` and the setpoint.

use ebbtide_model::config::Headroom;
use ebbtide_model::{PODS, PodSpec, Selector, SharedSpec, Toleration};

use crate::decisions::NodeDecisions;
use crate::provisioning::{PurchaseRequest, first_fit_all, preference, purchase};
use crate::scheduling::admits;
use crate::simulation::{PlacementCause, Reach, Simulation, State};
use crate::size_bounds::SizeBounds;
use crate::{AddReason, ReclaimReason};

/// An upper bound on the pods of one node, which caps the number of headroom pods that are simulated.
const MOST_PODS_A_NODE: u32 = 1000;

pub fn keep_spare(simulation: &mut Simulation<'_>, bounds: &SizeBounds, decisions: &mut NodeDecisions) {
    let (facts, pool) = (simulation.facts, bounds.pool);
    keep_headroom(simulation, pool, decisions);

    for group in facts.pools[pool].groups.clone() {
        let least = facts.groups[group].listing().map_or(0, |listing| listing.min);
        let only_this = |other: usize| (other == group).then_some(0.0);
        while simulation.group_totals[group].staying < least
            && supply(simulation, pool, AddReason::MinNodes, only_this, decisions)
        {}
    }
    let cheapest = |group: usize| Some(facts.groups[group].cost);
    while simulation.pool_totals[pool].staying_weight < bounds.min_nodes
        && supply(simulation, pool, AddReason::MinNodes, cheapest, decisions)
    {}

    let useful = if bounds.may_grow { groups_for_its_pods(simulation, pool) } else { Vec::new() };
    while let Some((resource, load)) = bounds.load(simulation).filter(|(_, load)| bounds.may_grow && *load > 1.0) {
        // Capacity beyond what is missing is worth nothing, or a large machine would be bought for a small gap.
        let missing = (load - 1.0) * bounds.setpoint.unwrap_or(1.0) * bounds.capacity(simulation, &resource);
        // A node whose own daemons use more than the setpoint would never bring the pool down to it.
        let cost_a_unit = |group: usize| {
            let group = useful.contains(&group).then(|| &facts.groups[group])?;
            let all = group.template()?.allocatable.get(&resource);
            let (used, capacity) = bounds.usage.daemons.split(all, all - group.room.get(&resource));
            let gained = capacity * bounds.setpoint? - used;
            (gained > 0.0).then(|| group.cost / gained.min(missing))
        };
        if !supply(simulation, pool, AddReason::Setpoint, cost_a_unit, decisions) {
            break;
        }
    }
}

/// The groups whose nodes would admit one of the pool's pods, or all of them if none would.
fn groups_for_its_pods(simulation: &Simulation<'_>, pool: usize) -> Vec<usize> {
    let (facts, groups) = (simulation.facts, simulation.facts.pools[pool].groups.clone());
    let admits_one = |group: &usize| {
        let node = facts.groups[*group].template_node();
        let mut pods = simulation.nodes_of(pool).filter_map(|(_, node_facts)| node_facts.largest);
        node.is_some_and(|node| pods.any(|pod| admits(&pod.spec, node).is_ok()))
    };
    let useful: Vec<usize> = groups.clone().filter(admits_one).collect();
    if useful.is_empty() { groups.collect() } else { useful }
}

/// Adds one node from the groups that have a `cost`, by cancelling a drain or else by buying. False if neither is
/// possible.
fn supply(
    simulation: &mut Simulation<'_>,
    pool: usize,
    reason: AddReason,
    cost: impl Fn(usize) -> Option<f64>,
    decisions: &mut NodeDecisions,
) -> bool {
    let will_do = |node_id: &_| simulation.simulated(*node_id).group.and_then(&cost).is_some();
    if let Some(node_id) = simulation.reclaimable(pool).into_iter().find(will_do) {
        simulation.keep_after_all(node_id, State::Open);
        decisions.reclaim(node_id, ReclaimReason::Needed, format!("the pool needs it for its {reason}"));
        return true;
    }
    let groups = simulation.facts.pools[pool].groups.clone();
    let usable = groups.filter(|group| cost(*group).is_some() && simulation.may_buy(*group).is_ok());
    let best = usable.min_by(|a, b| preference(simulation, *a, *b, |group| cost(group).unwrap_or(f64::MAX)));
    best.and_then(|group| simulation.buy(group, reason)).is_some()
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
            decisions.reclaim(node_id, ReclaimReason::Needed, "the pool needs it for its headroom");
        }
    }
    purchase(simulation, PurchaseRequest { pool, reason: AddReason::Headroom, only_full: false }, &without_node);
}

/// An imaginary pod for one `headroom` entry. The pod selects only the pool's nodes, and tolerates its groups' taints.
fn stand_in(simulation: &Simulation<'_>, pool: usize, shape: &Headroom) -> SharedSpec {
    let pool_facts = &simulation.facts.pools[pool];
    let mut node_selector = pool_facts.config.selector();
    node_selector.requirements.extend(Selector::from_labels(&shape.node_selector).requirements);
    let templates = simulation.facts.groups[pool_facts.groups.clone()].iter().filter_map(|group| group.template());
    let taints = templates.flat_map(|template| &template.taints);
    let tolerations =
        taints.map(|taint| Toleration { key: Some(taint.key.clone()), ..Toleration::default() }).collect();
    let mut requests = shape.requests.clone();
    requests.set(PODS, 1);
    PodSpec { requests, node_selector, tolerations, ..PodSpec::default() }.into()
}
