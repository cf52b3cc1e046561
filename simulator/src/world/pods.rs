//! A pod's life: created, bound, started, told to stop, gone.

use std::time::Duration;

use ebbtide_model::snapshot::{Object, ObjectId};
use ebbtide_model::{Name, Phase, Pod, PodRef, Resources, Role, SharedSpec, Time};

use super::agenda::Event;
use super::controllers::Controller;
use super::outages::WorkloadId;
use super::{Blame, Disruption, DisruptionKind, State};

/// A pod's uid. A later pod has a higher one.
pub type PodId = u64;

pub struct PodEntry {
    pub pod: Pod,
    pub controller: Controller,
    /// When it began to wait, and later when it began to run.
    pub since: Time,
    /// How long it had run when the world took it over.
    pub head_start: Duration,
    pub workload: Option<WorkloadId>,
    /// The pod that is made once this one is gone.
    pub successor: Option<PodId>,
}

impl PodEntry {
    /// The workload that it is a Ready replica of.
    fn serves(&self) -> Option<WorkloadId> {
        self.workload.filter(|_| self.pod.ready && !self.pod.terminating)
    }
}

impl State {
    pub(super) fn find_pod(&self, pod: &PodRef) -> Option<PodId> {
        pod.uid.parse().ok().filter(|id| self.pods.contains_key(id))
    }

    /// Makes an unbound pod, which the caller must queue or bind. Until then only its controller knows of it.
    pub(super) fn new_pod(
        &mut self,
        name: impl FnOnce(PodId) -> Name,
        spec: &SharedSpec,
        controller: Controller,
    ) -> PodId {
        let id = self.new_uid();
        let (name, uid) = (name(id), id.to_string().into());
        let pod = Pod { name, uid, spec: spec.clone(), ..Pod::default() };
        let (since, workload) = (self.now, self.workload_of(spec));
        self.pods
            .insert(id, PodEntry { pod, controller, since, head_start: Duration::ZERO, workload, successor: None });
        self.count(id, 1);
        id
    }

    /// Changes a pod, and with it the API server's copy and every total.
    pub(super) fn update_pod(&mut self, id: PodId, change: impl FnOnce(&mut Pod)) {
        self.count(id, -1);
        let Some(entry) = self.pods.get_mut(&id) else { return };
        entry.pod.created.get_or_insert(self.now);
        change(&mut entry.pod);
        let pod = entry.pod.clone();
        self.count(id, 1);
        self.publish_budgets();
        self.publish(Object::Pod(pod));
    }

    fn count(&mut self, id: PodId, sign: i32) {
        let Some(PodEntry { pod, workload, .. }) = self.pods.get(&id) else { return };
        self.budgets.count(pod, sign);
        if let Some(workload) = workload {
            self.workloads.count(*workload, pod, sign);
        }
        let gauge = match (pod.spec.role, &pod.node) {
            (_, None) if pod.created.is_none() => return,
            (Role::Workload, Some(_)) => &mut self.gauges.running,
            (Role::Workload, None) => &mut self.gauges.waiting,
            _ => &mut self.gauges.overhead,
        };
        shift(gauge, &pod.spec.requests, sign);
    }

    /// How long a pod has waited, if it is unbound and its wait counts.
    fn wait_of(&self, id: PodId) -> Option<Duration> {
        let PodEntry { pod, since, .. } = self.pods.get(&id)?;
        let counts = pod.spec.role == Role::Workload && pod.spec.priority >= self.filler_priority_below;
        (counts && pod.created.is_some() && pod.node.is_none()).then(|| self.now.since(*since))
    }

    /// What `Truth::waits` would gain if every pod were bound now, in no order.
    pub fn waits_under_way(&self) -> Vec<Duration> {
        self.pods.keys().filter_map(|id| self.wait_of(*id)).collect()
    }

    pub(super) fn bind(&mut self, id: PodId, node: &Name) {
        self.dequeue(id);
        self.truth.waits.extend(self.wait_of(id));
        self.seat(id, node);
        self.truth.pods_started += u64::from(self.pods.get(&id).is_some_and(|entry| entry.pod.must_leave()));
        self.plan_event(self.settings.pod_start, Event::PodStarts(id));
    }

    /// Puts a pod on a node, whether or not it fits.
    pub(super) fn seat(&mut self, id: PodId, node: &Name) {
        let Some(entry) = self.pods.get(&id) else { return };
        let spec = entry.pod.spec.clone();
        self.hosts.place(node, id, &spec);
        self.publish_claims(node, &spec);
        self.started_gangs.note_bound(&spec);
        self.reconsider_inter_pod();
        let now = self.now;
        self.update_pod(id, |pod| {
            pod.node = Some(node.clone());
            pod.started = Some(now);
            pod.waiting = None;
        });
        self.follow_spread(id, true);
    }

    fn has_kubelet(&self, id: PodId) -> bool {
        let node = self.pods.get(&id).and_then(|entry| entry.pod.node.as_ref());
        node.and_then(|node| self.hosts.get(node)).is_some_and(|host| host.died.is_none())
    }

    pub(super) fn start_pod(&mut self, id: PodId, ready_after: Duration) {
        if !self.has_kubelet(id) {
            return;
        }
        let Some(entry) = self.pods.get_mut(&id).filter(|entry| !entry.pod.terminating) else { return };
        if entry.pod.phase == Phase::Pending {
            entry.since = self.now;
        }
        if let Controller::Job { work, .. } = entry.controller {
            self.agenda.add((entry.since + work).max(self.now), Event::PodFinishes(id));
        } else if !ready_after.is_zero() {
            self.plan_event(ready_after, Event::PodReady(id));
            return self.update_pod(id, |pod| pod.phase = Phase::Running);
        }
        self.pass_readiness_probe(id);
    }

    pub(super) fn pass_readiness_probe(&mut self, id: PodId) {
        let Some(entry) = self.pods.get(&id).filter(|entry| !entry.pod.terminating && self.has_kubelet(id)) else {
            return;
        };
        let (workload, controller) = (entry.workload, entry.controller.clone());
        self.update_pod(id, |pod| (pod.phase, pod.ready) = (Phase::Running, true));
        if let Some(workload) = workload {
            self.end_outage_if_over(workload);
        }
        self.continue_rollout(&controller);
    }

    /// What the node lifecycle controller does to the pods of a node that it has lost touch with.
    pub(super) fn mark_unready(&mut self, id: PodId) {
        let Some(entry) = self.pods.get(&id) else { return };
        let (served, blame) = (entry.serves(), self.blame(&entry.pod, DisruptionKind::NodeLost));
        self.update_pod(id, |pod| pod.ready = false);
        if let Some(workload) = served {
            self.ready_replica_lost(workload, blame);
        }
    }

    fn blame(&self, pod: &Pod, kind: DisruptionKind) -> Blame {
        match (kind, pod.node.as_ref().and_then(|node| self.hosts.get(node))) {
            (DisruptionKind::Preempted, _) => Blame::Scheduler,
            (_, Some(host)) if host.is_doomed => Blame::Node,
            (_, Some(host)) if host.was_destroyed => Blame::Scaler,
            (_, Some(host)) if host.died.is_some() => Blame::Node,
            (DisruptionKind::NodeLost, _) => Blame::Node,
            (DisruptionKind::Evicted | DisruptionKind::Deleted, _) => Blame::Scaler,
        }
    }

    pub(super) fn finish_pod(&mut self, id: PodId) {
        if self.has_kubelet(id) && self.pods.get(&id).is_some_and(|entry| !entry.pod.terminating) {
            self.truth.jobs_finished += 1;
            self.remove_pod(id);
        }
    }

    /// Stops a pod against its owner's will. The owner, if it has one, makes another.
    pub(super) fn disrupt(&mut self, id: PodId, kind: DisruptionKind, grace: Option<Duration>) {
        let Some(entry) = self.pods.get(&id).filter(|entry| !entry.pod.terminating) else { return };
        let is_job = entry.pod.spec.runs_to_completion || matches!(entry.controller, Controller::Job { .. });
        let was_working = is_job && entry.pod.phase == Phase::Running;
        let (served, blame) = (entry.serves(), self.blame(&entry.pod, kind));
        let (controller, spec) = (entry.controller.clone(), entry.pod.spec.clone());
        if spec.role == Role::Workload || kind != DisruptionKind::NodeLost {
            self.truth.disruptions.push(Disruption {
                at: self.now,
                kind,
                blame,
                pod: entry.pod.clone(),
                broke_budget: self.budgets.forbids(&entry.pod).is_some(),
                lost_work: was_working.then(|| entry.head_start + self.now.since(entry.since)),
            });
        }
        // The replacement comes first, so that a budget never sees the service as smaller than it should be.
        self.replace(id, controller, &spec);
        self.terminate(id, grace);
        if let Some(workload) = served {
            self.ready_replica_lost(workload, blame);
        }
    }

    pub(super) fn terminate(&mut self, id: PodId, grace: Option<Duration>) {
        let Some(entry) = self.pods.get(&id) else { return };
        if entry.pod.node.is_none() {
            self.truth.waits.extend(self.wait_of(id));
            return self.remove_pod(id);
        }
        let grace = grace.unwrap_or(Duration::from_secs(entry.pod.spec.grace_seconds.into()));
        self.plan_event(self.settings.pod_stop.map_or(grace, |stop| stop.min(grace)), Event::PodStops(id));
        self.update_pod(id, |pod| pod.terminating = true);
        self.follow_spread(id, false);
    }

    pub(super) fn stop_pod(&mut self, id: PodId) {
        if self.has_kubelet(id) {
            self.remove_pod(id);
        }
    }

    pub(super) fn remove_pod(&mut self, id: PodId) {
        self.dequeue(id);
        self.follow_spread(id, false);
        self.count(id, -1);
        let Some(PodEntry { pod, successor, .. }) = self.pods.remove(&id) else { return };
        self.publish_budgets();
        self.withdraw(&ObjectId::Pod { key: pod.key(), node: pod.node.clone() });
        if let Some(node) = &pod.node {
            self.hosts.unplace(node, id, &pod.spec);
            self.publish_claims(node, &pod.spec);
            self.cluster_changed |= self.cluster.is_drained(node);
            self.reconsider(node);
        }
        if let Some(successor) = successor {
            self.order_successor(successor);
        }
    }
}

pub fn shift(total: &mut Resources, amount: &Resources, sign: i32) {
    if sign > 0 {
        *total += amount;
    } else {
        *total -= amount;
    }
}
