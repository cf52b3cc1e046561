//! The cluster's CSIStorageCapacities, indexed by the nodes that they are for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Labels, Name, Node, ObjectKey, StorageCapacity, keys};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Capacities {
    objects: Arc<BTreeMap<ObjectKey, StorageCapacity>>,
    /// Keyed by class, then by the key and the value of a label that the nodes must have. A selector with no such label
    /// is under empty text.
    index: BTreeMap<Name, BTreeMap<Name, FxHashMap<Name, Vec<StorageCapacity>>>>,
}

impl Capacities {
    pub fn of(cluster: &ClusterState, earlier: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(earlier) = earlier.filter(|it| Arc::ptr_eq(&it.objects, &cluster.storage_capacities)) {
            return earlier.clone();
        }
        let mut all = Self { objects: cluster.storage_capacities.clone(), index: BTreeMap::new() };
        for capacity in cluster.storage_capacities.values() {
            let labels = capacity.nodes.iter().flat_map(|nodes| &nodes.requirements);
            let labels = labels.filter_map(|it| Some((it.key.clone(), it.only_value()?.clone())));
            let (key, value) = labels.min_by_key(|(key, _)| keys::is_shared_place(key)).unwrap_or_default();
            let by_key = all.index.entry(capacity.class.clone()).or_default();
            by_key.entry(key).or_default().entry(value).or_default().push(capacity.clone());
        }
        Arc::new(all)
    }

    /// The class's capacities that a node with these labels can use.
    pub fn reached<'s>(
        &'s self,
        class: &Name,
        labels: &'s Labels,
    ) -> impl Iterator<Item = &'s StorageCapacity> + use<'s> {
        let by_key = self.index.get(class).into_iter().flatten();
        let likely = by_key.filter_map(|(key, by_value)| by_value.get(labels.get(key).map_or("", Name::as_str)));
        likely.flatten().filter(|capacity| capacity.nodes.as_ref().is_some_and(|nodes| nodes.matches(labels)))
    }

    /// For each class, the free bytes on the node's own disks.
    pub fn on(&self, node: &Node) -> BTreeMap<Name, i64> {
        let free = |class: &Name| {
            let own = self.reached(class, &node.labels).filter(|capacity| is_of_one_node(capacity));
            Some((class.clone(), own.filter_map(|it| it.free.or(it.largest_volume)).max()?))
        };
        self.index.keys().filter_map(free).collect()
    }
}

/// Whether the capacity is that of one node's disks, and not of a zone's.
pub fn is_of_one_node(capacity: &StorageCapacity) -> bool {
    capacity.nodes.iter().flat_map(|nodes| &nodes.requirements).any(|it| !keys::is_shared_place(&it.key))
}
