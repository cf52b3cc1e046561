//! What every step needs: the time, the view, and the means to start a call or ask for a later turn.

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

/// How far a view or a listing may lag behind our own writes before we stop expecting it to show them.
pub(super) const MAX_LAG: Duration = Duration::from_secs(60);
/// As good as never, and small enough to add to any instant.
const FOREVER: Duration = Duration::from_hours(24 * 3650);

/// Takes in the answer to a call.
pub(super) type Answered = Box<dyn FnOnce(&mut [PoolRun], &mut Context) + Send>;

pub(super) struct Context {
    pub config: Arc<Config>,
    pub cluster: Arc<dyn Cluster>,
    pub clock: Arc<dyn Clock>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub seed: u64,
    pub rng: ChaCha8Rng,
    /// The time of day of this turn. It is for what is stored; it may jump.
    pub now: Time,
    /// The steady time of this turn. Every wait that protects something is measured by it.
    pub instant: Instant,
    pub view: View,
    pub pending_writes: PendingWrites,
    /// The provider's ids of the groups that another autoscaler manages.
    pub foreign_groups: BTreeSet<Name>,
    /// The pools that have stored state, once they are known.
    pub stored_pools: Option<Vec<Name>>,
    pub calls: FuturesUnordered<BoxFuture<'static, Answered>>,
    /// When the next turn is due. Each turn works it out afresh.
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

    /// Reads the clocks and the view, and says whether the view is loaded.
    pub fn begin_turn(&mut self) -> bool {
        self.now = self.clock.now();
        self.instant = Instant::now();
        self.wake = self.after(FOREVER);
        self.cluster.view().map(|view| self.view = view).is_some()
    }

    /// Starts a call. A later turn hands its answer to `then`, with the pool as it is by that time.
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
            }) as Answered
        }));
    }

    pub fn after(&self, wait: Duration) -> Instant {
        self.instant + wait.min(FOREVER)
    }

    /// Whether that instant has come. If not, there will be a turn when it does.
    pub fn reached(&mut self, at: Instant) -> bool {
        if at > self.instant {
            self.wake = self.wake.min(at);
        }
        at <= self.instant
    }

    /// Whether so long has passed since then. If not, there will be a turn when it has.
    pub fn waited(&mut self, since: Instant, wait: Duration) -> bool {
        self.reached(since + wait.min(FOREVER))
    }

    pub fn replan_now(&mut self) {
        self.replan_at(self.instant);
    }

    pub fn replan_at(&mut self, at: Instant) {
        self.replan = Some(self.replan.map_or(at, |earlier| earlier.min(at)));
    }

    /// Between three quarters of the wait and all of it.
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
