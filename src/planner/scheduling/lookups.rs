//! The indexes over a cluster's devices and storage that the filters look things up in. They take long to build, so a
//! pass reuses those of the last pass where it can.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{DeviceClaimRef, Name, ObjectKey, Pod, PodSpec, SharedSpec};

use super::devices::{Inventory, Selectors};
use super::storage_capacity::Capacities;

/// Every DeviceClass serves the resource that has its name after this.
const CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone)]
pub struct Lookups {
    pub devices: Arc<Inventory>,
    pub capacities: Arc<Capacities>,
    pub(super) selectors: Arc<Selectors>,
    /// For each extended resource, the DeviceClass that serves it.
    classes: BTreeMap<Name, Name>,
}

impl Lookups {
    pub fn of(cluster: &ClusterState, earlier: Option<&Self>) -> Self {
        // Of two classes for one resource the newer wins, and then the first by name.
        let mut all = Vec::from_iter(cluster.device_classes.values());
        all.sort_by_key(|class| (class.created, Reverse(&class.name)));
        let names = all.into_iter().flat_map(|class| {
            let resources =
                class.extended_resource.clone().into_iter().chain([format!("{CLASS_PREFIX}{}", class.name).into()]);
            resources.map(|resource| (resource, class.name.clone()))
        });
        Self {
            devices: Inventory::of(cluster, earlier.map(|it| &it.devices)),
            capacities: Capacities::of(cluster, earlier.map(|it| &it.capacities)),
            selectors: earlier.map(|it| it.selectors.clone()).unwrap_or_default(),
            classes: names.collect(),
        }
    }

    pub fn is_served_by_a_class(&self, resource: &str) -> bool {
        self.classes.contains_key(resource)
    }

    pub fn has_class_requests(&self, pod: &PodSpec) -> bool {
        !self.classes.is_empty() && pod.requests.iter().any(|(name, _)| self.is_served_by_a_class(name))
    }

    /// The spec to try on nodes. Each request that a DeviceClass may serve has become a claim, since a node need not list
    /// such a resource.
    pub fn to_schedule(&self, spec: &SharedSpec) -> SharedSpec {
        if !self.has_class_requests(spec) {
            return spec.clone();
        }
        let mut own = PodSpec::clone(spec);
        for (name, count) in spec.requests.iter() {
            if let Some(class) = self.classes.get(name) {
                own.requests.set(name, 0);
                own.device_claims.push(DeviceClaimRef::Extended { resource: name.into(), count, class: class.clone() });
            }
        }
        own.into()
    }

    /// Like [`Self::to_schedule`], for a pod that waits. Its claims exist already, and count in place of their templates
    /// where the two differ. Otherwise the pod keeps the spec that it shares with its replicas.
    pub fn pending(&self, cluster: &ClusterState, pod: &Pod) -> SharedSpec {
        let key = |name: &Name| ObjectKey::new(pod.spec.namespace.clone(), name.clone());
        let mut own = None;
        for (at, name) in pod.waiting.iter().flat_map(|waiting| &waiting.own_claims) {
            if let Some(DeviceClaimRef::Template(template)) = pod.spec.device_claims.get(*at)
                && let Some(claim) = cluster.device_claims.get(&key(name))
                && (claim.allocation.is_some()
                    || cluster.device_claim_templates.get(&key(template)).is_none_or(|it| it.wanted != claim.wanted))
            {
                own.get_or_insert_with(|| PodSpec::clone(&pod.spec)).device_claims[*at] =
                    DeviceClaimRef::Shared(name.clone());
            }
        }
        self.to_schedule(&own.map_or_else(|| pod.spec.clone(), SharedSpec::from))
    }
}

impl std::fmt::Debug for Lookups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lookups").finish_non_exhaustive()
    }
}
