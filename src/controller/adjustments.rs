//! Sends a plan's adjustments: the node edits and pod nominations that steer the scheduler.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_model::cluster::{Cluster, ClusterError};
use ebbtide_model::{Name, NodeEdit, NodeRef};
use ebbtide_planner::Adjustment;
use futures::future::join_all;
use tokio::sync::Barrier;

use crate::calls::PoolReply;
use crate::context::Context;
use crate::records::PoolRecords;
use crate::retry::Retry;

const MAX_IN_FLIGHT: usize = 32;

#[derive(Default)]
pub(crate) struct Adjustments {
    /// Adjustments that nominate pods and then open their node to the scheduler. They are sent one at a time, but
    /// for the joint ones.
    nominating: VecDeque<Adjustment>,
    nominating_in_flight: usize,
    plain: VecDeque<Adjustment>,
    in_flight: BTreeSet<Name>,
    /// An adjustment was dropped because its node had another in flight, so the next result causes a replan.
    skipped: bool,
    failed: BTreeMap<Name, Retry>,
}

impl Adjustments {
    /// Replaces the queued adjustments, leaving out nodes that are backing off. Calls in flight are not affected.
    pub fn offer(&mut self, mut adjustments: Vec<Adjustment>, cx: &mut Context) {
        self.failed.retain(|node, _| cx.view.state.nodes.contains_key(node));
        adjustments.retain(|adjustment| {
            self.failed.get(&adjustment.node.name).is_none_or(|retry| !retry.holds_back(&mut cx.timing))
        });
        (self.plain, self.nominating) = adjustments.into_iter().partition(Adjustment::is_plain);
    }

    pub fn forget_queued(&mut self) {
        self.nominating.clear();
        self.plain.clear();
    }

    pub fn has_failed(&self, node: &Name) -> bool {
        self.failed.contains_key(node)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.nominating.is_empty() && self.plain.is_empty()
    }

    /// The adjustments whose edits are to be made at the same moment.
    fn next(&mut self) -> Option<Vec<Adjustment>> {
        let Some(first) = self.nominating.pop_front_if(|_| self.nominating_in_flight == 0) else {
            return self.plain.pop_front_if(|_| self.in_flight.len() < MAX_IN_FLIGHT).map(|plain| vec![plain]);
        };
        let mut batch = vec![first];
        while let Some(next) = self.nominating.pop_front_if(|it| it.is_joint && batch.len() < MAX_IN_FLIGHT) {
            batch.push(next);
        }
        Some(batch)
    }

    pub fn advance(&mut self, pool: &Name, cx: &mut Context) {
        while let Some(mut batch) = self.next() {
            let offered = batch.len();
            batch.retain(|adjustment| self.in_flight.insert(adjustment.node.name.clone()));
            self.skipped |= batch.len() < offered;
            let all_nominated = Arc::new(Barrier::new(batch.len()));
            for adjustment in batch {
                self.nominating_in_flight += usize::from(!adjustment.is_plain());
                cx.pending_writes.edit(&adjustment.node, &adjustment.edit, cx.timing.instant);
                for pod in &adjustment.nominate {
                    cx.pending_writes.nominate(pod, &adjustment.node.name, cx.timing.instant);
                }
                let (cluster, all_nominated) = (cx.cluster.clone(), all_nominated.clone());
                cx.call(pool, async move {
                    let Adjustment { node, nominate, edit, .. } = &adjustment;
                    let nominated = join_all(nominate.iter().map(|pod| cluster.nominate(pod, &node.name))).await;
                    all_nominated.wait().await;
                    let edited = edit_or_only_lift(&*cluster, node, edit).await;
                    PoolReply::Adjusted { adjustment, nominated, edited }
                });
            }
        }
    }

    pub fn receive(
        &mut self,
        adjustment: &Adjustment,
        nominated: Vec<Result<(), ClusterError>>,
        edited: Result<(), ClusterError>,
        pool: &PoolRecords,
        cx: &mut Context,
    ) {
        let node = &adjustment.node;
        // A pod that was bound, nominated or deleted meanwhile needs no nomination.
        let is_fault = |error: &_| !matches!(error, ClusterError::NotFound(_) | ClusterError::Conflict(_));
        if let Some(error) = nominated.into_iter().filter_map(Result::err).find(is_fault) {
            pool.failed(cx, "nominate", &node.name, &error);
        }
        self.in_flight.remove(&node.name);
        self.nominating_in_flight = self.nominating_in_flight.saturating_sub(usize::from(!adjustment.is_plain()));
        if std::mem::take(&mut self.skipped) {
            cx.timing.replan_now();
        }
        match edited {
            Ok(()) | Err(ClusterError::NotFound(_)) => drop(self.failed.remove(&node.name)),
            Err(error) => {
                self.failed.entry(node.name.clone()).or_default().fail(&mut cx.timing);
                cx.pending_writes.withdraw(node, &adjustment.edit);
                pool.failed(cx, "adjust", &node.name, &error);
                cx.timing.replan_now();
            }
        }
        cx.timing.wants_pass = true;
    }
}

/// An admission policy may refuse a label, and with it the whole edit. That must not leave a taint of ours on the node.
async fn edit_or_only_lift(cluster: &dyn Cluster, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError> {
    let edited = cluster.edit_node(node, edit).await;
    let lift = NodeEdit { remove_taints: edit.remove_taints.clone(), ..NodeEdit::default() };
    if matches!(edited, Err(ClusterError::Forbidden(_))) && !lift.is_empty() && lift != *edit {
        cluster.edit_node(node, &lift).await?;
    }
    edited
}
