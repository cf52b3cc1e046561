//! The daemon's config file or folder: the config in force, and what was last refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use ebbtide_adapters::kubernetes::ConfigRecord;
use ebbtide_formats::config::{Composed, MAIN_FILE, Texts, files_in, load_tolerantly, with_pools};
use ebbtide_model::UsageError;
use ebbtide_model::config::{Config, Mode};
use tracing::{error, info};

/// Of the config's files and of its price list. `None` for what is not a readable file, such as a pipe.
pub(super) type Contents = BTreeMap<PathBuf, Option<Vec<u8>>>;

pub(crate) struct ConfigSource {
    path: PathBuf,
    is_dry_run: bool,
    /// The one in force.
    config: Arc<Config>,
    /// Empty unless the config is a folder.
    pub(super) record: ConfigRecord,
    /// What was last applied or refused.
    pub(super) judged: Contents,
}

impl ConfigSource {
    /// A wrong file of pools is no error yet, since the cluster may have its last good text.
    pub fn open(path: &Path, is_dry_run: bool) -> anyhow::Result<Self> {
        let (config, record, judged) = Default::default();
        let mut source = Self { path: path.to_owned(), is_dry_run, config, record, judged };
        // Read first, so that a change in between is noticed.
        let before = source.contents();
        let composed = source.load(&Texts::new())?;
        source.take(composed);
        source.judged = source.contents();
        source.judged.extend(before);
        if source.record.refused.is_empty() {
            source.require_pools()?;
        }
        Ok(source)
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.clone()
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    pub fn require_every_file(&self) -> Result<(), UsageError> {
        let problems = Vec::from_iter(self.record.refused.values().map(String::as_str));
        if problems.is_empty() { Ok(()) } else { Err(UsageError(problems.join("; "))) }
    }

    /// Holds the pools of the wrong files at the texts that an earlier daemon had in force.
    pub(super) fn fall_back_on(&mut self, earlier: &ConfigRecord) -> anyhow::Result<()> {
        let composed = self.load(&earlier.in_force)?;
        self.take(composed);
        self.log_refusals();
        self.require_pools()
    }

    fn require_pools(&self) -> anyhow::Result<()> {
        if self.config.pools.is_empty() {
            self.require_every_file()?;
            with_pools(Config::default(), &self.path)?;
        }
        Ok(())
    }

    pub(super) fn contents(&self) -> Contents {
        let files =
            files_in(&self.path).map_or_else(|_| vec![self.path.clone()], |files| files.into_values().collect());
        let read = |path: &Path| path.is_file().then(|| std::fs::read(path).ok())?;
        files.into_iter().chain(self.config.prices.csv.clone()).map(|path| (path.clone(), read(&path))).collect()
    }

    /// After an error, the old config stays in force as a whole.
    pub(super) fn reload(&mut self) -> anyhow::Result<()> {
        self.judged = self.contents();
        let outcome = self.reloaded().map(|composed| self.take(composed));
        match &outcome {
            Ok(()) => self.log_refusals(),
            Err(error) if self.path.is_dir() => _ = self.record.refused.insert(MAIN_FILE.into(), format!("{error:#}")),
            Err(_) => {}
        }
        outcome
    }

    fn reloaded(&self) -> anyhow::Result<Composed> {
        ensure!(self.path.is_dir() || self.path.is_file(), "{} is not a readable file", self.path.display());
        let composed = self.load(&self.record.in_force)?;
        let (old, new) = (&self.config, with_pools(composed.config, &self.path)?);
        for (key, is_same) in [
            ("listen", old.listen == new.listen),
            ("state_namespace", old.state_namespace == new.state_namespace),
            ("pods.safe_to_evict_keys", old.pods.safe_to_evict_keys == new.pods.safe_to_evict_keys),
        ] {
            ensure!(is_same, "a change of `{key}` needs a restart");
        }
        Ok(Composed { config: new, ..composed })
    }

    fn load(&self, last_good: &Texts) -> anyhow::Result<Composed> {
        let has_providers = |config: &Config| {
            let mut acting = config.groups().filter(|(_, pool, _)| !self.is_dry_run && pool.mode != Mode::Observe);
            let fix = "name one, set its pool to `mode: observe`, or run with --dry-run";
            let unscalable = acting.find(|(_, _, group)| group.provider.is_none());
            unscalable.map_or(Ok(()), |(key, ..)| Err(format!("the group {key} has no `provider`; {fix}")))
        };
        Ok(load_tolerantly(&self.path, last_good, &has_providers)?)
    }

    fn take(&mut self, Composed { config, in_force, refused }: Composed) {
        config.notes.iter().for_each(|note| info!(note, "read the price list"));
        self.config = Arc::new(if self.is_dry_run { observing(config) } else { config });
        self.record = ConfigRecord { in_force, refused };
    }

    fn log_refusals(&self) {
        for (file, error) in &self.record.refused {
            match self.record.in_force.contains_key(file) {
                true => error!(file, error, "refused a file; its pools stay at their last good config"),
                false => error!(file, error, "refused a file that has never been good; it adds no pool"),
            }
        }
    }
}

pub(super) fn observing(mut config: Config) -> Config {
    config.pools.iter_mut().for_each(|pool| pool.mode = Mode::Observe);
    config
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
        let mut file = ConfigSource::open(&path, true).unwrap();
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
        let mut file = ConfigSource::open(&path, false).unwrap();
        for mode in ["grow-only", "active"] {
            write(mode);
            assert!(file.reload().unwrap_err().to_string().contains("fleet/sfr has no `provider`"));
            assert_eq!(file.config.pools[0].mode, Mode::Observe);
        }
    }
}
