//! Counts the pods of every workload, allowing for the evictions that earlier plans named.

use ebbtide_model::{Name, Pod, SharedSpec, SpecId, Time};
use rustc_hash::FxHashMap;

use super::ClusterFacts;
use super::pod_counts::{Counts, PodCounts, is_doomed};
use crate::memory::Evicted;

#[derive(Default)]
pub struct Workloads {
    workloads: Vec<Workload>,
    /// Indices into `workloads`, keyed by namespace, kind, name, and whether the pods run to completion.
    by_name: FxHashMap<(Name, Name, Name, bool), usize>,
    by_spec: FxHashMap<SpecId, Option<usize>>,
    /// The remembered evictions of all pools, keyed by UID, each with its pod if the snapshot still has it.
    evicted: FxHashMap<Name, Option<Pod>>,
    /// The indices of the nodes that have the only pod of some service. Sorted.
    with_lone: Vec<usize>,
    /// Some replicated service has at most one replica that can be counted on.
    pub any_down_to_one: bool,
}

#[derive(Default)]
pub struct Workload {
    /// False for pods that run to completion, which serve no traffic.
    is_service: bool,
    /// All pods, including pending and terminating ones. A surging pod is in none of these counts.
    pods: u32,
    /// The node of the only pod, if there is just one and it is bound.
    node: Option<usize>,
    /// A remembered eviction says that there were other pods, although only one may be left.
    was_replicated: bool,
    /// How many pods the workload is meant to have, as far as its pods and its remembered evictions show.
    pub replicas: u32,
    /// The pods that are not terminating, and that the scheduler has bound or refused.
    pub scheduled: u32,
    /// The Ready pods that no earlier plan has listed for eviction.
    pub ready: u32,
    /// The part of `ready` on nodes that will go whatever happens to their pods.
    doomed: u32,
    pub any_unschedulable: bool,
    /// Someone else has set a deletion cost on one of the pods.
    pub has_foreign_costs: bool,
    pub last_eviction: Option<Time>,
}

impl Workload {
    fn add(&mut self, counts: &Counts) {
        self.pods += counts.pods.unsigned_abs();
        self.replicas += counts.replicas.unsigned_abs();
        self.ready += counts.ready.unsigned_abs();
        self.doomed += counts.doomed.unsigned_abs();
        self.has_foreign_costs |= counts.foreign_costs > 0;
    }

    pub fn is_replicated_service(&self) -> bool {
        self.is_service && (self.pods > 1 || self.was_replicated)
    }

    /// The Ready pods that can be counted on.
    pub fn safe(&self) -> u32 {
        self.ready - self.doomed
    }
}

impl Workloads {
    pub fn count(facts: &ClusterFacts<'_>, bound: &PodCounts) -> Self {
        let mut counted = Self::default();
        counted.by_spec.reserve(bound.specs().len());
        counted.by_name.reserve(bound.specs().len());
        for (spec, counts) in bound.specs() {
            if let Some(workload) = counted.register(facts, spec) {
                workload.add(counts);
                workload.scheduled += counts.replicas.unsigned_abs();
                workload.node = workload.node.or((counts.pods == 1).then_some(counts.node_sum as usize));
            }
        }
        for pod in facts.cluster.unbound_pods.values().filter(|pod| pod.must_leave()) {
            if let Some(workload) = counted.register(facts, &pod.spec).filter(|_| !pod.surging) {
                let mut counts = Counts::default();
                counts.add(pod, 1, false, false);
                workload.add(&counts);
                workload.scheduled += u32::from(!pod.terminating && pod.is_unschedulable());
                workload.any_unschedulable |= pod.is_unschedulable();
            }
        }
        let remembered = || facts.pools.iter().flat_map(|pool| &pool.timers.evicted);
        counted.evicted.extend(remembered().map(|(uid, _)| (uid.clone(), None)));
        if !counted.evicted.is_empty() {
            counted.find_evicted(facts);
        }
        for (_, evicted) in remembered() {
            if let Some(at) = counted.index_of(evicted) {
                let workload = &mut counted.workloads[at];
                workload.replicas = workload.replicas.max(evicted.replicas);
                workload.was_replicated |= evicted.is_replicated;
                workload.last_eviction = workload.last_eviction.max(Some(evicted.at));
            }
        }
        let lone = counted.workloads.iter().filter(|it| it.is_service && !it.is_replicated_service());
        counted.with_lone = lone.filter_map(|it| it.node).collect();
        counted.with_lone.sort_unstable();
        counted.any_down_to_one = counted.workloads.iter().any(|it| it.is_replicated_service() && it.safe() <= 1);
        counted
    }

    /// Walks all pods. A pod that a plan has listed for eviction no longer counts as Ready.
    fn find_evicted(&mut self, facts: &ClusterFacts<'_>) {
        let bound = facts.nodes.iter().flat_map(|node| node.pods.iter().map(move |pod| (pod, Some(node))));
        for (pod, node) in bound.chain(facts.cluster.unbound_pods.values().map(|pod| (pod, None))) {
            let Some(seen) = self.evicted.get_mut(&pod.uid).filter(|_| pod.must_leave()) else { continue };
            let Some(&Some(at)) = self.by_spec.get(&pod.spec.id()) else { continue };
            *seen = Some(pod.clone());
            if let Some(node) = node.filter(|node| node.node.ready && pod.ready && !pod.terminating && !pod.surging) {
                self.workloads[at].ready -= 1;
                self.workloads[at].doomed -= u32::from(is_doomed(node));
            }
        }
    }

    /// Returns the spec's workload. A filler has none, since it is meant to be displaced.
    fn register(&mut self, facts: &ClusterFacts<'_>, spec: &SharedSpec) -> Option<&mut Workload> {
        let at = *self.by_spec.entry(spec.id()).or_insert_with(|| {
            let (kind, name) = spec.workload().filter(|_| !facts.input.config.pods.is_filler(spec))?;
            let key = (spec.namespace.clone(), kind.into(), name.into(), spec.runs_to_completion);
            Some(*self.by_name.entry(key).or_insert_with(|| {
                self.workloads.push(Workload { is_service: !spec.runs_to_completion, ..Workload::default() });
                self.workloads.len() - 1
            }))
        });
        Some(&mut self.workloads[at?])
    }

    fn index_of(&self, evicted: &Evicted) -> Option<usize> {
        self.by_name
            .get(&(
                evicted.namespace.clone(),
                evicted.kind.clone(),
                evicted.workload.clone(),
                evicted.runs_to_completion,
            ))
            .copied()
    }

    /// `None` if the workload has no pod left.
    pub fn of_evicted(&self, evicted: &Evicted) -> Option<&Workload> {
        self.index_of(evicted).map(|at| &self.workloads[at])
    }

    /// The pod of a remembered eviction, if the snapshot still has it.
    pub fn evicted_pod(&self, uid: &Name) -> Option<&Pod> {
        self.evicted.get(uid)?.as_ref()
    }

    pub fn is_ready(&self, pod: &Pod) -> bool {
        pod.ready && !pod.terminating && (self.evicted.is_empty() || !self.evicted.contains_key(&pod.uid))
    }

    /// The workload of a pod that has yet to be evicted, with its index. Indices are in no particular order.
    pub fn of(&self, pod: &Pod) -> Option<(usize, &Workload)> {
        let at = (*self.by_spec.get(&pod.spec.id())?).filter(|_| pod.must_leave() && !pod.terminating)?;
        Some((at, &self.workloads[at]))
    }

    pub fn replicated(&self, pod: &Pod) -> Option<(usize, &Workload)> {
        self.of(pod).filter(|(_, workload)| workload.is_replicated_service() && !pod.surging)
    }

    /// Whether the pod is the only replica of a service, and has yet to be moved.
    pub fn is_lone(&self, pod: &Pod) -> bool {
        !pod.surging && self.of(pod).is_some_and(|(_, it)| it.is_service && !it.is_replicated_service())
    }

    /// The lone replicas of the node with this index.
    pub fn lone_on<'a>(&self, facts: &ClusterFacts<'a>, node: usize) -> impl Iterator<Item = &'a Pod> {
        let pods = if self.with_lone.binary_search(&node).is_ok() { facts.nodes[node].pods } else { &[] };
        pods.iter().filter(|pod| self.is_lone(pod))
    }

    /// Whether no other replica would be Ready, once `others` more are gone.
    pub fn is_last(&self, pod: &Pod, workload: &Workload, others: u32) -> bool {
        pod.ready && workload.safe() <= others + u32::from(self.is_ready(pod))
    }
}
