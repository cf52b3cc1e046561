//! Scale-up: finds or buys nodes for pending pods, and keeps the spare capacity that a pool is configured to have.

mod buffers;
mod demand;
mod diagnosis;
mod gangs;
mod requests;
mod spare;
mod stand_ins;
mod status;

use ebbtide_model::keys;

use super::decisions::NodeDecisions;
use super::facts::{NodePhase, Offering};
use super::provisioning::{self, Buying, Request, Terms, backoff, first_fit_all};
use super::scheduling::NodeId;
use super::simulation::{HintedTarget, PlacementHints, PlacementId, Reach, Simulation, State};
use super::trend::Trend;
use super::{AddReason, ReclaimReason, UnplacedReason};

pub use buffers::keep_buffers;
pub use demand::Demand;
pub use requests::Requests;
pub use spare::keep_spare;

/// Places demand, gangs first and then by score: on free capacity, on machines that are starting, on nodes that we were draining
/// to save money, and only then on new machines.
pub fn place_demand<'a>(
    simulation: &mut Simulation<'a>,
    demand: &mut Demand<'a>,
    hinted: &PlacementHints<'a>,
    trends: &[Trend],
    decisions: &mut NodeDecisions,
) {
    honour_earlier_targets(simulation, demand, hinted);
    gangs::place_gangs(simulation, demand, hinted);
    let mut without_node = demand.without_node(simulation);
    first_fit_all(simulation, &mut without_node, Reach::Any);

    let pools = simulation.facts.pool_order();
    for &pool in &pools {
        let due = demand.due_in(simulation, pool);
        reclaim_for(simulation, pool, due, decisions);
    }
    buy(simulation, demand, &pools, trends);
    // Pods that no pool buys for may still run on what was bought for others.
    let mut without_node = demand.without_node(simulation);
    first_fit_all(simulation, &mut without_node, Reach::Any);

    // A node with the `finishing` taint may wait days for its Jobs, so it is reopened for pods that nothing can be
    // bought for.
    without_node.retain(|id| !demand.delays.contains_key(id));
    let nodes = simulation.scheduler.ids().zip(&simulation.facts.nodes).take_while(|_| !without_node.is_empty());
    let closed =
        nodes.filter(|(_, it)| it.phase == NodePhase::Ready && it.is_closed_to_finish() && !it.is_interrupted());
    reopen_for(simulation, closed.map(|(node_id, _)| node_id).collect(), &without_node);
    for id in without_node {
        let pod = simulation.placement(id).cause.pod().filter(|_| simulation.placement(id).node_id.is_none());
        if let Some((pool, detail)) = pod.and_then(|pod| backoff::why_refused(simulation, pod)) {
            demand.delay(id, pool, UnplacedReason::PurchasesDidNotHelp, detail);
        }
    }
}

/// What is paid for comes first, whatever the priority of its pool or group. But small prepaid machines may use up a
/// limit within which larger ones would hold more pods, and then pods go before savings.
fn buy<'a>(simulation: &mut Simulation<'a>, demand: &mut Demand<'a>, pools: &[usize], trends: &[Trend]) {
    let offerings = &simulation.facts.offerings;
    let has_prepaid = |pool: &usize| offerings.of_pool(*pool).iter().any(Offering::is_prepaid);
    let prepaid: Vec<usize> = pools.iter().copied().filter(has_prepaid).collect();
    let (start, delays) = (simulation.checkpoint(), demand.delays.clone());
    let mut left_over = |first: &[usize]| {
        simulation.rollback(start);
        demand.delays.clone_from(&delays);
        first.iter().for_each(|pool| buy_for(simulation, demand, *pool, true));
        for &pool in pools {
            buy_for(simulation, demand, pool, false);
            provisioning::size_for_growth(simulation, pool, &trends[pool].growth);
            provisioning::spread_out(simulation, pool);
        }
        demand.without_node(simulation).iter().filter(|id| !demand.delays.contains_key(id)).count()
    };
    let left = left_over(&prepaid);
    if left > 0 && !prepaid.is_empty() && left_over(&[]) >= left {
        left_over(&prepaid);
    }
}

fn buy_for<'a>(simulation: &mut Simulation<'a>, demand: &mut Demand<'a>, pool: usize, only_prepaid: bool) {
    let mut due = demand.due_in(simulation, pool);
    // A commitment may be in one zone, and a pod that spreads must be planned with every zone in view.
    let spreads =
        |id: &PlacementId| simulation.placement(*id).spec.spread.iter().any(|it| it.topology_key == keys::ZONE);
    due.retain(|id| !only_prepaid || !spreads(id));
    let only_full = !due.is_empty() && demand.is_arriving(simulation, pool);
    let buying = Some(Buying { only_full, only_prepaid, ..Buying::anything(AddReason::PendingPods) });
    for id in provisioning::place(simulation, &Request::each(&due), Terms { pool, reach: None, buying }, |_, _| {}) {
        demand.delay(id, pool, UnplacedReason::Waiting, "more pods are arriving, and may share its machine".into());
    }
}

fn honour_earlier_targets<'a>(simulation: &mut Simulation<'a>, demand: &Demand<'a>, hinted: &PlacementHints<'a>) {
    for &(id, pod) in &demand.pods {
        if let Some(at) = pod.nomination().and_then(|nomination| simulation.facts.node_named(&nomination.node)) {
            simulation.try_assign(id, NodeId::at(at));
        }
    }
    for &(id, pod) in &demand.pods {
        if let (None, Some(HintedTarget::Node(node_id))) = (simulation.placement(id).node_id, hinted.of(pod)) {
            simulation.try_assign(id, node_id);
        }
    }
}

fn reclaim_for(
    simulation: &mut Simulation<'_>,
    pool: usize,
    without_node: Vec<PlacementId>,
    decisions: &mut NodeDecisions,
) {
    let draining = if without_node.is_empty() { Vec::new() } else { simulation.reclaimable(pool) };
    for node_id in reopen_for(simulation, draining, &without_node) {
        let detail = format!("{} would run on it", pods(simulation.simulated(node_id).placements.len()));
        decisions.reclaim(node_id, ReclaimReason::PendingPods, detail);
    }
}

/// Opens `closed` nodes one by one, as the unplaced pods need them, and returns the nodes that were opened.
fn reopen_for(simulation: &mut Simulation<'_>, mut closed: Vec<NodeId>, without_node: &[PlacementId]) -> Vec<NodeId> {
    let mut opened: Vec<NodeId> = Vec::new();
    for &id in without_node {
        if opened.iter().any(|node_id| simulation.try_assign(id, *node_id)) {
            continue;
        }
        let takes_it = |node_id: &NodeId| {
            let checkpoint = simulation.checkpoint();
            simulation.set_state(*node_id, State::Open);
            let fits = simulation.try_assign(id, *node_id);
            if !fits {
                simulation.rollback(checkpoint);
            }
            fits
        };
        opened.extend(closed.iter().position(takes_it).map(|at| closed.remove(at)));
    }
    opened
}

fn pods(count: usize) -> String {
    if count == 1 { "1 pod".into() } else { format!("{count} pods") }
}
