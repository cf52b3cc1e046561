//! Runs every rule for one pod.

use std::convert::Infallible;
use std::sync::Arc;

use ebbtide_model::{Node, SharedSpec};

use super::census::Strength;
use super::rules::{
    claim_users, cordon, host_ports, node_affinity, pod_affinity, resources, taints, topology_spread, volume_limits,
    volume_topology,
};
use super::{Board, HostId, Refusal};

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
    is_entangled: bool,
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
        self.is_entangled
    }
}

/// The first rule that refuses a pod on a node whatever else runs there.
pub fn admits(spec: &SharedSpec, node: &Node) -> Result<(), Refusal> {
    cordon::check(spec, node)?;
    taints::check(spec, node)?;
    node_affinity::check(spec, node)
}

impl Board {
    pub fn probe(&mut self, spec: &SharedSpec) -> Probe {
        let repelling = self.census.register_repelling(Strength::Required, &self.hosts);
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
        let is_entangled = !(spec.host_ports.is_empty()
            && prepared.affinity.is_empty()
            && prepared.spread.is_empty()
            && prepared.disks.is_empty()
            && prepared.sole_claims.is_empty());
        Probe { spec: spec.clone(), preempts_fillers: self.may_preempt_fillers(spec), is_entangled, prepared, least }
    }

    /// Whether the host is present and no rule refuses the pod.
    #[inline]
    pub fn fits(&self, pod: &Probe, host: HostId) -> bool {
        // Most hosts fail on resources, which is also the cheapest rule.
        resources::fits(&pod.spec, pod.preempts_fillers, &self[host])
            && self[host].is_present()
            && self.run_rules(pod, host, false, |verdict| verdict).is_ok()
    }

    /// The first rule that refuses the pod.
    pub fn check(&self, pod: &Probe, host: HostId) -> Result<(), Refusal> {
        self.run_rules(pod, host, true, |verdict| verdict)
    }

    /// Whether nothing refuses the pod but what may pass as other pods move: room, skew and claims in use.
    pub fn may_come_to_fit(&self, pod: &Probe, host: HostId) -> bool {
        let lasting = |verdict| match verdict {
            Err(Refusal::Skew { .. } | Refusal::ClaimInUse { .. }) => Ok(()),
            other => other,
        };
        self.run_rules(pod, host, false, lasting).is_ok()
    }

    /// One refusal from each rule that has any.
    pub fn refusals(&self, pod: &Probe, host: HostId) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        let Ok(()) = self.run_rules::<Infallible>(pod, host, true, |verdict| {
            refusals.extend(verdict.err());
            Ok(())
        });
        refusals
    }

    /// From the most lasting obstacle to the most passing, so that the first refusal is the one to tell.
    #[inline]
    fn run_rules<E>(
        &self,
        pod: &Probe,
        id: HostId,
        needs_room: bool,
        mut judge: impl FnMut(Result<(), Refusal>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (spec, prepared, host) = (&pod.spec, &*pod.prepared, &self[id]);
        judge(cordon::check(spec, &host.node))?;
        judge(taints::check(spec, &host.node))?;
        judge(node_affinity::check(spec, &host.node))?;
        judge(prepared.volumes.as_ref().map_err(Refusal::clone).and_then(|volumes| volumes.check(&host.node)))?;
        if needs_room {
            judge(resources::check(spec, pod.preempts_fillers, host))?;
        }
        if pod.is_entangled() {
            judge(prepared.affinity.check(&self.census, id))?;
            judge(topology_spread::check(&prepared.spread, &pod.least, self, id))?;
            judge(host_ports::check(spec, host))?;
            judge(prepared.disks.check(&self.storage, host))?;
            judge(prepared.sole_claims.check(&self.census))?;
        }
        Ok(())
    }
}
