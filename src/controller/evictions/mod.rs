//! Evicts the pods that a plan names, and deletes the pods that remain on a node whose drain is being forced.

mod batch;

use std::collections::{BTreeMap, VecDeque};

use ebbtide_model::cluster::{ClusterError, Evicted, SurgeStep};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{GroupKey, Name, PodRef};
use ebbtide_planner::{Eviction, PoolPlan};

use crate::calls::PoolReply;
use crate::context::Context;
use crate::groups::Groups;
use crate::lifecycle::removal::Clearance;
use crate::observer::LoopEvent;
use crate::records::PoolRecords;
use crate::removals::Removals;
use crate::retry::Retry;
use crate::timing::Timing;
use batch::EvictionBatch;

#[derive(Default)]
pub(crate) struct Evictions {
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

    pub fn offer(
        &mut self,
        plan: &PoolPlan,
        cluster: &ClusterState,
        removals: &Removals,
        pool: &PoolRecords,
        timing: &mut Timing,
    ) {
        let forced = removals.forced_nodes(pool);
        let named = plan.steps.evictions.iter();
        let mut evictions: VecDeque<_> = named.filter(|eviction| !forced.contains(&eviction.node)).cloned().collect();
        for node in &forced {
            let left = cluster.pods_on(node).iter().filter(|pod| pod.must_leave() && !pod.terminating);
            evictions.extend(left.map(|pod| Eviction {
                pod: pod.reference(),
                node: node.clone(),
                was_ready: pod.ready,
                surge: None,
            }));
        }
        self.tried.retain(|pod, (node, retry)| retry.in_flight || cluster.pod_on(node, &pod.key).is_some());
        evictions.retain(|next| {
            self.tried.get(&next.pod).is_none_or(|(_, retry)| !retry.in_flight && !retry.holds_back(timing))
        });
        self.batch.offer(evictions, timing);
    }

    /// Sends the next eviction if it is due. `is_steered` says that the plan's adjustments have all been made.
    pub fn advance(
        &mut self,
        is_steered: bool,
        removals: &mut Removals,
        groups: &mut Groups,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        if !self.is_under_way() {
            return;
        }
        let is_gathered = is_steered && removals.are_all_tainted(pool);
        let Some(eviction) = self.batch.due(is_gathered, self.awaited.is_none(), &mut cx.timing).cloned() else {
            return;
        };
        self.awaited = None;
        // Wait until the planner's record of this eviction is stored. After a crash, only that record keeps the
        // workload's last replica from being evicted next.
        let [wanted, stored] = [pool.state(), pool.store.saved()]
            .map(|state| state.timers.evicted.get(&eviction.pod.uid).is_some_and(|evicted| evicted.is_replicated));
        let awaits_store = wanted && !stored;
        let cleared = if awaits_store { None } else { removals.clear(&eviction, groups, pool, cx) };
        let must_wait = awaits_store || matches!(cleared, Some((Clearance::Checking, _)));
        match cleared {
            _ if must_wait && !self.batch.is_out_of_patience(&mut cx.timing) => return,
            Some((Clearance::Given { is_forced }, group)) => {
                let group = GroupKey { pool: pool.name.clone(), group };
                self.evict(eviction, group, is_forced || pool.config.drain.delete_pods, cx);
            }
            Some((Clearance::Misjudged, group)) => {
                cx.tell(&LoopEvent::EvictionRefused {
                    group: GroupKey { pool: pool.name.clone(), group },
                    node: eviction.node.clone(),
                    pod: eviction.pod.key.clone(),
                    message: "the pod is Ready, but the watch that the plan was made from does not show that yet"
                        .into(),
                });
                self.postpone(eviction, &mut cx.timing);
            }
            Some((Clearance::Checking | Clearance::Refused, _)) | None => self.postpone(eviction, &mut cx.timing),
        }
        self.batch.step(&mut cx.timing);
    }

    /// The next plan names the pod again, so without a back-off the loop would spin.
    fn postpone(&mut self, eviction: Eviction, timing: &mut Timing) {
        let (_, retry) = self.tried.entry(eviction.pod).or_insert_with(|| (eviction.node, Retry::default()));
        retry.fail(timing);
    }

    fn evict(&mut self, eviction: Eviction, group: GroupKey, deletes: bool, cx: &mut Context) {
        let tried = self.tried.entry(eviction.pod.clone());
        tried.or_insert_with(|| (eviction.node.clone(), Retry::default())).1.in_flight = true;
        self.awaited = Some(eviction.pod.clone());
        let cluster = cx.cluster.clone();
        cx.call(&group.pool.clone(), async move {
            let result = match eviction.surge {
                Some(step) => cluster.surge(&eviction.pod, step).await,
                None if deletes => cluster.delete_pod(&eviction.pod).await.map(|()| Evicted::Accepted),
                None => cluster.evict(&eviction.pod, None).await,
            };
            PoolReply::Evicted { eviction, group, result }
        });
    }

    pub fn receive(
        &mut self,
        Eviction { pod, node, surge, .. }: Eviction,
        group: GroupKey,
        result: Result<Evicted, ClusterError>,
        pool: &PoolRecords,
        cx: &mut Context,
    ) {
        self.awaited.take_if(|awaited| *awaited == pod);
        if surge == Some(SurgeStep::Begin) && result == Ok(Evicted::Accepted) {
            self.tried.remove(&pod);
            cx.pending_writes.set_surging(&pod, &node, true, cx.timing.instant);
            return cx.tell(&LoopEvent::SurgeBegan { group, node, pod: pod.key });
        }
        if matches!(result, Ok(Evicted::Accepted | Evicted::AlreadyGone)) {
            self.tried.remove(&pod);
            cx.pending_writes.evict(&pod, &node, cx.timing.instant);
        } else if let Some((_, retry)) = self.tried.get_mut(&pod) {
            retry.fail(&mut cx.timing);
            retry.holds_back(&mut cx.timing);
        }
        match result {
            Ok(Evicted::Accepted) => cx.tell(&LoopEvent::Evicted { group, node, pod: pod.key }),
            Ok(Evicted::AlreadyGone) => {}
            Ok(Evicted::Refused(message)) => {
                cx.tell(&LoopEvent::EvictionRefused { group, node, pod: pod.key, message })
            }
            Err(error) => pool.failed(cx, "evict", &pod.key, &error),
        }
    }
}
