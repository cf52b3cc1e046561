//! Matches each node to its pool, group and machine.
//!
//! The result is cached, since the config, the Nodes and the provider listings change far less often than pods.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use ebbtide_model::snapshot::{ClusterState, NodeIndex, all_alike, match_alike};
use ebbtide_model::{Listing, Name, Node, Taint, keys};
use rustc_hash::FxHashMap;

use super::{GroupFacts, PoolFacts, template};

#[derive(Debug)]
pub struct Ownership {
    nodes: Arc<BTreeMap<Name, Arc<Node>>>,
    /// One entry for each node, sorted by node name.
    pub owner: Vec<NodeOwner>,
    pub groups: Vec<GroupOwnership>,
    /// How many zones the nodes are in. The nodes with no zone label count as one zone.
    pub zones: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NodeOwner {
    pub pool: Option<usize>,
    pub group: Option<usize>,
    /// The machine's index in the group's listing.
    pub machine: Option<usize>,
    /// For a virtual node, in place of `pool`: the pool whose selector it matches.
    pub virtual_in: Option<usize>,
    pub is_outside_selector: bool,
    pub is_burst: bool,
    pub zone: usize,
}

#[derive(Debug, Default)]
pub struct GroupOwnership {
    listing: Option<Arc<Listing>>,
    /// The indices, in the listing, of the machines with no Node.
    pub nodeless: Vec<usize>,
    /// The live nodes from which the group's template is derived.
    pub samples: Vec<usize>,
}

impl Ownership {
    pub fn new(cluster: &ClusterState, pools: &[PoolFacts<'_>], groups: &[GroupFacts<'_>]) -> Self {
        let of_group =
            |group: &GroupFacts<'_>| GroupOwnership { listing: group.listing().cloned(), ..Default::default() };
        let mut ownership = Self {
            nodes: cluster.nodes.clone(),
            owner: Vec::with_capacity(cluster.nodes.len()),
            groups: groups.iter().map(of_group).collect(),
            zones: 0,
        };
        let machines = ownership.match_machines(cluster);
        // A provider's listing says which nodes are a group's. Only groups with no listing are matched by selector.
        let unlisted = groups.iter().enumerate().filter(|(_, group)| group.listing().is_none());
        let selectors: Vec<_> = unlisted.map(|(at, group)| (at, group.config.selector())).collect();
        let mut zones = FxHashMap::default();
        let nodes: Vec<&Node> = cluster.nodes.values().map(|node| &**node).collect();
        for (at, node) in nodes.iter().enumerate() {
            let next_zone = zones.len();
            let mut owner = NodeOwner { zone: *zones.entry(node.zone()).or_insert(next_zone), ..NodeOwner::default() };
            let selected = pools.iter().position(|pool| pool.selector.matches(&node.labels));
            if let Some(&(group, machine)) = machines.get(&ptr::from_ref(*node)) {
                (owner.pool, owner.group, owner.machine) = (Some(groups[group].pool), Some(group), Some(machine));
                owner.is_outside_selector = selected != owner.pool;
            } else if node.is_virtual() {
                owner.virtual_in = selected;
            } else if let Some(pool) = selected {
                let mut own = selectors.iter().filter(|(group, _)| groups[*group].pool == pool);
                (owner.pool, owner.group) = (selected, own.find(|(_, it)| it.matches(&node.labels)).map(|it| it.0));
            }
            owner.is_burst = node.is_burst(owner.group.is_some());
            if let Some(group) = owner.group.filter(|_| owner.is_burst) {
                ownership.groups[group].samples.push(at);
            }
            ownership.owner.push(owner);
        }
        for (own, group) in ownership.groups.iter_mut().zip(groups) {
            template::keep_samples(&mut own.samples, &nodes, group.config);
        }
        Self { zones: zones.len(), ..ownership }
    }

    /// Whether the Nodes and the listings still give this result. The caller checks that the config is unchanged.
    pub fn is_still_valid(&self, cluster: &ClusterState, groups: &[GroupFacts<'_>]) -> bool {
        self.groups.iter().zip(groups).all(|(own, group)| own.listing.as_ref() == group.listing())
            && (Arc::ptr_eq(&self.nodes, &cluster.nodes) || all_alike(&self.nodes, &cluster.nodes, are_tied_alike))
    }

    /// The group and the machine of each Node that some provider lists, keyed by the Node's memory address.
    fn match_machines(&mut self, cluster: &ClusterState) -> FxHashMap<*const Node, (usize, usize)> {
        let mut matched = FxHashMap::default();
        if self.groups.iter().all(|group| group.listing.is_none()) {
            return matched;
        }
        let index = NodeIndex::new(cluster);
        matched.reserve(cluster.nodes.len());
        for (at, group) in self.groups.iter_mut().enumerate() {
            for (place, machine) in group.listing.iter().flat_map(|listing| &listing.machines).enumerate() {
                let first =
                    index.node_of(machine).map(|node| *matched.entry(ptr::from_ref(node)).or_insert((at, place)));
                if first != Some((at, place)) {
                    group.nodeless.push(place);
                }
            }
        }
        matched
    }
}

/// Ignores our soft steering taints, which change all the time and have no bearing on ownership.
fn are_tied_alike(one: &Node, other: &Node) -> bool {
    let is_lasting = |taint: &&Taint| ![keys::CANDIDATE, keys::PROMISED].contains(&taint.key.as_str());
    match_alike(one, other)
        && one.annotations == other.annotations
        && one.taints.iter().filter(is_lasting).eq(other.taints.iter().filter(is_lasting))
}
