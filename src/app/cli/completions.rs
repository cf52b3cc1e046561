//! `ebbtide completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::plan::print;

#[derive(clap::Args)]
pub struct Args {
    /// For bash, put `source <(ebbtide completions bash)` in ~/.bashrc
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ebbtide", &mut script);
    print(&String::from_utf8_lossy(&script))
}
