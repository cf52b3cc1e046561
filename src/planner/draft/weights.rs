//! What a host counts as under its pool's limits: one, or with `limits_in: weight` its weight.

use super::Draft;
use crate::config::LimitUnit;
use crate::model::Machine;
use crate::planner::fit::HostId;
use crate::planner::survey::Standing;

/// A pool before the plan.
#[derive(Clone, Copy, Default)]
pub struct Weighed {
    /// Every node and machine, booting or leaving.
    pub total: u32,
    pub starting: u32,
}

impl Draft<'_> {
    pub fn weight(&self, host: HostId) -> u32 {
        let machine = self.member(host).and_then(|member| member.machine);
        self.site(host).group.map_or(1, |group| self.weight_in(group, machine))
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
            return Weighed { total: facts.counts.total(), starting: facts.counts.starting };
        }
        let mut weighed = Weighed::default();
        let mut add = |weight: u32, is_starting: bool| {
            weighed.total = weighed.total.saturating_add(weight);
            weighed.starting = weighed.starting.saturating_add(if is_starting { weight } else { 0 });
        };
        for (host, member) in self.members_of(pool) {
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
        weighed
    }
}

/// Whether one more would pass a limit on how much changes at once. One that is heavier than the limit goes alone,
/// or it never could.
pub fn exceeds_pace(under_way: u32, weight: u32, limit: u32) -> bool {
    limit == 0 || under_way > 0 && under_way.saturating_add(weight) > limit
}
