//! The nodes as the scheduler sees them. The rules are the planner's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, Node, SharedSpec, SpecId, Time};
use ebbtide_planner::scheduling::{self, Lookups, NodeId, Pools, SchedulerState};
use rustc_hash::FxHashMap;

use super::pods::PodId;

pub struct Host {
    pub id: NodeId,
    pub node: Arc<Node>,
    /// It has a machine in some group.
    pub is_paid: bool,
    /// When its kubelet stopped.
    pub died: Option<Time>,
    /// Its machine is new, and has not yet had the time that it takes to become Ready.
    pub is_booting: bool,
    /// Its provider has given notice.
    pub is_doomed: bool,
    /// The scaler removed its machine or its Node while its kubelet ran.
    pub was_destroyed: bool,
    pub pods: Vec<PodId>,
    /// The names of its ResourceSlices.
    pub slices: Vec<Name>,
}

pub struct Hosts {
    pub scheduler: SchedulerState,
    /// In the order in which they joined.
    pub present: Vec<NodeId>,
    vacant: Vec<NodeId>,
    by_name: FxHashMap<Name, Host>,
    /// How many bound pods have each priority.
    priorities: BTreeMap<i32, u32>,
    lookups: Lookups,
    /// Each spec whose requests a DeviceClass may serve, with what the scheduler makes of it.
    with_claims: FxHashMap<SpecId, (SharedSpec, SharedSpec)>,
}

impl Hosts {
    /// From `cluster` it takes the namespaces, the storage objects, and what pods ask for devices by.
    pub fn new(cluster: &ClusterState) -> Self {
        let lookups = Lookups::of(cluster, None);
        // No pod is a filler to the scheduler state: here, room is free only once its pod has been preempted and is gone.
        let scheduler = SchedulerState::new(cluster, &lookups, i32::MIN);
        Self {
            scheduler,
            present: Vec::new(),
            vacant: Vec::new(),
            by_name: FxHashMap::default(),
            priorities: BTreeMap::new(),
            lookups,
            with_claims: FxHashMap::default(),
        }
    }

    pub fn get(&self, name: &Name) -> Option<&Host> {
        self.by_name.get(name)
    }

    pub fn get_mut(&mut self, name: &Name) -> Option<&mut Host> {
        self.by_name.get_mut(name)
    }

    pub fn name(&self, id: NodeId) -> &Name {
        &self.scheduler[id].node.name
    }

    pub fn add(&mut self, node: Arc<Node>, volume_limits: BTreeMap<Name, u32>, is_paid: bool) {
        let id = self.vacant.pop().unwrap_or_else(|| self.scheduler.add(scheduling::NodeInfo::new(node.clone())));
        self.scheduler.set_node(id, node.clone(), volume_limits);
        self.scheduler.set_devices(id, Pools::default());
        self.scheduler.set_present(id, true);
        self.present.push(id);
        let host = Host {
            id,
            node,
            is_paid,
            died: None,
            is_booting: false,
            is_doomed: false,
            was_destroyed: false,
            pods: Vec::new(),
            slices: Vec::new(),
        };
        self.by_name.insert(host.node.name.clone(), host);
    }

    pub fn update(&mut self, node: Arc<Node>) {
        if let Some(host) = self.by_name.get_mut(&node.name) {
            self.scheduler.set_node(host.id, node.clone(), self.scheduler[host.id].volume_limits.clone());
            host.node = node;
        }
    }

    /// Its pods must be gone.
    pub fn remove(&mut self, name: &Name) {
        if let Some(host) = self.by_name.remove(name) {
            self.scheduler.set_present(host.id, false);
            self.present.retain(|id| *id != host.id);
            self.vacant.push(host.id);
        }
    }

    /// The spec that `scheduler` must be given for a pod.
    pub fn as_scheduled(&mut self, spec: &SharedSpec) -> SharedSpec {
        if !self.lookups.has_class_requests(spec) {
            return spec.clone();
        }
        self.with_claims.entry(spec.id()).or_insert_with(|| (spec.clone(), self.lookups.to_schedule(spec))).1.clone()
    }

    pub fn place(&mut self, node: &Name, pod: PodId, spec: &SharedSpec) {
        let spec = &self.as_scheduled(spec);
        if let Some(host) = self.by_name.get_mut(node) {
            host.pods.push(pod);
            self.scheduler.place(spec, host.id);
            *self.priorities.entry(spec.priority).or_default() += 1;
        }
    }

    pub fn unplace(&mut self, node: &Name, pod: PodId, spec: &SharedSpec) {
        let spec = &self.as_scheduled(spec);
        if let Some(host) = self.by_name.get_mut(node) {
            host.pods.retain(|other| *other != pod);
            self.scheduler.unplace(spec, host.id);
            *self.priorities.entry(spec.priority).or_insert(1) -= 1;
        }
    }

    pub fn admits(&mut self, node: &Name, spec: &SharedSpec) -> bool {
        let prefiltered = self.scheduler.pre_filter(spec);
        self.by_name.get(node).is_some_and(|host| self.scheduler.fits(&prefiltered, host.id))
    }

    pub fn any_priority_below(&self, priority: i32) -> bool {
        self.priorities.range(..priority).any(|(_, pods)| *pods > 0)
    }
}
