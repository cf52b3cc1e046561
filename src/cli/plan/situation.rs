//! Gathers what a plan depends on, from a live cluster or a saved one.

use std::path::PathBuf;
use std::sync::Arc;

use super::output::tell;
use crate::cli::ClusterArgs;
use crate::cluster::kubernetes;
use crate::config::Config;
use crate::model::{Brake, Time};
use crate::planner::{self, Input, Memory, Plan, Purpose};
use crate::snapshot::wire::Reducer;
use crate::snapshot::{ClusterState, Snapshot, dump};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Read a saved cluster instead of a live one: files, folders or archives, or - for standard input
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct SituationArgs {
    /// The config file [default: pools and groups inferred from the nodes' labels]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    /// Plan as of this time, such as 2026-06-01T12:00:00Z [default: the present]
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,
}

pub struct Situation {
    pub config: Config,
    pub snapshot: Snapshot,
    pub memory: Memory,
    pub brakes: Vec<Brake>,
    pub now: Time,
}

impl Situation {
    pub fn input(&self) -> Input<'_> {
        let Self { config, snapshot, memory, brakes, now } = self;
        Input { config, snapshot, memory, brakes, purpose: Purpose::Preview, now: *now, seed: 0 }
    }

    pub fn plan(&self) -> Plan {
        planner::plan(self.input()).plan
    }
}

impl SituationArgs {
    pub async fn load(&self) -> anyhow::Result<Situation> {
        let config = self.config.as_deref().map(Config::load).transpose()?;
        let reducer = config.as_ref().map(|config| Reducer::new(&config.pods.safe_to_evict_keys)).unwrap_or_default();
        let cluster = self.source.read(reducer).await?;
        let config = config.unwrap_or_else(|| {
            tell("note", "pools and groups were inferred from node labels; `ebbtide init` prints them as a config");
            Config::infer(&cluster)
        });
        Ok(Situation {
            config,
            snapshot: Snapshot { cluster: Arc::new(cluster), ..Snapshot::default() },
            memory: Memory::default(),
            brakes: Vec::new(),
            now: self.now.unwrap_or_else(|| jiff::Timestamp::now().into()),
        })
    }
}

impl SourceArgs {
    /// The cluster's objects alone. No provider is asked.
    pub async fn read(&self, reducer: Reducer) -> anyhow::Result<ClusterState> {
        if self.from.is_empty() {
            return Ok(kubernetes::load(&self.cluster.connect().await?, reducer).await?);
        }
        let dump = dump::read_paths(&self.from, reducer)?;
        for warning in &dump.warnings {
            tell("warning", warning);
        }
        Ok(dump.state)
    }
}
