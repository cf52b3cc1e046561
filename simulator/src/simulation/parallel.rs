//! Many runs, on every core.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use indicatif::ProgressBar;

use super::{Load, Policy, Scaler, simulate};
use crate::report::Outcome;

/// The outcomes are in the order of `runs`.
pub fn simulate_all(load: &Load, runs: &[(&Policy, Scaler)], progress: &ProgressBar) -> anyhow::Result<Vec<Outcome>> {
    let outcomes: Vec<OnceLock<anyhow::Result<Outcome>>> = runs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(((policy, scaler), outcome)) =
            runs.iter().zip(&outcomes).nth(next.fetch_add(1, Ordering::Relaxed))
        {
            outcome.get_or_init(|| {
                let report = simulate(load, policy, scaler, progress)?;
                Ok(Outcome {
                    summary: report.summary,
                    dearest_fleet: report.timeline.dearest_fleet,
                    notes: report.notes,
                })
            });
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(runs.len()) {
            scope.spawn(work);
        }
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}
