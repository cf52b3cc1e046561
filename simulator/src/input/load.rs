//! Works out the [`Load`] of a scenario, from the scenario and from the files that it names.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_controller::recording::is_recording;
use ebbtide_formats::dump;
use ebbtide_formats::wire::Reducer;
use ebbtide_model::{DaemonSet, Goal, Migration, Name, Node, ObjectKey, PODS, UsageError, keys};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::{machine_types, recording, trace};
use crate::scenario::{Load, MAX_NODES, PermanentNodes, Scenario};
use crate::world::{Action, MAX_PODS, Settings};

const DEFAULT_DURATION: Duration = Duration::from_hours(24);
const MAX_DURATION: Duration = Duration::from_hours(24 * 730);
const MAX_STEP: Duration = Duration::from_mins(3);

pub fn load(scenario: &Scenario) -> anyhow::Result<Load> {
    let mut load = Load {
        name: scenario.title(),
        description: scenario.description.trim().to_owned(),
        world: scenario.world.clone(),
        incidents: scenario.events.clone(),
        ..Load::default()
    };
    let natural_duration = read_files(&mut load, scenario)?;
    load.duration = scenario.duration.or(natural_duration).unwrap_or(DEFAULT_DURATION);
    if !(Duration::from_secs(1)..=MAX_DURATION).contains(&load.duration) {
        let length = humantime::format_duration(load.duration);
        let fix = "set `duration` or --for, and check the unit of a trace's times";
        return Err(UsageError(format!("a run lasts from 1s to 730days, and not {length}; {fix}")).into());
    }
    load.settings = Settings {
        start: scenario.start.unwrap_or(load.settings.start),
        seed: scenario.seed,
        pod_start: scenario.world.pod_start.unwrap_or(load.settings.pod_start),
        pod_ready: scenario.world.pod_ready.unwrap_or(load.settings.pod_ready),
        pod_stop: scenario.world.pod_stop,
        step: scenario.step.unwrap_or_default(),
        keeps_state: false,
        ..load.settings
    };
    check_step(&mut load)?;
    add_workloads(&mut load, scenario)
        .map_err(|problem| UsageError(format!("{}: {problem}", scenario.origin.display())))?;
    if load.actions.is_empty() && load.cluster.nodes.is_empty() && load.cluster.pod_count() == 0 {
        let fix = "name a scenario with `services` or `jobs`, or use --trace or --from";
        return Err(UsageError(format!("there is nothing to simulate; {fix}")).into());
    }
    Ok(load)
}

fn check_step(load: &mut Load) -> Result<(), UsageError> {
    let step = humantime::format_duration(load.settings.step);
    if load.settings.step > MAX_STEP {
        let most = humantime::format_duration(MAX_STEP);
        return Err(UsageError(format!("a step of {step} would let drains time out; use at most {most}")));
    }
    if !load.settings.step.is_zero() {
        load.notes.push(format!(
            "The loop made at most one pass in {step}, so pods wait longer and nodes go later than under the \
             daemon. --step 0s is exact."
        ));
    }
    Ok(())
}

/// Returns how long the files' load lasts, if it has an end.
fn read_files(load: &mut Load, scenario: &Scenario) -> anyhow::Result<Option<Duration>> {
    let mut duration = None;
    for sheet in &scenario.machine_types {
        load.machine_types.extend(machine_types::read(sheet, &mut load.notes)?);
    }
    let mut pod_groups = Vec::new();
    if let Some(sheet) = &scenario.trace {
        let trace = trace::read(sheet)?;
        load.settings.start = trace.start.unwrap_or(load.settings.start);
        load.actions.extend(trace.jobs.into_iter().map(|(at, job)| (at, Action::Submit(job))));
        load.notes.extend(trace.notes);
        pod_groups = trace.pod_groups;
        // The last pods may have to wait, and the last nodes have to go.
        duration = Some(trace.span.saturating_add(Duration::from_hours(1)));
    }
    match scenario.from.as_slice() {
        [] => {}
        [path] if is_recording(path) => duration = duration.max(recording::read_into(load, path)?),
        paths => read_cluster(load, dump::read_paths(paths, Reducer::default())?),
    }
    pod_groups.into_iter().for_each(|group| _ = Arc::make_mut(&mut load.cluster).upsert(group));
    Ok(duration)
}

fn read_cluster(load: &mut Load, dump: dump::Dump) {
    let node_times = dump.state.nodes.values().flat_map(|node| [node.created, node.ready_changed]);
    let latest = node_times.chain(dump.state.pods().map(|pod| pod.created)).flatten().max();
    load.settings.start = latest.unwrap_or(load.settings.start);
    load.notes.extend(dump.warnings.into_iter().chain(dump.partial.map(|partial| partial.to_string())));
    load.notes.push("A saved cluster does not say when its pods end, so they run for the whole simulation.".into());
    load.cluster = Arc::new(dump.state);
}

fn add_workloads(load: &mut Load, scenario: &Scenario) -> Result<(), String> {
    let mut names = BTreeSet::new();
    // Each workload has a random stream of its own, so a change to one leaves the others as they were.
    let mut stream_of = |name: &Name| {
        if !names.insert(name.clone()) {
            return Err(format!("two workloads are named {name:?}; rename one"));
        }
        let mut random = ChaCha8Rng::seed_from_u64(scenario.seed);
        random.set_stream(u64::MAX - names.len() as u64);
        Ok(random)
    };
    for service in &scenario.services {
        let mut random = stream_of(&service.name)?;
        service.add_to(load, &mut random).map_err(|problem| format!("service {:?}: {problem}", service.name))?;
    }
    for jobs in &scenario.jobs {
        let mut random = stream_of(&jobs.name)?;
        jobs.add_to(load, &mut random).map_err(|problem| format!("jobs {:?}: {problem}", jobs.name))?;
    }
    for (number, spec) in (1..).zip(&scenario.migrations) {
        let mut words = spec.condition.trim().splitn(3, ' ');
        let goal = Goal::parse([(); 3].map(|()| words.next().unwrap_or_default()), &spec.label_selectors);
        let goal = goal.map_err(|problem| format!("migration {number}: {problem}"))?;
        let migration =
            Migration::new(format!("migration-{number}"), spec.pool.clone(), goal, load.settings.start + spec.at);
        load.actions.push((spec.at, Action::AddMigration(Box::new(migration))));
    }
    for (number, incident) in (1..).zip(&scenario.events) {
        incident.check().map_err(|problem| format!("event {number}: {problem}"))?;
    }
    for set in &scenario.daemon_sets {
        set.pod.add_claims(&set.name, &mut load.cluster);
        let template = set.pod.daemon_spec(&set.name);
        let key = ObjectKey::new(template.namespace.clone(), set.name.clone());
        load.daemon_sets.push(DaemonSet { key, template: template.into() });
    }
    for nodes in &scenario.permanent_nodes {
        if nodes.count > MAX_NODES {
            return Err(format!("permanent_nodes {:?}: the count is above the limit of {MAX_NODES}", nodes.name));
        }
        load.permanent_nodes.extend((1..=nodes.count).map(|number| permanent_node(nodes, number)));
    }
    Ok(())
}

fn permanent_node(like: &PermanentNodes, number: u32) -> Node {
    let name = Name::from(format!("{}-{number}", like.name));
    let (mut labels, mut allocatable) = (like.labels.clone(), like.allocatable.clone());
    labels.insert(keys::HOSTNAME, name.clone());
    if allocatable.pods() == 0 {
        allocatable.set(PODS, MAX_PODS);
    }
    let taints = like.taints.clone();
    Node { name, labels, taints, capacity: allocatable.clone(), allocatable, ready: true, ..Node::default() }
}
