//! `generate`: prints a scenario.

use std::time::Duration;

use ebbtide_model::UsageError;

use super::output::print;
use crate::scenario::generate::{Kind, Recipe};

#[derive(clap::Args)]
pub struct Args {
    /// The kind of load
    kind: Kind,
    /// About how many pods run at a busy time
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pods: u32,
    /// About how many jobs arrive in all, for a bursty or a batch load
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=4_000_000))]
    arrivals: Option<u32>,
    /// How long the load lasts
    #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Decides every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub fn run(Args { kind, pods, arrivals, duration, seed }: Args) -> anyhow::Result<()> {
    if kind == Kind::Daily && arrivals.is_some() {
        return Err(UsageError("a daily load has no jobs; leave out --arrivals".into()).into());
    }
    if duration.as_secs() == 0 {
        return Err(UsageError("--for must be at least 1s".into()).into());
    }
    print(&Recipe { kind, seed, duration, pods, arrivals }.scenario())
}
