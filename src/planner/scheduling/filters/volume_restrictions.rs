//! `VolumeRestrictions`: a `ReadWriteOncePod` claim serves one pod in the whole cluster.

use ebbtide_model::{Name, PodSpec};

use super::Storage;
use crate::scheduling::topology_counts::{CounterId, Matcher, Scope, TopologyCounts};
use crate::scheduling::{FitError, NodeInfo};

pub struct Prepared(Vec<(Name, CounterId)>);

impl Prepared {
    pub fn new(pod: &PodSpec, storage: &Storage, pod_counts: &mut TopologyCounts, hosts: &[NodeInfo]) -> Self {
        let sole = storage.claims(pod).filter(|claim| claim.single_pod);
        let mut users = |claim| pod_counts.counter(hosts, Matcher::Claiming(claim), Scope::default());
        Self(sole.map(|claim| (claim.key.name.clone(), users(claim.key.clone()))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self, pod_counts: &TopologyCounts) -> Result<(), FitError> {
        let used = self.0.iter().find(|(_, users)| !pod_counts.is_empty(*users));
        used.map_or(Ok(()), |(claim, _)| Err(FitError::ClaimInUse { claim: claim.clone() }))
    }
}
