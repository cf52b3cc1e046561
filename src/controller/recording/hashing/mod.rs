//! Hashes names so that a recording can be shared. Equal names give equal hashes, so every selector still matches.
//!
//! This file decides which words stay readable, [`objects`] applies that to the cluster, and [`entries`] to the rest.

mod batch;
mod devices;
mod entries;
mod migrations;
mod objects;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;

use anyhow::Context;
use ebbtide_model::config::Config;
use ebbtide_model::{Name, Time, keys};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Keys in these domains say what a label means, not whose it is.
const PUBLIC_DOMAINS: [&str; 15] = [
    "volcano.sh",
    "virtual-kubelet.io",
    "liqo.io",
    "kubernetes.io",
    "k8s.io",
    "x-k8s.io",
    "ebbtide.dev",
    "clusterman.com",
    "karpenter.sh",
    "k8s.aws",
    "eks.amazonaws.com",
    "cloud.google.com",
    "kubernetes.azure.com",
    "hetzner.cloud",
    "nvidia.com",
];
/// Keys whose values describe a machine, and which a config is written against.
const DESCRIPTIVE_KEYS: [&str; 16] = [
    keys::CAPACITY_TYPE,
    keys::POOL,
    keys::GROUP,
    keys::WORKER_TYPE,
    keys::LEGACY_ROLE,
    keys::OS,
    keys::ARCH,
    keys::ZONE,
    keys::REGION,
    keys::INSTANCE_TYPE,
    keys::BETA_ARCH,
    keys::BETA_ZONE,
    keys::BETA_REGION,
    keys::BETA_INSTANCE_TYPE,
    keys::DRAIN_REASON,
    keys::LONE_REPLICA,
];
const PLAIN_WORDS: [&str; 14] =
    ["", "default", "kube-system", "true", "t", "yes", "y", "on", "false", "f", "no", "n", "off", keys::WORKER_TTL];

/// It is never stored, so that no one can try out likely names.
#[derive(Clone, Copy)]
pub struct Salt([u8; 32]);

impl Salt {
    pub fn random() -> anyhow::Result<Self> {
        let mut bytes = [0; 32];
        let filled = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
        filled.context("cannot read /dev/urandom, which hashing names needs").map(|()| Self(bytes))
    }
}

pub struct Hasher {
    salt: Salt,
    /// The config is recorded as it is, so its words must stay readable everywhere.
    config_words: HashSet<String>,
}

impl Hasher {
    pub fn new(salt: Salt, config: Option<&Config>) -> Self {
        let mut config_words = HashSet::new();
        if let Some(config) = config {
            collect_words(
                &json!([config.pools, config.commitments, config.pods, config.drain_taint, config.cluster]),
                &mut config_words,
            );
        }
        Self { salt, config_words }
    }

    fn name(&self, name: &str) -> Name {
        if self.config_words.contains(name) || PLAIN_WORDS.iter().any(|word| word.eq_ignore_ascii_case(name)) {
            return name.into();
        }
        // A machine may be matched to its node by the part before the first dot.
        match name.split_once('.') {
            Some((host, domain)) => format!("{}.{}", self.name(host), self.hash(domain)).into(),
            None => self.hash(name).into(),
        }
    }

    fn hash(&self, text: &str) -> String {
        format!("h{:.16x}", Sha256::new().chain_update(self.salt.0).chain_update(text).finalize())
    }

    fn optional(&self, name: Option<Name>) -> Option<Name> {
        name.map(|name| self.name(&name))
    }

    /// Of a label, an annotation or a taint.
    fn key(&self, key: &str) -> Name {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        let is_public = |public: &&str| domain.strip_suffix(public).is_some_and(|s| s.is_empty() || s.ends_with('.'));
        let taints = [&keys::STARTUP_TAINT_PREFIXES[..], &keys::STATUS_TAINT_PREFIXES, &keys::FOREIGN_DRAIN_TAINTS];
        let is_known = DESCRIPTIVE_KEYS.contains(&key)
            || keys::VIRTUAL_NODE_LABELS.iter().any(|(known, _)| key == *known)
            || keys::TEMPLATE_HASHES.contains(&key)
            || taints.concat().iter().any(|known| key.starts_with(known));
        if is_known || PUBLIC_DOMAINS.iter().any(is_public) {
            return key.into();
        }
        // The planner knows a startup taint by a word in its key.
        keys::startup_taint_word(key).map_or_else(|| self.name(key), |word| format!("{}-{word}", self.name(key)).into())
    }

    /// Numbers stay, since selectors compare them.
    fn value(&self, key: &str, value: &str) -> Name {
        let is_number = key != keys::HOSTNAME && value.parse::<i64>().is_ok();
        if is_number || DESCRIPTIVE_KEYS.contains(&key) || keys::VIRTUAL_NODE_LABELS.contains(&(key, value)) {
            value.into()
        } else {
            self.name(value)
        }
    }

    fn annotation(&self, key: &str, value: &str) -> Name {
        if key == keys::SAFE_LOCAL_VOLUMES {
            return value
                .split(',')
                .map(|name| self.name(name.trim()).to_string())
                .collect::<Vec<_>>()
                .join(",")
                .into();
        }
        if keys::CONSUMED_REQUEST.contains(&key) {
            return self.name(value);
        }
        let is_time = value.parse::<Time>().is_ok() || humantime::parse_duration(value).is_ok();
        if is_time { value.into() } else { self.value(key, value) }
    }
}

fn collect_words(value: &Value, words: &mut HashSet<String>) {
    match value {
        // Selectors are text in kubectl's syntax.
        Value::String(text) => words.extend(text.split([',', '=', '!', '(', ')', '<', '>', ' ']).map(str::to_owned)),
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, words)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if matches!(name.as_str(), "labels" | "node_selector" | "storage") {
                    words.extend(field.as_object().into_iter().flat_map(|labels| labels.keys().cloned()));
                }
                collect_words(field, words);
            }
        }
        _ => {}
    }
}
