//! Tells whether a plan is still valid after the cluster has changed, so that the simulator can skip a replan.

use ebbtide_model::Pod;
use ebbtide_model::snapshot::ClusterState;
use rustc_hash::FxHashSet;

/// Whether the states are equal apart from unbound pods that the scheduler has not tried yet, nor any twin of theirs. A
/// plan lists such pods as ignored, and does nothing for them.
pub fn same_but_for_untried_pods(planned: &ClusterState, now: &ClusterState) -> bool {
    *planned == ClusterState { unbound_pods: planned.unbound_pods.clone(), ..now.clone() }
        && tried(planned).eq(tried(now))
}

fn tried(state: &ClusterState) -> impl Iterator<Item = &Pod> {
    let refused = state.unbound_pods.values().filter(|pod| pod.is_unschedulable());
    let refused: FxHashSet<_> = refused.map(|pod| pod.spec.id()).collect();
    state
        .unbound_pods
        .values()
        .filter(move |pod| refused.contains(&pod.spec.id()) || pod.nomination().is_some() || pod.spec.gang.is_some())
}
