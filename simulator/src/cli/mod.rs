//! The command line.

use clap::Parser;

use crate::{replay, swarm};

/// Runs ebbtide's own planner and lifecycle on a virtual clock.
#[derive(Parser)]
#[command(name = "ebbtide-sim", version)]
enum Command {
    /// Make the plans of a recording again, and show the first that differs.
    Replay(replay::Args),
    /// Play machines and kubelets against a real API server.
    Swarm(swarm::Args),
}

pub fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Replay(args) => replay::run(args),
        Command::Swarm(args) => swarm::run(args),
    }
}
