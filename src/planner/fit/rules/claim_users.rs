//! `VolumeRestrictions`: a `ReadWriteOncePod` claim serves one pod in the whole cluster.

use ebbtide_model::{Name, PodSpec};

use super::Storage;
use crate::fit::census::{Census, Matcher, Scope, TallyId};
use crate::fit::{Host, Refusal};

pub struct Prepared(Vec<(Name, TallyId)>);

impl Prepared {
    pub fn new(pod: &PodSpec, storage: &Storage, census: &mut Census, hosts: &[Host]) -> Self {
        let sole = storage.claims(pod).filter(|claim| claim.single_pod);
        let mut users = |claim| census.tally(hosts, Matcher::Claiming(claim), Scope::default());
        Self(sole.map(|claim| (claim.key.name.clone(), users(claim.key.clone()))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self, census: &Census) -> Result<(), Refusal> {
        let used = self.0.iter().find(|(_, users)| !census.is_empty(*users));
        used.map_or(Ok(()), |(claim, _)| Err(Refusal::ClaimInUse { claim: claim.clone() }))
    }
}
