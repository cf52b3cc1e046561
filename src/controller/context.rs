//! What every step of the loop shares: the time, the watch cache and the calls in flight.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::cluster::{Cluster, View};
use ebbtide_model::config::Config;
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;

use crate::calls::{PoolReply, Reply};
use crate::observer::{LoopEvent, Observer};
use crate::parts::Parts;
use crate::pending_writes::PendingWrites;
use crate::timing::{Clock, Timing};

pub(crate) struct Context {
    pub config: Arc<Config>,
    pub cluster: Arc<dyn Cluster>,
    pub clock: Arc<dyn Clock>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub seed: u64,
    pub timing: Timing,
    pub view: View,
    pub pending_writes: PendingWrites,
    /// The provider's ids of the groups that another autoscaler manages.
    pub foreign_groups: BTreeSet<Name>,
    pub calls: FuturesUnordered<BoxFuture<'static, Reply>>,
    pub first_failure: Option<String>,
}

impl Context {
    pub fn new(parts: &Parts, config: Arc<Config>) -> Self {
        Self {
            config,
            cluster: parts.cluster.clone(),
            clock: parts.clock.clone(),
            observers: parts.observers.clone(),
            seed: parts.seed,
            timing: Timing::new(parts.clock.now(), parts.seed),
            view: View { state: Arc::default(), stale_for: Duration::ZERO },
            pending_writes: PendingWrites::default(),
            foreign_groups: BTreeSet::new(),
            calls: FuturesUnordered::new(),
            first_failure: None,
        }
    }

    /// Starts an iteration: reads the clocks and the watch cache. Returns whether the cache has loaded.
    pub fn begin_iteration(&mut self) -> bool {
        self.timing.begin_iteration(self.clock.now());
        self.cluster.view().map(|view| self.view = view).is_some()
    }

    /// Starts a call. A later iteration hands the reply to the pool.
    pub fn call(&mut self, pool: &Name, call: impl Future<Output = PoolReply> + Send + 'static) {
        let pool = pool.clone();
        self.calls.push(call.map(|reply| Reply::Pool(pool, reply)).boxed());
    }

    pub fn tell(&self, what: &LoopEvent) {
        for observer in &self.observers {
            observer.happened(self.timing.now, what);
        }
    }

    pub fn failed(&mut self, pool: &Name, step: &'static str, subject: impl Display, error: impl Display) {
        let error = format!("{subject}: {error}");
        self.first_failure.get_or_insert_with(|| format!("in pool {pool}, the step {step} failed for {error}"));
        self.tell(&LoopEvent::Failed { pool: pool.clone(), step: step.into(), error });
    }
}
