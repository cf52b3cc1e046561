//! A config to try, kept as a document as well so that it can be varied and written out.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ebbtide_formats::config::{load_config, parse_config, read_yaml, validate_config};
use ebbtide_model::UsageError;
use ebbtide_model::config::{Config, Prices};
use serde_json::{Value, json};

use super::Load;
use crate::scenario::Scenario;

#[derive(Clone)]
pub struct Policy {
    pub name: String,
    pub config: Config,
    /// Whether it uses [`Prices::ASSUMED`].
    pub assumes_rates: bool,
    document: Value,
    origin: PathBuf,
    /// It knows what each `discover` finds.
    recorded: Option<Arc<Config>>,
}

impl Policy {
    pub fn from_file(path: &Path, load: &Load) -> anyhow::Result<Self> {
        // This reports a mistake with its line in the file.
        let config = load_config(path)?;
        if path.is_dir() {
            // The loaded config has its prices filled in and its paths resolved.
            let document = serde_json::to_value(self_contained(&config))?;
            return Self::new(path.display().to_string(), document, path, load);
        }
        let mut document: serde_yaml::Value = read_yaml(path)?;
        document.apply_merge()?;
        Self::new(path.display().to_string(), serde_json::to_value(document)?, path, load)
    }

    /// The scenario's own config, or else one that suits its input.
    pub fn of(scenario: &Scenario, load: &Load) -> anyhow::Result<Self> {
        let (name, document) = match (&scenario.config_document, &load.recorded_config) {
            (Some(document), _) => ("the scenario's config", serde_json::to_value(document)?),
            (None, Some(config)) => ("the recorded config", serde_json::to_value(self_contained(config))?),
            (None, None) if !load.machine_types.is_empty() => {
                ("default settings", json!({"pools": [{"name": "default", "max_nodes": 5000}]}))
            }
            (None, None) if !load.cluster.nodes.is_empty() => {
                ("an inferred config", serde_json::to_value(ebbtide_model::infer_config(&load.cluster))?)
            }
            (None, None) => {
                let fix = "pass --config or --machines, or add `config` to the scenario";
                return Err(UsageError(format!("there are no machines to buy; {fix}")).into());
            }
        };
        Self::new(name.into(), document, &scenario.origin, load)
    }

    fn new(name: String, mut document: Value, origin: &Path, load: &Load) -> anyhow::Result<Self> {
        let pools = document["pools"].as_array().into_iter().flatten();
        let has_catalogue =
            pools.flat_map(|it| it["groups"].as_array()).flatten().any(|it| it["requirements"].is_array());
        let Some(pool) = document.pointer_mut("/pools/0").and_then(Value::as_object_mut) else {
            return Err(UsageError(format!("{name} has no pool; add one under `pools`")).into());
        };
        let mut groups = pool.get("groups").and_then(Value::as_array).cloned().unwrap_or_default();
        let stated = groups.len();
        // With a catalogue, the machine types are its offerings.
        for machine_type in load.machine_types.iter().filter(|_| !has_catalogue) {
            match groups[..stated].iter().find(|group| group["name"] == machine_type["name"]) {
                None => groups.push(machine_type.clone()),
                // As in a config that a sweep of this load wrote.
                Some(group) if group == machine_type => {}
                Some(group) => {
                    let (group, fix) = (&group["name"], "rename one, or leave out --machines");
                    return Err(UsageError(format!("{name} and the machines both have a group {group}; {fix}")).into());
                }
            }
        }
        pool.insert("groups".into(), groups.into());
        let has_rates = ["per_core", "per_gib", "per_gpu"].iter().any(|rate| document["prices"][rate].is_number());
        let assumes_rates = !has_rates && load.machine_types.iter().any(|group| group["price"].is_null());
        if assumes_rates {
            document["prices"]["per_core"] = json!(Prices::ASSUMED.per_core);
            document["prices"]["per_gib"] = json!(Prices::ASSUMED.per_gib);
            document["prices"]["per_gpu"] = json!(Prices::ASSUMED.per_gpu);
        }
        // The document may be written to another folder.
        if let Some(Value::String(csv)) = document.pointer_mut("/prices/csv") {
            *csv = std::path::absolute(origin.with_file_name(&*csv))?.display().to_string();
        }
        let recorded = load.recorded_config.clone();
        let config = parse(&document, origin, &name)?.with_groups_found_in(recorded.as_deref());
        Ok(Self { name, config, assumes_rates, document, origin: origin.to_owned(), recorded })
    }

    /// The same with some keys set. A key such as `scale_down.after` is set in every pool, one such as
    /// `pools.batch.setpoint` in one, and one such as `interval` at the top.
    pub fn with(&self, settings: &[(String, Value)]) -> anyhow::Result<Self> {
        let mut document = self.document.clone();
        let top = serde_json::to_value(Config::default())?;
        for (key, value) in settings {
            let path: Vec<&str> = key.split('.').collect();
            let (only_pool, rest) = match path.as_slice() {
                ["pools", pool, rest @ ..] => (Some(*pool), rest),
                [first, ..] if top.get(first).is_some() => {
                    set(&mut document, &path, value);
                    continue;
                }
                rest => (None, rest),
            };
            if let Some(pool) = only_pool.filter(|pool| self.config.pool(pool).is_none()) {
                return Err(UsageError(format!("{key}: {} has no pool {pool:?}", self.name)).into());
            }
            let pools = document["pools"].as_array_mut().into_iter().flatten();
            for pool in pools.filter(|pool| only_pool.is_none_or(|name| pool["name"] == name)) {
                set(pool, rest, value);
            }
        }
        let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let name = settings.iter().map(|(key, value)| format!("{key}={}", shown(value))).collect::<Vec<_>>().join(" ");
        let config = parse(&document, &self.origin, &name)?.with_groups_found_in(self.recorded.as_deref());
        Ok(Self { config, name, document, ..self.clone() })
    }

    pub fn to_yaml(&self) -> Result<String, serde_yaml::Error> {
        let warning = "# The simulator assumed the rates under `prices`. Put in your own.\n";
        Ok(if self.assumes_rates { warning } else { "" }.to_owned() + &serde_yaml::to_string(&self.document)?)
    }

    /// The files that it was read from.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [self.origin.as_path()].into_iter().chain(self.config.prices.csv.as_deref()).filter(|path| path.is_file())
    }
}

/// A recording has no providers, and its groups have their prices already.
fn self_contained(recorded: &Config) -> Config {
    let mut config = recorded.clone();
    config.prices.csv = None;
    for group in config.pools.iter_mut().flat_map(|pool| &mut pool.groups) {
        group.provider = None;
    }
    config
}

fn set(document: &mut Value, path: &[&str], value: &Value) {
    let Some((key, rest)) = path.split_first() else { return *document = value.clone() };
    if !document.is_object() {
        *document = json!({});
    }
    set(&mut document[key], rest, value);
}

fn parse(document: &Value, origin: &Path, name: &str) -> anyhow::Result<Config> {
    // The document is in no file, so these two name keys and no lines.
    let wrong = |error: &dyn std::fmt::Display| UsageError(format!("{name}: {error}"));
    let text = serde_yaml::to_string(document)?;
    parse_config(&text, origin).map_err(|placed| match serde_json::from_value::<Config>(document.clone()) {
        Err(error) => wrong(&error).into(),
        Ok(config) => validate_config(&config).err().map_or_else(|| placed.into(), |error| wrong(&error).into()),
    })
}
