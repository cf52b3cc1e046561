//! Reading a config file, and the variables that override it.

use std::path::Path;

use ebbtide_model::config::Config;
use ebbtide_model::config::provider::ProviderConfig;
use serde::de::DeserializeOwned;

use super::yaml::{self, KeyPath, Problem};
use super::{ConfigError, parse_yaml, prices, validate};

const VERSION: u32 = 1;
/// The daemon settings that an `EBBTIDE_` variable overrides.
const OVERRIDABLE: [&str; 4] = ["state_namespace", "interval", "listen", "drain_taint"];

/// Reads a file, and applies the `EBBTIDE_*` variables of this process.
pub fn load_config(path: &Path) -> Result<Config, ConfigError> {
    let config = parse_config(&yaml::read_text(path)?, path)?;
    if config.pools.is_empty() {
        let fix = "add one under `pools`, or start from what `ebbtide init` prints";
        return Err(ConfigError(format!("{}:1: pools: there is no pool; {fix}", path.display())));
    }
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    override_config(config, std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))))
}

/// `origin` names the text in errors, and is where relative paths start.
pub fn parse_config(text: &str, origin: &Path) -> Result<Config, ConfigError> {
    let placed = |problems: &[Problem]| join(problems.iter().map(|problem| problem.placed(text, origin)));
    // A later version will have keys that this one does not know, and they are not the cause.
    if let Some(version) = yaml::parse_value(text, origin)?["version"].as_u64()
        && version != u64::from(VERSION)
    {
        let message = format!("this ebbtide reads version {VERSION}, not {version}; write {VERSION}, or upgrade");
        return Err(placed(&[Problem { path: KeyPath::default().key("version"), message }]));
    }
    let mut config: Config = parse_yaml(text, origin)?;
    let folder = origin.parent().unwrap_or(Path::new(""));
    for provider in config.providers.values_mut() {
        provider.resolve_paths(folder);
    }
    for group in config.pools.iter_mut().flat_map(|pool| &mut pool.groups) {
        let provider = group.provider.as_ref().and_then(|name| config.providers.get(name));
        group.billing_period = group.billing_period.or(provider.and_then(ProviderConfig::billing_period));
    }
    config.prices.csv = config.prices.csv.map(|path| folder.join(path));
    prices::fill_from_csv(&mut config).map_err(|problem| placed(&[problem]))?;
    let problems = validate::problems(&config);
    if problems.is_empty() { Ok(config) } else { Err(placed(&problems)) }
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

fn join(lines: impl Iterator<Item = String>) -> ConfigError {
    const SHOWN: usize = 10;
    ConfigError(lines.take(SHOWN).collect::<Vec<_>>().join("\n"))
}
