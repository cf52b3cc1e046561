//! The draining stage of a removal: taints the node, checks it before evictions, and waits until it is empty and has
//! settled.

use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{GroupKey, Name, Node, NodeEdit, Pod, config, keys};
use ebbtide_planner::RemoveReason;

use super::checks::{Inspection, Rules};
use super::{RemovalProgress, marks};
use crate::LoopEvent;
use crate::context::{Context, MAX_LAG};
use crate::pending_writes::find_node;
use crate::pool::PoolRun;
use crate::state::{Drain, Removal, Stage};

/// A pod is evicted only if its node was read from the API server within this time.
const FRESH: Duration = Duration::from_secs(2);
/// Extra time for the kubelet to stop a pod, beyond the pod's grace period.
const GRACE_MARGIN: Duration = Duration::from_secs(60);
/// How long `delay-deletion` annotations are waited for.
const MAX_DELAY: Duration = Duration::from_mins(2);
/// The drain back-off after a cancellation for something that the watch cache may not show yet. The node is not picked
/// again until the cache must have caught up.
pub(super) const BRIEF_BACK_OFF: Duration = MAX_LAG;

/// Whether pods may be evicted from a node.
pub(crate) enum Clearance {
    Given { group: Name, is_forced: bool },
    Checking,
    Refused,
}

enum Next {
    Wait,
    Taint,
    Force,
    Terminate,
    Cancel(String, Duration),
}

impl PoolRun {
    pub(super) fn advance_draining(&mut self, key: &Name, removal: &Removal, drain: &Drain, cx: &mut Context) {
        let cancelled = self.why_cancelled(removal, cx);
        let may_taint = self.is_recorded(key, removal) && !self.must_await_untaints(key, drain);
        let Some(progress) = self.progress.get_mut(key) else { return };
        let next = match cancelled {
            Some(why) => Next::Cancel(why.into(), Duration::ZERO),
            None => progress.next(drain, &self.config.drain, cx),
        };
        match next {
            Next::Taint if may_taint && progress.retry.begin(cx) => {
                let edit = marks::apply(drain, removal.since, find_node(&cx.view.state, &drain.node));
                cx.pending_writes.edit(&drain.node, &edit, cx.instant);
                self.inspect(key, drain, Some(edit), cx);
            }
            Next::Wait | Next::Taint => {}
            Next::Force => {
                progress.is_forced = true;
                cx.replan_now();
            }
            Next::Terminate => self.move_to(key, Stage::Terminating, cx),
            Next::Cancel(why, back_off_for) => self.cancel_removal(key, &why, back_off_for, cx),
        }
    }

    /// Whether this node's taint must wait for a cancelled drain to be undone. The planner stops counting a cancelled
    /// drain against `max_remove` at once, but its taint comes off later, so the pool would briefly exceed the limit.
    fn must_await_untaints(&self, key: &Name, drain: &Drain) -> bool {
        let removals = &self.store.state().removals;
        self.progress.get(key).is_some_and(|progress| progress.needs_taint)
            && drain.reason != RemoveReason::Interrupted
            && removals.values().any(|other| other.stage == Stage::Returning)
            && (self.config.limits_in == config::LimitUnit::Weight
                || self.drains().count() as u32 > self.config.max_remove.of(self.members.count()))
    }

    pub(super) fn why_cancelled(&self, removal: &Removal, cx: &Context) -> Option<&'static str> {
        if !self.acts() {
            Some("the pool no longer changes anything")
        } else if self.is_paused(cx) {
            Some("the pool is paused")
        } else if !self.groups.contains_key(&removal.group) {
            Some("its group is no longer in the config")
        } else {
            removal.drain().filter(|drain| drain.taint != cx.config.drain_taint).map(|_| "drain_taint has changed")
        }
    }

    /// Applies the edit, if there is one, and then reads the node and its pods from the API server.
    fn inspect(&mut self, key: &Name, drain: &Drain, edit: Option<NodeEdit>, cx: &mut Context) {
        let (cluster, node, key, asked) = (cx.cluster.clone(), drain.node.clone(), key.clone(), cx.instant);
        let call = async move {
            if let Some(edit) = &edit {
                cluster.edit_node(&node, edit).await.map_err(|error| ("taint", error))?;
            }
            Inspection::read(&*cluster, &node.name).await.map_err(|error| ("inspect", error))
        };
        let name = drain.node.name.clone();
        cx.call(&self.name, call, move |pool, cx, answer| match answer {
            Ok(inspection) => {
                pool.inspected(&key, &inspection, cx);
                // Date a slow read from its reply, or a slow API server would make every read too old to use.
                let at = if cx.instant - asked < FRESH / 2 { asked } else { cx.instant };
                pool.progress.entry(key).and_modify(|progress| progress.inspected = Some(at));
            }
            Err((_, ClusterError::NotFound(_))) => {
                pool.progress.entry(key.clone()).and_modify(|progress| progress.retry.succeed());
                pool.cancel_removal(&key, "its Node is gone", BRIEF_BACK_OFF, cx);
            }
            Err((step, error)) => pool.step_failed(&key, step, &name, &error, cx),
        });
    }

    fn inspected(&mut self, key: &Name, inspection: &Inspection, cx: &mut Context) {
        let (Some(removal), Some(progress)) = (self.removal(key), self.progress.get_mut(key)) else { return };
        progress.retry.succeed();
        let (Some(drain), Stage::Draining) = (removal.drain(), removal.stage) else { return };
        if std::mem::take(&mut progress.needs_taint) {
            let group = GroupKey { pool: self.name.clone(), group: removal.group.clone() };
            cx.tell(&LoopEvent::DrainBegan { group, node: drain.node.name.clone(), reason: drain.reason });
        }
        let rules = Rules { config: &cx.config, pool: &self.config, drain, now: cx.now };
        if let Some(why) = inspection.against_draining(&rules, &progress.known_pods) {
            self.cancel_removal(key, &why, BRIEF_BACK_OFF, cx);
        }
    }

    fn draining(&self) -> impl Iterator<Item = (&Name, &Removal, &Drain, &RemovalProgress)> {
        let draining = self.store.state().removals.iter().filter(|(_, own)| own.stage == Stage::Draining);
        draining.filter_map(|(key, own)| Some((key, own, own.drain()?, self.progress.get(key)?)))
    }

    /// Whether every draining node has its taint. A node whose taint call is failing is ignored, so that it does not
    /// delay evictions from the others.
    pub fn are_all_tainted(&self) -> bool {
        self.draining().all(|(.., progress)| !progress.needs_taint || progress.retry.failures > 0)
    }

    pub fn forced_nodes(&self) -> impl Iterator<Item = Name> {
        let forced = self.draining().filter(|(.., progress)| progress.is_forced && progress.held.is_none());
        forced.map(|(_, _, drain, _)| drain.node.name.clone())
    }

    pub fn authorize_eviction(&mut self, node: &Name, cx: &mut Context) -> Clearance {
        let found = self.draining().find(|(_, _, drain, _)| drain.node.name == *node);
        let Some((key, removal, drain, _)) = found else { return Clearance::Refused };
        let (key, group, drain) = (key.clone(), removal.group.clone(), drain.clone());
        let may_go_on = |progress: &&mut RemovalProgress| progress.held.is_none() && !progress.needs_taint;
        let Some(progress) = self.progress.get_mut(&key).filter(may_go_on) else { return Clearance::Refused };
        if progress.inspected.is_some_and(|at| cx.instant - at < FRESH) {
            progress.last_eviction = cx.instant;
            return Clearance::Given { group, is_forced: progress.is_forced };
        }
        if progress.retry.begin(cx) {
            self.inspect(&key, &drain, None, cx);
        } else if !progress.retry.in_flight {
            return Clearance::Refused;
        }
        Clearance::Checking
    }
}

/// Whether the node has pods to evict, and an attached volume that none of its pods uses, so that no eviction will
/// detach it.
fn has_stray_volume(state: &ClusterState, node: &Node) -> bool {
    let pods = state.pods_on(&node.name);
    pods.iter().any(Pod::must_leave) && state.volumes_not_used_by(node, pods.iter()) > 0
}

impl RemovalProgress {
    fn next(&mut self, drain: &Drain, settings: &config::Drain, cx: &mut Context) -> Next {
        let state = cx.view.state.clone();
        let Some(node) = find_node(&state, &drain.node) else {
            return Next::Cancel("its Node is gone".into(), Duration::ZERO);
        };
        if self.needs_taint {
            let is_going_anyway = drain.reason.is_forced() || drain.reason == RemoveReason::Dead;
            return match self.held {
                Some(_) => Next::Cancel("the plan changed before it began".into(), Duration::ZERO),
                None if cx.waited(self.seen, MAX_LAG) => Next::Cancel("it could not be tainted".into(), BRIEF_BACK_OFF),
                // Cancel before evicting. Otherwise each attempt would evict the pods and then time out on that volume.
                None if has_stray_volume(&state, node) && !settings.force && !is_going_anyway => {
                    Next::Cancel("a volume that none of its pods uses is attached to it".into(), BRIEF_BACK_OFF)
                }
                None => Next::Taint,
            };
        }
        if node.taint(&drain.taint).is_none() && !cx.pending_writes.is_editing(&drain.node) {
            return Next::Cancel("its taint is gone".into(), BRIEF_BACK_OFF);
        }
        let waits_for_ever = settings.passive && !settings.force;
        let timeout = humantime::format_duration(settings.timeout);
        let is_overdue = self.is_older_than(settings.timeout, cx);
        if let Some(held) = self.held {
            self.empty_since = None;
            // Cancel only once the hold itself has lasted. A brief brake, as after a restart, must not undo hours of a
            // passive drain.
            let patience = if settings.passive { settings.timeout } else { MAX_LAG.min(settings.timeout) };
            let is_over = is_overdue && cx.waited(held, patience);
            return if is_over {
                Next::Cancel(format!("it was held for {timeout}"), settings.retry_after)
            } else {
                Next::Wait
            };
        }
        if drain.reason == RemoveReason::Dead {
            return Next::Terminate;
        }

        let pods = state.pods_on(&node.name);
        let left = pods.iter().filter(|pod| pod.must_leave());
        if let Some(first) = left.clone().next() {
            if !is_overdue || waits_for_ever {
                self.empty_since = None;
                return Next::Wait;
            }
            let staying = left.clone().find(|pod| !cx.pending_writes.is_evicted(pod));
            let grace = Duration::from_secs(left.map(|pod| pod.spec.grace_seconds).max().unwrap_or(0).into());
            let cancel_removal =
                |pod: &Pod| Next::Cancel(format!("{} did not leave within {timeout}", pod.key()), settings.retry_after);
            match (staying, settings.force) {
                (_, true) if !self.is_forced => return Next::Force,
                (Some(pod), true)
                    if self.is_older_than(settings.timeout.max(self.age).saturating_add(5 * MAX_LAG), cx) =>
                {
                    return cancel_removal(pod);
                }
                (Some(_), true) => return Next::Wait,
                (Some(pod), false) => return cancel_removal(pod),
                (None, _) if !cx.waited(self.last_eviction, grace + GRACE_MARGIN) => return Next::Wait,
                (None, false) => return cancel_removal(first),
                (None, true) => {}
            }
        }
        self.settle(node, pods, drain, settings, cx)
    }

    /// The waits after a node's last pod has left: `drain.settle`, `delay-deletion` annotations, and volume detachment.
    fn settle(&mut self, node: &Node, pods: &[Pod], drain: &Drain, settings: &config::Drain, cx: &mut Context) -> Next {
        let since = *self.empty_since.get_or_insert(cx.instant);
        let is_delayed = node.annotations.iter().any(|(key, _)| key.starts_with(keys::DELAY_DELETION_PREFIX));
        if !cx.waited(since, settings.settle) || is_delayed && !cx.waited(since, MAX_DELAY) {
            return Next::Wait;
        }
        let staying = pods.iter().filter(|pod| pod.occupies() && !pod.must_leave());
        if cx.view.state.volumes_not_used_by(node, staying) == 0 {
            Next::Terminate
        } else if !cx.waited(since, settings.volume_timeout) {
            Next::Wait
        } else if settings.force || drain.reason == RemoveReason::Interrupted {
            Next::Terminate
        } else {
            // Some platforms destroy the disks that are attached to a VM along with it.
            let timeout = humantime::format_duration(settings.volume_timeout);
            Next::Cancel(format!("its volumes did not detach within {timeout}"), settings.retry_after)
        }
    }
}
