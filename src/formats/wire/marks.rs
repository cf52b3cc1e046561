//! What ebbtide itself writes on pods. Each function is given a lookup of the pod's annotations.

use ebbtide_model::{DeletionCost, keys};

/// A cost is ours only while our copy agrees with it, so a cost that someone has overwritten is theirs.
pub fn deletion_cost<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> DeletionCost {
    let Some(cost) = annotation(keys::DELETION_COST) else { return DeletionCost::Unset };
    let is_ours = annotation(keys::OUR_DELETION_COST) == Some(cost);
    (if is_ours { DeletionCost::Ours } else { DeletionCost::Theirs })(cost.parse().unwrap_or(0))
}

/// The name of the ReplicaSet that a surge took the pod out of, and the `pod-template-hash` that the pod had.
pub fn surged_from<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<(&'a str, &'a str)> {
    let replica_set = annotation(keys::SURGE).filter(|name| keys::is_dns_subdomain(name))?;
    Some((replica_set, replica_set.rsplit_once('-')?.1))
}
