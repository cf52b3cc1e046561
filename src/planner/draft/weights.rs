//! What a host counts as under its pool's limits: one, or with `limits_in: weight` its weight.

use std::collections::BTreeMap;

use ebbtide_model::config::LimitUnit;
use ebbtide_model::{Machine, Name};

use super::Draft;
use crate::fit::HostId;
use crate::survey::{Member, Standing};

/// A pool before the plan.
#[derive(Clone, Copy, Default)]
pub struct Weighed {
    /// Every node and machine, booting or leaving.
    pub total: u32,
    pub starting: u32,
    /// A group that was never listed and may have machines, so that `total` may be too low.
    pub in_doubt: Option<usize>,
}

impl Draft<'_> {
    pub fn weight(&self, host: HostId) -> u32 {
        let member = self.member(host);
        let by_group = |group| self.weight_in(group, member.and_then(|member| member.machine));
        let recalled = member.and_then(|member| self.recalled_weight(member));
        recalled.unwrap_or_else(|| self.site(host).group.map_or(1, by_group))
    }

    /// Of a node that no listing shows now, as when its group is not found or does not answer.
    fn recalled_weight(&self, member: &Member<'_>) -> Option<u32> {
        let pool = &self.survey.pools[member.pool?];
        let applies = member.machine.is_none() && pool.config.limits_in == LimitUnit::Weight;
        let weight = applies.then(|| pool.timers.weights.get(&member.node.name))??;
        Some((*weight).clamp(1, u16::MAX.into()))
    }

    pub fn weights_to_remember(&self, pool: usize) -> BTreeMap<Name, u32> {
        if self.survey.pools[pool].config.limits_in == LimitUnit::Nodes {
            return BTreeMap::new();
        }
        let known = self.members_of(pool).filter_map(|(host, member)| {
            let weight = member.machine.map(|_| self.weight(host)).or_else(|| self.recalled_weight(member))?;
            (weight > 1).then(|| (member.node.name.clone(), weight))
        });
        known.collect()
    }

    /// With no machine, of a new one.
    pub(super) fn weight_in(&self, group: usize, machine: Option<&Machine>) -> u32 {
        let group = &self.survey.groups[group];
        if self.survey.pools[group.pool].config.limits_in == LimitUnit::Nodes {
            return 1;
        }
        let listed = machine.and_then(|machine| machine.weight).or_else(|| group.listing()?.weight);
        listed.or(group.config.weight).map_or(1, u32::from).max(1)
    }

    pub(super) fn weight_bought(&self, pool: usize) -> u32 {
        if self.survey.pools[pool].config.limits_in == LimitUnit::Nodes {
            return self.fleets[pool].bought;
        }
        let groups = self.survey.pools[pool].groups.clone();
        groups.map(|group| self.group_fleets[group].bought * self.weight_in(group, None)).sum()
    }

    /// Its nodes must be on the board.
    pub(super) fn weigh(&self, pool: usize) -> Weighed {
        let (survey, facts) = (self.survey, &self.survey.pools[pool]);
        if facts.config.limits_in == LimitUnit::Nodes {
            return Weighed { total: facts.size(), starting: facts.counts.starting, in_doubt: None };
        }
        let mut weighed = Weighed::default();
        let mut add = |weight: u32, is_starting: bool| {
            weighed.total = weighed.total.saturating_add(weight);
            weighed.starting = weighed.starting.saturating_add(if is_starting { weight } else { 0 });
        };
        for (host, member) in self.members_of(pool).filter(|(_, member)| !member.is_written_off(survey)) {
            add(self.weight(host), member.standing == Standing::Starting);
        }
        for at in facts.groups.clone() {
            let group = &survey.groups[at];
            for machine in &group.nodeless {
                add(self.weight_in(at, Some(machine)), survey.is_booting(group, machine));
            }
            let of_new = |count: u32| count.saturating_mul(self.weight_in(at, None));
            add(of_new(group.view.map_or(0, |view| view.ordered)), true);
            if let Some(listing) = group.listing() {
                add(of_new(listing.unfilled()), listing.launch_failure.is_none());
            }
        }
        Weighed { in_doubt: self.group_in_doubt(pool), ..weighed }
    }

    fn group_in_doubt(&self, pool: usize) -> Option<usize> {
        let is_unweighed = |member: &Member<'_>| {
            member.machine.is_none() && !member.node.is_always_permanent() && self.recalled_weight(member).is_none()
        };
        self.survey.pools[pool].groups.clone().find(|at| {
            let unlisted = self.survey.groups[*at].view.filter(|view| view.latest().is_none());
            unlisted.is_some_and(|view| view.ordered > 0 || self.members_of(pool).any(|(_, it)| is_unweighed(it)))
        })
    }
}

/// Whether one more would pass a limit on how much changes at once. One that is heavier than the limit goes alone,
/// or it never could.
pub fn exceeds_pace(under_way: u32, weight: u32, limit: u32) -> bool {
    limit == 0 || under_way > 0 && under_way.saturating_add(weight) > limit
}
