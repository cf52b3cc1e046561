//! What the scheduler does for a pod that fits nowhere: it stops pods of lower priority.

use std::cmp::Reverse;

use ebbtide_model::{Nomination, Pod, SharedSpec};
use ebbtide_planner::scheduling::{NodeId, admits};

use super::pods::PodId;
use super::{DisruptionKind, State};

impl State {
    /// Nominates the pod for a node that is making room for it, and says whether there is one. If there is none, the
    /// pod loses any nomination that it had.
    pub(super) fn preempt(&mut self, id: PodId, spec: &SharedSpec) -> bool {
        if spec.never_preempts {
            return false;
        }
        let is_making_room = |nomination: &Nomination| {
            let is_victim = |pod: &Pod| pod.terminating && pod.spec.priority < spec.priority;
            self.cluster.pods_on(&nomination.node).iter().any(is_victim)
        };
        if self.pods[&id].pod.nomination().is_some_and(is_making_room) {
            return true;
        }
        let hosts = if self.hosts.any_priority_below(spec.priority) { self.hosts.present.clone() } else { Vec::new() };
        let options: Vec<_> =
            hosts.into_iter().filter_map(|host| Some((host, self.victims(id, spec, host)?))).collect();
        let harm = |victims: &[PodId]| {
            let pods = || victims.iter().map(|id| &self.pods[id].pod);
            let guarded = pods().filter(|pod| self.budgets.forbids(pod).is_some()).count();
            (guarded, pods().map(|pod| pod.spec.priority).max(), victims.len())
        };
        let Some((host, victims)) = options.into_iter().min_by_key(|(_, victims)| harm(victims)) else {
            self.set_nomination(id, None);
            return false;
        };
        self.set_nomination(id, Some(Nomination { node: self.hosts.name(host).clone(), ours: false }));
        for victim in victims {
            self.disrupt(victim, DisruptionKind::Preempted, None);
        }
        true
    }

    /// Takes every pod of lower priority off the host, and then spares as many as it can: first those that a
    /// budget guards, then the most important.
    fn victims(&mut self, id: PodId, spec: &SharedSpec, host: NodeId) -> Option<Vec<PodId>> {
        admits(spec, &self.hosts.scheduler[host].node).ok()?;
        let residents = self.hosts.get(self.hosts.name(host))?.pods.iter().map(|id| (*id, &self.pods[id].pod));
        let lower = residents.filter(|(_, pod)| pod.must_leave() && pod.spec.priority < spec.priority);
        let mut lower: Vec<_> = lower.map(|(id, pod)| (id, pod.spec.clone(), pod.terminating)).collect();
        lower.iter_mut().for_each(|(_, spec, _)| *spec = self.hosts.as_scheduled(spec));
        let is_free = |id: &PodId| self.budgets.forbids(&self.pods[id].pod).is_none();
        lower.sort_by_cached_key(|(id, spec, terminating)| (*terminating, is_free(id), Reverse(spec.priority), *id));
        let fits = |state: &mut Self| {
            let prefiltered = state.hosts.scheduler.pre_filter(spec);
            state.has_room(id, &prefiltered, host)
        };
        for (_, other, _) in &lower {
            self.hosts.scheduler.unplace(other, host);
        }
        let helps = !lower.is_empty() && fits(self);
        let mut victims = Vec::new();
        for (other_id, other, _) in &lower {
            self.hosts.scheduler.place(other, host);
            if helps && !fits(self) {
                self.hosts.scheduler.unplace(other, host);
                victims.push((*other_id, other));
            }
        }
        for (_, other) in &victims {
            self.hosts.scheduler.place(other, host);
        }
        helps.then(|| victims.into_iter().map(|(id, _)| id).collect())
    }
}
