//! Noticing that the config has changed, and building what it names.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_adapters::kubernetes::ConfigRecord;
use ebbtide_adapters::providers::{self, Discovery};
use ebbtide_controller::Setup;
use ebbtide_model::config::{Config, Mode};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::config_source::ConfigSource;
use super::gate::Gate;
use super::guarded::GuardedProvider;
use crate::telemetry::{Events, Metrics};

/// Reading by the path follows a ConfigMap's swapped symlink, which a watch on the file would miss.
const POLL: Duration = Duration::from_secs(1);
/// How often the groups with `discover` are looked for.
const DISCOVERY: Duration = Duration::from_mins(1);

pub(super) struct Assembler {
    client: Client,
    gate: Arc<Gate>,
    metrics: Arc<Metrics>,
    discovery: Discovery,
}

impl Assembler {
    pub fn new(client: Client, gate: Arc<Gate>, metrics: Arc<Metrics>) -> Self {
        Self { discovery: Discovery::new(&client), client, gate, metrics }
    }

    pub async fn first(&mut self, written: &Config) -> Arc<Setup> {
        let config = self.resolve(written).await;
        self.assemble(config, None)
    }

    /// The config that the loop runs on.
    async fn resolve(&mut self, written: &Config) -> Arc<Config> {
        let mut config = self.discovery.expand(written).await;
        config.keep_notices_for(|pool| pool.mode != Mode::Observe);
        Arc::new(config)
    }

    /// A provider whose settings are the same is kept, with its watches and caches.
    fn assemble(&self, config: Arc<Config>, previous: Option<&Setup>) -> Arc<Setup> {
        let providers = config.providers.iter().map(|(name, settings)| {
            let same = previous.filter(|previous| previous.config.providers.get(name) == Some(settings));
            let provider = same.and_then(|previous| previous.providers.get(name).cloned()).unwrap_or_else(|| {
                let inner = self.metrics.timed(name, providers::build(settings, &self.client));
                Arc::new(GuardedProvider { inner, gate: self.gate.clone() })
            });
            (name.clone(), provider)
        });
        let providers = providers.collect();
        self.metrics.configure(&config);
        Arc::new(Setup { config, providers })
    }
}

/// Tells the cluster which files of a config folder are in force, for `status` and for the next daemon.
struct Publisher {
    events: Option<Arc<Events>>,
    /// What this term's leader has written.
    written: Option<ConfigRecord>,
    is_failing: bool,
}

impl Publisher {
    async fn publish(&mut self, source: &ConfigSource, Assembler { client, gate, .. }: &Assembler) {
        let (record, namespace) = (&source.record, source.config().state_namespace.clone());
        self.written.take_if(|_| !gate.is_open());
        if !gate.is_open() || self.written.as_ref() == Some(record) {
            return;
        }
        let outcome =
            gate.pass(record.write(client, &namespace)).await.and_then(|it| it.map_err(|error| error.to_string()));
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.is_failing) {
            warn!(
                error,
                "cannot record the config's files; after a restart, a wrong file may have no last good config"
            );
        }
        self.is_failing = outcome.is_err();
        if outcome.is_ok() {
            let told = self.written.replace(record.clone()).unwrap_or_default().refused;
            for (file, problem) in record.refused.iter().filter(|(file, problem)| told.get(*file) != Some(problem)) {
                self.events.iter().for_each(|events| events.config_refused(file, problem));
            }
        }
    }
}

/// Reloads when the config has changed and on SIGHUP, and follows the groups that are discovered.
pub(super) fn follow(
    mut source: ConfigSource,
    mut assembler: Assembler,
    setup: watch::Sender<Arc<Setup>>,
    events: Option<Arc<Events>>,
) -> io::Result<impl Future<Output = ()>> {
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        let (mut last, mut discovered) = (source.judged.clone(), Instant::now());
        let mut publisher = Publisher { events, written: None, is_failing: false };
        assembler.metrics.refuse_files(source.record.refused.keys());
        loop {
            publisher.publish(&source, &assembler).await;
            let is_asked = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
            let previous = setup.borrow().clone();
            if discovered.elapsed() >= DISCOVERY {
                let config = assembler.resolve(&source.config()).await;
                discovered = Instant::now();
                if config != previous.config {
                    info!(groups = config.groups().count(), "the discovered groups have changed");
                    setup.send_replace(assembler.assemble(config, Some(&previous)));
                }
            }
            // An editor may be half way through saving, so a change counts once it has stood for a whole poll.
            let is_settled = std::mem::replace(&mut last, source.contents()) == last;
            if !is_asked && (!is_settled || last == source.judged) {
                continue;
            }
            let outcome = source.reload();
            if outcome.is_ok() {
                let config = assembler.resolve(&source.config()).await;
                let previous = setup.borrow().clone();
                setup.send_replace(assembler.assemble(config, Some(&previous)));
            }
            assembler.metrics.reloaded(outcome.is_ok());
            assembler.metrics.refuse_files(source.record.refused.keys());
            match outcome {
                Ok(()) => info!(pools = source.config().pools.len(), "reloaded the config"),
                Err(error) => {
                    error!(error = format!("{error:#}"), "refused the new config; the old one stays in force")
                }
            }
        }
    })
}
