//! `ebbtide nodes provision` and `destroy`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::bail;
use ebbtide_formats::text::printable;
use ebbtide_model::Name;

use super::ChangeArgs;
use crate::cli::operating::{Reporter, duration, seconds_or_duration};
use crate::cli::plan::table::count;
use crate::cli::plan::tell;
use crate::commands::destroy::{self, Destroyed, Destruction};
use crate::commands::provision::{self, Choice, Provisioned};

#[derive(clap::Args)]
pub struct ProvisionArgs {
    /// How many workers, up to the config's provision.max_count
    #[arg(long, value_name = "N", default_value = "1")]
    count: u32,
    /// How long from now they stay, such as 4h. They are then drained and destroyed
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Duration,
    /// The group that has this size, instance type or name, such as medium
    #[arg(long, value_name = "SIZE", conflicts_with = "group")]
    size: Option<Name>,
    /// The group, as NAME or POOL/NAME [default: the only one]
    #[arg(long, value_name = "NAME")]
    group: Option<Name>,
    /// Only a group of this pool
    #[arg(long, value_name = "NAME")]
    pool: Option<Name>,
    /// Wait until they are Ready nodes
    #[arg(long)]
    wait: bool,
    /// How long to wait [default: the pool's startup_timeout]
    #[arg(long, value_name = "DURATION", value_parser = seconds_or_duration, requires = "wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct DestroyArgs {
    /// A burst node, or a machine that has no node
    name: Name,
    /// Destroy it even if it is pinned or not drained. ebbtide evicts none of its pods, and they are lost with it
    #[arg(long)]
    force: bool,
    /// Do not ask. Nothing is asked unless standard input is a terminal
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the provider
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = seconds_or_duration)]
    timeout: Duration,
    #[command(flatten)]
    change: ChangeArgs,
}

pub async fn provision(args: ProvisionArgs) -> anyhow::Result<()> {
    let ProvisionArgs { count: number, ttl, size, group, pool, wait, timeout, change } = args;
    let choice = Choice { pool, group, size };
    let request = provision::Request { count: number, ttl, choice, wait, timeout, dry_run: change.dry_run };
    let (session, reporter) = (change.session.connect().await?, Reporter::start());
    let done = provision::provision(&session, &request, &|text| reporter.say(text)).await?;
    drop(reporter);
    done.warnings.iter().for_each(|warning| tell("warning", warning));
    change.output.print(&done, |_| {
        let Provisioned { pool, group, ttl, nodes, .. } = &done;
        let workers = count(number as usize, "worker");
        let ready: String = nodes.iter().map(|node| format!("node/{node} ready\n")).collect();
        format!("{workers} of {pool}/{group} ordered, reserved until {ttl}{}\n{ready}", change.suffix())
    })
}

pub async fn destroy(DestroyArgs { name, force, yes, timeout, change }: DestroyArgs) -> anyhow::Result<()> {
    let request = destroy::Request { name, force, timeout, dry_run: change.dry_run };
    let destruction = Destruction::check(&change.session.connect().await?, &request).await?;
    if !yes && !change.dry_run && io::stdin().is_terminal() && !is_confirmed(&destruction.outcome())? {
        bail!("nothing was destroyed");
    }
    let reporter = Reporter::start();
    let done = destruction.carry_out(&|text| reporter.say(text)).await?;
    drop(reporter);
    change.output.print(&done, |_| {
        let machine =
            done.machine.as_ref().map_or("its machine was gone already".into(), |id| format!("machine/{id} destroyed"));
        let node = done.node.as_ref().map_or("it had no Node".into(), |name| format!("node/{name} deleted"));
        let lost = done.pods_lost.iter().map(|pod| format!("pod/{pod} lost"));
        lost.chain([machine, node]).map(|line| format!("{line}{}\n", change.suffix())).collect()
    })
}

fn is_confirmed(plan: &Destroyed) -> anyhow::Result<bool> {
    let machine = plan.machine.iter().map(|id| format!("the machine {id}"));
    let parts: Vec<_> = plan.node.iter().map(|name| format!("the node {name}")).chain(machine).collect();
    if parts.is_empty() {
        return Ok(true);
    }
    let pods = count(plan.pods_lost.len(), "pod");
    let question = format!("Destroy {} of {}/{}, with {pods} on it?", parts.join(" and "), plan.pool, plan.group);
    write!(io::stderr(), "{} [y/N] ", printable(&question)).map_err(|error| anyhow::anyhow!("cannot ask: {error}"))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
