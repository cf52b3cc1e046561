//! The world as the daemon sees it through the weather.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use ebbtide_controller::Clock;
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, StoredState, SurgeStep, View};
use ebbtide_model::provider::{GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{
    GroupKey, Listing, MigrationRecord, Name, Node, NodeEdit, NodeRef, Pod, PodRef, StatusUpdate, Time,
};
use ebbtide_sim::world::World;
use tokio::time::{Instant, timeout_at};

use super::invariants::Referee;
use super::weather::{Guard, Weather};

pub const LONGEST_VIEW_LAG: Duration = Duration::from_secs(45);
pub const LONGEST_LAG: Duration = Duration::from_secs(10);

/// What reads give until a time.
struct Frozen<T> {
    value: T,
    until: Instant,
}

impl<T: Clone> Frozen<T> {
    fn get(&self) -> Option<T> {
        (Instant::now() < self.until).then(|| self.value.clone())
    }
}

#[derive(Default)]
struct Lags {
    view: Option<Frozen<Arc<ClusterState>>>,
    /// Since when the watch is known to be broken.
    broken: Option<Instant>,
    listings: BTreeMap<GroupKey, Frozen<Arc<Listing>>>,
    stored: BTreeMap<Name, Frozen<Option<StoredState>>>,
}

pub struct Faulty {
    world: Arc<World>,
    pub weather: Weather,
    referee: Arc<Referee>,
    lags: Mutex<Lags>,
}

impl Faulty {
    pub fn new(world: Arc<World>, referee: Arc<Referee>, seed: u64) -> Self {
        Self { world, weather: Weather::new(seed), referee, lags: Mutex::default() }
    }

    /// `is_known` makes it a broken watch, and otherwise it lags in silence. A view that is frozen already stays so.
    pub fn freeze_view(&self, duration: Duration, is_known: bool) {
        let mut lags = self.lags.lock().unwrap();
        if lags.view.as_ref().and_then(Frozen::get).is_none() {
            lags.view = Some(Frozen { value: self.world.state().cluster().clone(), until: Instant::now() + duration });
            lags.broken = is_known.then(Instant::now);
        }
    }

    pub fn freeze_listing(&self, group: &GroupKey, duration: Duration) {
        let listings = &mut self.lags.lock().unwrap().listings;
        if listings.get(group).and_then(Frozen::get).is_none() {
            let value = self.world.state().listing(group).unwrap().clone();
            listings.insert(group.clone(), Frozen { value, until: Instant::now() + duration });
        }
    }

    /// A new process lists afresh. A provider's lag outlives it.
    pub fn restarted(&self) {
        let mut lags = self.lags.lock().unwrap();
        (lags.view, lags.stored) = (None, BTreeMap::new());
        self.hinder();
        if self.weather.lacks(Guard::StoredIntent) {
            self.world.state().stored.clear();
        }
    }

    fn lagging_state(&self) -> Arc<ClusterState> {
        Cluster::view(self).unwrap().state
    }

    async fn read<T>(
        &self,
        name: &'static str,
        effect: impl Future<Output = Result<T, ClusterError>>,
    ) -> Result<T, ClusterError> {
        self.weather
            .call(name, "", effect, |_| ClusterError::Unavailable("429 or 500".into()))
            .await
            .inspect_err(|_| self.hinder())
    }

    async fn write<T>(
        &self,
        name: &'static str,
        effect: impl Future<Output = Result<T, ClusterError>>,
    ) -> Result<T, ClusterError> {
        let effect = async {
            if self.weather.rolls(|chances| chances.lag) {
                self.freeze_view(self.weather.up_to(LONGEST_VIEW_LAG), false);
            }
            let answer = effect.await;
            self.referee.check_limits();
            answer
        };
        let fault = |is_conflict| match is_conflict {
            true => ClusterError::Conflict("it".into()),
            false => ClusterError::Unavailable("429, 500 or a timeout".into()),
        };
        self.weather.call(name, "", effect, fault).await.inspect_err(|_| self.hinder())
    }

    fn hinder(&self) {
        self.referee.notes().owed.hindered(self.world.now());
    }

    async fn change<T>(
        &self,
        name: &'static str,
        group: &GroupSpec,
        effect: impl Future<Output = Result<T, ProviderError>>,
    ) -> Result<T, ProviderError> {
        let effect = async {
            if self.weather.rolls(|chances| chances.lag) {
                self.freeze_listing(&group.key, self.weather.up_to(LONGEST_LAG));
            }
            let answer = effect.await;
            self.referee.check_limits();
            answer
        };
        let fault = |is_conflict| match is_conflict {
            true => ProviderError::Conflict("409".into()),
            false => ProviderError::Unavailable("429, 500 or a timeout".into()),
        };
        self.weather.call(name, &group.key.group, effect, fault).await
    }
}

/// Also returns when a lag ends.
async fn changed_or_thawed(changed: impl Future<Output = ()>, thaws: Vec<Instant>) {
    match thaws.into_iter().filter(|at| *at > Instant::now()).min() {
        Some(thaw) => drop(timeout_at(thaw, changed).await),
        None => changed.await,
    }
}

#[async_trait]
impl Cluster for Faulty {
    fn view(&self) -> Option<View> {
        let lags = self.lags.lock().unwrap();
        let stale_for = lags.broken.map_or(Duration::ZERO, |since| since.elapsed());
        lags.view.as_ref().and_then(Frozen::get).map(|state| View { state, stale_for }).or_else(|| self.world.view())
    }

    async fn changed(&self) {
        let thaws = self.lags.lock().unwrap().view.iter().map(|frozen| frozen.until).collect();
        changed_or_thawed(Cluster::changed(&*self.world), thaws).await;
    }

    async fn read_node(&self, name: &Name) -> Result<Option<Node>, ClusterError> {
        self.read("read_node", self.world.read_node(name)).await
    }

    async fn read_pods_on(&self, node: &Name) -> Result<Vec<Pod>, ClusterError> {
        if self.weather.lacks(Guard::FreshReads) {
            return Ok(self.lagging_state().pods_on(node).to_vec());
        }
        self.read("read_pods_on", self.world.read_pods_on(node)).await
    }

    async fn edit_node(&self, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError> {
        self.write("edit_node", self.world.edit_node(node, edit)).await
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), ClusterError> {
        self.write("delete_node", self.world.delete_node(node)).await
    }

    async fn evict(&self, pod: &PodRef, grace: Option<Duration>) -> Result<Evicted, ClusterError> {
        self.referee.notes().owed.sent(pod);
        if self.weather.lacks(Guard::EvictionApi) {
            return self.delete_pod(pod).await.map(|()| Evicted::Accepted);
        }
        self.write("evict", self.world.evict(pod, grace)).await
    }

    async fn delete_pod(&self, pod: &PodRef) -> Result<(), ClusterError> {
        self.write("delete_pod", self.world.delete_pod(pod)).await
    }

    async fn nominate(&self, pod: &PodRef, node: &Name) -> Result<(), ClusterError> {
        self.write("nominate", self.world.nominate(pod, node)).await
    }

    async fn set_deletion_cost(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), ClusterError> {
        self.write("set_deletion_cost", self.world.set_deletion_cost(pod, cost)).await
    }

    async fn surge(&self, pod: &PodRef, step: SurgeStep) -> Result<Evicted, ClusterError> {
        if step != SurgeStep::Undo {
            self.referee.notes().owed.sent(pod);
        }
        self.write("surge", self.world.surge(pod, step)).await
    }

    async fn record_migration(
        &self,
        name: &Name,
        revision: &Name,
        record: &MigrationRecord,
    ) -> Result<(), ClusterError> {
        self.write("record_migration", self.world.record_migration(name, revision, record)).await
    }

    async fn update_status(&self, update: &StatusUpdate) -> Result<(), ClusterError> {
        self.write("update_status", self.world.update_status(update)).await
    }

    async fn load_state(&self, pool: &Name) -> Result<Option<StoredState>, ClusterError> {
        let effect = async {
            let lagging = self.lags.lock().unwrap().stored.get(pool).and_then(Frozen::get);
            Ok(lagging.unwrap_or_else(|| self.world.state().stored.get(pool).cloned()))
        };
        self.read("load_state", effect).await
    }

    async fn store_state(&self, pool: &Name, state: &StoredState) -> Result<Name, ClusterError> {
        let effect = async {
            if self.weather.rolls(|chances| chances.lag) {
                let (value, until) = (self.world.state().stored.get(pool).cloned(), self.weather.up_to(LONGEST_LAG));
                self.lags.lock().unwrap().stored.insert(pool.clone(), Frozen { value, until: Instant::now() + until });
            }
            self.world.store_state(pool, state).await
        };
        self.write("store_state", effect).await
    }

    async fn stored_pools(&self) -> Result<Vec<Name>, ClusterError> {
        self.read("stored_pools", async { Ok(self.world.state().stored.keys().cloned().collect()) }).await
    }

    async fn foreign_groups(&self) -> Result<Vec<Name>, ClusterError> {
        self.read("foreign_groups", self.world.foreign_groups()).await
    }
}

#[async_trait]
impl Provider for Faulty {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        let effect = async {
            let lagging = self.lags.lock().unwrap().listings.get(&group.key).and_then(Frozen::get);
            lagging.map_or_else(|| self.world.state().listing(&group.key).cloned(), Ok)
        };
        self.weather.call("list", &group.key.group, effect, |_| ProviderError::Unavailable("429 or 500".into())).await
    }

    async fn changed(&self) {
        let thaws = self.lags.lock().unwrap().listings.values().map(|frozen| frozen.until).collect();
        changed_or_thawed(Provider::changed(&*self.world), thaws).await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let effect = async {
            let target = self.world.state().listing(&group.key)?.target;
            let order = match (order, target) {
                (&Order::Target { from, to }, Some(target))
                    if from < to && self.weather.lacks(Guard::GuardedOrders) =>
                {
                    Order::Target { from: target, to: target + to - from }
                }
                _ => order.clone(),
            };
            self.world.order(group, &order).await
        };
        self.change("order", group, effect).await
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        self.change("remove", group, self.world.remove(group, machine)).await
    }

    async fn joined(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        self.change("joined", group, self.world.joined(group, machine)).await
    }
}

impl Clock for Faulty {
    fn now(&self) -> Time {
        Time::from_millis(self.world.now().millis() + 1000 * self.weather.now().clock_error)
    }
}
