//! The order in which nodes are considered for removal.

use std::cmp::Reverse;

use crate::scheduling::NodeId;
use crate::simulation::Simulation;

/// Empty nodes first, then the lowest score. Among equal scores, the zone with the most nodes left loses the next one.
pub fn in_order_of_removal<T: Copy>(
    simulation: &Simulation<'_>,
    pool: usize,
    nodes: Vec<T>,
    id_of: impl Fn(T) -> NodeId,
) -> Vec<T> {
    if nodes.len() < 2 {
        return nodes;
    }
    let facts = simulation.facts;
    let facts_of = |node: T| &facts.nodes[id_of(node).index()];
    let mut ranked: Vec<_> =
        nodes.into_iter().map(|node| ((!facts_of(node).is_empty(), facts_of(node).score_bits()), 0, node)).collect();
    ranked.sort_by_key(|(score, ..)| *score);
    let mut left_by_zone = vec![0_u32; facts.zones];
    simulation.nodes_of(pool).for_each(|(_, node)| left_by_zone[node.zone] += 1);
    for (_, left_in_zone, node) in &mut ranked {
        let left = &mut left_by_zone[facts_of(*node).zone];
        *left_in_zone = *left;
        *left = left.saturating_sub(1);
    }
    ranked.sort_by_key(|(score, left_in_zone, _)| (*score, Reverse(*left_in_zone)));
    ranked.into_iter().map(|(.., node)| node).collect()
}
