//! The objects that the volume rules look up.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Claim, Name, ObjectKey, PodSpec, StorageClass, Volume};

pub struct Storage {
    claims: Arc<BTreeMap<ObjectKey, Claim>>,
    volumes: Arc<BTreeMap<Name, Volume>>,
    classes: Arc<BTreeMap<Name, StorageClass>>,
}

impl Storage {
    pub fn of(cluster: &ClusterState) -> Self {
        Self {
            claims: cluster.claims.clone(),
            volumes: cluster.volumes.clone(),
            classes: cluster.storage_classes.clone(),
        }
    }

    pub fn claim(&self, pod: &PodSpec, name: &Name) -> Option<&Claim> {
        self.claims.get(&ObjectKey::new(pod.namespace.clone(), name.clone()))
    }

    /// The pod's claims that exist.
    pub fn claims<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Claim> {
        pod.claims.iter().filter_map(|name| self.claim(pod, name))
    }

    pub fn volume(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?)
    }

    pub fn class(&self, claim: &Claim) -> Option<&StorageClass> {
        self.classes.get(claim.class.as_ref()?)
    }
}
