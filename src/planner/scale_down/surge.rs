//! Moves a lone replica with no gap: its successor starts first, and the pod is evicted once the successor is Ready.
//!
//! The pod is the only record of its surge. Every plan takes the next step from what the pod and its workload show, so
//! a restart at any point carries on, and a surge that no drain needs any more is undone.

use ebbtide_model::cluster::SurgeStep;
use ebbtide_model::{Deployment, Pod, Time};

use super::replicas::{LOOK_AGAIN, WAIT_UNDER_NOTICE};
use crate::RemoveReason;
use crate::decisions::NodeDecision;
use crate::facts::{ClusterFacts, LoneMove, NodeFacts};

/// What happens next to a pod of a draining node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Evict,
    Surge(SurgeStep),
    /// The pod waits for its successor, or for its ReplicaSet to delete a copy.
    Wait,
}

impl Departure {
    pub fn of(facts: &ClusterFacts<'_>, pod: &Pod, node: &NodeFacts<'_>, reason: RemoveReason) -> Self {
        let awaits_its_owner = !pod.surging && pod.ready && has_a_copy_too_many(facts, pod);
        if !pod.surging && !awaits_its_owner && LoneMove::of(facts, pod) != Some(LoneMove::Surge) {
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
        } else if !pod.surging && !awaits_its_owner {
            Self::Surge(SurgeStep::Begin)
        } else if pod.surging && (!pod.ready || has_successor(facts, pod)) {
            Self::Surge(SurgeStep::Finish)
        } else {
            facts.wake_at(now + LOOK_AGAIN.max(now.since(began) / 4));
            Self::Wait
        }
    }

    /// Whether the other pods of the node wait for this one. If the successor never becomes Ready the drain is given
    /// up, and those pods would have been evicted for nothing.
    pub fn goes_first(self) -> bool {
        self != Self::Evict
    }

    pub fn step(self) -> Option<SurgeStep> {
        if let Self::Surge(step) = self { Some(step) } else { None }
    }
}

fn deployment_of<'a>(facts: &ClusterFacts<'a>, pod: &Pod) -> Option<&'a Deployment> {
    facts.cluster.deployments.get(&pod.spec.deployment()?)
}

/// Just after a surge is undone, a Deployment of one replica has two pods. The other pod cannot be counted on, since
/// the ReplicaSet is about to delete one of the two.
fn has_a_copy_too_many(facts: &ClusterFacts<'_>, pod: &Pod) -> bool {
    facts.workloads().replicated(pod).is_some() && deployment_of(facts, pod).is_some_and(|it| it.replicas == 1)
}

fn has_successor(facts: &ClusterFacts<'_>, pod: &Pod) -> bool {
    deployment_of(facts, pod).is_some_and(|deployment| deployment.is_available)
        && facts.workloads().of(pod).is_some_and(|(_, workload)| workload.safe() > 0)
}

/// Whether the pod is surging to no purpose: its node is not being drained, or no successor will come.
pub fn must_be_undone(facts: &ClusterFacts<'_>, pod: &Pod, decision: Option<&NodeDecision>) -> bool {
    let is_drained =
        matches!(decision, Some(NodeDecision::Remove { reason, waits: false }) if *reason != RemoveReason::Dead);
    pod.surging && !pod.terminating && !(is_drained && deployment_of(facts, pod).is_some_and(|it| it.replicas > 0))
}
