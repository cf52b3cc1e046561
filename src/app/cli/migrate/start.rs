//! `ebbtide migrate start`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_adapters::kubernetes::{find_state, migrations};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::{Config, Mode};
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Goal, Migration, MigrationStatus, Name, Time, UsageError, keys};
use ebbtide_planner::{MigrationPlan, Plan};
use kube::Client;
use serde::Serialize;

use super::{Listed, explained};
use crate::cli::operating::Reporter;
use crate::cli::plan::table::{self, count};
use crate::cli::plan::{OutputArgs, SituationArgs, tell};
use crate::commands;

const POLL: Duration = Duration::from_secs(1);
/// How many nodes a dry run names. The JSON has them all.
const NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// kernel, lsbrelease, kubelet, instance_type, uptime or label:KEY
    #[arg(value_name = "TRAIT")]
    subject: String,
    /// gt, ge, eq, ne, lt, le, in or notin
    operator: String,
    /// What is wanted, such as 6.8, m6i.large,m7i.large or 30d. The nodes that fail it are replaced
    target: String,
    /// The pool [default: the only one]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Only the nodes that match this, in kubectl's syntax. It may be repeated
    #[arg(short, long, value_name = "SELECTOR")]
    label_selector: Vec<String>,
    /// The name of the NodeMigration [default: the cluster, the pool and the time]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Its spec.cluster [default: the config's cluster, else any]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only show which nodes would be replaced, and the first plan. --from and --now need this
    #[arg(long)]
    dry_run: bool,
    /// Show its progress until it ends, and fail unless it completes
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    #[command(flatten)]
    situation: SituationArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Started {
    version: u32,
    migration: Listed,
}

#[derive(Serialize)]
struct Trial<'a> {
    version: u32,
    migration: &'a MigrationPlan,
    /// In the order of their turns.
    nodes: &'a [Name],
    plan: &'a Plan,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let goal = Goal::parse([&args.subject, &args.operator, &args.target], &args.label_selector).map_err(UsageError)?;
    if args.dry_run {
        return try_out(&args, goal).await;
    }
    let cluster = args.situation.live().ok_or_else(|| UsageError("--from and --now need --dry-run".into()))?;
    let config = args.situation.config()?;
    let client = cluster.connect().await?;
    let pools: Vec<Name> = match &config {
        Some(config) => config.pools.iter().map(|pool| pool.name.clone()).collect(),
        None => find_state(&client, None).await.map(|found| found.pools.into_keys().collect()).unwrap_or_default(),
    };
    let mut migration = args.migration(&goal, &pools, config.as_ref(), commands::now())?;
    migrations::create(&client, &migration, &goal).await.map_err(|error| match error {
        ClusterError::Conflict(_) => {
            anyhow::anyhow!("there is a migration {} already; pass another --name", migration.name)
        }
        error => explained(error),
    })?;
    match config.as_ref().and_then(|config| config.pool(&migration.pool)) {
        Some(pool) if pool.mode != Mode::Active => {
            tell("note", &format!("it waits while its pool has mode: {}", pool.mode))
        }
        None if pools.is_empty() => tell("note", "no daemon's state was found; it waits until a daemon runs"),
        _ => {}
    }
    if args.wait {
        migration = follow(&client, &migration.name).await?;
    }
    let started = Started { version: 1, migration: migration.into() };
    let Listed { name, status, detail, .. } = &started.migration;
    args.output.print(&started, || match args.wait {
        true => format!("{name}: {}", progress(&started.migration)),
        false => format!("{name}: created; `ebbtide migrate list` shows its progress"),
    })?;
    anyhow::ensure!(!args.wait || *status == MigrationStatus::Completed, "{name} did not complete: {detail}");
    Ok(())
}

impl Args {
    /// With no `pools` known, any name will do.
    fn migration(
        &self,
        goal: &Goal,
        pools: &[Name],
        config: Option<&Config>,
        now: Time,
    ) -> Result<Migration, UsageError> {
        let known = pools.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        let pool: Name = match (self.pool.as_deref(), pools) {
            (Some(pool), _) if pools.iter().any(|known| known == pool) => pool.into(),
            (Some(pool), []) if !pool.is_empty() && keys::is_label_value(pool) => pool.into(),
            (Some(pool), []) => return Err(UsageError(format!("{pool:?} is not the name of a pool"))),
            (Some(pool), _) => {
                let or = if config.is_some() { "" } else { ", or pass --config" };
                return Err(UsageError(format!("there is no pool {pool:?}; name one of {known}{or}")));
            }
            (None, [only]) => only.clone(),
            (None, []) => return Err(UsageError("no pool is known; pass --pool or --config".into())),
            (None, _) => return Err(UsageError(format!("pass --pool with one of {known}"))),
        };
        if config.and_then(|config| config.pool(&pool)).is_some_and(|pool| !pool.migration.enabled) {
            return Err(UsageError(format!("the pool {pool} has migration.enabled: false, so this would be skipped")));
        }
        let configured = config.and_then(|config| config.cluster.clone());
        let cluster = self.cluster.as_deref().map(Name::from).or(configured).unwrap_or_default();
        let as_clusterman_names_it =
            || format!("{cluster}-{pool}-{}", now.seconds()).trim_start_matches('-').replace('_', "--").to_lowercase();
        let name = self.name.clone().unwrap_or_else(as_clusterman_names_it);
        if !keys::is_dns_subdomain(&name) {
            return Err(UsageError(format!(
                "{name:?} cannot name an object; pass --name with small letters, digits and dashes"
            )));
        }
        Ok(Migration { cluster, ..Migration::new(name, pool, goal.clone(), now) })
    }
}

async fn try_out(args: &Args, goal: Goal) -> anyhow::Result<()> {
    let mut situation = args.situation.load().await?;
    let pools: Vec<_> = situation.config.pools.iter().map(|pool| pool.name.clone()).collect();
    let config = Some(&situation.config).filter(|_| !situation.is_inferred);
    let migration = args.migration(&goal, &pools, config, situation.now)?;
    let (name, cluster) = (migration.name.clone(), Arc::make_mut(&mut situation.snapshot.cluster));
    let is_ahead = |_: &Name, other: &mut Migration| other.pool == migration.pool && other.record.status.is_open();
    for (other, _) in Arc::make_mut(&mut cluster.migrations).extract_if(.., is_ahead) {
        tell("note", &format!("it would first wait for {other}, which is left out here"));
    }
    cluster.upsert(Object::Migration(Box::new(migration)));
    let plan = situation.plan();
    let migration = plan.migrations.iter().find(|each| each.name == name).context("the plan leaves it out")?;
    let nodes = &migration.nodes;
    args.output.print(&Trial { version: 1, migration, nodes, plan: &plan }, || {
        let mut names: Vec<_> = nodes.iter().take(NAMED).map(Name::to_string).collect();
        names.extend((nodes.len() > NAMED).then(|| format!("and {} more", nodes.len() - NAMED)));
        let verdict = match migration.status {
            MigrationStatus::InProgress => {
                format!("It would replace {}: {}", count(nodes.len(), "node"), names.join(", "))
            }
            MigrationStatus::Completed => "It would replace no node".into(),
            status => format!("It would end as {status}: {}", migration.detail),
        };
        format!("{}\n{verdict}. Nothing was changed.", table::render(&plan, false, false))
    })
}

fn progress(migration: &Listed) -> String {
    let note = if migration.detail.is_empty() { String::new() } else { format!("; {}", migration.detail) };
    format!("{}, {} nodes replaced{note}", migration.status, migration.replaced())
}

/// Ctrl-C ends only the waiting.
async fn follow(client: &Client, name: &Name) -> anyhow::Result<Migration> {
    let reporter = Reporter::start();
    loop {
        match migrations::all(client).await.map(|all| all.into_iter().find(|it| it.name == *name)) {
            Ok(Some(migration)) if !migration.record.status.is_open() => return Ok(migration),
            Ok(Some(migration)) if migration.record.status == MigrationStatus::Pending => {
                reporter.say(&format!("{name}: waiting for the daemon to take it up"));
            }
            Ok(Some(migration)) => reporter.say(&format!("{name}: {}", progress(&migration.into()))),
            Ok(None) => bail!("someone deleted {name}"),
            Err(ClusterError::Unavailable(why)) => reporter.say(&why),
            Err(error) => return Err(explained(error)),
        }
        tokio::time::sleep(POLL).await;
    }
}
