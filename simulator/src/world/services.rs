//! The Deployment and ReplicaSet controllers. A service is any set of replicas, whatever kind of owner it has.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{DeletionCost, Deployment, Name, Owner, Phase, PodSpec, SharedSpec, keys};
use rand::RngExt;
use rustc_hash::FxHashMap;

use super::State;
use super::controllers::{Controller, numbered};
use super::pods::PodId;

#[derive(Default)]
pub struct Services(FxHashMap<Name, Service>);

#[derive(Default)]
struct Service {
    /// Terminating and surging pods are left out.
    pods: BTreeSet<PodId>,
    replicas: u32,
    /// What new pods get.
    spec: SharedSpec,
    /// How many rollouts have begun.
    revision: u32,
    is_rolling_out: bool,
}

impl Services {
    /// Returns whether the pod was one of the service's.
    pub fn forget(&mut self, service: &Name, id: PodId) -> bool {
        self.0.get_mut(service).is_some_and(|service| service.pods.remove(&id))
    }

    fn entry(&mut self, service: &Name) -> &mut Service {
        self.0.entry(service.clone()).or_default()
    }
}

impl State {
    /// Sets how many pods a service has. Those that it adds have this spec.
    ///
    /// A pod whose spec has no owner is not made again when it is disrupted.
    pub fn scale(&mut self, name: &Name, spec: &SharedSpec, replicas: u32) {
        let service = self.services.entry(name);
        let before = std::mem::replace(&mut service.replicas, replicas);
        let revised = revised(spec, service.revision);
        let old_spec = std::mem::replace(&mut service.spec, revised);
        let is_resized = service.pods.len() != replicas as usize;
        self.want(&old_spec, -i64::from(before));
        self.want(spec, replicas.into());
        self.resize_deployment(spec, i64::from(replicas) - i64::from(before));
        self.reconcile(name);
        if let Some(workload) = self.workload_of(spec).filter(|_| is_resized) {
            self.workload_resized(workload);
        }
    }

    /// Replaces every pod of a Deployment, by its strategy.
    pub fn roll_out(&mut self, name: &Name) {
        let Some(service) = self.services.0.get_mut(name) else { return };
        service.revision += 1;
        (service.spec, service.is_rolling_out) = (revised(&service.spec, service.revision), true);
        let spec = service.spec.clone();
        if let Some(workload) = self.workload_of(&spec) {
            self.workload_resized(workload);
        }
        self.reconcile(name);
    }

    /// Must be called before the Deployment has pods. One that is never added has the default strategy.
    pub fn add_deployment(&mut self, deployment: &Deployment) {
        self.publish(Object::Deployment(Deployment { replicas: 0, is_available: true, ..deployment.clone() }));
    }

    fn resize_deployment(&mut self, spec: &PodSpec, change: i64) {
        let Some(key) = spec.deployment() else { return };
        let known = self.cluster.deployments.get(&key).cloned();
        let mut deployment = known.unwrap_or(Deployment { key, replicas: 0, may_surge: true, is_available: true });
        deployment.replicas = u32::try_from(i64::from(deployment.replicas) + change).unwrap_or(0);
        self.publish(Object::Deployment(deployment));
    }

    pub(super) fn adopt_replica(&mut self, name: &Name, id: PodId) {
        let (spec, service) = (self.pods[&id].pod.spec.clone(), self.services.entry(name));
        service.pods.insert(id);
        (service.replicas, service.spec) = (service.replicas + 1, spec.clone());
        self.want(&spec, 1);
        self.resize_deployment(&spec, 1);
    }

    pub(super) fn disown_replica(&mut self, name: &Name, id: PodId) {
        let (spec, service) = (self.pods[&id].pod.spec.clone(), self.services.entry(name));
        service.pods.remove(&id);
        service.replicas = service.replicas.saturating_sub(1);
        self.want(&spec, -1);
    }

    /// What a ReplicaSet does when a pod loses the label that it selects on.
    pub(super) fn release(&mut self, id: PodId) {
        let entry = &self.pods[&id];
        self.replace(id, entry.controller.clone(), &entry.pod.spec.clone());
        self.update_pod(id, |pod| pod.surging = true);
    }

    /// What a ReplicaSet does when the pod gets that label back.
    pub(super) fn take_back_pod(&mut self, id: PodId) {
        self.update_pod(id, |pod| pod.surging = false);
        if let Controller::Service(name) = self.pods[&id].controller.clone() {
            self.services.entry(&name).pods.insert(id);
            self.reconcile(&name);
        }
    }

    /// A rollout goes on when one of its pods is Ready or gone.
    pub(super) fn continue_rollout(&mut self, controller: &Controller) {
        if let Controller::Service(name) = controller
            && self.services.0.get(name).is_some_and(|service| service.is_rolling_out)
        {
            self.reconcile(name);
        }
    }

    /// Adds and deletes pods. A rollout may have a quarter more pods and a quarter fewer Ready ones, as by default.
    fn reconcile(&mut self, name: &Name) {
        let service = self.services.entry(name);
        let (spec, wanted, was_rolling_out) =
            (service.spec.clone(), service.replicas as usize, std::mem::take(&mut service.is_rolling_out));
        let is_new = |id: &PodId| !was_rolling_out || self.pods.get(id).is_some_and(|entry| entry.pod.spec == spec);
        let (new, mut old): (Vec<PodId>, Vec<PodId>) = self.services.0[name].pods.iter().copied().partition(is_new);
        let deployment = spec.deployment().and_then(|key| self.cluster.deployments.get(&key));
        let (surge, unavailable) =
            if deployment.is_none_or(|it| it.may_surge) { (wanted.div_ceil(4), wanted / 4) } else { (0, wanted) };
        if !old.is_empty() {
            let ready = new.iter().filter(|id| self.pods[id].pod.ready).count();
            let surplus = (old.len() + ready + unavailable).saturating_sub(wanted);
            old = self.delete_replicas(name, old, surplus);
        }
        let room = (wanted + surge).saturating_sub(new.len() + old.len());
        for _ in 0..wanted.saturating_sub(new.len()).min(room) {
            let id = self.add_replica(name, &spec);
            self.enqueue(id);
        }
        if new.len() > wanted {
            let surplus = new.len() - wanted;
            self.delete_replicas(name, new, surplus);
        }
        self.services.entry(name).is_rolling_out = !old.is_empty();
    }

    pub(super) fn add_replica(&mut self, service: &Name, spec: &SharedSpec) -> PodId {
        let stem = spec.owner.as_ref().map_or(service, |owner| &owner.name);
        let id = self.new_pod(|id| numbered(stem, id), spec, Controller::Service(service.clone()));
        self.services.entry(service).pods.insert(id);
        id
    }

    /// Deletes `count` of these pods, and returns the others.
    fn delete_replicas(&mut self, service: &Name, ids: Vec<PodId>, count: usize) -> Vec<PodId> {
        let mut ids = self.deletion_order(&ids);
        for id in ids.drain(..count.min(ids.len())) {
            self.services.forget(service, id);
            self.terminate(id, None);
        }
        ids
    }

    /// The ReplicaSet controller's: pods that are not running or not Ready, then those of the lowest deletion cost, then
    /// those that share a node with most others, then the youngest, with ages rounded down to a power of two.
    fn deletion_order(&mut self, ids: &[PodId]) -> Vec<PodId> {
        let pods: Vec<_> = ids.iter().filter_map(|id| Some((*id, self.pods.get(id)?))).collect();
        let mut on_node: FxHashMap<Option<&Name>, u32> = FxHashMap::default();
        for (_, entry) in &pods {
            *on_node.entry(entry.pod.node.as_ref()).or_default() += 1;
        }
        let mut ranked = Vec::with_capacity(pods.len());
        for (id, entry) in &pods {
            let pod = &entry.pod;
            let cost = match pod.deletion_cost {
                DeletionCost::Unset => 0,
                DeletionCost::Ours(cost) | DeletionCost::Theirs(cost) => cost,
            };
            let progress = (pod.node.is_some(), pod.phase == Phase::Running, pod.ready, cost);
            let age = self.now.since(entry.since).as_nanos().checked_ilog2();
            ranked.push((progress, Reverse(on_node.get(&pod.node.as_ref())), age, self.random.random::<u32>(), *id));
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., id)| id).collect()
    }
}

/// The spec of the pods of a later ReplicaSet of the same Deployment.
fn revised(spec: &SharedSpec, revision: u32) -> SharedSpec {
    let Some(deployment) = spec.deployment().filter(|_| revision > 0) else { return spec.clone() };
    let (mut revised, hash) = (PodSpec::clone(spec), format!("v{}", revision + 1));
    revised.owner = Some(Owner { kind: "ReplicaSet".into(), name: format!("{}-{hash}", deployment.name).into() });
    revised.labels.insert(keys::POD_TEMPLATE_HASH, hash);
    revised.into()
}
