//! Tests of the real programs against a real control plane on loopback.
#![allow(clippy::unwrap_used)]

mod daemon;
mod deploy;
mod harness;
mod operate;
mod providers;
mod scheduler;
mod swarm;
