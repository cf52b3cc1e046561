//! Chooses the machines to buy for pods that have no node, whether they are pending or have to leave theirs.

pub mod backoff;
mod inter_pod;
mod purchase;

use ebbtide_model::SpecId;
use rustc_hash::FxHashSet;

use crate::simulation::{PlacementId, Reach, Simulation};

pub use backoff::{is_judging_purchases, remember_attempts};
pub use purchase::{PurchaseRequest, preference, purchase};

/// Puts each pod on the first node that it fits on, and leaves in the list the pods that fit on none.
pub fn first_fit_all(simulation: &mut Simulation<'_>, without_node: &mut Vec<PlacementId>, reach: Reach) {
    // Once a pod has not fitted, pods with the same spec are skipped until some other pod is placed.
    let mut refused: FxHashSet<SpecId> = FxHashSet::default();
    without_node.retain(|&id| {
        let spec = simulation.placement(id).spec.id();
        if refused.contains(&spec) || !simulation.first_fit(id, reach) {
            refused.insert(spec);
            return true;
        }
        refused.clear();
        false
    });
}
