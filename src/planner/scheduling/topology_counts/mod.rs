//! Counts of pods by topology domain, for the rules that look beyond one node.
//!
//! Nothing is counted until some pod needs a count. From then on each count is updated as pods and nodes come and go,
//! so a check costs a look-up rather than a walk over the cluster.

mod matcher;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::{AffinityTerm, Name, Namespace, PodSpec, SharedSpec, SpecId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{NodeId, NodeInfo};

pub use matcher::{Matcher, Strength, required_label, selects};
pub use topology::Scope;
use topology::{Domain, Topology};

/// Entries indexed by a label that a pod must have for the entry to apply, or by `None` if there is no such label.
type ByLabel<T> = FxHashMap<Option<(Name, Name)>, Vec<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterId(usize);

/// How many matching pods each domain holds.
struct Counter {
    matcher: Matcher,
    topology: usize,
    /// Domains with a count of zero are left out.
    counts: FxHashMap<Domain, i32>,
}

/// Where the pods of one spec are.
struct Workload {
    spec: SharedSpec,
    /// A log of additions and removals: the node, whether the pod is terminating, and 1 or -1. A new counter replays
    /// the log.
    changes: Vec<(NodeId, bool, i32)>,
    /// How many of the changes are -1. With none, an addition has nothing to cancel.
    removals: usize,
    counters: Vec<CounterId>,
}

/// The anti-affinity terms of one strength that are in use. Every other pod must respect them.
#[derive(Default)]
struct Repelling {
    is_any: bool,
    /// Each term, with the counter of the pods that have the term.
    terms: ByLabel<(AffinityTerm, CounterId)>,
    count: usize,
    /// The index of the first workload whose terms are not in `terms` yet.
    unregistered: usize,
}

pub struct TopologyCounts {
    namespaces: Arc<BTreeMap<Name, Namespace>>,
    started: bool,
    drained: FxHashSet<NodeId>,
    workloads: Vec<Workload>,
    workload_of: FxHashMap<SpecId, usize>,
    workloads_labelled: FxHashMap<(Name, Name), Vec<usize>>,
    topologies: Vec<Topology>,
    topology_of: FxHashMap<Scope, usize>,
    counters: Vec<Counter>,
    counter_of: FxHashMap<(Matcher, usize), CounterId>,
    counters_wanting: ByLabel<CounterId>,
    /// Indexed by [`Strength`].
    repelling: [Repelling; 2],
}

impl TopologyCounts {
    pub fn new(namespaces: Arc<BTreeMap<Name, Namespace>>) -> Self {
        Self {
            namespaces,
            started: false,
            drained: FxHashSet::default(),
            workloads: Vec::new(),
            workload_of: FxHashMap::default(),
            workloads_labelled: FxHashMap::default(),
            topologies: Vec::new(),
            topology_of: FxHashMap::default(),
            counters: Vec::new(),
            counter_of: FxHashMap::default(),
            counters_wanting: FxHashMap::default(),
            repelling: Default::default(),
        }
    }

    pub fn namespaces(&self) -> &BTreeMap<Name, Namespace> {
        &self.namespaces
    }

    #[inline]
    pub fn expect(&mut self, strength: Strength, any_terms: bool) {
        self.repelling[strength as usize].is_any |= any_terms;
    }

    /// Records a node's domains. The node must not be counted at the time of the call.
    #[inline]
    pub fn locate(&mut self, id: NodeId, node_info: &NodeInfo) {
        for topology in &mut self.topologies {
            topology.locate(id, node_info);
        }
    }

    #[inline]
    pub fn count_node(&mut self, id: NodeId, node_info: &NodeInfo, change: i32) {
        if !self.started {
            return;
        }
        for topology in &mut self.topologies {
            topology.count(id, change);
        }
        if !self.drained.contains(&id) {
            self.count_pods(id, node_info, change);
        }
    }

    pub fn set_drained(&mut self, id: NodeId, node_info: &NodeInfo, drained: bool) {
        let changed = if drained { self.drained.insert(id) } else { self.drained.remove(&id) };
        if changed && node_info.present {
            self.count_pods(id, node_info, if drained { -1 } else { 1 });
        }
    }

    fn count_pods(&mut self, id: NodeId, node_info: &NodeInfo, change: i32) {
        if self.started {
            for (spec, terminating) in node_info.pods() {
                self.count_pod(id, spec, terminating, change);
            }
        }
    }

    /// A pod on an absent or drained node is not counted until the node comes back.
    #[inline]
    pub fn count_placed(&mut self, id: NodeId, node_info: &NodeInfo, spec: &SharedSpec, change: i32) {
        if self.started && node_info.present && !self.drained.contains(&id) {
            self.count_pod(id, spec, false, change);
        }
    }

    fn count_pod(&mut self, node_id: NodeId, spec: &SharedSpec, terminating: bool, change: i32) {
        let at = self.workload(spec);
        let workload = &mut self.workloads[at];
        // Most removals undo a recent trial placement. Cancelling the pair keeps the log short.
        let reach = if change > 0 && workload.removals == 0 { 0 } else { 64 };
        match workload.changes.iter().rev().take(reach).position(|entry| *entry == (node_id, terminating, -change)) {
            Some(back) => {
                workload.changes.swap_remove(workload.changes.len() - 1 - back);
                workload.removals -= usize::from(change > 0);
            }
            None => {
                workload.changes.push((node_id, terminating, change));
                workload.removals += usize::from(change < 0);
            }
        }
        for id in &workload.counters {
            let counter = &mut self.counters[id.0];
            counter.count(&self.topologies[counter.topology], node_id, terminating, change);
        }
    }

    fn start(&mut self, nodes: &[NodeInfo]) {
        if !std::mem::replace(&mut self.started, true) {
            for (at, node_info) in nodes.iter().enumerate() {
                let id = NodeId(at as u32);
                if node_info.present && !self.drained.contains(&id) {
                    self.count_pods(id, node_info, 1);
                }
            }
        }
    }

    fn workload(&mut self, spec: &SharedSpec) -> usize {
        if let Some(at) = self.workload_of.get(&spec.id()) {
            return *at;
        }
        let at = self.workloads.len();
        for (key, value) in spec.labels.iter() {
            self.workloads_labelled.entry((key.clone(), value.clone())).or_default().push(at);
        }
        let counters = by_label(&self.counters_wanting, spec)
            .filter(|id| self.counters[id.0].matcher.matches(spec, &self.namespaces))
            .copied()
            .collect();
        self.workload_of.insert(spec.id(), at);
        self.workloads.push(Workload { spec: spec.clone(), changes: Vec::new(), removals: 0, counters });
        at
    }

    /// Returns the counter of matching pods in each domain of a scope, and creates it on first use.
    pub fn counter(&mut self, nodes: &[NodeInfo], matcher: Matcher, scope: Scope) -> CounterId {
        self.start(nodes);
        let topology = *self.topology_of.entry(scope).or_insert_with_key(|scope| {
            self.topologies.push(Topology::new(scope.clone(), nodes));
            self.topologies.len() - 1
        });
        let key = (matcher, topology);
        if let Some(id) = self.counter_of.get(&key) {
            return *id;
        }
        let id = CounterId(self.counters.len());
        let mut counter = Counter { matcher: key.0.clone(), topology, counts: FxHashMap::default() };
        let label = counter.matcher.required_label();
        let likely: Vec<usize> = match &label {
            Some(label) => self.workloads_labelled.get(label).cloned().unwrap_or_default(),
            None => (0..self.workloads.len()).collect(),
        };
        for at in likely {
            let workload = &mut self.workloads[at];
            if counter.matcher.matches(&workload.spec, &self.namespaces) {
                workload.counters.push(id);
                for &(node_id, terminating, change) in &workload.changes {
                    counter.count(&self.topologies[topology], node_id, terminating, change);
                }
            }
        }
        self.counters.push(counter);
        self.counters_wanting.entry(label).or_default().push(id);
        self.counter_of.insert(key, id);
        id
    }

    /// Brings the list of anti-affinity terms in use up to date, and returns its length, which only grows.
    pub fn register_repelling(&mut self, strength: Strength, nodes: &[NodeInfo]) -> usize {
        let own = strength as usize;
        if !self.repelling[own].is_any {
            return 0;
        }
        self.start(nodes);
        while let Some(spec) = self.workloads.get(self.repelling[own].unregistered).map(|it| it.spec.clone()) {
            self.repelling[own].unregistered += 1;
            for term in strength.terms_of(&spec) {
                let known = self.counters.len();
                let holders = Matcher::Holding { strength, term: term.clone(), label: matcher::own_label(term, &spec) };
                let id = self.counter(nodes, holders, Scope::whole(&term.topology_key));
                if id.0 >= known {
                    let label = matcher::required_label(term.selector.as_ref());
                    self.repelling[own].terms.entry(label).or_default().push((term.clone(), id));
                    self.repelling[own].count += 1;
                }
            }
        }
        self.repelling[own].count
    }

    /// The counters of the pods whose anti-affinity selects this pod.
    pub fn repelling(&self, strength: Strength, spec: &PodSpec) -> Vec<CounterId> {
        let terms = &self.repelling[strength as usize].terms;
        if terms.is_empty() {
            return Vec::new();
        }
        by_label(terms, spec).filter(|(term, _)| selects(term, spec, &self.namespaces)).map(|(_, id)| *id).collect()
    }

    pub fn counts(&self, id: CounterId, spec: &PodSpec) -> bool {
        self.counters[id.0].matcher.matches(spec, &self.namespaces)
    }

    pub fn is_drained(&self, node_id: NodeId) -> bool {
        self.drained.contains(&node_id)
    }

    /// How many matching pods are in the node's domain. `None` if the node is in no domain.
    pub fn count_near(&self, id: CounterId, node_id: NodeId) -> Option<u32> {
        let counter = &self.counters[id.0];
        let domain = self.topologies[counter.topology].domain_of(node_id)?;
        Some(counter.counts.get(&domain).map_or(0, |count| count.unsigned_abs()))
    }

    pub fn is_empty(&self, id: CounterId) -> bool {
        self.counters[id.0].counts.is_empty()
    }

    /// The count in the emptiest domain, or zero if there are fewer domains than `min_domains`.
    pub fn least(&self, id: CounterId, min_domains: u32) -> u32 {
        let counter = &self.counters[id.0];
        let domains = self.topologies[counter.topology].domains();
        if domains < min_domains as usize || counter.counts.len() < domains {
            return 0;
        }
        counter.counts.values().min().map_or(0, |count| count.unsigned_abs())
    }

    /// How many domains have a node.
    pub fn domains(&self, id: CounterId) -> usize {
        self.topologies[self.counters[id.0].topology].domains()
    }

    /// The node's domain in every topology, with that topology's key.
    pub fn domains_of(&self, node_id: NodeId) -> impl Iterator<Item = (&Name, Option<Domain>)> {
        self.topologies.iter().map(move |topology| (topology.key(), topology.domain_of(node_id)))
    }

    pub fn topology_key(&self, id: CounterId) -> &Name {
        self.topologies[self.counters[id.0].topology].key()
    }
}

/// The entries filed under one of the pod's labels, or under none.
fn by_label<'a, T>(index: &'a ByLabel<T>, spec: &'a PodSpec) -> impl Iterator<Item = &'a T> {
    let labels = spec.labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
    labels.chain([None]).filter_map(|label| index.get(&label)).flatten()
}

impl Counter {
    fn count(&mut self, topology: &Topology, node_id: NodeId, terminating: bool, change: i32) {
        let Some(domain) = topology.domain_of(node_id).filter(|_| !terminating || self.matcher.counts_terminating())
        else {
            return;
        };
        let count = self.counts.entry(domain).or_default();
        *count += change;
        if *count == 0 {
            self.counts.remove(&domain);
        }
    }
}
