//! Reading a config file or folder, and the variables that override it.

use std::path::Path;

use ebbtide_model::config::Config;
use serde::de::DeserializeOwned;

use super::document::{join, parse_config};
use super::folder::{self, Admit, Composed, Texts};
use super::yaml::{self, Problem};
use super::{ConfigError, validate};

/// The daemon settings that an `EBBTIDE_` variable overrides.
const OVERRIDABLE: [&str; 4] = ["state_namespace", "interval", "listen", "drain_taint"];

/// Reads a file or a folder, and applies the `EBBTIDE_*` variables of this process. Any wrong file is an error.
pub fn load_config(path: &Path) -> Result<Config, ConfigError> {
    let Composed { config, refused, .. } = load_tolerantly(path, &Texts::new(), &|_| Ok(()))?;
    match refused.is_empty() {
        true => with_pools(config, path),
        false => Err(join(refused.into_values())),
    }
}

/// Like [`load_config`], but a wrong file of pools falls back on its text in `last_good`, and there may be no pool.
/// `admit` is a further check on each file.
pub fn load_tolerantly(path: &Path, last_good: &Texts, admit: Admit<'_>) -> Result<Composed, ConfigError> {
    let composed = if path.is_dir() {
        folder::compose(path, last_good, admit)?
    } else {
        let config = parse_config(&yaml::read_text(path)?, path)?;
        admit(&config).map_err(|problem| ConfigError(format!("{}: {problem}", path.display())))?;
        Composed { config, ..Composed::default() }
    };
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value)));
    Ok(Composed { config: override_config(composed.config, variables)?, ..composed })
}

pub fn with_pools(config: Config, path: &Path) -> Result<Config, ConfigError> {
    if config.pools.is_empty() {
        let fix = "add one under `pools`, or start from what `ebbtide init` prints";
        return Err(ConfigError(format!("{}:1: pools: there is no pool; {fix}", path.display())));
    }
    Ok(config)
}

/// For a config that did not come through [`parse_config`]. Its errors name keys, but no lines.
pub fn validate_config(config: &Config) -> Result<(), ConfigError> {
    let problems = validate::problems(config);
    if problems.is_empty() { Ok(()) } else { Err(join(problems.iter().map(Problem::to_string))) }
}

/// Other variables with the prefix are ignored, since a Service named ebbtide injects some.
pub fn override_config(
    mut config: Config,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Config, ConfigError> {
    for (name, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
        let is_its = |key: &&str| name == format!("EBBTIDE_{}", key.to_uppercase());
        let Some(key) = OVERRIDABLE.into_iter().find(is_its) else { continue };
        let named = |cause: &dyn std::fmt::Display| ConfigError(format!("{name}: {cause}"));
        let given: Config = only(key, value.trim()).map_err(|error| named(&error))?;
        validate_config(&given).map_err(|error| named(&error))?;
        match key {
            "state_namespace" => config.state_namespace = given.state_namespace,
            "interval" => config.interval = given.interval,
            "listen" => config.listen = given.listen,
            _ => config.drain_taint = given.drain_taint,
        }
    }
    Ok(config)
}

fn only<T: DeserializeOwned>(key: &str, value: &str) -> serde_json::Result<T> {
    serde_json::from_value(serde_json::json!({ key: value }))
}
