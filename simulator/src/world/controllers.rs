//! What makes pods: services, jobs and DaemonSets.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{DaemonSet, Name, ObjectKey, Phase, Pod, Role, SharedSpec};
use rand::RngExt;
use rustc_hash::FxHashMap;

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

/// Each service's pods, but for those that are terminating.
#[derive(Default)]
pub struct Services(FxHashMap<Name, BTreeSet<PodId>>);

impl State {
    /// Sets how many pods a service has, as for a ReplicaSet. Those that it adds have this spec.
    ///
    /// A pod whose spec has no owner is not made again when it is disrupted.
    pub fn scale(&mut self, service: &Name, spec: &SharedSpec, replicas: u32) {
        let current = self.services.0.get(service).map_or(0, BTreeSet::len);
        for _ in current..replicas as usize {
            let id = self.add_replica(service, spec);
            self.enqueue(id);
        }
        if current > replicas as usize {
            for id in self.deletion_order(service).into_iter().take(current - replicas as usize) {
                self.services.0.entry(service.clone()).or_default().remove(&id);
                self.terminate(id, None);
            }
        }
        if let Some(workload) = self.workload_of(spec).filter(|_| current != replicas as usize) {
            self.workload_resized(workload);
        }
    }

    pub fn submit(&mut self, job: Job) {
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
            self.services.0.entry(service.clone()).or_default().insert(id);
        }
        match pod.node.as_ref().filter(|node| self.hosts.get(node).is_some()) {
            Some(node) => {
                self.seat(id, node);
                self.start_pod(id, Duration::ZERO);
                self.update_pod(id, |own| (own.created, own.started) = (pod.created, pod.started));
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
        if let Controller::Service(service) = std::mem::replace(&mut entry.controller, job) {
            self.services.0.entry(service).or_default().remove(&id);
        }
        if entry.pod.phase == Phase::Running {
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
            self.services.0.entry(service.clone()).or_default().remove(&old);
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

    fn add_replica(&mut self, service: &Name, spec: &SharedSpec) -> PodId {
        let stem = spec.owner.as_ref().map_or(service, |owner| &owner.name);
        let id = self.new_pod(|id| numbered(stem, id), spec, Controller::Service(service.clone()));
        self.services.0.entry(service.clone()).or_default().insert(id);
        id
    }

    /// The ReplicaSet controller's: pods that are not running, then those that share a node with most others of the
    /// service, then the youngest, with ages rounded down to a power of two.
    fn deletion_order(&mut self, service: &Name) -> Vec<PodId> {
        let ids = self.services.0.get(service).into_iter().flatten();
        let pods: Vec<_> = ids.filter_map(|id| Some((*id, self.pods.get(id)?))).collect();
        let mut on_node: FxHashMap<Option<&Name>, u32> = FxHashMap::default();
        for (_, entry) in &pods {
            *on_node.entry(entry.pod.node.as_ref()).or_default() += 1;
        }
        let mut ranked = Vec::with_capacity(pods.len());
        for (id, entry) in &pods {
            let pod = &entry.pod;
            let progress = (pod.node.is_some(), pod.phase == Phase::Running, pod.ready);
            let age = self.now.since(entry.since).as_nanos().checked_ilog2();
            ranked.push((progress, Reverse(on_node.get(&pod.node.as_ref())), age, self.random.random::<u32>(), *id));
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., id)| id).collect()
    }
}

fn numbered(stem: &str, id: PodId) -> Name {
    format!("{stem}-{id:05x}").into()
}
