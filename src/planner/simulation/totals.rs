//! Running totals for each pool and group, updated as the simulation adds and removes nodes.

use std::ops::{AddAssign, SubAssign};

use ebbtide_model::Resources;

use super::{Origin, Simulation, State};
use crate::facts::weights::{self, Weighed};
use crate::facts::{ClusterFacts, Offering};
use crate::scheduling::NodeId;

/// The size of a pool or a group in the current simulation.
#[derive(Clone, Default)]
pub struct NodeTotals {
    pub staying: u32,
    pub staying_spot: u32,
    /// This field and `before` are in the unit of the pool's limits. `before` is set only for a pool.
    pub staying_weight: u32,
    pub before: Weighed,
    pub bought: u32,
    /// This field and the next describe the purchases too, and are tracked only for a pool.
    pub bought_weight: u32,
    pub bought_allocatable: Resources,
    /// The sum of [`weights::overshoot`] over a pool's groups.
    pub overshoot: u32,
    /// The allocatable of the open nodes. This field and `overhead` are tracked only for a pool with a setpoint.
    pub capacity: Resources,
    /// What the daemons and mirror pods of the open nodes request.
    pub overhead: Resources,
}

/// What the nodes in the current simulation are of.
pub struct OfferingTotals {
    /// Indexed by offering.
    pub staying: Vec<u32>,
    /// Indexed by [`Offering::zone_number`].
    pub staying_in_zone: Vec<u32>,
    /// How many machines of each offering are to be bought.
    pub bought: Vec<u32>,
    /// The hourly price of those machines.
    pub bought_price: f64,
    /// What those machines take of each commitment.
    pub bought_under: Vec<f64>,
}

impl OfferingTotals {
    pub(super) fn new(facts: &ClusterFacts<'_>) -> Self {
        let zeros = vec![0; facts.offerings.all().len()];
        Self {
            staying: zeros.clone(),
            staying_in_zone: vec![0; facts.offerings.zones],
            bought: zeros,
            bought_price: 0.0,
            bought_under: vec![0.0; facts.commitments.len()],
        }
    }

    fn count(&mut self, offering: &Offering, is_bought: bool, sign: i32) {
        let change = |count: &mut u32| *count = count.saturating_add_signed(sign);
        change(&mut self.staying[offering.id.index()]);
        change(&mut self.staying_in_zone[offering.zone_number]);
        if is_bought {
            change(&mut self.bought[offering.id.index()]);
            self.bought_price += f64::from(sign) * offering.price.unwrap_or(0.0);
            if let Some(paid) = offering.paid {
                self.bought_under[paid.commitment] += f64::from(sign) * paid.amount;
            }
        }
    }
}

impl Simulation<'_> {
    /// What a node's daemons and mirror pods request.
    pub fn overhead(&self, node_id: NodeId) -> Resources {
        match (self.node_facts(node_id), self.offering(node_id)) {
            (Some(node_facts), _) => node_facts.totals.allocated.less(&node_facts.totals.workloads),
            (None, Some(offering)) => self.scheduler[node_id].node.allocatable.less(&offering.room),
            (None, None) => Resources::default(),
        }
    }

    /// Adds a node that stays to the totals of its pool and group, or subtracts it if `sign` is -1.
    pub(super) fn count(&mut self, node_id: NodeId, sign: i32) {
        let simulated = &self.simulated_nodes[node_id.index()];
        let Some(pool) = simulated.pool.filter(|_| matches!(simulated.state, State::Open | State::Closed)) else {
            return;
        };
        let (is_open, weight) = (simulated.state == State::Open, self.weight(node_id) as i32);
        let is_spot = self.offering(node_id).is_some_and(|it| it.is_spot);
        let is_bought = is_open && matches!(simulated.origin, Origin::New(_));
        let count_in = |totals: &mut NodeTotals| {
            totals.staying = totals.staying.saturating_add_signed(sign);
            totals.staying_weight = totals.staying_weight.saturating_add_signed(sign * weight);
            totals.staying_spot = totals.staying_spot.saturating_add_signed(sign * i32::from(is_spot));
            totals.bought = totals.bought.saturating_add_signed(sign * i32::from(is_bought));
        };
        count_in(&mut self.pool_totals[pool]);
        if let Some(group) = simulated.group {
            let before = self.group_totals[group].bought;
            count_in(&mut self.group_totals[group]);
            if is_bought {
                let [old, new] =
                    [before, self.group_totals[group].bought].map(|it| weights::overshoot(self.facts, group, it));
                self.pool_totals[pool].overshoot = (self.pool_totals[pool].overshoot + new).saturating_sub(old);
            }
        }
        let change = if sign > 0 { AddAssign::add_assign } else { SubAssign::sub_assign };
        if let Some(offering) = self.offering(node_id) {
            self.offering_totals.count(offering, is_bought, sign);
        }
        if is_bought {
            let totals = &mut self.pool_totals[pool];
            totals.bought_weight = totals.bought_weight.saturating_add_signed(sign * weight);
            change(&mut totals.bought_allocatable, &self.scheduler[node_id].node.allocatable);
        }
        if is_open && self.facts.pools[pool].config.setpoint.is_some() {
            let (overhead, totals) = (self.overhead(node_id), &mut self.pool_totals[pool]);
            change(&mut totals.capacity, &self.scheduler[node_id].node.allocatable);
            change(&mut totals.overhead, &overhead);
        }
    }
}
