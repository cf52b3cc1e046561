//! Builds the initial [`Simulation`] from the cluster's nodes and the machines on order.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::{Node, Taint, keys};

use super::{Locations, MoverSpecs, NodeTotals, OfferingTotals, Origin, SimulatedNode, Simulation, State};
use crate::facts::{ClusterFacts, NodeFacts, NodePhase, Offering, OfferingId, is_startup_taint, planned_node, weights};
use crate::scheduling::{NodeId, NodeInfo, Pools, SchedulerState};

impl<'a> Simulation<'a> {
    pub fn new(facts: &'a ClusterFacts<'a>) -> Self {
        let mut simulation = Self {
            facts,
            scheduler: SchedulerState::new(
                facts.cluster,
                &facts.lookups,
                facts.input.config.pods.filler_priority_below,
            ),
            simulated_nodes: Vec::with_capacity(facts.nodes.len() + facts.groups.len()),
            placements: Vec::new(),
            pool_totals: vec![NodeTotals::default(); facts.pools.len()],
            group_totals: vec![NodeTotals::default(); facts.groups.len()],
            offering_totals: OfferingTotals::new(facts),
            template_nodes: vec![None; facts.offerings.all().len()],
            room: OnceCell::new(),
            free_histogram: None,
            journal: Vec::new(),
            mover_specs: MoverSpecs::new(facts),
            attempts: vec![BTreeMap::new(); facts.pools.len()],
            locations: Locations::default(),
            given_up: Vec::new(),
            ignores_pace: false,
        };
        simulation.scheduler.reserve(facts.nodes.len() + facts.groups.len());
        for node_facts in &facts.nodes {
            simulation.add_node(node_facts);
        }
        for pool in 0..facts.pools.len() {
            simulation.pool_totals[pool].before = weights::of_pool(facts, pool);
            simulation.pool_totals[pool].overshoot =
                facts.pools[pool].groups.clone().map(|group| weights::overshoot(facts, group, 0)).sum();
        }
        for &Offering { id, group, pool, upcoming, .. } in facts.offerings.all() {
            for _ in 0..upcoming.min(facts.pools[pool].config.max_nodes) {
                match simulation.add_planned(id, Origin::Ordered) {
                    Some(node_id) => simulation.restate(node_id, State::Open),
                    // The group has no template, so no pod can be placed on the machine. It still counts towards
                    // `min_nodes`.
                    None => {
                        simulation.pool_totals[pool].staying += 1;
                        simulation.pool_totals[pool].staying_weight += weights::of_machine(facts, group, None);
                        simulation.group_totals[group].staying += 1;
                    }
                }
            }
        }
        simulation
    }

    fn add_node(&mut self, node_facts: &NodeFacts<'a>) {
        let facts = self.facts;
        let name = &node_facts.node.name;
        let template = facts.offerings.of_node(node_facts).and_then(Offering::template);
        let mut limits = facts.cluster.volume_limits.get(name).map(|limits| limits.by_driver.clone());
        if node_facts.phase == NodePhase::Starting {
            limits = limits.filter(|own| !own.is_empty()).or(template.map(|template| template.volume_limits.clone()));
        }
        let residents = node_facts.residents.cloned();
        let node_info = NodeInfo::new(as_it_will_be(node_facts, facts))
            .with_volume_limits(limits.unwrap_or_default())
            .with_residents(residents)
            .becoming(template.filter(|_| node_facts.phase == NodePhase::Starting).cloned());
        let node_id = self.scheduler.add(node_info);
        self.scheduler.set_devices(node_id, devices_to_expect(node_facts, facts));
        if node_facts.phase == NodePhase::Starting {
            let node = self.scheduler[node_id].node.clone();
            facts.daemons.missing_from(&node, node_facts.pods).for_each(|daemon| self.scheduler.place(daemon, node_id));
            if let Some(group) = node_facts.group {
                self.locations.note(facts, node_id, &node.labels, group);
            }
        }
        let state = match node_facts.phase {
            NodePhase::Ready | NodePhase::Starting if node_facts.is_interrupted() => State::Lost,
            NodePhase::Ready if node_facts.is_closed_to_finish() => State::Closed,
            NodePhase::Ready if facts.health.sickness(node_id.index()).is_some() => State::Closed,
            NodePhase::Ready if node_facts.pool.is_none() && node_facts.node.is_virtual() => State::Closed,
            NodePhase::Ready | NodePhase::Starting => State::Open,
            NodePhase::Cordoned | NodePhase::Unready => State::Closed,
            NodePhase::Draining(reason) | NodePhase::Terminating(reason) => State::Leaving(reason),
            NodePhase::Dead | NodePhase::LeavingElsewhere => State::Lost,
        };
        self.simulated_nodes.push(SimulatedNode {
            origin: Origin::Existing,
            pool: node_facts.pool,
            group: node_facts.group,
            offering: node_facts.offering,
            state,
            placements: vec![],
        });
        self.count(node_id, 1);
        if self.is_being_emptied(node_id) {
            self.scheduler.set_drained(node_id, true);
        }
    }

    /// Adds a new node of the offering, with its daemons, in the state `Absent`.
    pub(super) fn add_planned(&mut self, id: OfferingId, origin: Origin) -> Option<NodeId> {
        let (facts, offering) = (self.facts, &self.facts.offerings[id]);
        let template = offering.template()?;
        let template_node = offering.template_node().cloned().filter(|_| origin == Origin::Template);
        let node = template_node.unwrap_or_else(|| {
            Arc::new(planned_node(&facts.groups[offering.group].key, self.simulated_nodes.len(), template))
        });
        let node_id = self.scheduler.add(NodeInfo::planned(node, template));
        self.scheduler.set_devices(node_id, offering.devices().clone());
        offering.daemons.iter().for_each(|daemon| self.scheduler.place(daemon, node_id));
        self.scheduler.set_present(node_id, false);
        let simulated = SimulatedNode {
            origin,
            pool: Some(offering.pool),
            group: Some(offering.group),
            offering: Some(id),
            state: State::Absent,
            placements: vec![],
        };
        self.simulated_nodes.push(simulated);
        self.locations.note(facts, node_id, &self.scheduler[node_id].node.labels, offering.group);
        self.room.get_mut().into_iter().for_each(|room| room.push(node_id));
        Some(node_id)
    }
}

/// A starting node counts with its template's devices, until each of its drivers has published its own.
fn devices_to_expect(node_facts: &NodeFacts<'_>, facts: &ClusterFacts<'_>) -> Pools {
    let own = facts.lookups.devices.on(&node_facts.node.name);
    let offering = facts.offerings.of_node(node_facts).filter(|_| node_facts.phase == NodePhase::Starting);
    let is_awaited = |expected: &&Pools| expected.pools().any(|pool| own.complete_pools_of(&pool.driver) == 0);
    offering.map(Offering::devices).filter(is_awaited).cloned().unwrap_or(own)
}

/// The node as it will be when pods are placed on it: without our own taints. A starting node also loses its startup
/// taints, and gains the labels and resources that its group's template has and it still lacks.
fn as_it_will_be(node_facts: &NodeFacts<'_>, facts: &ClusterFacts<'_>) -> Arc<Node> {
    let is_starting = node_facts.phase == NodePhase::Starting;
    let group = node_facts.group.map(|group| &facts.groups[group]);
    let is_passing = |taint: &Taint| {
        keys::STEERING_TAINTS.contains(&taint.key.as_str())
            || taint.key == facts.input.config.drain_taint
            || is_starting && is_startup_taint(taint, group.map(|group| group.config))
    };
    if node_facts.is_steady || !is_starting && !node_facts.node.taints.iter().any(is_passing) {
        return node_facts.node.clone();
    }
    let mut node = Node::clone(node_facts.node);
    node.taints.retain(|taint| !is_passing(taint));
    if let Some(template) = facts.offerings.of_node(node_facts).and_then(Offering::template).filter(|_| is_starting) {
        node.labels = template.labels.clone();
        node.labels.overlay(&node_facts.node.labels);
        for (name, amount) in template.allocatable.iter().filter(|(name, _)| node_facts.node.allocatable.get(name) == 0)
        {
            node.allocatable.set(name, amount);
        }
    }
    Arc::new(node)
}
