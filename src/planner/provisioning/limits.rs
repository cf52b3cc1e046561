//! Checks the limits and brakes that may forbid buying one more machine.

use std::collections::BTreeMap;

use ebbtide_model::{BrakeKind, Name, display_amount};

use crate::UnplacedReason;
use crate::facts::weights::{self, exceeds_pace};
use crate::facts::{ClusterFacts, NodeFacts, Offering, OfferingId, Supply};
use crate::scheduling::NodeId;
use crate::simulation::Simulation;

/// Why a machine may not be bought.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LimitExceeded {
    #[error("the size of a node of {0} is not known; give the group node.allocatable")]
    NoTemplate(Name),
    #[error("{0} has nothing on offer: no offering with a price meets its requirements, or no provider was asked")]
    NotOffered(Name),
    #[error("{0} is sold out")]
    SoldOut(Name),
    #[error("the commitment {0} is used up")]
    CommitmentUsed(Name),
    #[error("the {kind} brake is on for {group}: {detail}")]
    Brake { group: Name, kind: BrakeKind, detail: String },
    #[error("the pool {0} is at its max_nodes of {1}")]
    PoolFull(Name, u32),
    #[error("the pool {pool} is at its limit of {most}")]
    PoolResource { pool: Name, most: String, resource: Name },
    #[error("the group {0} is at its maximum of {1}")]
    GroupFull(Name, u32),
    #[error("the pool {0} is at its max_add of {1}")]
    MaxAdd(Name, u32),
    #[error("the pool {0} has as many spot nodes as it may")]
    SpotShare(Name),
    #[error("all pools together are at their limit of {most}")]
    OverAllPools { most: String, resource: Option<Name> },
    #[error("all pools together are at their limit of {0} an hour")]
    MaxPrice(f64),
}

impl LimitExceeded {
    pub fn reason(&self) -> UnplacedReason {
        match self {
            Self::NoTemplate(_) | Self::NotOffered(_) => UnplacedReason::NoGroupFits,
            Self::Brake { .. } | Self::SoldOut(_) => UnplacedReason::Brake,
            Self::MaxAdd(..) => UnplacedReason::MaxAdd,
            Self::PoolFull(..)
            | Self::PoolResource { .. }
            | Self::CommitmentUsed(_)
            | Self::GroupFull(..)
            | Self::SpotShare(_)
            | Self::MaxPrice(_)
            | Self::OverAllPools { .. } => UnplacedReason::Limit,
        }
    }

    /// Whether the node counts towards the limit for which `group` was denied a machine.
    pub fn counts(&self, facts: &ClusterFacts<'_>, group: usize, node_facts: &NodeFacts<'_>) -> bool {
        let is_of_pool = node_facts.pool == Some(facts.groups[group].pool);
        match self {
            Self::NoTemplate(_) | Self::NotOffered(_) | Self::SoldOut(_) | Self::CommitmentUsed(_) => false,
            Self::Brake { .. } | Self::MaxAdd(..) => false,
            Self::PoolResource { resource, .. } => is_of_pool && node_facts.node.allocatable.get(resource) > 0,
            Self::PoolFull(..) => is_of_pool,
            Self::GroupFull(..) => node_facts.group == Some(group),
            Self::SpotShare(_) => is_of_pool && facts.offerings.of_node(node_facts).is_some_and(|own| own.is_spot),
            Self::MaxPrice(_) => facts.offerings.of_node(node_facts).is_none_or(|own| own.price != Some(0.0)),
            Self::OverAllPools { resource, .. } => {
                resource.as_ref().is_none_or(|it| node_facts.node.allocatable.get(it) > 0)
            }
        }
    }
}

pub fn may_buy(simulation: &Simulation<'_>, offering: OfferingId) -> Result<(), LimitExceeded> {
    may_buy_after(simulation, offering, None)
}

/// Whether a machine may be bought once the node `gone`, of the same pool, has been removed. The removal does not
/// count towards the limits over all pools, since another pool may use what it frees.
pub fn may_buy_after(
    simulation: &Simulation<'_>,
    offering: OfferingId,
    gone: Option<NodeId>,
) -> Result<(), LimitExceeded> {
    let offering = &simulation.facts.offerings[offering];
    let (group, group_facts) = (offering.group, &simulation.facts.groups[offering.group]);
    let (pool, totals) = (&simulation.facts.pools[group_facts.pool], &simulation.pool_totals[group_facts.pool]);
    let (pool_name, group_name) = (|| group_facts.key.pool.clone(), || group_facts.key.group.clone());
    if offering.template().is_none() && group_facts.config.requirements.is_none() {
        return Err(LimitExceeded::NoTemplate(group_name()));
    }
    if let Some(brake) = simulation.facts.growth_brake(group_facts) {
        return Err(LimitExceeded::Brake { group: group_name(), kind: brake.kind, detail: brake.detail.clone() });
    }
    match (offering.supply, &offering.name) {
        (Supply::SoldOut, Some(name)) => return Err(LimitExceeded::SoldOut(name.clone())),
        (Supply::OnOffer, _) if offering.template().is_some() => {}
        _ => return Err(LimitExceeded::NotOffered(group_name())),
    }
    if group_facts.view.is_some_and(|view| view.on_trial)
        && !simulation.ignores_pace
        && group_facts.counts.starting + simulation.group_totals[group].bought > 0
    {
        let detail = "its last machines did not become Ready nodes, so it is tried with one at a time".into();
        return Err(LimitExceeded::Brake { group: group_name(), kind: BrakeKind::BackOff, detail });
    }
    if let Some(unlisted) = totals.before.in_doubt {
        return Err(LimitExceeded::Brake {
            group: simulation.facts.groups[unlisted].key.group.clone(),
            kind: BrakeKind::ProviderUnavailable,
            detail: "what the pool weighs is not known until that group is listed, or leaves the config".into(),
        });
    }
    let weight = weights::of_machine(simulation.facts, group, None);
    let overshoot = |more| weights::overshoot(simulation.facts, group, simulation.group_totals[group].bought + more);
    let overshoot = totals.overshoot + overshoot(1) - overshoot(0);
    let taken = totals.before.total.saturating_add(totals.bought_weight).saturating_add(overshoot);
    if pool.config.max_nodes.saturating_sub(taken.saturating_sub(gone.map_or(0, |it| simulation.weight(it)))) < weight {
        return Err(LimitExceeded::PoolFull(pool_name(), pool.config.max_nodes));
    }
    let most = [group_facts.config.max_nodes, group_facts.listing().and_then(|listing| listing.max)]
        .into_iter()
        .flatten()
        .min();
    let freed = u32::from(gone.is_some_and(|node_id| simulation.simulated(node_id).group == Some(group)));
    let machines = (group_facts.counts.total() + simulation.group_totals[group].bought).saturating_sub(freed);
    if let Some(most) = most.filter(|most| machines >= *most) {
        return Err(LimitExceeded::GroupFull(group_name(), most));
    }
    let freed = |name: &str| gone.map_or(0, |node_id| simulation.scheduler[node_id].node.allocatable.get(name));
    let taken = |name: &str| pool.limited.get(name).saturating_add(totals.bought_allocatable.get(name)) - freed(name);
    if let Some((resource, most)) = exceeded_resource(&pool.config.max_resources, taken, offering) {
        return Err(LimitExceeded::PoolResource { pool: pool_name(), most, resource });
    }
    within_limits(simulation, offering)?;
    if let Some(uncounted) = simulation.facts.uncounted_group {
        return Err(LimitExceeded::Brake {
            group: simulation.facts.groups[uncounted].key.group.clone(),
            kind: BrakeKind::StateUnavailable,
            detail: "its machines count towards the limits over all pools, and are not known yet".into(),
        });
    }
    let starting = || totals.before.starting.saturating_add(totals.bought_weight);
    if let Some(most) =
        pool.config.max_add.filter(|most| !simulation.ignores_pace && exceeds_pace(starting(), weight, *most))
    {
        return Err(LimitExceeded::MaxAdd(pool_name(), most));
    }
    if offering.is_spot && totals.staying_spot >= pool.config.spot.allowed(totals.staying + 1) {
        return Err(LimitExceeded::SpotShare(pool_name()));
    }
    if let Some(paid) = offering.paid {
        let commitment = &simulation.facts.commitments[paid.commitment];
        if !commitment.holds(simulation.offering_totals.bought_under[paid.commitment] + paid.amount) {
            return Err(LimitExceeded::CommitmentUsed(commitment.config.name.clone()));
        }
    }
    Ok(())
}

/// Whether anything limits how many of the pool's machines may start at once.
pub fn is_paced(facts: &ClusterFacts<'_>, pool: usize) -> bool {
    let mut groups = facts.groups[facts.pools[pool].groups.clone()].iter();
    facts.pools[pool].config.max_add.is_some() || groups.any(|group| group.view.is_some_and(|view| view.on_trial))
}

/// The limit over all pools that stops one of this pool's offerings, if any does.
pub fn limit_over_all_pools(simulation: &Simulation<'_>, pool: usize) -> Option<LimitExceeded> {
    simulation.facts.offerings.of_pool(pool).iter().find_map(|offering| within_limits(simulation, offering).err())
}

/// How many more machines, or how much more weight, `max_nodes` allows.
pub fn pool_vacancies(simulation: &Simulation<'_>, pool: usize) -> u32 {
    let most = simulation.facts.pools[pool].config.max_nodes;
    let totals = &simulation.pool_totals[pool];
    most.saturating_sub(totals.before.total).saturating_sub(totals.bought_weight).saturating_sub(totals.overshoot)
}

/// Fails with the limit over all pools that one more machine of the offering would exceed.
fn within_limits(simulation: &Simulation<'_>, to_buy: &Offering) -> Result<(), LimitExceeded> {
    let facts = simulation.facts;
    let limits = &facts.input.config.limits;
    let nodes = facts.pools.iter().zip(&simulation.pool_totals).map(|(pool, totals)| pool.size() + totals.bought);
    if let Some(most) = limits.max_nodes.filter(|most| nodes.sum::<u32>() >= *most) {
        return Err(LimitExceeded::OverAllPools { most: format!("{most} nodes"), resource: None });
    }
    let price = facts.price + simulation.offering_totals.bought_price + to_buy.price.unwrap_or(0.0);
    if let Some(most) = limits.max_price.filter(|most| price > most + 1e-9) {
        return Err(LimitExceeded::MaxPrice(most));
    }
    let taken = |name: &str| {
        let pools = facts.pools.iter().zip(&simulation.pool_totals);
        let amounts = pools.flat_map(|(pool, totals)| [pool.limited.get(name), totals.bought_allocatable.get(name)]);
        amounts.fold(0, i64::saturating_add)
    };
    exceeded_resource(&limits.max_resources, taken, to_buy)
        .map_or(Ok(()), |(resource, most)| Err(LimitExceeded::OverAllPools { most, resource: Some(resource) }))
}

/// Whether one such machine alone is over a limit on resources, so that no removal can make room for it.
pub fn is_too_large(facts: &ClusterFacts<'_>, offering: &Offering) -> bool {
    let limits = [&facts.pools[offering.pool].config.max_resources, &facts.input.config.limits.max_resources];
    limits.into_iter().any(|limits| exceeded_resource(limits, |_| 0, offering).is_some())
}

/// The resource whose limit one more machine would exceed, and that limit in words.
fn exceeded_resource(
    limits: &BTreeMap<Name, i64>,
    taken: impl Fn(&str) -> i64,
    to_buy: &Offering,
) -> Option<(Name, String)> {
    let (name, most) = limits.iter().find(|(name, most)| {
        let each = to_buy.template().map_or(0, |it| it.allocatable.get(name));
        each > 0 && taken(name).saturating_add(each) > **most
    })?;
    Some((name.clone(), format!("{} {name}", display_amount(name, *most))))
}
