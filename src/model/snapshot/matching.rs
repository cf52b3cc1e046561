//! Matches machines to Nodes. IP addresses are never used as evidence, because they are reused.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ClusterState;
use crate::{Machine, Name, Node};

/// How far the provider's clock and the API server's may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(600);

/// Finds a machine's Node among all Nodes.
pub struct NodeIndex<'a> {
    cluster: &'a ClusterState,
    by_provider_id: FxHashMap<&'a str, &'a Node>,
    by_uuid: OnceCell<FxHashMap<String, Option<&'a Node>>>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(cluster: &'a ClusterState) -> Self {
        let mut by_provider_id: FxHashMap<&str, &Node> = FxHashMap::default();
        by_provider_id.reserve(cluster.nodes.len());
        for node in cluster.nodes.values() {
            if let Some(id) = &node.provider_id {
                // A machine that registered again under another name leaves its old Node behind.
                let known = by_provider_id.entry(id).or_insert(node);
                if (node.ready, node.created) > (known.ready, known.created) {
                    *known = node;
                }
            }
        }
        Self { cluster, by_provider_id, by_uuid: OnceCell::new() }
    }

    /// Matches by provider ID, and failing that by the provider's node reference, the SMBIOS UUID or the hostname.
    pub fn node_of(&self, machine: &Machine) -> Option<&'a Node> {
        if let Some(node) = machine.provider_id.as_ref().and_then(|id| self.by_provider_id.get(id.as_str())) {
            return Some(node);
        }
        let plausible = |node: &&Node| !ids_conflict(machine, node);
        let named = |name: &Name| self.cluster.nodes.get(name).map(|node| &**node);
        (machine.node_ref.as_ref().and_then(named).filter(plausible))
            .or_else(|| self.with_uuid(machine.system_uuid.as_ref()?).filter(plausible))
            .or_else(|| {
                let hostname = machine.hostname.as_ref()?;
                named(hostname).or_else(|| self.with_short_name(hostname)).filter(plausible)
            })
    }

    /// A UUID that several nodes share identifies none of them.
    fn with_uuid(&self, uuid: &str) -> Option<&'a Node> {
        let by_uuid = self.by_uuid.get_or_init(|| {
            let mut index = FxHashMap::default();
            for node in self.cluster.nodes.values().filter(|node| !node.info.system_uuid.is_empty()) {
                let entry = index.entry(node.info.system_uuid.to_ascii_lowercase());
                entry.and_modify(|shared| *shared = None).or_insert(Some(&**node));
            }
            index
        });
        *by_uuid.get(&uuid.to_ascii_lowercase())?
    }

    /// The node named `hostname` plus a domain, if there is exactly one.
    fn with_short_name(&self, hostname: &str) -> Option<&'a Node> {
        let stem = Name::from(format!("{hostname}."));
        let after = self.cluster.nodes.range::<Name, _>(&stem..);
        let mut found = after.take_while(|(name, _)| name.starts_with(stem.as_str())).map(|(_, node)| &**node);
        found.next().filter(|_| found.next().is_none() && !hostname.contains('.'))
    }
}

/// Whether two versions of a Node agree in every field that matching reads.
pub fn match_alike(one: &Node, other: &Node) -> bool {
    (&one.name, &one.uid, one.created, one.ready) == (&other.name, &other.uid, other.created, other.ready)
        && (&one.provider_id, &one.info, &one.labels) == (&other.provider_id, &other.info, &other.labels)
}

pub fn all_alike(
    before: &BTreeMap<Name, Arc<Node>>,
    after: &BTreeMap<Name, Arc<Node>>,
    are_alike: impl Fn(&Node, &Node) -> bool,
) -> bool {
    before.len() == after.len()
        && before.values().zip(after.values()).all(|(old, new)| Arc::ptr_eq(old, new) || are_alike(old, new))
}

/// Whether a Node that matched no machine might still be this machine's. If so, the machine must not be destroyed
/// without a drain.
pub fn could_be(machine: &Machine, node: &Node) -> bool {
    let predates = machine.created.zip(node.created).is_some_and(|(machine, node)| node + CLOCK_SKEW < machine);
    !predates && !ids_conflict(machine, node) && !node.is_control_plane()
}

/// Whether the provider IDs prove that the two differ. IDs of different schemes prove nothing: a VM on Proxmox may join
/// as `talos://`.
fn ids_conflict(machine: &Machine, node: &Node) -> bool {
    let (Some(ours), Some(theirs)) = (&machine.provider_id, &node.provider_id) else {
        return false;
    };
    ours != theirs && ours.split(':').next() == theirs.split(':').next()
}

/// A [`NodeIndex`] that is built on first use.
pub struct LazyIndex<'a> {
    state: &'a ClusterState,
    index: OnceCell<NodeIndex<'a>>,
}

impl<'a> LazyIndex<'a> {
    pub fn new(state: &'a ClusterState) -> Self {
        Self { state, index: OnceCell::new() }
    }

    pub fn get(&self) -> &NodeIndex<'a> {
        self.index.get_or_init(|| NodeIndex::new(self.state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;
    use crate::snapshot::Object;

    fn node(name: &str, provider_id: Option<&str>) -> Node {
        Node { name: name.into(), provider_id: provider_id.map(Name::from), ..Node::default() }
    }

    fn found(nodes: Vec<Node>, machine: &Machine) -> Option<String> {
        let cluster: ClusterState = nodes.into_iter().map(|node| Object::Node(Arc::new(node))).collect();
        NodeIndex::new(&cluster).node_of(machine).map(|node| node.name.to_string())
    }

    #[test]
    fn a_name_counts_only_where_no_provider_id_contradicts_it() {
        let machine =
            Machine { provider_id: Some("proxmox://a/7".into()), hostname: Some("w".into()), ..Machine::default() };
        assert_eq!(found(vec![node("w", Some("proxmox://b/7"))], &machine), None);
        assert_eq!(found(vec![node("w.lan", Some("talos://nocloud/10.0.0.7"))], &machine).unwrap(), "w.lan");
        assert_eq!(found(vec![node("w.a", None), node("w.b", None)], &machine), None);
        assert_eq!(found(vec![node("w", None), node("x", Some("proxmox://a/7"))], &machine).unwrap(), "x");
    }

    #[test]
    fn a_node_with_no_provider_id_could_be_any_machine_made_before_it() {
        let machine = Machine { created: Some(Time::from_seconds(10_000)), ..Machine::default() };
        let joined = |seconds| Node { created: Some(Time::from_seconds(seconds)), ..node("n", None) };
        assert!(could_be(&machine, &joined(10_060)));
        assert!(!could_be(&machine, &joined(1000)));
    }
}
