//! The command line: one module for each command.

mod check;
mod cleanup;
mod cluster_args;
mod completions;
mod explain;
mod import;
mod init;
mod mcp;
mod migrate;
mod nodes;
mod operating;
mod pause;
mod plan;
mod record;
#[cfg(test)]
mod reference;
mod run;
mod savings;
mod status;
mod volumes;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use ebbtide_formats::exit::exit_code;

pub use cluster_args::ClusterArgs;

/// Grows and shrinks pools of Kubernetes nodes, and says why.
#[derive(Parser)]
#[command(name = "ebbtide", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what the cluster costs, what it could cost, and what stands in the way. Changes nothing.
    Savings(savings::Args),
    /// Show what would be added and removed, and why. Changes nothing.
    Plan(plan::Args),
    /// Say why a pod waits, or why a node stays or goes.
    Explain(explain::Args),
    /// Run the autoscaler.
    Run(run::Args),
    /// Print a cautious config for a cluster.
    Init(init::Args),
    /// Print a config made from another autoscaler's settings.
    Import(import::Args),
    /// Check the config, the Kubernetes rights and each provider. Changes nothing.
    Check(check::Args),
    /// Save the cluster's state, once or over time, with no secrets in it.
    Record(record::Args),
    /// Show which daemon leads, each pool, what is under way, and every brake that is on.
    Status(status::Args),
    /// Stop the daemon from adding and removing nodes for a while.
    Pause(pause::PauseArgs),
    /// End a pause.
    Resume(pause::ResumeArgs),
    /// After the daemon is removed, take its marks off pods and its steering taints off nodes.
    Cleanup(cleanup::Args),
    /// List, drain, order and destroy nodes by hand.
    Nodes(nodes::Args),
    /// Replace the nodes of a pool that fail a condition, such as an old kernel.
    Migrate(migrate::Args),
    /// Show how full each PersistentVolumeClaim is.
    Volumes(volumes::Args),
    /// Serve the Model Context Protocol on standard input and output.
    Mcp(mcp::Args),
    /// Print a shell's completions.
    Completions(completions::Args),
}

/// kubectl starts a plugin as `kubectl-ebbtide`, but its user types two words, and so does the help.
fn parse() -> Cli {
    let is_plugin = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-ebbtide"));
    let mut command = if is_plugin { Cli::command().bin_name("kubectl ebbtide") } else { Cli::command() };
    Cli::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.format(&mut command).exit())
}

pub fn main() -> ExitCode {
    let command = parse().command;
    // The loop has this thread. Two more keep the Lease and health checks going during a long pass.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    exit_code(runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(command.run());
        runtime.shutdown_background();
        result
    }))
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Savings(args) => savings::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Run(args) => run::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Import(args) => import::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Record(args) => record::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Pause(args) => pause::pause(args).await,
            Self::Resume(args) => pause::resume(args).await,
            Self::Cleanup(args) => cleanup::run(args).await,
            Self::Nodes(args) => nodes::run(args).await.map_err(operating::for_terminal),
            Self::Migrate(args) => migrate::run(args).await.map_err(operating::for_terminal),
            Self::Volumes(args) => volumes::run(args).await.map_err(operating::for_terminal),
            Self::Mcp(args) => mcp::run(args).await,
            Self::Completions(args) => completions::run(&args),
        }
    }
}
