//! Keeps one replica of every replicated workload Ready, whether or not the workload has a PDB.
//!
//! The cluster alone does not always show that a workload has several replicas: between an eviction and the creation of
//! the replacement pod, the remaining replica looks like the only one. A lagging watch cache may also show an evicted
//! pod as Ready. So each replica that a plan lists for eviction is remembered until its workload has recovered.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::config::Mode;
use ebbtide_model::{Name, Pod, SpecId, Taint, Time, keys};
use rustc_hash::FxHashMap;

use crate::decisions::Kept;
use crate::facts::{ClusterFacts, NodeFacts, NodePhase};
use crate::memory::Evicted;
use crate::{KeepReason, Purpose, RemoveReason};

/// A pod that still runs this long after a plan last listed it for eviction was not evicted after all.
const EVICTION_SHOWS_WITHIN: Duration = Duration::from_mins(2);
/// If no replacement pod has appeared after this long, the workload is assumed to have been scaled down.
const REPLACEMENT_APPEARS_WITHIN: Duration = Duration::from_hours(1);
/// How long the last replica on an interrupted node waits for another replica to be Ready. The wait is short, since the
/// pod needs the remainder of the notice to shut down.
const WAIT_UNDER_NOTICE: Duration = Duration::from_secs(20);
/// A pod that becomes Ready does not wake the loop, so a pass is requested after this long, and then at growing
/// intervals.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// The most evicted pods remembered for one pool, to keep the stored state small. Further evictions wait, unless
/// forced.
const MOST_REMEMBERED: usize = 1000;

pub struct Replicas<'a> {
    facts: &'a ClusterFacts<'a>,
    /// Computed on first use, since counting walks all pods and a pass that can remove nothing does not need it.
    counted: OnceCell<Counted<'a>>,
    /// For each workload, its Ready replicas on nodes that are draining or about to. `named` counts the Ready replicas
    /// that this plan evicts.
    reserved: FxHashMap<usize, u32>,
    named: FxHashMap<usize, Named>,
    /// Indexed by pool.
    newly_evicted: Vec<BTreeMap<Name, Evicted>>,
}

#[derive(Clone, Copy, Default)]
struct Named {
    by_choice: u32,
    by_force: u32,
}

#[derive(Default)]
struct Counted<'a> {
    workloads: Vec<Workload>,
    /// Indices into `workloads`, keyed by namespace, kind and name.
    by_name: FxHashMap<(&'a str, &'a str, &'a str), usize>,
    by_spec: FxHashMap<SpecId, Option<usize>>,
    /// The remembered evictions of all pools, keyed by UID, each with its pod if the snapshot still has it.
    evicted: FxHashMap<&'a Name, Option<&'a Pod>>,
    any_down_to_one: bool,
}

#[derive(Default)]
struct Workload {
    /// All pods, including pending and terminating ones, and evicted ones that are already gone.
    pods: u32,
    /// The Ready pods that no earlier plan has listed for eviction.
    ready: u32,
    /// The part of `ready` on nodes that will go whatever happens to their pods.
    doomed: u32,
    any_unschedulable: bool,
    last_eviction: Option<Time>,
}

impl Workload {
    fn safe(&self) -> u32 {
        self.ready - self.doomed
    }
}

impl<'a> Counted<'a> {
    fn new(facts: &'a ClusterFacts<'a>) -> Self {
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
            workload.ready += u32::from(is_ready);
            workload.doomed += u32::from(is_ready && node_facts.is_some_and(is_doomed));
            workload.any_unschedulable |= pod.is_unschedulable();
        }
        for (uid, evicted) in remembered() {
            if let Some(at) = counted.workload_named(evicted) {
                let workload = &mut counted.workloads[at];
                workload.pods += u32::from(counted.evicted.get(uid).is_some_and(Option::is_none));
                workload.last_eviction = workload.last_eviction.max(Some(evicted.at));
            }
        }
        counted.any_down_to_one = counted.workloads.iter().any(|workload| workload.pods > 1 && workload.safe() <= 1);
        counted
    }

    /// Returns the index of the pod's workload. Jobs and fillers have none: a Job serves no traffic, and a filler is
    /// meant to be displaced.
    fn register(&mut self, facts: &ClusterFacts<'_>, pod: &'a Pod) -> Option<usize> {
        let spec = &pod.spec;
        pod.must_leave().then_some(())?;
        *self.by_spec.entry(spec.id()).or_insert_with(|| {
            let is_service = !spec.runs_to_completion && !facts.input.config.pods.is_filler(spec);
            let (kind, name) = spec.workload().filter(|_| is_service)?;
            Some(*self.by_name.entry((&spec.namespace, kind, name)).or_insert_with(|| {
                self.workloads.push(Workload::default());
                self.workloads.len() - 1
            }))
        })
    }

    fn workload_named(&self, evicted: &Evicted) -> Option<usize> {
        self.by_name.get(&(evicted.namespace.as_str(), evicted.kind.as_str(), evicted.workload.as_str())).copied()
    }

    fn is_ready(&self, pod: &Pod) -> bool {
        pod.ready && !pod.terminating && (self.evicted.is_empty() || !self.evicted.contains_key(&pod.uid))
    }

    /// The workload of a pod that has yet to be evicted, if that workload has other pods.
    fn replicated(&self, pod: &Pod) -> Option<(usize, &Workload)> {
        let at = (*self.by_spec.get(&pod.spec.id())?).filter(|_| pod.must_leave() && !pod.terminating)?;
        Some((at, &self.workloads[at])).filter(|(_, workload)| workload.pods > 1)
    }

    /// Whether no other replica would be Ready, once `others` more are gone.
    fn is_last(&self, pod: &Pod, workload: &Workload, others: u32) -> bool {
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

impl<'a> Replicas<'a> {
    pub fn new(facts: &'a ClusterFacts<'a>) -> Self {
        Self {
            facts,
            counted: OnceCell::new(),
            reserved: FxHashMap::default(),
            named: FxHashMap::default(),
            newly_evicted: vec![BTreeMap::new(); facts.pools.len()],
        }
    }

    fn counted(&self) -> &Counted<'a> {
        self.counted.get_or_init(|| Counted::new(self.facts))
    }

    /// Keeps the node if one of these pods is the only Ready replica of its workload.
    pub fn last_among(&self, pods: &[Pod]) -> Option<Kept> {
        if !pods.iter().any(Pod::must_leave) || !self.counted().any_down_to_one {
            return None;
        }
        let counted = self.counted();
        let last =
            pods.iter().find(|pod| counted.replicated(pod).is_some_and(|(_, it)| counted.is_last(pod, it, 0)))?;
        Some(Kept::new(KeepReason::LastReplica, format!("{} is the last Ready replica of its workload", last.key())))
    }

    /// Whether each of these pods' workloads keeps a Ready replica, given the drains already reserved.
    ///
    /// One node may hold all replicas of a workload. That is allowed, or the node could never go, and its drain then
    /// waits between the evictions.
    pub fn can_spare(&self, pods: &[Pod]) -> Result<(), Kept> {
        let mut wanted: FxHashMap<usize, u32> = FxHashMap::default();
        for pod in pods.iter().take_while(|_| !self.reserved.is_empty()) {
            let counted = self.counted();
            let Some((at, workload)) = counted.replicated(pod) else { continue };
            let Some(reserved) = self.reserved.get(&at) else { continue };
            let earlier = wanted.entry(at).or_default();
            if counted.is_last(pod, workload, reserved + *earlier) {
                let detail = format!("{} has to stay Ready while other nodes with its replicas drain", pod.key());
                return Err(Kept::new(KeepReason::LastReplica, detail));
            }
            *earlier += u32::from(counted.is_ready(pod));
        }
        Ok(())
    }

    pub fn reserve(&mut self, pods: &[Pod]) {
        for pod in pods.iter().filter(|pod| pod.must_leave()) {
            if let Some((at, _)) = self.counted().replicated(pod).filter(|_| self.counted().is_ready(pod)) {
                *self.reserved.entry(at).or_default() += 1;
            }
        }
    }

    /// Whether the pod may be evicted along with the pods that this plan already evicts. If the pod waits for an
    /// earlier eviction, another pass is requested.
    pub fn may_evict(&self, pod: &Pod, reason: RemoveReason) -> bool {
        let (counted, now) = (self.counted(), self.facts.input.now);
        let Some((at, workload)) = counted.replicated(pod) else { return true };
        let Named { by_choice, by_force } = self.named.get(&at).copied().unwrap_or_default();
        let last_eviction = if by_choice + by_force > 0 { Some(now) } else { workload.last_eviction };
        let must_wait = match reason {
            RemoveReason::Requested => false,
            // The pod ends soon in any case, so waiting helps only if the other replica's replacement can be scheduled.
            RemoveReason::Interrupted => {
                counted.is_ready(pod)
                    && workload.ready <= by_choice + by_force + 1
                    && !workload.any_unschedulable
                    && last_eviction.is_some_and(|at| !self.facts.has_passed(at + WAIT_UNDER_NOTICE))
            }
            _ => counted.is_last(pod, workload, by_choice),
        };
        if let Some(since) = last_eviction.filter(|_| must_wait) {
            self.facts.wake_at(now + LOOK_AGAIN.max(now.since(since) / 2));
        }
        !must_wait
    }

    /// Records the pod's eviction if it is allowed, and returns whether it is.
    pub fn evict(&mut self, pod: &Pod, pool: usize, reason: RemoveReason) -> bool {
        if !self.may_evict(pod, reason) {
            return false;
        }
        let Some(((at, _), (kind, name))) = self.counted().replicated(pod).zip(pod.spec.workload()) else {
            return true;
        };
        let (is_ready, earlier) = (u32::from(self.counted().is_ready(pod)), &self.facts.pools[pool].timers.evicted);
        let (newly, now) = (&mut self.newly_evicted[pool], self.facts.input.now);
        if earlier.contains_key(&pod.uid) || earlier.len() + newly.len() < MOST_REMEMBERED {
            let namespace = pod.spec.namespace.clone();
            newly.insert(pod.uid.clone(), Evicted { namespace, kind: kind.into(), workload: name.into(), at: now });
        } else if !reason.is_forced() {
            return false;
        }
        let named = self.named.entry(at).or_default();
        *(if reason.is_forced() { &mut named.by_force } else { &mut named.by_choice }) += is_ready;
        true
    }

    /// The pool's evictions that must still be remembered.
    pub fn remember(&mut self, pool: usize) -> BTreeMap<Name, Evicted> {
        let (facts, pool_facts) = (self.facts, &self.facts.pools[pool]);
        // A pool in `observe` mode evicts nothing, so its records must not block an active pool.
        if facts.input.purpose == Purpose::Loop && pool_facts.config.mode == Mode::Observe {
            return BTreeMap::new();
        }
        let mut evicted = pool_facts.timers.evicted.clone();
        evicted.retain(|uid, evicted| {
            let counted = self.counted();
            // The clock may have been set back.
            evicted.at = evicted.at.min(facts.input.now);
            let Some(workload) = counted.workload_named(evicted).map(|at| &counted.workloads[at]) else { return false };
            match counted.evicted.get(uid).copied().flatten() {
                Some(pod) if !pod.terminating => !facts.has_passed(evicted.at + EVICTION_SHOWS_WITHIN),
                None if workload.ready > 1 => false,
                _ => !facts.has_passed(evicted.at + REPLACEMENT_APPEARS_WITHIN),
            }
        });
        evicted.append(&mut self.newly_evicted[pool]);
        evicted
    }
}
