//! Buys for pods that are of use only together: for all of them, within every limit, or for none.

use ebbtide_model::{PodSpec, SharedSpec};

use super::limits::is_paced;
use super::purchase::{Buying, first_fit_all, purchase};
use crate::AddReason;
use crate::simulation::{HintedTarget, PlacementCause, PlacementHints, PlacementId, Reach, Simulation};

/// A gang's members, or the pods of a ProvisioningRequest.
pub struct Whole<'w, 'a> {
    /// The largest first.
    pub pods: Vec<(SharedSpec, PlacementCause<'a>)>,
    /// The pools that may buy, in order.
    pub pools: &'w [usize],
    pub reason: AddReason,
    pub hinted: &'w PlacementHints<'a>,
}

/// What machines for all the pods would cost. One that is likely to fail is worse than any price.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Estimate(bool, f64);

impl<'a> Whole<'_, 'a> {
    /// A quick trial that changes nothing. If it fails, `refused` is called while the trial still stands, with the pods
    /// that found no node.
    pub fn estimate<E>(
        &self,
        simulation: &mut Simulation<'a>,
        refused: impl FnOnce(&mut Simulation<'a>, &[PlacementId]) -> E,
    ) -> Result<Estimate, E> {
        let (checkpoint, first_new) = (simulation.checkpoint(), simulation.scheduler.ids().len());
        // Earlier purchases are not judged here, since the trial may be for another zone than they were.
        let attempts = Vec::from_iter(simulation.attempts.iter_mut().map(std::mem::take));
        let (_, mut left) = self.try_out(simulation, true, true);
        // A search may pack pods of several sizes into a limit that the first packing just misses.
        let is_mixed = self.pods.windows(2).any(|pair| pair[0].0.requests != pair[1].0.requests);
        if is_mixed && (1..=self.pods.len().div_ceil(4)).contains(&left.len()) {
            simulation.rollback(checkpoint);
            (_, left) = self.try_out(simulation, false, true);
        }
        let bought = simulation.planned().filter(|(node_id, _)| node_id.index() >= first_new);
        let estimate = (bought.filter_map(|(node_id, _)| simulation.offering(node_id)))
            .fold(Estimate(false, 0.0), |sum, it| Estimate(sum.0 || it.is_likely_to_fail, sum.1 + it.cost));
        let outcome = if left.is_empty() { Ok(estimate) } else { Err(refused(simulation, &left)) };
        simulation.rollback(checkpoint);
        simulation.attempts = attempts;
        outcome
    }

    /// Places pods for which [`Self::estimate`] has succeeded. A pod is left with no node if its machine has to wait
    /// until others have started. `None`, with nothing bought, if the verdict on an earlier purchase forbids this one.
    pub fn place(&self, simulation: &mut Simulation<'a>) -> Option<Vec<PlacementId>> {
        let checkpoint = simulation.checkpoint();
        // The cheapest packing may exceed a limit that the first one keeps to.
        [false, true].into_iter().find_map(|is_quick| {
            let (ids, left) = self.try_out(simulation, is_quick, true);
            if left.is_empty() && !self.pools.iter().any(|pool| is_paced(simulation.facts, *pool)) {
                return Some(ids);
            }
            simulation.rollback(checkpoint);
            left.is_empty().then(|| self.try_out(simulation, is_quick, false).0)
        })
    }

    /// Returns all the placements, and those with no node.
    fn try_out(
        &self,
        simulation: &mut Simulation<'a>,
        is_quick: bool,
        ignores_pace: bool,
    ) -> (Vec<PlacementId>, Vec<PlacementId>) {
        let ids = Vec::from_iter(self.pods.iter().map(|(spec, cause)| simulation.add_placement(spec.clone(), *cause)));
        let mut left = ids.clone();
        left.retain(|id| match self.hinted.of_cause(simulation.placement(*id).cause) {
            Some(HintedTarget::Node(node_id)) => !simulation.try_assign(*id, node_id),
            _ => true,
        });
        // A leader that needs no GPU must not take the CPUs of the node that a worker needs.
        left.sort_by_cached_key(|id| !needs_hardware(&simulation.placement(*id).spec));
        first_fit_all(simulation, &mut left, if self.pools.is_empty() { Reach::Ready } else { Reach::Any });
        left.sort_unstable();
        simulation.ignores_pace = ignores_pace;
        for &pool in self.pools {
            let filter = &simulation.facts.pools[pool].config.pods;
            let is_admitted = |id: &_| simulation.placement(*id).cause.pod().is_none_or(|pod| filter.admits(&pod.spec));
            let admitted = Vec::from_iter(left.iter().copied().filter(is_admitted));
            let buying = Buying { is_for_all_or_none: true, is_quick, ..Buying::anything(self.reason) };
            purchase(simulation, pool, buying, &admitted);
            left.retain(|id| simulation.placement(*id).node_id.is_none());
        }
        simulation.ignores_pace = false;
        (ids, left)
    }
}

fn needs_hardware(spec: &PodSpec) -> bool {
    !spec.device_claims.is_empty() || spec.requests.iter().any(|(name, amount)| amount > 0 && name.contains('/'))
}
