//! A command's connection to the cluster, with the config if one was given.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_adapters::kubernetes::{self, FindError, Kubernetes, Source, find_state};
use ebbtide_adapters::providers;
use ebbtide_controller::manual::Supply;
use ebbtide_controller::recording::Frame;
use ebbtide_controller::{Clock, Inputs, Setup};
use ebbtide_formats::wire::{Kind, Reducer};
use ebbtide_model::cluster::Cluster;
use ebbtide_model::config::{Config, Mode};
use ebbtide_model::provider::GroupSpec;
use ebbtide_model::snapshot::{Object, Snapshot};
use ebbtide_model::{GroupKey, Name, Node, Selector, Time, UsageError};
use kube::Client;

use super::{Situation, SystemClock, now};

const PREVIEW_DEADLINE: Duration = Duration::from_secs(180);

pub struct Session {
    pub client: Client,
    pub config: Option<Config>,
    /// The namespace of the stored state, if the caller gave one.
    pub state_namespace: Option<Name>,
}

/// The nodes that an operation is for.
pub enum Targets {
    Named(Vec<Name>),
    Matching(Selector),
}

/// A watch cache of the cluster, with the config and its providers.
pub(super) struct Live {
    pub cluster: Arc<Kubernetes>,
    pub setup: Arc<Setup>,
}

impl Session {
    /// Reads the planner's inputs, and writes nothing. With a config, they are what the daemon would see, including the
    /// stored state and the machines.
    pub async fn situation(&self, at: Time) -> anyhow::Result<Situation> {
        let Some(config) = &self.config else {
            let cluster = Arc::new(kubernetes::load(&self.client, Reducer::default()).await?);
            return Ok(Situation::new(None, Frame::unplanned(at, Snapshot { cluster, ..Snapshot::default() })));
        };
        let namespace = self.find_state_namespace().await.unwrap_or_else(|_| config.state_namespace.clone());
        self.watch(config, namespace).await?.situation(at).await
    }

    pub(super) fn config_for(&self, operation: &str) -> Result<&Config, UsageError> {
        let missing = || UsageError(format!("{operation} needs the providers of the config; pass --config FILE"));
        self.config.as_ref().ok_or_else(missing)
    }

    pub(super) fn config_or_default(&self) -> Config {
        self.config.clone().unwrap_or_default()
    }

    /// Connects for a command that changes machines. Fails if the state namespace cannot be determined, since the
    /// records must be stored where the daemon reads them.
    pub(super) async fn live(&self, config: &Config) -> anyhow::Result<Live> {
        self.watch(config, self.find_state_namespace().await?).await
    }

    async fn watch(&self, config: &Config, namespace: Name) -> anyhow::Result<Live> {
        let cluster = Kubernetes::watching(self.client.clone(), namespace, &config.pods.safe_to_evict_keys);
        cluster.first_load().await?;
        let mut config = providers::Discovery::new(&self.client).expand(config).await;
        config.keep_notices_for(|_| false);
        let setup = Setup { providers: providers::build_all(&config, &self.client), config: Arc::new(config) };
        Ok(Live { cluster: Arc::new(cluster), setup: Arc::new(setup) })
    }

    /// Searches the cluster for the stored state. The config may name the wrong namespace, because the Helm chart gives
    /// the daemon its own in an environment variable that this process lacks.
    pub(super) async fn find_state_namespace(&self) -> Result<Name, FindError> {
        if let Some(namespace) = &self.state_namespace {
            return Ok(namespace.clone());
        }
        let configured = self.config_or_default().state_namespace;
        match find_state(&self.client, None).await {
            Ok(found) => Ok(found.namespace),
            Err(FindError::None) => Ok(configured),
            Err(several @ FindError::Several(_)) => Err(several),
            // The daemon's own service account may list ConfigMaps only in its namespace.
            Err(error) => find_state(&self.client, Some(&configured)).await.map(|_| configured).map_err(|_| error),
        }
    }

    /// A client with no watch cache, for operations that touch only nodes and pods.
    pub(super) fn direct(&self) -> Kubernetes {
        let config = self.config_or_default();
        Kubernetes::direct(self.client.clone(), config.state_namespace).reading(&config.pods.safe_to_evict_keys)
    }

    /// Resolves the targets. Fails unless every named node exists, so that a typo changes nothing.
    pub(super) async fn nodes(&self, targets: &Targets) -> anyhow::Result<Vec<Node>> {
        let mut nodes: Vec<Node> = Vec::new();
        match targets {
            Targets::Named(names) => {
                for name in names {
                    let node = self.direct().read_node(name).await?;
                    let node =
                        node.with_context(|| format!("there is no node {name:?}; `ebbtide nodes list` names them"))?;
                    if !nodes.contains(&node) {
                        nodes.push(node);
                    }
                }
            }
            // An unset shell variable must not drain the cluster.
            Targets::Matching(selector) if selector.is_empty() => {
                bail!(UsageError("an empty selector matches every node; name the nodes, or give it a label".into()));
            }
            Targets::Matching(selector) => {
                nodes = self.all_nodes().await?;
                nodes.retain(|node| selector.matches(&node.labels));
                anyhow::ensure!(!nodes.is_empty(), "no node matches {selector}");
            }
        }
        Ok(nodes)
    }

    pub(super) async fn all_nodes(&self) -> anyhow::Result<Vec<Node>> {
        let mut reducer = Reducer::default();
        let mut nodes = Vec::new();
        for json in self.node_texts().await? {
            if let Object::Node(node) = reducer.reduce_json(Kind::Node, "", &json).context("cannot read a node")?.object
            {
                nodes.push(Arc::unwrap_or_clone(node));
            }
        }
        Ok(nodes)
    }

    pub(super) async fn node_texts(&self) -> anyhow::Result<Vec<String>> {
        let mut texts = Vec::new();
        Source::new(&self.client, "/api/v1/nodes").list(&mut |json| texts.push(json.to_owned())).await?;
        Ok(texts)
    }
}

impl Live {
    pub async fn situation(&self, at: Time) -> anyhow::Result<Situation> {
        let preview = ebbtide_controller::preview(self.setup.clone(), self.cluster.clone(), Arc::new(StoppedClock(at)));
        let inputs = tokio::time::timeout(PREVIEW_DEADLINE, preview).await;
        let Inputs { snapshot, memory, brakes } =
            inputs.context("the cluster or a provider did not answer; `ebbtide check` tells which")?;
        let frame = Frame { memory: Arc::new(memory), brakes, ..Frame::unplanned(at, snapshot) };
        Ok(Situation::new(Some(Config::clone(&self.setup.config)), frame))
    }

    pub async fn present(&self) -> anyhow::Result<Situation> {
        self.situation(now()).await
    }

    pub fn supply(&self, key: &GroupKey) -> anyhow::Result<Supply<'_>> {
        let found = self.setup.config.groups().find(|(own, ..)| own == key);
        let (_, pool, group) = found.with_context(|| format!("the config has no group {key}"))?;
        if pool.mode == Mode::Observe {
            bail!("the pool {} has mode: observe, so nothing adds or removes its machines; change its mode", pool.name);
        }
        let provider = group.provider.as_ref().and_then(|name| self.setup.providers.get(name));
        let provider =
            provider.with_context(|| format!("the group {key} has no provider; give it one in the config"))?;
        let (config, cluster, spec) = (&*self.setup.config, &*self.cluster, GroupSpec::new(pool, group));
        Ok(Supply { config, pool, spec, provider: &**provider, cluster, clock: &SystemClock })
    }
}

struct StoppedClock(Time);

impl Clock for StoppedClock {
    fn now(&self) -> Time {
        self.0
    }
}
