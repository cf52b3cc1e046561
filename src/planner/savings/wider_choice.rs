//! What more could be saved if the pools could buy any instance type, spot machines, or another CPU architecture.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_model::config::{Group, GroupNode, Spot};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{
    Catalogue, CatalogueEntry, Listing, Name, Node, ObjectKey, Operator, Pod, Requirement, Resources, Selector, keys,
    offering_name,
};
use serde::Serialize;

use super::money::Saving;
use super::settling::{Settled, Start};
use super::trial::Trial;

/// No real group has this name.
const GROUP: &str = "(catalogue)";
/// A label with one of these words in its key describes a kind of machine, and so says nothing of another kind.
const OF_THE_MACHINE: [&str; 8] = ["instance", "machine", "capacity", "zone", "arch", "hostname", "gpu", "accelerator"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Choice {
    Catalogue,
    Spot,
    Architecture,
}

#[derive(Debug, Serialize)]
pub struct WiderChoice {
    pub kind: Choice,
    /// For the catalogue, beyond the settled price. For the other two, beyond the catalogue. `None` with no prices.
    pub saving: Option<f64>,
    pub monthly_saving: Option<f64>,
    pub detail: &'static str,
}

/// `fallback` serves the pools whose providers have sent no catalogue.
pub fn measure(
    start: Start<'_>,
    settled: &Settled,
    fallback: Option<&Arc<Catalogue>>,
    progress: &dyn Fn(&str),
) -> Vec<WiderChoice> {
    let run = |from: &Settled, choice| {
        progress(&format!("Trying a wider choice: {choice}"));
        let mut trial = start.trial(from).clone();
        let pools = (0..trial.config.pools.len()).filter(|at| widen(&mut trial, *at, choice, fallback)).collect();
        Some(pools).filter(|pools: &BTreeSet<usize>| !pools.is_empty()).map(|pools| start.settle(trial, pools))
    };
    let line = |kind, from: &Settled, to: Option<&Settled>| {
        let saving = to.map(|to| Saving::of((from.price - to.price).max(0.0)));
        let detail = match (kind, to) {
            (Choice::Catalogue, Some(_)) => "if each pool could buy any instance type in its zones",
            (Choice::Spot, Some(_)) => "beyond the catalogue, if every pod that may move could run on spot machines",
            (Choice::Architecture, Some(_)) => "beyond the catalogue, if every image ran on every CPU architecture",
            (Choice::Catalogue, None) => "unknown: it needs a catalogue, or a price list with vCPUs and memory",
            (Choice::Spot, None) => "unknown: it needs a catalogue, or a price list with spot prices",
            (Choice::Architecture, None) => "unknown: it needs a catalogue, or a price list with architectures",
        };
        WiderChoice {
            kind,
            saving: saving.map(|it| it.saving),
            monthly_saving: saving.map(|it| it.monthly_saving),
            detail,
        }
    };
    let whole = run(settled, Choice::Catalogue);
    let base = whole.as_ref().unwrap_or(settled);
    let further = [Choice::Spot, Choice::Architecture].map(|choice| line(choice, base, run(base, choice).as_ref()));
    [line(Choice::Catalogue, settled, whole.as_ref())].into_iter().chain(further).collect()
}

/// Gives the pool a group that buys from a whole catalogue. False if no catalogue has what the choice is about.
fn widen(trial: &mut Trial, at: usize, choice: Choice, fallback: Option<&Arc<Catalogue>>) -> bool {
    let cluster = trial.cluster.clone();
    let pool = &mut trial.config.pools[at];
    let listings = || trial.listings.iter().filter(|(key, _)| key.pool == pool.name).map(|(_, listing)| listing);
    let machines = listings().flat_map(|listing| &listing.machines);
    let nodes: Vec<&Node> = machines.filter_map(|machine| cluster.nodes.get(&machine.id)).map(|node| &**node).collect();
    let catalogue = listings().find_map(|listing| listing.catalogue.as_ref()).or(fallback).cloned();
    let Some(catalogue) = catalogue.filter(|_| !nodes.is_empty()) else { return false };
    let catalogue = Arc::new(fitted(&catalogue, &nodes, &cluster));

    let values =
        |read: fn(&Node) -> Option<&Name>| BTreeSet::from_iter(nodes.iter().filter_map(|node| read(node)).cloned());
    let (zones, mut architectures) = (values(Node::zone), values(|node| node.labels.architecture()));
    architectures.extend(architectures.is_empty().then(|| "amd64".into()));
    let is_other_architecture =
        |entry: &CatalogueEntry| entry.template.labels.architecture().is_some_and(|it| !architectures.contains(it));
    let is_about = |entry: &CatalogueEntry| match choice {
        Choice::Catalogue => {
            nodes.iter().all(|node| node.instance_type().is_none_or(|own| own != entry.instance_type()))
        }
        Choice::Spot => {
            let on_demand = offering_name(entry.instance_type(), entry.zone().map_or("", Name::as_str), false);
            entry.is_spot() && catalogue.entry(&on_demand).is_some_and(|it| it.price() > entry.price())
        }
        Choice::Architecture => is_other_architecture(entry),
    };
    if !catalogue.entries().iter().any(|entry| entry.price().is_some() && is_about(entry)) {
        return false;
    }
    let is_all_spot = nodes.iter().all(|node| node.is_spot());
    let capacity_types: &[&str] =
        if choice == Choice::Spot || is_all_spot { &[keys::SPOT, keys::ON_DEMAND] } else { &[keys::ON_DEMAND] };
    let one_of = |key: &str, values: Vec<Name>| Requirement { key: key.into(), operator: Operator::In, values };
    let mut requirements = vec![one_of(keys::CAPACITY_TYPE, capacity_types.iter().map(|it| Name::from(*it)).collect())];
    if choice == Choice::Architecture {
        architectures.extend(catalogue.entries().iter().filter_map(|it| it.template.labels.architecture()).cloned());
        trial.config.pods.any_architecture = true;
    }
    requirements.push(one_of(keys::ARCH, architectures.into_iter().collect()));
    requirements.extend(
        (!zones.is_empty() && !zones.contains(keys::SOME_ZONE))
            .then(|| one_of(keys::ZONE, zones.into_iter().collect())),
    );

    let group = Group {
        name: GROUP.into(),
        requirements: Some(Selector::from_iter(requirements)),
        priority: pool.groups.iter().map(|group| group.priority).max().unwrap_or(0),
        node: pool.group(GROUP).map_or_else(|| common_to(&nodes), |earlier| earlier.node.clone()),
        ..Group::default()
    };
    let listing = Listing { catalogue: Some(catalogue), ..Listing::default() };
    trial.listings.entry(pool.key_of(&group)).or_insert(listing);
    pool.groups.retain(|other| other.name != GROUP);
    pool.groups.push(group);
    if choice == Choice::Spot {
        pool.spot = Spot::default();
    }
    true
}

/// The labels and the taints that pods may count on in this pool, whatever the machine.
fn common_to(nodes: &[&Node]) -> GroupNode {
    let (mut labels, mut taints) =
        nodes.first().map(|node| (node.labels.clone(), node.taints.clone())).unwrap_or_default();
    labels.retain(|key, value| {
        !OF_THE_MACHINE.iter().any(|word| key.to_lowercase().contains(word))
            && nodes.iter().all(|node| node.labels.has(key, value))
    });
    taints.retain(|taint| {
        !keys::STATUS_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
            && nodes.iter().all(|node| node.taints.contains(taint))
    });
    GroupNode { labels, taints: Some(taints), ..GroupNode::default() }
}

/// The catalogue as it would serve a pool with these nodes.
fn fitted(catalogue: &Catalogue, nodes: &[&Node], cluster: &ClusterState) -> Catalogue {
    // A dump may lack the DaemonSets, and the planner then learns of daemons only from a group's own nodes.
    let unlisted_on = |node: &&Node| {
        let is_listed = |pod: &Pod| {
            pod.spec.owner.as_ref().is_some_and(|owner| {
                cluster.daemon_sets.contains_key(&ObjectKey::new(pod.spec.namespace.clone(), owner.name.clone()))
            })
        };
        let pods =
            cluster.pods_on(&node.name).iter().filter(|pod| pod.occupies() && !pod.must_leave() && !is_listed(pod));
        let mut requests = Resources::default();
        pods.for_each(|pod| requests += &pod.spec.requests);
        requests
    };
    let daemons = nodes.iter().map(unlisted_on).min_by(|a, b| a.score().total_cmp(&b.score())).unwrap_or_default();
    let own_types = BTreeSet::from_iter(nodes.iter().filter_map(|node| node.instance_type()).map(Name::as_str));
    // A pod that asks for a GPU does not say which model it needs.
    let keeps_the_model =
        |entry: &&CatalogueEntry| entry.template.allocatable.gpus() == 0 || own_types.contains(entry.instance_type());
    let entries = catalogue.entries().iter().filter(keeps_the_model).cloned().map(|mut entry| {
        if !daemons.is_empty() {
            Arc::make_mut(&mut entry.template).allocatable -= &daemons;
        }
        entry
    });
    Catalogue::new(entries.collect(), catalogue.commitments.clone())
}
