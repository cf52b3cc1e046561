//! Shares each node's price among its pods.

use std::collections::BTreeMap;

use ebbtide_model::config::Prices;
use ebbtide_model::{Name, PodSpec};
use serde::Serialize;

use super::fleet::{OtherPrices, price_of};
use super::money::Price;
use crate::facts::ClusterFacts;

/// No label has this value.
const NO_VALUE: &str = "(none)";

#[derive(Debug, Serialize)]
pub struct Spending {
    /// The label that tells the spenders apart. `None` stands for namespaces.
    pub label: Option<Name>,
    /// The largest first.
    pub spenders: Vec<Spender>,
    /// Room that no pod requests.
    pub idle: Price,
}

#[derive(Debug, Serialize)]
pub struct Spender {
    pub name: Name,
    pub pods: usize,
    #[serde(flatten)]
    pub price: Price,
}

/// A node is as used as its most requested resource, as in a plan's `idle_price`. Its pods share that part by what
/// their requests are worth.
pub fn spending(facts: &ClusterFacts<'_>, label: Option<&Name>, others: &OtherPrices) -> Spending {
    let config = facts.input.config;
    let spender = |spec: &PodSpec| match label {
        None => spec.namespace.clone(),
        Some(key) => {
            let of_namespace = || facts.cluster.namespaces.get(&spec.namespace)?.labels.get(key);
            spec.labels.get(key).or_else(of_namespace).cloned().unwrap_or_else(|| NO_VALUE.into())
        }
    };
    let worth =
        |spec: &PodSpec| Prices::ASSUMED.by_rates(&config.pods.assumed_requests(spec)).unwrap_or(0.0).max(f64::EPSILON);
    let (mut totals, mut idle) = (BTreeMap::<Name, (usize, f64)>::new(), 0.0);
    for node in &facts.nodes {
        let price = price_of(facts, node, others);
        let used = price * node.totals.allocated.fullness_of(&node.node.allocatable);
        let pods = node.pods.iter().filter(|pod| pod.occupies());
        let worths: Vec<(&PodSpec, f64)> = pods.map(|pod| (&*pod.spec, worth(&pod.spec))).collect();
        let whole: f64 = worths.iter().map(|(_, worth)| worth).sum();
        idle += price - used;
        for (spec, worth) in worths {
            let (pods, total) = totals.entry(spender(spec)).or_default();
            *pods += 1;
            *total += used * worth / whole;
        }
    }
    let mut spenders: Vec<_> =
        totals.into_iter().map(|(name, (pods, price))| Spender { name, pods, price: Price::of(price) }).collect();
    spenders.sort_by(|a, b| b.price.price.total_cmp(&a.price.price));
    Spending { label: label.cloned(), spenders, idle: Price::of(idle) }
}
