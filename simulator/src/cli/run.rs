//! `run` and `demo`: one load under one config.

use std::path::{Path, PathBuf};

use super::inputs::{InputArgs, Inputs};
use super::output::{OutputArgs, progress};
use crate::report::Report;
use crate::scenario::{BUILTIN, Scenario};
use crate::simulation::{Scaler, simulate};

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
    args.output.report(&run_one(&args.input.read()?, args.config.as_deref())?, false)
}

pub fn demo(output: &OutputArgs) -> anyhow::Result<()> {
    let (name, text) = BUILTIN[0];
    output.report(&run_one(&Inputs::of(Scenario::parse(text, Path::new(name))?)?, None)?, true)
}

fn run_one(inputs: &Inputs, config: Option<&Path>) -> anyhow::Result<Report> {
    simulate(&inputs.load, &inputs.policy(config)?, &Scaler::Ebbtide, &progress(1))
}
