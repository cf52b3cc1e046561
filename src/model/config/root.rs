//! The top level of the config.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::provider::ProviderConfig;
use super::{Commitment, Group, Pool, Provision, values};
use crate::{GroupKey, Name, PodSpec, Resources, Unmodelled, keys};

/// ebbtide's config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The version of this format.
    pub version: u32,
    /// This cluster's name. A NodeMigration with another `spec.cluster` is skipped. With none, any name will do.
    pub cluster: Option<Name>,
    /// The namespace of the Lease and of the ConfigMaps that hold each pool's state.
    pub state_namespace: Name,
    /// The longest gap between passes. A pending pod wakes the loop at once.
    #[serde(with = "values::duration")]
    #[schemars(with = "String")]
    pub interval: Duration,
    /// Where `/metrics`, `/healthz` and `/readyz` are served. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The key of the taint that begins a drain.
    pub drain_taint: Name,
    /// What creates and destroys machines, by a name that groups refer to.
    pub providers: BTreeMap<Name, ProviderConfig>,
    /// How pods are read, in every pool.
    pub pods: PodRules,
    /// Prices for the groups that state none.
    pub prices: Prices,
    /// Capacity that is paid for already. It is filled first, and never given up for a saving.
    pub commitments: Vec<Commitment>,
    /// Limits over all pools.
    pub limits: Limits,
    /// Limits on `ebbtide nodes provision` and `extend`, and on the MCP tool `provision_workers`.
    pub provision: Provision,
    /// A node that matches two pools belongs to the first.
    pub pools: Vec<Pool>,
    /// What was chosen in reading the files that the config names, for the user to see. No file can say so.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: 1,
            cluster: None,
            state_namespace: "kube-system".into(),
            interval: Duration::from_secs(10),
            listen: SocketAddr::from(([0, 0, 0, 0], 8080)),
            drain_taint: keys::TERMINATING.into(),
            providers: BTreeMap::new(),
            pods: PodRules::default(),
            prices: Prices::default(),
            commitments: Vec::new(),
            limits: Limits::default(),
            provision: Provision::default(),
            pools: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl Config {
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// The keys of the taints that we set.
    pub fn own_taints(&self) -> Vec<&str> {
        keys::STEERING_TAINTS.into_iter().chain([self.drain_taint.as_str()]).collect()
    }

    /// Takes the queue from each provider that no such pool uses. To read a notice hides it from whoever acts on it.
    pub fn keep_notices_for(&mut self, acts_on_them: impl Fn(&Pool) -> bool) {
        for (name, settings) in &mut self.providers {
            let mut groups = self.pools.iter().filter(|pool| acts_on_them(pool)).flat_map(|pool| &pool.groups);
            match settings {
                _ if groups.any(|group| group.provider.as_ref() == Some(name)) => {}
                ProviderConfig::AwsAsg(aws) => aws.queue_url = None,
                ProviderConfig::Ec2(ec2) => ec2.queue_url = None,
                _ => {}
            }
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = (GroupKey, &Pool, &Group)> {
        self.pools.iter().flat_map(|pool| pool.groups.iter().map(move |group| (pool.key_of(group), pool, group)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PodRules {
    /// A pod with a priority below this is a filler: it causes no purchase and needs no new home.
    pub filler_priority_below: i32,
    /// The `cpu` and `memory` that a container with no request counts as, for its score and for finding it a new home.
    #[serde(with = "values::quantities")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub default_request: Resources,
    /// The annotations that say whether a pod is safe to evict.
    pub safe_to_evict_keys: Vec<Name>,
    /// Every image runs on every CPU architecture of the cluster, so a pod may be moved from one to another.
    pub any_architecture: bool,
    /// The other schedulers that fit pods as the default one does, such as `volcano`. The pods of any further
    /// scheduler cause no purchase, and keep their nodes.
    pub schedulers: Vec<Name>,
}

impl Default for PodRules {
    fn default() -> Self {
        Self {
            filler_priority_below: -10,
            default_request: Resources::new(100, 200_000_000, 0),
            safe_to_evict_keys: keys::SAFE_TO_EVICT.map(Name::from).into(),
            any_architecture: false,
            schedulers: Vec::new(),
        }
    }
}

impl PodRules {
    /// The pod's safe-to-evict annotations.
    pub fn safe_to_evict<'s>(&'s self, pod: &'s PodSpec) -> impl Iterator<Item = (&'s Name, &'s Name)> {
        self.safe_to_evict_keys.iter().filter_map(|key| Some((key, pod.annotations.get(key)?)))
    }

    pub fn is_safe_to_evict(&self, pod: &PodSpec) -> bool {
        self.safe_to_evict(pod).any(|(_, value)| keys::is_one_of(value, &keys::TRUE))
    }

    /// Why the pod's own spec is not modelled.
    pub fn unmodelled<'s>(&self, pod: &'s PodSpec) -> Option<&'s Unmodelled> {
        pod.unmodelled
            .as_ref()
            .filter(|it| !matches!(it, Unmodelled::Scheduler(name) if self.schedulers.contains(name)))
    }

    pub fn is_filler(&self, pod: &PodSpec) -> bool {
        pod.priority < self.filler_priority_below
    }

    /// A pod's requests, with the default for each container that has none.
    pub fn assumed_requests(&self, pod: &PodSpec) -> Resources {
        let cpu = self.default_request.cpu().saturating_mul(pod.unrequested.cpu.into());
        let memory = self.default_request.memory().saturating_mul(pod.unrequested.memory.into());
        let mut requests = pod.requests.clone();
        requests += &Resources::new(cpu, memory, 0);
        requests
    }

    pub fn score(&self, pod: &PodSpec) -> f64 {
        self.assumed_requests(pod).score()
    }
}

/// A group's own `price` comes first, then the file, then the rates. All are for an hour, in any one currency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    /// For each allocatable core.
    pub per_core: Option<f64>,
    /// For each allocatable GiB of memory.
    pub per_gib: Option<f64>,
    /// For each GPU.
    pub per_gpu: Option<f64>,
    /// A CSV file with a column of instance types and one of prices. A relative path starts at the config's folder.
    pub csv: Option<PathBuf>,
}

impl Prices {
    /// For machines with no price: about the on-demand rates of the large clouds, in US dollars.
    pub const ASSUMED: Self = Self { per_core: Some(0.033), per_gib: Some(0.004), per_gpu: Some(0.9), csv: None };

    pub fn has_rates(&self) -> bool {
        self.per_core.or(self.per_gib).or(self.per_gpu).is_some()
    }

    /// The price of a node by the rates, if there are any.
    pub fn by_rates(&self, allocatable: &Resources) -> Option<f64> {
        let gpus: f64 = allocatable.iter().filter(|(name, _)| name.ends_with("/gpu")).map(|(_, n)| n as f64).sum();
        self.has_rates().then(|| {
            self.per_core.unwrap_or(0.0) * allocatable.cpu() as f64 / 1000.0
                + self.per_gib.unwrap_or(0.0) * allocatable.memory() as f64 / f64::from(1 << 30)
                + self.per_gpu.unwrap_or(0.0) * gpus
        })
    }
}

/// Each counts every node and machine of every pool, from its order until it is confirmed gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The most nodes.
    pub max_nodes: Option<u32>,
    /// The most of any allocatable resource, such as `{cpu: 2000, nvidia.com/gpu: 16}`.
    #[serde(with = "values::limits")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub max_resources: BTreeMap<Name, i64>,
    /// The highest price an hour.
    pub max_price: Option<f64>,
    /// The most evicted pods that may be on their way out at once.
    pub max_evictions: Option<u32>,
}
