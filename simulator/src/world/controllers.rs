//! What makes pods, apart from services: jobs and DaemonSets. Also the making of successors, and the adoption of pods.

use std::time::Duration;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{DaemonSet, Name, ObjectKey, Phase, Pod, Role, SharedSpec};

use super::State;
use super::agenda::Event;
use super::pods::PodId;

/// One pod that ends once it has run for `work` at a stretch. If it is disrupted, its owner starts it from nothing.
#[derive(Clone, Debug)]
pub struct Job {
    /// Unique among the pods of its namespace.
    pub name: Name,
    pub spec: SharedSpec,
    pub work: Duration,
}

#[derive(Clone)]
pub enum Controller {
    Service(Name),
    Job {
        name: Name,
        work: Duration,
    },
    /// A daemon or a mirror pod.
    Node,
}

impl State {
    pub fn submit(&mut self, job: Job) {
        self.want_for(&job.spec, job.work);
        let id =
            self.new_pod(|_| job.name.clone(), &job.spec, Controller::Job { name: job.name.clone(), work: job.work });
        self.enqueue(id);
    }

    /// Takes over a pod as it is, as one of a service. One that is bound must have its node added first.
    pub fn adopt_pod(&mut self, service: &Name, pod: &Pod) {
        let is_workload = pod.spec.role == Role::Workload;
        let controller = if is_workload { Controller::Service(service.clone()) } else { Controller::Node };
        let id = self.new_pod(|_| pod.name.clone(), &pod.spec, controller);
        if is_workload {
            self.adopt_replica(service, id);
        }
        match pod.node.as_ref().filter(|node| self.hosts.get(node).is_some()) {
            Some(node) => {
                self.seat(id, node);
                self.start_pod(id, Duration::ZERO);
                let cost = pod.deletion_cost;
                self.update_pod(id, |own| {
                    (own.created, own.started, own.deletion_cost) = (pod.created, pod.started, cost)
                });
                let head_start = pod.started.map_or(Duration::ZERO, |started| self.now.since(started));
                self.pods.entry(id).and_modify(|entry| entry.head_start = head_start);
            }
            None if is_workload => self.enqueue(id),
            None => self.remove_pod(id),
        }
    }

    /// Makes a job of a pod that was adopted, with this much work left.
    pub fn end_pod(&mut self, pod: &ObjectKey, work: Duration) {
        let Some(id) = self.cluster.find_pod(pod).and_then(|pod| self.find_pod(&pod.reference())) else { return };
        let Some(entry) = self.pods.get_mut(&id) else { return };
        let job = Controller::Job { name: pod.name.clone(), work };
        let (was, spec, phase) =
            (std::mem::replace(&mut entry.controller, job), entry.pod.spec.clone(), entry.pod.phase);
        if let Controller::Service(service) = was {
            self.disown_replica(&service, id);
            self.want_for(&spec, work);
        }
        if phase == Phase::Running {
            self.start_pod(id, Duration::ZERO);
        }
    }

    pub fn add_daemon_set(&mut self, set: DaemonSet) {
        self.publish(Object::DaemonSet(set));
        for node in self.cluster.clone().nodes.keys() {
            self.place_daemons(node);
        }
    }

    pub(super) fn place_daemons(&mut self, node: &Name) {
        for set in self.cluster.daemon_sets.clone().values() {
            let spec = &set.template;
            let is_own = |pod: &Pod| pod.spec.owner == spec.owner && pod.spec.namespace == spec.namespace;
            if !self.cluster.pods_on(node).iter().any(is_own) && self.hosts.admits(node, spec) {
                let id = self.new_pod(|id| numbered(&set.key.name, id), spec, Controller::Node);
                self.bind(id, node);
            }
        }
    }

    pub(super) fn replace(&mut self, old: PodId, controller: Controller, spec: &SharedSpec) {
        if let Controller::Service(service) = &controller {
            // A surging pod has left its service, which has made the successor already.
            if !self.services.forget(service, old) {
                return;
            }
        }
        let Some(owner) = &spec.owner else { return };
        let successor = match &controller {
            Controller::Service(service) => self.add_replica(service, spec),
            Controller::Job { name, .. } => self.new_pod(|id| numbered(name, id), spec, controller.clone()),
            Controller::Node => return,
        };
        // The successor of a StatefulSet's pod has the same identity, so the two never exist together.
        if owner.kind == "StatefulSet" {
            self.pods.entry(old).and_modify(|entry| entry.successor = Some(successor));
        } else {
            self.order_successor(successor);
        }
    }

    pub(super) fn order_successor(&mut self, id: PodId) {
        match self.settings.successor_delay {
            Duration::ZERO => self.make_successor(id),
            delay => self.plan_event(delay, Event::SuccessorMade(id)),
        }
    }

    /// Its service may have shrunk meanwhile, and then there is nothing to make.
    pub(super) fn make_successor(&mut self, id: PodId) {
        if let Some(entry) = self.pods.get_mut(&id) {
            entry.since = self.now;
            self.enqueue(id);
        }
    }
}

pub(super) fn numbered(stem: &str, id: PodId) -> Name {
    format!("{stem}-{id:05x}").into()
}
