//! The evicted pods that have not been replaced yet.
//!
//! The cluster alone does not show them. Between an eviction and the creation of the replacement pod, the workload
//! looks one replica smaller, and the capacity that the new pod will take looks free. So each eviction that a plan names
//! is remembered, and followed through its workload's pods until the workload has recovered.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::config::Mode;
use ebbtide_model::{Name, Pod};

use super::ClusterFacts;
use super::workloads::{Workload, Workloads};
use crate::Purpose;
use crate::memory::Evicted;

/// A replacement may never come, because the workload was scaled in, or may come only once the old pod has stopped. So
/// each thing that waits for a replacement has a limit, which depends on what the wait protects.
///
/// Free capacity is protected for this long after the pod has left.
const CAPACITY_FOR: Duration = Duration::from_secs(3);
/// The `scale_down.after` timers of other nodes are protected for this long. A pod that still runs by then was not
/// evicted after all.
const TIMERS_FOR: Duration = Duration::from_mins(2);
/// The last replica of a service is protected for this long.
const LAST_REPLICA_FOR: Duration = Duration::from_hours(1);
/// Binding a pod does not wake the loop, so a pass is requested after this long, and then at growing intervals.
const LOOK_AGAIN: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct InFlightEvictions {
    /// Indexed by pool. Empty if no eviction is remembered.
    pools: Vec<PoolEvictions>,
    /// Some workload has fewer Ready pods than before we evicted one, which may be why its PDB is exhausted.
    pub any_recovering: bool,
}

#[derive(Default)]
struct PoolEvictions {
    remembered: BTreeMap<Name, Evicted>,
    any_rescheduling: bool,
}

impl InFlightEvictions {
    pub(super) fn follow(facts: &ClusterFacts<'_>) -> Self {
        let mut in_flight = Self::default();
        if facts.pools.iter().all(|pool| pool.timers.evicted.is_empty()) {
            return in_flight;
        }
        let workloads = facts.workloads();
        for pool in &facts.pools {
            let mut own = PoolEvictions::default();
            for (uid, evicted) in &pool.timers.evicted {
                let eviction = Eviction::new(facts, workloads, uid, evicted);
                let is_recovering = eviction.is_recovering(facts);
                own.any_rescheduling |= eviction.is_rescheduling(facts);
                in_flight.any_recovering |= is_recovering;
                if is_recovering || eviction.protects_last_replica(facts) {
                    own.remembered.insert(uid.clone(), eviction.record);
                }
            }
            in_flight.pools.push(own);
        }
        in_flight
    }

    /// Whether a pod that was evicted from the pool has a replacement that the scheduler has yet to place.
    pub fn any_rescheduling(&self, pool: usize) -> bool {
        self.pools.get(pool).is_some_and(|own| own.any_rescheduling)
    }

    /// The pool's evictions that must still be remembered, with those that this plan names.
    pub fn remember(
        &self,
        facts: &ClusterFacts<'_>,
        pool: usize,
        mut named: BTreeMap<Name, Evicted>,
    ) -> BTreeMap<Name, Evicted> {
        // A pool in `observe` mode evicts nothing, so its records must not block an active pool.
        if facts.input.purpose == Purpose::Loop && facts.pools[pool].config.mode == Mode::Observe {
            return BTreeMap::new();
        }
        let mut remembered = self.pools.get(pool).map(|own| own.remembered.clone()).unwrap_or_default();
        remembered.append(&mut named);
        remembered
    }
}

/// One remembered eviction, with the present state of its pod and its workload.
struct Eviction<'w> {
    record: Evicted,
    is_pod_gone: bool,
    workload: Option<&'w Workload>,
}

impl<'w> Eviction<'w> {
    fn new(facts: &ClusterFacts<'_>, workloads: &'w Workloads, uid: &Name, earlier: &Evicted) -> Self {
        let (pod, now) = (workloads.evicted_pod(uid), facts.input.now);
        // The clock may have been set back.
        let left = pod.is_none_or(Pod::is_superseded).then(|| earlier.left.map_or(now, |left| left.min(now)));
        let record = Evicted { at: earlier.at.min(now), left, ..earlier.clone() };
        Self { record, is_pod_gone: pod.is_none(), workload: workloads.of_evicted(earlier) }
    }

    /// Whether the pod has left, and the scheduler has yet to place its replacement.
    fn is_rescheduling(&self, facts: &ClusterFacts<'_>) -> bool {
        let is_short = self.workload.map_or(0, |it| it.scheduled) < self.record.replicas;
        let left = self.record.left.filter(|left| is_short && !facts.has_passed(*left + CAPACITY_FOR));
        left.inspect(|left| facts.wake_at(facts.input.now + LOOK_AGAIN.max(facts.input.now.since(*left)))).is_some()
    }

    /// Whether the replacement is not Ready yet, or a PDB's status may not have caught up with that.
    fn is_recovering(&self, facts: &ClusterFacts<'_>) -> bool {
        let Evicted { namespace, replicas, at, left, .. } = &self.record;
        let mut pdbs = facts.cluster.budgets.values().filter(|pdb| pdb.key.namespace == *namespace);
        let is_behind = left.is_none()
            || self.workload.map_or(0, |it| it.ready) < *replicas
            || pdbs.any(|pdb| pdb.stale || pdb.disruptions_allowed == 0);
        is_behind && !facts.has_passed(*at + TIMERS_FOR)
    }

    /// Whether the remaining replica could be taken for a lone one without the record.
    fn protects_last_replica(&self, facts: &ClusterFacts<'_>) -> bool {
        self.record.is_replicated
            && self.record.left.is_some()
            && self.workload.is_some_and(|it| !self.is_pod_gone || it.ready < 2)
            && !facts.has_passed(self.record.at + LAST_REPLICA_FOR)
    }
}
