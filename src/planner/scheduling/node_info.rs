//! A node, real or planned, with its pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::{MEASURES, Residents};
use ebbtide_model::{Labels, Name, Node, PodSpec, Resources, SharedSpec, keys};

use super::filters::node_resources_fit;

/// A host's place on its [`SchedulerState`](super::SchedulerState).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    /// Hosts are numbered from zero, in the order in which they were added.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    /// By CSI driver.
    pub volume_limits: BTreeMap<Name, u32>,
    /// The zone and the like that a planned node is taken to be in, where its own labels do not tell.
    pub(super) location: Labels,
    /// The pods that were bound to it. Finished ones count for nothing.
    pub(super) residents: Option<Arc<Residents>>,
    /// The pods that were placed on it since.
    pub(super) placed: Vec<SharedSpec>,
    /// Negative if it is overcommitted.
    pub(super) free: Resources,
    /// What its fillers request.
    pub(super) preemptible: Resources,
    /// Whether any of its pods has, or had, a container with no request.
    pub(super) any_unrequested: bool,
    pub(super) present: bool,
}

impl NodeInfo {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            free: node.allocatable.clone(),
            node,
            volume_limits: BTreeMap::new(),
            location: Labels::default(),
            residents: None,
            placed: Vec::new(),
            preemptible: Resources::default(),
            any_unrequested: false,
            present: true,
        }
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

    /// What is free once its fillers are preempted.
    pub fn free_of_fillers(&self) -> Resources {
        let mut room = self.free.clone();
        room += &self.preemptible;
        room
    }

    /// Whether it has the resources, were its fillers to go.
    pub fn could_hold(&self, pod: &PodSpec) -> bool {
        node_resources_fit::fits(pod, true, self)
    }

    /// The CPU and the memory of [`Self::free_of_fillers`].
    pub fn spare(&self) -> [i64; 2] {
        MEASURES.map(|amount_of| amount_of(&self.free).saturating_add(amount_of(&self.preemptible)))
    }

    /// Its domain of a topology key, for the rules that count pods.
    pub(super) fn domain(&self, key: &str) -> Option<&Name> {
        self.location.get(key).or_else(|| self.node.labels.get(key).filter(|value| *value != keys::SOME_ZONE))
    }

    pub fn is_present(&self) -> bool {
        self.present
    }

    pub fn placed(&self) -> &[SharedSpec] {
        &self.placed
    }

    /// Each pod that takes room, and whether it is terminating.
    pub(super) fn pods(&self) -> impl Iterator<Item = (&SharedSpec, bool)> {
        let residents = self.residents.iter().flat_map(|pods| pods.iter()).filter(|pod| pod.occupies());
        residents.map(|pod| (&pod.spec, pod.terminating)).chain(self.placed.iter().map(|spec| (spec, false)))
    }
}
