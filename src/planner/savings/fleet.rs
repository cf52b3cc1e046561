//! The nodes of a trial with their prices, and the least that any fleet for their pods could cost.

use std::collections::BTreeMap;

use ebbtide_model::{Name, Resources, Role};
use serde::Serialize;

use super::bound::LowerBound;
use super::money::Price;
use crate::KeepReason;
use crate::decisions::NodeDecision;
use crate::facts::{ClusterFacts, NodeFacts, Supply};
use crate::pass::Choices;
use crate::scheduling::NodeId;

/// The hourly prices of nodes that are in no group.
pub type OtherPrices = BTreeMap<Name, f64>;

#[derive(Clone, Debug)]
pub struct FleetNode {
    pub name: Name,
    pub pool: Option<Name>,
    /// Its instance type, or else its group.
    pub kind: Name,
    pub price: f64,
    /// The requested share of its most used resource.
    pub fullness: f64,
    pub kept: Option<KeepReason>,
}

#[derive(Debug, Serialize)]
pub struct Fleet {
    #[serde(flatten)]
    pub price: Price,
    pub nodes: usize,
    /// How many nodes there are of each kind.
    pub machines: BTreeMap<Name, usize>,
    #[serde(skip)]
    pub all: Vec<FleetNode>,
}

impl Fleet {
    pub(super) fn of(Choices { simulation, decisions, .. }: &Choices<'_>, others: &OtherPrices) -> Self {
        let facts = simulation.facts;
        let machines = facts.nodes.iter().enumerate().filter(|(_, node)| !node.node.is_virtual());
        Self::new(machines.map(|(at, node)| {
            let kind = node.node.instance_type().or(node.group.map(|group| &facts.groups[group].key.group));
            let is_spot = facts.offerings.of_node(node).is_some_and(|it| it.is_spot);
            FleetNode {
                name: node.node.name.clone(),
                pool: node.pool.map(|pool| facts.pools[pool].config.name.clone()),
                kind: format!("{}{}", kind.map_or("other", Name::as_str), if is_spot { " (spot)" } else { "" }).into(),
                price: price_of(facts, node, others),
                fullness: node.totals.allocated.fullness_of(&node.node.allocatable),
                kept: match decisions.of(NodeId::at(at)) {
                    Some(NodeDecision::Keep(kept)) => Some(kept.reason),
                    _ => None,
                },
            }
        }))
    }

    pub(super) fn part(&self, pool: &Name) -> Self {
        Self::new(self.all.iter().filter(|node| node.pool.as_ref() == Some(pool)).cloned())
    }

    fn new(nodes: impl Iterator<Item = FleetNode>) -> Self {
        let (all, mut machines) = (Vec::from_iter(nodes), BTreeMap::new());
        all.iter().for_each(|node| *machines.entry(node.kind.clone()).or_default() += 1);
        Self { price: Price::of(all.iter().map(|node| node.price).sum()), nodes: all.len(), machines, all }
    }
}

pub fn price_of(facts: &ClusterFacts<'_>, node: &NodeFacts<'_>, others: &OtherPrices) -> f64 {
    facts.offerings.of_node(node).map_or(others.get(&node.node.name).copied(), |it| it.price).unwrap_or(0.0)
}

/// For the pods of one pool, or of all. A node that cannot go or is paid for counts at its price, and its room is free.
pub fn lower_bound(facts: &ClusterFacts<'_>, pool: Option<usize>, others: &OtherPrices) -> Price {
    let is_counted = |own: Option<usize>| pool.is_none() || own == pool;
    let (mut requests, mut free, mut fixed, mut paid) = (Resources::default(), Resources::default(), 0.0, 0.0);
    let on_offer = facts
        .offerings
        .all()
        .iter()
        .filter(|it| is_counted(Some(it.pool)) && it.paid.is_none() && it.supply != Supply::Withheld);
    let mut machines: Vec<(Resources, f64)> = on_offer.filter_map(|it| Some((it.room.clone(), it.price?))).collect();
    for node in facts.nodes.iter().filter(|node| is_counted(node.pool) && !node.node.is_virtual()) {
        let (price, mut room, mut own) =
            (price_of(facts, node, others), node.node.allocatable.clone(), Resources::default());
        for pod in node.pods.iter().filter(|pod| pod.occupies() && !facts.input.config.pods.is_filler(&pod.spec)) {
            if pod.spec.role == Role::Workload { own += &pod.spec.requests } else { room -= &pod.spec.requests }
        }
        paid += price;
        if node.is_ours() && facts.offerings.of_node(node).is_some_and(|it| it.paid.is_none()) {
            machines.push((room, price));
            requests += &own;
        } else {
            fixed += price;
            if !node.node.cordoned && !node.node.taints.iter().any(|taint| taint.is_hard()) || node.is_ours() {
                free += &room;
                requests += &own;
            }
        }
    }
    let machines: Vec<_> = machines.iter().map(|(room, price)| (room, *price)).collect();
    // Pods may ask for more than their nodes have, and are then cheaper to run than any bound.
    Price::of(f64::min(fixed + LowerBound::new(&machines).price(&requests, &free), paid))
}
