//! `ebbtide nodes cordon`, `uncordon`, `drain` and `extend`.

use std::time::Duration;

use ebbtide_model::{Name, Selector};

use super::ChangeArgs;
use crate::cli::operating::{Reporter, duration, or_dash, seconds_or_duration};
use crate::cli::plan::table::count;
use crate::cli::plan::tell;
use crate::commands::drain::{self, NodeDrain};
use crate::commands::service::{self, Change, Changes, Extension};
use crate::commands::{Targets, now};

/// How long a drain takes at most, beyond any grace period that it was given.
const DRAIN_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TargetArgs {
    /// The nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<Name>,
    /// The nodes with these labels, in kubectl's syntax
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
}

impl From<TargetArgs> for Targets {
    fn from(args: TargetArgs) -> Self {
        args.selector.map_or(Self::Named(args.nodes), Self::Matching)
    }
}

#[derive(clap::Args)]
pub struct CordonArgs {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    targets: TargetArgs,
    /// Also evict pods that are pinned, have no controller, or would lose local data. Budgets still hold
    #[arg(long)]
    force: bool,
    /// How long each pod may take to stop, such as 30 or 5m [default: its own]
    #[arg(long, value_name = "DURATION", value_parser = seconds_or_duration)]
    grace_period: Option<Duration>,
    /// How long to try each node. With 0 there is no limit [default: 5m more than --grace-period]
    #[arg(long, value_name = "DURATION", value_parser = seconds_or_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct ExtendArgs {
    #[command(flatten)]
    targets: TargetArgs,
    /// End this long from now, such as 8h
    #[arg(long, value_name = "DURATION", value_parser = duration, required_unless_present = "by")]
    ttl: Option<Duration>,
    /// End this much later than it would have
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "ttl")]
    by: Option<Duration>,
    #[command(flatten)]
    change: ChangeArgs,
}

pub async fn cordon(CordonArgs { targets, change }: CordonArgs) -> anyhow::Result<()> {
    let changes = service::cordon(&change.session.connect().await?, &targets.into(), change.dry_run).await?;
    print(&change, &changes, |each| (if each.changed { "cordoned" } else { "already cordoned" }).into())
}

pub async fn uncordon(CordonArgs { targets, change }: CordonArgs) -> anyhow::Result<()> {
    let changes = service::uncordon(&change.session.connect().await?, &targets.into(), change.dry_run).await?;
    for Change { node, .. } in changes.nodes.iter().filter(|each| each.ttl.is_some_and(|end| end <= now())) {
        tell("note", &format!("{node} is past its TTL, so the daemon will drain it; `ebbtide nodes extend` keeps it"));
    }
    print(&change, &changes, |each| (if each.changed { "uncordoned" } else { "already uncordoned" }).into())
}

pub async fn extend(ExtendArgs { targets, ttl, by, change }: ExtendArgs) -> anyhow::Result<()> {
    let how = ttl.map_or(Extension::By(by.unwrap_or_default()), Extension::FromNow);
    let changes = service::extend(&change.session.connect().await?, &targets.into(), &how, change.dry_run).await?;
    print(&change, &changes, |each| format!("lives until {}", or_dash(each.ttl)))
}

fn print(args: &ChangeArgs, changes: &Changes, outcome: fn(&Change) -> String) -> anyhow::Result<()> {
    let line = |each: &Change| {
        let drain = if each.drain_called_off { ", and its drain is called off" } else { "" };
        format!("node/{} {}{drain}{}\n", each.node, outcome(each), args.suffix())
    };
    args.output.print(changes, |_| changes.nodes.iter().map(line).collect())
}

pub async fn drain(DrainArgs { targets, force, grace_period, timeout, change }: DrainArgs) -> anyhow::Result<()> {
    let timeout = match timeout {
        Some(Duration::ZERO) => Duration::MAX,
        given => given.unwrap_or(DRAIN_TIMEOUT.saturating_add(grace_period.unwrap_or_default())),
    };
    let (targets, dry_run) = (targets.into(), change.dry_run);
    let request = drain::Request { targets, force, grace: grace_period, timeout, patience: timeout, dry_run };
    let (session, reporter) = (change.session.connect().await?, Reporter::start());
    let drained = drain::drain(&session, &request, &|text| reporter.say(text)).await?;
    drop(reporter);
    let lines = |each: &NodeDrain| {
        let mut text: String =
            each.evicted.iter().map(|pod| format!("pod/{pod} evicted{}\n", change.suffix())).collect();
        if each.drained || dry_run {
            let (evicted, skipped) = (count(each.evicted.len(), "pod"), each.skipped);
            text += &format!("node/{} drained: {evicted} evicted, {skipped} skipped{}\n", each.node, change.suffix());
        }
        text
    };
    let printed = change.output.print(&drained, |_| drained.nodes.iter().map(lines).collect());
    // A closed pipe must not turn a failed drain into a success.
    drained.problem.map_or(printed, |problem| Err(anyhow::anyhow!(problem)))
}
