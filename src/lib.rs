//! ebbtide grows and shrinks pools of Kubernetes nodes.
//!
//! Its stable interfaces are the command line, the config, the JSON and the metrics. The only stable Rust item is
//! [`main`]. The hidden modules serve `ebbtide-sim`, which is released in step with this crate.

#[doc(hidden)]
pub mod audit;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod config;
mod daemon;
#[doc(hidden)]
pub mod explain;
mod import;
#[doc(hidden)]
pub mod lifecycle;
mod mcp;
#[doc(hidden)]
pub mod model;
mod operate;
#[doc(hidden)]
pub mod planner;
#[doc(hidden)]
pub mod provider;
#[doc(hidden)]
pub mod recording;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod telemetry;

/// Runs the `ebbtide` command with the arguments of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
