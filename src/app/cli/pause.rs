//! `ebbtide pause` and `ebbtide resume`.

use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_adapters::kubernetes::{Installation, Kubernetes, find_state};
use ebbtide_controller::state::{Pause, set_pause};
use ebbtide_formats::text::printable;
use ebbtide_model::{Name, Time, UsageError};
use jiff::Timestamp;

use super::ClusterArgs;
use super::plan::print;

/// An owner and a reason go into the stored state, and into Events.
const MAX_TEXT: usize = 200;

#[derive(clap::Args)]
pub(super) struct InstallationArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Where the daemon keeps its state [default: the one namespace that has any]
    #[arg(long, value_name = "NAME", env = "EBBTIDE_STATE_NAMESPACE")]
    state_namespace: Option<String>,
}

impl InstallationArgs {
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        self.cluster.connect().await
    }

    pub fn namespace(&self) -> Option<&str> {
        self.state_namespace.as_deref().filter(|name| !name.is_empty())
    }

    async fn find(&self) -> anyhow::Result<(Kubernetes, Installation)> {
        let client = self.connect().await?;
        let installation = find_state(&client, self.namespace()).await?;
        Ok((Kubernetes::direct(client, installation.namespace.clone()), installation))
    }
}

#[derive(clap::Args)]
pub struct PauseArgs {
    /// How long, such as 30m or 2h. Nodes that are draining are given back
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = duration)]
    duration: Duration,
    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT", value_parser = short_text)]
    reason: Option<String>,
    #[command(flatten)]
    scope: ResumeArgs,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// Only this pool. It may be repeated [default: every pool]
    #[arg(long, value_name = "NAME")]
    pool: Vec<String>,
    /// Whose pause it is [default: $USER]
    #[arg(long, value_name = "NAME", value_parser = short_text)]
    owner: Option<String>,
    /// Replace or end a pause even if it is someone else's
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    installation: InstallationArgs,
}

fn duration(text: &str) -> Result<Duration, String> {
    // To humantime, M is months.
    if text.contains('M') {
        return Err("write m for minutes, or months in full".into());
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err("it must be longer than zero; `ebbtide resume` ends a pause".into()),
        parsed => parsed.map_err(|error| format!("{error}; write it as 30m or 2h")),
    }
}

fn short_text(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=MAX_TEXT => Ok(printable(text.trim()).to_string()),
        _ => Err(format!("write between 1 and {MAX_TEXT} characters")),
    }
}

pub async fn pause(args: PauseArgs) -> anyhow::Result<()> {
    let since = Time::from_seconds(Timestamp::now().as_second());
    let pause = Pause { owner: args.scope.owner(), reason: args.reason, since, until: since + args.duration };
    args.scope.set(Some(pause)).await
}

pub async fn resume(args: ResumeArgs) -> anyhow::Result<()> {
    args.set(None).await
}

impl ResumeArgs {
    fn owner(&self) -> String {
        let user = || ["USER", "USERNAME"].into_iter().find_map(|key| short_text(&std::env::var(key).ok()?).ok());
        self.owner.clone().or_else(user).unwrap_or_else(|| "unknown".into())
    }

    /// One pool's refusal does not keep the others from being paused.
    async fn set(&self, pause: Option<Pause>) -> anyhow::Result<()> {
        let (cluster, installation) = self.installation.find().await?;
        let (owner, now) = (self.owner(), Time::from(Timestamp::now()));
        let is_on = |pause: &&Pause| now < pause.until;
        let decide = |before: Option<&Pause>| match before.filter(is_on) {
            Some(theirs) if theirs.owner != owner && !self.force => {
                bail!("{} until {}; pass --force to override that", printable(&theirs.description()), theirs.until)
            }
            _ => Ok(pause.clone()),
        };
        let (mut done, mut failures) = (String::new(), Vec::new());
        for pool in self.pools(&installation)? {
            let before = set_pause(&cluster, pool, decide).await.with_context(|| format!("pool {pool}"));
            match (before, &pause) {
                (Err(error), _) => failures.push(format!("{error:#}")),
                (Ok(_), Some(pause)) => done += &format!("{pool}: paused until {}\n", pause.until),
                (Ok(before), None) if before.as_ref().filter(is_on).is_some() => done += &format!("{pool}: resumed\n"),
                (Ok(_), None) => done += &format!("{pool}: was not paused\n"),
            }
        }
        let printed = print(&done);
        if failures.is_empty() { printed } else { bail!(failures.join("\n")) }
    }

    fn pools<'a>(&self, installation: &'a Installation) -> Result<Vec<&'a Name>, UsageError> {
        let known = installation.pools.keys();
        if let Some(unknown) = self.pool.iter().find(|name| !installation.pools.contains_key(name.as_str())) {
            let known = known.map(Name::as_str).collect::<Vec<_>>().join(", ");
            return Err(UsageError(format!("no pool {unknown:?} has stored state; those that have are: {known}")));
        }
        Ok(known.filter(|name| self.pool.is_empty() || self.pool.iter().any(|own| *name == own.as_str())).collect())
    }
}
