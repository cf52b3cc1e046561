//! Gang scheduling: no member is bound until enough of them can be. A member that comes later is an ordinary pod.

use ebbtide_model::{GangRef, Name, PodSpec};
use rustc_hash::FxHashSet;

use super::State;
use super::pods::PodId;

/// The gangs that have had a bound member, each with its namespace.
#[derive(Default)]
pub struct StartedGangs(FxHashSet<(Name, GangRef)>);

impl StartedGangs {
    pub fn note_bound(&mut self, pod: &PodSpec) {
        self.0.extend(pod.gang.clone().map(|gang| (pod.namespace.clone(), gang)));
    }
}

impl State {
    /// How many members the pod's gang needs, unless the gang has started.
    pub(super) fn gang_to_start(&self, pod: &PodSpec) -> Option<usize> {
        let least = self.cluster.gang_rule(pod)?.min_members as usize;
        (!self.started_gangs.0.contains(&(pod.namespace.clone(), pod.gang.clone()?))).then_some(least)
    }

    /// Binds the members among `waiting` that fit, if they are enough. A gang preempts nothing.
    pub(super) fn start_gang(&mut self, member: &PodSpec, waiting: impl Iterator<Item = PodId>) -> bool {
        let mut trial = Vec::new();
        for id in waiting {
            let spec = self.pods.get(&id).map(|entry| &entry.pod.spec);
            let Some(spec) = spec.filter(|it| it.gang == member.gang && it.namespace == member.namespace).cloned()
            else {
                continue;
            };
            let spec = self.hosts.as_scheduled(&spec);
            let prefiltered = self.hosts.scheduler.pre_filter(&spec);
            if let Some(host) = self.choose(id, &prefiltered, None) {
                self.hosts.scheduler.place(&spec, host);
                trial.push((id, spec, host));
            }
        }
        trial.iter().for_each(|(_, spec, host)| self.hosts.scheduler.unplace(spec, *host));
        let are_enough = self.gang_to_start(member).is_some_and(|least| trial.len() >= least);
        for (id, _, host) in trial.into_iter().filter(|_| are_enough) {
            self.bind(id, &self.hosts.name(host).clone());
        }
        are_enough
    }
}
