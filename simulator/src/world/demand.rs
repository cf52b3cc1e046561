//! What the owners of pods ask for, whatever becomes of the pods. The lower bound is worked out from this.

use std::time::Duration;

use ebbtide_model::{Resources, Role, SharedSpec};

use super::State;
use super::agenda::Event;

impl State {
    /// An owner wants `count` more pods, or fewer if that is negative.
    pub(super) fn want(&mut self, spec: &SharedSpec, count: i64) {
        if count != 0 && self.is_paid_for(spec) {
            self.gauges.wanted += &spec.requests.times(count);
        }
    }

    /// An owner wants one pod for as long as its work takes.
    pub(super) fn want_for(&mut self, spec: &SharedSpec, work: Duration) {
        self.want(spec, 1);
        self.plan_event(work, Event::WorkIsDue(spec.clone()));
    }

    /// A saved cluster may have pods that were bound to a node too small for them. They count as filling that node.
    pub fn cap_demand_at_saved_nodes(&mut self) {
        for (node, pods) in self.cluster.nodes_with_residents() {
            let Some(pods) = pods.filter(|pods| !pods.totals().workloads.fits_in(&node.allocatable)) else { continue };
            let requested = &pods.totals().workloads;
            self.gauges.wanted += &requested.less(&requested.less(&node.allocatable).scaled(1.0));
            for pod in pods.iter().filter(|pod| self.is_paid_for(&pod.spec)).collect::<Vec<_>>() {
                self.gauges.wanted -= &pod.spec.requests;
            }
        }
    }

    /// No policy buys a machine for a filler, or for a pod that is too big for every group.
    fn is_paid_for(&self, spec: &SharedSpec) -> bool {
        let fits = |allocatable: &Resources| spec.requests.fits_in(allocatable);
        spec.role == Role::Workload && spec.priority >= self.filler_priority_below && self.machine_sizes().any(fits)
    }
}
