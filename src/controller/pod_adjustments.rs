//! Sends what a plan writes on pods, apart from evictions: deletion costs, and the undoing of surges.

use std::collections::{BTreeSet, VecDeque};

use ebbtide_model::PodRef;
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, SurgeStep};
use ebbtide_planner::{PodAdjustment, PodEdit};

use crate::calls::PoolReply;
use crate::context::Context;
use crate::records::PoolRecords;
use crate::retry::Retry;

/// Few, since a large pool may have thousands of costs to write, and none is urgent.
const MAX_IN_FLIGHT: usize = 4;

#[derive(Default)]
pub(crate) struct PodAdjustments {
    queue: VecDeque<PodAdjustment>,
    /// The pods whose last write failed go last, so that one such pod does not hold up the others.
    failed: BTreeSet<PodRef>,
    in_flight: BTreeSet<PodRef>,
    /// One back-off for all pods, since the usual causes are a missing right and an API server in trouble.
    retry: Retry,
}

impl PodAdjustments {
    /// Replaces the queue. Calls in flight are not affected.
    pub fn offer(&mut self, mut wanted: Vec<PodAdjustment>) {
        wanted.retain(|it| !self.in_flight.contains(&it.pod));
        self.failed = wanted.iter().filter_map(|it| self.failed.take(&it.pod)).collect();
        wanted.sort_by_key(|it| (self.failed.contains(&it.pod), it.edit != PodEdit::UndoSurge));
        self.queue = wanted.into();
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    pub fn advance(&mut self, pool: &PoolRecords, cx: &mut Context) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && !self.queue.is_empty()
            && !self.retry.holds_back(&mut cx.timing)
            && let Some(adjustment) = self.queue.pop_front()
        {
            self.in_flight.insert(adjustment.pod.clone());
            let cluster = cx.cluster.clone();
            cx.call(&pool.name, async move {
                let result = send(&*cluster, &adjustment).await;
                PoolReply::PodAdjusted { adjustment, result }
            });
        }
    }

    pub fn receive(
        &mut self,
        adjustment: PodAdjustment,
        result: Result<(), ClusterError>,
        pool: &PoolRecords,
        cx: &mut Context,
    ) {
        let PodAdjustment { pod, node, edit } = &adjustment;
        self.in_flight.remove(pod);
        match (result, *edit) {
            (Ok(()), edit) => {
                self.retry.succeed();
                match edit {
                    PodEdit::DeletionCost(cost) => cx.pending_writes.set_cost(pod, node, cost, cx.timing.instant),
                    PodEdit::UndoSurge => cx.pending_writes.set_surging(pod, node, false, cx.timing.instant),
                }
            }
            (Err(error), edit) => {
                let step = if edit == PodEdit::UndoSurge { "undo-surge" } else { "deletion-cost" };
                pool.failed(cx, step, &pod.key, &error);
                self.retry.fail(&mut cx.timing);
                self.retry.holds_back(&mut cx.timing);
                self.failed.insert(adjustment.pod);
            }
        }
    }
}

pub async fn send(cluster: &dyn Cluster, PodAdjustment { pod, edit, .. }: &PodAdjustment) -> Result<(), ClusterError> {
    match edit {
        PodEdit::DeletionCost(cost) => cluster.set_deletion_cost(pod, *cost).await,
        PodEdit::UndoSurge => match cluster.surge(pod, SurgeStep::Undo).await? {
            Evicted::Accepted | Evicted::AlreadyGone => Ok(()),
            Evicted::Refused(why) => Err(ClusterError::Unavailable(why)),
        },
    }
}
