//! Picks a group's offerings from its provider's catalogue, and corrects them by the group's live nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::config::{Group, Pool};
use ebbtide_model::{Catalogue, CatalogueEntry, Labels, Name, NodeTemplate, keys};

use super::hardware;
use super::resolved_template::{ResolvedTemplate, Sample};
use super::template::{is_startup_taint, planned_node};
use crate::ObservedTemplate;
use crate::scheduling::Pools;

/// What is bought unless the group says otherwise. An image may not run on Arm, and a spot machine may be taken away.
const CAUTIOUS: [(&str, &str); 2] = [(keys::ARCH, "amd64"), (keys::CAPACITY_TYPE, keys::ON_DEMAND)];

/// Everything that a [`ResolvedCatalogue`] depends on, beside the config.
#[derive(Debug, PartialEq)]
pub struct CatalogueSources {
    pub catalogue: Arc<Catalogue>,
    /// Whether a provider has sent the catalogue. Otherwise it is made up from the group's nodes, and has no prices.
    pub is_provided: bool,
    /// What nodes have shown of each instance type, by [`observed_key`].
    pub observed: BTreeMap<Name, Arc<ObservedTemplate>>,
    /// The offerings that the group has machines of. They are resolved even if they no longer meet the requirements.
    pub in_use: BTreeSet<Name>,
}

#[derive(Debug)]
pub struct ResolvedCatalogue {
    pub sources: CatalogueSources,
    /// Sorted by name.
    pub entries: Vec<ResolvedEntry>,
}

#[derive(Debug)]
pub struct ResolvedEntry {
    pub entry: CatalogueEntry,
    pub resolved: Arc<ResolvedTemplate>,
    pub meets_requirements: bool,
}

impl ResolvedCatalogue {
    /// `identity` are the labels that every node of the group gets.
    pub fn new(sources: CatalogueSources, (pool, group): (&Pool, &Group), identity: &Labels) -> Self {
        let mut own = group.node.labels.clone();
        own.overlay(identity);
        let wanted = meeting_requirements(&sources.catalogue, (pool, group), &own);
        let (key, mut taints) = (pool.key_of(group), group.node.taints.clone().unwrap_or_default());
        taints.retain(|taint| !is_startup_taint(taint, Some(group)));
        let promised = group.promised();
        let resolve = |entry: &CatalogueEntry| {
            let mut template = NodeTemplate::clone(&entry.template);
            template.volume_limits.extend(group.node.volume_limits.clone());
            // The config states what no catalogue knows, such as a resource that a device plugin adds.
            group.node.allocatable.iter().for_each(|(name, amount)| template.allocatable.set(name, amount));
            template.overlay_hardware(&promised);
            let observed = sources.observed.get(&observed_key(group, entry.instance_type()));
            if let Some(seen) = observed.and_then(|observed| observed.seen.as_ref()) {
                seen.allocatable.iter().for_each(|(name, amount)| template.allocatable.set(name, amount));
                template.volume_limits.extend(seen.volume_limits.clone());
                template.overlay_hardware(seen);
            }
            let mut labels = own.clone();
            labels.overlay(&entry.template.labels);
            template.labels = Labels::from_iter([(keys::OS, "linux")]);
            template.labels.overlay(&labels);
            template.taints.extend(taints.iter().cloned());
            let template_node = Some(Arc::new(planned_node(&key, "new", &template)));
            let devices = Pools::of_template(&template.devices);
            ResolvedTemplate {
                identity: labels,
                devices,
                template: Some(Arc::new(template)),
                template_node,
                observed: None,
            }
        };
        let entries = sources.catalogue.entries().iter().zip(wanted);
        let entries = entries.filter(|(entry, is_wanted)| *is_wanted || sources.in_use.contains(&entry.name));
        let entries = entries.map(|(entry, meets_requirements)| ResolvedEntry {
            entry: entry.clone(),
            resolved: Arc::new(resolve(entry)),
            meets_requirements,
        });
        Self { entries: entries.collect(), sources }
    }
}

/// For each entry, whether the group may buy it. `own` are the labels that the config gives the group's nodes.
fn meeting_requirements(catalogue: &Catalogue, (pool, group): (&Pool, &Group), own: &Labels) -> Vec<bool> {
    let (required, selectors) = (group.requirements.clone().unwrap_or_default(), [pool.selector(), group.selector()]);
    let selected = || selectors.iter().flat_map(|selector| &selector.requirements);
    let meets = |entry: &CatalogueEntry| {
        let labels = &entry.template.labels;
        group.allows(labels)
            && selected().all(|rule| labels.get(&rule.key).is_none_or(|value| rule.accepts(Some(value))))
            && own.iter().all(|(key, value)| labels.get(key).is_none_or(|its| its == value))
    };
    let mut wanted: Vec<bool> = catalogue.entries().iter().map(meets).collect();
    for (key, value) in CAUTIOUS {
        let is_named = required.requirements.iter().chain(selected()).any(|rule| rule.key == key);
        let entries = catalogue.entries().iter().zip(&wanted);
        let cautious: Vec<bool> = entries
            .map(|(entry, is_wanted)| *is_wanted && entry.template.labels.get(key).is_none_or(|its| its == value))
            .collect();
        if !is_named && cautious.contains(&true) {
            wanted = cautious;
        }
    }
    wanted
}

/// No group has a slash in its name.
fn observed_key(group: &Group, instance_type: &str) -> Name {
    format!("{}/{instance_type}", group.name).into()
}

/// What is known of the group's instance types: from `samples`, the newest first, or else from earlier passes.
pub fn observed_types(
    group: &Group,
    samples: &[(Name, Sample<'_>)],
    catalogue: &Catalogue,
    remembered: &BTreeMap<Name, Arc<ObservedTemplate>>,
) -> BTreeMap<Name, Arc<ObservedTemplate>> {
    let prefix = observed_key(group, "");
    let earlier = remembered.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(prefix.as_str()));
    let mut observed: BTreeMap<_, _> = earlier.map(|(key, it)| (key.clone(), it.clone())).collect();
    for (offering, Sample { node, volume_limits, hardware }) in samples.iter().rev() {
        let Some(entry) = catalogue.entry(offering) else { continue };
        let (allocatable, volume_limits) = (node.allocatable.clone(), volume_limits.cloned().unwrap_or_default());
        let mut seen = NodeTemplate { allocatable, volume_limits, ..NodeTemplate::default() };
        let key = observed_key(group, entry.instance_type());
        let earlier = observed.get(&key).and_then(|known| known.seen.as_ref());
        hardware::learn(&mut seen, &[hardware], &entry.template, earlier);
        let seen = Some(seen);
        if observed.get(&key).is_none_or(|known| known.seen != seen) {
            observed.insert(key, Arc::new(ObservedTemplate { seen, ..ObservedTemplate::default() }));
        }
    }
    observed
}

/// With no provider to ask, the kinds of node that the group has stand for its catalogue.
pub fn catalogue_of_nodes(samples: &[(Name, Sample<'_>)]) -> Catalogue {
    let entry = |(_, Sample { node, .. }): &(Name, Sample<'_>)| {
        let mut labels = node.labels.clone();
        labels.retain(|key, value| *value != node.name && key != keys::HOSTNAME);
        let template = NodeTemplate { allocatable: node.allocatable.clone(), labels, ..NodeTemplate::default() };
        CatalogueEntry::new(template, None)
    };
    Catalogue::new(samples.iter().filter_map(entry).collect(), Vec::new())
}
