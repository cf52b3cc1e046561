//! `run` and `demo`: one load under one config.

use std::path::{Path, PathBuf};

use super::inputs::{InputArgs, Inputs};
use super::output::{OutputArgs, progress};
use crate::report::Report;
use crate::scenario::{BUILTIN, Scenario};
use crate::simulation::{Policy, Scaler, simulate};

#[derive(clap::Args)]
pub struct Args {
    /// The config to try [default: the scenario's or the recording's, or else one that is inferred]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let inputs = args.input.read()?;
    let policy = inputs.policy(args.config.as_deref())?;
    args.output.spare(inputs.files().chain(policy.files()))?;
    args.output.report(&run_one(&inputs, &policy)?, false)
}

pub fn demo(output: &OutputArgs) -> anyhow::Result<()> {
    let (name, text) = BUILTIN[0];
    let inputs = Inputs::of(Scenario::parse(text, Path::new(name))?)?;
    output.report(&run_one(&inputs, &inputs.policy(None)?)?, true)
}

fn run_one(inputs: &Inputs, policy: &Policy) -> anyhow::Result<Report> {
    simulate(&inputs.load, policy, &Scaler::Ebbtide, &progress(1))
}
