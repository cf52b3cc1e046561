//! Moves a lone replica with no gap: its successor starts first, and the pod is evicted once the successor is Ready.
//!
//! The pod is the only record of its surge. Every plan takes the next step from what the pod and its workload show, so
//! a restart at any point carries on, and a surge that no drain needs any more is undone.

use ebbtide_model::cluster::SurgeStep;
use ebbtide_model::{Pod, Time};

use super::replicas::{LOOK_AGAIN, WAIT_UNDER_NOTICE};
use crate::RemoveReason;
use crate::decisions::NodeDecision;
use crate::facts::{ClusterFacts, LoneMove, NodeFacts};

/// What happens next to a pod of a draining node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Evict,
    Surge(SurgeStep),
    AwaitSuccessor,
}

impl Departure {
    pub fn of(facts: &ClusterFacts<'_>, pod: &Pod, node: &NodeFacts<'_>, reason: RemoveReason) -> Self {
        if !pod.surging && LoneMove::of(facts, pod) != Some(LoneMove::Surge) {
            return Self::Evict;
        }
        let (now, taint) = (facts.input.now, node.node.taint(&facts.input.config.drain_taint));
        let began = taint.and_then(|taint| taint.value.parse().ok()).map_or(now, Time::from_seconds).min(now);
        let is_out_of_time = match reason {
            RemoveReason::Requested => true,
            RemoveReason::Interrupted => facts.has_passed(began + WAIT_UNDER_NOTICE),
            _ => false,
        };
        if is_out_of_time {
            Self::Evict
        } else if !pod.surging {
            Self::Surge(SurgeStep::Begin)
        } else if !pod.ready || has_successor(facts, pod) {
            Self::Surge(SurgeStep::Finish)
        } else {
            facts.wake_at(now + LOOK_AGAIN.max(now.since(began) / 4));
            Self::AwaitSuccessor
        }
    }

    /// Whether the other pods of the node wait for this one. If the successor never becomes Ready the drain is given
    /// up, and those pods would have been evicted for nothing.
    pub fn goes_first(self) -> bool {
        matches!(self, Self::Surge(SurgeStep::Begin) | Self::AwaitSuccessor)
    }

    pub fn step(self) -> Option<SurgeStep> {
        if let Self::Surge(step) = self { Some(step) } else { None }
    }
}

fn has_successor(facts: &ClusterFacts<'_>, pod: &Pod) -> bool {
    let deployment = pod.spec.deployment().and_then(|key| facts.cluster.deployments.get(&key));
    deployment.is_some_and(|deployment| deployment.is_available)
        && facts.workloads().of(pod).is_some_and(|(_, workload)| workload.safe() > 0)
}

/// Whether the pod is surging to no purpose: its node is not being drained, or no successor will come.
pub fn must_be_undone(facts: &ClusterFacts<'_>, pod: &Pod, decision: Option<&NodeDecision>) -> bool {
    let deployment = || pod.spec.deployment().and_then(|key| facts.cluster.deployments.get(&key));
    let is_drained =
        matches!(decision, Some(NodeDecision::Remove { reason, waits: false }) if *reason != RemoveReason::Dead);
    pod.surging && !pod.terminating && !(is_drained && deployment().is_some_and(|it| it.replicas > 0))
}
