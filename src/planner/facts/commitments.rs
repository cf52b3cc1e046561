//! Works out which machines the commitments pay for, and how much of each commitment is left.
//!
//! A commitment is a matter of billing: the same machine is ordered whether or not one pays for it. So each offering
//! that a commitment covers has a twin at the marginal price, of which only as many can be had as the commitment holds.

use std::cmp::Reverse;

use ebbtide_model::config::{Commitment, Config};

use super::{GroupFacts, NodeFacts, Offering, OfferingId, Offerings, PoolFacts};

/// Allows for rounding in sums of prices.
const SLACK: f64 = 1e-9;

pub struct CommitmentFacts<'a> {
    pub config: &'a Commitment,
    /// What the present nodes and machines leave of it.
    left: f64,
}

impl<'a> CommitmentFacts<'a> {
    /// Those of the config and of the catalogues. A cloud applies reservations before savings plans, and so do we.
    pub fn list(config: &'a Config, groups: &[GroupFacts<'a>]) -> Vec<Self> {
        let catalogues = groups.iter().filter_map(|group| group.listing()?.catalogue.as_ref());
        let mut all: Vec<Self> = Vec::new();
        for config in config.commitments.iter().chain(catalogues.flat_map(|catalogue| &catalogue.commitments)) {
            if all.iter().all(|known| known.config.name != config.name) {
                all.push(Self { config, left: config.size() });
            }
        }
        all.sort_by_key(|it| it.config.count.is_none());
        all
    }

    pub fn covers(&self, offering: &Offering) -> bool {
        let is_selected = |labels| self.config.covers.as_ref().is_none_or(|selector| selector.matches(labels));
        !offering.is_spot
            && (offering.price.is_some() || self.config.count.is_some())
            && offering.template().is_some_and(|template| is_selected(&template.labels))
    }

    pub fn holds(&self, amount: f64) -> bool {
        amount <= self.left + SLACK
    }
}

/// The twin under the first commitment that has room for one more machine of the offering, which then takes that room.
pub fn claim(commitments: &mut [CommitmentFacts<'_>], offerings: &Offerings, id: OfferingId) -> OfferingId {
    for &twin in &offerings[id].twins {
        if let Some(paid) = offerings[twin].paid.filter(|paid| commitments[paid.commitment].holds(paid.amount)) {
            commitments[paid.commitment].left -= paid.amount;
            return twin;
        }
    }
    id
}

/// If there are more nodes than the commitments pay for, removing any of them saves its list price. The commitments go
/// to the fullest nodes, so that the nodes which are easiest to remove show that saving.
pub fn claim_for_nodes(
    commitments: &mut [CommitmentFacts<'_>],
    offerings: &Offerings,
    pools: &[PoolFacts<'_>],
    nodes: &mut [NodeFacts<'_>],
) {
    let may_be_paid = |it: &&mut NodeFacts<'_>| {
        !it.phase.has_our_taint() && offerings.of_node(it).is_some_and(|offering| !offering.twins.is_empty())
    };
    let mut covered: Vec<_> = nodes.iter_mut().take_while(|_| !commitments.is_empty()).filter(may_be_paid).collect();
    covered.sort_by_cached_key(|it| {
        let is_chosen = it.pool.is_some_and(|pool| pools[pool].timers.removable.contains_key(&it.node.name));
        (is_chosen, Reverse(it.totals.workloads.fullness_of(&it.node.allocatable).to_bits()))
    });
    for node_facts in covered {
        node_facts.offering = node_facts.offering.map(|id| claim(commitments, offerings, id));
    }
}
