//! Maps nodes to the domains of one topology key.

use ebbtide_model::{Name, NodeSelector, Selector, Toleration};
use rustc_hash::FxHashMap;

use crate::scheduling::{NodeId, NodeInfo};

pub type Domain = u32;

/// A topology key, and the nodes that count for it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// The default, an empty key, makes the whole cluster one domain.
    pub key: Name,
    /// Other labels that a node must have.
    pub other_keys: Vec<Name>,
    pub node_selector: Selector,
    pub node_affinity: Option<NodeSelector>,
    /// If given, only nodes whose taints these tolerate.
    pub tolerations: Option<Vec<Toleration>>,
}

impl Scope {
    /// Every node that has the key.
    pub fn whole(key: &Name) -> Self {
        Self { key: key.clone(), ..Self::default() }
    }

    fn value_of<'a>(&'a self, node_info: &'a NodeInfo) -> Option<&'a Name> {
        let node = &node_info.node;
        let tolerated =
            |with: &Vec<Toleration>| node.taints.iter().all(|taint| !taint.is_hard() || taint.is_tolerated_by(with));
        let counts = self.other_keys.iter().all(|key| node.labels.contains(key))
            && self.node_selector.matches(&node.labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
            && self.tolerations.as_ref().is_none_or(tolerated);
        if self.key.is_empty() { Some(&self.key) } else { node_info.domain(&self.key).filter(|_| counts) }
    }
}

pub struct Topology {
    scope: Scope,
    by_value: FxHashMap<Name, Domain>,
    by_node: Vec<Option<Domain>>,
    /// For each domain, how many nodes are present.
    nodes: Vec<i32>,
    /// How many domains have a node.
    domains: usize,
}

impl Topology {
    pub fn new(scope: Scope, nodes: &[NodeInfo]) -> Self {
        let mut topology = Self { scope, by_value: FxHashMap::default(), by_node: vec![], nodes: vec![], domains: 0 };
        for (at, node_info) in nodes.iter().enumerate() {
            topology.locate(NodeId(at as u32), node_info);
            if node_info.is_present() {
                topology.count(NodeId(at as u32), 1);
            }
        }
        topology
    }

    /// Records a node's domain, without counting the node yet.
    pub fn locate(&mut self, id: NodeId, node_info: &NodeInfo) {
        let domain = self.scope.value_of(node_info).map(|value| {
            *self.by_value.entry(value.clone()).or_insert_with(|| {
                self.nodes.push(0);
                self.nodes.len() as Domain - 1
            })
        });
        self.by_node.resize(self.by_node.len().max(id.index() + 1), None);
        self.by_node[id.index()] = domain;
    }

    pub fn count(&mut self, node_id: NodeId, change: i32) {
        if let Some(domain) = self.domain_of(node_id) {
            let nodes = &mut self.nodes[domain as usize];
            self.domains -= usize::from(*nodes > 0);
            *nodes += change;
            self.domains += usize::from(*nodes > 0);
        }
    }

    pub fn domain_of(&self, node_id: NodeId) -> Option<Domain> {
        self.by_node[node_id.index()]
    }

    pub fn domains(&self) -> usize {
        self.domains
    }

    pub fn key(&self) -> &Name {
        &self.scope.key
    }
}
