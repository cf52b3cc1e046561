//! Whether one more machine may be bought.

use ebbtide_model::{BrakeKind, Name, display_amount};

use super::{Draft, exceeds_pace};
use crate::UnplacedReason;
use crate::fit::HostId;
use crate::survey::{GroupFacts, Member, Survey};

/// Why a machine of a group may not be bought.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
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

impl Denial {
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
    pub fn counts(&self, survey: &Survey<'_>, group: usize, member: &Member<'_>) -> bool {
        let is_of_pool = member.pool == Some(survey.groups[group].pool);
        match self {
            Self::NoTemplate(_) | Self::Brake { .. } | Self::MaxAdd(..) => false,
            Self::PoolFull(..) => is_of_pool,
            Self::GroupFull(..) => member.group == Some(group),
            Self::SpotShare(_) => is_of_pool && member.group.is_some_and(|own| survey.groups[own].config.spot),
            Self::OverAllPools { resource, .. } => {
                resource.as_ref().is_none_or(|it| member.node.allocatable.get(it) > 0)
            }
        }
    }
}

impl Draft<'_> {
    pub fn may_buy(&self, group: usize) -> Result<(), Denial> {
        self.may_buy_after(group, None)
    }

    /// Once a leaving node of the same pool is `gone`. It frees nothing over all pools, where any may take its room.
    pub fn may_buy_after(&self, group: usize, gone: Option<HostId>) -> Result<(), Denial> {
        let facts = &self.survey.groups[group];
        let (pool, fleet) = (&self.survey.pools[facts.pool], &self.fleets[facts.pool]);
        let (pool_name, group_name) = (|| facts.key.pool.clone(), || facts.key.group.clone());
        if facts.template().is_none() {
            return Err(Denial::NoTemplate(group_name()));
        }
        if let Some(brake) = self.survey.growth_brake(facts) {
            return Err(Denial::Brake { group: group_name(), kind: brake.kind, detail: brake.detail.clone() });
        }
        if facts.view.is_some_and(|view| view.on_trial) && facts.counts.starting + self.group_fleets[group].bought > 0 {
            let detail = "its last machines did not become Ready nodes, so it is tried with one at a time".into();
            return Err(Denial::Brake { group: group_name(), kind: BrakeKind::BackOff, detail });
        }
        if let Some(unlisted) = fleet.before.in_doubt {
            return Err(Denial::Brake {
                group: self.survey.groups[unlisted].key.group.clone(),
                kind: BrakeKind::ProviderUnavailable,
                detail: "what the pool weighs is not known until that group is listed, or leaves the config".into(),
            });
        }
        let weight = self.weight_in(group, None);
        let taken = fleet.before.total.saturating_add(self.weight_bought(facts.pool));
        if pool.config.max_nodes.saturating_sub(taken.saturating_sub(gone.map_or(0, |it| self.weight(it)))) < weight {
            return Err(Denial::PoolFull(pool_name(), pool.config.max_nodes));
        }
        let most =
            [facts.config.max_nodes, facts.listing().and_then(|listing| listing.max)].into_iter().flatten().min();
        let freed = u32::from(gone.is_some_and(|host| self.site(host).group == Some(group)));
        let machines = (facts.counts.total() + self.group_fleets[group].bought).saturating_sub(freed);
        if let Some(most) = most.filter(|most| machines >= *most) {
            return Err(Denial::GroupFull(group_name(), most));
        }
        self.within_limits(facts)?;
        let starting = || fleet.before.starting.saturating_add(self.weight_bought(facts.pool));
        if let Some(most) = pool.config.max_add.filter(|most| exceeds_pace(starting(), weight, *most)) {
            return Err(Denial::MaxAdd(pool_name(), most));
        }
        if facts.config.spot && fleet.staying_spot >= pool.config.spot.allowed(fleet.staying + 1) {
            return Err(Denial::SpotShare(pool_name()));
        }
        Ok(())
    }

    /// The limit over all pools that stops one of this pool's groups, if any does.
    pub fn limit_over_all_pools(&self, pool: usize) -> Option<Denial> {
        let mut groups = self.survey.groups[self.survey.pools[pool].groups.clone()].iter();
        groups.find_map(|group| self.within_limits(group).err())
    }

    /// How many more machines, or how much more weight, `max_nodes` allows.
    pub fn pool_vacancies(&self, pool: usize) -> u32 {
        let most = self.survey.pools[pool].config.max_nodes;
        most.saturating_sub(self.fleets[pool].before.total).saturating_sub(self.weight_bought(pool))
    }

    /// Fails with the limit that one more machine of the group would pass.
    fn within_limits(&self, wanted: &GroupFacts<'_>) -> Result<(), Denial> {
        let survey = self.survey;
        let limits = &survey.input.config.limits;
        let groups = || survey.groups.iter().zip(&self.group_fleets);
        let nodes = survey.pools.iter().zip(&self.fleets).map(|(pool, fleet)| pool.size() + fleet.bought);
        if let Some(most) = limits.max_nodes.filter(|most| nodes.sum::<u32>() >= *most) {
            return Err(Denial::OverAllPools { most: format!("{most} nodes"), resource: None });
        }
        let prices = groups().map(|(it, fleet)| it.price.unwrap_or(0.0) * f64::from(it.counts.total() + fleet.bought));
        let price = || prices.sum::<f64>() + wanted.price.unwrap_or(0.0);
        if let Some(most) = limits.max_price.filter(|most| price() > most + 1e-9) {
            return Err(Denial::OverAllPools { most: format!("{most} an hour"), resource: None });
        }
        for (name, &most) in &limits.max_resources {
            let each = |group: &GroupFacts<'_>| group.template().map_or(0, |it| it.allocatable.get(name));
            let bought = groups().map(|(group, fleet)| each(group).saturating_mul(fleet.bought.into()));
            let total = bought.fold(survey.committed.get(name), i64::saturating_add);
            if each(wanted) > 0 && total.saturating_add(each(wanted)) > most {
                let most = format!("{} {name}", display_amount(name, most));
                return Err(Denial::OverAllPools { most, resource: Some(name.clone()) });
            }
        }
        Ok(())
    }
}
