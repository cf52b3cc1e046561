//! The pods of a saved or recorded cluster, as load.

use ebbtide_model::{Name, Pod};

/// Whether a saved or recorded pod is one that wants to run, and that the simulated scheduler can place.
pub fn is_load(pod: &Pod) -> bool {
    let is_held = pod.waiting.as_ref().is_some_and(|waiting| waiting.gated) || pod.spec.unmodelled.is_some();
    pod.must_leave() && !pod.is_superseded() && (pod.node.is_some() || !is_held)
}

/// What a saved or recorded pod is counted under. The pods of one service are interchangeable.
pub fn service_of(pod: &Pod) -> Name {
    match pod.spec.owner.as_ref().filter(|owner| owner.kind != "StatefulSet") {
        Some(owner) => format!("{}/{}/{}", pod.spec.namespace, owner.kind, owner.name).into(),
        None => pod.key().to_string().into(),
    }
}
