//! A pool and its policy.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Brakes, CountOrPercent, DisruptionBudget, Drain, Group, LimitUnit, Migration, Repair, ScaleDown, Usage, Window,
    values,
};
use crate::{GroupKey, Labels, Name, PodSpec, Requirement, Resources, Selector, keys};

/// The nodes that match one label selector, with one policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// How plans, metrics and commands refer to it.
    pub name: Name,
    /// Its nodes, in kubectl's syntax. The default is `clusterman.com/pool=<name>`.
    #[serde(default, with = "values::optional_selector")]
    #[schemars(with = "Option<String>")]
    pub selector: Option<Selector>,
    /// `active` adds and removes nodes, `grow-only` only adds, and `observe` plans and reports but changes nothing.
    #[serde(default)]
    pub mode: Mode,
    /// Which pending pods it buys for. The default is any that fit.
    #[serde(default)]
    pub pods: PodFilter,
    /// A pool of higher priority is offered pending pods first. Among equals, the earlier pool is.
    #[serde(default)]
    pub priority: i32,
    /// The fewest nodes, permanent ones included.
    #[serde(default)]
    pub min_nodes: u32,
    /// The most nodes and machines, booting or leaving ones included.
    pub max_nodes: u32,
    /// The most of any allocatable resource, such as `{cpu: 1000}`, on the nodes and machines that `max_nodes` counts.
    #[serde(default, with = "values::limits")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub max_resources: BTreeMap<Name, i64>,
    /// The most machines starting at once. The default is no limit.
    #[serde(default)]
    pub max_add: Option<u32>,
    /// The most nodes leaving at once: a count, or a percentage of the pool that is rounded up.
    #[serde(default = "default_max_remove")]
    pub max_remove: CountOrPercent,
    /// Lower limits than `max_remove`, for some reasons or at some times. The strictest that applies holds.
    #[serde(default)]
    pub disruption_budgets: Vec<DisruptionBudget>,
    /// What `min_nodes`, `max_nodes`, `max_add`, `max_remove` and the timetable count.
    #[serde(default)]
    pub limits_in: LimitUnit,
    /// Keep the most used resource at this share of capacity.
    #[serde(default)]
    pub setpoint: Option<f64>,
    /// With a setpoint, ignore a relative change smaller than this.
    #[serde(default = "default_margin")]
    pub margin: f64,
    #[serde(default)]
    pub usage: Usage,
    /// Spare room to keep, stated as pods that must always fit.
    #[serde(default)]
    pub headroom: Vec<Headroom>,
    /// Answer ProvisioningRequests, as Kueue makes them. Whoever may create one can then spend money with no pod.
    #[serde(default)]
    pub provisioning_requests: bool,
    /// Keep the spare room that CapacityBuffers ask for. Whoever may create one can then spend money with no pod.
    #[serde(default)]
    pub capacity_buffers: bool,
    /// Times at which `min_nodes` is higher.
    #[serde(default)]
    pub timetable: Vec<TimetableEntry>,
    /// How much of the pool may be of groups marked `spot`.
    #[serde(default)]
    pub spot: Spot,
    /// How long a machine may take to become a usable node.
    #[serde(default = "default_startup_timeout", with = "values::duration")]
    #[schemars(with = "String")]
    pub startup_timeout: Duration,
    /// When machines are bought.
    #[serde(default)]
    pub scale_up: ScaleUp,
    /// When nodes are removed, and which may be.
    #[serde(default)]
    pub scale_down: ScaleDown,
    /// How a node is emptied.
    #[serde(default)]
    pub drain: Drain,
    /// When to hold back.
    #[serde(default)]
    pub brakes: Brakes,
    /// Replace each burst node once it is this old, at the pace that `migration` sets.
    #[serde(default, with = "values::optional_duration")]
    #[schemars(with = "Option<String>")]
    pub max_uptime: Option<Duration>,
    #[serde(default)]
    pub migration: Migration,
    /// Which Ready nodes count as sick. They are replaced at the pace that `migration` sets.
    #[serde(default)]
    pub repair: Repair,
    /// The kinds of machine that can be added to it.
    #[serde(default)]
    pub groups: Vec<Group>,
}

fn default_max_remove() -> CountOrPercent {
    CountOrPercent::Count(10)
}

fn default_margin() -> f64 {
    0.05
}

fn default_startup_timeout() -> Duration {
    Duration::from_mins(15)
}

impl Pool {
    /// A pool with no groups, and every other key at its default.
    pub fn new(name: impl Into<Name>, max_nodes: u32) -> Self {
        Self {
            name: name.into(),
            selector: None,
            mode: Mode::default(),
            pods: PodFilter::default(),
            priority: 0,
            max_resources: BTreeMap::new(),
            disruption_budgets: Vec::new(),
            min_nodes: 0,
            max_nodes,
            max_add: None,
            max_remove: default_max_remove(),
            limits_in: LimitUnit::default(),
            setpoint: None,
            margin: default_margin(),
            usage: Usage::default(),
            headroom: Vec::new(),
            provisioning_requests: false,
            capacity_buffers: false,
            timetable: Vec::new(),
            spot: Spot::default(),
            startup_timeout: default_startup_timeout(),
            scale_up: ScaleUp::default(),
            scale_down: ScaleDown::default(),
            drain: Drain::default(),
            brakes: Brakes::default(),
            max_uptime: None,
            migration: Migration::default(),
            repair: Repair::default(),
            groups: Vec::new(),
        }
    }

    pub fn selector(&self) -> Selector {
        let default = || Selector::from_iter([Requirement::equals(keys::POOL, self.name.clone())]);
        self.selector.clone().unwrap_or_else(default)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn key_of(&self, group: &Group) -> GroupKey {
        GroupKey { pool: self.name.clone(), group: group.name.clone() }
    }

    /// The labels that make a node one of this pool and that group.
    pub fn identity_labels(&self, group: &Group) -> Labels {
        let mut labels = self.selector().equalities();
        labels.overlay(&group.selector().equalities());
        labels
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// Adds and removes nodes.
    #[default]
    Active,
    /// Adds nodes and removes none.
    GrowOnly,
    /// Plans and reports, and changes nothing.
    Observe,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PodFilter {
    /// The pods' labels, in kubectl's syntax.
    #[serde(with = "values::optional_selector")]
    #[schemars(with = "Option<String>")]
    pub selector: Option<Selector>,
    /// The pods' namespaces. With none, any.
    pub namespaces: Vec<Name>,
}

impl PodFilter {
    pub fn admits(&self, pod: &PodSpec) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
            && self.admits_namespace(&pod.namespace)
    }

    pub fn admits_namespace(&self, namespace: &Name) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Headroom {
    /// How many such pods must fit.
    pub count: u32,
    /// The requests of each, such as `{cpu: 2, memory: 4Gi}`.
    #[serde(with = "values::quantities")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub requests: Resources,
    /// Labels that their nodes must have.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub node_selector: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimetableEntry {
    pub window: Window,
    /// The fewest nodes while the window is open.
    pub min_nodes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spot {
    /// The largest share of the pool's nodes above the floor that may be spot nodes.
    pub max_share: f64,
    /// How many nodes must be on demand before any is a spot node.
    pub on_demand_floor: u32,
}

impl Default for Spot {
    fn default() -> Self {
        Self { max_share: 1.0, on_demand_floor: 0 }
    }
}

impl Spot {
    /// How many of a pool of this many nodes may be spot nodes.
    pub fn allowed(&self, nodes: u32) -> u32 {
        (f64::from(nodes.saturating_sub(self.on_demand_floor)) * self.max_share + 1e-9) as u32
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScaleUp {
    /// How long a pod must have waited.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub after: Duration,
    /// While pods keep arriving, a machine that is not yet full is ordered only once none has come for this long.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub quiet: Duration,
    /// Hold a new node back until it is Ready, and nominate the pods that it was bought for.
    pub steer: bool,
}

impl Default for ScaleUp {
    fn default() -> Self {
        Self { after: Duration::ZERO, quiet: Duration::from_millis(500), steer: true }
    }
}
