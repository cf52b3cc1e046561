//! Builds the initial [`Simulation`] from the cluster's nodes and the machines on order.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::{Node, Taint, keys};
use rustc_hash::FxHashMap;

use super::{MoverSpecs, NodeTotals, Origin, SimulatedNode, Simulation, State};
use crate::facts::{ClusterFacts, NodeFacts, NodePhase, is_startup_taint, planned_node};
use crate::scheduling::{NodeId, NodeInfo, SchedulerState};

impl<'a> Simulation<'a> {
    pub fn new(facts: &'a ClusterFacts<'a>) -> Self {
        let mut simulation = Self {
            facts,
            scheduler: SchedulerState::new(facts.cluster, facts.input.config.pods.filler_priority_below),
            simulated_nodes: Vec::with_capacity(facts.nodes.len() + facts.groups.len()),
            placements: Vec::new(),
            pool_totals: vec![NodeTotals::default(); facts.pools.len()],
            group_totals: vec![NodeTotals::default(); facts.groups.len()],
            template_nodes: vec![None; facts.groups.len()],
            room: OnceCell::new(),
            free_histogram: None,
            journal: Vec::new(),
            mover_specs: MoverSpecs::new(facts),
            attempts: vec![BTreeMap::new(); facts.pools.len()],
            unlocated: BTreeMap::new(),
            topology_keys: OnceCell::new(),
            locations: FxHashMap::default(),
        };
        simulation.scheduler.reserve(facts.nodes.len() + facts.groups.len());
        for node_facts in &facts.nodes {
            simulation.add_node(node_facts);
        }
        for pool in 0..facts.pools.len() {
            simulation.pool_totals[pool].before = simulation.weigh(pool);
        }
        for (at, group) in facts.groups.iter().enumerate() {
            for _ in 0..group.upcoming.min(facts.pools[group.pool].config.max_nodes) {
                match simulation.add_planned(at, Origin::Ordered) {
                    Some(node_id) => simulation.restate(node_id, State::Open),
                    // The group has no template, so no pod can be placed on the machine. It still counts towards
                    // `min_nodes`.
                    None => {
                        simulation.pool_totals[group.pool].staying += 1;
                        simulation.pool_totals[group.pool].staying_weight += simulation.weight_in(at, None);
                        simulation.group_totals[at].staying += 1;
                    }
                }
            }
        }
        simulation
    }

    fn add_node(&mut self, node_facts: &NodeFacts<'a>) {
        let facts = self.facts;
        let name = &node_facts.node.name;
        let template = node_facts.group.and_then(|group| facts.groups[group].template());
        let mut limits = facts.cluster.volume_limits.get(name).map(|limits| limits.by_driver.clone());
        if node_facts.phase == NodePhase::Starting {
            limits = limits.filter(|own| !own.is_empty()).or(template.map(|template| template.volume_limits.clone()));
        }
        let residents = node_facts.residents.cloned();
        let node_info = NodeInfo::new(as_it_will_be(node_facts, facts))
            .with_volume_limits(limits.unwrap_or_default())
            .with_residents(residents);
        let node_id = self.scheduler.add(node_info);
        if node_facts.phase == NodePhase::Starting {
            let node = self.scheduler[node_id].node.clone();
            facts.daemons.missing_from(&node, node_facts.pods).for_each(|daemon| self.scheduler.place(daemon, node_id));
            if let Some(group) = node_facts.group {
                self.note_if_unlocated(node_id, group);
            }
        }
        let state = match node_facts.phase {
            NodePhase::Ready | NodePhase::Starting if node_facts.is_interrupted() => State::Lost,
            NodePhase::Ready if node_facts.is_closed_to_finish() => State::Closed,
            NodePhase::Ready | NodePhase::Starting => State::Open,
            NodePhase::Cordoned | NodePhase::Unready => State::Closed,
            NodePhase::Draining(reason) | NodePhase::Terminating(reason) => State::Leaving(reason),
            NodePhase::Dead | NodePhase::LeavingElsewhere => State::Lost,
        };
        self.simulated_nodes.push(SimulatedNode {
            origin: Origin::Existing,
            pool: node_facts.pool,
            group: node_facts.group,
            state,
            placements: vec![],
        });
        self.count(node_id, 1);
        if self.is_being_emptied(node_id) {
            self.scheduler.set_drained(node_id, true);
        }
    }

    /// Adds a new node of the group, with its daemons, in the state `Absent`.
    pub(super) fn add_planned(&mut self, group: usize, origin: Origin) -> Option<NodeId> {
        let group_facts = &self.facts.groups[group];
        let template = group_facts.template()?;
        let template_node = group_facts.template_node().cloned().filter(|_| origin == Origin::Template);
        let node = template_node
            .unwrap_or_else(|| Arc::new(planned_node(&group_facts.key, self.simulated_nodes.len(), template)));
        let node_id = self.scheduler.add(NodeInfo::new(node).with_volume_limits(template.volume_limits.clone()));
        group_facts.daemons.iter().for_each(|daemon| self.scheduler.place(daemon, node_id));
        self.scheduler.set_present(node_id, false);
        let simulated = SimulatedNode {
            origin,
            pool: Some(group_facts.pool),
            group: Some(group),
            state: State::Absent,
            placements: vec![],
        };
        self.simulated_nodes.push(simulated);
        self.note_if_unlocated(node_id, group);
        self.room.get_mut().into_iter().for_each(|room| room.push(node_id));
        Some(node_id)
    }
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
    if let Some(template) = group.and_then(|group| group.template()).filter(|_| is_starting) {
        node.labels = template.labels.clone();
        node.labels.overlay(&node_facts.node.labels);
        for (name, amount) in template.allocatable.iter().filter(|(name, _)| node_facts.node.allocatable.get(name) == 0)
        {
            node.allocatable.set(name, amount);
        }
    }
    Arc::new(node)
}
