//! The command line.

mod compare;
mod generate;
mod inputs;
mod output;
mod run;
mod swarm;
mod sweep;

use clap::Parser;

use crate::replay;

/// Runs ebbtide's own planner and controller on a virtual clock.
#[derive(Parser)]
#[command(name = "ebbtide-sim", version)]
enum Command {
    /// Simulate a day of a small cluster, and show what was bought, drained and paid.
    Demo(output::OutputArgs),
    /// Simulate a scenario, a trace, a saved cluster or a recording's workload under one config.
    Run(run::Args),
    /// Set configs side by side on one load, with a fixed fleet and a Clusterman-style rule.
    Compare(compare::Args),
    /// Try ranges of settings on one load, and find the cheapest that keeps waits short.
    Sweep(sweep::Args),
    /// Print a scenario with a made-up load.
    Generate(generate::Args),
    /// Make the plans of a recording again, and show the first that differs.
    Replay(replay::Args),
    /// Play machines and kubelets against a real API server.
    #[command(disable_help_flag = true)]
    Swarm(swarm::Args),
}

pub fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Demo(output) => run::demo(&output),
        Command::Run(args) => run::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Generate(args) => generate::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Swarm(args) => swarm::run(args),
    }
}
