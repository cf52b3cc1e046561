//! Detects nodes that became unready together, and so may only be cut off by a network partition.
//!
//! One unready node has most likely died. Several that become unready at once in one zone, group or physical host have
//! more likely lost their network, and will come back with their pods and their disks. A node is "silent" here if it is
//! unready and was Ready before.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::{Name, Time};

use super::{ClusterFacts, NodeFacts};

/// Nodes that become unready within this time of each other count as having failed together.
const TOGETHER: Duration = Duration::from_mins(5);

/// A failure domain: something that nodes share, and that can cut them all off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Domain<'a> {
    Host(&'a Name),
    /// The nodes with no zone label count as one zone.
    Zone(Option<&'a Name>),
    Group(&'a Name, &'a Name),
}

/// What is known of a node that may only be cut off.
pub struct Partition {
    pub since: Time,
    /// The domain that the node shares with the other silent nodes, such as `the zone b`.
    pub place: String,
    pub extent: Extent,
    /// When the domain last showed signs of recovery. Nodes return minutes apart, so each sign restarts the wait.
    pub healing: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// No other node is known to have become unready at the same time.
    Alone,
    Several,
    /// No node of the domain is Ready, so nothing shows that the domain can be reached.
    WholePlace,
}

#[derive(Default)]
pub struct Partitions<'a> {
    by_node: BTreeMap<&'a Name, Partition>,
    cut_off_zones: BTreeSet<&'a Name>,
}

/// The nodes of one domain that has a silent node.
#[derive(Default)]
struct Place<'a> {
    /// The silent nodes, sorted: when each became unready, its name, and whether an earlier plan found it partitioned.
    silent: Vec<(Time, &'a Name, bool)>,
    /// Since when some node has been Ready.
    reachable: Option<Time>,
    /// The latest change of any node's Ready condition, and the creation time of that Node.
    last_change: Option<(Time, Time)>,
}

impl Place<'_> {
    fn healing(&self, since: Time) -> Option<Time> {
        let returned = self.last_change.filter(|(_, created)| *created < since).map(|(changed, _)| changed);
        returned.max(self.reachable).filter(|at| *at > since + TOGETHER)
    }
}

impl<'a> Partitions<'a> {
    pub(super) fn find(facts: &ClusterFacts<'a>) -> Self {
        let mut found = Self::default();
        for (domain, place) in places(facts) {
            for (at, &(since, node, was_partitioned)) in place.silent.iter().enumerate() {
                let mut neighbours =
                    at.checked_sub(1).into_iter().chain([at + 1]).filter_map(|at| place.silent.get(at));
                let is_together = neighbours.any(|(other, ..)| other.since(since).max(since.since(*other)) <= TOGETHER);
                let extent = match place.reachable {
                    _ if !is_together && !was_partitioned => Extent::Alone,
                    Some(_) => Extent::Several,
                    None => Extent::WholePlace,
                };
                if let (Domain::Zone(Some(zone)), Extent::WholePlace) = (domain, extent) {
                    found.cut_off_zones.insert(zone);
                }
                let mut own = Partition { since, place: domain.describe(), extent, healing: place.healing(since) };
                if let Some(known) = found.by_node.remove(node) {
                    let healing = own.healing.max(known.healing);
                    own = Partition { healing, ..if own.extent > known.extent { own } else { known } };
                }
                found.by_node.insert(node, own);
            }
        }
        found
    }

    pub fn to_remember<'m>(&self, nodes: impl Iterator<Item = &'m NodeFacts<'m>>) -> BTreeSet<Name> {
        let is_partitioned =
            |node_facts: &&NodeFacts<'_>| self.of(node_facts).is_some_and(|it| it.extent > Extent::Alone);
        nodes.take_while(|_| !self.is_empty()).filter(is_partitioned).map(|it| it.node.name.clone()).collect()
    }

    pub fn of(&self, node_facts: &NodeFacts<'_>) -> Option<&Partition> {
        self.by_node.get(&node_facts.node.name)
    }

    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub fn cuts_off(&self, zone: &Name) -> bool {
        self.cut_off_zones.contains(zone)
    }
}

fn places<'a>(facts: &ClusterFacts<'a>) -> BTreeMap<Domain<'a>, Place<'a>> {
    let mut places: BTreeMap<Domain<'a>, Place<'a>> = BTreeMap::new();
    for node_facts in &facts.nodes {
        if let Some(since) = node_facts.silent_since().filter(|_| !node_facts.has_lost_its_machine()) {
            let name = &node_facts.node.name;
            let was_partitioned =
                node_facts.pool.is_some_and(|pool| facts.pools[pool].timers.partitioned.contains(name));
            for domain in domains(facts, node_facts) {
                places.entry(domain).or_default().silent.push((since, name, was_partitioned));
            }
        }
    }
    if places.is_empty() {
        return places;
    }
    for node_facts in &facts.nodes {
        let created = node_facts.node.created.unwrap_or_default();
        let changed = node_facts.node.ready_changed.unwrap_or(created);
        for domain in domains(facts, node_facts) {
            let Some(place) = places.get_mut(&domain) else { continue };
            if node_facts.node.ready {
                place.reachable = Some(place.reachable.map_or(changed, |known| known.min(changed)));
            }
            // A new node's first status says nothing of the old ones.
            if place.silent.iter().any(|(since, ..)| created < *since) {
                place.last_change = place.last_change.max(Some((changed, created)));
            }
        }
    }
    places.values_mut().for_each(|place| place.silent.sort_unstable());
    places
}

fn domains<'a>(facts: &ClusterFacts<'a>, node_facts: &NodeFacts<'a>) -> impl Iterator<Item = Domain<'a>> + use<'a> {
    let group = node_facts.group.map(|at| &facts.groups[at]);
    let group = group.map(|group| Domain::Group(&facts.pools[group.pool].config.name, &group.config.name));
    let host = node_facts.machine.and_then(|machine| machine.host.as_ref()).map(Domain::Host);
    [host, Some(Domain::Zone(node_facts.node.zone())), group].into_iter().flatten()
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
