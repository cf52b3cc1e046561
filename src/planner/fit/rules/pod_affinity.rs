//! `InterPodAffinity`: the pod's required affinity and anti-affinity, and the anti-affinity of the pods already there.

use ebbtide_model::{AffinityTerm, PodSpec};

use crate::fit::census::{Census, Matcher, Scope, Strength, TallyId, selects};
use crate::fit::{Host, HostId, Refusal};

pub struct Prepared {
    attracting: Vec<TallyId>,
    /// The first pod of a set that attracts itself may go anywhere, or the set could never start.
    attracts_itself: bool,
    avoided: Vec<TallyId>,
    repelling: Vec<TallyId>,
}

impl Prepared {
    pub fn new(pod: &PodSpec, census: &mut Census, hosts: &[Host]) -> Self {
        let mut tally = |terms: &[AffinityTerm], by: &AffinityTerm| {
            census.tally(hosts, Matcher::SelectedByAll(terms.to_vec()), Scope::whole(&by.topology_key))
        };
        // A pod counts for affinity only if it matches all the terms, but for anti-affinity if it matches any.
        let attracting = pod.affinity.iter().map(|term| tally(&pod.affinity, term)).collect();
        let avoided = pod.anti_affinity.iter().map(|term| tally(std::slice::from_ref(term), term)).collect();
        let attracts_itself = pod.affinity.iter().all(|term| selects(term, pod, census.namespaces()));
        Self { attracting, attracts_itself, avoided, repelling: census.repelling(Strength::Required, pod) }
    }

    pub fn is_empty(&self) -> bool {
        self.attracting.is_empty() && self.avoided.is_empty() && self.repelling.is_empty()
    }

    pub fn check(&self, census: &Census, host: HostId) -> Result<(), Refusal> {
        let key = |id: &TallyId| census.topology_key(*id).clone();
        let is_first = || self.attracts_itself && self.attracting.iter().all(|id| census.is_empty(*id));
        let is_far = |id: &&TallyId| census.count_near(**id, host).is_none_or(|count| count == 0 && !is_first());
        let is_near = |id: &&TallyId| census.count_near(**id, host).is_some_and(|count| count > 0);
        if let Some(id) = self.attracting.iter().find(is_far) {
            return Err(Refusal::PodAffinity { topology_key: key(id) });
        }
        if let Some(id) = self.avoided.iter().find(is_near) {
            return Err(Refusal::AntiAffinity { topology_key: key(id) });
        }
        self.repelling.iter().find(is_near).map_or(Ok(()), |id| Err(Refusal::Repelled { topology_key: key(id) }))
    }
}
