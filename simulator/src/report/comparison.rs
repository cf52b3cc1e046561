//! Several runs on one load, side by side.

use std::fmt;

use serde::Serialize;

use super::{Summary, VERSION, Wait, format};
use crate::simulation::Load;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub version: u32,
    pub scenario: String,
    pub seed: u64,
    pub seconds: f64,
    pub goal: Option<Goal>,
    /// The place in `runs` of the cheapest that meets the goal.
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

impl Comparison {
    pub fn new(load: &Load, runs: Vec<Summary>, goal: Option<Goal>, notes: Vec<String>) -> Self {
        let meets = |run: &Summary| goal.is_some_and(|goal| goal.percentile.of(&run.wait) <= goal.max_wait_seconds);
        let good = runs.iter().enumerate().filter(|(_, run)| meets(run));
        let best = good.min_by(|(_, left), (_, right)| left.cost.total.total_cmp(&right.cost.total)).map(|(at, _)| at);
        let (scenario, seed, seconds) = (load.name.clone(), load.settings.seed, load.duration.as_secs_f64());
        Self { version: VERSION, scenario, seed, seconds, goal, best, runs, notes }
    }

    /// What came of the goal, if there was one.
    pub fn verdict(&self) -> Option<String> {
        let goal = self.goal?;
        Some(match self.best {
            Some(at) => format!("The cheapest with {goal} is number {}: {}", at + 1, self.runs[at].policy),
            None => format!("None has {goal}."),
        })
    }
}
