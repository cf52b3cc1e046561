//! The config file: reading it for the daemon, noticing that it changed, and building what it names.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use ebbtide_adapters::providers::{self, Discovery};
use ebbtide_controller::Setup;
use ebbtide_formats::config::load_config;
use ebbtide_model::UsageError;
use ebbtide_model::config::{Config, Mode};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{error, info};

use super::gate::Gate;
use super::guarded::GuardedProvider;
use crate::telemetry::Metrics;

/// Reading by the path follows a ConfigMap's swapped symlink, which a watch on the file would miss.
const POLL: Duration = Duration::from_secs(1);
/// How often the groups with `discover` are looked for.
const DISCOVERY: Duration = Duration::from_mins(1);

/// Of the config and of its price list. `None` for what is not a readable file, such as a pipe.
type Contents = [Option<Vec<u8>>; 2];

pub(crate) struct ConfigFile {
    path: PathBuf,
    is_dry_run: bool,
    /// The one in force.
    config: Arc<Config>,
    /// What was last applied or refused.
    judged: Contents,
}

impl ConfigFile {
    pub fn open(path: &Path, is_dry_run: bool) -> anyhow::Result<Self> {
        // Read first, so that a change in between is noticed.
        let text = read(path);
        let config = Arc::new(load(path, is_dry_run)?);
        let judged = [text, config.prices.csv.as_deref().and_then(read)];
        Ok(Self { path: path.to_owned(), is_dry_run, config, judged })
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.clone()
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    fn contents(&self) -> Contents {
        [read(&self.path), self.config.prices.csv.as_deref().and_then(read)]
    }

    fn reload(&mut self) -> anyhow::Result<()> {
        self.judged = self.contents();
        ensure!(self.judged[0].is_some(), "{} is not a readable file", self.path.display());
        let (old, new) = (&self.config, load(&self.path, self.is_dry_run)?);
        for (key, is_same) in [
            ("listen", old.listen == new.listen),
            ("state_namespace", old.state_namespace == new.state_namespace),
            ("pods.safe_to_evict_keys", old.pods.safe_to_evict_keys == new.pods.safe_to_evict_keys),
        ] {
            ensure!(is_same, "a change of `{key}` needs a restart");
        }
        self.config = Arc::new(new);
        Ok(())
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| std::fs::read(path).ok())?
}

fn load(path: &Path, is_dry_run: bool) -> anyhow::Result<Config> {
    let config = load_config(path)?;
    config.notes.iter().for_each(|note| info!(note, "read the price list"));
    let wrong = |problem: &str| UsageError(format!("{}: {problem}", path.display()));
    ensure!(!config.pools.is_empty(), wrong("there are no `pools`; `ebbtide init` prints a config to start from"));
    if is_dry_run {
        return Ok(observing(config));
    }
    let unscalable = config.groups().find(|(_, pool, group)| pool.mode != Mode::Observe && group.provider.is_none());
    if let Some((key, ..)) = unscalable {
        let fix = "name one, set its pool to `mode: observe`, or run with --dry-run";
        return Err(wrong(&format!("the group {key} has no `provider`; {fix}")).into());
    }
    Ok(config)
}

pub(super) fn observing(mut config: Config) -> Config {
    config.pools.iter_mut().for_each(|pool| pool.mode = Mode::Observe);
    config
}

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

/// Reloads when the file has changed and on SIGHUP, and follows the groups that are discovered.
pub(super) fn follow(
    mut file: ConfigFile,
    mut assembler: Assembler,
    setup: watch::Sender<Arc<Setup>>,
) -> io::Result<impl Future<Output = ()>> {
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        let (mut last, mut discovered) = (file.judged.clone(), Instant::now());
        loop {
            let is_asked = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
            let previous = setup.borrow().clone();
            if discovered.elapsed() >= DISCOVERY {
                let config = assembler.resolve(&file.config).await;
                discovered = Instant::now();
                if config != previous.config {
                    info!(groups = config.groups().count(), "the discovered groups have changed");
                    setup.send_replace(assembler.assemble(config, Some(&previous)));
                }
            }
            // An editor may be half way through saving, so a change counts once it has stood for a whole poll.
            let is_settled = std::mem::replace(&mut last, file.contents()) == last;
            if !is_asked && (!is_settled || last == file.judged) {
                continue;
            }
            let outcome = file.reload();
            if outcome.is_ok() {
                let config = assembler.resolve(&file.config).await;
                let previous = setup.borrow().clone();
                setup.send_replace(assembler.assemble(config, Some(&previous)));
            }
            assembler.metrics.reloaded(outcome.is_ok());
            match outcome {
                Ok(()) => info!(pools = file.config.pools.len(), "reloaded the config"),
                Err(error) => {
                    error!(error = format!("{error:#}"), "refused the new config; the old one stays in force")
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_list_beside_the_config_is_watched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        std::fs::write(&path, "prices: {csv: prices.csv}\npools: [{name: web, max_nodes: 9, groups: [{name: small}]}]")
            .unwrap();
        let set_price =
            |price| std::fs::write(folder.path().join("prices.csv"), format!("type,price\nsmall,{price}\n"));
        set_price(1).unwrap();
        let mut file = ConfigFile::open(&path, true).unwrap();
        assert_eq!(file.contents(), file.judged);
        set_price(2).unwrap();
        assert_ne!(file.contents(), file.judged);
        file.reload().unwrap();
        assert_eq!(file.config.pools[0].groups[0].price, Some(2.0));
    }

    #[test]
    fn only_a_pool_that_acts_needs_providers() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        let write = |mode: &str| {
            let fleet = format!("{{name: fleet, mode: {mode}, max_nodes: 9, groups: [{{name: sfr}}]}}");
            let web = "{name: web, max_nodes: 9, groups: [{name: g, provider: capi}]}";
            let providers = "{capi: {kind: cluster-api, namespace: default}}";
            std::fs::write(&path, format!("providers: {providers}\npools: [{fleet}, {web}]")).unwrap();
        };
        write("observe");
        let mut file = ConfigFile::open(&path, false).unwrap();
        for mode in ["grow-only", "active"] {
            write(mode);
            assert!(file.reload().unwrap_err().to_string().contains("fleet/sfr has no `provider`"));
            assert_eq!(file.config.pools[0].mode, Mode::Observe);
        }
    }
}
