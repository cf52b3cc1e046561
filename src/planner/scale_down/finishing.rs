//! Closes a node that has to go to new pods, so that the pods which run to completion on it can finish.
//!
//! Without that, a steady stream of Jobs would keep a node past its TTL, or from its migration, for ever.

use super::Pdbs;
use super::barriers::Barriers;
use crate::decisions::NodeDecisions;
use crate::facts::{NodeFacts, NodePhase};
use crate::scheduling::NodeId;
use crate::simulation::{Simulation, State};
use crate::{KeepReason, RemoveReason};

/// Closes at most `max_remove` nodes. A node stays closed after its last such pod, until its drain begins.
pub fn close_to_finish<'a>(
    simulation: &mut Simulation<'a>,
    pool: usize,
    pdbs: &mut Pdbs<'a>,
    decisions: &mut NodeDecisions,
) {
    let facts = simulation.facts;
    let barriers = Barriers::new(facts, pool);
    let rolling = facts.migrations.rollout(pool).map_or(&[][..], |rollout| &rollout.due);
    let rolling = rolling.iter().map(|&(at, reason)| (NodeId::at(at), &facts.nodes[at], reason));
    let due =
        simulation.nodes_of(pool).filter_map(|(host, node_facts)| Some((host, node_facts, barriers.due(node_facts)?)));
    let mut is_worth_closing = |host: NodeId, node_facts: &'a NodeFacts<'a>, reason: RemoveReason| {
        node_facts.phase == NodePhase::Ready
            && !node_facts.is_interrupted()
            && simulation.simulated(host).placements.is_empty()
            && barriers.ownership(node_facts).or_else(|| barriers.brake(node_facts, reason)).is_none()
            && match barriers.contents(node_facts, reason, pdbs) {
                Some(kept) => kept.reason == KeepReason::PodFinishing,
                None => node_facts.is_closed_to_finish(),
            }
    };
    let wanted = due.chain(rolling).filter(|&(host, node_facts, reason)| is_worth_closing(host, node_facts, reason));
    let mut wanted: Vec<_> =
        wanted.map(|(host, node_facts, _)| (!node_facts.is_closed_to_finish(), node_facts.born(), host)).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let most = facts.pools[pool].config.max_remove.of(simulation.pool_totals[pool].before.total);
    for (.., host) in wanted.into_iter().take(most as usize) {
        simulation.set_state(host, State::Closed);
        decisions.closed.insert(host);
    }
}
