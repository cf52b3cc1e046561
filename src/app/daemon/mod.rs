//! `ebbtide run`: the loop, with the Lease, the server, signals and reloads around it.
//!
//! The loop has the calling thread. All that must answer during a long pass is a task of its own.

mod config_source;
mod gate;
mod guarded;
mod leader;
mod lease;
mod reload;
mod server;
mod signals;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_adapters::kubernetes::{ConfigRecord, Connection, Kubernetes};
use ebbtide_controller::manual::cleanup::unmark_pods;
use ebbtide_controller::{Observer, Parts};
use ebbtide_model::config::Config;
use futures::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::gate::Gate;
use self::guarded::GuardedCluster;
use self::lease::{Candidate, Election};
use self::reload::Assembler;
use self::server::{Heartbeat, Probes};
use crate::commands::SystemClock;
use crate::telemetry::{Appraiser, DecisionLog, Events, Metrics};

pub(crate) use self::config_source::ConfigSource;
pub(crate) use self::leader::{Leader, LeaderState, lease_namespaces};
pub(crate) use self::lease::NAME as LEASE;
pub(crate) use self::signals::stop_on_signal;

/// For the last Events, and again for undoing surges, on the way out.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Options {
    pub once: bool,
    /// Beside logs, metrics and Events.
    pub observers: Vec<Arc<dyn Observer>>,
}

struct Daemon {
    parts: Parts,
    cluster: Arc<Kubernetes>,
    gate: Arc<Gate>,
    metrics: Arc<Metrics>,
    heartbeat: Arc<Heartbeat>,
    /// `None` in a dry run.
    events: Option<Arc<Events>>,
}

pub(crate) async fn run(mut source: ConfigSource, connection: Connection, options: Options) -> anyhow::Result<()> {
    let Connection { client, server } = connection;
    if !source.record.refused.is_empty() {
        // To start without those pools would be to forget them.
        let earlier = ConfigRecord::read(&client, &source.config().state_namespace).await;
        source
            .fall_back_on(&earlier.context("a file of the config is wrong, and its last good text cannot be read")?)?;
    }
    let (config, is_dry_run, identity) = (source.config(), source.is_dry_run(), identity());
    let stop = CancellationToken::new();
    let mut tasks = JoinSet::new();
    tasks.spawn(signals::stop_on_signal(stop.clone()).context("cannot listen for signals")?);
    let listener = if options.once { None } else { Some(server::bind(config.listen).await?) };
    info!(version = env!("CARGO_PKG_VERSION"), server, identity, pools = config.pools.len(), "starting");
    if is_dry_run {
        info!("this is a dry run: nothing will be changed");
    }

    let (tenure, tenure_seen) = watch::channel(None);
    let gate = Arc::new(if is_dry_run { Gate::dry_run() } else { Gate::behind(tenure_seen) });
    let metrics = Arc::new(Metrics::default());
    let mut assembler = Assembler::new(client.clone(), gate.clone(), metrics.clone());
    let (setup_sender, setup) = watch::channel(assembler.first(&config).await);
    let namespace = &config.state_namespace;
    let cluster = Arc::new(Kubernetes::watching(client.clone(), namespace.clone(), &config.pods.safe_to_evict_keys));
    let events = (!is_dry_run).then(|| Arc::new(Events::new(client.clone(), identity.clone(), setup.clone())));
    let heartbeat = Arc::new(Heartbeat::default());

    let mut observers: Vec<Arc<dyn Observer>> =
        vec![Arc::new(DecisionLog::default()), metrics.clone(), heartbeat.clone()];
    observers.extend(events.clone().map(|events| events as Arc<dyn Observer>));
    observers.extend(options.observers);

    if let Some(listener) = listener {
        let appraiser = Arc::new(Appraiser::default());
        observers.push(appraiser.clone());
        tasks.spawn(appraiser.run(metrics.clone()));
        let (cluster, gate, metrics, heartbeat) = (cluster.clone(), gate.clone(), metrics.clone(), heartbeat.clone());
        tasks.spawn(server::serve(listener, Probes { cluster, gate, metrics, heartbeat, setup: setup.clone() }));
        tasks.spawn(
            reload::follow(source, assembler, setup_sender, events.clone()).context("cannot listen for signals")?,
        );
    }
    let guarded = Arc::new(GuardedCluster { inner: cluster.clone(), gate: gate.clone() });
    let parts = Parts { setup, cluster: guarded, clock: Arc::new(SystemClock), observers, seed: entropy() };
    let daemon = Daemon { parts, cluster, gate, metrics, heartbeat, events };
    let candidate = (!is_dry_run).then(|| Candidate::new(&client, namespace, identity, tenure));

    let mut election = None;
    let work = async {
        // A replica that cannot see the cluster must not keep the Lease from one that can.
        daemon.await_view(options.once).await?;
        election = candidate.map(Election::enter);
        if options.once { daemon.pass_once().await } else { daemon.lead_whenever_elected().await }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = stop.cancelled() => Ok(()),
        Some(Err(panic)) = tasks.join_next() => Err(anyhow::Error::from(panic).context("a task of the daemon failed")),
    };
    // This may be the last daemon that the cluster sees, and no ReplicaSet would ever delete a surging pod.
    // After `--once`, the next run carries on.
    let is_leaving = daemon.gate.is_open() && (!options.once || stop.is_cancelled());
    if is_leaving && tokio::time::timeout(FAREWELL, daemon.undo_surges()).await.is_err() {
        warn!("could not undo every surge in time; the next daemon will, or run `ebbtide cleanup`");
    }
    if let Some(events) = daemon.events.as_ref().filter(|_| daemon.gate.is_open()) {
        let _ = tokio::time::timeout(FAREWELL, events.flush()).await;
    }
    if let Some(election) = election {
        election.leave().await;
    }
    info!("stopped");
    outcome
}

/// The loop of a dry run and nothing else, until it is dropped. It fails only if the view cannot be loaded.
pub(crate) async fn watch_only(
    config: Config,
    client: kube::Client,
    observers: Vec<Arc<dyn Observer>>,
) -> anyhow::Result<std::convert::Infallible> {
    let (config, gate) = (config_source::observing(config), Arc::new(Gate::dry_run()));
    let inner = Kubernetes::watching(client.clone(), config.state_namespace.clone(), &config.pods.safe_to_evict_keys);
    inner.first_load().await?;
    let (_, setup) = watch::channel(Assembler::new(client, gate.clone(), Arc::default()).first(&config).await);
    let cluster = Arc::new(GuardedCluster { inner: Arc::new(inner), gate });
    Ok(ebbtide_controller::run(Parts { setup, cluster, clock: Arc::new(SystemClock), observers, seed: entropy() })
        .await)
}

impl Daemon {
    async fn await_view(&self, may_give_up: bool) -> anyhow::Result<()> {
        while let Err(error) = self.cluster.first_load().await {
            if may_give_up {
                return Err(error.into());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        if let Some(view) = self.parts.cluster.view() {
            info!(nodes = view.state.nodes.len(), pods = view.state.pod_count(), "the view is loaded");
        }
        Ok(())
    }

    async fn undo_surges(&self) {
        // The watch may not show yet a surge that began a moment ago, so the draining nodes are read afresh.
        let (cluster, config) = (&*self.parts.cluster, self.parts.setup.borrow().config.clone());
        let Some(view) = cluster.view() else { return };
        let mut pods: Vec<_> = view.state.pods().filter(|pod| pod.surging).cloned().collect();
        let draining = view.state.nodes.values().filter(|node| node.taint(&config.drain_taint).is_some());
        let fresh = join_all(draining.map(|node| cluster.read_pods_on(&node.name))).await;
        pods.extend(fresh.into_iter().flatten().flatten().filter(|pod| pod.surging));
        for error in unmark_pods(cluster, pods.iter()).await.into_iter().filter_map(Result::err) {
            warn!(error = error.to_string(), "could not undo a surge; the next daemon will, or run `ebbtide cleanup`");
        }
    }

    async fn pass_once(&self) -> anyhow::Result<()> {
        if tokio::time::timeout(lease::LONGEST_TAKEOVER, self.gate.begin_term()).await.is_err() {
            bail!("could not take the Lease, as the log explains; stop the daemon that holds it, or add --dry-run");
        }
        ebbtide_controller::run_once(self.parts.clone()).await
    }

    async fn lead_whenever_elected(&self) -> anyhow::Result<()> {
        loop {
            self.gate.begin_term().await;
            self.heartbeat.beat();
            let publish = async {
                match &self.events {
                    Some(events) => events.publish().await,
                    None => std::future::pending().await,
                }
            };
            // Each term starts from what the cluster shows, since another replica may have led in between.
            tokio::select! {
                biased;
                () = self.gate.term_ended() => warn!("no longer the leader; standing by"),
                never = ebbtide_controller::run(self.parts.clone()) => match never {},
                never = publish => match never {},
            }
            self.metrics.stand_by();
        }
    }
}

fn entropy() -> u64 {
    RandomState::new().hash_one(())
}

/// The host's name tells people which replica this is. The rest sets it apart from an earlier process there.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
    let host: String =
        host.as_deref().map_or("ebbtide", str::trim).chars().filter(char::is_ascii_graphic).take(64).collect();
    format!("{host}_{:016x}", entropy())
}
