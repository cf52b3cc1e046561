//! The planner has one size and one price for a group. This keeps nodes that differ from being priced alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_formats::price_list::PriceList;
use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{GroupKey, Name, Node, Operator, Requirement, infer_config, keys};
use ebbtide_planner::Inspector;

use crate::commands::Situation;

/// Nodes of one instance type differ by less than this factor in CPU and in memory.
const SAME_SIZE: f64 = 1.2;

/// The nodes of each group, and under `None` those of no group.
pub fn members(situation: &Situation) -> BTreeMap<Option<GroupKey>, Vec<Node>> {
    let mut members = BTreeMap::<_, Vec<Node>>::new();
    for node in Inspector::new(situation.input()).nodes().filter(|it| !it.node.is_virtual()) {
        members.entry(node.group.cloned()).or_default().push(node.node.clone());
    }
    members
}

pub fn are_mixed(nodes: &[Node]) -> bool {
    let kind = |node: &Node| (node.instance_type().cloned(), node.is_spot());
    differ_in_size(nodes) || nodes.windows(2).any(|pair| kind(&pair[0]) != kind(&pair[1]))
}

/// Inferred groups are split by size. A group that holds several kinds, and that the config has no price for, becomes
/// one with a catalogue of those kinds.
pub fn tell_apart(situation: &mut Situation, list: Option<&PriceList>) {
    if situation.is_inferred {
        let cluster = Arc::make_mut(&mut situation.snapshot.cluster);
        label(Vec::from_iter(cluster.nodes.values().map(|node| Node::clone(node))), list, cluster);
        situation.config = infer_config(cluster);
    }
    let (mut members, has_rates) = (members(situation), situation.config.prices.has_rates());
    for pool in situation.config.pools.iter_mut().filter(|_| list.is_some() || !has_rates) {
        for at in 0..pool.groups.len() {
            let nodes = members.remove(&Some(pool.key_of(&pool.groups[at]))).unwrap_or_default();
            let group = &mut pool.groups[at];
            if group.price.is_some() || group.requirements.is_some() || !are_mixed(&nodes) {
                continue;
            }
            let nodes = label(nodes, list, Arc::make_mut(&mut situation.snapshot.cluster));
            let one_of = |key: &str| {
                let values = BTreeSet::from_iter(nodes.iter().filter_map(|node| node.labels.get(key)).cloned());
                let values = Some(Vec::from_iter(values)).filter(|values| !values.is_empty())?;
                Some(Requirement { key: key.into(), operator: Operator::In, values })
            };
            group.requirements = Some([keys::INSTANCE_TYPE, keys::ARCH].into_iter().filter_map(one_of).collect());
            (group.size, group.node.allocatable) = Default::default();
        }
    }
}

fn differ_in_size(nodes: &[Node]) -> bool {
    let differ_in = |amount: fn(&Node) -> i64| {
        let amounts = || nodes.iter().map(amount);
        amounts().max().unwrap_or(0) as f64 > SAME_SIZE * amounts().min().unwrap_or(0) as f64
    };
    differ_in(|it| it.allocatable.cpu()) || differ_in(|it| it.allocatable.memory())
}

/// Gives the nodes the labels that tell offerings apart. Nodes that state no instance type, or one such as `k3s` that
/// says nothing of their size, get a type that is named for the size.
fn label(nodes: Vec<Node>, list: Option<&PriceList>, cluster: &mut ClusterState) -> Vec<Node> {
    let mut by_type = BTreeMap::<Option<Name>, Vec<Node>>::new();
    nodes.into_iter().for_each(|node| by_type.entry(node.instance_type().cloned()).or_default().push(node));
    for (stated, nodes) in &mut by_type {
        let stated = stated.clone().filter(|name| list.is_some_and(|list| list.lists(name)) || !differ_in_size(nodes));
        for node in nodes {
            let size = &node.allocatable;
            let gpus = if size.gpus() > 0 { format!("-{}gpu", size.gpus()) } else { String::new() };
            let (cores, gib) = (size.cpu() as f64 / 1e3, size.memory() as f64 / f64::from(1 << 30));
            node.labels.insert(
                keys::INSTANCE_TYPE,
                stated.clone().unwrap_or_else(|| format!("{cores:.0}cpu-{gib:.0}gib{gpus}").into()),
            );
            if node.is_spot() {
                node.labels.insert(keys::CAPACITY_TYPE, keys::SPOT);
            }
            cluster.upsert(Object::Node(Arc::new(node.clone())));
        }
    }
    by_type.into_values().flatten().collect()
}
