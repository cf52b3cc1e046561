//! `ebbtide check`: everything that `run` depends on, tried without changing anything.

mod report;
mod rights;

use std::path::PathBuf;

use ebbtide_adapters::kubernetes::{self, Connection};
use ebbtide_adapters::providers;
use ebbtide_formats::config::load_config;
use ebbtide_formats::wire::Reducer;
use ebbtide_model::config::{Config, Group, Mode, Pool};
use ebbtide_model::provider::{Finding, GroupSpec, ProviderError, Providers};
use ebbtide_model::snapshot::{ClusterState, NodeIndex};
use ebbtide_model::{Listing, MachineState};
use futures::future::join_all;

use self::report::{Check, OwnMachine, Report};
use super::ClusterArgs;
use super::plan::OutputArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The config file or folder
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = load_config(&args.config)?;
    let connection = args.cluster.open().await?;
    let config = providers::Discovery::new(&connection.client).expand(&config).await;
    let (on_cluster, cluster) = check_cluster(&connection, &config).await;
    let providers = providers::build_all(&config, &connection.client);
    let groups = config.groups().map(|(_, pool, group)| check_group(&providers, pool, group, cluster.as_ref()));
    let (on_groups, machines): (Vec<_>, Vec<_>) = join_all(groups).await.into_iter().unzip();

    let checks = [check_config(&config), on_cluster].into_iter().chain(on_groups).collect();
    let report = Report::new(checks, machines.into_iter().flatten().collect());
    let printed = args.output.print(&report, || report.text());
    // A closed pipe must not turn a failed check into a success.
    anyhow::ensure!(report.failures() == 0, "the check found {}", count(report.failures(), "failure"));
    printed
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn check_config(config: &Config) -> Check {
    let is_used = |name| config.groups().any(|(_, _, group)| group.provider.as_ref() == Some(name));
    let unused = config.providers.keys().filter(|name| !is_used(name)).map(|name| {
        Finding::warning(
            format!("no group uses the provider {name}, so it was not tried"),
            "name it in a group, or remove it",
        )
    });
    let notes = config.notes.iter().map(|note| Finding::warning(note, "if that is not what you want, edit the file"));
    let summary = format!("{}, {}", count(config.pools.len(), "pool"), count(config.groups().count(), "group"));
    Check { subject: "config".into(), summary, findings: unused.chain(notes).collect() }
}

async fn check_cluster(connection: &Connection, config: &Config) -> (Check, Option<ClusterState>) {
    let mut check = Check { subject: "cluster".into(), summary: connection.server.to_string(), findings: Vec::new() };
    if let Err(error) = connection.probe().await {
        check.findings.push(Finding::failure(error.to_string(), "check --kubeconfig and --context, and try kubectl"));
        return (check, None);
    }
    check.findings = rights::missing(&connection.client, config).await;
    let cluster = kubernetes::load(&connection.client, Reducer::default()).await;
    match &cluster {
        Ok(cluster) if !cluster.namespaces.contains_key(&config.state_namespace) => {
            let problem = format!("there is no namespace {}", config.state_namespace);
            check.findings.push(Finding::failure(problem, "create it, or change `state_namespace`"));
        }
        Err(error) if check.findings.is_empty() => {
            check.findings.push(Finding::failure(error.to_string(), "try again once the API server is well"));
        }
        _ => {}
    }
    (check, cluster.ok())
}

async fn check_group(
    providers: &Providers,
    pool: &Pool,
    group: &Group,
    cluster: Option<&ClusterState>,
) -> (Check, Vec<OwnMachine>) {
    let spec = GroupSpec::new(pool, group);
    let mut check =
        Check { subject: format!("group {}", spec.key), summary: "not listed".into(), findings: Vec::new() };
    let Some((name, provider)) = group.provider.as_ref().and_then(|name| providers.get_key_value(name)) else {
        let finding = Finding::failure("it has no provider, so it can only be planned", "set its `provider`");
        check.findings.push(Finding { is_warning: pool.mode == Mode::Observe, ..finding });
        return (check, Vec::new());
    };
    let mut machines = Vec::new();
    match provider.list(&spec).await {
        Ok(listing) => {
            check.summary = format!("{} at {name}", count(listing.machines.len(), "machine"));
            machines = inspect(&spec, &listing, cluster, &mut check.findings);
        }
        Err(ProviderError::Unavailable(problem)) => {
            check.findings.push(Finding::failure(
                problem,
                format!("see that providers.{name} is up, and can be reached from here"),
            ));
        }
        Err(error) => {
            let fix = format!("check the settings and the credentials of providers.{name}");
            check.findings.push(Finding::failure(error.to_string(), fix));
        }
    }
    for finding in provider.check(&spec).await {
        if !check.findings.iter().any(|known| known.problem == finding.problem) {
            check.findings.push(finding);
        }
    }
    (check, machines)
}

/// Returns the machines that may be destroyed.
fn inspect(
    spec: &GroupSpec,
    listing: &Listing,
    cluster: Option<&ClusterState>,
    findings: &mut Vec<Finding>,
) -> Vec<OwnMachine> {
    if let Some(unsettled) = &listing.unsettled {
        findings.push(Finding::warning(&unsettled.detail, "no machine of the group is removed until that ends"));
    }
    if let Some((_, message)) = &listing.launch_failure {
        findings.push(Finding::warning(format!("a launch failed: {message}"), "mend that at the provider"));
    }
    let index = cluster.map(NodeIndex::new);
    let (mut machines, mut has_node) = (Vec::new(), false);
    for machine in &listing.machines {
        let node = index.as_ref().and_then(|index| index.node_of(machine));
        has_node |= node.is_some();
        if !node.is_some_and(|node| node.is_always_permanent()) {
            let (pool, group) = (spec.key.pool.clone(), spec.key.group.clone());
            machines.push(OwnMachine {
                pool,
                group,
                machine: machine.id.clone(),
                node: node.map(|it| it.name.clone()),
            });
        }
    }
    let is_running = listing.machines.iter().any(|machine| machine.state == MachineState::Running);
    if cluster.is_some() && is_running && !has_node {
        findings.push(Finding::warning(
            "its machines run, yet none is a node of this cluster, so they may be destroyed as never having joined",
            "unless they have only just started, see that the group's `id` and the kubeconfig mean the same cluster",
        ));
    }
    if let Some(catalogue) = &listing.catalogue {
        if !catalogue.entries().iter().any(|it| it.price().is_some() && spec.config.allows(&it.template.labels)) {
            findings.push(Finding::failure(
                format!(
                    "none of the catalogue's {} offerings has a price and meets the requirements",
                    catalogue.entries().len()
                ),
                "loosen the group's `requirements`, and look for a mistyped key or value",
            ));
        }
    } else if listing.template.allocatable.is_empty() && spec.config.promised().allocatable.is_empty() {
        let finding = Finding::failure(
            "nothing says how large a new node is, so the group cannot grow from zero",
            "set the group's `node.allocatable` or `size`",
        );
        findings.push(Finding { is_warning: has_node || cluster.is_none(), ..finding });
    }
    machines
}
