//! `ebbtide plan`, and the flags and the loading that other commands share with it.

mod output;
mod situation;
pub(super) mod table;

pub(super) use output::{OutputArgs, WideOutputArgs, print, tell};
pub(super) use situation::{SituationArgs, SourceArgs};

// `explain` takes the same options.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) situation: SituationArgs,
    #[command(flatten)]
    pub(super) output: OutputArgs,
    /// List every node and pod in the table, not only the first few for each reason
    #[arg(long)]
    pub(super) all: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let situation = args.situation.load().await?;
    let (plan, partial) = (situation.plan(), situation.partial.as_ref());
    args.output.print_qualified((&plan, partial), || table::render(&plan, args.all, partial.is_some()))
}
