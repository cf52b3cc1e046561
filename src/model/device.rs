//! The objects of Dynamic Resource Allocation, reduced to what decides where a pod with resource claims can run.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, NodeSelector, ObjectKey, Quantity, Taint, Time, Toleration};

/// Amounts by counter set and by counter.
pub type Counters = BTreeMap<Name, BTreeMap<Name, Quantity>>;

/// Words in the names of attributes that identify one device or one node.
const IDENTIFYING_WORDS: [&str; 5] = ["uuid", "guid", "serial", "address", "hostname"];

/// What a device is, apart from its name and its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// A name with no `/` belongs to the driver's domain. The same holds for `capacity`.
    pub attributes: BTreeMap<Name, Attribute>,
    pub capacity: BTreeMap<Name, Quantity>,
    /// `allowMultipleAllocations`: requests share the device until one of its capacities runs out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shareable: bool,
    /// Keyed like `capacity`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<Name, RequestPolicy>,
    /// Only the taints that keep claims away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// What the device takes from its pool's counters while it is in use, as the partitions of one GPU do.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub consumes: Counters,
    /// The device has a field whose effect on an allocation is not modelled, or its slice could not be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unmodelled: bool,
}

impl Device {
    /// The attribute with this fully qualified name.
    pub fn attribute(&self, driver: &str, name: &str) -> Option<&Attribute> {
        self.attributes.get(name).or_else(|| self.attributes.get(name.strip_prefix(driver)?.strip_prefix('/')?))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write text, a whole number, true, false or a version such as {version: 8.0.0}")]
#[schemars(inline)]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    String(Name),
    Version { version: Name },
}

impl Attribute {
    /// Whether this is text that no device of another node has, judging by the attribute's name and the node's.
    pub fn is_identifying(&self, name: &str, node: &str) -> bool {
        let Self::String(text) = self else { return false };
        let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
        name == "mac" || IDENTIFYING_WORDS.iter().any(|word| name.contains(word)) || is_named_after(text, node)
    }
}

fn is_named_after(text: &str, node: &str) -> bool {
    !node.is_empty() && text.strip_prefix(node).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

/// How a request for a shared capacity is rounded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestPolicy {
    pub default: Option<Quantity>,
    /// In ascending order.
    pub valid_values: Vec<Quantity>,
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

/// The nodes that can use a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceReach {
    #[default]
    Nowhere,
    Node(Name),
    Selected(NodeSelector),
    Everywhere,
}

/// A ResourceSlice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceSlice {
    pub name: Name,
    pub driver: Name,
    pub pool: Name,
    pub generation: i64,
    pub slices_in_pool: u32,
    /// Set if all the slice's devices are on this node.
    pub node: Option<Name>,
    pub devices: Vec<ListedDevice>,
    pub counters: Counters,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedDevice {
    pub name: Name,
    pub reach: DeviceReach,
    pub device: Arc<Device>,
}

/// One pool of the devices that a new node will have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DevicePool {
    pub driver: Name,
    /// Each with how many such devices there are.
    pub devices: Vec<(u32, Arc<Device>)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: Counters,
}

impl DevicePool {
    /// Stands for an attribute whose value differs from device to device, and is not known before the node boots.
    pub const OWN_VALUE: &str = "(its own)";
    /// The most equal devices that a pool is taken to have.
    pub const MOST_EQUAL: u32 = 1024;

    pub fn listed(&self, reach: &DeviceReach) -> Vec<ListedDevice> {
        let own_value = Attribute::String(Self::OWN_VALUE.into());
        let all =
            self.devices.iter().flat_map(|(count, it)| std::iter::repeat_n(it, Self::MOST_EQUAL.min(*count) as _));
        let list = |(at, device): (usize, &Arc<Device>)| {
            let mut device = device.clone();
            if device.attributes.values().any(|value| *value == own_value) {
                let values = Arc::make_mut(&mut device).attributes.values_mut().filter(|value| **value == own_value);
                values.for_each(|value| *value = Attribute::String(format!("(of device {at})").into()));
            }
            ListedDevice { name: format!("device-{at}").into(), reach: reach.clone(), device }
        };
        all.enumerate().map(list).collect()
    }

    /// The slice that the pool's driver publishes for a node. `number` tells the node's pools apart.
    pub fn slice_of(&self, node: &Name, number: usize) -> DeviceSlice {
        let name = Name::from(format!("{node}-{number}"));
        DeviceSlice {
            name: name.clone(),
            driver: self.driver.clone(),
            pool: name,
            generation: 1,
            slices_in_pool: 1,
            node: Some(node.clone()),
            devices: self.listed(&DeviceReach::Node(node.clone())),
            counters: self.counters.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    pub name: Name,
    pub created: Option<Time>,
    /// CEL expressions.
    pub selectors: Vec<Name>,
    /// The class serves plain requests for this resource on the nodes that do not list it.
    pub extended_resource: Option<Name>,
    /// Why claims of this class are not modelled.
    pub unmodelled: Option<Name>,
}

/// What a ResourceClaim, or each claim of a template, asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRequests {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    /// Why the claim is not modelled.
    pub unmodelled: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRequest {
    pub name: Name,
    /// The one of `exactly`, or those of `firstAvailable`.
    pub alternatives: Vec<DeviceAlternative>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceAlternative {
    /// The request's name, or `request/alternative`.
    pub name: Name,
    pub class: Name,
    /// CEL expressions.
    pub selectors: Vec<Name>,
    /// `None` asks for all the devices that match.
    pub count: Option<u32>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: BTreeMap<Name, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceConstraint {
    /// With none, every request.
    pub requests: Vec<Name>,
    pub attribute: Name,
    /// The devices' values must all differ. Otherwise they must all be equal.
    pub distinct: bool,
}

/// A ResourceClaimTemplate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClaimTemplate {
    pub key: ObjectKey,
    pub wanted: Arc<DeviceRequests>,
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub key: ObjectKey,
    pub wanted: Arc<DeviceRequests>,
    pub allocation: Option<Allocation>,
    /// The UIDs of the pods that the claim is reserved for, or that own it.
    pub users: Vec<Name>,
    /// The claim is also reserved for something that is no pod, so no drain releases it.
    pub has_other_users: bool,
    pub deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// Without those held for admin access, which others may still have.
    pub devices: Vec<AllocatedDevice>,
    pub reach: DeviceReach,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedDevice {
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    /// What the claim consumes of a device that it shares. `None` if the claim has the whole device.
    pub share: Option<BTreeMap<Name, Quantity>>,
}

impl DeviceClaim {
    /// The one node on which the claim's users can run for as long as the claim stays allocated.
    pub fn only_node(&self) -> Option<&Name> {
        if let DeviceReach::Node(node) = &self.allocation.as_ref()?.reach { Some(node) } else { None }
    }
}

/// One entry of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeviceClaimRef {
    /// Each pod gets a claim of its own from this template.
    Template(Name),
    /// A claim that outlives the pod, and that other pods may use too.
    Shared(Name),
    /// A plain request that a DeviceClass may serve. Only the planner's copy of a pod has this, in place of the request.
    Extended { resource: Name, count: i64, class: Name },
}
