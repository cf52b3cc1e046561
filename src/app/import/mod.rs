//! Turns Clusterman's files into a config, and accounts for every key in them.

mod document;
mod groups;
mod left_out;
mod migration;
mod pool;
mod report;
mod scalars;
mod sources;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ebbtide_formats::config::parse_config;
use ebbtide_model::keys;
use serde_yaml::{Mapping, Value};

use self::document::Document;
use self::groups::Providers;
use self::pool::PoolImport;
use self::report::{Fate, Report};
use self::sources::Sources;

const DRAIN_TAINT: &str = "clusterman.yelp.com/terminating";

pub struct Request {
    pub path: PathBuf,
    pub service: Option<PathBuf>,
    pub cluster: Option<String>,
    pub region: Option<String>,
}

pub struct Imported {
    /// YAML that loads.
    pub config: String,
    /// A line for each key that was read.
    pub report: String,
}

/// What the pools of one cluster share.
struct Shared {
    cluster: String,
    /// Empty if there is no service file.
    service: Document,
    providers: Providers,
    safe_to_evict_keys: BTreeSet<String>,
}

pub fn clusterman(request: &Request) -> anyhow::Result<Imported> {
    let Sources { cluster, pools, service, skipped } = Sources::find(request)?;
    let mut service = service.as_deref().map(Document::read).transpose()?.unwrap_or_default();
    let providers = Providers::read(&mut service, &cluster, request.region.as_deref())?;
    let mut safe_to_evict_keys = BTreeSet::from(keys::SAFE_TO_EVICT.map(String::from));
    let key = format!("clusters.{cluster}.pod_safe_to_evict_annotation");
    if let Some(annotation) = service.get(&key, scalars::label_key)? {
        service.note(&key, Fate::Carried, "pods.safe_to_evict_keys; false now keeps the node, not just sorts it last");
        safe_to_evict_keys.insert(annotation);
    }

    let mut shared = Shared { cluster, service, providers, safe_to_evict_keys };
    let mut report = Report::new(&shared.cluster, skipped);
    let mut imported = Vec::new();
    for (name, path) in pools {
        let mut pool = PoolImport::new(name, Document::read(&path)?, &mut shared);
        pool.import()?;
        let PoolImport { file, keys, .. } = pool;
        report.add(&path, file.finish(left_out::of_pool));
        imported.push(Value::Mapping(keys.0));
    }

    let Shared { cluster, service, providers, safe_to_evict_keys } = shared;
    providers.validate(&service)?;
    if let Some(path) = service.path().map(Path::to_owned) {
        report.add(&path, service.finish(|key| left_out::of_service(key, &cluster)));
    }
    let mut top = Keys::default();
    top.set("version", 1);
    top.set("cluster", cluster);
    top.set("drain_taint", DRAIN_TAINT);
    top.set("pods.safe_to_evict_keys", Vec::from_iter(safe_to_evict_keys));
    top.set("providers", providers.into_keys());
    top.set("pools", imported);
    let config = report.around(&serde_yaml::to_string(&top.0)?);
    parse_config(&config, Path::new("the imported config")).context("these settings do not go together")?;
    Ok(Imported { config, report: report.text() })
}

/// A block of the config, in the order in which its keys were set.
#[derive(Default)]
struct Keys(Mapping);

impl Keys {
    /// `path` is ours, and has dots between its keys.
    fn set(&mut self, path: &str, value: impl Into<Value>) {
        let mut root = Value::Mapping(std::mem::take(&mut self.0));
        *path.split('.').fold(&mut root, |block, key| &mut block[key]) = value.into();
        if let Value::Mapping(keys) = root {
            self.0 = keys;
        }
    }
}
