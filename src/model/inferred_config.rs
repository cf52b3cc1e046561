//! A config for a cluster that has none, from the well-known labels of its nodes.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Config, CountOrPercent, Group, Mode, Pool};
use crate::snapshot::ClusterState;
use crate::{Name, Node, Operator, Requirement, Selector, keys};

/// Labels whose value names a node's pool. A node goes by the first that it has.
const POOL_LABELS: [&str; 16] = [
    keys::POOL,
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "hcloud/node-group",
    "worker.gardener.cloud/pool",
    "hypershift.openshift.io/nodePool",
    "magnum.openstack.org/nodegroup",
];

/// What tells the groups of a pool apart. Of each set, the first label that some node has is used.
const GROUP_LABELS: [&[&str]; 4] = [
    &[keys::GROUP],
    &[keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE],
    &[keys::ZONE, keys::BETA_ZONE],
    &["karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType"],
];

/// Every node falls in a pool. Each pool only observes, and may double in size.
pub fn infer_config(cluster: &ClusterState) -> Config {
    let mut by_label = BTreeMap::<(usize, &Name), Vec<&Node>>::new();
    let mut others = Vec::new();
    for node in cluster.nodes.values() {
        let label = POOL_LABELS.iter().enumerate().find_map(|(rank, key)| Some((rank, value_of(node, key)?)));
        label.map_or(&mut others, |label| by_label.entry(label).or_default()).push(node);
    }
    let mut names = UniqueNames::default();
    let mut pools = Vec::new();
    for ((rank, value), nodes) in by_label {
        let selector = Selector::from_iter([Requirement::equals(POOL_LABELS[rank], value.clone())]);
        pools.push(pool(names.take(value), selector, &nodes));
    }
    // The empty selector takes the nodes that no earlier pool did.
    if !others.is_empty() || pools.is_empty() {
        pools.push(pool(names.take(if pools.is_empty() { "default" } else { "other" }), Selector::default(), &others));
    }
    Config { pools, ..Config::default() }
}

/// A value that the API server would refuse could not be written in a selector.
fn value_of<'a>(node: &'a Node, key: &str) -> Option<&'a Name> {
    node.labels.get(key).filter(|value| !value.is_empty() && keys::is_label_value(value))
}

fn pool(name: Name, selector: Selector, nodes: &[&Node]) -> Pool {
    let max_nodes = u32::try_from(2 * nodes.len()).unwrap_or(u32::MAX).max(10);
    Pool {
        selector: Some(selector),
        mode: Mode::Observe,
        max_remove: CountOrPercent::Percent(10),
        groups: groups(nodes),
        ..Pool::new(name, max_nodes)
    }
}

fn groups(nodes: &[&Node]) -> Vec<Group> {
    let (permanent, workers): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| node.is_always_permanent());
    let in_use = |key: &&str| workers.iter().any(|node| value_of(node, key).is_some());
    let mut telling: Vec<&str> = GROUP_LABELS.iter().filter_map(|set| set.iter().copied().find(in_use)).collect();
    if workers.iter().all(|node| value_of(node, keys::GROUP).is_some()) {
        telling.truncate(1);
    }
    let kinds: BTreeSet<Vec<Option<&Name>>> =
        workers.iter().map(|node| telling.iter().map(|key| value_of(node, key)).collect()).collect();
    let absent = |key: &str| Requirement { key: key.into(), operator: Operator::DoesNotExist, values: Vec::new() };
    // A control-plane node of the same type and zone is no pattern for a new worker.
    let roles =
        keys::CONTROL_PLANE_ROLES.into_iter().filter(|role| permanent.iter().any(|node| node.labels.contains(role)));
    let mut names = UniqueNames::default();
    let group = |values: &Vec<Option<&Name>>| {
        let rules = telling.iter().zip(values);
        let rules = rules
            .map(|(key, value)| value.map_or_else(|| absent(key), |value| Requirement::equals(*key, value.clone())));
        let parts: Vec<&str> = values.iter().flatten().map(|value| value.as_str()).collect();
        Group {
            name: names.take(&if parts.is_empty() { "workers".into() } else { parts.join("-") }),
            selector: Some(rules.chain(roles.clone().map(absent)).collect()),
            spot: parts.iter().any(|part| part.eq_ignore_ascii_case("spot")),
            ..Group::default()
        }
    };
    kinds.iter().map(group).collect()
}

#[derive(Default)]
struct UniqueNames(BTreeSet<String>);

impl UniqueNames {
    fn take(&mut self, wanted: &str) -> Name {
        // This leaves room for a number within the 63 characters of a label value.
        let short: String = wanted.chars().take(58).collect();
        let stem = short.trim_end_matches(['-', '_', '.']);
        let mut name = stem.to_owned();
        let mut number = 1;
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name.into()
    }
}
