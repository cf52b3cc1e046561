//! Predicts the DaemonSet and mirror pods that a node will run.

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Node, Pod, PodSpec, Resources, Role, SharedSpec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::NodeFacts;
use crate::scheduling::admits;

#[derive(Default)]
pub struct Daemons<'a> {
    /// The pod template of each DaemonSet, with the priority and the largest requests of its live pods, since admission
    /// sets those.
    sized: Vec<SharedSpec>,
    /// The namespace and name of each DaemonSet.
    known: FxHashSet<(&'a str, &'a str)>,
}

fn daemon_set_of(spec: &PodSpec) -> Option<(&str, &str)> {
    let owner = spec.owner.as_ref().filter(|_| spec.role == Role::Daemon)?;
    Some((&spec.namespace, &owner.name))
}

impl<'a> Daemons<'a> {
    pub fn new(cluster: &'a ClusterState, nodes: &[NodeFacts<'a>]) -> Self {
        if cluster.daemon_sets.is_empty() {
            return Self::default();
        }
        let mut seen = FxHashSet::default();
        let mut largest: FxHashMap<_, (Resources, i32)> = FxHashMap::default();
        for node_facts in nodes.iter().filter(|node_facts| seen.insert(node_facts.totals.daemons_digest)) {
            for pod in node_facts.pods.iter().filter(|pod| pod.occupies() && pod.spec.role == Role::Daemon) {
                let (requests, priority) = largest.entry(daemon_set_of(&pod.spec)).or_default();
                requests.raise_to(&pod.spec.requests);
                *priority = pod.spec.priority;
            }
        }
        let mut daemons = Self::default();
        for set in cluster.daemon_sets.values() {
            let key = (set.key.namespace.as_str(), set.key.name.as_str());
            daemons.known.insert(key);
            daemons.sized.push(match largest.remove(&Some(key)) {
                Some((requests, priority))
                    if requests != set.template.requests || priority != set.template.priority =>
                {
                    PodSpec { requests, priority, ..PodSpec::clone(&set.template) }.into()
                }
                None if set.template.priority_class.is_some() => cluster.admitted(&set.template).into(),
                _ => set.template.clone(),
            });
        }
        daemons
    }

    pub fn is_known(&self, pod: &PodSpec) -> bool {
        daemon_set_of(pod).is_some_and(|key| self.known.contains(&key))
    }

    /// The node's pods that no known DaemonSet accounts for, and that a new node of its group will run too: mirror pods,
    /// and daemons of other controllers.
    pub fn unlisted_on(&self, node_facts: &NodeFacts<'_>) -> Vec<SharedSpec> {
        let is_unlisted = |pod: &&Pod| {
            pod.occupies() && !pod.terminating && pod.spec.role != Role::Workload && !self.is_known(&pod.spec)
        };
        let has_daemons = node_facts.totals.allocated.pods() > node_facts.totals.workloads.pods();
        node_facts.pods.iter().take_while(|_| has_daemons).filter(is_unlisted).map(|pod| pod.spec.clone()).collect()
    }

    /// The DaemonSets' pods that belong on a node and are not among its pods yet.
    pub fn missing_from<'s>(&'s self, node: &'s Node, pods: &'s [Pod]) -> impl Iterator<Item = &'s SharedSpec> {
        self.admitted_by(node).filter(|daemon| {
            !pods.iter().any(|pod| pod.occupies() && daemon_set_of(&pod.spec) == daemon_set_of(daemon))
        })
    }

    pub fn admitted_by<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = &'s SharedSpec> {
        self.sized.iter().filter(|daemon| admits(daemon, node).is_ok())
    }
}
