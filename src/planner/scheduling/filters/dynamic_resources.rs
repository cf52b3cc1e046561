//! `DynamicResources`: each of the pod's resource claims must have devices that the node can reach, or be able to get them.

use ebbtide_model::SharedSpec;

use crate::scheduling::devices::{Nodes, PodClaims, served_as_resources};
use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::{FitError, NodeId, SchedulerState};

/// `None` for a pod with no claims.
pub struct DynamicResources(Option<PodClaims>);

impl DynamicResources {
    pub fn claims(&self) -> Option<&PodClaims> {
        self.0.as_ref()
    }

    /// With `ignores_use`, the answer is for a node on which no claim holds anything.
    #[inline]
    pub fn check(&self, scheduler: &SchedulerState, node_id: NodeId, ignores_use: bool) -> Result<(), FitError> {
        let Some(claims) = &self.0 else { return Ok(()) };
        let (claims, node_info) =
            (claims.as_ref().map_err(|why| FitError::NotModelled(why.clone()))?, &scheduler[node_id]);
        for (name, needs) in served_as_resources(claims, node_info) {
            let free = if ignores_use { &node_info.node.allocatable } else { node_info.free() }.get(name);
            if free < needs {
                return Err(FitError::Resource { name: name.into(), needs, free: free.max(0) });
            }
        }
        let nodes = Nodes { all: &scheduler.nodes, is_drained: &|id| scheduler.pod_counts.is_drained(id) };
        let checked = scheduler.devices.check(claims, node_id, nodes, ignores_use);
        checked.map_err(|(claim, problem)| FitError::Devices { claim, problem: Box::new(problem) })
    }
}

impl Filter for DynamicResources {
    const SCOPE: FilterScope = FilterScope::Hardware;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
        Self((!pod.device_claims.is_empty()).then(|| scheduler.devices.claims_of(pod, &scheduler.nodes)))
    }

    #[inline]
    fn filter(&self, _: &(), input: FilterInput<'_>) -> Result<(), FitError> {
        self.check(input.scheduler, input.node_id, false)
    }

    #[inline]
    fn reserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
        if !pod.device_claims.is_empty() {
            let SchedulerState { devices, nodes, pod_counts, .. } = scheduler;
            let taken =
                devices.reserve(pod, node_id, Nodes { all: nodes, is_drained: &|id| pod_counts.is_drained(id) });
            nodes[node_id.index()].free -= &taken;
        }
    }

    #[inline]
    fn unreserve(pod: &SharedSpec, node_id: NodeId, scheduler: &mut SchedulerState) {
        if !pod.device_claims.is_empty() {
            scheduler.nodes[node_id.index()].free += &scheduler.devices.unreserve(pod, node_id);
        }
    }
}
