//! What the loop is given by the program that runs it.

use std::sync::Arc;

use ebbtide_model::cluster::Cluster;
use ebbtide_model::config::Config;
use ebbtide_model::provider::Providers;
use tokio::sync::watch;

use crate::observer::Observer;
use crate::timing::Clock;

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
