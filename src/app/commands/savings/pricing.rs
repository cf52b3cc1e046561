//! Gives every node a price, and says where the prices come from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_formats::price_list::PriceList;
use ebbtide_model::config::{Group, Prices};
use ebbtide_model::snapshot::{ClusterState, GroupView, Object};
use ebbtide_model::{GroupKey, Name, Node, UsageError, infer_config, keys, offering_of};
use ebbtide_planner::Inspector;
use ebbtide_planner::savings::OtherPrices;
use serde::Serialize;

use crate::commands::Situation;

/// Nodes of one instance type differ by less than this factor in CPU and in memory.
const SAME_SIZE: f64 = 1.2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    PriceList,
    Config,
    Catalogue,
    DefaultRates,
    Unpriced,
}

#[derive(Default, Serialize)]
pub struct Basis {
    /// Some node is priced by the default rates.
    pub is_estimate: bool,
    /// How many nodes have their price from each source.
    pub sources: BTreeMap<Source, usize>,
    /// In sentences for people.
    pub notes: Vec<String>,
}

impl Basis {
    pub fn is_all_assumed(&self) -> bool {
        self.is_estimate && self.sources.keys().all(|source| matches!(source, Source::DefaultRates | Source::Unpriced))
    }

    fn explain(&mut self, unlisted: &BTreeSet<Name>) {
        self.is_estimate = self.sources.contains_key(&Source::DefaultRates);
        let [core, gib, gpu] =
            [Prices::ASSUMED.per_core, Prices::ASSUMED.per_gib, Prices::ASSUMED.per_gpu].map(Option::unwrap_or_default);
        let rates = format!("default rates, in US dollars an hour: {core} a core, {gib} a GiB and {gpu} a GPU");
        let count = |source| self.sources.get(&source).copied().unwrap_or(0);
        let estimate = if self.is_all_assumed() && unlisted.is_empty() {
            Some(format!("This is an estimate at {rates}. For your own prices, pass --prices FILE."))
        } else {
            let types = Vec::from_iter(unlisted.iter().take(5).map(Name::as_str)).join(", ");
            let lacks = if types.is_empty() { types } else { format!(" The price list lacks {types}.") };
            let nodes = count(Source::DefaultRates);
            self.is_estimate.then(|| {
                format!("This is an estimate: {nodes} of the nodes have no price, and count at {rates}.{lacks}")
            })
        };
        let unpriced = count(Source::Unpriced);
        let unpriced = (unpriced > 0)
            .then(|| format!("The config has no group for {unpriced} of the nodes, which count as free."));
        self.notes.splice(..0, estimate.into_iter().chain(unpriced));
    }
}

/// Writes the prices into the situation's config. With no config the whole cluster is priced, so the nodes that are in
/// no group, such as those of the control plane, are returned with theirs.
pub fn apply(situation: &mut Situation, list: Option<&PriceList>) -> anyhow::Result<(Basis, OtherPrices)> {
    if situation.is_inferred {
        let cluster = Arc::make_mut(&mut situation.snapshot.cluster);
        name_types_by_size(cluster);
        situation.config = infer_config(cluster);
    }
    let by_rates = if situation.config.prices.has_rates() { Source::Config } else { Source::DefaultRates };
    if by_rates == Source::DefaultRates {
        situation.config.prices = Prices::ASSUMED;
    }
    let mut members = BTreeMap::<Option<GroupKey>, Vec<Node>>::new();
    for node in Inspector::new(situation.input()).nodes().filter(|it| !it.node.is_virtual()) {
        members.entry(node.group.cloned()).or_default().push(node.node.clone());
    }

    let mut basis = Basis { notes: list.map(|list| list.notes().to_vec()).unwrap_or_default(), ..Basis::default() };
    let (mut unlisted, mut others) = (BTreeSet::new(), OtherPrices::new());
    let mut listed = |instance_type: Option<&Name>, node: Option<&Node>| -> Result<_, UsageError> {
        let Some((list, instance_type)) = list.zip(instance_type) else { return Ok(None) };
        let price = listed_price(list, instance_type, node).map_err(UsageError)?;
        unlisted.extend((price.is_none() && node.is_some()).then(|| instance_type.clone()));
        Ok(price)
    };
    let mut count = |source| *basis.sources.entry(source).or_default() += 1;
    for pool in &mut situation.config.pools {
        for at in 0..pool.groups.len() {
            let (key, group) = (pool.key_of(&pool.groups[at]), &mut pool.groups[at]);
            let catalogue = situation.snapshot.groups.get(&key).and_then(GroupView::catalogue);
            let nodes = members.remove(&Some(key)).unwrap_or_default();
            if group.requirements.is_some() {
                for node in &nodes {
                    let entry =
                        catalogue.zip(offering_of(&node.labels)).and_then(|(it, name)| it.entry(&name)?.price());
                    let is_listed = catalogue.is_none() && listed(node.instance_type(), Some(node))?.is_some();
                    count(entry.map_or(if is_listed { Source::PriceList } else { by_rates }, |_| Source::Catalogue));
                }
                continue;
            }
            let price = listed(Some(&instance_type(group, nodes.first())), nodes.first())?;
            let source = price.map_or(group.price.map_or(by_rates, |_| Source::Config), |_| Source::PriceList);
            group.price = price.or(group.price);
            nodes.iter().for_each(|_| count(source));
            // To move pods to spot machines is the user's choice, and has a line of its own.
            if situation.is_inferred && nodes.iter().any(Node::is_spot) {
                (group.spot, group.max_nodes) = (true, price.map(|_| nodes.len() as u32));
            }
        }
    }
    for node in members.remove(&None).unwrap_or_default() {
        if !situation.is_inferred {
            count(Source::Unpriced);
            continue;
        }
        let price = listed(node.instance_type(), Some(&node))?;
        count(price.map_or(by_rates, |_| Source::PriceList));
        others.extend(price.or(Prices::ASSUMED.by_rates(&node.allocatable)).map(|price| (node.name, price)));
    }
    basis.explain(&unlisted);
    Ok((basis, others))
}

/// The price in the node's region. A spot node has the spot price, if the list has one.
pub fn listed_price(list: &PriceList, instance_type: &str, node: Option<&Node>) -> Result<Option<f64>, String> {
    let region = node.and_then(|node| node.labels.get(keys::REGION)).map(Name::as_str);
    let types = node.filter(|node| node.is_spot()).map(|_| list.machine_types()).unwrap_or_default();
    let spot = types.iter().find(|it| it.name.eq_ignore_ascii_case(instance_type)).and_then(|it| it.spot_price);
    Ok(spot.or(list.price_in(instance_type, region)?))
}

fn instance_type(group: &Group, node: Option<&Node>) -> Name {
    let labelled = node.and_then(Node::instance_type).or(group.node.labels.get(keys::INSTANCE_TYPE));
    group.instance_type.as_ref().or(labelled).unwrap_or(&group.name).clone()
}

/// A group has one size and one price. So nodes that state no instance type, or one such as `k3s` that says nothing of
/// their size, get a type that is named for the size.
fn name_types_by_size(cluster: &mut ClusterState) {
    let mut by_type = BTreeMap::<Option<Name>, Vec<Arc<Node>>>::new();
    cluster
        .nodes
        .values()
        .for_each(|node| by_type.entry(node.instance_type().cloned()).or_default().push(node.clone()));
    for (stated, nodes) in by_type {
        let differ_in = |amount: fn(&Node) -> i64| {
            let amounts = || nodes.iter().map(|node| amount(node));
            amounts().max().unwrap_or(0) as f64 > SAME_SIZE * amounts().min().unwrap_or(0) as f64
        };
        let stated =
            stated.filter(|_| !differ_in(|it| it.allocatable.cpu()) && !differ_in(|it| it.allocatable.memory()));
        for node in &nodes {
            let by_size = || {
                let size = &node.allocatable;
                let gpus = if size.gpus() > 0 { format!("-{}gpu", size.gpus()) } else { String::new() };
                format!("{:.0}cpu-{:.0}gib{gpus}", size.cpu() as f64 / 1e3, size.memory() as f64 / f64::from(1 << 30))
                    .into()
            };
            let mut node = Node::clone(node);
            node.labels.insert(keys::INSTANCE_TYPE, stated.clone().unwrap_or_else(by_size));
            cluster.upsert(Object::Node(Arc::new(node)));
        }
    }
}
