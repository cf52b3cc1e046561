//! Checks the limits and brakes that may forbid buying one more machine.

use ebbtide_model::config::LimitUnit;
use ebbtide_model::{BrakeKind, Name, display_amount};

use crate::UnplacedReason;
use crate::facts::weights::{self, exceeds_pace};
use crate::facts::{ClusterFacts, NodeFacts, Offering, OfferingId};
use crate::scheduling::NodeId;
use crate::simulation::Simulation;

/// Why a machine may not be bought.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LimitExceeded {
    #[error("the size of a node of {0} is not known; give the group node.allocatable")]
    NoTemplate(Name),
    #[error("the {kind} brake is on for {group}: {detail}")]
    Brake { group: Name, kind: BrakeKind, detail: String },
    #[error("the pool {0} is at its max_nodes of {1}")]
    PoolFull(Name, u32),
    #[error("the group {0} is at its maximum of {1}")]
    GroupFull(Name, u32),
    #[error("the pool {0} is at its max_add of {1}")]
    MaxAdd(Name, u32),
    #[error("the pool {0} has as many spot nodes as it may")]
    SpotShare(Name),
    #[error("all pools together are at their limit of {most}")]
    OverAllPools { most: String, resource: Option<Name> },
}

impl LimitExceeded {
    pub fn reason(&self) -> UnplacedReason {
        match self {
            Self::NoTemplate(_) => UnplacedReason::NoGroupFits,
            Self::Brake { .. } => UnplacedReason::Brake,
            Self::MaxAdd(..) => UnplacedReason::MaxAdd,
            Self::PoolFull(..) | Self::GroupFull(..) | Self::SpotShare(_) | Self::OverAllPools { .. } => {
                UnplacedReason::Limit
            }
        }
    }

    /// Whether the node counts towards the limit for which `group` was denied a machine.
    pub fn counts(&self, facts: &ClusterFacts<'_>, group: usize, node_facts: &NodeFacts<'_>) -> bool {
        let is_of_pool = node_facts.pool == Some(facts.groups[group].pool);
        match self {
            Self::NoTemplate(_) | Self::Brake { .. } | Self::MaxAdd(..) => false,
            Self::PoolFull(..) => is_of_pool,
            Self::GroupFull(..) => node_facts.group == Some(group),
            Self::SpotShare(_) => is_of_pool && facts.offerings.of_node(node_facts).is_some_and(|own| own.is_spot),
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
    if offering.template().is_none() {
        return Err(LimitExceeded::NoTemplate(group_name()));
    }
    if let Some(brake) = simulation.facts.growth_brake(group_facts) {
        return Err(LimitExceeded::Brake { group: group_name(), kind: brake.kind, detail: brake.detail.clone() });
    }
    if group_facts.view.is_some_and(|view| view.on_trial)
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
    let taken = totals.before.total.saturating_add(weight_bought(simulation, group_facts.pool));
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
    within_limits(simulation, offering)?;
    if let Some(uncounted) = simulation.facts.uncounted_group {
        return Err(LimitExceeded::Brake {
            group: simulation.facts.groups[uncounted].key.group.clone(),
            kind: BrakeKind::StateUnavailable,
            detail: "its machines count towards the limits over all pools, and are not known yet".into(),
        });
    }
    let starting = || totals.before.starting.saturating_add(weight_bought(simulation, group_facts.pool));
    if let Some(most) = pool.config.max_add.filter(|most| exceeds_pace(starting(), weight, *most)) {
        return Err(LimitExceeded::MaxAdd(pool_name(), most));
    }
    if offering.is_spot && totals.staying_spot >= pool.config.spot.allowed(totals.staying + 1) {
        return Err(LimitExceeded::SpotShare(pool_name()));
    }
    Ok(())
}

/// The limit over all pools that stops one of this pool's offerings, if any does.
pub fn limit_over_all_pools(simulation: &Simulation<'_>, pool: usize) -> Option<LimitExceeded> {
    simulation.facts.offerings.of_pool(pool).iter().find_map(|offering| within_limits(simulation, offering).err())
}

/// How many more machines, or how much more weight, `max_nodes` allows.
pub fn pool_vacancies(simulation: &Simulation<'_>, pool: usize) -> u32 {
    let most = simulation.facts.pools[pool].config.max_nodes;
    most.saturating_sub(simulation.pool_totals[pool].before.total).saturating_sub(weight_bought(simulation, pool))
}

/// Fails with the limit over all pools that one more machine of the offering would exceed.
fn within_limits(simulation: &Simulation<'_>, to_buy: &Offering) -> Result<(), LimitExceeded> {
    let facts = simulation.facts;
    let limits = &facts.input.config.limits;
    let bought = || facts.offerings.all().iter().map(|offering| (offering, simulation.bought(offering.id)));
    let nodes = facts.pools.iter().zip(&simulation.pool_totals).map(|(pool, totals)| pool.size() + totals.bought);
    if let Some(most) = limits.max_nodes.filter(|most| nodes.sum::<u32>() >= *most) {
        return Err(LimitExceeded::OverAllPools { most: format!("{most} nodes"), resource: None });
    }
    let existing = |offering: &Offering| facts.groups[offering.group].counts.total();
    let prices = bought().map(|(it, bought)| it.price.unwrap_or(0.0) * f64::from(existing(it) + bought));
    let price = || prices.sum::<f64>() + to_buy.price.unwrap_or(0.0);
    if let Some(most) = limits.max_price.filter(|most| price() > most + 1e-9) {
        return Err(LimitExceeded::OverAllPools { most: format!("{most} an hour"), resource: None });
    }
    for (name, &most) in &limits.max_resources {
        let each = |offering: &Offering| offering.template().map_or(0, |it| it.allocatable.get(name));
        let added = bought().map(|(offering, bought)| each(offering).saturating_mul(bought.into()));
        let total = added.fold(facts.committed.get(name), i64::saturating_add);
        if each(to_buy) > 0 && total.saturating_add(each(to_buy)) > most {
            let most = format!("{} {name}", display_amount(name, most));
            return Err(LimitExceeded::OverAllPools { most, resource: Some(name.clone()) });
        }
    }
    Ok(())
}

fn weight_bought(simulation: &Simulation<'_>, pool: usize) -> u32 {
    let facts = simulation.facts;
    if facts.pools[pool].config.limits_in == LimitUnit::Nodes {
        return simulation.pool_totals[pool].bought;
    }
    let groups = facts.pools[pool].groups.clone();
    groups.map(|group| simulation.group_totals[group].bought * weights::of_machine(facts, group, None)).sum()
}
