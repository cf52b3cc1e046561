//! Sends a plan's adjustments: the node edits and pod nominations that steer the scheduler.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ebbtide_model::Name;
use ebbtide_model::cluster::ClusterError;
use ebbtide_planner::Adjustment;
use futures::future::join_all;

use crate::calls::PoolReply;
use crate::context::Context;
use crate::records::PoolRecords;
use crate::retry::Retry;

const MAX_IN_FLIGHT: usize = 32;

#[derive(Default)]
pub(crate) struct Adjustments {
    /// Adjustments that nominate pods and then open their node to the scheduler. They are sent one at a time.
    nominating: VecDeque<Adjustment>,
    is_nominating: bool,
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
        (self.plain, self.nominating) = adjustments.into_iter().partition(|adjustment| adjustment.nominate.is_empty());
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

    fn next(&mut self) -> Option<Adjustment> {
        loop {
            let nominating = self.nominating.pop_front_if(|_| !self.is_nominating);
            let next = nominating.or_else(|| self.plain.pop_front_if(|_| self.in_flight.len() < MAX_IN_FLIGHT))?;
            if self.in_flight.insert(next.node.name.clone()) {
                self.is_nominating |= !next.nominate.is_empty();
                return Some(next);
            }
            self.skipped = true;
        }
    }

    pub fn advance(&mut self, pool: &Name, cx: &mut Context) {
        while let Some(adjustment) = self.next() {
            cx.pending_writes.edit(&adjustment.node, &adjustment.edit, cx.timing.instant);
            for pod in &adjustment.nominate {
                cx.pending_writes.nominate(pod, &adjustment.node.name, cx.timing.instant);
            }
            let cluster = cx.cluster.clone();
            cx.call(pool, async move {
                let Adjustment { node, nominate, edit } = &adjustment;
                let nominated = join_all(nominate.iter().map(|pod| cluster.nominate(pod, &node.name))).await;
                let edited = cluster.edit_node(node, edit).await;
                PoolReply::Adjusted { adjustment, nominated, edited }
            });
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
        // A pod that was bound or deleted meanwhile needs no nomination.
        let is_fault = |error: &_| !matches!(error, ClusterError::NotFound(_) | ClusterError::Conflict(_));
        if let Some(error) = nominated.into_iter().filter_map(Result::err).find(is_fault) {
            pool.failed(cx, "nominate", &node.name, &error);
        }
        self.in_flight.remove(&node.name);
        self.is_nominating &= adjustment.nominate.is_empty();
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
