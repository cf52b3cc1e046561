//! Finds the nodes whose own disks hold a bound PersistentVolume. Such data outlives any pod, but not the machine.

use std::cell::OnceCell;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Machine, Name, NodeTerm, ObjectKey, Operator, Requirement, Volume, keys};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{NodeFacts, NodePhase};

/// Suffixes of the topology keys by which storage drivers name one node, such as `topology.topolvm.io/node` and
/// `openebs.io/nodeid`. A volume that is tied only to a zone is a network disk, even if that zone has a single node.
const NODE_KEYS: [&str; 7] = ["/hostname", "/host", "/node", "/nodeid", "/node-id", "/nodename", "/node-name"];

#[derive(Default)]
pub struct LocalVolumes<'a> {
    /// For each node, a volume whose only copy is on that node.
    by_node: FxHashMap<&'a Name, &'a Name>,
    /// The same, for the names of Nodes that no longer exist.
    by_lost_node: FxHashMap<&'a Name, &'a Name>,
}

impl<'a> LocalVolumes<'a> {
    pub(super) fn find(cluster: &'a ClusterState, nodes: &[NodeFacts<'a>]) -> Self {
        let mut found = Self::default();
        let mut index = LabelIndex { nodes, by_key: FxHashMap::default() };
        let users = OnceCell::new();
        for volume in bound_local_volumes(cluster, &mut index) {
            let mut holders = index.holders(volume);
            if holders.is_empty() {
                found.by_lost_node.extend(listed(volume).flat_map(|it| &it.values).map(|it| (it, &volume.name)));
            }
            if volume.local && holders.len() != 1 {
                // Nothing copies a `local` or `hostPath` volume. Its data is wherever it has been used.
                let used_on = users.get_or_init(|| nodes_by_volume(cluster, nodes)).get(&volume.name);
                if let Some(nodes) = used_on {
                    found.by_node.extend(nodes.iter().map(|node| (*node, &volume.name)));
                    continue;
                }
            } else {
                // Where a driver keeps copies on several nodes, the one that is least likely to be lost stays.
                let is_lasting =
                    |node_facts: &NodeFacts<'_>| node_facts.phase == NodePhase::Ready && node_facts.group.is_none();
                holders.sort_by_key(|it| (!is_lasting(it), it.phase != NodePhase::Ready, !it.node.ready));
                holders.truncate(1);
            }
            for holder in holders {
                found.by_node.entry(&holder.node.name).or_insert(&volume.name);
            }
        }
        found
    }

    pub fn on_node(&self, node_facts: &NodeFacts<'_>) -> Option<&'a Name> {
        self.by_node.get(&node_facts.node.name).copied()
    }

    /// A local volume of a machine whose Node was deleted.
    pub fn on_machine(&self, machine: &Machine) -> Option<&'a Name> {
        machine.node_ref.iter().chain(&machine.hostname).find_map(|name| self.by_lost_node.get(name).copied())
    }
}

/// For each volume, the nodes of the pods that mount it, and the node that the scheduler selected for its PVC.
fn nodes_by_volume<'a>(cluster: &'a ClusterState, nodes: &[NodeFacts<'a>]) -> FxHashMap<&'a Name, Vec<&'a Name>> {
    let chosen = cluster.claims.values().filter_map(|claim| Some((claim, claim.selected_node.as_ref()?)));
    let pods = nodes.iter().flat_map(|node_facts| node_facts.pods).filter(|pod| pod.must_leave());
    let mounted = pods.flat_map(|pod| {
        let claim = |name: &Name| cluster.claims.get(&ObjectKey::new(pod.spec.namespace.clone(), name.clone()));
        pod.spec.claims.iter().filter_map(move |name| Some((claim(name)?, pod.node.as_ref()?)))
    });
    let mut nodes: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for (volume, node) in chosen.chain(mounted).filter_map(|(claim, node)| Some((claim.volume.as_ref()?, node))) {
        nodes.entry(volume).or_default().push(node);
    }
    nodes
}

fn bound_local_volumes<'a>(cluster: &'a ClusterState, index: &mut LabelIndex<'_, 'a>) -> Vec<&'a Volume> {
    // Any other key whose value differs from node to node, such as a machine's id, names one node too.
    let mut names_a_node = |requirement: &'a Requirement| {
        NODE_KEYS.iter().any(|end| requirement.key.ends_with(end))
            || requirement.values.iter().any(|value| cluster.nodes.contains_key(value))
            || !keys::is_shared_place(&requirement.key) && index.is_unique(&requirement.key)
    };
    let mut volumes: Vec<_> =
        cluster.volumes.values().filter(|it| it.local || listed(it).any(&mut names_a_node)).collect();
    if !volumes.is_empty() {
        let claims = cluster.claims.values().filter_map(|claim| Some((claim.volume.as_ref()?, claim.ephemeral)));
        let is_ephemeral: FxHashMap<&Name, bool> = claims.collect();
        // A saved cluster may have the volumes without their claims.
        volumes.retain(|volume| is_ephemeral.get(&volume.name).map_or(volume.bound, |ephemeral| !ephemeral));
    }
    volumes
}

fn terms(volume: &Volume) -> impl Iterator<Item = &NodeTerm> {
    volume.node_affinity.iter().flat_map(|affinity| &affinity.terms)
}

/// The `In` requirements of the volume's node affinity.
fn listed(volume: &Volume) -> impl Iterator<Item = &Requirement> {
    let all = terms(volume).flat_map(|term| term.labels.requirements.iter().chain(&term.fields.requirements));
    all.filter(|requirement| requirement.operator == Operator::In)
}

/// Finds the nodes of a volume without a walk over all nodes for each volume.
struct LabelIndex<'m, 'a> {
    nodes: &'m [NodeFacts<'a>],
    by_key: FxHashMap<&'a Name, FxHashMap<&'a Name, Vec<usize>>>,
}

impl<'m, 'a> LabelIndex<'m, 'a> {
    fn by_value(&mut self, key: &'a Name) -> &FxHashMap<&'a Name, Vec<usize>> {
        self.by_key.entry(key).or_insert_with(|| {
            let mut by_value: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for (at, NodeFacts { node, .. }) in self.nodes.iter().enumerate() {
                let value = if key == "metadata.name" { Some(&node.name) } else { node.labels.get(key) };
                if let Some(value) = value {
                    by_value.entry(value).or_default().push(at);
                }
            }
            by_value
        })
    }

    /// Whether several nodes have the label, and no two of them have the same value.
    fn is_unique(&mut self, key: &'a Name) -> bool {
        let by_value = self.by_value(key);
        by_value.len() > 1 && by_value.values().all(|nodes| nodes.len() == 1)
    }

    /// The nodes that match the volume's node affinity, sorted by name.
    fn holders(&mut self, volume: &'a Volume) -> Vec<&'m NodeFacts<'a>> {
        let nodes = self.nodes;
        let mut likely: FxHashSet<usize> = FxHashSet::default();
        for requirement in listed(volume) {
            let by_value = self.by_value(&requirement.key);
            likely.extend(requirement.values.iter().filter_map(|value| by_value.get(value)).flatten());
        }
        let mut holders: Vec<_> = likely.into_iter().map(|at| &nodes[at]).collect();
        holders
            .retain(|it| volume.node_affinity.as_ref().is_some_and(|own| own.matches(&it.node.name, &it.node.labels)));
        holders.sort_by_key(|node_facts| &node_facts.node.name);
        holders
    }
}
