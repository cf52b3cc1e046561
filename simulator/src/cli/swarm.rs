//! Hands `ebbtide-sim swarm` over to the program `ebbtide-swarm`, so that the simulator needs no Kubernetes client.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;

const PROGRAM: &str = "ebbtide-swarm";

#[derive(clap::Args)]
pub struct Args {
    /// The swarm's own flags. `ebbtide-sim swarm --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

/// Returns only if the program cannot be started. The one beside this program is preferred to one on `PATH`.
pub fn run(args: Args) -> anyhow::Result<()> {
    let beside = std::env::current_exe()?.with_file_name(PROGRAM);
    let program = if beside.exists() { beside } else { PROGRAM.into() };
    Err(Command::new(program).args(args.flags).exec()).with_context(|| {
        format!("cannot start {PROGRAM}; it comes with ebbtide, so run `cargo install --locked --path .`")
    })
}
