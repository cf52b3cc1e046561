//! Gathers what a plan depends on, from a live cluster or a saved one.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use anyhow::Context;
use ebbtide_adapters::kubernetes;
use ebbtide_controller::recording::{self, Frame};
use ebbtide_formats::config::load_config;
use ebbtide_formats::dump::Partial;
use ebbtide_formats::wire::Reducer;
use ebbtide_formats::{dump, text};
use ebbtide_model::config::Config;
use ebbtide_model::snapshot::{ClusterState, Snapshot};
use ebbtide_model::{Time, UsageError};

use super::output::tell;
use crate::cli::ClusterArgs;
use crate::commands::details::Descriptions;
use crate::commands::{self, Session, Situation};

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
    /// The config file or folder [default: pools and groups inferred from the nodes' labels]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    /// As of this time, such as 2026-06-01T12:00:00Z [default: the present, or the end of a recording]
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,
}

impl SituationArgs {
    pub async fn load(&self) -> anyhow::Result<Situation> {
        let situation = self.read(None).await?;
        situation.config.notes.iter().for_each(|note| tell("note", note));
        if situation.is_inferred {
            tell("note", "pools and groups were inferred from node labels; `ebbtide init` prints them as a config");
        } else if let Some(pool) = situation.pool_without_nodes() {
            tell("note", &format!("no node matches {}, the selector of the pool {}", pool.selector(), pool.name));
        }
        Ok(situation)
    }

    pub fn config(&self) -> anyhow::Result<Option<Config>> {
        Ok(self.config.as_deref().map(load_config).transpose()?)
    }

    /// `None` unless it is the live cluster as it is now.
    pub fn live(&self) -> Option<&ClusterArgs> {
        (self.source.from.is_empty() && self.now.is_none()).then_some(&self.source.cluster)
    }

    /// With the parts of each node that plans do not depend on.
    pub async fn load_described(&self) -> anyhow::Result<(Situation, Descriptions)> {
        let (copies, copied) = mpsc::channel();
        let situation = self.read(Some(copies)).await?;
        situation.partial.iter().for_each(|partial| tell("warning", &partial.to_string()));
        let descriptions = match self.source.from.is_empty() {
            true => Descriptions::read(&self.session(None).await?).await?,
            false => Descriptions::parse(copied.try_iter()),
        };
        Ok((situation, descriptions))
    }

    async fn read(&self, node_copies: Option<Sender<String>>) -> anyhow::Result<Situation> {
        let given = self.config()?;
        if self.source.from.is_empty() {
            return self.session(given).await?.situation(self.now.unwrap_or_else(commands::now)).await;
        }
        let mut reducer =
            given.as_ref().map(|config| Reducer::new(&config.pods.safe_to_evict_keys)).unwrap_or_default();
        if let Some(copies) = node_copies {
            reducer = reducer.copying_nodes(copies);
        }
        let (frame, partial) = self.source.read_qualified(reducer, self.now).await?;
        let mut situation = Situation::new(given, Frame { at: self.now.unwrap_or(frame.at), ..frame });
        situation.partial = partial;
        Ok(situation)
    }

    async fn session(&self, config: Option<Config>) -> anyhow::Result<Session> {
        Ok(Session { client: self.source.cluster.connect().await?, config, state_namespace: None })
    }
}

impl SourceArgs {
    /// No provider is asked. `moment` picks the frame of a recording.
    pub async fn read(&self, reducer: Reducer, moment: Option<Time>) -> anyhow::Result<Frame> {
        let (frame, partial) = self.read_qualified(reducer, moment).await?;
        partial.iter().for_each(|partial| tell("warning", &partial.to_string()));
        Ok(frame)
    }

    async fn read_qualified(&self, reducer: Reducer, moment: Option<Time>) -> anyhow::Result<(Frame, Option<Partial>)> {
        let dump = match self.from.as_slice() {
            [] => return Ok((present(kubernetes::load(&self.cluster.connect().await?, reducer).await?), None)),
            [path] if path == Path::new("-") => {
                let mut start = Vec::new();
                io::stdin().take(SNIFFED_BYTES).read_to_end(&mut start).context("standard input")?;
                let whole = start.as_slice().chain(io::stdin());
                if begins_recording(&start) {
                    return Ok((recording::moment_of(whole, moment)?, None));
                }
                dump::read_stream("standard input", whole, reducer)?
            }
            [path] if recording::is_recording(path) => return Ok((recording::moment(path, moment)?, None)),
            paths => {
                if let Some(path) = paths.iter().find(|path| recording::is_recording(path)) {
                    let cause = format!("{} is a recording, which holds a whole cluster", path.display());
                    return Err(UsageError(format!("{cause}; give --from no other path")).into());
                }
                dump::read_paths(paths, reducer)?
            }
        };
        for warning in &dump.warnings {
            tell("warning", warning);
        }
        Ok((present(dump.state), dump.partial))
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
    Frame::unplanned(commands::now(), Snapshot { cluster: Arc::new(cluster), ..Snapshot::default() })
}
