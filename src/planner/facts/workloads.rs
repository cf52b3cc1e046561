//! Counts the pods of every workload, allowing for the evictions that earlier plans named.

use ebbtide_model::{DeletionCost, Name, Pod, SpecId, Taint, Time, keys};
use rustc_hash::FxHashMap;

use super::{ClusterFacts, NodeFacts, NodePhase};
use crate::RemoveReason;
use crate::memory::Evicted;

#[derive(Default)]
pub struct Workloads {
    workloads: Vec<Workload>,
    /// Indices into `workloads`, keyed by namespace, kind, name, and whether the pods run to completion.
    by_name: FxHashMap<(Name, Name, Name, bool), usize>,
    by_spec: FxHashMap<SpecId, Option<usize>>,
    /// The remembered evictions of all pools, keyed by UID, each with its pod if the snapshot still has it.
    evicted: FxHashMap<Name, Option<Pod>>,
    /// The only pod of each service that has one, as the index of its node and its place among that node's pods. Sorted.
    lone: Vec<(usize, usize)>,
    /// Some replicated service has at most one replica that can be counted on.
    pub any_down_to_one: bool,
}

#[derive(Default)]
pub struct Workload {
    /// False for pods that run to completion, which serve no traffic.
    is_service: bool,
    /// All pods, including pending and terminating ones. A surging pod is in none of these counts.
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
    /// Someone else has set a deletion cost on one of the pods.
    pub has_foreign_costs: bool,
    pub last_eviction: Option<Time>,
}

impl Workload {
    pub fn is_replicated_service(&self) -> bool {
        self.is_service && (self.pods > 1 || self.was_replicated)
    }

    /// The Ready pods that can be counted on.
    pub fn safe(&self) -> u32 {
        self.ready - self.doomed
    }
}

impl Workloads {
    /// Walks all pods.
    pub fn count(facts: &ClusterFacts<'_>) -> Self {
        let mut counted = Self::default();
        let remembered = || facts.pools.iter().flat_map(|pool| &pool.timers.evicted);
        counted.evicted.extend(remembered().map(|(uid, _)| (uid.clone(), None)));
        let nodes = facts.nodes.iter().enumerate();
        let bound = nodes.flat_map(|(at, node_facts)| {
            node_facts.pods.iter().enumerate().map(move |(place, pod)| (pod, Some((at, place))))
        });
        for (pod, node) in bound.chain(facts.cluster.unbound_pods.values().map(|pod| (pod, None))) {
            let node_facts = node.map(|(at, _)| &facts.nodes[at]);
            let Some(at) = counted.register(facts, pod) else { continue };
            if !counted.evicted.is_empty()
                && let Some(seen) = counted.evicted.get_mut(&pod.uid)
            {
                *seen = Some(pod.clone());
            }
            if pod.surging {
                continue;
            }
            let is_ready = counted.is_ready(pod) && node_facts.is_some_and(|node_facts| node_facts.node.ready);
            let workload = &mut counted.workloads[at];
            counted.lone.extend(node.filter(|_| workload.pods == 0));
            workload.pods += 1;
            workload.has_foreign_costs |= matches!(pod.deletion_cost, DeletionCost::Theirs(_));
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
        let mut lone = std::mem::take(&mut counted.lone);
        lone.retain(|(node, place)| counted.is_lone(&facts.nodes[*node].pods[*place]));
        counted.lone = lone;
        counted.any_down_to_one = counted.workloads.iter().any(|it| it.is_replicated_service() && it.safe() <= 1);
        counted
    }

    /// Returns the index of the pod's workload. A filler has none, since it is meant to be displaced.
    fn register(&mut self, facts: &ClusterFacts<'_>, pod: &Pod) -> Option<usize> {
        let spec = &pod.spec;
        pod.must_leave().then_some(())?;
        *self.by_spec.entry(spec.id()).or_insert_with(|| {
            let (kind, name) = spec.workload().filter(|_| !facts.input.config.pods.is_filler(spec))?;
            Some(
                *self
                    .by_name
                    .entry((spec.namespace.clone(), kind.into(), name.into(), spec.runs_to_completion))
                    .or_insert_with(|| {
                        self.workloads.push(Workload { is_service: !spec.runs_to_completion, ..Workload::default() });
                        self.workloads.len() - 1
                    }),
            )
        })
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

    /// The workload of a pod that has yet to be evicted, with its index.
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
        let (from, pods) = (self.lone.partition_point(|(at, _)| *at < node), facts.nodes[node].pods);
        self.lone[from..].iter().take_while(move |(at, _)| *at == node).map(move |(_, place)| &pods[*place])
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
