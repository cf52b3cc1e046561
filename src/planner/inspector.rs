//! A read-only view of nodes and machines, for the commands that list them or change them manually.

use ebbtide_model::{Brake, GroupKey, Machine, Name, Node, Pod, Resources};

use super::facts::{ClusterFacts, NodePhase};
use super::provisioning::choice;
use super::provisioning::limits::may_buy;
use super::simulation::Simulation;
use super::{AddReason, Input};

pub struct NodeReport<'a> {
    pub node: &'a Node,
    pub pods: &'a [Pod],
    pub pool: Option<&'a Name>,
    pub group: Option<&'a GroupKey>,
    pub machine: Option<&'a Machine>,
    pub is_burst: bool,
    pub is_starting: bool,
    /// ebbtide, another autoscaler or the provider is removing the node.
    pub is_leaving: bool,
    pub score: f64,
    pub allocated: &'a Resources,
    /// A bound PersistentVolume whose only copy is on this machine.
    pub local_volume: Option<&'a Name>,
}

/// A machine with no Node.
pub struct MachineReport<'a> {
    pub machine: &'a Machine,
    pub group: &'a GroupKey,
    pub is_booting: bool,
    /// A bound PersistentVolume whose only copy is on this machine.
    pub local_volume: Option<&'a Name>,
}

pub struct Inspector<'a> {
    facts: ClusterFacts<'a>,
}

impl<'a> Inspector<'a> {
    pub fn new(input: Input<'a>) -> Self {
        Self { facts: ClusterFacts::new(input) }
    }

    /// Every node, sorted by name.
    pub fn nodes(&self) -> impl Iterator<Item = NodeReport<'_>> {
        self.facts.nodes.iter().map(|node_facts| NodeReport {
            node: node_facts.node,
            pods: node_facts.pods,
            pool: node_facts.pool.map(|pool| &self.facts.pools[pool].config.name),
            group: node_facts.group.map(|group| &self.facts.groups[group].key),
            machine: node_facts.machine,
            is_burst: node_facts.is_burst,
            is_starting: node_facts.phase == NodePhase::Starting,
            is_leaving: node_facts.phase.has_our_taint() || node_facts.phase == NodePhase::LeavingElsewhere,
            score: node_facts.score,
            allocated: &node_facts.totals.allocated,
            local_volume: self.facts.local_volumes.on_node(node_facts),
        })
    }

    pub fn nodeless(&self) -> impl Iterator<Item = MachineReport<'_>> {
        self.facts.groups.iter().flat_map(move |group| {
            let report = move |&machine| MachineReport {
                machine,
                group: &group.key,
                is_booting: self.facts.is_booting(group, machine),
                local_volume: self.facts.local_volumes.on_machine(machine),
            };
            group.nodeless.iter().map(report)
        })
    }

    /// The brakes of the input, and the brakes that the snapshot shows.
    pub fn brakes(&self) -> &[Brake] {
        &self.facts.brakes
    }

    /// How many machines of the group, up to `most`, the limits and brakes allow, and why one more is not allowed.
    pub fn allowance(&self, group: &GroupKey, most: u32) -> (u32, Option<String>) {
        let Some(offering) =
            self.facts.groups.iter().position(|own| own.key == *group).map(|at| self.facts.offerings.named(at, None))
        else {
            return (0, Some(format!("there is no group {group}")));
        };
        let mut simulation = Simulation::new(&self.facts);
        for allowed in 0..most {
            if let Err(limit_error) = may_buy(&simulation, offering) {
                return (allowed, Some(limit_error.to_string()));
            }
            choice::buy(&mut simulation, offering, AddReason::Requested);
        }
        (most, None)
    }
}
