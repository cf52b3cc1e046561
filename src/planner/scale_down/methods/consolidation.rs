//! Searches for a set of removals and replacements that saves more than removing nodes one by one does.

use std::cmp::Reverse;

use ebbtide_model::Pod;

use crate::facts::AveragePod;
use crate::memory::{PoolHints, Replacing};
use crate::packing::{self, Start};
use crate::provisioning::{self, Unit, choice};
use crate::scale_down::reschedule::needs_rescheduling;
use crate::scheduling::NodeId;
use crate::simulation::{HintedTarget, PlacementCause, PlacementHints, Simulation, State};

/// What an eviction costs, as a share of what an average pod costs to run.
const EVICTION_SHARE: f64 = 0.25;
/// A node of the next lower priority counts as this many times its price, so that its pods return when they can.
const FALLBACK_FACTOR: f64 = 8.0;
/// One search may remove at most `NEIGHBOURHOOD` nodes, and may also move pods to `BYSTANDERS` other nodes.
const NEIGHBOURHOOD: usize = 64;
const BYSTANDERS: usize = 32;

/// A planned saving may never happen, so replacing stops after this many rounds with no gain, until the pods change.
const MOST_FRUITLESS: u32 = 2;

/// One scale for savings, purchases and evictions.
pub struct Costs {
    /// Indexed by offering, over all pools.
    by_offering: Vec<f64>,
    /// A replacement counts as this many times its price, which is what makes it save `min_saving`.
    markup: f64,
    eviction: f64,
}

impl Costs {
    pub fn new(simulation: &Simulation<'_>, pool: usize) -> Self {
        let facts = simulation.facts;
        let mut priorities: Vec<i32> = facts.offerings.of_pool(pool).iter().map(|it| it.priority).collect();
        priorities.sort_unstable();
        priorities.dedup();
        let rank = |priority: i32| priorities.iter().filter(|other| **other > priority).count().min(3) as i32;
        let by_offering =
            facts.offerings.all().iter().map(|it| it.cost * FALLBACK_FACTOR.powi(rank(it.priority))).collect();
        let markup = 1.0 / (1.0 - facts.pools[pool].config.scale_down.min_saving).max(0.01);
        Self { by_offering, markup, eviction: EVICTION_SHARE * AveragePod::of(facts, pool).price }
    }

    fn of_node(&self, simulation: &Simulation<'_>, node_id: NodeId) -> f64 {
        simulation.simulated(node_id).offering.map_or(0.0, |id| self.by_offering[id.index()])
    }

    pub fn of_removing(&self, simulation: &Simulation<'_>, node_id: NodeId) -> f64 {
        let pods = simulation.node_facts(node_id).map_or(0, |node_facts| node_facts.totals.workloads.pods());
        self.eviction * pods as f64 - self.of_node(simulation, node_id)
    }

    pub fn of_purchases(&self, simulation: &Simulation<'_>) -> f64 {
        let each = simulation
            .facts
            .offerings
            .all()
            .iter()
            .zip(&self.by_offering)
            .map(|(it, cost)| f64::from(simulation.offering_totals.bought[it.id.index()]) * cost);
        each.sum::<f64>() * self.markup
    }

    /// How much more a search result must save to displace the greedy choice, or an earlier choice that saves `stake`.
    pub fn least_gain(&self, stake: f64) -> f64 {
        (2.5 * self.eviction).max(0.01 * stake.abs())
    }
}

/// A small pool is searched whole. In a large pool, the search starts from the result of the greedy sweep.
pub fn is_small<T>(candidates: &[T]) -> bool {
    candidates.len() <= NEIGHBOURHOOD
}

/// The pool as it is now, with the rounds of replacement that have not made it cheaper.
pub fn replacing(simulation: &Simulation<'_>, pool: usize, costs: &Costs, hints: &PoolHints) -> Replacing {
    let workloads = simulation.facts.pools[pool].workloads.clone();
    let mut now = Replacing { workloads, newest_node: None, least_cost: 0.0, fruitless: 0 };
    for (node_id, node_facts) in simulation.nodes_of(pool) {
        now.newest_node = now.newest_node.max(node_facts.node.created);
        now.least_cost += costs.of_node(simulation, node_id);
    }
    let is_no_better =
        |then: &&Replacing| then.workloads == now.workloads && then.least_cost <= now.least_cost * 1.0001;
    if let Some(then) = hints.replacing.as_ref().filter(is_no_better) {
        (now.least_cost, now.fruitless) =
            (then.least_cost, then.fruitless + u32::from(now.newest_node > then.newest_node));
    }
    now
}

/// The nodes to try first, and where their pods should go.
pub fn search<'a>(
    simulation: &mut Simulation<'a>,
    pool: usize,
    candidates: &[NodeId],
    costs: &Costs,
    replacing: &Replacing,
    is_brief: bool,
) -> Option<(Vec<NodeId>, PlacementHints<'a>)> {
    let facts = simulation.facts;
    let bins = neighbourhood(simulation, candidates, costs);
    let mut pods: Vec<Option<&'a Pod>> = Vec::new();
    let mut items: Vec<Unit> = Vec::new();
    for (bin, &(node_id, _)) in bins.iter().enumerate().filter(|(_, (_, price))| price.is_some()) {
        let node_facts = &facts.nodes[node_id.index()];
        for pod in node_facts.pods {
            if needs_rescheduling(simulation, pod) {
                pods.push(Some(pod));
                items.push(Unit::of(simulation.mover_specs.of_pod(pod, node_facts.node), Start::Resident(bin)));
            }
        }
        for placement in simulation.placements_on(node_id) {
            pods.push(placement.cause.pod());
            items.push(Unit::of(placement.spec.clone(), Start::Resident(bin)));
        }
    }
    let may_replace = facts.pools[pool].config.scale_down.replace && replacing.fruitless < MOST_FRUITLESS;
    let offerings = if may_replace { choice::for_consolidation(simulation, pool) } else { Vec::new() };
    let kinds: Vec<_> = offerings.into_iter().map(|id| (id, costs.by_offering[id.index()] * costs.markup)).collect();
    let mut problem = provisioning::pose(simulation, &items, &bins, &kinds);
    problem.move_cost = costs.eviction;
    // Replacements that were packed full would leave the pool above its setpoint.
    let fill = facts.pools[pool].config.setpoint.unwrap_or(1.0);
    problem.kinds.iter_mut().flat_map(|kind| &mut kind.room[..2]).for_each(|room| *room = (*room as f64 * fill) as i64);
    let steps = if is_brief { packing::brief_steps_for(items.len()) } else { packing::steps_for(items.len()) };
    let packing = packing::solve(&problem, steps, facts.input.seed);
    if packing.given_up.is_empty() {
        return None;
    }

    let mut first: Vec<NodeId> = packing.given_up.iter().map(|bin| bins[*bin].0).collect();
    first
        .extend(candidates.iter().filter(|node_id| matches!(simulation.simulated(**node_id).state, State::Leaving(_))));
    let mut hinted = PlacementHints::default();
    for (_, placement) in simulation.placements() {
        if let (PlacementCause::Moving { pod, .. }, Some(node_id)) = (placement.cause, placement.node_id) {
            hinted.add(pod, HintedTarget::Node(node_id));
        }
    }
    let on_bins = packing.added.iter().zip(&bins).map(|(items, (node_id, _))| (items, HintedTarget::Node(*node_id)));
    let on_purchases =
        packing.bought.iter().enumerate().map(|(at, machine)| (&machine.items, HintedTarget::Purchase(at)));
    for (items, target) in on_bins.chain(on_purchases) {
        items.iter().filter_map(|item| pods[*item]).for_each(|pod| hinted.add(pod, target));
    }
    hinted.purchases = packing.bought.iter().map(|machine| kinds[machine.kind].0).collect();
    Some((first, hinted))
}

/// The bins of the search: the candidates that waste the most, each with its cost, and then the other nodes with the
/// most free capacity.
fn neighbourhood(simulation: &Simulation<'_>, candidates: &[NodeId], costs: &Costs) -> Vec<(NodeId, Option<f64>)> {
    let is_open =
        |node_id: &NodeId| simulation.simulated(*node_id).state == State::Open && simulation.is_ready(*node_id);
    let waste = |node_id: NodeId| {
        let (free, all) =
            (simulation.scheduler[node_id].free().score(), simulation.scheduler[node_id].node.allocatable.score());
        let own_price = simulation.offering(node_id).map_or(0.0, |it| it.cost);
        (costs.of_node(simulation, node_id) - own_price * (1.0 - free / all.max(1e-9))).max(0.0)
    };
    let mut closable: Vec<NodeId> = candidates.iter().copied().filter(is_open).collect();
    closable.sort_by_cached_key(|node_id| Reverse(waste(*node_id).to_bits()));
    closable.truncate(NEIGHBOURHOOD);
    closable.sort_unstable();
    let is_bystander = |node_id: &NodeId| is_open(node_id) && closable.binary_search(node_id).is_err();
    let mut others: Vec<NodeId> = simulation.scheduler.ids().filter(is_bystander).collect();
    others.sort_by_cached_key(|node_id| Reverse(simulation.scheduler[*node_id].free().score().max(0.0).to_bits()));
    let others = others.into_iter().take(BYSTANDERS).map(|node_id| (node_id, None));
    closable.iter().map(|node_id| (*node_id, Some(costs.of_node(simulation, *node_id)))).chain(others).collect()
}
