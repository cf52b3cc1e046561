//! A pod's life: created, bound, started, told to stop, gone.

use std::time::Duration;

use ebbtide::model::{Name, Phase, Pod, PodRef, Resources, Role, SharedSpec, Time};
use ebbtide::snapshot::{Object, ObjectId};

use super::agenda::Event;
use super::controllers::Controller;
use super::{Disruption, DisruptionKind, State};

/// A pod's uid. A later pod has a higher one.
pub type PodId = u64;

pub struct PodEntry {
    pub pod: Pod,
    pub controller: Controller,
    /// When it began to wait, and later when it began to run.
    pub since: Time,
}

impl State {
    pub(super) fn find_pod(&self, pod: &PodRef) -> Option<PodId> {
        pod.uid.parse().ok().filter(|id| self.pods.contains_key(id))
    }

    /// Makes an unbound pod, which the caller must queue or bind.
    pub(super) fn new_pod(
        &mut self,
        name: impl FnOnce(PodId) -> Name,
        spec: &SharedSpec,
        controller: Controller,
    ) -> PodId {
        let id = self.new_uid();
        let (name, uid) = (name(id), id.to_string().into());
        let pod = Pod { name, uid, spec: spec.clone(), created: Some(self.now), ..Pod::default() };
        self.pods.insert(id, PodEntry { pod, controller, since: self.now });
        self.count(id, 1);
        id
    }

    /// Changes a pod, and with it the API server's copy and every total.
    pub(super) fn update_pod(&mut self, id: PodId, change: impl FnOnce(&mut Pod)) {
        self.count(id, -1);
        let Some(entry) = self.pods.get_mut(&id) else { return };
        change(&mut entry.pod);
        let pod = entry.pod.clone();
        self.count(id, 1);
        self.publish_budgets();
        self.publish(Object::Pod(pod));
    }

    fn count(&mut self, id: PodId, sign: i32) {
        let Some(PodEntry { pod, .. }) = self.pods.get(&id) else { return };
        let gauge = match (pod.spec.role, &pod.node) {
            (Role::Workload, Some(_)) => &mut self.gauges.running,
            (Role::Workload, None) => &mut self.gauges.waiting,
            _ => &mut self.gauges.overhead,
        };
        shift(gauge, &pod.spec.requests, sign);
        self.budgets.count(pod, sign);
    }

    /// How long a pod has waited, if it is unbound and its wait counts.
    fn wait_of(&self, id: PodId) -> Option<Duration> {
        let PodEntry { pod, since, .. } = self.pods.get(&id)?;
        let counts = pod.spec.role == Role::Workload && pod.spec.priority >= self.waits_count_from_priority;
        (counts && pod.node.is_none()).then(|| self.now.since(*since))
    }

    /// What `Truth::waits` would gain if every pod were bound now, in no order.
    pub fn waits_under_way(&self) -> Vec<Duration> {
        self.pods.keys().filter_map(|id| self.wait_of(*id)).collect()
    }

    pub(super) fn bind(&mut self, id: PodId, node: &Name) {
        self.dequeue(id);
        self.truth.waits.extend(self.wait_of(id));
        self.seat(id, node);
        self.plan_event(self.settings.pod_start, Event::PodStarts(id));
    }

    /// Puts a pod on a node, whether or not it fits.
    pub(super) fn seat(&mut self, id: PodId, node: &Name) {
        let Some(entry) = self.pods.get(&id) else { return };
        self.hosts.place(node, id, &entry.pod.spec);
        self.reconsider_entangled();
        let now = self.now;
        self.update_pod(id, |pod| {
            pod.node = Some(node.clone());
            pod.started = Some(now);
            pod.waiting = None;
        });
    }

    fn has_kubelet(&self, id: PodId) -> bool {
        let node = self.pods.get(&id).and_then(|entry| entry.pod.node.as_ref());
        node.and_then(|node| self.hosts.get(node)).is_some_and(|host| host.died.is_none())
    }

    pub(super) fn start_pod(&mut self, id: PodId) {
        if !self.has_kubelet(id) {
            return;
        }
        let Some(entry) = self.pods.get_mut(&id).filter(|entry| !entry.pod.terminating) else { return };
        if entry.pod.phase == Phase::Pending {
            entry.since = self.now;
        }
        if let Controller::Job { work, .. } = entry.controller {
            self.agenda.add((entry.since + work).max(self.now), Event::PodFinishes(id));
        }
        self.update_pod(id, |pod| {
            pod.phase = Phase::Running;
            pod.ready = true;
        });
    }

    pub(super) fn finish_pod(&mut self, id: PodId) {
        if self.has_kubelet(id) && self.pods.get(&id).is_some_and(|entry| !entry.pod.terminating) {
            self.truth.jobs_finished += 1;
            self.remove_pod(id);
        }
    }

    /// Stops a pod against its owner's will. The owner, if it has one, makes another at once.
    pub(super) fn disrupt(&mut self, id: PodId, kind: DisruptionKind, grace: Option<Duration>) {
        let Some(entry) = self.pods.get(&id).filter(|entry| !entry.pod.terminating) else { return };
        let was_working = matches!(entry.controller, Controller::Job { .. }) && entry.pod.phase == Phase::Running;
        let (controller, spec) = (entry.controller.clone(), entry.pod.spec.clone());
        if spec.role == Role::Workload || kind != DisruptionKind::NodeLost {
            self.truth.disruptions.push(Disruption {
                at: self.now,
                kind,
                pod: entry.pod.clone(),
                broke_budget: self.budgets.forbids(&entry.pod).is_some(),
                lost_work: if was_working { self.now.since(entry.since) } else { Duration::ZERO },
            });
        }
        // The replacement comes first, so that a budget never sees the service as smaller than it should be.
        self.replace(id, controller, &spec);
        self.terminate(id, grace);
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
    }

    pub(super) fn stop_pod(&mut self, id: PodId) {
        if self.has_kubelet(id) {
            self.remove_pod(id);
        }
    }

    pub(super) fn remove_pod(&mut self, id: PodId) {
        self.dequeue(id);
        self.count(id, -1);
        let Some(PodEntry { pod, .. }) = self.pods.remove(&id) else { return };
        self.publish_budgets();
        self.withdraw(&ObjectId::Pod { key: pod.key(), node: pod.node.clone() });
        if let Some(node) = &pod.node {
            self.hosts.unplace(node, id, &pod.spec);
            self.cluster_changed |= self.cluster.is_drained(node);
            self.reconsider(node);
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
