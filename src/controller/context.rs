//! The state that every step of the loop shares: the clocks, the watch cache, the calls in flight and the next wake-up.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::{Cluster, View};
use ebbtide_model::config::Config;
use ebbtide_model::{Name, Time};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::pending_writes::PendingWrites;
use super::pool::PoolRun;
use super::{Clock, LoopEvent, Observer, Parts, migrations};

/// How long the watch cache or a provider's listing may lag behind one of our writes before we stop waiting for it.
pub(super) const MAX_LAG: Duration = Duration::from_secs(60);
/// Stands in for "never", and is small enough to add to any `Instant` without overflow.
const FOREVER: Duration = Duration::from_hours(24 * 3650);

/// A callback that applies the result of a finished call to the loop's state.
pub(super) type Completion = Box<dyn FnOnce(&mut [PoolRun], &mut Context) + Send>;

pub(super) struct Context {
    pub config: Arc<Config>,
    pub cluster: Arc<dyn Cluster>,
    pub clock: Arc<dyn Clock>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub seed: u64,
    pub rng: ChaCha8Rng,
    /// The wall-clock time of this iteration, for timestamps that are stored. The wall clock may jump.
    pub now: Time,
    /// The monotonic time of this iteration. Safety waits use this, so that a clock jump cannot cut them short.
    pub instant: Instant,
    pub view: View,
    pub pending_writes: PendingWrites,
    /// The provider's ids of the groups that another autoscaler manages.
    pub foreign_groups: BTreeSet<Name>,
    /// The pools that have stored state. `None` until listed, and empty once the engine has adopted them.
    pub stored_pools: Option<Vec<Name>>,
    pub calls: FuturesUnordered<BoxFuture<'static, Completion>>,
    /// When the next iteration is due. Each iteration computes this from scratch.
    pub wake: Instant,
    /// Something that the planner reads may have changed.
    pub wants_pass: bool,
    /// When to plan even if nothing has changed.
    pub replan: Option<Instant>,
    pub first_failure: Option<String>,
    pub migration_writes: migrations::Writes,
}

impl Context {
    pub fn new(parts: &Parts, config: Arc<Config>) -> Self {
        let instant = Instant::now();
        Self {
            config,
            cluster: parts.cluster.clone(),
            clock: parts.clock.clone(),
            observers: parts.observers.clone(),
            seed: parts.seed,
            rng: ChaCha8Rng::seed_from_u64(parts.seed),
            now: parts.clock.now(),
            instant,
            view: View { state: Arc::default(), stale_for: Duration::ZERO },
            pending_writes: PendingWrites::default(),
            foreign_groups: BTreeSet::new(),
            stored_pools: None,
            calls: FuturesUnordered::new(),
            wake: instant,
            wants_pass: true,
            replan: None,
            first_failure: None,
            migration_writes: migrations::Writes::new(),
        }
    }

    /// Starts an iteration: reads the clocks and the watch cache. Returns whether the cache has loaded.
    pub fn begin_iteration(&mut self) -> bool {
        self.now = self.clock.now();
        self.instant = Instant::now();
        self.wake = self.after(FOREVER);
        self.cluster.view().map(|view| self.view = view).is_some()
    }

    /// Starts an async call. A later iteration passes the result to `then`, with the pool's state at that time.
    pub fn call<T: Send + 'static>(
        &mut self,
        pool: &Name,
        call: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut PoolRun, &mut Self, T) + Send + 'static,
    ) {
        let name = pool.clone();
        self.calls.push(Box::pin(async move {
            let answer = call.await;
            Box::new(move |pools: &mut [PoolRun], cx: &mut Self| {
                if let Some(pool) = pools.iter_mut().find(|pool| pool.name == name) {
                    then(pool, cx, answer);
                }
            }) as Completion
        }));
    }

    pub fn after(&self, wait: Duration) -> Instant {
        self.instant + wait.min(FOREVER)
    }

    /// Whether `at` has been reached. If not, schedules an iteration for that instant.
    pub fn reached(&mut self, at: Instant) -> bool {
        if at > self.instant {
            self.wake = self.wake.min(at);
        }
        at <= self.instant
    }

    /// Whether `wait` has elapsed since `since`. If not, schedules an iteration for when it will have.
    pub fn waited(&mut self, since: Instant, wait: Duration) -> bool {
        self.reached(since + wait.min(FOREVER))
    }

    pub fn replan_now(&mut self) {
        self.replan_at(self.instant);
    }

    pub fn replan_at(&mut self, at: Instant) {
        self.replan = Some(self.replan.map_or(at, |earlier| earlier.min(at)));
    }

    /// A random duration between 75% and 100% of `wait`.
    pub fn jittered(&mut self, wait: Duration) -> Duration {
        let millis = wait.min(FOREVER).as_millis() as u64;
        Duration::from_millis(self.rng.random_range(millis - millis / 4..=millis))
    }

    pub fn tell(&self, what: &LoopEvent) {
        for observer in &self.observers {
            observer.happened(self.now, what);
        }
    }

    pub fn failed(&mut self, pool: &Name, step: &'static str, subject: impl Display, error: impl Display) {
        let error = format!("{subject}: {error}");
        self.first_failure.get_or_insert_with(|| format!("in pool {pool}, the step {step} failed for {error}"));
        self.tell(&LoopEvent::Failed { pool: pool.clone(), step: step.into(), error });
    }
}
