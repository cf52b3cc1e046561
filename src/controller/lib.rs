//! The loop, and the state machine that takes each machine from its order to its end.
//!
//! ```text
//! requested ──▶ booting ──▶ ready ──▶ draining ──▶ terminating ──▶ gone
//! (group/orders)   │ (group/booting)  ◀── returning ◀──┘ ▲           (departure/)
//!                  └────── failed, or never joined ──────┘
//! ```
//!
//! Nothing here waits for a call. Each turn of the loop compares the stored intent with what the cluster and the
//! providers show, and starts the calls that are missing. An answer changes the records, and the next turn goes on.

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

/// The time of day. Waiting is done with `tokio::time`, which the simulator pauses.
pub trait Clock: Send + Sync {
    fn now(&self) -> Time;

    /// How long the cluster and the providers are sure not to change by themselves. Only a simulation can tell.
    fn still_for(&self) -> Duration {
        Duration::ZERO
    }

    /// The least time between passes, where a simulation gives up exactness for speed.
    fn step(&self) -> Duration {
        Duration::ZERO
    }
}

/// A config, with the providers that it names.
pub struct Setup {
    pub config: Arc<Config>,
    pub providers: Providers,
}

/// What the loop is made of. The daemon and the simulator differ only in these.
#[derive(Clone)]
pub struct Parts {
    /// It changes when the config is reloaded. The sender may be dropped.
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

/// Runs the loop. It spawns no task, so dropping the future stops it at once, which is safe at any point.
pub async fn run(parts: Parts) -> Infallible {
    Engine::new(parts).run().await
}

/// Makes one pass, and carries out the steps of it that need no waiting.
pub async fn run_once(parts: Parts) -> anyhow::Result<()> {
    Engine::new(parts).run_once().await
}

/// Waits for the view, reads the stored state and asks the providers. It writes nothing.
pub async fn preview(setup: Arc<Setup>, cluster: Arc<dyn Cluster>, clock: Arc<dyn Clock>) -> Inputs {
    let parts = Parts { setup: watch::channel(setup).1, cluster, clock, observers: Vec::new(), seed: 0 };
    Engine::new(parts).preview().await
}
