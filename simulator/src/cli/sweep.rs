//! `sweep`: every combination of some settings on one load.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use ebbtide_model::UsageError;
use serde_json::Value;

use super::inputs::{InputArgs, key_and_value};
use super::output::{OutputArgs, file_to_write, progress, write_file};
use crate::report::{Comparison, Goal, Percentile, rounded};
use crate::simulation::{Scaler, simulate_all};

const MAX_RUNS: usize = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// The config to vary [default: the one that `run` would use]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A key of the pools and its values: scale_down.after=1m,5m,30m or setpoint=0.6..0.9:0.1. Repeat it for each
    #[arg(long, value_name = "KEY=VALUES", required = true, value_parser = parse_range)]
    set: Vec<(String, Vec<Value>)>,
    /// Find the cheapest settings with which pods wait no longer than this
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_wait: Option<Duration>,
    /// The wait that --max-wait limits
    #[arg(long, default_value = "p95", requires = "max_wait")]
    percentile: Percentile,
    /// Write the config with those settings to a new file
    #[arg(long, value_name = "FILE", requires = "max_wait", value_parser = file_to_write)]
    write: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(path) = args.write.as_ref().filter(|path| path.exists()) {
        return Err(UsageError(format!("{} exists already; name a new file", path.display())).into());
    }
    let combinations = combinations(&args.set)?;
    let inputs = args.input.read()?;
    let base = inputs.policy(args.config.as_deref())?;
    args.output.spare(inputs.files().chain(base.files()).chain(args.write.as_deref()))?;
    let policies = combinations.iter().map(|settings| base.with(settings)).collect::<Result<Vec<_>, _>>()?;
    let runs: Vec<_> = policies.iter().map(|policy| (policy, Scaler::Ebbtide)).collect();
    let outcomes = simulate_all(&inputs.load, &runs, &progress(runs.len()))?;
    let goal = args.max_wait.map(|wait| Goal { percentile: args.percentile, max_wait_seconds: wait.as_secs_f64() });
    let comparison = Comparison::new(&inputs.load, outcomes, goal);
    let written = args.write.map_or(Ok(()), |path| {
        let best = comparison.best.context("no run meets the goal, so no config was written; try other settings")?;
        write_file(&path, &policies[best].to_yaml()?)
    });
    written.and(args.output.comparison(&comparison))
}

fn combinations(ranges: &[(String, Vec<Value>)]) -> Result<Vec<Vec<(String, Value)>>, UsageError> {
    let mut all = vec![Vec::new()];
    for (at, (key, values)) in ranges.iter().enumerate() {
        if ranges[..at].iter().any(|(earlier, _)| earlier == key) {
            return Err(UsageError(format!("{key} is set twice; list its values in one --set")));
        }
        if all.len() * values.len() > MAX_RUNS {
            return Err(UsageError(format!("that makes more than {MAX_RUNS} runs; try fewer values")));
        }
        let extend = |settings: &Vec<_>| {
            values
                .iter()
                .map(|value| [settings.clone(), vec![(key.clone(), value.clone())]].concat())
                .collect::<Vec<_>>()
        };
        all = all.iter().flat_map(extend).collect();
    }
    Ok(all)
}

fn parse_range(text: &str) -> Result<(String, Vec<Value>), String> {
    let (key, list) = key_and_value(text)?;
    let mut values = Vec::new();
    for item in list.split(',').map(str::trim) {
        let items = if item.contains("..") { expand(item)? } else { vec![item.to_owned()] };
        for item in items {
            values.push(serde_yaml::from_str(&item).map_err(|error| format!("{item}: {error}"))?);
        }
    }
    Ok((key, values))
}

/// `FIRST..LAST:STEP`, in numbers or in durations.
fn expand(range: &str) -> Result<Vec<String>, String> {
    let form = || format!("write {range} as FIRST..LAST:STEP, such as 0.6..0.9:0.1 or 5m..30m:5m");
    let parts =
        range.split_once("..").and_then(|(first, rest)| rest.split_once(':').map(|(last, step)| [first, last, step]));
    let parts = parts.ok_or_else(form)?;
    let is_duration = parts[2].parse::<f64>().is_err();
    let read = |part: &str| {
        if is_duration { humantime::parse_duration(part).ok().map(|d| d.as_secs_f64()) } else { part.parse().ok() }
    };
    let [Some(first), Some(last), Some(step)] = parts.map(read) else { return Err(form()) };
    let steps = rounded((last - first) / step).floor();
    if !(0.0..MAX_RUNS as f64).contains(&steps) {
        return Err(format!("{range} must hold from 1 to {MAX_RUNS} values"));
    }
    let show = |value: f64| match is_duration {
        true => humantime::format_duration(Duration::from_millis((value * 1000.0).round() as u64)).to_string(),
        false => value.to_string(),
    };
    Ok((0..=steps as u32).map(|at| show(rounded(first + f64::from(at) * step))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_range_includes_its_last_value() {
        let values = |text| json!(parse_range(text).unwrap().1);
        assert_eq!(values("setpoint=0.6..0.9:0.1,null"), json!([0.6, 0.7, 0.8, 0.9, null]));
        assert_eq!(values("scale_down.after=0s..1h:30m"), json!(["0s", "30m", "1h"]));
        assert_eq!(values("max_remove=1..3:2,10%"), json!([1, 3, "10%"]));
        for wrong in ["setpoint", "setpoint=1..2", "setpoint=1..2:0", "setpoint=2..1:1"] {
            assert!(parse_range(wrong).is_err(), "{wrong}");
        }
    }
}
