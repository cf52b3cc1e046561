//! The objects that the volume rules look up.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Claim, Name, Node, ObjectKey, PodSpec, StorageClass, StorageDriver, Volume, keys};
use rustc_hash::FxHashMap;

use super::filters::volume_capacity::Promised;
use super::storage_capacity::Capacities;

pub struct Storage {
    claims: Arc<BTreeMap<ObjectKey, Claim>>,
    volumes: Arc<BTreeMap<Name, Volume>>,
    classes: Arc<BTreeMap<Name, StorageClass>>,
    drivers: Arc<BTreeMap<Name, StorageDriver>>,
    nodes: Arc<BTreeMap<Name, Arc<Node>>>,
    /// The results of [`Self::standard_key`].
    standard_keys: FxHashMap<Name, Option<&'static str>>,
    pub capacities: Arc<Capacities>,
    pub promised: Promised,
}

impl Storage {
    pub fn of(cluster: &ClusterState, capacities: Arc<Capacities>) -> Self {
        Self {
            claims: cluster.claims.clone(),
            volumes: cluster.volumes.clone(),
            classes: cluster.storage_classes.clone(),
            drivers: cluster.storage_drivers.clone(),
            nodes: cluster.nodes.clone(),
            standard_keys: FxHashMap::default(),
            capacities,
            promised: Promised::default(),
        }
    }

    /// The claim as the pod will find it. A generic ephemeral volume is deleted with its pod, so a successor's claim is
    /// a new one.
    pub fn claim(&self, pod: &PodSpec, name: &Name) -> Option<Cow<'_, Claim>> {
        let claim = self.claims.get(&ObjectKey::new(pod.namespace.clone(), name.clone()))?;
        // A volume that is made at once, and that every node can reach, is as good as its successor.
        let is_somewhere = || self.volume(claim).is_some_and(|it| it.node_affinity.is_some() || !it.zones.is_empty());
        let is_new = pod.is_successor
            && claim.ephemeral
            && self.class(claim).is_some_and(|class| class.waits_for_consumer || is_somewhere());
        let anew = || Claim { volume: None, selected_node: None, deleting: false, ..claim.clone() };
        Some(if is_new { Cow::Owned(anew()) } else { Cow::Borrowed(claim) })
    }

    /// The pod's claims that exist.
    pub fn claims<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = Cow<'a, Claim>> {
        pod.claims.iter().filter_map(|name| self.claim(pod, name))
    }

    pub fn volume(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?)
    }

    pub fn class(&self, claim: &Claim) -> Option<&StorageClass> {
        self.classes.get(claim.class.as_ref()?)
    }

    pub fn reports_capacity(&self, class: &StorageClass) -> bool {
        let driver = class.driver.as_ref().filter(|_| !class.is_in_tree);
        driver.and_then(|name| self.drivers.get(name)).is_some_and(|driver| driver.reports_capacity)
    }

    /// The standard label whose value a storage driver copies to its own topology label once it runs on a node, as with
    /// `topology.ebs.csi.aws.com/zone`. The nodes that have the label tell. If none has it, the key's name does.
    pub fn standard_key(&mut self, key: &Name) -> Option<&'static str> {
        if !keys::is_shared_place(key) || key == keys::ZONE || key == keys::REGION {
            return None;
        }
        *self.standard_keys.entry(key.clone()).or_insert_with(|| {
            let labelled = || self.nodes.values().map(|node| &node.labels).filter(|labels| labels.contains(key));
            let is_copy = |standard: &&str| match labelled().next() {
                Some(_) => labelled().all(|labels| labels.get(standard) == labels.get(key)),
                None => key.rsplit('/').next() == standard.rsplit('/').next(),
            };
            [keys::ZONE, keys::REGION].into_iter().find(is_copy)
        })
    }
}
