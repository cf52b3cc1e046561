//! Keeps one replica of every replicated workload Ready, whether or not the workload has a PDB.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Name, Pod};
use rustc_hash::FxHashMap;

use crate::decisions::Kept;
use crate::facts::{ClusterFacts, Workloads};
use crate::memory::Evicted;
use crate::{KeepReason, RemoveReason};

/// How long the last replica on an interrupted node waits for another replica to be Ready. The wait is short, since the
/// pod needs the remainder of the notice to shut down.
pub const WAIT_UNDER_NOTICE: Duration = Duration::from_secs(20);
/// A pod that becomes Ready does not wake the loop, so a pass is requested after this long, and then at growing
/// intervals.
pub const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// The most evicted pods remembered for one pool, to keep the stored state small. Further evictions of replicas
/// wait, unless forced.
const MOST_REMEMBERED: usize = 1000;

pub struct Replicas<'a> {
    facts: &'a ClusterFacts<'a>,
    /// For each workload, its Ready replicas on nodes that are draining or about to.
    reserved: FxHashMap<usize, u32>,
    /// For each workload, the Ready replicas that this plan evicts.
    named: FxHashMap<usize, Named>,
    /// Indexed by pool.
    newly_evicted: Vec<BTreeMap<Name, Evicted>>,
}

#[derive(Clone, Copy, Default)]
struct Named {
    by_choice: u32,
    by_force: u32,
}

impl<'a> Replicas<'a> {
    pub fn new(facts: &'a ClusterFacts<'a>) -> Self {
        Self {
            facts,
            reserved: FxHashMap::default(),
            named: FxHashMap::default(),
            newly_evicted: vec![BTreeMap::new(); facts.pools.len()],
        }
    }

    fn counted(&self) -> &Workloads {
        self.facts.workloads()
    }

    /// Keeps the node if one of these pods is the only Ready replica of its workload.
    pub fn last_among(&self, pods: &[Pod]) -> Option<Kept> {
        if pods.is_empty() || !self.counted().any_down_to_one {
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

    /// Whether each replicated workload keeps a Ready replica if all these pods go at once.
    pub fn may_lose_together(&self, pods: &[&Pod]) -> bool {
        let (counted, mut lost) = (self.counted(), FxHashMap::<usize, u32>::default());
        pods.iter().filter_map(|pod| Some((pod, counted.replicated(pod)?))).all(|(pod, (at, workload))| {
            let earlier = lost.entry(at).or_default();
            !counted.is_last(pod, workload, std::mem::replace(earlier, *earlier + u32::from(counted.is_ready(pod))))
        })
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
        // A surging pod has been replaced already.
        let workload = self.counted().of(pod).filter(|_| !pod.surging);
        let Some(((at, workload), (kind, name))) = workload.zip(pod.spec.workload()) else {
            return true;
        };
        let evicted = Evicted {
            namespace: pod.spec.namespace.clone(),
            kind: kind.into(),
            workload: name.into(),
            runs_to_completion: pod.spec.runs_to_completion,
            is_replicated: workload.is_replicated_service(),
            replicas: workload.replicas,
            at: self.facts.input.now,
            left: None,
        };
        let (is_ready, earlier) = (u32::from(self.counted().is_ready(pod)), &self.facts.pools[pool].timers.evicted);
        // Other pods leave half of the records to replicas, whose safety depends on them.
        let most = if evicted.is_replicated { MOST_REMEMBERED } else { MOST_REMEMBERED / 2 };
        if earlier.contains_key(&pod.uid) || earlier.len() + self.newly_evicted[pool].len() < most {
            self.newly_evicted[pool].insert(pod.uid.clone(), evicted);
        } else if evicted.is_replicated && !reason.is_forced() {
            return false;
        }
        let named = self.named.entry(at).or_default();
        *(if reason.is_forced() { &mut named.by_force } else { &mut named.by_choice }) += is_ready;
        true
    }

    /// The pool's evictions to remember for the next plan.
    pub fn remember(&mut self, pool: usize) -> BTreeMap<Name, Evicted> {
        self.facts.in_flight.remember(self.facts, pool, std::mem::take(&mut self.newly_evicted[pool]))
    }
}
