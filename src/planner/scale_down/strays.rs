//! Chooses which machines with no Node to destroy: those that failed, never joined, or lost their Node.

use std::collections::BTreeMap;

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::could_be;
use ebbtide_model::{Brake, BrakeKind, Machine, MachineState, Name, Time};

use crate::facts::{ClusterFacts, GroupFacts, NodeFacts};
use crate::{DestroyReason, Destruction};

#[derive(Default)]
pub struct Strays {
    pub destroy: Vec<Destruction>,
    pub brake: Option<Brake>,
    /// The new value of `Timers::nodeless`.
    pub nodeless: BTreeMap<Name, Time>,
    /// The pool's new entry in `Hints::booting`, sorted.
    pub booting: Vec<Name>,
}

pub fn strays(facts: &ClusterFacts<'_>, pool: usize) -> Strays {
    let pool_facts = &facts.pools[pool];
    let groups = &facts.groups[pool_facts.groups.clone()];
    let machines = || groups.iter().flat_map(|group| group.nodeless.iter().map(move |machine| (group, *machine)));
    let deleting = machines().filter(|(_, machine)| machine.state == MachineState::Deleting).count();
    let most = (pool_facts.config.brakes.max_strays as usize).saturating_sub(deleting);
    let mut strays = Strays::default();
    let mut kept = Vec::new();
    for (group, machine) in machines() {
        let Some((reason, detail)) = strays.judge(facts, group, machine) else { continue };
        if pool_facts.config.mode == Mode::GrowOnly || facts.removal_brakes(group, None).next().is_some() {
            continue;
        }
        // At the group's minimum, to destroy a machine is to buy another, which may fail in the same way.
        if group.listing().is_some_and(|listing| listing.is_at_min()) && facts.growth_brake(group).is_some() {
            continue;
        }
        let is_unmatched = |node_facts: &&NodeFacts<'_>| node_facts.machine.is_none();
        if let Some(node_facts) =
            facts.nodes.iter().filter(is_unmatched).find(|node_facts| could_be(machine, node_facts.node))
        {
            kept.push(format!("{} may be the node {}, which matches no machine", machine.id, node_facts.node.name));
        } else if let Some(volume) = facts.local_volumes.on_machine(machine).filter(|_| reason == DestroyReason::Stray)
        {
            kept.push(format!("{} has the only copy of the bound volume {volume}", machine.id));
        } else if strays.destroy.len() >= most {
            kept.push(format!("{} waits for its turn", machine.id));
        } else {
            strays.destroy.push(Destruction {
                machine: machine.id.clone(),
                reason,
                group: group.key.group.clone(),
                detail,
            });
        }
    }
    strays.booting.sort_unstable();
    strays.brake = kept.first().map(|first| {
        Brake::on_pool(BrakeKind::Strays, &pool_facts.config.name, format!("{} with no Node kept: {first}", kept.len()))
    });
    strays
}

impl Strays {
    /// Why the machine should go, if its time is up.
    fn judge(
        &mut self,
        facts: &ClusterFacts<'_>,
        group: &GroupFacts<'_>,
        machine: &Machine,
    ) -> Option<(DestroyReason, String)> {
        let pool = &facts.pools[group.pool];
        let timeout = humantime::format_duration(pool.config.startup_timeout);
        let key = Name::from(format!("{}/{}", group.key.group, machine.id));
        match &machine.state {
            MachineState::Deleting => return None,
            MachineState::Failed { message, .. } => return Some((DestroyReason::Failed, message.clone())),
            _ if machine.interrupted => return Some((DestroyReason::Failed, "its provider is taking it away".into())),
            _ if facts.is_booting(group, machine) => {
                self.booting.push(key);
                return None;
            }
            _ => {}
        }
        let watched = facts.input.memory.hints.booting.get(&pool.config.name);
        let never_seen_to_join = watched.is_some_and(|keys| keys.binary_search(&key).is_ok());
        if machine.node_ref.is_none() && (never_seen_to_join || machine.state == MachineState::Starting) {
            self.booting.push(key);
            return Some((DestroyReason::NeverJoined, format!("it has not joined within {timeout}")));
        }
        // The machine may have had a Node a moment ago, and its kubelet may register again, so wait before destroying
        // it.
        let since = pool.timers.nodeless.get(&key).copied();
        self.nodeless.insert(key, since.unwrap_or(facts.input.now));
        (facts.has_waited(since, pool.config.startup_timeout))
            .then(|| (DestroyReason::Stray, format!("it has had no Node for {timeout}")))
    }
}
