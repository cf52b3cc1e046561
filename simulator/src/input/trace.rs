//! A CSV file with one pod or one job a row.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_formats::sheet::{Field, Layout, Measure, Resource, Row, Table, field};
use ebbtide_model::{
    Name, NodeSelector, NodeTerm, Operator, Requirement, Resources, Selector, SharedSpec, Time, UsageError,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{GPU, GPU_MODEL, Sheet, label_value};
use crate::scenario::{PodTemplate, gang_member, pod_group};
use crate::world::Job;
use ebbtide_model::snapshot::Object;

/// A trace whose first time is later than this, in 2001, counts from the Unix epoch.
const EPOCH_FROM: f64 = 1e9;

/// Over all rows, since one row can stand for many.
const MAX_PODS: usize = 10_000_000;

const LAYOUT: Layout = Layout { fields: &FIELDS, flag: "--column", is_comment: |_| false, is_bare: |_| false };

#[rustfmt::skip]
const FIELDS: [Field; 14] = [
    field("name", Measure::Text, &["name", "pod", "podname", "job", "jobname", "id", "instancesn"]),
    field("job_id", Measure::Text, &["jobid", "jobidraw"]),
    field("start", Measure::Instant, &[
        "creationtime", "creationtimestamp", "created", "createdat", "submittime", "submittedtime", "submissiontime",
        "submitted", "submit", "arrival", "arrivaltime", "start", "starttime",
    ]),
    field("scheduled", Measure::Instant, &["scheduledtime", "scheduled", "starttime", "start", "started"]),
    field("end", Measure::Instant, &[
        "deletiontime", "deletiontimestamp", "end", "endtime", "finished", "finishedat", "finishtime", "completiontime",
    ]),
    field("duration", Measure::Seconds, &["duration", "runtime", "elapsed"]),
    field("cpu", Measure::Millicores, &[
        "cpu", "cpus", "cores", "vcpu", "vcpus", "cpurequest", "cpurequests", "alloccpus", "reqcpus", "ncpus", "cpunum",
        "numcpu", "numcpus", "plancpu:percent",
    ]),
    field("memory", Measure::Bytes, &[
        "memory", "mem", "ram", "memoryrequest", "memoryrequests", "memrequest", "reqmem", "memperpod", "planmem:GiB",
    ]),
    field("gpu", Measure::Gpus, &[
        "numgpu", "numgpus", "gpus", "gpu", "gpurequest", "gpurequests", "gpunum", "gpucount", "ngpus", "nvidiacomgpu",
        "plangpu:percent", "alloctres", "reqtres", "allocgres", "reqgres", "gres",
    ]),
    field("gpu_milli", Measure::Number, &["gpumilli"]),
    field("gpu_model", Measure::Text, &["gpuspec", "gpumodel"]),
    field("gang", Measure::Text, &["gang", "podgroup"]),
    field("replicas", Measure::Number, &["replicas", "workernum", "instnum"]),
    field("nodes", Measure::Number, &["nodenum", "numnodes", "nnodes", "allocnodes"]),
];

pub struct Trace {
    /// When it begins, if its times are dates.
    pub start: Option<Time>,
    pub jobs: Vec<(Duration, Job)>,
    /// One for each gang, which needs all of its rows.
    pub pod_groups: Vec<Object>,
    /// Until the last pod arrives or ends.
    pub span: Duration,
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Reader {
    /// The time at which the trace begins.
    origin: f64,
    /// The column says so, as `mem_per_pod` does. Otherwise the memory of a job on several nodes is their sum.
    is_memory_for_each: bool,
    jobs: Vec<(Duration, Job)>,
    last_job_id: Option<String>,
    specs: FxHashMap<(Resources, Option<String>, Option<String>), SharedSpec>,
    names: FxHashSet<Name>,
    /// What was odd, and what was done about it: how often, and on which line first.
    oddities: BTreeMap<&'static str, (usize, usize)>,
}

pub fn read(sheet: &Sheet) -> Result<Trace, UsageError> {
    let mut table = Table::read(sheet, &LAYOUT)?;
    let lacking = check_columns(&table)?;
    let unit = table.settle_memory_unit(false);
    let is_memory_for_each = table.header_of("memory").is_some_and(|header| header.to_lowercase().contains("per"));
    let origin = origin(&table)?;
    let mut reader = Reader { origin, is_memory_for_each, ..Reader::default() };
    table.rows().try_for_each(|row| reader.add(&row))?;
    let jobs = reader.jobs;
    let span =
        jobs.iter().map(|(at, job)| if job.work == Duration::MAX { *at } else { at.saturating_add(job.work) }).max();
    let oddities =
        reader.oddities.iter().map(|(what, (count, line))| format!("Rows {what}: {count}, from line {line}."));
    let mut gangs = BTreeMap::new();
    for (_, Job { spec, .. }) in jobs.iter().filter(|(_, job)| job.spec.gang.is_some()) {
        gangs.entry(&spec.gang).or_insert((spec, 0)).1 += 1;
    }
    Ok(Trace {
        pod_groups: gangs.into_values().filter_map(|(member, count)| pod_group(member, count)).collect(),
        start: (origin > 0.0).then(|| Time::from_millis((origin * 1000.0) as i64)),
        jobs,
        span: span.unwrap_or_default(),
        notes: table.describe().into_iter().chain(unit).chain(lacking).chain(table.notes).chain(oddities).collect(),
    })
}

/// Returns a note for each resource that the trace does without, as those of GPU clusters often do.
fn check_columns(table: &Table) -> Result<Vec<String>, UsageError> {
    table.require("start")?;
    let mut notes = Vec::new();
    for (field, resource) in [("cpu", Resource::Cpu), ("memory", Resource::Memory)] {
        if !table.has("gpu") || table.unused_resources().any(|(_, unused)| unused == resource) {
            table.require(field)?;
        } else if !table.has(field) {
            notes.push(format!("It has no column for {field}, so its pods request none."));
        }
    }
    if !table.has("end") && !table.has("duration") {
        let fix = "name one with --column end=HEADER or --column duration=HEADER";
        return Err(table.error(&format!("no column says when a pod ends; {fix}")));
    }
    table.require_rows()?;
    Ok(notes)
}

/// Zero, or the first time of a trace whose times are dates.
fn origin(table: &Table) -> Result<f64, UsageError> {
    let mut first = None;
    for row in table.rows() {
        let own = match arrival(&row)? {
            None => row.amount("end")?,
            known => known,
        };
        first = own.into_iter().chain(first).reduce(f64::min);
    }
    Ok(first.filter(|first| *first > EPOCH_FROM).unwrap_or(0.0))
}

/// `None` for a pod that was there when the trace began.
fn arrival(row: &Row<'_>) -> Result<Option<f64>, UsageError> {
    match row.amount("start")? {
        None => Ok(row.amount("scheduled")?.filter(|at| *at > 0.0)),
        known => Ok(known),
    }
}

/// To the millisecond, which is all that the clock has.
fn seconds(amount: f64) -> Duration {
    Duration::from_millis((amount * 1000.0).round() as u64)
}

impl Reader {
    fn note(&mut self, row: &Row<'_>, what: &'static str) {
        self.oddities.entry(what).or_insert((0, row.line())).0 += 1;
    }

    fn add(&mut self, row: &Row<'_>) -> Result<(), UsageError> {
        // Slurm lists the steps of the job 7 below it, as 7.batch or 7.0. They run on the job's own resources.
        let id = row.text("job_id");
        if id.and_then(|id| id.split_once('.')).is_some_and(|(job, _)| self.last_job_id.as_deref() == Some(job)) {
            self.note(row, "that are steps of the job above them, and are left out");
            return Ok(());
        }
        self.last_job_id = id.map(str::to_owned);
        let start = arrival(row)?;
        if start.is_none() {
            self.note(row, "with no start, whose pods run from the beginning");
        }
        let count = |field| match row.amount(field)? {
            Some(count) if count.fract() > 0.0 => Err(row.error(field, "is not a whole number; correct it")),
            count => Ok(count.unwrap_or(1.0) as usize),
        };
        let nodes = count("nodes")?.max(1);
        let pods = count("replicas")?.saturating_mul(nodes);
        if pods.saturating_add(self.jobs.len()) > MAX_PODS {
            let field = if nodes > 1 { "nodes" } else { "replicas" };
            return Err(row.error(field, &format!("takes the trace over the limit of {MAX_PODS} pods; shorten it")));
        }
        if nodes > 1 {
            self.note(row, "of jobs on several nodes, which here are a gang with an equal pod for each");
        }
        let name = row.text("name").or(id).map_or_else(|| format!("pod-{}", self.names.len() + 1), str::to_owned);
        let (at, work) = (seconds(start.unwrap_or(self.origin) - self.origin), self.work(row, start)?);
        let spec = self.spec(row, nodes)?;
        for number in 1..=pods {
            let mut name = if pods == 1 { name.clone() } else { format!("{name}-{number}") };
            while !self.names.insert(name.as_str().into()) {
                if number == 1 {
                    self.note(row, "that repeat a name, and run under a longer one");
                }
                name = format!("{name}-line-{}", row.line());
            }
            self.jobs.push((at, Job { name: name.into(), spec: spec.clone(), work }));
        }
        Ok(())
    }

    fn work(&mut self, row: &Row<'_>, start: Option<f64>) -> Result<Duration, UsageError> {
        let work = match row.amount("duration")? {
            None => self.time_until_end(row, start)?,
            stated => stated,
        };
        let Some(work) = work else {
            self.note(row, "with no end, whose pods run until the simulation ends");
            return Ok(Duration::MAX);
        };
        if work < 0.0 {
            return Err(row.error("end", "is before the pod's start; correct it, or remove the row"));
        }
        if work == 0.0 {
            self.note(row, "of pods that live for no time, and here end as soon as they start");
        }
        Ok(seconds(work))
    }

    fn time_until_end(&mut self, row: &Row<'_>, start: Option<f64>) -> Result<Option<f64>, UsageError> {
        let Some(start) = start else { return Ok(row.amount("end")?.map(|end| end - self.origin)) };
        // Some schedulers write 0 for never.
        let scheduled = row.amount("scheduled")?.filter(|at| *at > 0.0 || start == 0.0);
        if scheduled.is_none() && row.has("scheduled") {
            self.note(row, "of pods that were never scheduled, and here run for as long as they existed");
        }
        Ok(row.amount("end")?.map(|end| end - scheduled.unwrap_or(start)))
    }

    /// That of one pod of a job on so many `nodes`.
    fn spec(&mut self, row: &Row<'_>, nodes: usize) -> Result<SharedSpec, UsageError> {
        let share = |field, among: usize| Ok::<_, UsageError>(row.amount(field)?.unwrap_or_default() / among as f64);
        let cpu = share("cpu", nodes)?;
        let memory = share("memory", if self.is_memory_for_each { 1 } else { nodes })?;
        // The error of a float must not cost a whole GPU.
        let gpus = (share("gpu", nodes)? * 1e6).round() / 1e6;
        if cpu == 0.0 && row.has("cpu") || memory == 0.0 && row.has("memory") {
            self.note(row, "of pods that ask for no CPU or no memory, and here request none");
        }
        if gpus.fract() > 0.0 || gpus > 0.0 && row.amount("gpu_milli")?.is_some_and(|share| share < 1000.0) {
            self.note(row, "of pods that ask for part of a GPU, and here take a whole one");
        }
        let mut requests = Resources::new(cpu.round() as i64, memory.round() as i64, 1);
        requests.set(GPU, gpus.ceil() as i64);
        let gang = row.text("gang").map(str::to_owned).or_else(|| (nodes > 1).then(|| format!("line-{}", row.line())));
        let key = (requests, row.text("gpu_model").map(str::to_owned), gang);
        let spec = self.specs.entry(key).or_insert_with_key(|(requests, models, gang)| {
            let mut template = PodTemplate::default();
            template.requests = requests.clone();
            let mut spec = template.job_spec(&"trace".into());
            spec.node_affinity = models.as_deref().map(any_of_models);
            gang.as_ref().map(|gang| gang_member(&spec, gang)).unwrap_or_else(|| spec.into())
        });
        Ok(spec.clone())
    }
}

fn any_of_models(models: &str) -> NodeSelector {
    let values = models.split('|').map(|model| label_value(model).into()).collect();
    let labels = Selector::from_iter([Requirement { key: GPU_MODEL.into(), operator: Operator::In, values }]);
    NodeSelector { terms: vec![NodeTerm { labels, ..NodeTerm::default() }] }
}
