//! Checks required pod affinity and anti-affinity: a pod's own, and the anti-affinity of the pods that it joins.

use ebbtide_model::{AffinityTerm, Labels, PodSpec, Selector, keys};

use super::crowd::{Crowd, Domain, Kind, Layout, Presence, Seat};
use crate::Home;
use crate::audit::facts::Facts;

pub fn check(facts: &Facts<'_>, crowd: &Crowd<'_>, found: &mut Vec<String>) {
    let holders: Vec<_> = crowd.kinds.iter().filter(|kind| !kind.spec.anti_affinity.is_empty()).collect();
    for kind in crowd.arriving() {
        check_attraction(facts, crowd, kind, found);
        for term in &kind.spec.anti_affinity {
            let avoided = crowd.seats_of(|other| selects(facts, term, other)).filter(|seat| seat.is_sure());
            check_distance(facts, kind, term, &Layout::of(avoided, &term.topology_key), "it must avoid", found);
        }
        for holder in &holders {
            for term in holder.spec.anti_affinity.iter().filter(|term| selects(facts, term, kind.spec)) {
                // If the pod with the term is itself arriving, its own anti-affinity check covers the pair.
                let staying = holder.seats.iter().filter(|seat| seat.presence == Presence::Stays);
                check_distance(facts, kind, term, &Layout::of(staying, &term.topology_key), "it is repelled by", found);
            }
        }
    }
}

fn selects(facts: &Facts<'_>, term: &AffinityTerm, pod: &PodSpec) -> bool {
    let is_in_namespace = |selector: &Selector| match facts.cluster.namespaces.get(&pod.namespace) {
        Some(namespace) => selector.matches(&namespace.labels),
        None => selector.matches(&Labels::from_iter([("kubernetes.io/metadata.name", pod.namespace.clone())])),
    };
    term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && (term.namespaces.contains(&pod.namespace) || term.namespace_selector.as_ref().is_some_and(is_in_namespace))
}

fn check_distance<'f>(
    facts: &Facts<'f>,
    kind: &Kind<'f>,
    term: &AffinityTerm,
    avoided: &Layout<'f>,
    how: &str,
    found: &mut Vec<String>,
) {
    let key = &term.topology_key;
    for seat in kind.arrivals() {
        let domain = seat.place.domain(key);
        if let Some(other) = avoided.other_than(seat.pod, domain).filter(|_| domain.is_known()) {
            found.extend(seat.fault(format_args!("{how} {}, which has the same {key}", other.key())));
        } else if domain == Domain::Unknown && key == keys::ZONE && fills_every_zone(facts, avoided, seat) {
            found.extend(seat.fault(format_args!("{how} a pod in every zone, and that node's zone is not known")));
        }
    }
}

/// Whether every known zone has an avoided pod. A new machine of a group that spans zones must be assumed to come up in
/// a zone that the cluster already has.
fn fills_every_zone<'f>(facts: &Facts<'f>, avoided: &Layout<'f>, seat: &Seat<'f>) -> bool {
    let Presence::Arrives(Home::New { group, .. }) = seat.presence else { return false };
    let zoned =
        || facts.cluster.nodes.values().filter_map(|node| Some((node.name.as_str(), node.labels.get(keys::ZONE)?)));
    zoned().any(|(node, _)| facts.owners.get(node).is_some_and(|owner| owner.group == *group))
        && zoned().all(|(_, zone)| avoided.other_than(seat.pod, Domain::Named(zone)).is_some())
}

fn check_attraction<'f>(facts: &Facts<'_>, crowd: &Crowd<'f>, kind: &Kind<'f>, found: &mut Vec<String>) {
    let terms = &kind.spec.affinity;
    let is_wanted = |other: &PodSpec| terms.iter().all(|term| selects(facts, term, other));
    for key in terms.iter().map(|term| &term.topology_key) {
        let wanted = Layout::of(crowd.seats_of(is_wanted), key);
        // The first pod of a set that attracts itself may go anywhere.
        let is_settled = |seat: &Seat<'_>| seat.presence == Presence::Stays && seat.place.domain(key).is_known();
        let may_be_first = is_wanted(kind.spec) && !crowd.seats_of(is_wanted).any(is_settled);
        // `Crowd` lacks the DaemonSet pods of nodes that have not started yet.
        let wants_daemon = facts.cluster.daemon_sets.values().any(|set| is_wanted(&set.template));
        for seat in kind.arrivals() {
            let domain = seat.place.domain(key);
            let is_near = [domain, Domain::Unknown].into_iter().any(|it| wanted.other_than(seat.pod, it).is_some());
            if domain == Domain::None || domain.is_known() && !(is_near || may_be_first || wants_daemon) {
                found.extend(seat.fault(format_args!("no pod that its affinity asks for has the same {key}")));
            }
        }
    }
}
