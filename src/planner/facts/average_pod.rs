//! A pool's average pod: the unit in which evictions, spare room and machines of different shapes are compared.

use ebbtide_model::Resources;

use super::{ClusterFacts, NodeFacts, Offering, PoolFacts, Supply};

/// The room that no pod fits on a full node, in average pods. Each node has this remainder, so small nodes waste more.
const REMAINDER: f64 = 0.8;
/// A lone replica counts as this many pods: no scale-in removes it, and its move runs a second copy.
const LONE_REPLICA: f64 = 3.0;

pub struct AveragePod<'a> {
    facts: &'a ClusterFacts<'a>,
    /// CPU, memory and one pod slot.
    requests: Resources,
    /// What the pod costs to run on the pool's present nodes, idle room aside.
    pub price: f64,
    /// What the pod costs to run on the offering that suits it best. Both prices are before any commitment.
    pub best_price: f64,
}

impl<'a> AveragePod<'a> {
    pub fn of(facts: &'a ClusterFacts<'a>, pool: usize) -> Self {
        let PoolFacts { workloads, .. } = &facts.pools[pool];
        let offerings = facts.offerings.of_pool(pool).iter();
        let in_use = offerings.clone().map(|it| facts.offerings[it.original()].cost * it.nodes_in_use);
        let paid_for =
            facts.nodes_of(pool).filter(|node| node.group.is_some()).map(|node| node.totals.workloads.pods());
        let pods = workloads.pods().max(1);
        let mut pod = Self {
            facts,
            requests: Resources::new(workloads.cpu() / pods, workloads.memory() / pods, 1),
            price: in_use.sum::<f64>() / paid_for.sum::<i64>().max(1) as f64,
            best_price: 0.0,
        };
        let on_offer = offerings.filter(|it| it.paid.is_none() && it.supply == Supply::OnOffer);
        pod.best_price = on_offer.map(|it| pod.price_on(it)).fold(f64::MAX, f64::min);
        pod
    }

    /// How many average pods can be expected to fit in this room.
    pub fn copies_in(&self, room: &Resources) -> f64 {
        let copies = self.requests.iter().map(|(name, amount)| room.get(name) as f64 / amount as f64);
        (copies.fold(f64::MAX, f64::min) - REMAINDER).max(0.0)
    }

    /// How many average pods request this much.
    pub fn copies_for(&self, load: &Resources) -> f64 {
        if self.requests.score() > 0.0 { load.score() / self.requests.score() } else { 0.0 }
    }

    fn price_on(&self, offering: &Offering) -> f64 {
        offering.cost / self.copies_in(&offering.room).max(f64::EPSILON)
    }

    /// How well the node's kind of machine suits the pool's pods, from 0 to 1.
    pub fn efficiency_of(&self, node: &NodeFacts<'_>) -> f64 {
        self.facts.offerings.of_node(node).map_or(1.0, |it| (self.best_price / self.price_on(it)).min(1.0))
    }

    /// The evictions that removing the node with this index takes, for what that saves. A node that is full of average
    /// pods has a burden of about 1.
    pub fn burden_of(&self, at: usize) -> f64 {
        let node = &self.facts.nodes[at];
        let lone = self.facts.workloads().lone_on(self.facts, at).count() as f64;
        let pods = node.totals.workloads.pods() as f64 + lone * (LONE_REPLICA - 1.0);
        pods * self.price / self.facts.offerings.of_node(node).map_or(0.0, |it| it.cost).max(f64::EPSILON)
    }
}
