//! What nodes and machines count as under a pool's limits.

use super::facts::{Facts, GroupFacts, listed_nodes};
use crate::config::{LimitUnit, Pool};
use crate::model::Machine;
use crate::planner::PoolPlan;

impl GroupFacts<'_> {
    /// With no machine, of a new one.
    pub fn weight(&self, machine: Option<&Machine>) -> u32 {
        let of_new = self.view.and_then(|view| view.latest()?.weight).or(self.group.weight);
        match (self.pool.limits_in, machine.and_then(|machine| machine.weight).or(of_new)) {
            (LimitUnit::Weight, Some(weight @ 1..)) => weight.into(),
            _ => 1,
        }
    }
}

impl Facts<'_> {
    pub fn weight_of(&self, node: &str) -> u32 {
        self.group_of(node).map_or(1, |group| group.weight(self.owners[node].machine))
    }

    /// Of every node and machine, booting or leaving.
    pub fn total_weight(&self, pool: &Pool, planned: &PoolPlan) -> u32 {
        let not_joined = |group: &GroupFacts<'_>| {
            let listed: u32 = group.without_node.iter().map(|machine| group.weight(Some(machine))).sum();
            listed + group.unlisted * group.weight(None)
        };
        let nodes = listed_nodes(planned).map(|(node, _)| self.weight_of(node));
        nodes.chain(self.groups_of(pool).map(not_joined)).sum()
    }

    pub fn added_weight(&self, pool: &Pool) -> u32 {
        self.groups_of(pool).map(|group| group.added * group.weight(None)).sum()
    }
}
