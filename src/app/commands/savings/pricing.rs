//! Gives every node a price, and says where the prices come from.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_formats::price_list::PriceList;
use ebbtide_model::config::{Group, Prices};
use ebbtide_model::snapshot::GroupView;
use ebbtide_model::{Name, Node, Resources, UsageError, keys, offering_of};
use ebbtide_planner::savings::OtherPrices;
use serde::Serialize;

use super::kinds;
use crate::commands::Situation;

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
    kinds::tell_apart(situation, list);
    let by_rates = if situation.config.prices.has_rates() { Source::Config } else { Source::DefaultRates };
    if by_rates == Source::DefaultRates {
        situation.config.prices = Prices::ASSUMED;
    }
    let (mut members, rates) = (kinds::members(situation), situation.config.prices.clone());
    let mut basis = Basis { notes: list.map(|list| list.notes().to_vec()).unwrap_or_default(), ..Basis::default() };
    let (mut unlisted, mut others, mut has_free_gpus) = (BTreeSet::new(), OtherPrices::new(), false);
    let mut listed = |instance_type: Option<&Name>, node: Option<&Node>| -> Result<_, UsageError> {
        let Some((list, instance_type)) = list.zip(instance_type) else { return Ok(None) };
        let price = listed_price(list, instance_type, node).map_err(UsageError)?;
        unlisted.extend((price.is_none() && node.is_some()).then(|| instance_type.clone()));
        Ok(price)
    };
    // `None` stands for the rates.
    let mut count = |node: &Node, source: Option<Source>| {
        has_free_gpus |= source.is_none() && rates.per_gpu.is_none() && node.allocatable.gpus() > 0;
        *basis.sources.entry(source.unwrap_or(by_rates)).or_default() += 1;
    };
    for pool in &mut situation.config.pools {
        let has_on_demand = members.iter().any(|(key, nodes)| {
            key.as_ref().is_some_and(|key| key.pool == pool.name) && nodes.iter().any(|node| !node.is_spot())
        });
        for at in 0..pool.groups.len() {
            let (key, group) = (pool.key_of(&pool.groups[at]), &mut pool.groups[at]);
            let catalogue = situation.snapshot.groups.get(&key).and_then(GroupView::catalogue);
            let nodes = members.get(&Some(key)).map_or(&[][..], Vec::as_slice);
            if group.requirements.is_some() {
                for node in nodes {
                    let entry =
                        catalogue.zip(offering_of(&node.labels)).and_then(|(it, name)| it.entry(&name)?.price());
                    let is_listed = catalogue.is_none() && listed(node.instance_type(), Some(node))?.is_some();
                    count(node, entry.map(|_| Source::Catalogue).or(is_listed.then_some(Source::PriceList)));
                }
                continue;
            }
            let instance_type =
                (!kinds::are_mixed(nodes) || group.price.is_none()).then(|| instance_type(group, nodes.first()));
            let price = listed(instance_type.as_ref(), nodes.first())?;
            let source = price.map(|_| Source::PriceList).or(group.price.map(|_| Source::Config));
            nodes.iter().for_each(|node| count(node, source));
            let sliced =
                nodes.first().filter(|node| by_rates == Source::DefaultRates && hardware(node) != node.allocatable);
            group.price = price.or(group.price).or_else(|| rates.by_rates(&hardware(sliced?)));
            // To move pods to spot machines is the user's choice, and has a line of its own.
            if situation.is_inferred && nodes.iter().any(Node::is_spot) {
                (group.spot, group.max_nodes) = (true, price.filter(|_| has_on_demand).map(|_| nodes.len() as u32));
            }
        }
    }
    for node in members.remove(&None).unwrap_or_default() {
        if !situation.is_inferred {
            count(&node, Some(Source::Unpriced));
            continue;
        }
        let price = listed(node.instance_type(), Some(&node))?;
        count(&node, price.map(|_| Source::PriceList));
        others.extend(price.or(rates.by_rates(&hardware(&node))).map(|price| (node.name, price)));
    }
    basis.notes.extend(has_free_gpus.then(|| "GPUs count as free, since the config has no `prices.per_gpu`.".into()));
    basis.explain(&unlisted);
    Ok((basis, others))
}

/// The node's allocatable, with a GPU that is shared out in time slices counted once.
fn hardware(node: &Node) -> Resources {
    let (mut hardware, gpu) = (node.allocatable.clone(), "nvidia.com/gpu");
    let cards = node.labels.get("nvidia.com/gpu.count").and_then(|count| count.parse::<i64>().ok());
    hardware.set(gpu, cards.map_or(hardware.get(gpu), |cards| cards.min(hardware.get(gpu)).max(0)));
    hardware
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
