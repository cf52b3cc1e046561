//! How much a node counts towards its pool's limits: 1, or its weight with `limits_in: weight`.

use std::collections::BTreeMap;

use ebbtide_model::config::LimitUnit;
use ebbtide_model::{Machine, Name};

use super::Simulation;
use crate::facts::{NodeFacts, NodePhase};
use crate::scheduling::NodeId;

/// A pool's size before the plan, in the unit of its limits.
#[derive(Clone, Copy, Default)]
pub struct Weighed {
    /// Every node and machine, booting or leaving.
    pub total: u32,
    pub starting: u32,
    /// A group that was never listed and may have machines, so that `total` may be too low.
    pub in_doubt: Option<usize>,
}

impl Simulation<'_> {
    pub fn weight(&self, node_id: NodeId) -> u32 {
        let node_facts = self.node_facts(node_id);
        let by_group = |group| self.weight_in(group, node_facts.and_then(|node_facts| node_facts.machine));
        let recalled = node_facts.and_then(|node_facts| self.recalled_weight(node_facts));
        recalled.unwrap_or_else(|| self.simulated(node_id).group.map_or(1, by_group))
    }

    /// The stored weight of a node that no listing shows now, as when its group is not found or its provider does not
    /// answer.
    fn recalled_weight(&self, node_facts: &NodeFacts<'_>) -> Option<u32> {
        let pool = &self.facts.pools[node_facts.pool?];
        let applies = node_facts.machine.is_none() && pool.config.limits_in == LimitUnit::Weight;
        let weight = applies.then(|| pool.timers.weights.get(&node_facts.node.name))??;
        Some((*weight).clamp(1, u16::MAX.into()))
    }

    pub fn weights_to_remember(&self, pool: usize) -> BTreeMap<Name, u32> {
        if self.facts.pools[pool].config.limits_in == LimitUnit::Nodes {
            return BTreeMap::new();
        }
        let known = self.nodes_of(pool).filter_map(|(node_id, node_facts)| {
            let weight =
                node_facts.machine.map(|_| self.weight(node_id)).or_else(|| self.recalled_weight(node_facts))?;
            (weight > 1).then(|| (node_facts.node.name.clone(), weight))
        });
        known.collect()
    }

    /// The weight of a machine of the group, or of a new machine if `machine` is `None`.
    pub(super) fn weight_in(&self, group: usize, machine: Option<&Machine>) -> u32 {
        let group = &self.facts.groups[group];
        if self.facts.pools[group.pool].config.limits_in == LimitUnit::Nodes {
            return 1;
        }
        let listed = machine.and_then(|machine| machine.weight).or_else(|| group.listing()?.weight);
        listed.or(group.config.weight).map_or(1, u32::from).max(1)
    }

    pub(super) fn weight_bought(&self, pool: usize) -> u32 {
        if self.facts.pools[pool].config.limits_in == LimitUnit::Nodes {
            return self.pool_totals[pool].bought;
        }
        let groups = self.facts.pools[pool].groups.clone();
        groups.map(|group| self.group_totals[group].bought * self.weight_in(group, None)).sum()
    }

    /// The pool's nodes must have been added to the simulation.
    pub(super) fn weigh(&self, pool: usize) -> Weighed {
        let (facts, pool_facts) = (self.facts, &self.facts.pools[pool]);
        if pool_facts.config.limits_in == LimitUnit::Nodes {
            return Weighed { total: pool_facts.size(), starting: pool_facts.counts.starting, in_doubt: None };
        }
        let mut weighed = Weighed::default();
        let mut add = |weight: u32, is_starting: bool| {
            weighed.total = weighed.total.saturating_add(weight);
            weighed.starting = weighed.starting.saturating_add(if is_starting { weight } else { 0 });
        };
        for (node_id, node_facts) in self.nodes_of(pool).filter(|(_, node_facts)| !node_facts.is_written_off(facts)) {
            add(self.weight(node_id), node_facts.phase == NodePhase::Starting);
        }
        for at in pool_facts.groups.clone() {
            let group = &facts.groups[at];
            for machine in &group.nodeless {
                add(self.weight_in(at, Some(machine)), facts.is_booting(group, machine));
            }
            let of_new = |count: u32| count.saturating_mul(self.weight_in(at, None));
            add(of_new(group.view.map_or(0, |view| view.ordered)), true);
            if let Some(listing) = group.listing() {
                add(of_new(listing.unfilled()), listing.launch_failure.is_none());
            }
        }
        Weighed { in_doubt: self.group_in_doubt(pool), ..weighed }
    }

    fn group_in_doubt(&self, pool: usize) -> Option<usize> {
        let is_unweighed = |node_facts: &NodeFacts<'_>| {
            node_facts.machine.is_none()
                && !node_facts.node.is_always_permanent()
                && self.recalled_weight(node_facts).is_none()
        };
        self.facts.pools[pool].groups.clone().find(|at| {
            let unlisted = self.facts.groups[*at].view.filter(|view| view.latest().is_none());
            unlisted.is_some_and(|view| view.ordered > 0 || self.nodes_of(pool).any(|(_, it)| is_unweighed(it)))
        })
    }
}

/// Whether one more machine would exceed `max_add` or `max_remove`. A machine that is heavier than the limit is allowed
/// when nothing else is under way, or it could never start or leave.
pub fn exceeds_pace(under_way: u32, weight: u32, limit: u32) -> bool {
    limit == 0 || under_way > 0 && under_way.saturating_add(weight) > limit
}
