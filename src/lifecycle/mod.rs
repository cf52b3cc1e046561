//! The loop, and the state machine that takes each machine from its order to its end.

mod observer;

use std::sync::Arc;

use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::model::Time;
use crate::provider::Providers;

pub use observer::{Happening, Observer, PassReport};

/// The time of day. Waiting is done with `tokio::time`, which the simulator pauses.
pub trait Clock: Send + Sync {
    fn now(&self) -> Time;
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

/// Runs the loop. It spawns no task, so dropping the future stops it at once, which is safe at any point.
pub async fn run(_parts: Parts) -> std::convert::Infallible {
    std::future::pending().await
}

/// Makes one pass, and carries out the steps of it that need no waiting.
pub async fn run_once(_parts: Parts) -> anyhow::Result<()> {
    anyhow::bail!("PLACEHOLDER")
}
