//! A world, a daemon that is started again whenever it crashes, and short ways to set up and look at both.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_controller::state::{Pause, PoolState, set_pause};
use ebbtide_controller::{Clock, LoopEvent, Parts, Setup};
use ebbtide_formats::config::parse_config;
use ebbtide_model::config::{Config, CountOrPercent};
use ebbtide_model::provider::Provider;
use ebbtide_model::{
    BrakeKind, Budget, GroupKey, Labels, Name, Node, ObjectKey, Owner, Pod, PodSpec, Resources, Selector, Time, keys,
};
use ebbtide_sim::world::{BudgetRule, GroupModel, PROVIDER, Settings, World};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::invariants::Referee;
use super::protections::ZoneOutage;
use super::weather::Outage;
use super::wrappers::Faulty;

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn mins(minutes: u64) -> Duration {
    Duration::from_mins(minutes)
}

/// A group of four-core machines, in YAML.
pub fn group(name: &str, price: f64) -> String {
    format!("{{name: {name}, price: {price}, node: {{allocatable: {{cpu: 4, memory: 16Gi, pods: 110}}}}}}")
}

/// A pool with short timers.
pub fn pool(name: &str, groups: &[String]) -> String {
    format!(
        "{{name: {name}, max_nodes: 20, startup_timeout: 3m, \
         scale_down: {{after: 1m, dead_after: 2m, partition_timeout: 20m}}, \
         drain: {{timeout: 4m, retry_after: 5m}}, brakes: {{hold: 5m, max_back_off: 4m}}, groups: [{}]}}",
        groups.join(", ")
    )
}

pub fn config(pools: &[String]) -> Config {
    parse_config(&format!("pools: [{}]", pools.join(", ")), Path::new("test.yaml")).unwrap()
}

/// The pool `main` with the group `std`.
pub fn plain_config() -> Config {
    config(&[pool("main", &[group("std", 1.0)])])
}

/// A pod of a Deployment, which takes ten seconds to stop.
pub fn pod(service: &str, millicores: i64) -> PodSpec {
    PodSpec {
        namespace: "apps".into(),
        labels: Labels::from_iter([("app", service), (keys::POD_TEMPLATE_HASH, "v1")]),
        owner: Some(Owner { kind: "ReplicaSet".into(), name: format!("{service}-v1").into() }),
        requests: Resources::new(millicores, 1 << 28, 1),
        grace_seconds: 10,
        ..PodSpec::default()
    }
}

/// A pod that runs to completion.
pub fn job(name: &str, millicores: i64) -> PodSpec {
    let owner = Some(Owner { kind: "Job".into(), name: name.into() });
    PodSpec { owner, runs_to_completion: true, ..pod(name, millicores) }
}

pub fn pinned(spec: PodSpec) -> PodSpec {
    PodSpec { annotations: Labels::from_iter([(keys::SAFE_TO_EVICT[0], "false")]), ..spec }
}

pub fn in_pool(pool: &str, spec: PodSpec) -> PodSpec {
    PodSpec { node_selector: Selector::from_labels(&Labels::from_iter([(keys::POOL, pool)])), ..spec }
}

pub struct Bench {
    pub world: Arc<World>,
    pub faulty: Arc<Faulty>,
    pub referee: Arc<Referee>,
    setup: watch::Sender<Arc<Setup>>,
    daemon: Option<BoxFuture<'static, Infallible>>,
    down_until: Instant,
    seed: u64,
}

impl Bench {
    pub fn new(config: Config) -> Self {
        Self::seeded(config, 0, |_, _| {})
    }

    pub fn seeded(config: Config, seed: u64, shape: impl FnMut(&str, &mut GroupModel)) -> Self {
        let successor_delay = Duration::from_millis(100);
        Self::in_world(config, Settings { seed, successor_delay, ..Settings::default() }, shape)
    }

    pub fn in_world(config: Config, settings: Settings, mut shape: impl FnMut(&str, &mut GroupModel)) -> Self {
        let (seed, world) = (settings.seed, World::new(settings));
        for (key, pool, group) in config.groups() {
            let mut model = GroupModel { boot: secs(30), ..GroupModel::promised(pool, group) };
            shape(&group.name, &mut model);
            world.state().add_group(key, model);
        }
        let referee = Arc::new(Referee::new(world.clone()));
        let faulty = Arc::new(Faulty::new(world.clone(), referee.clone(), seed));
        let setup = watch::Sender::new(Arc::new(world.setup(Config::default())));
        let bench = Self { world, faulty, referee, setup, daemon: None, down_until: Instant::now(), seed };
        bench.reload(|own| *own = config);
        bench
    }

    pub fn reload(&self, change: impl FnOnce(&mut Config)) {
        let mut config = Config::clone(&self.setup.borrow().config);
        change(&mut config);
        let (config, provider): (_, Arc<dyn Provider>) = (self.world.setup(config).config, self.faulty.clone());
        self.referee.notes().config = config.clone();
        self.setup.send_replace(Arc::new(Setup { config, providers: [(PROVIDER.into(), provider)].into() }));
    }

    pub fn parts(&self) -> Parts {
        let (cluster, clock) = (self.faulty.clone(), self.faulty.clone());
        Parts { setup: self.setup.subscribe(), cluster, clock, observers: vec![self.referee.clone()], seed: self.seed }
    }

    pub fn crash(&mut self, down_for: Duration) {
        (self.daemon, self.down_until) = (None, Instant::now() + down_for);
    }

    pub async fn run(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            if self.daemon.is_none() && self.down_until <= Instant::now() {
                self.faulty.restarted();
                self.faulty.weather.crashed.notified().now_or_never();
                self.daemon = Some(ebbtide_controller::run(self.parts()).boxed());
            }
            let mut down = std::future::pending().boxed();
            let until = if self.daemon.is_some() { end } else { end.min(self.down_until) };
            let has_crashed = tokio::select! {
                biased;
                () = self.faulty.weather.crashed.notified() => true,
                () = sleep_until(until) => false,
                never = self.world.run() => match never {},
                never = self.daemon.as_mut().unwrap_or(&mut down) => match never {},
            };
            if has_crashed {
                self.crash(self.faulty.weather.up_to(secs(5)));
            }
        }
    }

    /// Fails the test if it does not come true in time. Returns how long it took, to a quarter of a second.
    pub async fn until(&mut self, within: Duration, is_true: impl Fn(&Self) -> bool) -> Duration {
        let began = Instant::now();
        while !is_true(self) {
            assert!(began.elapsed() < within, "not within {within:?}:\n{}", self.story());
            self.run(Duration::from_millis(250)).await;
        }
        began.elapsed()
    }

    /// Runs until the cluster is in order, and checks that nothing was harmed on the way.
    pub async fn settles(&mut self, within: Duration) {
        self.until(within, |bench| bench.referee.unfinished().is_empty()).await;
        assert_eq!(self.referee.harm(), [""; 0], "{}", self.story());
    }

    pub fn story(&self) -> String {
        let unfinished = self.referee.unfinished();
        let notes = self.referee.notes();
        let lines = notes.events.iter().map(|(at, what)| format!("{at} {what:?}\n"));
        format!(
            "{}now: {}\nbrakes: {:?}\nkept: {:?}\nunfinished: {unfinished:?}",
            lines.collect::<String>(),
            self.now(),
            notes.brakes,
            notes.kept
        )
    }

    pub fn now(&self) -> Time {
        self.world.now()
    }

    pub fn key(&self, group: &str) -> GroupKey {
        self.setup.borrow().config.groups().map(|(key, ..)| key).find(|key| key.group == group).unwrap()
    }

    pub fn scale(&self, spec: &PodSpec, replicas: u32) {
        self.world.state().scale(spec.labels.get("app").unwrap(), &spec.clone().into(), replicas);
    }

    pub fn add_machine(&self, group: &str) -> Name {
        let key = self.key(group);
        self.referee.allow_for(&key);
        self.world.state().add_machine(&key).unwrap()
    }

    /// Binds pods to a node, whatever its taints.
    pub fn place(&self, node: &Name, spec: &PodSpec, count: u32) {
        let (service, mut state) = (spec.labels.get("app").unwrap(), self.world.state());
        for n in 0..count {
            let name = format!("{service}-{node}-{n}").into();
            let (node, at) = (Some(node.clone()), Some(state.now()));
            let pod = Pod { name, spec: spec.clone().into(), node, created: at, started: at, ..Pod::default() };
            state.adopt_pod(service, &pod);
        }
    }

    /// A node with this many pods of `web`, and a pinned one that has room for them.
    pub fn node_to_drain(&self, pods: u32) -> Name {
        let (node, other) = (self.add_machine("std"), self.add_machine("std"));
        self.place(&node, &pod("web", 500), pods);
        self.place(&other, &pinned(pod("db", 1000)), 1);
        node
    }

    pub fn budget(&self, service: &str, max_unavailable: u32) {
        self.budget_of(service, BudgetRule::MaxUnavailable(CountOrPercent::Count(max_unavailable)));
    }

    pub fn budget_of(&self, service: &str, rule: BudgetRule) {
        let selector = Some(Selector::from_labels(&Labels::from_iter([("app", service)])));
        let budget = Budget { key: ObjectKey::new("apps", service), selector, ..Budget::default() };
        self.world.state().add_budget(budget, rule);
    }

    pub fn add_volume(&self, node: &Name) {
        self.world.state().add_local_volume(node);
        self.referee.notes().volumes.insert(node.clone(), (self.now(), None));
    }

    pub fn delete_volume(&self, node: &Name) {
        self.world.state().delete_local_volume(node);
        self.referee.notes().volumes.get_mut(node).unwrap().1 = Some(self.now());
    }

    pub fn silence_zone(&self, zone: &str) {
        let (zone, mut state) = (Name::from(zone), self.world.state());
        let is_hit = |node: &&Arc<Node>| node.zone() == Some(&zone) && node.ready && state.is_alive(&node.name);
        let nodes = state.cluster().nodes.values().filter(is_hit).map(|node| node.name.clone()).collect();
        state.silence_zone(&zone);
        self.referee.notes().zone_outages.push(ZoneOutage { zone, nodes, from: state.now(), until: None });
    }

    /// Ends the zone outage that is under way, and says whether there was one.
    pub fn restore_zone(&self) -> bool {
        let (mut state, mut notes) = (self.world.state(), self.referee.notes());
        let Some(outage) = notes.zone_outages.iter_mut().find(|outage| outage.until.is_none()) else { return false };
        state.restore_zone(&outage.zone);
        outage.until = Some(state.now());
        true
    }

    pub fn outage(&self, call: &str, outage: Option<Outage>) {
        let outages = &mut self.faulty.weather.now().outages;
        outages.remove(call);
        outages.extend(outage.map(|outage| (call.to_owned(), outage)));
    }

    pub async fn pause(&self, pool: &str, duration: Duration) {
        let pause = Pause { owner: "ops".into(), reason: None, since: self.now(), until: self.now() + duration };
        set_pause(&*self.world, &pool.into(), |_| Ok(Some(pause.clone()))).await.unwrap();
    }

    pub fn node(&self, name: &Name) -> Option<Arc<Node>> {
        self.world.state().cluster().nodes.get(name).cloned()
    }

    pub fn is_draining(&self, name: &Name) -> bool {
        self.node(name).is_some_and(|node| node.taint(keys::TERMINATING).is_some())
    }

    pub fn machines(&self, group: &str) -> usize {
        self.world.state().listing(&self.key(group)).unwrap().machines.len()
    }

    pub fn ever_made(&self, group: &str) -> usize {
        self.world.state().truth().machines.iter().filter(|machine| machine.group.group == group).count()
    }

    pub fn has_ended(&self, machine: &Name) -> bool {
        self.world.state().truth().machines.iter().any(|own| own.id == *machine && own.end.is_some())
    }

    /// The pods of a service that are not terminating.
    pub fn pods(&self, service: &str) -> Vec<Pod> {
        let cluster = self.world.state().cluster().clone();
        cluster.pods().filter(|pod| pod.spec.labels.has("app", service) && !pod.terminating).cloned().collect()
    }

    pub fn waiting(&self) -> usize {
        self.world.state().cluster().unbound_pods.len()
    }

    pub fn disruptions(&self) -> usize {
        self.world.state().truth().disruptions.len()
    }

    pub fn calls(&self, name: &str) -> u32 {
        self.faulty.weather.now().calls.get(name).copied().unwrap_or(0)
    }

    pub fn is_braked(&self, kind: BrakeKind) -> bool {
        self.referee.notes().brakes.iter().any(|brake| brake.kind == kind)
    }

    pub fn count(&self, is_it: impl Fn(&LoopEvent) -> bool) -> usize {
        self.referee.notes().events.iter().filter(|(_, what)| is_it(what)).count()
    }

    pub fn stored(&self, pool: &str) -> PoolState {
        PoolState::parse(&self.world.state().stored[pool].document).unwrap()
    }
}
