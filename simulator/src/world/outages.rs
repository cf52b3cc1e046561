//! Counts each workload's Ready replicas, and records the times in which it has none.

use std::time::Duration;

use ebbtide_model::{Name, Pod, Role, SharedSpec, SpecId, Time};
use rustc_hash::FxHashMap;

use super::{Blame, Outage, State};

/// A place in [`Workloads`].
pub type WorkloadId = usize;

struct Workload {
    name: Name,
    /// Its pods that are not terminating, and the successors that are still to be made.
    replicas: u32,
    ready: u32,
    /// When its owner last resized it, or something other than the scaler took a Ready replica.
    upset: Time,
    /// The place in `Truth::outages` of the outage that is under way.
    outage: Option<usize>,
}

#[derive(Default)]
pub struct Workloads {
    all: Vec<Workload>,
    by_name: FxHashMap<Name, WorkloadId>,
    by_spec: FxHashMap<SpecId, WorkloadId>,
}

impl Workloads {
    pub fn count(&mut self, id: WorkloadId, pod: &Pod, sign: i32) {
        if !pod.terminating {
            let workload = &mut self.all[id];
            workload.replicas = workload.replicas.saturating_add_signed(if pod.surging { 0 } else { sign });
            workload.ready = workload.ready.saturating_add_signed(if pod.ready { sign } else { 0 });
        }
    }
}

impl State {
    /// `None` for a pod that serves nobody: a job, a daemon, a filler, or one with no controller.
    pub(super) fn workload_of(&mut self, spec: &SharedSpec) -> Option<WorkloadId> {
        let is_job = spec.runs_to_completion || spec.owner.as_ref().is_some_and(|owner| owner.kind == "Job");
        if is_job || spec.role != Role::Workload || spec.priority < self.filler_priority_below {
            return None;
        }
        let Workloads { all, by_name, by_spec } = &mut self.workloads;
        if let Some(id) = by_spec.get(&spec.id()) {
            return Some(*id);
        }
        let (kind, owner) = spec.workload()?;
        let id = *by_name.entry(format!("{}/{kind}/{owner}", spec.namespace).into()).or_insert_with_key(|name| {
            all.push(Workload { name: name.clone(), replicas: 0, ready: 0, upset: self.now, outage: None });
            all.len() - 1
        });
        by_spec.insert(spec.id(), id);
        Some(id)
    }

    /// Call it once the replica no longer counts as Ready.
    pub(super) fn ready_replica_lost(&mut self, id: WorkloadId, blame: Blame) {
        let workload = &mut self.workloads.all[id];
        if blame != Blame::Scaler {
            workload.upset = self.now;
        }
        if workload.ready == 0 && workload.replicas > 0 && workload.outage.is_none() {
            workload.outage = Some(self.truth.outages.len());
            self.truth.outages.push(Outage {
                workload: workload.name.clone(),
                from: self.now,
                until: None,
                blame,
                replicas: workload.replicas,
                calm_before: self.now.since(workload.upset),
            });
        }
    }

    pub(super) fn workload_resized(&mut self, id: WorkloadId) {
        self.workloads.all[id].upset = self.now;
        self.end_outage_if_over(id);
    }

    /// An outage is over when a replica is Ready, or when the owner wants none.
    pub(super) fn end_outage_if_over(&mut self, id: WorkloadId) {
        let Workload { ready, replicas, outage, .. } = &mut self.workloads.all[id];
        if let Some(at) = outage.take_if(|_| *ready > 0 || *replicas == 0) {
            self.truth.outages[at].until = Some(self.now);
        }
    }
}

impl Outage {
    /// Up to `now`, if it is not over.
    pub fn length(&self, now: Time) -> Duration {
        self.until.unwrap_or(now).since(self.from)
    }
}
