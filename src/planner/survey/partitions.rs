//! Nodes that fell silent together.
//!
//! One silent node has most likely died. Several that fall silent at once in one zone, group or host have more likely
//! lost their network, and will come back with their pods and their disks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Member, Survey};
use crate::model::{Name, Time};

/// Nodes that turn unready within this time of each other did so together.
const TOGETHER: Duration = Duration::from_mins(5);

/// What nodes can share that may cut them all off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Domain<'a> {
    Host(&'a Name),
    /// The nodes with no zone label count as one zone.
    Zone(Option<&'a Name>),
    Group(&'a Name, &'a Name),
}

/// What is known of a node that fell silent together with others.
pub struct Partition {
    pub since: Time,
    /// What it shares with them, such as `the zone b`.
    pub place: String,
    /// No node of that place is Ready, so nothing shows that the place can be reached.
    pub is_cut_off: bool,
}

#[derive(Default)]
pub struct Partitions<'a> {
    by_node: BTreeMap<&'a Name, Partition>,
    cut_off_zones: BTreeSet<&'a Name>,
}

impl<'a> Partitions<'a> {
    pub(super) fn find(survey: &Survey<'a>) -> Self {
        let mut silent: BTreeMap<Domain<'a>, Vec<(Time, &'a Name)>> = BTreeMap::new();
        for member in &survey.members {
            if let Some(since) = member.silent_since().filter(|_| !member.has_lost_its_machine()) {
                domains(survey, member).for_each(|it| silent.entry(it).or_default().push((since, &member.node.name)));
            }
        }
        silent.retain(|_, nodes| nodes.len() > 1);
        let mut found = Self::default();
        if silent.is_empty() {
            return found;
        }
        let ready = survey.members.iter().filter(|member| member.node.ready);
        let reachable: BTreeSet<Domain<'a>> = ready.flat_map(|member| domains(survey, member)).collect();
        for (domain, mut nodes) in silent {
            nodes.sort_unstable();
            let is_cut_off = !reachable.contains(&domain);
            for &(since, node) in nodes.windows(2).filter(|pair| pair[1].0 <= pair[0].0 + TOGETHER).flatten() {
                if found.by_node.get(node).is_none_or(|known| is_cut_off && !known.is_cut_off) {
                    found.by_node.insert(node, Partition { since, place: domain.describe(), is_cut_off });
                }
                if let (Domain::Zone(Some(zone)), true) = (domain, is_cut_off) {
                    found.cut_off_zones.insert(zone);
                }
            }
        }
        found
    }

    pub fn of(&self, member: &Member<'_>) -> Option<&Partition> {
        self.by_node.get(&member.node.name)
    }

    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub fn cuts_off(&self, zone: &Name) -> bool {
        self.cut_off_zones.contains(zone)
    }
}

fn domains<'a>(survey: &Survey<'a>, member: &Member<'a>) -> impl Iterator<Item = Domain<'a>> + use<'a> {
    let group = member.group.map(|at| &survey.groups[at]);
    let group = group.map(|group| Domain::Group(&survey.pools[group.pool].config.name, &group.config.name));
    let host = member.machine.and_then(|machine| machine.host.as_ref()).map(Domain::Host);
    [host, Some(Domain::Zone(member.node.zone())), group].into_iter().flatten()
}

impl Domain<'_> {
    fn describe(self) -> String {
        match self {
            Self::Host(host) => format!("the host {host}"),
            Self::Zone(Some(zone)) => format!("the zone {zone}"),
            Self::Zone(None) => "the cluster".to_owned(),
            Self::Group(_, group) => format!("the group {group}"),
        }
    }
}
