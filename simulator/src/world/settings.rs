//! How the world behaves.

use std::time::Duration;

use ebbtide_model::config::{Group, Pool};
use ebbtide_model::{Labels, Name, NodeTemplate, PODS, Resources, SystemInfo, Time, keys};
use serde::{Deserialize, Serialize};

use super::market::Market;

/// The kubelet's default.
pub const MAX_PODS: i64 = 110;

#[derive(Clone, Debug)]
pub struct Settings {
    pub start: Time,
    pub seed: u64,
    /// From a pod's binding until it runs.
    pub pod_start: Duration,
    /// From then until it is Ready. A job is Ready as soon as it runs.
    pub pod_ready: Duration,
    /// How long a controller takes to make the successor of a pod that was disrupted.
    pub successor_delay: Duration,
    /// How long a pod takes to stop, if that is less than its grace period. `None` takes the whole period.
    pub pod_stop: Option<Duration>,
    /// The least time between the passes of the loop.
    pub step: Duration,
    /// Whether anything will read the stored state but the loop that wrote it.
    pub keeps_state: bool,
}

impl Default for Settings {
    fn default() -> Self {
        // A Monday at midnight, UTC.
        let start = Time::from_seconds(1_767_571_200);
        Self {
            start,
            seed: 0,
            pod_start: Duration::from_secs(2),
            pod_ready: Duration::ZERO,
            successor_delay: Duration::ZERO,
            pod_stop: None,
            step: Duration::ZERO,
            keeps_state: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ordering {
    /// The provider works towards a size, and replaces a machine that it loses.
    #[default]
    Target,
    /// The provider makes the machines that it is told to, by name.
    Names,
}

/// What a group's machines are really like, whatever the config promises.
#[derive(Clone, Debug)]
pub struct GroupModel {
    pub node: NodeTemplate,
    /// For a group with a catalogue, whose offerings then take the place of `node`, `zones`, `price` and `ordering`.
    pub market: Option<Market>,
    /// The labels of each zone that the group spans. A machine that is bought lands in any of them.
    pub zones: Vec<Labels>,
    /// The versions that the image of a new machine has.
    pub image: SystemInfo,
    /// For an hour.
    pub price: f64,
    /// A period that has begun is paid in full.
    pub billing_period: Duration,
    pub ordering: Ordering,
    /// From its creation until its Node appears.
    pub boot: Duration,
    /// Each boot takes up to this much longer.
    pub boot_jitter: Duration,
    /// How long a new Node is NotReady.
    pub not_ready: Duration,
    /// From its removal until it is gone, and no longer paid for.
    pub shutdown: Duration,
    /// Whether a cloud controller deletes the Node of a machine that is gone.
    pub deletes_nodes: bool,
    /// It is sold out while it has this many machines.
    pub stock: Option<u32>,
    /// The share of its machines that never join.
    pub never_joins: f64,
    /// The mean life of a machine until the provider takes it back. Of a catalogue, only spot machines are taken.
    pub interrupted_after: Option<Duration>,
    /// The warning that the provider gives of that.
    pub notice: Duration,
}

impl Default for GroupModel {
    fn default() -> Self {
        Self {
            node: NodeTemplate::default(),
            market: None,
            zones: Vec::new(),
            image: SystemInfo::default(),
            price: 0.0,
            billing_period: Duration::from_secs(1),
            ordering: Ordering::default(),
            boot: Duration::from_secs(60),
            boot_jitter: Duration::ZERO,
            not_ready: Duration::from_secs(10),
            shutdown: Duration::from_secs(10),
            deletes_nodes: true,
            stock: None,
            never_joins: 0.0,
            interrupted_after: None,
            notice: Duration::from_secs(120),
        }
    }
}

impl GroupModel {
    /// Machines that are just what the config promises.
    pub fn promised(pool: &Pool, group: &Group) -> Self {
        let mut node = group.promised();
        node.labels.overlay(&pool.identity_labels(group));
        if node.allocatable.pods() == 0 {
            node.allocatable.set(PODS, MAX_PODS);
        }
        Self { node, price: group.price.unwrap_or(0.0), ..Self::default() }
    }

    /// The size and the lowest price of each kind of machine that the group can have.
    pub fn kinds(&self) -> Vec<(&Resources, f64)> {
        let Some(market) = &self.market else { return vec![(&self.node.allocatable, self.price)] };
        let entries = market.catalogue.entries().iter();
        entries.filter_map(|entry| Some((&entry.template.allocatable, market.lowest_price(entry)?))).collect()
    }

    pub fn span_zones(&mut self, zones: &[Name]) {
        self.zones = zones.iter().map(|zone| Labels::from_iter([(keys::ZONE, zone.clone())])).collect();
    }

    /// The labels whose value depends on where a machine lands.
    pub fn varying_labels(&self) -> Vec<Name> {
        let labels = self.zones.first().into_iter().flat_map(Labels::iter);
        let varying = labels.filter(|(key, value)| !self.zones.iter().all(|zone| zone.has(key, value)));
        varying.map(|(key, _)| key.clone()).collect()
    }
}
