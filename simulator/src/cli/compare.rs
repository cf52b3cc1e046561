//! `compare`: several configs and two baselines on one load.

use std::path::PathBuf;

use super::inputs::InputArgs;
use super::output::{OutputArgs, progress};
use crate::report::Comparison;
use crate::simulation::{Policy, Scaler, simulate_all};

const BASELINES: [&str; 2] = [
    "The fixed fleet is the dearest fleet of run 1, kept for the whole time.",
    "The Clusterman-style rule is a model of its sizing, with the groups and limits of run 1. It is not Clusterman itself.",
];

#[derive(clap::Args)]
pub struct Args {
    /// A config to try. Repeat it for each [default: the one that `run` would use]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Leave out the fixed fleet and the Clusterman-style rule. A config with a catalogue has neither
    #[arg(long)]
    no_baselines: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let inputs = args.input.read()?;
    let mut policies = args.config.iter().map(|path| inputs.policy(Some(path))).collect::<Result<Vec<_>, _>>()?;
    if policies.is_empty() {
        policies.push(inputs.policy(None)?);
    }
    args.output.spare(inputs.files().chain(policies.iter().flat_map(Policy::files)))?;
    // Both baselines resize groups of one kind.
    let has_baselines = !args.no_baselines && policies[0].config.groups().all(|(.., it)| it.requirements.is_none());
    let bar = progress(policies.len() + if has_baselines { BASELINES.len() } else { 0 });
    let runs: Vec<_> = policies.iter().map(|policy| (policy, Scaler::Ebbtide)).collect();
    let mut outcomes = simulate_all(&inputs.load, &runs, &bar)?;
    if has_baselines {
        let baselines = [Scaler::FixedFleet(outcomes[0].dearest_fleet.clone()), Scaler::Clusterman];
        outcomes.extend(simulate_all(&inputs.load, &baselines.map(|scaler| (&policies[0], scaler)), &bar)?);
    }
    drop(bar);
    let mut comparison = Comparison::new(&inputs.load, outcomes, None);
    if has_baselines {
        comparison.notes.extend(BASELINES.map(String::from));
    }
    args.output.comparison(&comparison)
}
