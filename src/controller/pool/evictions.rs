//! Evicts the pods that a plan names, and deletes the pods that remain on a node whose drain is being forced.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ebbtide_model::cluster::{ClusterError, Evicted};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{GroupKey, Name, PodRef};
use ebbtide_planner::{Eviction, PoolPlan};

use super::PoolRun;
use super::eviction_batch::EvictionBatch;
use crate::LoopEvent;
use crate::context::Context;
use crate::removals::Clearance;
use crate::retry::Retry;

#[derive(Default)]
pub(super) struct Evictions {
    batch: EvictionBatch,
    /// The pod of the latest eviction call, until that call returns.
    awaited: Option<PodRef>,
    /// The pods whose eviction is in flight, was refused or failed, each with its node.
    tried: BTreeMap<PodRef, (Name, Retry)>,
}

impl Evictions {
    pub fn is_under_way(&self) -> bool {
        self.batch.is_under_way()
    }
}

impl PoolRun {
    pub(super) fn offer_evictions(&mut self, plan: &PoolPlan, cluster: &ClusterState, cx: &mut Context) {
        let forced: BTreeSet<Name> = self.forced_nodes().collect();
        let named = plan.steps.evictions.iter();
        let mut evictions: VecDeque<_> = named.filter(|eviction| !forced.contains(&eviction.node)).cloned().collect();
        for node in &forced {
            let left = cluster.pods_on(node).iter().filter(|pod| pod.must_leave() && !pod.terminating);
            evictions.extend(left.map(|pod| Eviction { pod: pod.reference(), node: node.clone() }));
        }
        let tried = &mut self.evictions.tried;
        tried.retain(|pod, (node, retry)| retry.in_flight || cluster.pod_on(node, &pod.key).is_some());
        evictions
            .retain(|next| tried.get(&next.pod).is_none_or(|(_, retry)| !retry.in_flight && !retry.holds_back(cx)));
        self.evictions.batch.offer(evictions, cx);
    }

    pub(super) fn advance_evictions(&mut self, cx: &mut Context) {
        if !self.evictions.is_under_way() {
            return;
        }
        let is_gathered = self.adjustments.is_idle() && self.are_all_tainted();
        let is_answered = self.evictions.awaited.is_none();
        let Some(eviction) = self.evictions.batch.due(is_gathered, is_answered, cx).cloned() else { return };
        self.evictions.awaited = None;
        // Wait until the planner's record of this eviction is stored. After a crash, only that record keeps the
        // workload's last replica from being evicted next.
        let [wanted, stored] =
            [self.store.state(), self.store.saved()].map(|state| state.timers.evicted.contains_key(&eviction.pod.uid));
        match if wanted && !stored { Clearance::Checking } else { self.authorize_eviction(&eviction.node, cx) } {
            Clearance::Checking if !self.evictions.batch.is_out_of_patience(cx) => return,
            Clearance::Checking | Clearance::Refused => {}
            Clearance::Given { group, is_forced } => {
                let group = GroupKey { pool: self.name.clone(), group };
                self.evict(eviction, group, is_forced || self.config.drain.delete_pods, cx);
            }
        }
        self.evictions.batch.step(cx);
    }

    fn evict(&mut self, Eviction { pod, node }: Eviction, group: GroupKey, deletes: bool, cx: &mut Context) {
        self.evictions.tried.entry(pod.clone()).or_insert_with(|| (node.clone(), Retry::default())).1.in_flight = true;
        self.evictions.awaited = Some(pod.clone());
        let (cluster, target) = (cx.cluster.clone(), pod.clone());
        let call = async move {
            if deletes {
                cluster.delete_pod(&target).await.map(|()| Evicted::Accepted)
            } else {
                cluster.evict(&target, None).await
            }
        };
        cx.call(&self.name, call, move |pool, cx, answer| pool.evicted(Eviction { pod, node }, group, answer, cx));
    }

    fn evicted(
        &mut self,
        eviction: Eviction,
        group: GroupKey,
        answer: Result<Evicted, ClusterError>,
        cx: &mut Context,
    ) {
        let Eviction { pod, node } = eviction;
        self.evictions.awaited.take_if(|awaited| *awaited == pod);
        if matches!(answer, Ok(Evicted::Accepted | Evicted::AlreadyGone)) {
            self.evictions.tried.remove(&pod);
            cx.pending_writes.evict(&pod, &node, cx.instant);
        } else if let Some((_, retry)) = self.evictions.tried.get_mut(&pod) {
            retry.fail(cx);
            retry.holds_back(cx);
        }
        match answer {
            Ok(Evicted::Accepted) => cx.tell(&LoopEvent::Evicted { group, node, pod: pod.key }),
            Ok(Evicted::AlreadyGone) => {}
            Ok(Evicted::Refused(message)) => {
                cx.tell(&LoopEvent::EvictionRefused { group, node, pod: pod.key, message })
            }
            Err(error) => self.failed(cx, "evict", &pod.key, &error),
        }
    }
}
