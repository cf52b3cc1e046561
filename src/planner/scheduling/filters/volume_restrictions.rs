//! `VolumeRestrictions`: a `ReadWriteOncePod` claim serves one pod in the whole cluster.

use ebbtide_model::{Name, SharedSpec};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::topology_counts::{CounterId, Matcher, Scope};
use crate::scheduling::{FitError, SchedulerState};

/// The pod's `ReadWriteOncePod` claims, each with the counter of the pods that use it.
pub struct VolumeRestrictions(Vec<(Name, CounterId)>);

impl Filter for VolumeRestrictions {
    const SCOPE: FilterScope = FilterScope::OtherPods;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, SchedulerState { storage, pod_counts, nodes, .. }: &mut SchedulerState) -> Self {
        let sole = storage.claims(pod).filter(|claim| claim.single_pod);
        let mut users = |claim| pod_counts.counter(nodes, Matcher::Claiming(claim), Scope::default());
        Self(sole.map(|claim| (claim.key.name.clone(), users(claim.key.clone()))).collect())
    }

    fn skips(&self) -> bool {
        self.0.is_empty()
    }

    fn filter(&self, _: &(), input: FilterInput<'_>) -> Result<(), FitError> {
        let used = self.0.iter().find(|(_, users)| !input.scheduler.pod_counts.is_empty(*users));
        used.map_or(Ok(()), |(claim, _)| Err(FitError::ClaimInUse { claim: claim.clone() }))
    }
}
