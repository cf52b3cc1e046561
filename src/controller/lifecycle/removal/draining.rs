//! The draining stage of a removal: taints the node, checks it before evictions, and waits until it is empty and has
//! settled.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, Node, Pod, keys};
use ebbtide_planner::{Eviction, RemoveReason};
use tokio::time::Instant;

use super::step::{BRIEF_BACK_OFF, Next, Step};
use super::{Inspection, RemovalCall, RemovalEffect, marks};
use crate::observer::LoopEvent;
use crate::state::{Drain, Stage};
use crate::timing::MAX_LAG;

/// A pod is evicted only if its node was read from the API server within this time.
const FRESH: Duration = Duration::from_secs(2);
/// Extra time for the kubelet to stop a pod, beyond the pod's grace period.
const GRACE_MARGIN: Duration = Duration::from_secs(60);
/// How long `delay-deletion` annotations are waited for.
const MAX_DELAY: Duration = Duration::from_mins(2);

/// Whether a pod may be evicted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Clearance {
    Given {
        is_forced: bool,
    },
    /// Ask again once the node has been read.
    Checking,
    /// The plan took the pod to be unready, but the API server says that it is Ready.
    Misjudged,
    Refused,
}

pub(super) struct Draining {
    pub needs_taint: bool,
    /// Since when the drain has been on hold, because plans no longer ask for it. `None` while the latest plan does.
    pub held: Option<Instant>,
    /// The UIDs of the pods that the node had when it was chosen.
    known_pods: BTreeSet<Name>,
    /// When the node was last read from the API server, and the UIDs of the pods that were Ready then.
    inspected: Option<(Instant, BTreeSet<Name>)>,
    last_eviction: Instant,
    /// `drain.timeout` has passed, and `drain.force` is set.
    pub is_forced: bool,
    pub empty_since: Option<Instant>,
}

impl Draining {
    pub fn new(pods: &[Pod], now: Instant) -> Self {
        Self {
            needs_taint: false,
            held: Some(now),
            known_pods: pods.iter().map(|pod| pod.uid.clone()).collect(),
            inspected: None,
            last_eviction: now,
            is_forced: false,
            empty_since: None,
        }
    }

    pub fn step(&mut self, drain: &Drain, step: &mut Step<'_>) -> Next {
        if let Some(why) = step.facts.why_cancelled() {
            return Next::Cancel(why.into(), Duration::ZERO);
        }
        let Some(node) = step.facts.node() else { return Next::Cancel("its Node is gone".into(), Duration::ZERO) };
        if self.needs_taint {
            self.taint(node, drain, step)
        } else if node.taint(&drain.taint).is_none() && !step.facts.pending_writes.is_editing(&drain.node) {
            Next::Cancel("its taint is gone".into(), BRIEF_BACK_OFF)
        } else {
            self.await_empty(node, drain, step)
        }
    }

    fn taint(&self, node: &Node, drain: &Drain, step: &mut Step<'_>) -> Next {
        let facts = step.facts;
        if self.held.is_some() {
            return Next::Cancel("the plan changed before it began".into(), Duration::ZERO);
        }
        if step.timing.waited(step.progress.seen, MAX_LAG) {
            return Next::Cancel("it could not be tainted".into(), BRIEF_BACK_OFF);
        }
        // Cancel before evicting. Otherwise each attempt would evict the pods and then time out on that volume.
        let is_going_anyway = facts.pool.drain.force || drain.reason.is_forced() || drain.reason == RemoveReason::Dead;
        if !is_going_anyway && has_stray_volume(&facts.view.state, node) {
            return Next::Cancel("a volume that none of its pods uses is attached to it".into(), BRIEF_BACK_OFF);
        }
        let must_wait = facts.awaits_untaints && drain.reason != RemoveReason::Interrupted;
        if !facts.is_stored || must_wait || !step.may_call() {
            return Next::Stay;
        }
        let edit = marks::apply(drain, facts.record.since, Some(node));
        step.effects.push(RemovalEffect::Assume(drain.node.clone(), edit.clone()));
        step.call(RemovalCall::Inspect { node: drain.node.clone(), taint: Some(edit), asked: step.timing.instant })
    }

    pub fn inspected(
        &mut self,
        drain: &Drain,
        asked: Instant,
        result: Result<Box<Inspection>, (&'static str, ClusterError)>,
        step: &mut Step<'_>,
    ) -> Next {
        let inspection = match result {
            Ok(inspection) => inspection,
            Err((_, ClusterError::NotFound(_))) => {
                step.progress.retry.succeed();
                return Next::Cancel("its Node is gone".into(), BRIEF_BACK_OFF);
            }
            Err((name, error)) => return step.failed(name, &drain.node.name, error),
        };
        step.progress.retry.succeed();
        // Date a slow read from its reply, or a slow API server would make every read too old to use.
        let at = if step.timing.instant - asked < FRESH / 2 { asked } else { step.timing.instant };
        self.inspected =
            Some((at, inspection.pods.iter().filter(|pod| pod.ready).map(|pod| pod.uid.clone()).collect()));
        if step.facts.record.stage != Stage::Draining {
            return Next::Stay;
        }
        if std::mem::take(&mut self.needs_taint) {
            let (group, node) = (step.facts.group_key(), drain.node.name.clone());
            step.effects.push(RemovalEffect::Report(LoopEvent::DrainBegan { group, node, reason: drain.reason }));
        }
        let objection = inspection.against_draining(&step.rules(drain), &self.known_pods);
        objection.map_or(Next::Stay, |why| Next::Cancel(why, BRIEF_BACK_OFF))
    }

    pub fn clear(&mut self, eviction: &Eviction, drain: &Drain, step: &mut Step<'_>) -> Clearance {
        if self.held.is_some() || self.needs_taint {
            return Clearance::Refused;
        }
        let now = step.timing.instant;
        if let Some((_, ready)) = self.inspected.as_ref().filter(|(at, _)| now - *at < FRESH) {
            // A lagging watch cache may show every replica as unready, and the plan then spares none of them.
            let is_misjudged = !eviction.was_ready && ready.contains(&eviction.pod.uid);
            if is_misjudged && !self.is_forced && !drain.reason.is_forced() {
                return Clearance::Misjudged;
            }
            self.last_eviction = now;
            return Clearance::Given { is_forced: self.is_forced };
        }
        if step.may_call() {
            step.call(RemovalCall::Inspect { node: drain.node.clone(), taint: None, asked: now });
        }
        if step.progress.retry.in_flight { Clearance::Checking } else { Clearance::Refused }
    }

    fn await_empty(&mut self, node: &Node, drain: &Drain, step: &mut Step<'_>) -> Next {
        let settings = &step.facts.pool.drain;
        let waits_for_ever = settings.passive && !settings.force;
        let timeout = humantime::format_duration(settings.timeout);
        let is_overdue = step.is_older_than(settings.timeout);
        if let Some(held) = self.held {
            self.empty_since = None;
            // Cancel only once the hold itself has lasted. A brief brake, as after a restart, must not undo hours of a
            // passive drain.
            let patience = if settings.passive { settings.timeout } else { MAX_LAG.min(settings.timeout) };
            let is_over = is_overdue && step.timing.waited(held, patience);
            return if is_over {
                Next::Cancel(format!("it was held for {timeout}"), settings.retry_after)
            } else {
                Next::Stay
            };
        }
        if drain.reason == RemoveReason::Dead {
            return Next::Enter(Stage::Terminating);
        }

        let pods = step.facts.view.state.pods_on(&node.name);
        let left = pods.iter().filter(|pod| pod.must_leave());
        if let Some(first) = left.clone().next() {
            if !is_overdue || waits_for_ever {
                self.empty_since = None;
                return Next::Stay;
            }
            let staying = left.clone().find(|pod| !step.facts.pending_writes.is_evicted(pod));
            let grace = Duration::from_secs(left.map(|pod| pod.spec.grace_seconds).max().unwrap_or(0).into());
            let give_up_on =
                |pod: &Pod| Next::Cancel(format!("{} did not leave within {timeout}", pod.key()), settings.retry_after);
            match (staying, settings.force) {
                (_, true) if !self.is_forced => {
                    self.is_forced = true;
                    step.timing.replan_now();
                    return Next::Stay;
                }
                (Some(pod), true)
                    if step.is_older_than(settings.timeout.max(step.progress.age).saturating_add(5 * MAX_LAG)) =>
                {
                    return give_up_on(pod);
                }
                (Some(_), true) => return Next::Stay,
                (Some(pod), false) => return give_up_on(pod),
                (None, _) if !step.timing.waited(self.last_eviction, grace + GRACE_MARGIN) => return Next::Stay,
                (None, false) => return give_up_on(first),
                (None, true) => {}
            }
        }
        self.settle(node, pods, drain, step)
    }

    /// The waits after a node's last pod has left: `drain.settle`, `delay-deletion` annotations, and volume detachment.
    fn settle(&mut self, node: &Node, pods: &[Pod], drain: &Drain, step: &mut Step<'_>) -> Next {
        let settings = &step.facts.pool.drain;
        let since = *self.empty_since.get_or_insert(step.timing.instant);
        let is_delayed = node.annotations.iter().any(|(key, _)| key.starts_with(keys::DELAY_DELETION_PREFIX));
        if !step.timing.waited(since, settings.settle) || is_delayed && !step.timing.waited(since, MAX_DELAY) {
            return Next::Stay;
        }
        let staying = pods.iter().filter(|pod| pod.occupies() && !pod.must_leave());
        if step.facts.view.state.volumes_not_used_by(node, staying) == 0 {
            Next::Enter(Stage::Terminating)
        } else if !step.timing.waited(since, settings.volume_timeout) {
            Next::Stay
        } else if settings.force || drain.reason == RemoveReason::Interrupted {
            Next::Enter(Stage::Terminating)
        } else {
            // Some platforms destroy the disks that are attached to a VM along with it.
            let timeout = humantime::format_duration(settings.volume_timeout);
            Next::Cancel(format!("its volumes did not detach within {timeout}"), settings.retry_after)
        }
    }
}

/// Whether the node has pods to evict, and an attached volume that none of its pods uses, so that no eviction will
/// detach it.
fn has_stray_volume(state: &ClusterState, node: &Node) -> bool {
    let pods = state.pods_on(&node.name);
    pods.iter().any(Pod::must_leave) && state.volumes_not_used_by(node, pods.iter()) > 0
}
