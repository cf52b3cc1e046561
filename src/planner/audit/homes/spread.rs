//! Checks topology spread constraints with `DoNotSchedule`.
//!
//! Whatever the order, the last pod of a spec to land in a domain finds there the pods that stay and the other arrivals
//! that spread alike. The emptiest domain then has at most every pod that may be in it. The skew between the two
//! domains must be within `maxSkew`.

use ebbtide_model::{Node, PodSpec, SpreadConstraint};
use rustc_hash::FxHashSet;

use super::crowd::{Crowd, Domain, Kind, Layout, Place, Presence, Seat};
use crate::audit::facts::{Facts, Fate};

pub fn check(facts: &Facts<'_>, crowd: &Crowd<'_>, found: &mut Vec<String>) {
    for kind in crowd.arriving() {
        for constraint in &kind.spec.spread {
            found.extend(breach(facts, crowd, kind, constraint));
        }
    }
}

fn breach<'f>(facts: &Facts<'f>, crowd: &Crowd<'f>, kind: &Kind<'f>, constraint: &SpreadConstraint) -> Option<String> {
    let (spec, key) = (kind.spec, &constraint.topology_key);
    if let Some(seat) = kind.arrivals().find(|seat| seat.place.domain(key) == Domain::None) {
        return seat.fault(format_args!("that lacks the label {key}, which it spreads over"));
    }
    // The scheduler counts no pod for an empty selector.
    let selector = constraint.selector.as_ref().filter(|selector| !selector.is_empty())?;
    let is_counted = |other: &PodSpec| other.namespace == spec.namespace && selector.matches(&other.labels);
    // `Crowd` lacks the DaemonSet pods of nodes that have not started yet.
    if facts.cluster.daemon_sets.values().any(|set| is_counted(&set.template)) {
        return None;
    }
    let is_ahead = |seat: &&Seat<'_>| match (seat.presence, seat.place) {
        (Presence::Stays, Place::Node { node, .. }) => is_eligible(spec, constraint, node),
        // The pods of a StatefulSet differ in their labels and claims, and yet spread as one kind.
        (Presence::Arrives(_), _) => spreads_alike(spec, &seat.pod.spec),
        _ => false,
    };
    let sure = Layout::of(crowd.seats_of(is_counted).filter(is_ahead), key);
    let possible = Layout::of(crowd.seats_of(is_counted), key);
    let staying = facts.cluster.nodes.values().filter(|node| facts.fate(&node.name) != Some(Fate::Removed));
    let domains = staying.filter(|node| is_eligible(spec, constraint, node)).filter_map(|node| node.labels.get(key));
    let emptiest = domains.map(|value| possible.count(Domain::Named(value)) + possible.count(Domain::Unknown)).min();
    let least = if most_domains(facts, key) < constraint.min_domains as usize { 0 } else { emptiest? };
    kind.arrivals().find_map(|seat| {
        let domain = Some(seat.place.domain(key)).filter(|domain| domain.is_known())?;
        let skew = sure.count(domain).checked_sub(least).filter(|skew| *skew > constraint.max_skew as usize)?;
        seat.fault(format_args!("its skew over {key} would be {skew}, and may be {}", constraint.max_skew))
    })
}

fn is_eligible(spec: &PodSpec, constraint: &SpreadConstraint, node: &Node) -> bool {
    let is_selected = || {
        spec.node_selector.matches(&node.labels)
            && spec.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
    };
    let is_tolerated = || node.taints.iter().all(|taint| !taint.is_hard() || taint.is_tolerated_by(&spec.tolerations));
    spec.spread.iter().all(|each| node.labels.contains(&each.topology_key))
        && (!constraint.honours_node_affinity || is_selected())
        && (!constraint.honours_taints || is_tolerated())
}

fn spreads_alike(one: &PodSpec, other: &PodSpec) -> bool {
    (&one.spread, &one.node_selector, &one.node_affinity, &one.tolerations)
        == (&other.spread, &other.node_selector, &other.node_affinity, &other.tolerations)
}

/// Each node that is still to come may bring a domain of its own.
fn most_domains(facts: &Facts<'_>, key: &str) -> usize {
    let domains = || facts.cluster.nodes.values().map(|node| Place::of(facts, node).domain(key));
    let named: FxHashSet<_> = domains().filter(|domain| domain.is_known()).collect();
    let coming: u32 = facts.groups.values().map(|group| group.not_joined() + group.added).sum();
    named.len() + domains().filter(|domain| *domain == Domain::Unknown).count() + coming as usize
}
