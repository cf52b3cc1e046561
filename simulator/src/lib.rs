//! Runs ebbtide's own planner and controller on a virtual clock.
//!
//! The only stable Rust item is [`main`]. The hidden modules serve this package's tests.

mod cli;
mod input;
mod replay;
mod report;
mod scenario;
mod simulation;
#[doc(hidden)]
pub mod world;

/// Runs the `ebbtide-sim` command with the arguments of this process.
pub fn main() -> std::process::ExitCode {
    ebbtide_formats::exit::exit_code(cli::run())
}
