//! ResourceSlices and DeviceClasses: the devices that there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{Attribute, Counters, DeviceReach, DeviceSlice, Effect, ListedDevice, Name, Quantity, Taint};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::placement::NodeSelector;
use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    metadata: Metadata,
    spec: SliceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: String,
    pool: Pool,
    node_name: String,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    devices: Vec<Device>,
    shared_counters: Vec<CounterSet>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: String,
    generation: i64,
    resource_slice_count: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: String,
    attributes: BTreeMap<String, AttributeValue>,
    capacity: BTreeMap<String, Amount>,
    consumes_counters: Vec<CounterSet>,
    taints: Vec<DeviceTaint>,
    allow_multiple_allocations: bool,
    node_name: String,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    node_allocatable_resource_mappings: Option<IgnoredAny>,
    /// Version v1beta1 has the other fields inside this one.
    basic: Option<IgnoredAny>,
}

/// None is set for an attribute that is a list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AttributeValue {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<String>,
    version: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Amount {
    value: String,
    request_policy: Option<RequestPolicy>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: String,
    valid_values: Vec<String>,
    valid_range: ValidRange,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ValidRange {
    min: String,
    max: String,
    step: String,
}

/// The counters that a pool has, or that a device consumes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct CounterSet {
    #[serde(alias = "counterSet")]
    name: String,
    counters: BTreeMap<String, Amount>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DeviceTaint {
    key: String,
    value: String,
    effect: String,
}

impl Fields for ResourceSlice {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let spec = &self.spec;
        let of_slice = reach(&spec.node_name, spec.node_selector.as_ref(), spec.all_nodes, reducer);
        let counters = counters(&spec.shared_counters, reducer);
        let mut devices: Vec<_> = spec.devices.iter().map(|it| it.reduce(of_slice.as_ref(), reducer)).collect();
        if reducer.parse_warning().is_some() {
            devices.iter_mut().for_each(|listed| Arc::make_mut(&mut listed.device).unmodelled = true);
        }
        Object::DeviceSlice(Arc::new(DeviceSlice {
            name: self.metadata.name.as_str().into(),
            driver: reducer.name(&spec.driver),
            pool: reducer.name(&spec.pool.name),
            generation: spec.pool.generation,
            slices_in_pool: u32::try_from(spec.pool.resource_slice_count).unwrap_or(0),
            node: reducer.optional_name(&spec.node_name),
            devices,
            counters,
        }))
    }
}

fn reach(
    node: &str,
    selector: Option<&NodeSelector>,
    is_everywhere: bool,
    reducer: &mut Reducer,
) -> Option<DeviceReach> {
    (reducer.optional_name(node).map(DeviceReach::Node))
        .or_else(|| Some(DeviceReach::Selected(selector?.reduce(reducer))))
        .or(is_everywhere.then_some(DeviceReach::Everywhere))
}

fn amounts(amounts: &BTreeMap<String, Amount>, reducer: &mut Reducer) -> BTreeMap<Name, Quantity> {
    amounts.iter().map(|(name, it)| (reducer.name(name), reducer.quantity(&it.value).unwrap_or_default())).collect()
}

fn counters(sets: &[CounterSet], reducer: &mut Reducer) -> Counters {
    sets.iter().map(|set| (reducer.name(&set.name), amounts(&set.counters, reducer))).collect()
}

impl Device {
    fn reduce(&self, of_slice: Option<&DeviceReach>, reducer: &mut Reducer) -> ListedDevice {
        let attributes =
            self.attributes.iter().filter_map(|(name, it)| Some((reducer.name(name), it.reduce(reducer)?)));
        let attributes: BTreeMap<_, _> = attributes.collect();
        let policy =
            |(name, it): (&String, &Amount)| Some((reducer.name(name), it.request_policy.as_ref()?.reduce(reducer)));
        let policies = self.capacity.iter().filter_map(policy).collect();
        // The scheduler treats an effect that it does not know like `None`.
        let taint = |it: &DeviceTaint| {
            let effect = it.effect.parse().ok().filter(|effect| *effect != Effect::PreferNoSchedule)?;
            Some(Taint::new(reducer.name(&it.key), reducer.name(&it.value), effect))
        };
        let taints = self.taints.iter().filter_map(taint).collect();
        let device = ebbtide_model::Device {
            unmodelled: attributes.len() < self.attributes.len()
                || self.node_allocatable_resource_mappings.is_some()
                || self.basic.is_some(),
            attributes,
            capacity: amounts(&self.capacity, reducer),
            shareable: self.allow_multiple_allocations,
            policies,
            taints,
            consumes: counters(&self.consumes_counters, reducer),
        };
        let own = reach(&self.node_name, self.node_selector.as_ref(), self.all_nodes, reducer);
        let reach = of_slice.cloned().or(own).unwrap_or_default();
        ListedDevice { name: reducer.name(&self.name), reach, device: Arc::new(device) }
    }
}

impl AttributeValue {
    fn reduce(&self, reducer: &mut Reducer) -> Option<Attribute> {
        (self.int.map(Attribute::Int).or(self.bool.map(Attribute::Bool)))
            .or_else(|| Some(Attribute::String(reducer.name(self.string.as_ref()?))))
            .or_else(|| Some(Attribute::Version { version: reducer.name(self.version.as_ref()?) }))
    }
}

impl RequestPolicy {
    fn reduce(&self, reducer: &mut Reducer) -> ebbtide_model::RequestPolicy {
        let ValidRange { min, max, step } = &self.valid_range;
        let [default, min, max, step] = [&self.default, min, max, step].map(|text| reducer.quantity(text));
        let valid_values = self.valid_values.iter().filter_map(|text| reducer.quantity(text)).collect();
        ebbtide_model::RequestPolicy { default, valid_values, min, max, step }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    metadata: Metadata,
    spec: ClassSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    selectors: Vec<DeviceSelector>,
    extended_resource_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct DeviceSelector {
    cel: Cel,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: String,
}

impl DeviceSelector {
    /// A selector of another kind than CEL becomes an empty expression, which is not modelled.
    pub fn expressions(selectors: &[Self], reducer: &mut Reducer) -> Vec<Name> {
        selectors.iter().map(|selector| reducer.name(&selector.cel.expression)).collect()
    }
}

impl Fields for DeviceClass {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        Object::DeviceClass(ebbtide_model::DeviceClass {
            name: reducer.name(&self.metadata.name),
            created: reducer.time(&self.metadata.creation_timestamp),
            selectors: DeviceSelector::expressions(&self.spec.selectors, reducer),
            extended_resource: reducer.optional_name(&self.spec.extended_resource_name),
            unmodelled: reducer.parse_warning().map(Name::from),
        })
    }
}
