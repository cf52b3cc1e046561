//! Keeps new pods off a node that is due for removal, so that its Jobs can finish.
//!
//! Otherwise a steady stream of Jobs could keep a node past its TTL, or out of its migration, for ever. "Jobs" stands
//! for all pods that are left to finish, including those annotated `on-completion`.

use super::mandatory::reason_to_go;
use crate::decisions::NodeDecisions;
use crate::facts::NodePhase;
use crate::facts::weights::exceeds_pace;
use crate::scale_down::blockers::Blockers;
use crate::scheduling::NodeId;
use crate::simulation::{Simulation, State};

/// Closes no more nodes than `max_remove` allows. A node stays closed after its last Job ends, until its drain begins.
pub fn close_to_finish<'a>(
    simulation: &mut Simulation<'a>,
    blockers: &mut Blockers<'_, 'a>,
    decisions: &mut NodeDecisions,
) {
    let (facts, pool) = (simulation.facts, blockers.pool);
    let rolling = blockers.migrations.rollout(pool).map_or(&[][..], |rollout| &rollout.due);
    let rolling = rolling.iter().map(|&(at, reason)| (NodeId::at(at), &facts.nodes[at], reason));
    let due = simulation.nodes_of(pool).filter_map(|(node_id, node)| Some((node_id, node, reason_to_go(facts, node)?)));
    let mut wanted = Vec::new();
    for (node_id, node, reason) in due.chain(rolling) {
        if node.phase == NodePhase::Ready
            && !node.is_interrupted()
            && simulation.simulated(node_id).placements.is_empty()
            && (node.is_closed_to_finish() || blockers.has_unfinished_pods(node))
            && blockers.is_free_once_finished(simulation, node_id, reason)
        {
            wanted.push((!node.is_closed_to_finish(), node.born(), node_id));
        }
    }
    wanted.sort_unstable();
    wanted.dedup();
    let most = facts.pools[pool].config.max_remove.of(simulation.pool_totals[pool].before.total);
    let mut closed = 0;
    for (.., node_id) in wanted {
        let weight = simulation.weight(node_id);
        if exceeds_pace(closed, weight, most) {
            break;
        }
        closed += weight;
        simulation.set_state(node_id, State::Closed);
        decisions.closed.insert(node_id);
    }
}
