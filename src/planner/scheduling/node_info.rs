//! A node, real or planned, with its pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::{MEASURES, Residents};
use ebbtide_model::{Labels, Name, Node, NodeTemplate, PodSpec, Resources, SharedSpec, keys};

use super::filters::node_resources_fit;

/// A node's index in its [`SchedulerState`](super::SchedulerState).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    /// Nodes are numbered from zero, in the order in which they were added.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    /// How many volumes each CSI driver can attach.
    pub volume_limits: BTreeMap<Name, u32>,
    /// What a node that is planned or starting is expected to become.
    pub(super) template: Option<Arc<NodeTemplate>>,
    /// The node has no Node object yet.
    pub(super) is_planned: bool,
    /// The zone and other topology labels that are assumed for a planned node whose own labels leave them open.
    pub(super) location: Labels,
    /// The pods that are bound to the node in the snapshot. Finished pods are ignored.
    pub(super) residents: Option<Arc<Residents>>,
    /// The pods that the simulation has placed on the node.
    pub(super) placed: Vec<SharedSpec>,
    /// Negative if the node is overcommitted.
    pub(super) free: Resources,
    /// What the node's filler pods request.
    pub(super) preemptible: Resources,
    /// Whether any of the node's pods has, or had, a container with no request.
    pub(super) any_unrequested: bool,
    pub(super) present: bool,
}

impl NodeInfo {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            free: node.allocatable.clone(),
            node,
            volume_limits: BTreeMap::new(),
            template: None,
            is_planned: false,
            location: Labels::default(),
            residents: None,
            placed: Vec::new(),
            preemptible: Resources::default(),
            any_unrequested: false,
            present: true,
        }
    }

    /// A node that does not exist yet.
    pub fn planned(node: Arc<Node>, template: &Arc<NodeTemplate>) -> Self {
        let volume_limits = template.volume_limits.clone();
        Self { is_planned: true, volume_limits, ..Self::new(node).becoming(Some(template.clone())) }
    }

    pub fn becoming(self, template: Option<Arc<NodeTemplate>>) -> Self {
        Self { template, ..self }
    }

    pub fn with_volume_limits(self, volume_limits: BTreeMap<Name, u32>) -> Self {
        Self { volume_limits, ..self }
    }

    pub fn with_residents(self, residents: Option<Arc<Residents>>) -> Self {
        Self { any_unrequested: residents.as_ref().is_some_and(|it| it.totals().any_unrequested), residents, ..self }
    }

    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// What is free once the node's filler pods are preempted.
    pub fn free_of_fillers(&self) -> Resources {
        let mut room = self.free.clone();
        room += &self.preemptible;
        room
    }

    /// Whether the pod's requests fit once the node's filler pods are preempted.
    pub fn could_hold(&self, pod: &PodSpec) -> bool {
        node_resources_fit::fits(pod, true, self)
    }

    /// The CPU and the memory of [`Self::free_of_fillers`], and its pod slots.
    pub fn spare(&self) -> ([i64; MEASURES.len()], i64) {
        let spare =
            |amount_of: fn(&Resources) -> i64| amount_of(&self.free).saturating_add(amount_of(&self.preemptible));
        (MEASURES.map(spare), spare(Resources::pods))
    }

    /// The node's value of a topology key, for the filters that count pods. `None` if the value is not known.
    pub fn domain(&self, key: &str) -> Option<&Name> {
        self.location.get(key).or_else(|| self.node.labels.get(key).filter(|value| *value != keys::SOME_ZONE))
    }

    pub fn is_present(&self) -> bool {
        self.present
    }

    pub fn placed(&self) -> &[SharedSpec] {
        &self.placed
    }

    /// Every pod that occupies the node, and whether the pod is terminating.
    pub(super) fn pods(&self) -> impl Iterator<Item = (&SharedSpec, bool)> {
        let residents = self.residents.iter().flat_map(|pods| pods.iter()).filter(|pod| pod.occupies());
        residents.map(|pod| (&pod.spec, pod.terminating)).chain(self.placed.iter().map(|spec| (spec, false)))
    }
}
