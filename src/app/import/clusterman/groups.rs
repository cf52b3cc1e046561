//! A pool's `resource_groups`, and the providers that scale them.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_formats::config::ConfigError;
use ebbtide_model::UsageError;
use ebbtide_model::config::provider::{Invalid, ProviderConfig};
use serde_yaml::{Mapping, Value};

use super::document::Document;
use super::pool::PoolImport;
use super::scalars;
use crate::import::output::Keys;
use crate::import::report::Fate;

pub struct Providers {
    region: Option<String>,
    /// In the service file, if the region is from there.
    region_key: Option<String>,
    /// Of spot warnings, and its key in the service file.
    queue: Option<(String, String)>,
    used: BTreeMap<&'static str, Keys>,
}

impl Providers {
    pub fn read(service: &mut Document, cluster: &str, region: Option<&str>) -> Result<Self, ConfigError> {
        let key = format!("clusters.{cluster}.aws_region");
        let written = service.get(&key, scalars::text)?;
        let reason = if region.is_some() { "--region overrides it" } else { "no pool has Auto Scaling groups" };
        service.note(&key, Fate::LeftOut, reason);
        let region_key = region.is_none().then_some(key);
        let key = format!("clusters.{cluster}.warning_queue_url");
        let queue = service.get(&key, scalars::text)?.map(|url| (url, key));
        Ok(Self { region: region.map(str::to_owned).or(written), region_key, queue, used: BTreeMap::new() })
    }

    /// A pool that takes no spot warnings gets a provider with no queue. `None` if the region is not known.
    fn for_pool(&mut self, takes_warnings: bool, service: &mut Document) -> Option<&'static str> {
        let mut keys = Keys::default();
        keys.set("kind", "aws-asg");
        keys.set("region", self.region.as_deref()?);
        self.region_key.iter().for_each(|key| service.note(key, Fate::Carried, "the provider's region"));
        let name = if self.queue.is_some() && !takes_warnings { "aws-no-notices" } else { "aws" };
        if let Some((url, key)) = self.queue.as_ref().filter(|_| takes_warnings) {
            keys.set("queue_url", url.as_str());
            let text = "it is the provider's queue_url, and is read once a pool acts; \
                        if Clusterman's drainer will still run then, give ebbtide a queue of its own";
            service.note(key, Fate::ToDo, text);
        }
        self.used.insert(name, keys);
        Some(name)
    }

    /// Refuses what the config would, at the place that it came from.
    pub fn validate(&self, service: &Document) -> anyhow::Result<()> {
        for keys in self.used.values() {
            let provider: ProviderConfig = serde_yaml::from_value(keys.0.clone().into())?;
            let Err(Invalid { key, message }) = provider.validate() else { continue };
            return Err(match (key, &self.region_key, &self.queue) {
                ("region", Some(from), _) | ("queue_url", _, Some((_, from))) => service.refuse(from, &message).into(),
                ("region", None, _) => UsageError(format!("--region: {message}")).into(),
                _ => UsageError(message).into(),
            });
        }
        Ok(())
    }

    pub fn into_keys(self) -> Mapping {
        self.used.into_iter().map(|(name, keys)| (name.into(), keys.0.into())).collect()
    }
}

impl PoolImport<'_> {
    /// `selector` is the pool's. It gives a group with no provider its nodes.
    pub fn groups(&mut self, selector: &str) -> Result<(), ConfigError> {
        const WARNINGS: &str = "draining.process_spot_warnings";
        let takes_warnings = self.file.get(WARNINGS, scalars::flag)? != Some(false);
        match (takes_warnings, &self.shared.providers.queue) {
            (true, None) => self.file.note(WARNINGS, Fate::LeftOut, "no service file gives a warning_queue_url"),
            (true, Some(_)) => self.file.note(WARNINGS, Fate::Carried, "its provider has the queue_url"),
            (false, _) => self.file.note(WARNINGS, Fate::Carried, "its provider has no queue_url"),
        }
        let mut groups = Vec::new();
        for tag in self.tags()? {
            let mut group = Keys::default();
            group.set("name", if groups.is_empty() { "asg".into() } else { format!("asg-{}", groups.len() + 1) });
            match self.shared.providers.for_pool(takes_warnings, &mut self.shared.service) {
                Some(provider) => group.set("provider", provider),
                None => {
                    let cluster = &self.shared.cluster;
                    let text = format!(
                        "no service file gives the region of the cluster {cluster}, so the groups have no provider; \
                         import again with --region, --service or --cluster"
                    );
                    self.file.note("resource_groups", Fate::ToDo, text);
                }
            }
            let mut fields = Keys::default();
            fields.set("pool", self.name.as_str());
            fields.set("paasta_cluster", self.shared.cluster.as_str());
            group.set("discover", Mapping::from_iter([(tag.into(), fields.0.into())]));
            groups.push(Value::Mapping(group.0));
        }
        if let Some(fleet) = self.entries("sfr").first() {
            let text = "ebbtide cannot scale a Spot Fleet, so the group sfr can only be planned; before this pool acts, \
                        move the fleet to an Auto Scaling group and remove sfr, or give sfr a webhook provider";
            self.file.note(fleet, Fate::ToDo, text);
            let mut group = Keys::default();
            group.set("name", "sfr");
            group.set("selector", selector);
            group.set("spot", true);
            groups.push(Value::Mapping(group.0));
        }
        if groups.is_empty() {
            return Err(self
                .file
                .refuse("resource_groups", "it names no group; write a list such as [asg: {tag: KEY}]"));
        }
        self.keys.set("groups", groups);
        Ok(())
    }

    /// The keys of the entries of one kind, such as `resource_groups[1].asg`.
    fn entries(&self, kind: &str) -> Vec<String> {
        let entries = self.file.keys_under("resource_groups[").filter_map(|key| {
            let mut parts = key.split('.');
            Some(parts.next()?).filter(|_| parts.next() == Some(kind))
        });
        BTreeSet::from_iter(entries).into_iter().map(|entry| format!("{entry}.{kind}")).collect()
    }

    fn tags(&mut self) -> Result<BTreeSet<String>, ConfigError> {
        let mut tags = BTreeSet::new();
        for entry in self.entries("asg") {
            let key = format!("{entry}.tag");
            let tag = self.file.get(&key, scalars::text)?.filter(|tag| !tag.is_empty());
            tags.insert(
                tag.ok_or_else(|| self.file.refuse(&key, "ebbtide finds the groups by their tag; add its key"))?,
            );
            let (pool, cluster) = (&self.name, &self.shared.cluster);
            let text = format!("discover, for the Auto Scaling groups of the pool {pool} in the cluster {cluster}");
            self.file.note(&key, Fate::Carried, text);
        }
        Ok(tags)
    }
}
