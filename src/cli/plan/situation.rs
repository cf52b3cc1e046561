//! Gathers what a plan depends on, from a live cluster or a saved one.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::output::tell;
use crate::cli::{ClusterArgs, WrongCall};
use crate::cluster::kubernetes::{self, Kubernetes};
use crate::config::Config;
use crate::lifecycle::{self, Clock, Inputs, Setup};
use crate::model::{Brake, Time};
use crate::planner::{self, Input, Memory, Plan, Purpose};
use crate::provider;
use crate::recording::{self, Frame};
use crate::snapshot::dump::{self, text};
use crate::snapshot::wire::Reducer;
use crate::snapshot::{ClusterState, Snapshot};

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
    /// Plan as of this time, such as 2026-06-01T12:00:00Z [default: the present, or the end of a recording]
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,
}

pub struct Situation {
    pub config: Config,
    pub snapshot: Snapshot,
    pub memory: Memory,
    pub brakes: Vec<Brake>,
    pub now: Time,
    /// A recording has those of the pass that it recorded, so that the same plan comes out.
    purpose: Purpose,
    seed: u64,
}

impl Situation {
    pub fn input(&self) -> Input<'_> {
        let Self { config, snapshot, memory, brakes, now, purpose, seed } = self;
        Input { config, snapshot, memory, brakes, purpose: *purpose, now: *now, seed: *seed }
    }

    pub fn plan(&self) -> Plan {
        planner::plan(self.input()).plan
    }
}

impl SituationArgs {
    pub async fn load(&self) -> anyhow::Result<Situation> {
        let given = self.config.as_deref().map(Config::load).transpose()?;
        let given = match given {
            Some(config) if self.source.from.is_empty() => return self.live(config).await,
            other => other,
        };
        let reducer = given.as_ref().map(|config| Reducer::new(&config.pods.safe_to_evict_keys)).unwrap_or_default();
        let frame = self.source.read(reducer, self.now).await?;
        let config = given.or(frame.config.map(Arc::unwrap_or_clone)).unwrap_or_else(|| {
            tell("note", "pools and groups were inferred from node labels; `ebbtide init` prints them as a config");
            Config::infer(&frame.snapshot.cluster)
        });
        Ok(Situation {
            config,
            snapshot: frame.snapshot,
            memory: Arc::unwrap_or_clone(frame.memory),
            brakes: frame.brakes,
            now: self.now.unwrap_or(frame.at),
            purpose: frame.purpose,
            seed: frame.seed,
        })
    }

    /// What the daemon would see: the cluster, its own stored state and the providers' machines. Nothing is written.
    async fn live(&self, config: Config) -> anyhow::Result<Situation> {
        let client = self.source.cluster.connect().await?;
        // The chart sets the daemon's namespace by a variable, which this process lacks.
        let found = kubernetes::find_state(&client, None).await;
        let namespace = found.map_or_else(|_| config.state_namespace.clone(), |installation| installation.namespace);
        let cluster = Kubernetes::watching(client.clone(), namespace, &config.pods.safe_to_evict_keys);
        cluster.first_load().await?;
        let now = self.now.unwrap_or_else(|| jiff::Timestamp::now().into());
        let setup = Setup { providers: provider::build_all(&config, &client), config: Arc::new(config.clone()) };
        let preview = lifecycle::preview(Arc::new(setup), Arc::new(cluster), Arc::new(StoppedClock(now)));
        let inputs = tokio::time::timeout(PREVIEW_DEADLINE, preview).await;
        let Inputs { snapshot, memory, brakes } =
            inputs.context("the cluster or a provider did not answer; `ebbtide check` tells which")?;
        Ok(Situation { config, snapshot, memory, brakes, now, purpose: Purpose::Preview, seed: 0 })
    }
}

const PREVIEW_DEADLINE: Duration = Duration::from_secs(180);

struct StoppedClock(Time);

impl Clock for StoppedClock {
    fn now(&self) -> Time {
        self.0
    }
}

impl SourceArgs {
    /// No provider is asked. `moment` picks the frame of a recording.
    pub async fn read(&self, reducer: Reducer, moment: Option<Time>) -> anyhow::Result<Frame> {
        let dump = match self.from.as_slice() {
            [] => return Ok(present(kubernetes::load(&self.cluster.connect().await?, reducer).await?)),
            [path] if path == Path::new("-") => {
                let mut start = Vec::new();
                io::stdin().take(SNIFFED_BYTES).read_to_end(&mut start).context("standard input")?;
                let whole = start.as_slice().chain(io::stdin());
                if begins_recording(&start) {
                    return recording::moment_of(whole, moment);
                }
                dump::read_stream("standard input", whole, reducer)?
            }
            [path] if recording::is_recording(path) => return recording::moment(path, moment),
            paths => {
                if let Some(path) = paths.iter().find(|path| recording::is_recording(path)) {
                    let cause = format!("{} is a recording, which holds a whole cluster", path.display());
                    return Err(WrongCall(format!("{cause}; give --from no other path")).into());
                }
                dump::read_paths(paths, reducer)?
            }
        };
        for warning in &dump.warnings {
            tell("warning", warning);
        }
        Ok(present(dump.state))
    }
}

/// Enough for the first block of a zstd stream.
const SNIFFED_BYTES: u64 = 256 << 10;

fn begins_recording(start: &[u8]) -> bool {
    let is_marked = |text: &mut dyn Read| {
        let mut first = [0; 32];
        text.read_exact(&mut first).is_ok() && recording::is_recording_text(&first)
    };
    zstd::Decoder::new(start).is_ok_and(|mut text| is_marked(&mut text))
        || text::decoded(start).is_ok_and(|mut text| is_marked(&mut text))
}

fn present(cluster: ClusterState) -> Frame {
    Frame::unplanned(jiff::Timestamp::now().into(), Snapshot { cluster: Arc::new(cluster), ..Snapshot::default() })
}
