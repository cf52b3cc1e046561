//! What the survey tells commands that list or change nodes by hand.

use ebbtide_model::{Brake, GroupKey, Machine, Name, Node, Pod, Resources};

use super::draft::Draft;
use super::survey::Standing;
use super::{AddReason, Survey};

pub struct NodeFacts<'a> {
    pub node: &'a Node,
    pub pods: &'a [Pod],
    pub pool: Option<&'a Name>,
    pub group: Option<&'a GroupKey>,
    pub machine: Option<&'a Machine>,
    pub is_burst: bool,
    pub is_starting: bool,
    /// We, another autoscaler or its provider are removing it.
    pub is_leaving: bool,
    pub score: f64,
    pub allocated: &'a Resources,
    /// A bound volume of which it has the only copy.
    pub local_volume: Option<&'a Name>,
}

/// A machine with no Node.
pub struct MachineFacts<'a> {
    pub machine: &'a Machine,
    pub group: &'a GroupKey,
    pub is_booting: bool,
    /// A bound volume of which it has the only copy.
    pub local_volume: Option<&'a Name>,
}

impl Survey<'_> {
    /// In the order of their names.
    pub fn nodes(&self) -> impl Iterator<Item = NodeFacts<'_>> {
        self.members.iter().map(|member| NodeFacts {
            node: member.node,
            pods: member.pods,
            pool: member.pool.map(|pool| &self.pools[pool].config.name),
            group: member.group.map(|group| &self.groups[group].key),
            machine: member.machine,
            is_burst: member.is_burst,
            is_starting: member.standing == Standing::Starting,
            is_leaving: member.standing.has_our_taint() || member.standing == Standing::LeavingElsewhere,
            score: member.score,
            allocated: &member.totals.allocated,
            local_volume: self.local_volumes.on_node(member),
        })
    }

    pub fn nodeless(&self) -> impl Iterator<Item = MachineFacts<'_>> {
        self.groups.iter().flat_map(move |group| {
            let facts = move |&machine| MachineFacts {
                machine,
                group: &group.key,
                is_booting: self.is_booting(group, machine),
                local_volume: self.local_volumes.on_machine(machine),
            };
            group.nodeless.iter().map(facts)
        })
    }

    /// Those that follow from history, and those that the snapshot shows.
    pub fn brakes(&self) -> &[Brake] {
        &self.brakes
    }

    /// How many machines of the group, up to `most`, every limit and brake allows, and what stops the next.
    pub fn allowance(&self, group: &GroupKey, most: u32) -> (u32, Option<String>) {
        let Some(at) = self.groups.iter().position(|own| own.key == *group) else {
            return (0, Some(format!("there is no group {group}")));
        };
        let mut draft = Draft::new(self);
        for allowed in 0..most {
            if let Err(denial) = draft.may_buy(at) {
                return (allowed, Some(denial.to_string()));
            }
            draft.buy(at, AddReason::Requested);
        }
        (most, None)
    }
}
