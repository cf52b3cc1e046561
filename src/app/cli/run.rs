//! `ebbtide run`.

use std::path::PathBuf;
use std::sync::Arc;

use ebbtide_controller::Observer;
use ebbtide_controller::recording::{self, Recorder};

use super::ClusterArgs;
use crate::daemon::{self, ConfigSource, Options};
use crate::telemetry::LogArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The config file or folder, which is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Log what would be done, and write nothing to the cluster or to any provider
    #[arg(long)]
    dry_run: bool,
    /// Make one pass, take the steps that need no waiting, and exit
    #[arg(long)]
    once: bool,
    /// Exit once the config is loaded, without contacting the cluster
    #[arg(long, conflicts_with = "once")]
    validate: bool,
    /// Keep a recording of the cluster and of every plan in this folder
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    #[command(flatten)]
    recording: recording::Settings,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    log: LogArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.log.install()?;
    let file = ConfigSource::open(&args.config, args.dry_run)?;
    if args.validate {
        return Ok(file.require_every_file()?);
    }
    let connection = args.cluster.open().await?;
    let recorder = args.record.map(|folder| Recorder::start(&folder, &args.recording).map(Arc::new)).transpose()?;
    let observers = recorder.iter().map(|recorder| recorder.clone() as Arc<dyn Observer>).collect();
    let outcome = daemon::run(file, connection, Options { once: args.once, observers }).await;
    if let Some(recorder) = recorder {
        recorder.finish();
    }
    outcome
}
