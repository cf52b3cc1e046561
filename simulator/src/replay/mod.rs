//! `ebbtide-sim replay`: makes the plans of a recording again.

mod difference;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use ebbtide_controller::recording;
use ebbtide_formats::config::load_config;
use ebbtide_model::config::Config;
use ebbtide_model::{Time, UsageError};
use ebbtide_planner::Memory;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use difference::Difference;

/// The text shows no more. The JSON holds all.
const SHOWN_DIFFERENCES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A folder written by `ebbtide run --record` or `ebbtide record --for`, or one segment of it
    recording: PathBuf,
    /// Plan with this config, not with the recorded one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
struct Replay {
    version: u32,
    /// How many plans came out as recorded, before the first that did not.
    same: usize,
    from: Time,
    /// The time of the last plan that was made again.
    until: Time,
    /// Of the plan at `until`.
    differences: Vec<Difference>,
    damaged_segments: usize,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.as_deref().map(load_config).transpose()?;
    let replay = replay(&args, config.as_ref())?;
    let printed = match args.output {
        Format::Text => print(&replay),
        Format::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&replay)?),
    };
    let fix = "so the replay proves nothing; copy it again, or replay its other segments";
    anyhow::ensure!(replay.damaged_segments == 0, "{} is damaged, {fix}", args.recording.display());
    anyhow::ensure!(replay.differences.is_empty(), "the plan of {} is not the recorded one", replay.until);
    Ok(printed?)
}

fn replay(args: &Args, given: Option<&Config>) -> anyhow::Result<Replay> {
    let name = args.recording.display();
    let progress = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {pos} plans")?);
    let mut result: Option<Replay> = None;
    let mut remembered: Option<Memory> = None;
    let (mut frames, mut has_frames) = (recording::read(&args.recording)?, false);
    for frame in frames.by_ref() {
        let frame = frame?;
        has_frames = true;
        let (Some(recorded), Some(config)) = (&frame.plan, &frame.config) else { continue };
        if frame.hashed {
            let why = "hashes sort differently from names, so plans would differ; `ebbtide-sim run` can use it";
            bail!(UsageError(format!("{name} was recorded with --hash-names: {why}")));
        }
        // Under another config the planner keeps other timers, so it is given its own wherever the daemon was.
        let memory = remembered.as_ref().filter(|_| frame.follows).unwrap_or(&frame.memory);
        let given = given.map(|given| given.with_groups_found_in(Some(config)));
        let outcome = ebbtide_planner::plan(frame.input(given.as_ref().unwrap_or(config), memory));
        let mut differences = difference::between(recorded, &recording::decisions(&outcome.plan));
        if given.is_some() {
            differences.retain(Difference::is_of_an_action);
        }
        remembered = Some(outcome.memory);
        let (same, from) = result.map_or((0, frame.at), |so_far| (so_far.same, so_far.from));
        let is_same = differences.is_empty();
        let same = same + usize::from(is_same);
        result = Some(Replay { version: 1, same, from, until: frame.at, differences, damaged_segments: 0 });
        if !is_same {
            break;
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    anyhow::ensure!(
        has_frames,
        "{name} ends before its first pass is whole; it was cut short, or is still being written"
    );
    let fix = "record with `ebbtide run --record`, or give `ebbtide record --for` a --config";
    let result = result.ok_or_else(|| UsageError(format!("{name} holds no plans; {fix}")))?;
    Ok(Replay { damaged_segments: frames.count_damaged(), ..result })
}

fn print(Replay { same, from, until, differences, .. }: &Replay) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let plans = if *same == 1 { "plan" } else { "plans" };
    if differences.is_empty() {
        return writeln!(out, "No difference in {same} {plans}, from {from} to {until}.");
    }
    writeln!(out, "After {same} {plans} with no difference, the plan of {until} differs.")?;
    for Difference { path, recorded, replayed } in differences.iter().take(SHOWN_DIFFERENCES) {
        writeln!(out, "\n{}\n  recorded: {recorded}\n  replayed: {replayed}", path.join(".").escape_debug())?;
    }
    if differences.len() > SHOWN_DIFFERENCES {
        writeln!(out, "\nand {} more; see all with -o json", differences.len() - SHOWN_DIFFERENCES)?;
    }
    Ok(())
}
