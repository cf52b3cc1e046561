//! How much nodes and machines count towards a pool's limits.

use ebbtide_model::Machine;
use ebbtide_model::config::{LimitUnit, Pool};

use super::facts::{Facts, GroupFacts, listed_nodes};
use crate::PoolPlan;

impl GroupFacts<'_> {
    /// The weight of a machine of the group, or of a new machine if `machine` is `None`.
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
        let by_group = || self.group_of(node).map_or(1, |group| group.weight(self.owners[node].machine));
        self.stored_weight(node).unwrap_or_else(by_group)
    }

    fn has_machine(&self, node: &str) -> bool {
        self.owners.get(node).is_some_and(|owner| owner.machine.is_some())
    }

    fn stored_weight(&self, node: &str) -> Option<u32> {
        let (pool, _) = self.fates.get(node)?;
        let stored = self.input.memory.timers.get(&pool.name)?.weights.get(node)?;
        (pool.limits_in == LimitUnit::Weight && !self.has_machine(node)).then(|| (*stored).clamp(1, u16::MAX.into()))
    }

    /// Whether a group that was never listed may have machines whose weight nothing tells.
    pub fn is_weight_unknown(&self, pool: &Pool, planned: &PoolPlan) -> bool {
        let is_unweighed = |node: &str| {
            !self.has_machine(node)
                && self.stored_weight(node).is_none()
                && self.cluster.nodes.get(node).is_some_and(|node| !node.is_always_permanent())
        };
        let mut unlisted = self.groups_of(pool).filter(|it| it.view.is_some_and(|view| view.latest().is_none()));
        pool.limits_in == LimitUnit::Weight
            && unlisted.any(|group| group.unlisted > 0 || listed_nodes(planned).any(|(node, _)| is_unweighed(node)))
    }

    /// The part of `total_weight` that a purchase need not count.
    pub fn written_off_weight(&self, planned: &PoolPlan) -> u32 {
        let written_off = listed_nodes(planned).filter(|(node, _)| !self.counts_towards_limits(node));
        written_off.map(|(node, _)| self.weight_of(node)).sum()
    }

    /// The weight of every node and machine of the pool, booting and leaving ones included.
    pub fn total_weight(&self, pool: &Pool, planned: &PoolPlan) -> u32 {
        let not_joined = |group: &GroupFacts<'_>| {
            let listed: u32 = group.without_node.iter().map(|machine| group.weight(Some(machine))).sum();
            listed + group.unlisted * group.weight(None)
        };
        let nodes = listed_nodes(planned).map(|(node, _)| self.weight_of(node));
        nodes.chain(self.groups_of(pool).map(not_joined)).sum()
    }

    /// How much heavier than planned the machines that are added or on order can turn out.
    pub fn excess_weight(&self, pool: &Pool) -> u32 {
        let of_group = |group: &GroupFacts<'_>| {
            let heaviest = u32::from(group.view?.latest()?.max_weight.filter(|_| pool.limits_in == LimitUnit::Weight)?);
            let count = group.added + group.unlisted;
            let ordered = count * group.weight(None);
            // At worst the provider is one short of the order when it launches its heaviest machine.
            (count * heaviest).min((ordered + heaviest).saturating_sub(1)).checked_sub(ordered)
        };
        self.groups_of(pool).filter_map(of_group).sum()
    }

    pub fn added_weight(&self, pool: &Pool) -> u32 {
        self.groups_of(pool).map(|group| group.added * group.weight(None)).sum()
    }
}
