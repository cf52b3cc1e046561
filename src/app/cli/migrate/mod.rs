//! `ebbtide migrate`. It only writes NodeMigration objects: the daemon does the replacing.

mod start;

use anyhow::{Context, anyhow, bail};
use clap::Subcommand;
use ebbtide_adapters::kubernetes::migrations::{self, HOW_TO_DEFINE};
use ebbtide_model::cluster::ClusterError;
use ebbtide_model::conflict::{retry_on_conflict, unless_conflict};
use ebbtide_model::{Migration, MigrationStatus, Name, Time};
use kube::Client;
use serde::Serialize;

use super::ClusterArgs;
use super::operating::{columns, or_dash};
use super::plan::{OutputArgs, print};
use super::status::span;
use crate::commands;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Have the daemon replace the burst nodes of a pool that fail a condition.
    Start(Box<start::Args>),
    /// Show each migration and its progress.
    List(ListArgs),
    /// End migrations. Their drains are called off, and new nodes stay.
    Stop(StopArgs),
}

#[derive(clap::Args)]
struct ListArgs {
    /// Only those of this pool
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
struct StopArgs {
    /// The migrations
    #[arg(value_name = "NAME", required_unless_present = "pool", conflicts_with = "pool")]
    names: Vec<String>,
    /// Every migration of this pool that has not ended
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Only say what would be stopped
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Serialize)]
struct List {
    version: u32,
    migrations: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    name: Name,
    pool: Name,
    condition: String,
    status: MigrationStatus,
    attempts: u32,
    done: u32,
    left: u32,
    created: Option<Time>,
    detail: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Start(args) => start::run(*args).await,
        Command::List(args) => list(args).await,
        Command::Stop(args) => stop(args).await,
    }
}

fn explained(error: ClusterError) -> anyhow::Error {
    match error {
        ClusterError::NotFound(_) => anyhow!("NodeMigration is not defined in this cluster; {HOW_TO_DEFINE}"),
        error => error.into(),
    }
}

/// The oldest first.
async fn all(client: &Client) -> anyhow::Result<Vec<Migration>> {
    let mut all = migrations::all(client).await.map_err(explained)?;
    all.sort_by_key(|migration| migration.created);
    Ok(all)
}

impl From<Migration> for Listed {
    fn from(migration: Migration) -> Self {
        let condition = migration.wanted();
        let Migration { name, pool, created, goal, record, .. } = migration;
        let (done, left) = (record.progress.done, record.progress.left);
        let detail = goal.err().filter(|_| record.progress.note.is_empty()).unwrap_or(record.progress.note);
        Self { name, pool, condition, status: record.status, attempts: record.attempts, done, left, created, detail }
    }
}

impl Listed {
    fn replaced(&self) -> String {
        format!("{}/{}", self.done, self.done.saturating_add(self.left))
    }
}

async fn list(args: ListArgs) -> anyhow::Result<()> {
    let mut found = all(&args.cluster.connect().await?).await?;
    found.retain(|migration| args.pool.as_deref().is_none_or(|pool| migration.pool == pool));
    let list = List { version: 1, migrations: found.into_iter().map(Listed::from).collect() };
    args.output.print(&list, || {
        let header = ["NAME", "POOL", "WANTS", "STATUS", "REPLACED", "ATTEMPTS", "AGE", "DETAIL"];
        let rows = list.migrations.iter().map(|it| {
            let (age, attempts) = (or_dash(it.created.map(|at| span(at, commands::now()))), it.attempts.to_string());
            let cells =
                [&*it.name, &it.pool, &it.condition, it.status.into(), &it.replaced(), &attempts, &age, &it.detail];
            cells.map(str::to_owned).into()
        });
        if list.migrations.is_empty() { "There is no migration.".into() } else { columns(&header, rows, header.len()) }
    })
}

async fn stop(args: StopArgs) -> anyhow::Result<()> {
    let client = args.cluster.connect().await?;
    let mut found = all(&client).await?;
    // Before any is stopped, so that a typo changes nothing.
    if let Some(name) = args.names.iter().find(|name| !found.iter().any(|it| it.name == name.as_str())) {
        bail!("there is no migration {name:?}; `ebbtide migrate list` names them");
    }
    found.retain(|it| match &args.pool {
        Some(pool) => it.pool == pool.as_str() && it.record.status.is_open(),
        None => args.names.iter().any(|name| it.name == name.as_str()),
    });
    if let Some(pool) = args.pool.filter(|_| found.is_empty()) {
        bail!("no migration of the pool {pool:?} is under way; `ebbtide migrate list` shows them all");
    }
    // Those that wait go first, or the daemon would take one up as soon as the current one ends.
    found.sort_by_key(|it| it.record.status == MigrationStatus::InProgress);
    let mut told = String::new();
    for migration in found {
        let name = migration.name.clone();
        let outcome = stop_one(&client, &name, args.dry_run).await.with_context(|| format!("{told}{name}"))?;
        told += &format!("{name}: {outcome}\n");
    }
    print(&told)
}

async fn stop_one(client: &Client, name: &str, is_trial: bool) -> anyhow::Result<String> {
    let attempt = || async {
        let migration = all(client).await?.into_iter().find(|it| it.name == name).context("someone deleted it")?;
        anyhow::Ok(match migration.record.status {
            MigrationStatus::Pending | MigrationStatus::InProgress if is_trial => Some("would be stopped".into()),
            MigrationStatus::Pending | MigrationStatus::InProgress => {
                unless_conflict(migrations::stop(client, &migration).await)?.map(|()| "stopped".into())
            }
            MigrationStatus::Stop => Some("is being stopped already".into()),
            status => Some(format!("is not under way ({status})")),
        })
    };
    retry_on_conflict(attempt).await?.context("it keeps changing; try again")
}
