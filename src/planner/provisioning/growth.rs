//! Buys for the trend: while the load grows, one larger machine in place of a small one for every few pods.
//!
//! Each machine has its daemons and a remainder that no pod fits, for as long as it runs. A larger machine wastes less
//! of that, but stands partly idle until the load has grown into it.

use ebbtide_model::Resources;

use super::choice;
use crate::AddReason;
use crate::facts::{AveragePod, Offering};
use crate::scheduling::NodeId;
use crate::simulation::{Origin, SimulatedNode, Simulation};

/// How long a machine that is bought on the way up is expected to run, in periods of `scale_down.after`. By default
/// that is half a day.
const EXPECTED_LIFE: f64 = 72.0;
/// What a pod that comes later is taken to cost if it has no room, against its best price: its own machine would have
/// to boot, and would not be full either.
const LATER: f64 = 1.1;
/// At most this many of a plan's smallest machines are merged into one.
const MOST_MERGED: usize = 4;

/// Exchanges the smallest machines that this plan buys for pending pods for one other, if that costs less over time.
/// `growth` is for one period. No machine is added, so a trend that ends costs at most part of one machine.
pub fn size_for_growth(simulation: &mut Simulation<'_>, pool: usize, growth: &Resources) {
    let facts = simulation.facts;
    let is_bought = |it: &SimulatedNode| {
        it.pool == Some(pool) && it.origin == Origin::New(AddReason::PendingPods) && !it.placements.is_empty()
    };
    let bought = simulation.planned().filter(|(_, it)| is_bought(it));
    let mut bought: Vec<(NodeId, &Offering)> =
        bought.filter_map(|(node_id, _)| Some((node_id, simulation.offering(node_id)?))).collect();
    bought.sort_by(|a, b| a.1.cost.total_cmp(&b.1.cost));
    let Some(&(_, smallest)) = bought.first().filter(|_| growth.score() > 0.0) else { return };
    let average_pod = AveragePod::of(facts, pool);
    let expected = average_pod.copies_for(growth) * EXPECTED_LIFE;
    // Room fills at a steady rate, so on average over the machine's life only part of it is used.
    let worth = |copies: f64| {
        let reached = copies.min(expected);
        (reached - reached * reached / (2.0 * expected).max(f64::EPSILON)) * average_pod.best_price * LATER
    };
    let mut options = Vec::new();
    let (mut load, mut cost, mut copies) = (Resources::default(), 0.0, 0.0);
    for (at, (node_id, own)) in bought.iter().enumerate().take(MOST_MERGED) {
        simulation.placements_on(*node_id).for_each(|placement| load += &placement.spec.requests);
        cost += own.cost;
        copies += average_pod.copies_in(simulation.scheduler[*node_id].free());
        let change = |it: &Offering| {
            let change = (it.cost - worth(average_pod.copies_in(&it.room.less(&load)))) - (cost - worth(copies));
            (load.fits_in(&it.room) && change < -1e-6 * cost).then_some(change)
        };
        let ranked = choice::ranked(simulation, smallest, change);
        options.extend(ranked.into_iter().filter_map(|id| Some((change(&facts.offerings[id])?, at + 1, id))));
    }
    options.sort_by(|a, b| a.0.total_cmp(&b.0));
    let bought: Vec<NodeId> = bought.into_iter().map(|(node_id, _)| node_id).collect();
    options
        .into_iter()
        .find_map(|(_, count, id)| choice::exchange(simulation, AddReason::PendingPods, &bought[..count], id));
}
