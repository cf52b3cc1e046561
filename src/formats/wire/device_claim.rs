//! ResourceClaims and their templates: the devices that pods ask for, and those that they hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{
    AllocatedDevice, DeviceAlternative, DeviceClaim, DeviceClaimTemplate, DeviceConstraint, DeviceReach, DeviceRequest,
    DeviceRequests, Name, Quantity,
};
use serde::Deserialize;

use super::device::DeviceSelector;
use super::metadata::{TextMap, non_empty};
use super::placement::{NodeSelector, Toleration};
use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimTemplate {
    metadata: Metadata,
    spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    devices: Wanted,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Wanted {
    requests: Vec<Request>,
    constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    name: String,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Alternative {
    name: String,
    device_class_name: String,
    selectors: Vec<DeviceSelector>,
    allocation_mode: String,
    count: i64,
    admin_access: bool,
    tolerations: Vec<Toleration>,
    capacity: Capacity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Capacity {
    requests: TextMap,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    requests: Vec<String>,
    match_attribute: String,
    distinct_attribute: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<Allocated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    driver: String,
    pool: String,
    device: String,
    admin_access: bool,
    #[serde(rename = "shareID")]
    share_id: String,
    consumed_capacity: TextMap,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Consumer {
    resource: String,
    uid: String,
}

fn quantities(map: &TextMap, reducer: &mut Reducer) -> BTreeMap<Name, Quantity> {
    map.iter().filter_map(|(name, text)| Some((reducer.name(name), reducer.quantity(text)?))).collect()
}

impl Wanted {
    fn reduce(&self, reducer: &mut Reducer) -> Arc<DeviceRequests> {
        let requests = self.requests.iter().map(|request| request.reduce(reducer)).collect();
        let constraints = self.constraints.iter().map(|constraint| constraint.reduce(reducer)).collect();
        let unmodelled = reducer.parse_warning().map(Name::from);
        reducer.share_requests(DeviceRequests { requests, constraints, unmodelled })
    }
}

impl Request {
    fn reduce(&self, reducer: &mut Reducer) -> DeviceRequest {
        let exactly = self.exactly.iter().map(|it| (self.name.clone(), it));
        let all = exactly.chain(self.first_available.iter().map(|it| (format!("{}/{}", self.name, it.name), it)));
        let alternatives: Vec<_> = all.map(|(name, it)| it.reduce(&name, reducer)).collect();
        if alternatives.is_empty() {
            reducer.note(format_args!("the request {:?} has neither exactly nor firstAvailable", self.name));
        }
        DeviceRequest { name: reducer.name(&self.name), alternatives }
    }
}

impl Alternative {
    fn reduce(&self, name: &str, reducer: &mut Reducer) -> DeviceAlternative {
        if !["", "ExactCount", "All"].contains(&self.allocation_mode.as_str()) {
            reducer.note(format_args!("the allocation mode {:?} is not known", self.allocation_mode));
        }
        DeviceAlternative {
            name: reducer.name(name),
            class: reducer.name(&self.device_class_name),
            selectors: DeviceSelector::expressions(&self.selectors, reducer),
            count: (self.allocation_mode != "All").then(|| u32::try_from(self.count.max(1)).unwrap_or(u32::MAX)),
            admin_access: self.admin_access,
            tolerations: self.tolerations.iter().filter_map(|each| each.reduce(reducer)).collect(),
            capacity: quantities(&self.capacity.requests, reducer),
        }
    }
}

impl Constraint {
    fn reduce(&self, reducer: &mut Reducer) -> DeviceConstraint {
        let attribute = non_empty(&self.match_attribute).unwrap_or(&self.distinct_attribute);
        if attribute.is_empty() {
            reducer.note("a constraint has neither matchAttribute nor distinctAttribute");
        }
        let (requests, attribute) = (reducer.names(&self.requests), reducer.name(attribute));
        DeviceConstraint { requests, attribute, distinct: self.match_attribute.is_empty() }
    }
}

impl Allocation {
    fn reduce(&self, reducer: &mut Reducer) -> ebbtide_model::Allocation {
        let held = |it: &Allocated| AllocatedDevice {
            driver: reducer.name(&it.driver),
            pool: reducer.name(&it.pool),
            device: reducer.name(&it.device),
            share: non_empty(&it.share_id).map(|_| quantities(&it.consumed_capacity, reducer)),
        };
        let devices = self.devices.results.iter().filter(|it| !it.admin_access).map(held).collect();
        let reach = self.node_selector.as_ref().map_or(DeviceReach::Everywhere, |selector| {
            let selector = selector.reduce(reducer);
            selector.only_node().cloned().map_or(DeviceReach::Selected(selector), DeviceReach::Node)
        });
        ebbtide_model::Allocation { devices, reach }
    }
}

impl Fields for ResourceClaim {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec, status } = self;
        let pods = status.reserved_for.iter().filter(|it| it.resource == "pods").map(|it| &it.uid);
        let owners = metadata.owner_references.iter().filter(|it| it.kind == "Pod").map(|it| &it.uid);
        let mut users: Vec<Name> = pods.chain(owners).map(|uid| uid.as_str().into()).collect();
        users.dedup();
        Object::DeviceClaim(Arc::new(DeviceClaim {
            key: reducer.key(metadata),
            allocation: status.allocation.as_ref().map(|allocation| allocation.reduce(reducer)),
            wanted: spec.devices.reduce(reducer),
            users,
            has_other_users: status.reserved_for.iter().any(|it| it.resource != "pods"),
            deleting: metadata.is_deleting(),
        }))
    }
}

impl Fields for ResourceClaimTemplate {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let wanted = self.spec.spec.devices.reduce(reducer);
        Object::DeviceClaimTemplate(DeviceClaimTemplate { key: reducer.key(&self.metadata), wanted })
    }
}
