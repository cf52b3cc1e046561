//! The control loop, and the state machine that takes each machine from its order to its removal.
//!
//! ```text
//! requested ──▶ booting ──▶ ready ──▶ draining ──▶ terminating ──▶ gone
//! (groups/orders)  │ (groups/booting) ◀── returning ◀──┘ ▲           (removals/)
//!                  └────── failed, or never joined ──────┘
//! ```
//!
//! The loop never blocks on a call. Each iteration compares the stored intent with what the watch cache and the
//! providers' listings show, and starts the calls that are missing. The result of a call updates the records, and the
//! next iteration continues from there. An iteration runs the planner only when a pass is due.

mod clock_jumps;
mod context;
mod engine;
mod groups;
pub mod manual;
mod migrations;
mod observer;
mod pass;
mod pending_writes;
mod pool;
pub mod recording;
mod removals;
mod retry;
pub mod state;
mod triggers;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::Cluster;
use ebbtide_model::config::Config;
use ebbtide_model::provider::Providers;
use ebbtide_model::snapshot::Snapshot;
use ebbtide_model::{Brake, Time};
use ebbtide_planner::Memory;
use tokio::sync::watch;

use engine::Engine;

pub use observer::{LoopEvent, Observer, PassReport};

/// The wall clock. Sleeps use `tokio::time`, which the simulator pauses.
pub trait Clock: Send + Sync {
    fn now(&self) -> Time;

    /// How long the cluster and the providers are certain not to change on their own. Only the simulator can know.
    fn still_for(&self) -> Duration {
        Duration::ZERO
    }

    /// The minimum time between passes. The simulator raises it to trade accuracy for speed.
    fn step(&self) -> Duration {
        Duration::ZERO
    }
}

/// A config, with the providers that it names.
pub struct Setup {
    pub config: Arc<Config>,
    pub providers: Providers,
}

/// The loop's dependencies. The daemon and the simulator differ only in these.
#[derive(Clone)]
pub struct Parts {
    /// Receives a new value when the config is reloaded. The sender may be dropped.
    pub setup: watch::Receiver<Arc<Setup>>,
    pub cluster: Arc<dyn Cluster>,
    pub clock: Arc<dyn Clock>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub seed: u64,
}

/// What the loop would hand to the planner.
pub struct Inputs {
    pub snapshot: Snapshot,
    pub memory: Memory,
    pub brakes: Vec<Brake>,
}

/// Runs the loop. No task is spawned, so dropping the future stops the loop at once, which is safe at any point.
pub async fn run(parts: Parts) -> Infallible {
    Engine::new(parts).run().await
}

/// Makes one plan, and carries out those of its steps that need no long wait.
pub async fn run_once(parts: Parts) -> anyhow::Result<()> {
    Engine::new(parts).run_once().await
}

/// Gathers the planner's inputs from the watch cache, the stored state and the providers. Writes nothing.
pub async fn preview(setup: Arc<Setup>, cluster: Arc<dyn Cluster>, clock: Arc<dyn Clock>) -> Inputs {
    let parts = Parts { setup: watch::channel(setup).1, cluster, clock, observers: Vec::new(), seed: 0 };
    Engine::new(parts).preview().await
}
