//! Counts the pods of every workload, allowing for the evictions that earlier plans named.

use ebbtide_model::{Name, Pod, SpecId, Taint, Time, keys};
use rustc_hash::FxHashMap;

use super::{ClusterFacts, NodeFacts, NodePhase};
use crate::RemoveReason;
use crate::memory::Evicted;

#[derive(Default)]
pub struct Workloads<'a> {
    workloads: Vec<Workload>,
    /// Indices into `workloads`, keyed by namespace, kind, name, and whether the pods run to completion.
    by_name: FxHashMap<(&'a str, &'a str, &'a str, bool), usize>,
    by_spec: FxHashMap<SpecId, Option<usize>>,
    /// The remembered evictions of all pools, keyed by UID, each with its pod if the snapshot still has it.
    evicted: FxHashMap<&'a Name, Option<&'a Pod>>,
    /// Some replicated service has at most one replica that can be counted on.
    pub any_down_to_one: bool,
}

#[derive(Default)]
pub struct Workload {
    /// False for pods that run to completion, which serve no traffic.
    is_service: bool,
    /// All pods, including pending and terminating ones.
    pods: u32,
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
    pub last_eviction: Option<Time>,
}

impl Workload {
    pub fn is_replicated_service(&self) -> bool {
        self.is_service && (self.pods > 1 || self.was_replicated)
    }

    fn safe(&self) -> u32 {
        self.ready - self.doomed
    }
}

impl<'a> Workloads<'a> {
    /// Walks all pods.
    pub fn count(facts: &ClusterFacts<'a>) -> Self {
        let mut counted = Self::default();
        let remembered = || facts.pools.iter().flat_map(|pool| &pool.timers.evicted);
        counted.evicted.extend(remembered().map(|(uid, _)| (uid, None)));
        let bound =
            facts.nodes.iter().flat_map(|node_facts| node_facts.pods.iter().map(move |pod| (pod, Some(node_facts))));
        for (pod, node_facts) in bound.chain(facts.cluster.unbound_pods.values().map(|pod| (pod, None))) {
            let Some(at) = counted.register(facts, pod) else { continue };
            if !counted.evicted.is_empty()
                && let Some(seen) = counted.evicted.get_mut(&pod.uid)
            {
                *seen = Some(pod);
            }
            let is_ready = counted.is_ready(pod) && node_facts.is_some_and(|node_facts| node_facts.node.ready);
            let workload = &mut counted.workloads[at];
            workload.pods += 1;
            workload.replicas += u32::from(!pod.terminating);
            workload.scheduled += u32::from(!pod.terminating && (node_facts.is_some() || pod.is_unschedulable()));
            workload.ready += u32::from(is_ready);
            workload.doomed += u32::from(is_ready && node_facts.is_some_and(is_doomed));
            workload.any_unschedulable |= pod.is_unschedulable();
        }
        for (_, evicted) in remembered() {
            if let Some(at) = counted.index_of(evicted) {
                let workload = &mut counted.workloads[at];
                workload.replicas = workload.replicas.max(evicted.replicas);
                workload.was_replicated |= evicted.is_replicated;
                workload.last_eviction = workload.last_eviction.max(Some(evicted.at));
            }
        }
        counted.any_down_to_one = counted.workloads.iter().any(|it| it.is_replicated_service() && it.safe() <= 1);
        counted
    }

    /// Returns the index of the pod's workload. A filler has none, since it is meant to be displaced.
    fn register(&mut self, facts: &ClusterFacts<'_>, pod: &'a Pod) -> Option<usize> {
        let spec = &pod.spec;
        pod.must_leave().then_some(())?;
        *self.by_spec.entry(spec.id()).or_insert_with(|| {
            let (kind, name) = spec.workload().filter(|_| !facts.input.config.pods.is_filler(spec))?;
            Some(*self.by_name.entry((&spec.namespace, kind, name, spec.runs_to_completion)).or_insert_with(|| {
                self.workloads.push(Workload { is_service: !spec.runs_to_completion, ..Workload::default() });
                self.workloads.len() - 1
            }))
        })
    }

    fn index_of(&self, evicted: &Evicted) -> Option<usize> {
        self.by_name
            .get(&(
                evicted.namespace.as_str(),
                evicted.kind.as_str(),
                evicted.workload.as_str(),
                evicted.runs_to_completion,
            ))
            .copied()
    }

    /// `None` if the workload has no pod left.
    pub fn of_evicted(&self, evicted: &Evicted) -> Option<&Workload> {
        self.index_of(evicted).map(|at| &self.workloads[at])
    }

    /// The pod of a remembered eviction, if the snapshot still has it.
    pub fn evicted_pod(&self, uid: &Name) -> Option<&'a Pod> {
        self.evicted.get(uid).copied().flatten()
    }

    pub fn is_ready(&self, pod: &Pod) -> bool {
        pod.ready && !pod.terminating && (self.evicted.is_empty() || !self.evicted.contains_key(&pod.uid))
    }

    /// The workload of a pod that has yet to be evicted, with its index.
    pub fn of(&self, pod: &Pod) -> Option<(usize, &Workload)> {
        let at = (*self.by_spec.get(&pod.spec.id())?).filter(|_| pod.must_leave() && !pod.terminating)?;
        Some((at, &self.workloads[at]))
    }

    pub fn replicated(&self, pod: &Pod) -> Option<(usize, &Workload)> {
        self.of(pod).filter(|(_, workload)| workload.is_replicated_service())
    }

    /// Whether no other replica would be Ready, once `others` more are gone.
    pub fn is_last(&self, pod: &Pod, workload: &Workload, others: u32) -> bool {
        pod.ready && workload.safe() <= others + u32::from(self.is_ready(pod))
    }
}

fn is_doomed(node_facts: &NodeFacts<'_>) -> bool {
    let is_notice = |taint: &Taint| keys::TERMINATION_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix));
    node_facts.is_interrupted()
        || node_facts.node.taints.iter().any(is_notice)
        || matches!(node_facts.phase, NodePhase::Terminating(_) | NodePhase::LeavingElsewhere)
        || node_facts.phase == NodePhase::Draining(RemoveReason::Requested)
}
