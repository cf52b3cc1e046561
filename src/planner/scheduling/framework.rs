//! Runs every rule for one pod.

use std::convert::Infallible;
use std::sync::Arc;

use ebbtide_model::{Node, SharedSpec};

use super::filters::{
    inter_pod_affinity, node_affinity, node_ports, node_resources_fit, node_unschedulable, node_volume_limits,
    pod_topology_spread, taint_toleration, volume_binding, volume_restrictions,
};
use super::topology_counts::Strength;
use super::{FitError, NodeId, SchedulerState};

/// What the rules work out once for a spec.
pub(super) struct Prepared {
    affinity: inter_pod_affinity::Prepared,
    spread: Vec<pod_topology_spread::Prepared>,
    volumes: Result<volume_binding::Prepared, FitError>,
    disks: node_volume_limits::Prepared,
    sole_claims: volume_restrictions::Prepared,
    /// How many anti-affinity terms were in use. Once there are more, this is out of date.
    repelling: usize,
}

/// A pod, ready to be checked against hosts. It is good until the board next changes.
pub struct PreFilterState {
    spec: SharedSpec,
    preempts_fillers: bool,
    has_inter_pod_constraints: bool,
    prepared: Arc<Prepared>,
    /// For each spread constraint, the count in its emptiest domain.
    least: Vec<u32>,
}

impl PreFilterState {
    pub fn spec(&self) -> &SharedSpec {
        &self.spec
    }

    /// Whether more than resources ties the pod to where other pods are.
    pub fn has_inter_pod_constraints(&self) -> bool {
        self.has_inter_pod_constraints
    }
}

/// The first rule that refuses a pod on a node whatever else runs there.
pub fn admits(spec: &SharedSpec, node: &Node) -> Result<(), FitError> {
    node_unschedulable::check(spec, node)?;
    taint_toleration::check(spec, node)?;
    node_affinity::check(spec, node)
}

impl SchedulerState {
    pub fn pre_filter(&mut self, spec: &SharedSpec) -> PreFilterState {
        let repelling = self.pod_counts.register_repelling(Strength::Required, &self.hosts);
        let prepared = match self.prepared.get(&spec.id()) {
            Some(prepared) if prepared.repelling == repelling => prepared.clone(),
            _ => {
                let prepared = Arc::new(Prepared {
                    affinity: inter_pod_affinity::Prepared::new(spec, &mut self.pod_counts, &self.hosts),
                    spread: pod_topology_spread::prepare(spec, &mut self.pod_counts, &self.hosts),
                    volumes: volume_binding::Prepared::new(spec, &self.storage),
                    disks: node_volume_limits::Prepared::new(spec, &self.storage),
                    sole_claims: volume_restrictions::Prepared::new(
                        spec,
                        &self.storage,
                        &mut self.pod_counts,
                        &self.hosts,
                    ),
                    repelling,
                });
                self.prepared.insert(spec.id(), prepared.clone());
                prepared
            }
        };
        let least = prepared.spread.iter().map(|constraint| constraint.least(&self.pod_counts)).collect();
        let has_inter_pod_constraints = !(spec.host_ports.is_empty()
            && prepared.affinity.is_empty()
            && prepared.spread.is_empty()
            && prepared.disks.is_empty()
            && prepared.sole_claims.is_empty());
        PreFilterState {
            spec: spec.clone(),
            preempts_fillers: self.may_preempt_fillers(spec),
            has_inter_pod_constraints,
            prepared,
            least,
        }
    }

    /// Whether the host is present and no rule refuses the pod.
    #[inline]
    pub fn fits(&self, pod: &PreFilterState, host: NodeId) -> bool {
        // Most hosts fail on resources, which is also the cheapest rule.
        node_resources_fit::fits(&pod.spec, pod.preempts_fillers, &self[host])
            && self[host].is_present()
            && self.run_rules(pod, host, false, |verdict| verdict).is_ok()
    }

    /// The first rule that refuses the pod.
    pub fn check(&self, pod: &PreFilterState, host: NodeId) -> Result<(), FitError> {
        self.run_rules(pod, host, true, |verdict| verdict)
    }

    /// Whether nothing refuses the pod but what may pass as other pods move: room, skew and claims in use.
    pub fn may_come_to_fit(&self, pod: &PreFilterState, host: NodeId) -> bool {
        let lasting = |verdict| match verdict {
            Err(FitError::Skew { .. } | FitError::ClaimInUse { .. }) => Ok(()),
            other => other,
        };
        self.run_rules(pod, host, false, lasting).is_ok()
    }

    /// One refusal from each rule that has any.
    pub fn fit_errors(&self, pod: &PreFilterState, host: NodeId) -> Vec<FitError> {
        let mut fit_errors = Vec::new();
        let Ok(()) = self.run_rules::<Infallible>(pod, host, true, |verdict| {
            fit_errors.extend(verdict.err());
            Ok(())
        });
        fit_errors
    }

    /// From the most lasting obstacle to the most passing, so that the first refusal is the one to tell.
    #[inline]
    fn run_rules<E>(
        &self,
        pod: &PreFilterState,
        id: NodeId,
        needs_room: bool,
        mut judge: impl FnMut(Result<(), FitError>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (spec, prepared, host) = (&pod.spec, &*pod.prepared, &self[id]);
        judge(node_unschedulable::check(spec, &host.node))?;
        judge(taint_toleration::check(spec, &host.node))?;
        judge(node_affinity::check(spec, &host.node))?;
        judge(prepared.volumes.as_ref().map_err(FitError::clone).and_then(|volumes| volumes.check(&host.node)))?;
        if needs_room {
            judge(node_resources_fit::check(spec, pod.preempts_fillers, host))?;
        }
        if pod.has_inter_pod_constraints() {
            judge(prepared.affinity.check(&self.pod_counts, id))?;
            judge(pod_topology_spread::check(&prepared.spread, &pod.least, self, id))?;
            judge(node_ports::check(spec, host))?;
            judge(prepared.disks.check(&self.storage, host))?;
            judge(prepared.sole_claims.check(&self.pod_counts))?;
        }
        Ok(())
    }
}
