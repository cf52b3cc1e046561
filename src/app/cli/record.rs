//! `ebbtide record`: saves the cluster's state, once or over time. It changes nothing.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ebbtide_adapters::kubernetes::{self, Kubernetes};
use ebbtide_controller::recording::{self, Frame, Recorder, Settings};
use ebbtide_formats::config::load_config;
use ebbtide_formats::wire::Reducer;
use ebbtide_model::UsageError;
use ebbtide_model::cluster::Cluster;
use ebbtide_model::config::Config;
use ebbtide_model::snapshot::Snapshot;
use tokio_util::sync::CancellationToken;

use super::ClusterArgs;
use crate::daemon;

const DEFAULT_FOLDER: &str = "ebbtide-recording";

#[derive(clap::Args)]
pub struct Args {
    /// The file for one snapshot, or - for standard output. With --for, a folder [default then: ebbtide-recording]
    #[arg(long, value_name = "PATH", required_unless_present_any = ["duration", "export"])]
    to: Option<PathBuf>,
    /// Keep recording for this long, such as 24h
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Record this config too. With --for, also ask the providers and plan, as a dry run does
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Record nothing, and write the recording in this folder to standard output as a tar archive
    #[arg(long, value_name = "DIR", conflicts_with_all = ["to", "duration", "config", "hash_names", "max_size"])]
    export: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(folder) = &args.export {
        return export(folder);
    }
    let config = args.config.as_deref().map(load_config).transpose()?;
    let client = args.cluster.connect().await?;
    let path = args.to.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER));
    match args.duration {
        None => once(path, &client, config, args.settings.hash_names).await,
        Some(duration) => over_time(path, duration, client, config, &args.settings).await,
    }
}

fn export(folder: &Path) -> anyhow::Result<()> {
    let fix = "an archive is not for a terminal; pipe it to `tar -x`, and give `kubectl exec` no --tty";
    anyhow::ensure!(!io::stdout().is_terminal(), UsageError(fix.into()));
    let segments = recording::export(folder, io::BufWriter::new(io::stdout().lock()))?;
    let _ = writeln!(io::stderr(), "segments exported: {segments}");
    Ok(())
}

async fn once(path: &Path, client: &kube::Client, config: Option<Config>, hash_names: bool) -> anyhow::Result<()> {
    let reducer = config.as_ref().map(|config| Reducer::new(&config.pods.safe_to_evict_keys)).unwrap_or_default();
    let cluster = Arc::new(kubernetes::load(client, reducer).await?);
    let (nodes, pods) = (cluster.nodes.len(), cluster.pod_count());
    let frame = Frame::unplanned(jiff::Timestamp::now().into(), Snapshot { cluster, ..Snapshot::default() });
    recording::save_snapshot(path, &Frame { config: config.map(Arc::new), ..frame }, hash_names)?;
    let _ = writeln!(io::stderr(), "saved {nodes} nodes and {pods} pods to {}", path.display());
    Ok(())
}

async fn over_time(
    folder: &Path,
    duration: Duration,
    client: kube::Client,
    config: Option<Config>,
    settings: &Settings,
) -> anyhow::Result<()> {
    if settings.hash_names && recording::holds_real_names(folder) {
        let cause = format!("{} holds a recording with real names", folder.display());
        return Err(UsageError(format!("{cause}; give --to another folder for a hashed one")).into());
    }
    let recorder = Arc::new(Recorder::start(folder, settings)?);
    let stop = CancellationToken::new();
    tokio::spawn(daemon::stop_on_signal(stop.clone()).context("cannot listen for signals")?);
    let length = humantime::format_duration(duration);
    let _ = writeln!(io::stderr(), "recording to {} for {length}; Ctrl-C ends it early", folder.display());
    let follow = async {
        match config {
            Some(config) => daemon::watch_only(config, client, vec![recorder.clone()]).await,
            None => watch(client, &recorder).await,
        }
    };
    // The time runs from the first frame, since a large cluster takes a while to load.
    let elapsed = async {
        while recorder.written_and_lost() == (0, 0) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::time::sleep(duration).await;
    };
    tokio::select! {
        failed = follow => match failed? {},
        () = elapsed => {}
        () = stop.cancelled() => {}
    }
    recorder.finish();
    let (written, lost) = recorder.written_and_lost();
    anyhow::ensure!(lost == 0, "{lost} of {} passes could not be written to {}", written + lost, folder.display());
    let _ = writeln!(io::stderr(), "recorded {written} passes");
    Ok(())
}

/// Records the cluster as often as a daemon would look at it.
async fn watch(client: kube::Client, recorder: &Recorder) -> anyhow::Result<Infallible> {
    let Config { state_namespace, interval, pods, .. } = Config::default();
    let cluster = Kubernetes::watching(client, state_namespace, &pods.safe_to_evict_keys);
    cluster.first_load().await?;
    loop {
        if let Some(view) = cluster.view() {
            recorder.saw(jiff::Timestamp::now().into(), Snapshot { cluster: view.state, ..Snapshot::default() });
        }
        let least = Duration::from_secs(1);
        tokio::time::sleep(least).await;
        let _ = tokio::time::timeout(interval.saturating_sub(least), cluster.changed()).await;
    }
}
