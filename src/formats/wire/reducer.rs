//! Turns wire objects into domain types, so that equal names and specs are held once.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{DeviceRequests, GangApi, Labels, Name, ObjectKey, PodSpec, Quantity, SharedSpec, Time, keys};
use rustc_hash::FxHashSet;

use super::capacity_request::{CapacityBuffer, ProvisioningRequest};
use super::device::{DeviceClass, ResourceSlice};
use super::device_claim::{ResourceClaim, ResourceClaimTemplate};
use super::gang::PodGroup;
use super::metadata::{Metadata, TextMap, non_empty};
use super::storage_capacity::{CsiDriver, CsiStorageCapacity};
use super::template::{PodTemplate, PriorityClass};
use super::{
    CsiNode, DaemonSet, Deployment, Fields, Kind, Namespace, Node, NodeMigration, PersistentVolume,
    PersistentVolumeClaim, Pod, PodDisruptionBudget, StorageClass, Wire,
};

#[derive(Debug)]
pub struct Reducer {
    safe_to_evict_keys: Vec<Name>,
    names: FxHashSet<Name>,
    specs: FxHashSet<SharedSpec>,
    device_requests: FxHashSet<Arc<DeviceRequests>>,
    /// The first thing found odd in the object at hand.
    parse_warning: Option<String>,
    node_copies: Option<Sender<String>>,
}

#[derive(Clone, Debug)]
pub struct Reduced {
    pub object: Object,
    /// What could not be read. The object is then marked so that no node is removed on its word.
    pub parse_warning: Option<String>,
    /// Empty if the object states none.
    pub resource_version: String,
}

impl Default for Reducer {
    fn default() -> Self {
        Self::new(&keys::SAFE_TO_EVICT.map(Name::from))
    }
}

impl Reducer {
    pub fn new(safe_to_evict_keys: &[Name]) -> Self {
        Self {
            safe_to_evict_keys: safe_to_evict_keys.to_vec(),
            names: FxHashSet::default(),
            specs: FxHashSet::default(),
            device_requests: FxHashSet::default(),
            parse_warning: None,
            node_copies: None,
        }
    }

    /// Also sends each Node's JSON, for a command that shows more of it than the model keeps.
    pub fn copying_nodes(self, to: Sender<String>) -> Self {
        Self { node_copies: Some(to), ..self }
    }

    pub fn reduce<F: Fields>(&mut self, wire: &Wire<F>) -> Reduced {
        self.parse_warning.clone_from(&wire.parse_warning);
        let object = wire.fields.reduce(self);
        Reduced {
            object,
            parse_warning: self.parse_warning.take(),
            resource_version: wire.metadata().resource_version.clone(),
        }
    }

    /// Fails only on text that is not JSON, or that states a field twice. `api_version` is that of the object or of
    /// its list, and may be empty.
    pub fn reduce_json(&mut self, kind: Kind, api_version: &str, json: &str) -> serde_json::Result<Reduced> {
        match kind {
            Kind::Node => {
                self.node_copies.take_if(|to| to.send(json.to_owned()).is_err());
                self.parse::<Node>(json)
            }
            Kind::Pod => self.parse::<Pod>(json),
            Kind::DaemonSet => self.parse::<DaemonSet>(json),
            Kind::Deployment => self.parse::<Deployment>(json),
            Kind::Namespace => self.parse::<Namespace>(json),
            Kind::PersistentVolumeClaim => self.parse::<PersistentVolumeClaim>(json),
            Kind::PersistentVolume => self.parse::<PersistentVolume>(json),
            Kind::StorageClass => self.parse::<StorageClass>(json),
            Kind::CsiNode => self.parse::<CsiNode>(json),
            Kind::NodeMigration => self.parse::<NodeMigration>(json),
            Kind::PriorityClass => self.parse::<PriorityClass>(json),
            Kind::CsiDriver => self.parse::<CsiDriver>(json),
            Kind::CsiStorageCapacity => self.parse::<CsiStorageCapacity>(json),
            Kind::ResourceSlice => self.parse::<ResourceSlice>(json),
            Kind::DeviceClass => self.parse::<DeviceClass>(json),
            Kind::ResourceClaim => self.parse::<ResourceClaim>(json),
            Kind::ResourceClaimTemplate => self.parse::<ResourceClaimTemplate>(json),
            Kind::PodTemplate => self.parse::<PodTemplate>(json),
            Kind::ProvisioningRequest => self.parse::<ProvisioningRequest>(json),
            Kind::CapacityBuffer => self.parse::<CapacityBuffer>(json),
            Kind::PodGroup => self.parse_pod_group(GangApi::PodGroup, json),
            Kind::CoschedulingPodGroup => self.parse_pod_group(GangApi::Coscheduling, json),
            Kind::VolcanoPodGroup => self.parse_pod_group(GangApi::Volcano, json),
            Kind::Workload => self.parse_pod_group(GangApi::Workload, json),
            Kind::PodDisruptionBudget => {
                let mut wire: Wire<PodDisruptionBudget> = serde_json::from_str(json)?;
                api_version.clone_into(&mut wire.fields.api_version);
                Ok(self.reduce(&wire))
            }
        }
    }

    fn parse<F: Fields>(&mut self, json: &str) -> serde_json::Result<Reduced> {
        Ok(self.reduce(&serde_json::from_str::<Wire<F>>(json)?))
    }

    fn parse_pod_group(&mut self, api: GangApi, json: &str) -> serde_json::Result<Reduced> {
        let mut wire: Wire<PodGroup> = serde_json::from_str(json)?;
        wire.fields.api = Some(api);
        Ok(self.reduce(&wire))
    }

    /// Lets go of what no object uses any more. A process that runs for long calls this now and then.
    pub fn drop_unshared(&mut self) {
        self.specs.retain(|spec| !spec.is_unshared());
        self.specs.shrink_to(2 * self.specs.len());
        self.device_requests.retain(|requests| Arc::strong_count(requests) > 1);
        // A name that is in use stays, or each later pod would get its own copy of its node's name.
        self.names.retain(|name| !name.is_unshared());
        self.names.shrink_to(2 * self.names.len());
    }

    pub(super) fn note(&mut self, parse_warning: impl Display) {
        self.parse_warning.get_or_insert_with(|| parse_warning.to_string());
    }

    pub(super) fn parse_warning(&self) -> Option<&str> {
        self.parse_warning.as_deref()
    }

    pub(super) fn is_safe_to_evict_key(&self, key: &str) -> bool {
        self.safe_to_evict_keys.iter().any(|known| known == key)
    }

    pub(super) fn name(&mut self, text: &str) -> Name {
        if let Some(known) = self.names.get(text) {
            return known.clone();
        }
        let name = Name::from(text);
        self.names.insert(name.clone());
        name
    }

    pub(super) fn optional_name(&mut self, text: &str) -> Option<Name> {
        non_empty(text).map(|text| self.name(text))
    }

    pub(super) fn names(&mut self, texts: &[String]) -> Vec<Name> {
        texts.iter().map(|text| self.name(text)).collect()
    }

    pub(super) fn key(&mut self, metadata: &Metadata) -> ObjectKey {
        ObjectKey::new(self.name(metadata.namespace_or_default()), metadata.name.as_str())
    }

    pub(super) fn labels(&mut self, map: &TextMap) -> Labels {
        map.iter().map(|(key, value)| (self.name(key), self.name(value))).collect()
    }

    pub(super) fn time(&mut self, text: &str) -> Option<Time> {
        non_empty(text)?.parse().map_err(|_| self.note(format_args!("{text:?} is not a time"))).ok()
    }

    /// `None` for empty text.
    pub(super) fn quantity(&mut self, text: &str) -> Option<Quantity> {
        let quantity = non_empty(text)?.trim().parse().ok().filter(|it| *it >= Quantity::default());
        if quantity.is_none() {
            self.note(format_args!("{text:?} is not an amount"));
        }
        quantity
    }

    pub(super) fn share_requests(&mut self, requests: DeviceRequests) -> Arc<DeviceRequests> {
        let shared = self.device_requests.get(&requests).cloned().unwrap_or_else(|| Arc::new(requests));
        self.device_requests.insert(shared.clone());
        shared
    }

    pub(super) fn share(&mut self, spec: PodSpec) -> SharedSpec {
        let spec = SharedSpec::from(spec);
        if let Some(known) = self.specs.get(&spec) {
            return known.clone();
        }
        self.specs.insert(spec.clone());
        spec
    }
}
