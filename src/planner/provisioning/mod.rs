//! Chooses the machines to buy for pods that have no node, whether they are pending or have to leave theirs.

pub mod backoff;
mod inter_pod;
mod purchase;

use ebbtide_model::SpecId;
use rustc_hash::FxHashSet;

use crate::simulation::{PlacementId, Reach, Simulation};

pub use backoff::{is_judging_purchases, remember_attempts};
pub use purchase::{PurchaseRequest, preference, purchase};

/// Gives each promise the first host that it fits on, and leaves in the list those that fit on none.
pub fn first_fit_all(simulation: &mut Simulation<'_>, without_node: &mut Vec<PlacementId>, reach: Reach) {
    // Until something is placed, a pod fits no better than its twin did.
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
