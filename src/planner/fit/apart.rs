//! Keeps pods apart that only prefer it.
//!
//! The scheduler weighs preferred anti-affinity and `ScheduleAnyway` spread, and gives them up when there is no other
//! room. So a saving that takes that room away would put both replicas of a service on one host or in one zone.

use ebbtide_model::{SharedSpec, keys};

use super::census::{Matcher, Scope, Strength, TallyId};
use super::{Board, HostId};

/// Where a pod may move to: wherever it has no more of the pods that it avoids beside it than it leaves behind.
#[derive(Default)]
pub struct Apart(Vec<Avoided>);

struct Avoided {
    tally: TallyId,
    /// How many such pods stay in the domain that the pod leaves.
    left_behind: u32,
    /// The new hosts of those that share the pod's node and move too. To follow them brings no pods together.
    companions: Vec<HostId>,
}

impl Apart {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Board {
    /// For a pod that leaves the host `from`. `moved` are the other pods of that host that have a new one.
    pub fn apart<'s>(
        &mut self,
        spec: &SharedSpec,
        from: HostId,
        moved: impl Iterator<Item = (&'s SharedSpec, HostId)> + Clone,
    ) -> Apart {
        self.census.register_repelling(Strength::Preferred, &self.hosts);
        let mut tallies = self.census.repelling(Strength::Preferred, spec);
        for term in &spec.prefers_apart {
            let selected = Matcher::SelectedByAll(vec![term.clone()]);
            tallies.push(self.census.tally(&self.hosts, selected, Scope::whole(&term.topology_key)));
        }
        let census = &self.census;
        let avoided = |tally: TallyId| {
            let still_counted =
                self[from].pods().filter(|(pod, _)| !census.is_drained(from) && census.counts(tally, pod));
            let near = census.count_near(tally, from).unwrap_or(0);
            let companions = moved.clone().filter(|(pod, _)| census.counts(tally, pod)).map(|(_, host)| host).collect();
            Avoided { tally, left_behind: near.saturating_sub(still_counted.count() as u32), companions }
        };
        Apart(tallies.into_iter().map(avoided).collect())
    }

    /// `is_located` is false for a planned node that may come up in any of several zones.
    pub fn is_apart(&self, apart: &Apart, host: HostId, is_located: bool) -> bool {
        apart.0.iter().all(|Avoided { tally, left_behind, companions }| {
            let key = self.census.topology_key(*tally);
            let is_near = |other: &&HostId| self[**other].domain(key) == self[host].domain(key);
            let allowed = *left_behind as usize + companions.iter().filter(is_near).count();
            (is_located || key == keys::HOSTNAME)
                && self.census.count_near(*tally, host).is_none_or(|near| near as usize <= allowed)
        })
    }
}
