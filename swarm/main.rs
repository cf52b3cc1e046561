//! `ebbtide-sim swarm`: plays machines and kubelets against a real API server.
//!
//! Watches fill a [`cache`], and the [`queue`] calls one step for each object that changed or whose timer is due:
//! [`deployment`] and [`machine`] play Cluster API's controllers, [`node`] and [`pod`] play the kubelet, and
//! [`driver`] plays device drivers. A step reads where its object stands and takes the next write, so it can be
//! repeated, and resumed after a restart.

mod cache;
mod clean;
mod deployment;
mod driver;
mod fault;
mod group;
mod install;
mod machine;
mod node;
mod pod;
mod queue;
mod server;

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use ebbtide_formats::config::load_config;
use ebbtide_formats::exit::exit_code;
use ebbtide_model::{UsageError, keys};
use humantime::parse_duration;
use tokio::signal::unix::{SignalKind, signal};

use cache::Cache;
use group::Group;
use server::{Server, Version};

/// Holds the swarm's name on everything that it may touch.
const OWNER_LABEL: &str = "swarm.ebbtide.dev/name";

/// Play machines and kubelets against a real API server.
#[derive(Parser)]
#[command(name = "ebbtide-swarm", bin_name = "ebbtide-sim swarm", version)]
struct Args {
    /// The cluster to play in. There is no default, since real pods do not run on a swarm's nodes
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The kubeconfig context. Required if the file has several
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// An ebbtide config. Each group of a cluster-api provider becomes a MachineDeployment
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The value of the label swarm.ebbtide.dev/name, which marks what this swarm plays and removes
    #[arg(long, default_value = "swarm", value_parser = parse_name)]
    name: String,
    /// The version of Cluster API to speak [default: the one the server prefers, else v1beta2]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<Version>,
    /// How many machines a group starts with [default: 0]
    #[arg(long, value_name = "GROUP=COUNT", value_parser = group::parse_setting::<u32>)]
    replicas: Vec<(String, u32)>,
    /// Make a group's new machines fail: sold-out, never-joins, slow or dies, with a share such as dies:10%
    #[arg(long, value_name = "GROUP=FAULT", value_parser = group::parse_setting::<fault::Rule>)]
    fault: Vec<(String, fault::Rule)>,
    /// The kernel version that the nodes of new machines report
    #[arg(long, value_name = "VERSION", default_value = "6.1.0")]
    kernel: String,
    #[command(flatten)]
    timing: Box<Timing>,
    /// Leave everything in place on exit. A swarm of the same name carries on from there
    #[arg(long)]
    keep: bool,
    /// Only remove what a swarm of this name left behind
    #[arg(long, conflicts_with_all = ["keep", "config"])]
    clean: bool,
}

#[derive(Clone, Copy, clap::Args)]
struct Timing {
    /// From a machine's order until its node joins
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    boot: Duration,
    /// How long a new node is NotReady
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    not_ready: Duration,
    /// From a node's becoming Ready until its group's devices are published
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    driver_start: Duration,
    /// From a machine's deletion until it is gone
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    shutdown: Duration,
    /// From a pod's binding until it is Ready
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    pod_start: Duration,
    /// How long a pod takes to stop, if its grace period allows
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    pod_stop: Duration,
    /// How often each node renews its Lease
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    heartbeat: Duration,
    /// The boot time of a machine with the fault slow
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = parse_duration)]
    slow_boot: Duration,
    /// How long a node with the fault dies lives
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_duration)]
    dies_after: Duration,
}

/// What every step works with.
struct Swarm {
    server: Server,
    groups: Vec<Group>,
    timing: Timing,
    kernel: String,
    cache: RefCell<Cache>,
}

/// When to take an object's next step, if no change to it calls for one sooner.
type Step = anyhow::Result<Option<Duration>>;

fn parse_name(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && keys::is_label_value(text);
    valid.then(|| text.to_owned()).ok_or("it must be a label value: up to 63 letters, digits, '-', '_' and '.'")
}

fn main() -> ExitCode {
    exit_code(run(Args::parse()))
}

fn run(args: Args) -> anyhow::Result<()> {
    let groups = match &args.config {
        Some(path) => group::of_config(&load_config(path)?),
        None => Vec::new(),
    };
    if args.config.is_some() && groups.is_empty() {
        let fix = "name one in each group that the swarm should play, or leave out --config to play only kubelets";
        return Err(UsageError(format!("no group of the config has a provider of kind cluster-api; {fix}")).into());
    }
    let groups = group::with_settings(groups, &args.replicas, &args.fault)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(play(args, groups))
}

async fn play(args: Args, groups: Vec<Group>) -> anyhow::Result<()> {
    let mut server = Server::connect(&args.kubeconfig, args.context, args.name, args.api_version).await?;
    if args.clean {
        return clean::remove_all(&server).await;
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut stop = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    install::check(&server, &groups).await?;
    let installed = install::all(&mut server, &groups).await;
    let swarm = Swarm { server, groups, timing: *args.timing, kernel: args.kernel.clone(), cache: RefCell::default() };
    if installed.is_ok() {
        // A closed pipe must not keep the swarm from cleaning up.
        let _ = writeln!(io::stdout(), "ready: {} groups on {}", swarm.groups.len(), swarm.server.url);
        queue::run(&swarm, stop()).await;
    }
    if args.keep {
        return installed;
    }
    let cleaned = tokio::select! {
        cleaned = clean::remove_all(&swarm.server) => cleaned,
        () = stop() => Err(anyhow::anyhow!("stopped by a second signal")),
    };
    installed.and(cleaned.context("the swarm is not all removed; finish with `ebbtide-sim swarm --clean`"))
}
