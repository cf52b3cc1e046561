//! Searches for free capacity through the simulation's indexes, and keeps the indexes up to date.

use ebbtide_model::snapshot::MEASURES;
use ebbtide_model::{Pod, Resources};

use super::free_histogram::FreeHistogram;
use super::free_index::{Room, RoomIndex};
use super::{Simulation, State};
use crate::facts::{NodeFacts, NodePhase};
use crate::scheduling::NodeId;

impl<'a> Simulation<'a> {
    /// The first open node for which `accept` is true. Only nodes that may have enough CPU, memory and pod slots are offered.
    pub fn find(&self, requests: &Resources, accept: impl FnMut(NodeId) -> bool) -> Option<NodeId> {
        self.room().find(requests, accept)
    }

    /// A quick proof that the node cannot be drained: a pod that, together with the node's larger pods, needs more than
    /// the other Ready nodes have free. `None` proves nothing.
    pub fn surely_unplaceable(&mut self, node_id: NodeId) -> Option<&'a Pod> {
        let (node_facts, rules) = (self.node_facts(node_id)?, &self.facts.input.config.pods);
        let residents =
            node_facts.residents.filter(|_| node_facts.totals.lowest_priority >= Some(rules.filler_priority_below))?;
        let mut free_histogram = self.free_histogram.take().unwrap_or_else(|| {
            FreeHistogram::new(
                self.scheduler.ids().filter(|node_id| self.is_ready(*node_id)).map(|node_id| self.room().hole(node_id)),
            )
        });
        let own = if self.is_ready(node_id) { self.room().hole(node_id) } else { Default::default() };
        let tier = free_histogram.first_unmet(residents.tiers(), own);
        self.free_histogram = Some(free_histogram);
        node_facts.pods.get(tier?.pod as usize)
    }

    pub(super) fn reindex(&mut self, node_id: NodeId) {
        let (spare, is_ready) = (self.spare(node_id), self.is_ready(node_id));
        let Some(room) = self.room.get_mut() else { return };
        let before = room.hole(node_id);
        room.set(node_id, spare);
        if let Some(free_histogram) = self.free_histogram.as_mut().filter(|_| is_ready) {
            free_histogram.replace(before, room.hole(node_id));
        }
    }

    /// `None` if the node is not open to pods.
    fn spare(&self, node_id: NodeId) -> Option<Room> {
        (self.simulated(node_id).state == State::Open).then(|| self.scheduler[node_id].spare())
    }

    fn room(&self) -> &RoomIndex {
        self.room.get_or_init(|| {
            let nodes = &self.facts.nodes;
            let mut ranks: Vec<_> =
                self.scheduler.ids().zip(nodes).map(|(node_id, node_facts)| rank(node_id, node_facts)).collect();
            ranks.sort_unstable();
            let order = ranks.into_iter().map(|rank| NodeId::at(!(rank as u32) as usize));
            let order = order.chain(self.scheduler.ids().skip(nodes.len())).collect();
            let sum = |amount_of: fn(&Resources) -> i64| {
                self.facts.pools.iter().map(|pool| amount_of(&pool.allocatable)).fold(0, i64::saturating_add)
            };
            RoomIndex::new(order, MEASURES.map(sum), |node_id| self.spare(node_id))
        })
    }
}

/// Pods go first to the nodes that are least likely to be removed, and last to those that are starting.
///
/// One number sorts faster than a tuple. The lowest 32 bits are the node's index, inverted.
fn rank(node_id: NodeId, node_facts: &NodeFacts<'_>) -> u128 {
    let may_go = node_facts.is_burst && node_facts.group.is_some();
    let class = u8::from(node_facts.phase == NodePhase::Starting) << 2
        | u8::from(may_go) << 1
        | u8::from(node_facts.is_empty());
    u128::from(class) << 96 | u128::from(!node_facts.score_bits()) << 32 | u128::from(!(node_id.index() as u32))
}
