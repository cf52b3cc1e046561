//! The simulated scheduler's view of the cluster.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Allocation, Labels, Name, Node, ObjectKey, PodSpec, SharedSpec, SpecId, Unrequested};
use rustc_hash::FxHashMap;

use super::devices::{Devices, Pools};
use super::filters::Filters;
use super::pre_filter::CachedFilters;
use super::storage::Storage;
use super::topology_counts::{Strength, TopologyCounts};
use super::{Lookups, NodeId, NodeInfo};

/// Nodes and the pods on them. Every change can be undone by its opposite.
pub struct SchedulerState {
    pub(super) nodes: Vec<NodeInfo>,
    pub(super) pod_counts: TopologyCounts,
    pub(super) storage: Storage,
    pub(super) devices: Devices,
    pub(super) cached_filters: FxHashMap<SpecId, Arc<CachedFilters>>,
    filler_priority_below: i32,
}

impl SchedulerState {
    /// A state with no nodes. Only the namespaces and the objects about storage and devices are taken from `cluster`.
    pub fn new(cluster: &ClusterState, lookups: &Lookups, filler_priority_below: i32) -> Self {
        Self {
            nodes: Vec::new(),
            pod_counts: TopologyCounts::new(cluster.namespaces.clone()),
            storage: Storage::of(cluster, lookups.capacities.clone()),
            devices: Devices::new(cluster, lookups.devices.clone(), lookups.selectors.clone()),
            cached_filters: FxHashMap::default(),
            filler_priority_below,
        }
    }

    /// A state with every node of the cluster as it is, sorted by name.
    pub fn of(cluster: &ClusterState, lookups: &Lookups, filler_priority_below: i32) -> Self {
        let mut scheduler = Self::new(cluster, lookups, filler_priority_below);
        for (name, node) in cluster.nodes.iter() {
            let limits = cluster.volume_limits.get(name).map(|limits| limits.by_driver.clone()).unwrap_or_default();
            let residents = cluster.bound_pods.get(name).cloned();
            let id = scheduler.add(NodeInfo::new(node.clone()).with_volume_limits(limits).with_residents(residents));
            scheduler.set_devices(id, lookups.devices.on(name));
        }
        scheduler
    }

    pub fn reserve(&mut self, nodes: usize) {
        self.nodes.reserve(nodes);
    }

    /// Every node, absent ones included.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    #[inline]
    pub fn add(&mut self, mut node_info: NodeInfo) -> NodeId {
        if let Some(residents) = &node_info.residents {
            let totals = residents.totals();
            node_info.free -= &totals.allocated;
            if totals.lowest_priority.is_some_and(|lowest| lowest < self.filler_priority_below) {
                let fillers = residents.iter().filter(|pod| pod.occupies() && self.is_filler(&pod.spec));
                fillers.for_each(|pod| node_info.preemptible += &pod.spec.requests);
            }
            self.pod_counts.expect(Strength::Required, totals.any_anti_affinity);
            self.pod_counts.expect(Strength::Preferred, totals.any_prefers_apart);
        }
        let id = NodeId(self.nodes.len() as u32);
        self.pod_counts.locate(id, &node_info);
        self.pod_counts.count_node(id, &node_info, 1);
        self.nodes.push(node_info);
        id
    }

    /// Replaces the Node object, and leaves the pods in place.
    pub fn set_node(&mut self, id: NodeId, node: Arc<Node>, volume_limits: BTreeMap<Name, u32>) {
        self.change_node(id, |node_info| {
            node_info.free -= &node_info.node.allocatable;
            node_info.free += &node.allocatable;
            (node_info.node, node_info.volume_limits) = (node, volume_limits);
        });
    }

    /// Gives the node its own devices. No pod may have been placed on the node.
    pub fn set_devices(&mut self, id: NodeId, pools: Pools) {
        self.devices.equip(id, pools);
    }

    /// The devices that the node's placed pods hold: for each shared claim, and under `None` for all other claims.
    pub fn allocations(&self, id: NodeId) -> Vec<(Option<ObjectKey>, Allocation)> {
        self.devices.allocations(id, &self[id].node.name)
    }

    /// Why it cannot be told where the pod's resource claims fit, in words that follow the pod's name.
    pub fn unmodelled_claim(&mut self, spec: &SharedSpec) -> Option<Name> {
        spec.device_claims.first().and_then(|_| self.devices.claims_of(spec, &self.nodes).err())
    }

    /// Sets the zone and other topology labels that are assumed for a planned node.
    pub fn set_location(&mut self, id: NodeId, location: Labels) {
        self.change_node(id, |node_info| node_info.location = location);
    }

    /// The topology labels that are assumed for a planned node.
    pub fn location(&self, id: NodeId) -> &Labels {
        &self[id].location
    }

    /// Makes a change that may move the node to other topology domains, and keeps the counts right.
    fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut NodeInfo)) {
        let was_present = self[id].present;
        self.set_present(id, false);
        change(&mut self.nodes[id.index()]);
        self.pod_counts.locate(id, &self.nodes[id.index()]);
        self.set_present(id, was_present);
    }

    /// Removes a node with its pods, as if the Node were deleted, or brings it back.
    pub fn set_present(&mut self, id: NodeId, present: bool) {
        let node_info = &mut self.nodes[id.index()];
        if node_info.present != present {
            node_info.present = present;
            self.pod_counts.count_node(id, node_info, if present { 1 } else { -1 });
        }
    }

    /// Removes a node's pods from the topology counts while the node remains a domain, as a drain does, or puts them
    /// back.
    pub fn set_drained(&mut self, id: NodeId, drained: bool) {
        self.pod_counts.set_drained(id, &self.nodes[id.index()], drained);
    }

    /// Puts a pod on a node, whether or not it fits.
    pub fn place(&mut self, spec: &SharedSpec, id: NodeId) {
        Filters::reserve(spec, id, self);
        let node_info = &mut self.nodes[id.index()];
        node_info.any_unrequested |= spec.unrequested != Unrequested::default();
        node_info.placed.push(spec.clone());
        self.pod_counts.expect(Strength::Required, !spec.anti_affinity.is_empty());
        self.pod_counts.expect(Strength::Preferred, !spec.prefers_apart.is_empty());
        self.pod_counts.count_placed(id, node_info, spec, 1);
    }

    /// Takes away a pod that [`Self::place`] put there.
    pub fn unplace(&mut self, spec: &SharedSpec, id: NodeId) {
        let node_info = &mut self.nodes[id.index()];
        let Some(at) = node_info.placed.iter().rposition(|placed| placed.id() == spec.id()) else {
            return;
        };
        node_info.placed.remove(at);
        self.pod_counts.count_placed(id, node_info, spec, -1);
        Filters::unreserve(spec, id, self);
    }

    pub(super) fn is_filler(&self, spec: &PodSpec) -> bool {
        spec.priority < self.filler_priority_below
    }

    /// Whether the resources that filler pods hold are free to this pod.
    pub fn may_preempt_fillers(&self, spec: &PodSpec) -> bool {
        !spec.never_preempts && !self.is_filler(spec)
    }
}

impl Index<NodeId> for SchedulerState {
    type Output = NodeInfo;

    fn index(&self, id: NodeId) -> &NodeInfo {
        &self.nodes[id.index()]
    }
}
