//! The domains of one topology key.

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

    fn value_of<'a>(&'a self, host: &'a NodeInfo) -> Option<&'a Name> {
        let node = &host.node;
        let tolerated =
            |with: &Vec<Toleration>| node.taints.iter().all(|taint| !taint.is_hard() || taint.is_tolerated_by(with));
        let counts = self.other_keys.iter().all(|key| node.labels.contains(key))
            && self.node_selector.matches(&node.labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
            && self.tolerations.as_ref().is_none_or(tolerated);
        if self.key.is_empty() { Some(&self.key) } else { host.domain(&self.key).filter(|_| counts) }
    }
}

pub struct Topology {
    scope: Scope,
    by_value: FxHashMap<Name, Domain>,
    by_host: Vec<Option<Domain>>,
    /// By domain, how many hosts are present.
    hosts: Vec<i32>,
    /// How many domains have a host.
    domains: usize,
}

impl Topology {
    pub fn new(scope: Scope, hosts: &[NodeInfo]) -> Self {
        let mut topology = Self { scope, by_value: FxHashMap::default(), by_host: vec![], hosts: vec![], domains: 0 };
        for (at, host) in hosts.iter().enumerate() {
            topology.locate(NodeId(at as u32), host);
            if host.is_present() {
                topology.count(NodeId(at as u32), 1);
            }
        }
        topology
    }

    /// Takes note of a host's domain, without counting it yet.
    pub fn locate(&mut self, id: NodeId, host: &NodeInfo) {
        let domain = self.scope.value_of(host).map(|value| {
            *self.by_value.entry(value.clone()).or_insert_with(|| {
                self.hosts.push(0);
                self.hosts.len() as Domain - 1
            })
        });
        self.by_host.resize(self.by_host.len().max(id.index() + 1), None);
        self.by_host[id.index()] = domain;
    }

    pub fn count(&mut self, host: NodeId, change: i32) {
        if let Some(domain) = self.domain_of(host) {
            let hosts = &mut self.hosts[domain as usize];
            self.domains -= usize::from(*hosts > 0);
            *hosts += change;
            self.domains += usize::from(*hosts > 0);
        }
    }

    pub fn domain_of(&self, host: NodeId) -> Option<Domain> {
        self.by_host[host.index()]
    }

    pub fn domains(&self) -> usize {
        self.domains
    }

    pub fn key(&self) -> &Name {
        &self.scope.key
    }
}
