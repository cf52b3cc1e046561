//! A CSV file with one pod a row.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{
    Name, NodeSelector, NodeTerm, Operator, Requirement, Resources, Selector, SharedSpec, Time, UsageError,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cells::Measure;
use super::table::{Field, Row, Table, field};
use super::{GPU, GPU_MODEL, Sheet, label_value};
use crate::scenario::{PodTemplate, gang_member, pod_group};
use crate::world::Job;
use ebbtide_model::snapshot::Object;

/// A trace whose first time is later than this, in 2001, counts from the Unix epoch.
const EPOCH_FROM: f64 = 1e9;

const FIELDS: [Field; 11] = [
    field("name", Measure::Text, false, &["name", "pod", "podname", "job", "jobname", "id"]),
    field(
        "start",
        Measure::Instant,
        true,
        &["creationtime", "created", "submittime", "submitted", "submit", "arrival", "start", "starttime"],
    ),
    field("scheduled", Measure::Instant, false, &["scheduledtime", "scheduled", "starttime", "start", "started"]),
    field("end", Measure::Instant, false, &["deletiontime", "end", "endtime", "finished", "finishtime"]),
    field("duration", Measure::Seconds, false, &["duration", "runtime", "elapsed"]),
    field("cpu", Measure::Millicores, true, &["cpu", "cpus", "cores", "vcpu", "cpurequest", "alloccpus", "reqcpus"]),
    field("memory", Measure::Bytes, true, &["memory", "mem", "ram", "memoryrequest", "reqmem"]),
    field("gpu", Measure::Number, false, &["numgpu", "gpus", "gpu", "gpurequest"]),
    field("gpu_milli", Measure::Number, false, &["gpumilli"]),
    field("gpu_model", Measure::Text, false, &["gpuspec", "gpumodel"]),
    field("gang", Measure::Text, false, &["gang", "podgroup"]),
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
    specs: FxHashMap<(Resources, Option<String>, Option<String>), SharedSpec>,
    names: FxHashSet<Name>,
    /// What was odd, and what was done about it: how often, and on which line first.
    oddities: BTreeMap<&'static str, (usize, usize)>,
}

pub fn read(sheet: &Sheet) -> Result<Trace, UsageError> {
    let table = Table::read(sheet, &FIELDS, "--column")?;
    if !table.has("end") && !table.has("duration") {
        let fix = "name one with --column end=HEADER or --column duration=HEADER";
        return Err(UsageError(format!("{}: no column says when a pod ends; {fix}", sheet.csv.display())));
    }
    let mut reader = Reader::default();
    let jobs = table.rows().map(|row| reader.job(&row)).collect::<Result<Vec<_>, _>>()?;
    let first = jobs.iter().map(|(start, _)| *start).fold(f64::INFINITY, f64::min);
    let origin = if first > EPOCH_FROM { first } else { 0.0 };
    let jobs: Vec<_> = jobs.into_iter().map(|(start, job)| (seconds(start - origin), job)).collect();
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
        notes: [table.describe()].into_iter().chain(table.notes.clone()).chain(oddities).collect(),
    })
}

/// To the millisecond, which is all that the clock has.
fn seconds(amount: f64) -> Duration {
    Duration::from_millis((amount * 1000.0).round() as u64)
}

impl Reader {
    fn note(&mut self, row: &Row<'_>, what: &'static str) {
        self.oddities.entry(what).or_insert((0, row.line())).0 += 1;
    }

    fn job(&mut self, row: &Row<'_>) -> Result<(f64, Job), UsageError> {
        let start = row.required("start")?;
        let mut name = row.text("name").map_or_else(|| format!("pod-{}", self.names.len() + 1), str::to_owned);
        while !self.names.insert(name.as_str().into()) {
            self.note(row, "that repeat a name, and run under a longer one");
            name = format!("{name}-line-{}", row.line());
        }
        Ok((start, Job { name: name.into(), spec: self.spec(row)?, work: self.work(row, start)? }))
    }

    fn work(&mut self, row: &Row<'_>, start: f64) -> Result<Duration, UsageError> {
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

    fn time_until_end(&mut self, row: &Row<'_>, start: f64) -> Result<Option<f64>, UsageError> {
        // Some schedulers write 0 for never.
        let scheduled = row.amount("scheduled")?.filter(|at| *at > 0.0 || start == 0.0);
        if scheduled.is_none() && row.has("scheduled") {
            self.note(row, "of pods that were never scheduled, and here run for as long as they existed");
        }
        Ok(row.amount("end")?.map(|end| end - scheduled.unwrap_or(start)))
    }

    fn spec(&mut self, row: &Row<'_>) -> Result<SharedSpec, UsageError> {
        let [cpu, memory, gpus] =
            [row.amount("cpu")?, row.amount("memory")?, row.amount("gpu")?].map(Option::unwrap_or_default);
        if cpu == 0.0 || memory == 0.0 {
            self.note(row, "of pods that ask for no CPU or no memory, and here request none");
        }
        if gpus.fract() > 0.0 || gpus > 0.0 && row.amount("gpu_milli")?.is_some_and(|share| share < 1000.0) {
            self.note(row, "of pods that ask for part of a GPU, and here take a whole one");
        }
        let mut requests = Resources::new(cpu.round() as i64, memory.round() as i64, 1);
        requests.set(GPU, gpus.ceil() as i64);
        let key = (requests, row.text("gpu_model").map(str::to_owned), row.text("gang").map(str::to_owned));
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
