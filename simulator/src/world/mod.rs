//! A cluster and its providers, in memory and on tokio's clock.
//!
//! It plays everything around ebbtide: the API server, the scheduler, the controllers, the kubelets and the cloud. It
//! takes none of ebbtide's decisions. [`World::run`] must be polled for time to have any effect, and the runtime's
//! clock should be paused.

mod agenda;
mod api;
mod budgets;
mod cloud;
mod controllers;
mod demand;
mod devices;
mod gangs;
mod hosts;
mod market;
mod meter;
mod migrations;
mod nodes;
mod outages;
mod pods;
mod preemption;
mod scheduler;
mod services;
mod settings;
mod spread;
mod state;
mod truth;
mod volumes;
mod zones;

use std::convert::Infallible;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ebbtide_controller::{Clock, Parts, Setup};
use ebbtide_model::config::Config;
use ebbtide_model::provider::Provider;
use ebbtide_model::{Name, Time};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use agenda::Action;
pub use budgets::BudgetRule;
pub use controllers::Job;
pub use market::Market;
pub use meter::{Gauges, Meter};
pub use migrations::Image;
pub use settings::{GroupModel, MAX_PODS, Ordering, Settings};
pub use state::State;
pub use truth::{Blame, Disruption, DisruptionKind, End, EndCause, MachineRecord, Outage, Truth};

/// The name under which the world is every group's provider.
pub const PROVIDER: &str = "simulated";

/// It implements `Cluster`, `Provider` and `Clock`.
pub struct World {
    state: Mutex<State>,
    start: Time,
    started: Instant,
    keeps_state: bool,
    agenda_changed: Notify,
    cluster_changed: Notify,
    listing_changed: Notify,
}

impl World {
    /// An empty world. It must be made inside the runtime whose clock it follows.
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            start: settings.start,
            keeps_state: settings.keeps_state,
            state: Mutex::new(State::new(settings)),
            started: Instant::now(),
            agenda_changed: Notify::new(),
            cluster_changed: Notify::new(),
            listing_changed: Notify::new(),
        })
    }

    /// The world as it is now, to read or to change. Drop it before the next `await`.
    pub fn state(&self) -> StateGuard<'_> {
        let mut state = self.as_last_seen();
        let next_event = state.agenda.next_time();
        state.advance_to(self.now());
        StateGuard { world: self, state, next_event }
    }

    /// Without a look at the clock, which is the slow part.
    fn as_last_seen(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes things happen when their time comes.
    pub async fn run(&self) -> Infallible {
        loop {
            let next = self.state().agenda.next_time();
            let changed = self.agenda_changed.notified();
            match next.and_then(|next| self.started.checked_add(next.since(self.start))) {
                Some(deadline) => drop(tokio::time::timeout_at(deadline, changed).await),
                None => changed.await,
            }
        }
    }

    /// `config` with this world as the provider of every group.
    pub fn setup(self: &Arc<Self>, mut config: Config) -> Setup {
        for group in config.pools.iter_mut().flat_map(|pool| &mut pool.groups) {
            group.provider = Some(PROVIDER.into());
        }
        let provider: Arc<dyn Provider> = self.clone();
        Setup { config: Arc::new(config), providers: [(Name::from(PROVIDER), provider)].into() }
    }

    /// What `ebbtide_controller::run` needs to run in this world, with no observer.
    pub fn parts(self: &Arc<Self>, config: Config, seed: u64) -> Parts {
        let (_, setup) = watch::channel(Arc::new(self.setup(config)));
        Parts { setup, cluster: self.clone(), clock: self.clone(), observers: Vec::new(), seed }
    }
}

impl Clock for World {
    fn now(&self) -> Time {
        self.start + self.started.elapsed()
    }

    fn step(&self) -> Duration {
        self.state().settings.step
    }

    fn still_for(&self) -> Duration {
        let state = self.state();
        state.agenda.next_time().map_or(Duration::MAX, |next| next.since(state.now))
    }
}

/// When it is dropped, whoever waits for a change learns of it.
pub struct StateGuard<'a> {
    world: &'a World,
    state: MutexGuard<'a, State>,
    next_event: Option<Time>,
}

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for StateGuard<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        if std::mem::take(&mut self.state.cluster_changed) {
            self.world.cluster_changed.notify_one();
        }
        if std::mem::take(&mut self.state.listing_changed) {
            self.world.listing_changed.notify_one();
        }
        if self.state.agenda.next_time().is_some_and(|next| self.next_event.is_none_or(|known| next < known)) {
            self.world.agenda_changed.notify_one();
        }
    }
}
