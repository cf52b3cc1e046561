//! A pod that has been through `PreFilter`, and can be checked against nodes.

use std::convert::Infallible;
use std::sync::Arc;

use ebbtide_model::{Node, SharedSpec};

use super::filters::{CycleStates, Filters, node_resources_fit};
use super::framework::{FilterInput, FilterScope};
use super::topology_counts::Strength;
use super::{FitError, NodeId, SchedulerState};

/// What the filters found out about one pod spec.
pub(super) struct CachedFilters {
    filters: Filters,
    has_inter_pod_constraints: bool,
    /// How many anti-affinity terms were in use at the time. A new term may repel this pod, so a change in the count
    /// invalidates the entry.
    anti_affinity_terms: usize,
}

/// Valid until the [`SchedulerState`] next changes.
pub struct PreFilterState {
    spec: SharedSpec,
    preempts_fillers: bool,
    cached: Arc<CachedFilters>,
    cycle: CycleStates,
}

impl PreFilterState {
    pub fn spec(&self) -> &SharedSpec {
        &self.spec
    }

    /// Whether the pod's fit depends on other pods in some way other than free resources.
    pub fn has_inter_pod_constraints(&self) -> bool {
        self.cached.has_inter_pod_constraints
    }
}

/// Checks only what the Node object itself decides: its cordon, its taints and its labels.
pub fn admits(spec: &SharedSpec, node: &Node) -> Result<(), FitError> {
    Filters::admit(spec, node)
}

impl SchedulerState {
    pub fn pre_filter(&mut self, spec: &SharedSpec) -> PreFilterState {
        let anti_affinity_terms = self.pod_counts.register_repelling(Strength::Required, &self.nodes);
        let cached = match self.cached_filters.get(&spec.id()) {
            Some(cached) if cached.anti_affinity_terms == anti_affinity_terms => cached.clone(),
            _ => {
                let filters = Filters::pre_filter(spec, self);
                let has_inter_pod_constraints = filters.depend_on_other_pods();
                let cached = Arc::new(CachedFilters { filters, has_inter_pod_constraints, anti_affinity_terms });
                self.cached_filters.insert(spec.id(), cached.clone());
                cached
            }
        };
        let cycle = cached.filters.begin_cycle(self);
        PreFilterState { spec: spec.clone(), preempts_fillers: self.may_preempt_fillers(spec), cached, cycle }
    }

    /// Whether the node is present and every filter passes the pod.
    #[inline]
    pub fn fits(&self, pod: &PreFilterState, node_id: NodeId) -> bool {
        // Most nodes fail on resources, which is also the cheapest check.
        node_resources_fit::fits(&pod.spec, pod.preempts_fillers, &self[node_id])
            && self[node_id].is_present()
            && self.run_filters(pod, node_id, |scope| scope != FilterScope::Resources, |result| result).is_ok()
    }

    /// The error of the first filter that fails.
    pub fn check(&self, pod: &PreFilterState, node_id: NodeId) -> Result<(), FitError> {
        self.run_filters(pod, node_id, |_| true, |result| result)
    }

    /// Whether the pod fits if the errors that may clear as other pods move are ignored: resources, devices, disks, skew
    /// and claims in use.
    pub fn may_come_to_fit(&self, pod: &PreFilterState, node_id: NodeId) -> bool {
        let lasting = |result| match result {
            Err(FitError::Skew { .. } | FitError::ClaimInUse { .. }) => Ok(()),
            other => other,
        };
        self.run_filters(pod, node_id, |scope| matches!(scope, FilterScope::Node | FilterScope::OtherPods), lasting)
            .is_ok()
    }

    /// Whether the pod passes the filters that look at the node alone, and the node has devices of the kinds that the pod
    /// needs. The node need not be present.
    #[inline]
    pub fn suits(&self, pod: &PreFilterState, node_id: NodeId) -> bool {
        self.run_filters(pod, node_id, |scope| scope == FilterScope::Node, |result| result).is_ok()
            && pod.cached.filters.devices().check(self, node_id, true).is_ok()
    }

    /// Whether the node has the resources, devices and disks for the pod now. The node need not be present.
    #[inline]
    pub fn has_room(&self, pod: &PreFilterState, node_id: NodeId) -> bool {
        node_resources_fit::fits(&pod.spec, pod.preempts_fillers, &self[node_id])
            && self.run_filters(pod, node_id, |scope| scope == FilterScope::Hardware, |result| result).is_ok()
    }

    /// A quick proof that the pod fits on no node for which `is_open` is true: none of them has the devices. In a cluster
    /// whose devices are nearly all taken, this spares a visit to every node with free CPU.
    pub fn lacks_devices(&self, pod: &PreFilterState, is_open: impl Fn(NodeId) -> bool) -> bool {
        let devices = pod.cached.filters.devices();
        let possible = devices.claims().and_then(|claims| self.devices.possible_nodes(claims.as_ref().ok()?));
        possible.is_some_and(|nodes| !nodes.iter().any(|id| is_open(*id) && devices.check(self, *id, false).is_ok()))
    }

    /// A quick test that every node passes which has the devices for the pod. It spares a search on each node whose
    /// devices are all taken.
    pub fn device_sieve<'s>(&'s self, pod: &PreFilterState) -> impl Fn(NodeId) -> bool + use<'s> {
        let claims = pod.cached.filters.devices().claims().and_then(|claims| claims.as_ref().ok());
        let needs_own = claims.is_some_and(|claims| self.devices.possible_nodes(claims).is_some());
        move |node_id| !needs_own || self.devices.is_available(node_id)
    }

    /// One error from each filter that fails.
    pub fn fit_errors(&self, pod: &PreFilterState, node_id: NodeId) -> Vec<FitError> {
        let mut errors = Vec::new();
        let Ok(()) = self.run_filters::<Infallible>(
            pod,
            node_id,
            |_| true,
            |result| {
                errors.extend(result.err());
                Ok(())
            },
        );
        errors
    }

    #[inline]
    fn run_filters<E>(
        &self,
        pod: &PreFilterState,
        node_id: NodeId,
        in_scope: impl Fn(FilterScope) -> bool,
        judge: impl FnMut(Result<(), FitError>) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_wanted = |scope| in_scope(scope) && (scope != FilterScope::OtherPods || pod.has_inter_pod_constraints());
        let (preempts_fillers, node_info) = (pod.preempts_fillers, &self[node_id]);
        let input = FilterInput { pod: &pod.spec, preempts_fillers, scheduler: self, node_id, node_info };
        pod.cached.filters.run(&pod.cycle, input, is_wanted, judge)
    }
}
