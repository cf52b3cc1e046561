//! Turns Clusterman's files into a config, and accounts for every key in them.

mod document;
mod groups;
mod left_out;
mod migration;
mod pool;
mod scalars;
mod sources;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ebbtide_model::keys;
use serde_yaml::Value;

use self::document::Document;
use self::groups::Providers;
use self::pool::PoolImport;
use self::sources::Sources;
use super::output::{Imported, Keys};
use super::report::{Fate, Report};

const DRAIN_TAINT: &str = "clusterman.yelp.com/terminating";
const PREAMBLE: &str = "\
# Imported from Clusterman. Every pool only observes, so as it stands this config changes nothing.
#
#   1. ebbtide check --config THIS_FILE
#   2. ebbtide run --config THIS_FILE --dry-run, beside Clusterman
#   3. Stop Clusterman for one pool, and set that pool to `mode: grow-only` and then to `mode: active`.
";

pub struct Request {
    pub path: PathBuf,
    pub service: Option<PathBuf>,
    pub cluster: Option<String>,
    pub region: Option<String>,
}

/// What the pools of one cluster share.
struct Shared {
    cluster: String,
    /// Empty if there is no service file.
    service: Document,
    providers: Providers,
    safe_to_evict_keys: BTreeSet<String>,
}

pub fn import(request: &Request) -> anyhow::Result<Imported> {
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
    let mut report = Report::new(PREAMBLE, format!("Cluster {}", shared.cluster), skipped);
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
    Imported::new(&top, &report)
}
