//! Checks that a target node can reach and attach its pods' volumes, and that a `ReadWriteOncePod` claim keeps one
//! user.

use std::collections::BTreeSet;

use ebbtide_model::{Claim, Labels, Name, ObjectKey, PodSpec, Volume, keys};

use super::Arrival;
use super::crowd::Crowd;
use super::site::Site;
use crate::audit::facts::Facts;

/// The deprecated topology labels, each with the label that stands in for it on a node that lacks it.
const TOPOLOGY_LABELS: [(&str, &str); 2] = [(keys::BETA_ZONE, keys::ZONE), (keys::BETA_REGION, keys::REGION)];

fn claims<'a>(facts: &Facts<'a>, spec: &'a PodSpec) -> impl Iterator<Item = &'a Claim> + use<'a> {
    let all = &facts.cluster.claims;
    spec.claims.iter().filter_map(move |name| all.get(&ObjectKey::new(spec.namespace.clone(), name.clone())))
}

fn volume<'a>(facts: &Facts<'a>, claim: &Claim) -> Option<&'a Volume> {
    facts.cluster.volumes.get(claim.volume.as_ref()?)
}

/// A claim whose bound volume the node cannot reach. Ephemeral claims are skipped, since a replacement pod gets a new
/// one.
pub fn out_of_reach<'a>(facts: &Facts<'a>, site: &Site<'_>, spec: &'a PodSpec) -> Option<&'a Name> {
    let is_near = |volume: &Volume, labels: &Labels| {
        is_in_zone(volume, labels)
            && (has_affinity(volume, labels)
                || site.template.is_some() && has_affinity(volume, &with_driver_labels(volume, labels)))
    };
    let is_far = |volume: &Volume| !site.may_have_labels(|labels| is_near(volume, labels));
    let far = claims(facts, spec).find(|claim| !claim.ephemeral && volume(facts, claim).is_some_and(is_far));
    far.map(|claim| &claim.key.name)
}

/// The scheduler matches a volume's node affinity against labels alone.
fn has_affinity(volume: &Volume, labels: &Labels) -> bool {
    volume.node_affinity.as_ref().is_none_or(|affinity| affinity.terms.iter().any(|term| term.labels.matches(labels)))
}

/// A node that is yet to start gets a driver's own zone or region label only once the driver runs.
fn with_driver_labels(volume: &Volume, labels: &Labels) -> Labels {
    let rules = volume.node_affinity.iter().flat_map(|it| &it.terms).flat_map(|term| &term.labels.requirements);
    let standard =
        |key: &Name| [("zone", keys::ZONE), ("region", keys::REGION)].into_iter().find(|it| key.contains(it.0));
    let mut all: Labels =
        rules.filter_map(|it| Some((it.key.clone(), labels.get(standard(&it.key)?.1)?.clone()))).collect();
    all.overlay(labels);
    all
}

/// A node with no zone or region at all is taken to be in a cluster of one zone.
fn is_in_zone(volume: &Volume, labels: &Labels) -> bool {
    let value =
        |key: &Name| labels.get(key).or_else(|| labels.get(TOPOLOGY_LABELS.iter().find(|(older, _)| key == *older)?.1));
    !TOPOLOGY_LABELS.iter().any(|(older, newer)| labels.contains(older) || labels.contains(newer))
        || volume.zones.iter().all(|(key, allowed)| value(key).is_some_and(|value| allowed.contains(value)))
}

pub fn over_limit<'a>(facts: &Facts<'a>, site: &Site<'a>, arrivals: &[Arrival<'a>]) -> Option<String> {
    site.volume_limits?.iter().find_map(|(driver, limit)| {
        let arriving = disks(facts, driver, arrivals.iter().map(|arrival| &*arrival.pod.spec));
        if arriving.is_empty() {
            return None;
        }
        let staying = site.residents.iter().map(|(spec, _)| *spec).filter(|spec| !facts.config.pods.is_filler(spec));
        let attached = disks(facts, driver, staying);
        let all = attached.union(&arriving).count();
        (all > attached.len().max(*limit as usize)).then(|| format!("{all} disks of {driver}, and can attach {limit}"))
    })
}

/// The handles of the driver's disks. A claim stands for a disk that its class has yet to make.
fn disks<'a>(facts: &Facts<'a>, driver: &Name, specs: impl Iterator<Item = &'a PodSpec>) -> BTreeSet<Name> {
    let mut handles = BTreeSet::new();
    for spec in specs {
        let bound = claims(facts, spec).filter_map(|claim| volume(facts, claim)?.attachment.as_ref());
        let own = bound.chain(&spec.inline_disks).filter(|disk| disk.driver == *driver);
        handles.extend(own.map(|disk| disk.handle.clone()));
        for claim in claims(facts, spec).filter(|claim| claim.volume.is_none()) {
            let class = claim.class.as_ref().and_then(|class| facts.cluster.storage_classes.get(class));
            if class.is_some_and(|class| class.driver.as_ref() == Some(driver)) {
                handles.insert(claim.key.to_string().into());
            }
        }
    }
    handles
}

pub fn check_sole_users<'f>(facts: &Facts<'f>, crowd: &Crowd<'f>, found: &mut Vec<String>) {
    for kind in crowd.arriving() {
        for ObjectKey { namespace, name } in claims(facts, kind.spec).filter(|it| it.single_pod).map(|it| &it.key) {
            let uses_it = |other: &PodSpec| other.namespace == *namespace && other.claims.contains(name);
            for seat in kind.arrivals() {
                let rival = crowd.seats_of(uses_it).find(|other| other.is_sure() && !std::ptr::eq(other.pod, seat.pod));
                let why =
                    rival.map(|rival| format!("its claim {name} serves one pod, and {} uses it", rival.pod.key()));
                found.extend(why.and_then(|why| seat.fault(why)));
            }
        }
    }
}
