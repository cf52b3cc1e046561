//! Derives the template of a group's new nodes from the config, the provider and the group's live nodes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use ebbtide_model::config::Group;
use ebbtide_model::{GroupKey, Labels, Name, Node, NodeTemplate, PODS, Taint, Time, keys, offering_of};

use super::hardware;
use super::resolved_template::{ResolvedTemplate, Sample, Sources};
use crate::ObservedTemplate;
use crate::scheduling::Pools;

/// Enough nodes to tell a group's own labels from those of one node.
const SAMPLES: usize = 16;
/// The kubelet's default.
const DEFAULT_POD_SLOTS: i64 = 110;

pub fn is_startup_taint(taint: &Taint, group: Option<&Group>) -> bool {
    keys::is_startup_taint(&taint.key) || group.is_some_and(|group| group.node.startup_taints.contains(&taint.key))
}

/// Keeps the group's newest nodes that have finished booting, the newest first. A group with a catalogue keeps
/// one of each offering.
pub fn keep_samples(places: &mut Vec<usize>, nodes: &[&Node], group: &Group) {
    places.retain(|at| nodes[*at].ready && !nodes[*at].taints.iter().any(|taint| is_startup_taint(taint, Some(group))));
    let age = |at: &usize| (Reverse(nodes[*at].created), *at);
    if group.requirements.is_some() {
        let mut offerings = BTreeSet::new();
        places.sort_unstable_by_key(age);
        places.retain(|at| offerings.insert(offering_of(&nodes[*at].labels)));
    } else if places.len() > SAMPLES {
        places.select_nth_unstable_by_key(SAMPLES, age);
        places.truncate(SAMPLES);
    }
    places.sort_unstable_by_key(age);
}

pub fn resolved(sources: &Sources<'_>, now: Time) -> ResolvedTemplate {
    let selected = sources.pool.identity_labels(sources.group);
    let mut identity = Labels::from_iter([(keys::WORKER_TYPE, keys::BURST)]);
    identity.overlay(&selected);
    let is_one_kind = sources.group.requirements.is_none();
    let (template, observed) = if is_one_kind { resolve(sources, &selected, now) } else { (None, None) };
    let key = sources.pool.key_of(sources.group);
    ResolvedTemplate {
        identity,
        template_node: template.as_ref().map(|template| Arc::new(planned_node(&key, "new", template))),
        devices: template.as_ref().map(|template| Pools::of_template(&template.devices)).unwrap_or_default(),
        template: template.map(Arc::new),
        // Reuse the old `Arc` if nothing changed, so that later comparisons are by pointer.
        observed: observed.map(|new| sources.remembered.cloned().filter(|old| **old == new).unwrap_or(Arc::new(new))),
    }
}

/// The template, if enough is known, and what to remember. `selected` are the labels that the selectors ask for.
fn resolve(sources: &Sources<'_>, selected: &Labels, now: Time) -> (Option<NodeTemplate>, Option<ObservedTemplate>) {
    let remembered = sources.remembered.map(|observed| &**observed);
    let mut configured = sources.group.promised();
    configured.labels.overlay(selected);
    // If the provider has not answered, its last known template still applies.
    let provided = sources.listing.map(|listing| &listing.template).or(remembered.map(|observed| &observed.provided));
    let provided = provided.cloned().unwrap_or_default();
    let mut observed =
        ObservedTemplate { id: sources.group.id().clone(), configured, provided, changed: None, seen: None };
    match remembered {
        Some(old) if old.has_definition_of(&observed) => observed = old.clone(),
        Some(_) => observed.changed = Some(now),
        None => {}
    }

    let (current, outdated): (Vec<_>, Vec<_>) =
        sources.samples.iter().partition(|it| observed.changed.is_none_or(|changed| it.node.created >= Some(changed)));
    let mut stated = NodeTemplate::default();
    [&observed.provided, &observed.configured].into_iter().for_each(|source| stated.overlay_hardware(source));
    observed.seen = common(sources, &current, &stated, observed.seen.as_ref()).or(observed.seen);
    let seen = observed.seen.clone().or_else(|| {
        // Nodes from before the group's definition changed still supply the labels and resources that the definition
        // leaves out. Their taints are not used.
        let mut seen = common(sources, &outdated, &stated, None)?;
        seen.taints.clear();
        seen.overlay_hardware(&stated);
        for (name, _) in observed.configured.allocatable.iter().chain(observed.provided.allocatable.iter()) {
            seen.allocatable.set(name, 0);
        }
        Some(seen)
    });
    let template = merge(sources, &observed, seen.unwrap_or_default());
    let is_known = template.allocatable.cpu() > 0 || template.allocatable.memory() > 0;
    (is_known.then_some(template), Some(observed).filter(|it| it.seen.is_some() || it.changed.is_some()))
}

/// What all these nodes have in common.
fn common(
    sources: &Sources<'_>,
    samples: &[&Sample<'_>],
    stated: &NodeTemplate,
    earlier: Option<&NodeTemplate>,
) -> Option<NodeTemplate> {
    let first = &samples.first()?.node;
    let mut seen = NodeTemplate { labels: first.labels.clone(), taints: first.taints.clone(), ..Default::default() };
    seen.labels.retain(|key, value| {
        *value != first.name
            && ![keys::HOSTNAME, keys::EXCLUDE_FROM_LOAD_BALANCERS].contains(&key.as_str())
            && samples.iter().all(|sample| sample.node.labels.get(key) == Some(value))
    });
    let mut zones = samples.iter().filter_map(|sample| sample.node.labels.get(keys::ZONE));
    if zones.next().is_some_and(|zone| zones.any(|other| other != zone)) {
        seen.labels.insert(keys::ZONE, keys::SOME_ZONE);
    }
    seen.taints.retain(|taint| {
        let is_passing = keys::STATUS_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
            || keys::FOREIGN_DRAIN_TAINTS.contains(&taint.key.as_str())
            || taint.key == *sources.drain_taint
            || is_startup_taint(taint, Some(sources.group));
        !is_passing && samples.iter().all(|sample| sample.node.taints.contains(taint))
    });
    for Sample { node, volume_limits, .. } in samples {
        // A node that shows none of a resource may only be waiting for its device plugin.
        for (name, amount) in node.allocatable.iter() {
            seen.allocatable.set(name, least_known(seen.allocatable.get(name), amount));
        }
        for (driver, limit) in volume_limits.iter().flat_map(|limits| limits.iter()) {
            seen.volume_limits.entry(driver.clone()).and_modify(|least| *least = *limit.min(least)).or_insert(*limit);
        }
    }
    hardware::learn(&mut seen, &Vec::from_iter(samples.iter().map(|sample| &sample.hardware)), stated, earlier);
    Some(seen)
}

/// The smaller amount, where zero means unknown.
fn least_known(one: i64, other: i64) -> i64 {
    if one == 0 || other == 0 { one.max(other) } else { one.min(other) }
}

fn merge(sources: &Sources<'_>, observed: &ObservedTemplate, seen: NodeTemplate) -> NodeTemplate {
    let (configured, provided) = (&observed.configured, &observed.provided);
    let mut allocatable = provided.allocatable.clone();
    let varying = sources.listing.map_or(&[][..], |listing| &listing.varying_labels);
    let mixes_types = varying.iter().any(|key| key == keys::INSTANCE_TYPE);
    for (name, amount) in seen.allocatable.iter() {
        // A live node's amount overrides the provider's estimate. If the group mixes instance types, the smallest type
        // may not have joined yet, so the lower amount is used.
        allocatable.set(name, if mixes_types { least_known(amount, allocatable.get(name)) } else { amount });
    }
    for (name, amount) in configured.allocatable.iter() {
        allocatable.set(name, least_known(amount, seen.allocatable.get(name)));
    }
    if allocatable.pods() == 0 {
        allocatable.set(PODS, DEFAULT_POD_SLOTS);
    }

    let arch = sources.arch.map_or("amd64", Name::as_str);
    let mut labels = Labels::from_iter([(keys::OS, "linux"), (keys::ARCH, arch), (keys::WORKER_TYPE, keys::BURST)]);
    labels.overlay(&seen.labels);
    labels.overlay(&provided.labels);
    labels.overlay(&configured.labels);
    for key in varying {
        if key == keys::ZONE { labels.insert(keys::ZONE, keys::SOME_ZONE) } else { labels.remove(key) }
    }

    let mut taints = configured.taints.clone();
    if sources.group.node.taints.is_none() {
        taints.extend(provided.taints.iter().chain(&seen.taints).cloned());
    }
    taints.retain(|taint| !is_startup_taint(taint, Some(sources.group)));
    taints.sort();
    taints.dedup();

    let mut volume_limits = provided.volume_limits.clone();
    volume_limits.extend(configured.volume_limits.clone());
    volume_limits.extend(seen.volume_limits.clone());
    let mut template = NodeTemplate { allocatable, labels, taints, volume_limits, ..NodeTemplate::default() };
    [provided, configured, &seen].into_iter().for_each(|source| template.overlay_hardware(source));
    template
}

/// A node that does not exist yet, under a name that no real one can have.
pub fn planned_node(group: &GroupKey, serial: impl Display, template: &NodeTemplate) -> Node {
    let name = Name::from(format!("{group}#{serial}"));
    let mut labels = template.labels.clone();
    labels.insert(keys::HOSTNAME, name.clone());
    let (taints, allocatable) = (template.taints.clone(), template.allocatable.clone());
    Node { name, labels, taints, allocatable, ready: true, ..Node::default() }
}
