//! The `ebbtide` command: its fronts (`cli`, `mcp`), the daemon, and what the commands do.

mod cli;
mod commands;
mod daemon;
mod import;
mod mcp;
mod telemetry;

/// Runs the `ebbtide` command with the arguments of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
