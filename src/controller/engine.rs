//! The control loop: what wakes it, and the order of the steps within one iteration.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::cluster::Cluster;
use ebbtide_model::snapshot::ClusterState;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::calls::Reply;
use super::context::Context;
use super::parts::{Parts, Setup};
use super::pass::{Inputs, Passes};
use super::pool::PoolRun;
use super::timing::Clock;
use super::triggers::Triggers;

/// The shortest gap between passes. A pass that took longer is followed by a gap as long as itself.
const PASS_GAP: Duration = Duration::from_millis(25);
/// How long a pass waits for the first listings and stored state after a start or a reload. Without this wait, the
/// planner would buy from whichever group answered first.
const FIRST_ANSWERS: Duration = Duration::from_secs(3);
/// Bounds `catch_up`, so that a steady stream of call results cannot postpone a pass forever.
const STEPS_BEFORE_A_PASS: u32 = 8;
const SLOW_POLL_EVERY: Duration = Duration::from_secs(60);
/// How long `run_once` keeps carrying out the steps of its one plan.
const ONCE_AT_MOST: Duration = Duration::from_secs(120);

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

struct Engine {
    /// `None` once no reload can come.
    reloads: Option<watch::Receiver<Arc<Setup>>>,
    /// The configured pools in config order, followed by the pools that the config no longer names.
    pools: Vec<PoolRun>,
    cx: Context,
    passes: Passes,
    triggers: Triggers,
    reply: Option<Reply>,
    /// The pools that have stored state. `None` until listed, and empty once they have been adopted.
    stored_pools: Option<Vec<Name>>,
    reloaded: Option<Arc<Setup>>,
    next_tick: Instant,
    next_slow_poll: Instant,
    pass_not_before: Instant,
    /// The deadline for the first answers of new pools and groups. See [`FIRST_ANSWERS`].
    first_answers_by: Option<Instant>,
    no_state: Arc<ClusterState>,
}

impl Engine {
    fn new(mut parts: Parts) -> Self {
        let setup = parts.setup.borrow_and_update().clone();
        let cx = Context::new(&parts, setup.config.clone());
        let mut engine = Self {
            reloads: Some(parts.setup),
            pools: Vec::new(),
            passes: Passes::default(),
            triggers: Triggers::new(&cx.cluster, &setup.providers),
            reply: None,
            stored_pools: None,
            reloaded: None,
            next_tick: cx.timing.instant,
            next_slow_poll: cx.timing.instant,
            pass_not_before: cx.timing.instant,
            first_answers_by: None,
            no_state: Arc::default(),
            cx,
        };
        engine.configure(&setup);
        engine
    }

    async fn run(mut self) -> Infallible {
        loop {
            if self.begin_iteration() {
                self.iterate();
            } else {
                self.await_view();
            }
            self.wait().await;
        }
    }

    async fn run_once(mut self) -> anyhow::Result<()> {
        self.read_everything().await;
        self.passes.make(&mut self.pools, &mut self.cx);
        let began = self.cx.timing.instant;
        loop {
            self.begin_iteration();
            self.pools.iter_mut().for_each(|pool| pool.records.store.hurry());
            self.advance();
            let is_busy = !self.cx.calls.is_empty() || self.pools.iter().any(|pool| pool.is_mid_step(&self.cx));
            if !is_busy || self.cx.timing.waited(began, ONCE_AT_MOST) {
                return self.cx.first_failure.map_or(Ok(()), |failure| Err(anyhow::anyhow!(failure)));
            }
            self.wait().await;
        }
    }

    async fn preview(mut self) -> Inputs {
        self.read_everything().await;
        self.passes.inputs(&mut self.pools, &mut self.cx)
    }

    /// Waits for the watch cache to load, and for one result of every read of stored state and listings.
    async fn read_everything(&mut self) {
        while !self.begin_iteration() {
            self.await_view();
            self.wait().await;
        }
        self.tick();
        self.refresh();
        while let Some(reply) = self.cx.calls.next().await {
            self.reply = Some(reply);
            self.begin_iteration();
            self.adopt_stored_pools();
        }
    }

    fn begin_iteration(&mut self) -> bool {
        let has_view = self.cx.begin_iteration();
        if has_view {
            self.passes.follow_clock(&mut self.pools, &self.cx);
        }
        self.take_replies();
        if let Some(setup) = self.reloaded.take() {
            self.configure(&setup);
        }
        has_view
    }

    fn await_view(&mut self) {
        self.cx.observers.iter().for_each(|observer| observer.ticked(self.cx.timing.now));
        self.triggers.listen();
        self.cx.timing.wake =
            self.cx.timing.after(if self.triggers.any_fired() { PASS_GAP } else { self.cx.config.interval });
    }

    fn iterate(&mut self) {
        self.adopt_stored_pools();
        let is_tick = self.next_tick <= self.cx.timing.instant;
        let wants_refresh = is_tick || self.triggers.any_fired();
        // Start the calls that are ready first, since planning may take a while.
        self.advance();
        let mut refreshed = false;
        if (wants_refresh || self.wants_pass()) && self.cx.timing.reached(self.pass_not_before) {
            if is_tick {
                self.tick();
            }
            if wants_refresh {
                self.refresh();
                refreshed = true;
            }
            self.catch_up();
            self.cx.timing.wake = self.cx.timing.after(Duration::MAX);
            if self.has_first_answers() {
                self.passes.make(&mut self.pools, &mut self.cx);
            } else {
                self.cx.timing.wants_pass = true;
            }
            let now = Instant::now();
            self.pass_not_before = now + PASS_GAP.max(now - self.cx.timing.instant).max(self.cx.clock.step());
            self.advance();
        }
        if self.wants_pass() || self.triggers.any_fired() {
            self.cx.timing.wake = self.cx.timing.wake.min(self.pass_not_before);
        }
        self.cx.timing.wake = self.cx.timing.wake.min(self.next_useful_tick(refreshed).max(self.pass_not_before));
    }

    /// Applies the results of finished calls and starts their follow-ups, so that one plan sees them all.
    fn catch_up(&mut self) {
        for _ in 0..STEPS_BEFORE_A_PASS {
            let any_replies = self.take_replies();
            if let Some(view) = self.cx.cluster.view() {
                self.cx.view = view;
            }
            if !any_replies {
                break;
            }
            self.advance();
        }
    }

    fn wants_pass(&mut self) -> bool {
        self.cx.timing.replan.is_some_and(|at| self.cx.timing.reached(at)) || self.cx.timing.wants_pass
    }

    /// When the next periodic tick is needed. The simulator can promise that nothing will change for a while, and the
    /// ticks until then are skipped.
    fn next_useful_tick(&self, refreshed: bool) -> Instant {
        if !refreshed || !self.cx.calls.is_empty() || !self.cx.pending_writes.is_empty() {
            return self.next_tick;
        }
        let idle_for = self.pools.iter().map(|pool| pool.idle_for(&self.cx)).fold(self.cx.clock.still_for(), Ord::min);
        self.next_tick.max(self.cx.timing.after(idle_for))
    }

    fn has_first_answers(&mut self) -> bool {
        if self.passes.any_made() && self.pools.iter().all(PoolRun::has_first_answers) || self.cx.calls.is_empty() {
            return true;
        }
        let deadline = *self.first_answers_by.get_or_insert(self.cx.timing.after(FIRST_ANSWERS));
        deadline <= self.cx.timing.instant
    }

    fn advance(&mut self) {
        // A pool's stored state may have loaded since this iteration began, and its timestamps need adjusting first.
        self.passes.follow_clock(&mut self.pools, &self.cx);
        if self.passes.any_made() {
            self.pools.iter_mut().for_each(|pool| pool.advance(&mut self.cx));
        }
    }

    fn tick(&mut self) {
        self.cx.observers.iter().for_each(|observer| observer.ticked(self.cx.timing.now));
        self.next_tick = self.cx.timing.after(self.cx.config.interval);
        self.pools.iter_mut().for_each(|pool| pool.poll_state(&mut self.cx));
        if self.next_slow_poll <= self.cx.timing.instant {
            self.next_slow_poll = self.cx.timing.after(SLOW_POLL_EVERY);
            self.slow_poll();
        }
    }

    fn refresh(&mut self) {
        self.triggers.listen();
        self.pools.iter_mut().for_each(|pool| pool.groups.refresh(&mut self.cx));
    }

    /// Reads what seldom changes: the groups that Cluster Autoscaler manages and, once, the pools that have stored
    /// state. After a failure the previous result is kept.
    fn slow_poll(&mut self) {
        let cluster = self.cx.cluster.clone();
        let wants_pools = self.stored_pools.is_none();
        self.cx.calls.push(Box::pin(async move {
            let pools = async { if wants_pools { cluster.stored_pools().await.ok() } else { None } };
            let (foreign_groups, stored_pools) = futures::join!(cluster.foreign_groups(), pools);
            Reply::SlowPoll { foreign_groups, stored_pools }
        }));
    }

    fn receive(&mut self, reply: Reply) {
        let cx = &mut self.cx;
        match reply {
            Reply::Pool(name, reply) => {
                if let Some(pool) = self.pools.iter_mut().find(|pool| *pool.name() == name) {
                    pool.receive(reply, cx);
                }
            }
            Reply::SlowPoll { foreign_groups, stored_pools } => {
                match foreign_groups.map(BTreeSet::from_iter) {
                    Ok(groups) if groups == cx.foreign_groups => {}
                    Ok(groups) => (cx.foreign_groups, cx.timing.wants_pass) = (groups, true),
                    Err(error) => tracing::debug!(%error, "cannot tell whether Cluster Autoscaler is running"),
                }
                cx.timing.wants_pass |= stored_pools.is_some();
                self.stored_pools = stored_pools.or(self.stored_pools.take());
            }
            Reply::StatusUpdated { pool, update, result } => {
                self.passes.status_writes.receive(&pool, *update, result, cx)
            }
            Reply::MigrationRecorded { migration, record, result } => {
                self.passes.migration_writes.receive(*migration, *record, result, cx);
            }
        }
    }

    /// Tracks the pools that have stored state but are not in the config. A pool that was removed from the config while
    /// the daemon was down may have left taints to clean up.
    fn adopt_stored_pools(&mut self) {
        for name in self.stored_pools.as_mut().map(std::mem::take).unwrap_or_default() {
            if self.pools.iter().all(|pool| *pool.name() != name) {
                let mut pool = PoolRun::new(name);
                pool.poll_state(&mut self.cx);
                self.pools.push(pool);
            }
        }
    }

    fn configure(&mut self, setup: &Setup) {
        let mut before = std::mem::take(&mut self.pools);
        for config in &setup.config.pools {
            let known = before.iter().position(|pool| *pool.name() == config.name).map(|at| before.remove(at));
            let mut pool = known.unwrap_or_else(|| PoolRun::new(config.name.clone()));
            pool.configure(config, &setup.providers);
            self.pools.push(pool);
        }
        before.iter_mut().for_each(PoolRun::unconfigure);
        self.pools.append(&mut before);
        self.cx.config = setup.config.clone();
        self.cx.timing.replan_now();
        self.passes.forget_config();
        self.triggers = Triggers::new(&self.cx.cluster, &setup.providers);
        self.next_tick = self.cx.timing.instant;
        self.first_answers_by = None;
    }

    /// Applies the result of every finished call. Returns whether there were any.
    fn take_replies(&mut self) -> bool {
        let mut any = false;
        while let Some(reply) = self.reply.take().or_else(|| self.cx.calls.next().now_or_never().flatten()) {
            self.receive(reply);
            any = true;
        }
        any
    }

    async fn wait(&mut self) {
        // Release the cluster state while asleep: as long as we hold it, the watch cache must copy it to apply a
        // change. The next iteration takes a new one.
        self.cx.view.state = self.no_state.clone();
        let reload = async {
            match &mut self.reloads {
                Some(reloads) => reloads.changed().await.ok().map(|()| reloads.borrow_and_update().clone()),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(reply) = self.cx.calls.next() => self.reply = Some(reply),
            setup = reload => match setup {
                Some(setup) => self.reloaded = Some(setup),
                None => self.reloads = None,
            },
            () = self.triggers.fire() => {}
            () = sleep_until(self.cx.timing.wake) => {}
        }
    }
}
