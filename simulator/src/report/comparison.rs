//! Several runs on one load, side by side.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::{Outcome, Summary, VERSION, Wait, format};
use crate::scenario::Load;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub version: u32,
    pub scenario: String,
    pub seed: u64,
    pub seconds: f64,
    pub goal: Option<Goal>,
    /// The place in `runs` of the cheapest that meets the goal, of those that leave the fewest pods waiting and
    /// then do the least harm.
    pub best: Option<usize>,
    pub runs: Vec<Summary>,
    pub notes: Vec<String>,
}

/// How long pods may wait.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goal {
    pub percentile: Percentile,
    pub max_wait_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Percentile {
    Median,
    #[default]
    P95,
    P99,
    Max,
}

impl Percentile {
    pub fn of(self, wait: &Wait) -> f64 {
        match self {
            Self::Median => wait.median,
            Self::P95 => wait.p95,
            Self::P99 => wait.p99,
            Self::Max => wait.max,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Median => "median",
            Self::P95 => "95th percentile",
            Self::P99 => "99th percentile",
            Self::Max => "longest",
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} wait of at most {}", self.percentile.name(), format::span(self.max_wait_seconds))
    }
}

impl Goal {
    fn is_met_by(&self, run: &Summary) -> bool {
        self.percentile.of(&run.wait) <= self.max_wait_seconds
    }

    /// The pods that have waited too long by the end, and may never run. A percentile can hide them.
    fn stranded_by(&self, run: &Summary) -> usize {
        run.wait.under_way.iter().filter(|wait| wait.as_secs_f64() > self.max_wait_seconds).count()
    }

    /// Work that is left undone or thrown away is no saving, and nor is an outage, so the price decides last.
    fn best_of(&self, runs: &[Summary]) -> Option<usize> {
        let good = runs.iter().enumerate().filter(|(_, run)| self.is_met_by(run));
        let ranked = good.map(|(at, run)| ((self.stranded_by(run), harm(run), run.cost.total), at));
        ranked.min_by(|left, right| left.partial_cmp(right).unwrap_or(Ordering::Equal)).map(|(_, at)| at)
    }
}

/// The worst kind first.
fn harm(run: &Summary) -> [f64; 3] {
    [run.outage.of_replicated_seconds(), run.lost_work.hours, run.outage.of_lone_replicas_seconds]
}

impl Comparison {
    pub fn new(load: &Load, outcomes: Vec<Outcome>, goal: Option<Goal>) -> Self {
        let notes = notes_of(&outcomes);
        let runs: Vec<_> = outcomes.into_iter().map(|outcome| outcome.summary).collect();
        let best = goal.and_then(|goal| goal.best_of(&runs));
        let (scenario, seed, seconds) = (load.name.clone(), load.settings.seed, load.duration.as_secs_f64());
        Self { version: VERSION, scenario, seed, seconds, goal, best, runs, notes }
    }

    /// What came of the goal, if there was one.
    pub fn verdict(&self) -> Option<String> {
        let goal = self.goal?;
        let Some(at) = self.best else { return Some(format!("None has {goal}.")) };
        let best = &self.runs[at];
        let mut verdict = format!("The cheapest with {goal} is number {}: {}", at + 1, best.policy);
        let cheaper = self.runs.iter().filter(|run| goal.is_met_by(run) && run.cost.total < best.cost.total);
        let (stranding, harmful): (Vec<_>, Vec<_>) =
            cheaper.partition(|run| goal.stranded_by(run) > goal.stranded_by(best));
        if !stranding.is_empty() {
            verdict += ". Cheaper ones leave more pods waiting at the end";
        }
        if !harmful.is_empty() {
            verdict += ". Cheaper ones cause more outage or lose more work";
        }
        if let stranded @ 1.. = goal.stranded_by(best) {
            verdict += &format!(". Pods that had waited longer and still did at its end: {stranded}");
        }
        Some(verdict)
    }
}

/// Each note once. One that holds for only some of the runs names them.
fn notes_of(outcomes: &[Outcome]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let name_runs = |note: &String| {
        let runs = (1..).zip(outcomes).filter(|(_, outcome)| outcome.notes.contains(note));
        let numbers: Vec<String> = runs.map(|(number, _)| format!("{number}")).collect();
        match numbers.len() {
            count if count == outcomes.len() => note.clone(),
            1 => format!("In run {}: {note}", numbers[0]),
            _ => format!("In runs {}: {note}", numbers.join(", ")),
        }
    };
    outcomes.iter().flat_map(|outcome| &outcome.notes).filter(|note| seen.insert(*note)).map(name_runs).collect()
}
