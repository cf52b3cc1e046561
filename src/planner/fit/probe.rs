//! Runs every rule for one pod.

use std::sync::Arc;

use super::rules::{
    claim_users, cordon, host_ports, node_affinity, pod_affinity, resources, taints, topology_spread, volume_limits,
    volume_topology,
};
use super::{Board, HostId, Refusal};
use crate::model::{Node, SharedSpec};

/// What the rules work out once for a spec.
pub(super) struct Prepared {
    affinity: pod_affinity::Prepared,
    spread: Vec<topology_spread::Prepared>,
    volumes: Result<volume_topology::Prepared, Refusal>,
    disks: volume_limits::Prepared,
    sole_claims: claim_users::Prepared,
    /// How many anti-affinity terms were in use. Once there are more, this is out of date.
    repelling: usize,
}

/// A pod, ready to be checked against hosts. It is good until the board next changes.
pub struct Probe {
    spec: SharedSpec,
    preempts_fillers: bool,
    prepared: Arc<Prepared>,
    /// For each spread constraint, the count in its emptiest domain.
    least: Vec<u32>,
}

impl Probe {
    pub fn spec(&self) -> &SharedSpec {
        &self.spec
    }

    /// Whether more than resources ties the pod to where other pods are.
    pub fn is_entangled(&self) -> bool {
        let prepared = &self.prepared;
        !(self.spec.host_ports.is_empty()
            && prepared.affinity.is_empty()
            && prepared.spread.is_empty()
            && prepared.disks.is_empty()
            && prepared.sole_claims.is_empty())
    }
}

/// The first rule that refuses a pod on a node whatever else runs there.
pub fn admits(spec: &SharedSpec, node: &Node) -> Result<(), Refusal> {
    cordon::check(spec, node)?;
    taints::check(spec, node)?;
    node_affinity::check(spec, node)
}

type Rule = fn(&Board, &Probe, HostId) -> Result<(), Refusal>;

/// From the most lasting obstacle to the most passing, so that the first refusal is the one to tell.
const RULES: [Rule; 10] = [
    |board, pod, host| cordon::check(&pod.spec, &board[host].node),
    |board, pod, host| taints::check(&pod.spec, &board[host].node),
    |board, pod, host| node_affinity::check(&pod.spec, &board[host].node),
    |board, pod, host| pod.prepared.volumes.as_ref().map_err(Refusal::clone)?.check(&board[host].node),
    |board, pod, host| resources::check(&pod.spec, pod.preempts_fillers, &board[host]),
    |board, pod, host| pod.prepared.affinity.check(&board.census, host),
    |board, pod, host| topology_spread::check(&pod.prepared.spread, &pod.least, board, host),
    |board, pod, host| host_ports::check(&pod.spec, &board[host]),
    |board, pod, host| pod.prepared.disks.check(&board.storage, &board[host]),
    |board, pod, _| pod.prepared.sole_claims.check(&board.census),
];

impl Board {
    pub fn probe(&mut self, spec: &SharedSpec) -> Probe {
        let repelling = self.census.register_repelling(&self.hosts);
        let prepared = match self.prepared.get(&spec.id()) {
            Some(prepared) if prepared.repelling == repelling => prepared.clone(),
            _ => {
                let prepared = Arc::new(Prepared {
                    affinity: pod_affinity::Prepared::new(spec, &mut self.census, &self.hosts),
                    spread: topology_spread::prepare(spec, &mut self.census, &self.hosts),
                    volumes: volume_topology::Prepared::new(spec, &self.storage),
                    disks: volume_limits::Prepared::new(spec, &self.storage),
                    sole_claims: claim_users::Prepared::new(spec, &self.storage, &mut self.census, &self.hosts),
                    repelling,
                });
                self.prepared.insert(spec.id(), prepared.clone());
                prepared
            }
        };
        let least = prepared.spread.iter().map(|constraint| constraint.least(&self.census)).collect();
        Probe { spec: spec.clone(), preempts_fillers: self.may_preempt_fillers(spec), prepared, least }
    }

    /// Whether the host is present and no rule refuses the pod.
    #[inline]
    pub fn fits(&self, pod: &Probe, host: HostId) -> bool {
        // Most hosts fail on resources, which is also the cheapest rule.
        resources::fits(&pod.spec, pod.preempts_fillers, &self[host])
            && self[host].is_present()
            && self.check(pod, host).is_ok()
    }

    /// The first rule that refuses the pod.
    pub fn check(&self, pod: &Probe, host: HostId) -> Result<(), Refusal> {
        RULES.iter().try_for_each(|rule| rule(self, pod, host))
    }

    /// One refusal from each rule that has any.
    pub fn refusals(&self, pod: &Probe, host: HostId) -> Vec<Refusal> {
        RULES.iter().filter_map(|rule| rule(self, pod, host).err()).collect()
    }
}
