//! `ebbtide status`: what the Lease and each pool's stored state say.

use std::collections::BTreeMap;

use anyhow::bail;
use ebbtide_adapters::kubernetes::{ConfigRecord, FindError, Installation, find_state};
use ebbtide_controller::state::{Cause, Pause, PoolState, Stage};
use ebbtide_formats::config::MAIN_FILE;
use ebbtide_formats::text::printable;
use ebbtide_model::config::Mode;
use ebbtide_model::{Brake, BrakeKind, Name, Time};
use ebbtide_planner::{MigrationPlan, NodeCounts};
use jiff::Timestamp;
use serde::Serialize;

use super::pause::InstallationArgs;
use super::plan::table::{migrations, table};
use super::plan::{OutputArgs, tell};
use crate::daemon::{Leader, LeaderState, lease_namespaces};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    installation: InstallationArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Status {
    version: u32,
    namespace: Name,
    daemon: Leader,
    pools: Vec<PoolStatus>,
    /// Pools whose state this release cannot read, and why.
    unreadable: BTreeMap<Name, String>,
    refused_files: Vec<RefusedFile>,
}

#[derive(Serialize)]
struct RefusedFile {
    file: String,
    problem: String,
    has_last_good: bool,
}

#[derive(Serialize)]
struct PoolStatus {
    name: Name,
    mode: Mode,
    /// When the daemon last stored a change.
    changed: Option<Time>,
    nodes: u32,
    target: u32,
    max_nodes: u32,
    groups: BTreeMap<Name, NodeCounts>,
    pause: Option<Pause>,
    under_way: Vec<Step>,
    migrations: Vec<MigrationPlan>,
    brakes: Vec<Brake>,
}

#[derive(Serialize)]
struct Step {
    stage: String,
    group: Name,
    count: u32,
    machine: Option<Name>,
    node: Option<Name>,
    reason: Option<String>,
    since: Time,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.installation.connect().await?;
    let installation = find(&client, args.installation.namespace()).await?;
    let daemon = Leader::read(&client, &installation.namespace).await;
    let now = Time::from(Timestamp::now());
    let documents = installation.pools.iter().map(|(name, stored)| (name, stored.document.as_str()));
    let mut status = Status::new(installation.namespace.clone(), daemon, documents, now);
    match ConfigRecord::read(&client, &installation.namespace).await {
        Ok(ConfigRecord { in_force, refused }) => {
            let refusal = |(file, problem)| RefusedFile {
                has_last_good: file == MAIN_FILE || in_force.contains_key(&file),
                file,
                problem,
            };
            status.refused_files = refused.into_iter().map(refusal).collect();
        }
        Err(error) => tell("warning", &format!("cannot tell whether a file of the config is refused: {error}")),
    }
    args.output.print(&status, || status.render(now))?;
    match status.unreadable.first_key_value() {
        Some((pool, why)) => bail!("pool {pool}: {why}"),
        None => Ok(()),
    }
}

/// With no stored state, a Lease is enough.
async fn find(client: &kube::Client, namespace: Option<&str>) -> Result<Installation, FindError> {
    match find_state(client, namespace).await {
        Err(FindError::None) => match lease_namespaces(client, namespace).await.unwrap_or_default().as_slice() {
            [] => Err(FindError::None),
            [only] => Ok(Installation { namespace: only.clone(), pools: BTreeMap::new() }),
            several => Err(FindError::Several(several.to_vec())),
        },
        found => found,
    }
}

fn daemon_line(daemon: &Leader, now: Time) -> String {
    let holder = daemon.holder.as_deref().unwrap_or_default();
    let ago = daemon.renewed.filter(|at| *at <= now).map(|at| format!(" {} ago", span(at, now))).unwrap_or_default();
    let line = match daemon.state {
        LeaderState::Running => {
            // Both times are by the holder's clock.
            let led = daemon.since.zip(daemon.renewed).map(|(since, at)| format!("has led for {}", span(since, at)));
            format!("A daemon is running: {holder} {}.", led.as_deref().unwrap_or("leads"))
        }
        LeaderState::Stale => format!(
            "No daemon is at work: {holder} holds the Lease, but stopped renewing it{ago}. What follows may be out of date."
        ),
        LeaderState::Released => {
            format!("No daemon leads: the last one stopped and released the Lease{ago}. A dry run would not show here.")
        }
        LeaderState::NoLease => "No daemon leads: there is no Lease. A dry run would not show here.".into(),
        LeaderState::Unknown => {
            format!("Whether a daemon is running is not known: {}.", daemon.error.as_deref().unwrap_or_default())
        }
    };
    format!("{}\n\n", printable(&line))
}

impl Status {
    fn new<'a>(
        namespace: Name,
        daemon: Leader,
        documents: impl Iterator<Item = (&'a Name, &'a str)>,
        now: Time,
    ) -> Self {
        let mut status = Self {
            version: 1,
            namespace,
            daemon,
            pools: Vec::new(),
            unreadable: BTreeMap::new(),
            refused_files: Vec::new(),
        };
        for (name, document) in documents {
            match PoolState::parse(document) {
                Ok(state) => status.pools.push(PoolStatus::new(name, state, now)),
                Err(error) => drop(status.unreadable.insert(name.clone(), error.to_string())),
            }
        }
        status
    }

    fn render(&self, now: Time) -> String {
        let (mut pools, mut steps, mut brakes) = (Vec::new(), Vec::new(), Vec::new());
        for pool in &self.pools {
            pools.push(pool.row(now));
            steps.extend(pool.step_rows(now));
            brakes.extend(pool.brakes.iter().map(|brake| {
                let on = brake.node.as_ref().or(brake.group.as_ref()).map_or("the whole pool", Name::as_str);
                let lifts = brake.until.map_or("-".into(), |until| format!("in {}", span(now, until)));
                vec![pool.name.to_string(), brake.kind.to_string(), on.into(), lifts, brake.detail.clone()]
            }));
        }
        let section = |title: &str, none: &str, header: &[&str], rows: Vec<Vec<String>>| {
            format!("\n{}\n", if rows.is_empty() { none } else { title }) + &table(header, rows)
        };
        let header = ["POOL", "MODE", "READY", "STARTING", "UNREADY", "LEAVING", "NODES", "TARGET", "MAX", "CHANGED"];
        let refusals = self.refused_files.iter().map(|RefusedFile { file, problem, has_last_good }| {
            let effect = if *has_last_good { "its last good config is in force" } else { "it adds no pool" };
            format!("{}\n\n", printable(&format!("The file {file} is refused, so {effect}: {problem}")))
        });
        let daemon = daemon_line(&self.daemon, now) + &refusals.collect::<String>();
        if self.pools.is_empty() && self.unreadable.is_empty() {
            return format!("{daemon}No pool has state in {}. One that only observes keeps none.\n", self.namespace);
        }
        format!("{daemon}Pools with state in {}\n", self.namespace)
            + &table(&header, pools)
            + &section(
                "Under way",
                "Nothing is under way.",
                &["POOL", "GROUP", "STAGE", "WHAT", "REASON", "FOR"],
                steps,
            )
            + &migrations(self.pools.iter().flat_map(|pool| &pool.migrations))
            + &section("Brakes that are on", "No brake is on.", &["POOL", "BRAKE", "ON", "LIFTS", "DETAIL"], brakes)
    }
}

impl PoolStatus {
    fn new(name: &Name, state: PoolState, now: Time) -> Self {
        // The pause is read from its own record, so that it shows before the daemon has seen it.
        let pause = state.pause_at(now).cloned();
        let is_on = |brake: &&Brake| brake.kind != BrakeKind::Paused && brake.until.is_none_or(|until| now < until);
        let reported = state.report.brakes.iter().filter(is_on).cloned();
        Self {
            name: name.clone(),
            mode: state.report.mode,
            changed: state.written,
            nodes: state.report.nodes,
            target: state.report.target,
            max_nodes: state.report.max_nodes,
            brakes: pause.iter().map(|pause| pause.brake(name)).chain(reported).collect(),
            pause,
            under_way: steps(&state),
            migrations: state.migrations,
            groups: BTreeMap::clone(&state.report.groups),
        }
    }

    fn row(&self, now: Time) -> Vec<String> {
        let mode = if self.pause.is_some() { format!("{} (paused)", self.mode) } else { self.mode.to_string() };
        let sum = |part: fn(&NodeCounts) -> u32| self.groups.values().map(part).fold(0, u32::saturating_add);
        let counts = [sum(|n| n.ready), sum(|n| n.starting), sum(|n| n.unready), sum(|n| n.leaving)];
        let numbers = counts.into_iter().chain([self.nodes, self.target, self.max_nodes]).map(|n| n.to_string());
        let changed = self.changed.map_or("-".into(), |at| format!("{} ago", span(at, now)));
        [self.name.to_string(), mode].into_iter().chain(numbers).chain([changed]).collect()
    }

    /// A large purchase or scale-down is cut short. The JSON has it all.
    fn step_rows(&self, now: Time) -> Vec<Vec<String>> {
        const SHOWN: usize = 10;
        let mut rows = Vec::new();
        for alike in self.under_way.chunk_by(|a, b| (&a.group, &a.stage) == (&b.group, &b.stage)) {
            let row = |step: &Step, what: String, reason: String, age: String| {
                vec![self.name.to_string(), step.group.to_string(), step.stage.clone(), what, reason, age]
            };
            rows.extend(alike.iter().take(SHOWN).map(|step| {
                let name = step.node.as_ref().or(step.machine.as_ref());
                let what = name.map_or_else(|| format!("{} more", step.count), Name::to_string);
                row(step, what, step.reason.clone().unwrap_or_default(), span(step.since, now))
            }));
            let others = || format!("and {} others", alike.len() - SHOWN);
            rows.extend(alike.get(SHOWN).map(|step| row(step, others(), String::new(), String::new())));
        }
        rows
    }
}

fn steps(state: &PoolState) -> Vec<Step> {
    let step = |stage: &str, group: &Name, machine: Option<&Name>, since: Time| Step {
        stage: stage.into(),
        group: group.clone(),
        count: 1,
        machine: machine.cloned(),
        node: None,
        reason: None,
        since,
    };
    let mut steps = Vec::new();
    for order in state.orders.values() {
        let (count, reason) = (order.wanted.count(), Some(order.reason.to_string()));
        steps.push(Step { count, reason, ..step("requested", &order.group, None, order.since) });
    }
    for (group, history) in &state.groups {
        steps.extend(history.booting.iter().map(|(machine, since)| step("booting", group, Some(machine), *since)));
    }
    for removal in state.removals.values() {
        let (node, reason) = match &removal.cause {
            Cause::Drain(drain) => (Some(drain.node.name.clone()), drain.reason.to_string()),
            Cause::NoNode(reason) => (None, reason.to_string()),
        };
        let stage = if removal.is_committed() { Stage::Terminating } else { removal.stage }.to_string();
        let common = step(&stage, &removal.group, Some(&removal.machine), removal.since);
        steps.push(Step { node, reason: Some(reason), ..common });
    }
    steps.sort_by(|a, b| (&a.group, &a.stage).cmp(&(&b.group, &b.stage)));
    steps
}

/// In its two largest units, such as `1h 5m`.
pub(super) fn span(from: Time, to: Time) -> String {
    let whole = std::time::Duration::from_secs(to.since(from).as_secs());
    humantime::format_duration(whole).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../controller/state/version_1.json");

    fn status(now: &str) -> (Status, Time) {
        let (batch, later, now) = (Name::from("batch"), Name::from("later"), now.parse().unwrap());
        let documents = [(&batch, SAMPLE), (&later, r#"{"version": 2}"#)];
        (Status::new("kube-system".into(), Leader::default(), documents.into_iter(), now), now)
    }

    #[test]
    fn it_shows_each_step_and_each_brake() {
        let (status, now) = status("2026-06-01T12:05:00Z");
        let text = status.render(now).split_whitespace().collect::<Vec<_>>().join(" ");
        for row in [
            "batch active (paused) 4 3 0 1 5 7 50 5m ago",
            "batch medium requested 2 more pending-pods 5m",
            "batch medium booting medium-7 6m",
            "batch medium draining n3 underused 7m",
            "batch paused the whole pool in 55m paused by ops: upgrade",
            "batch back-off spot in 3m sold out: no capacity",
        ] {
            assert!(text.contains(row), "{row:?} is not in {text:?}");
        }
        assert!(status.unreadable["later"].contains("version 2"));
    }

    #[test]
    fn brakes_that_ran_out_are_not_shown_even_if_no_daemon_is_left_to_say_so() {
        let pool = serde_json::to_value(status("2026-06-02T00:00:00Z").0).unwrap()["pools"][0].take();
        assert_eq!((&pool["pause"], &pool["brakes"]), (&serde_json::Value::Null, &serde_json::json!([])));
    }
}
