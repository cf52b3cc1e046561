//! Chooses the zone to assume for a planned node whose group spans several zones.
//!
//! Such a node has no zone yet. Treating it as a new zone would let it pass every anti-affinity and spread rule, and
//! machines would be bought for a pod that no zone can take. So the first pod with inter-pod constraints is tried in
//! each zone that the node may come up in, and the node is assumed to be in the first zone that fits. Racks and other
//! topology keys are handled the same way.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ebbtide_model::{Labels, Name, SharedSpec, keys};
use rustc_hash::FxHashMap;

use super::PlacementId;
use crate::facts::{ClusterFacts, NodeFacts};
use crate::scheduling::{NodeId, SchedulerState};

/// A node whose labels leave some of its topology domains open.
struct Unlocated {
    /// The possible locations. Each is a full set of values for the open keys.
    possible: Rc<[Labels]>,
    /// The placement that a location was chosen for. The choice lasts while that pod is placed on this node.
    chosen_for: Option<PlacementId>,
}

/// The zone key and the topology keys that the pending pods use, leaving out keys that no node has.
fn topology_keys(facts: &ClusterFacts<'_>) -> Vec<Name> {
    let specs = facts.cluster.unbound_pods.values().map(|pod| &pod.spec);
    let used = specs.flat_map(|spec| {
        let terms = spec.affinity.iter().chain(&spec.anti_affinity).map(|term| &term.topology_key);
        terms.chain(spec.spread.iter().map(|constraint| &constraint.topology_key))
    });
    let mut wanted = BTreeSet::from([keys::ZONE]);
    wanted.extend(used.map(Name::as_str).filter(|key| *key != keys::HOSTNAME));
    // A label that repeats its node's name is another kind of hostname, and a new node does get a new one.
    let is_shared =
        |key: &&str| facts.nodes.iter().any(|it| it.node.labels.get(key).is_some_and(|own| *own != it.node.name));
    wanted.into_iter().filter(is_shared).map(Name::from).collect()
}

/// The locations of the group's Ready nodes, plus the zones that the provider names. If the provider names none, and
/// the group has no Ready node or is known to span zones, the locations of all nodes are added.
fn possible_locations(facts: &ClusterFacts<'_>, group: usize, unknown: &[Name]) -> Rc<[Labels]> {
    let group_facts = &facts.groups[group];
    let location = |node_facts: &NodeFacts<'_>| -> Labels {
        unknown.iter().filter_map(|key| Some((key.clone(), node_facts.node.labels.get(key)?.clone()))).collect()
    };
    let nodes = facts.pools[group_facts.pool].nodes.iter().map(|at| &facts.nodes[*at]);
    let mut possible: BTreeSet<Labels> =
        nodes.filter(|it| it.group == Some(group) && it.node.ready).map(location).collect();
    let listing = group_facts.listing().filter(|_| unknown.iter().any(|key| key == keys::ZONE));
    if let Some(zones) = listing.map(|listing| &listing.zones).filter(|zones| !zones.is_empty()) {
        let is_unseen = |zone: &&Name| !possible.iter().any(|known| known.has(keys::ZONE, zone));
        let unseen: Vec<Labels> =
            zones.iter().filter(is_unseen).map(|it| Labels::from_iter([(keys::ZONE, it.clone())])).collect();
        possible.extend(unseen);
    } else if possible.is_empty() || listing.is_some_and(|it| it.varying_labels.iter().any(|key| key == keys::ZONE)) {
        possible.extend(facts.nodes.iter().map(location).filter(|location| !location.is_empty()));
    }
    if possible.is_empty() {
        // No node has a zone yet, so the first one may stand for all.
        possible.insert(Labels::from_iter([(keys::ZONE, keys::SOME_ZONE)]));
    }
    possible.into_iter().collect()
}

#[derive(Default)]
pub struct Locations {
    unlocated: BTreeMap<NodeId, Unlocated>,
    topology_keys: OnceCell<Vec<Name>>,
    /// The possible locations of a new node, keyed by group and by the topology keys that the node lacks.
    possible: FxHashMap<(usize, Vec<Name>), Rc<[Labels]>>,
}

impl Locations {
    /// Records a starting or planned node as unlocated, if any of its topology domains is in doubt.
    pub fn note(&mut self, facts: &ClusterFacts<'_>, node_id: NodeId, labels: &Labels, group: usize) {
        let known = self.topology_keys.get_or_init(|| topology_keys(facts));
        let mut unknown: Vec<Name> = known.iter().filter(|key| !labels.contains(key)).cloned().collect();
        unknown.extend(labels.has(keys::ZONE, keys::SOME_ZONE).then(|| keys::ZONE.into()));
        if unknown.is_empty() {
            return;
        }
        let possible = self.possible.entry((group, unknown));
        let possible =
            possible.or_insert_with_key(|(group, unknown)| possible_locations(facts, *group, unknown)).clone();
        // The nodes of some groups have no such label at all, and then there is no doubt.
        if possible.iter().any(|location| !location.is_empty()) {
            self.unlocated.insert(node_id, Unlocated { possible, chosen_for: None });
        }
    }

    pub fn unlocated(&self) -> impl Iterator<Item = NodeId> {
        self.unlocated.keys().copied()
    }

    pub fn is_located(&self, node_id: NodeId) -> bool {
        !self.unlocated.contains_key(&node_id)
    }

    /// Whether the node's location is still to be chosen. `is_on_it` says whether a placement is on that node.
    pub fn is_open(&self, node_id: NodeId, is_on_it: impl FnOnce(PlacementId) -> bool) -> bool {
        self.unlocated.get(&node_id).is_some_and(|unlocated| !unlocated.chosen_for.is_some_and(is_on_it))
    }

    /// Whether the pod fits in one of the node's possible locations. If so, the node is left in that location.
    pub fn choose(
        &mut self,
        scheduler: &mut SchedulerState,
        spec: &SharedSpec,
        node_id: NodeId,
        id: Option<PlacementId>,
    ) -> bool {
        let Some(unlocated) = self.unlocated.get_mut(&node_id) else { return false };
        unlocated.chosen_for = id;
        let fits = unlocated.possible.iter().any(|location| {
            scheduler.set_location(node_id, location.clone());
            let prefiltered = scheduler.pre_filter(spec);
            scheduler.fits(&prefiltered, node_id)
        });
        // A template node (`id` is `None`) stays in the last location tried, so that the filters can report why the pod
        // does not fit there.
        if !fits && id.is_some() {
            scheduler.set_location(node_id, Labels::default());
        }
        fits
    }
}
