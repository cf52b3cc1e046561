//! A group: one kind of machine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::provider::{Size, Tags};
use super::values;
use crate::{
    Attribute, Device, DevicePool, Labels, Name, NodeTemplate, Quantity, Requirement, Resources, Selector, Taint, keys,
};

/// One kind of machine that a provider can add to a pool, or any kind that meets some `requirements`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// Unique within its pool.
    pub name: Name,
    /// A name from `providers`. It may be left out for `plan`, a dry run, simulation and a pool that observes.
    #[serde(default)]
    pub provider: Option<Name>,
    /// The provider's name for it. The default is the group's name.
    #[serde(default)]
    pub id: Option<Name>,
    /// In place of `id`: tags. Each Auto Scaling group that has them becomes a group like this one, under its own name.
    #[serde(default)]
    pub discover: Option<Tags>,
    /// Buy from the provider's catalogue: any offering whose node labels meet all of these, in kubectl's syntax. Arm
    /// and spot machines are bought only if a requirement names their key, or leaves nothing else.
    #[serde(default, with = "values::optional_requirements", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    pub requirements: Option<Selector>,
    /// The entry whose `discover` found it. No file can say so.
    #[serde(skip)]
    pub found_by: Option<Name>,
    /// Its nodes when no provider is asked. The default is `ebbtide.dev/group=<name>`, and with `discover` any.
    #[serde(default, with = "values::optional_selector")]
    #[schemars(with = "Option<String>")]
    pub selector: Option<Selector>,
    /// The most machines of this group.
    #[serde(default)]
    pub max_nodes: Option<u32>,
    /// What a machine counts as with `limits_in: weight`, if its provider does not say. The default is 1.
    #[serde(default)]
    pub weight: Option<u16>,
    /// For an hour, in any one currency.
    #[serde(default)]
    pub price: Option<f64>,
    /// Its machines are paid for in periods of this length, unless the pool has a `scale_down.billing_period`. The
    /// default is 1h at Hetzner.
    #[serde(default, with = "values::optional_duration")]
    #[schemars(with = "Option<String>")]
    pub billing_period: Option<Duration>,
    /// Its row in `prices.csv`. The default is its `node.kubernetes.io/instance-type` label, or else its name.
    #[serde(default)]
    pub instance_type: Option<Name>,
    /// A group of higher priority is bought first, whatever the price.
    #[serde(default)]
    pub priority: i32,
    /// Its machines count towards the pool's `spot` share.
    #[serde(default)]
    pub spot: bool,
    /// How long each of its nodes may live.
    #[serde(default, with = "values::optional_duration")]
    #[schemars(with = "Option<String>")]
    pub ttl: Option<Duration>,
    /// The VM to make, for providers that make VMs: `small`, `medium`, `large`, or `{cpus, memory, disk}`.
    #[serde(default)]
    pub size: Option<Size>,
    /// A new node. What is left out comes from live nodes or the provider.
    #[serde(default)]
    pub node: GroupNode,
}

impl Group {
    pub fn id(&self) -> &Name {
        self.id.as_ref().unwrap_or(&self.name)
    }

    pub fn selector(&self) -> Selector {
        let by_name = || Requirement::equals(keys::GROUP, self.name.clone());
        let default = || Selector::from_iter(self.discover.is_none().then(by_name));
        self.selector.clone().unwrap_or_else(default)
    }

    /// Whether an offering with these labels meets the `requirements`. The group's own labels count too.
    pub fn allows(&self, labels: &Labels) -> bool {
        let mut rules = self.requirements.iter().flat_map(|selector| &selector.requirements);
        rules.all(|rule| rule.accepts(labels.get(&rule.key).or(self.node.labels.get(&rule.key))))
    }

    /// What the config promises of a new node.
    pub fn promised(&self) -> NodeTemplate {
        let mut allocatable = self.size.map(Size::allocatable).unwrap_or_default();
        for (resource, amount) in self.node.allocatable.iter() {
            allocatable.set(resource, amount);
        }
        NodeTemplate {
            allocatable,
            labels: self.node.labels.clone(),
            taints: self.node.taints.clone().unwrap_or_default(),
            volume_limits: self.node.volume_limits.clone(),
            devices: self.node.devices.iter().map(GroupDevices::pool).collect(),
            storage: self.node.storage.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GroupNode {
    /// Such as `{cpu: 3920m, memory: 14600Mi, pods: 110}`. Live nodes may lower it.
    #[serde(with = "values::quantities")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub allocatable: Resources,
    /// Beside the equality labels of the pool's and the group's selectors.
    #[schemars(with = "BTreeMap<String, String>")]
    pub labels: Labels,
    /// An empty list means that it has none.
    pub taints: Option<Vec<Taint>>,
    /// Keys of taints that something lifts once the node is set up, beside the well-known ones.
    pub startup_taints: Vec<Name>,
    /// How many disks each CSI driver can attach.
    pub volume_limits: BTreeMap<Name, u32>,
    /// The devices that its drivers publish for resource claims. What a live node's driver publishes comes first.
    pub devices: Vec<GroupDevices>,
    /// The room on its own disks for the volumes of each StorageClass, such as `{lvm: 500Gi}`.
    #[serde(with = "values::limits")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub storage: BTreeMap<Name, i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupDevices {
    /// Such as `gpu.nvidia.com`.
    pub driver: Name,
    /// How many such devices a node has.
    pub count: u32,
    /// What selectors read, such as `{productName: NVIDIA H100, cudaComputeCapability: {version: 9.0.0}}`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Attribute>")]
    pub attributes: BTreeMap<Name, Attribute>,
    /// Of each device, such as `{memory: 80Gi}`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub capacity: BTreeMap<Name, Quantity>,
    /// Claims share a device until its capacity runs out, as with `allowMultipleAllocations`.
    #[serde(default)]
    pub shareable: bool,
}

impl GroupDevices {
    pub fn pool(&self) -> DevicePool {
        let Self { driver, count, attributes, capacity, shareable } = self.clone();
        let device = Arc::new(Device { attributes, capacity, shareable, ..Device::default() });
        DevicePool { driver, devices: vec![(count, device)], ..DevicePool::default() }
    }
}
