//! Tells whether a plan is still valid after the cluster has changed, so that the simulator can skip a replan.

use std::sync::Arc;

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::{ClusterState, Residents};
use ebbtide_model::{Pod, Resources};

use super::decisions::NodeDecisions;
use super::facts::{NodeFacts, NodePhase, Ownership};
use super::migration::Migrations;
use super::scale_down::{has_fallen, settled_workloads};
use super::simulation::{PlacementCause, Simulation};
use super::{Memory, Plan, PoolPlan, provisioning};

/// Exists only for a plan that buys and removes nothing, places no pod on an existing node, and whose pools may not
/// evict to save money. Such a plan stays valid while pods come and go on the nodes.
pub struct PlanValidity {
    ownership: Arc<Ownership>,
    /// For each pool, its cooldown if one is active.
    cooldowns: Vec<Option<CoolingPool>>,
}

#[derive(Clone)]
struct CoolingPool {
    /// `then` is the cooldown's reference level of requests, and `now` is what the pool's pods request.
    then: Resources,
    now: Resources,
}

impl PlanValidity {
    pub(super) fn of(
        simulation: &Simulation<'_>,
        migrations: &Migrations<'_>,
        decisions: &NodeDecisions,
        plan: &Plan,
        memory: &Memory,
    ) -> Option<Self> {
        let facts = simulation.facts;
        let timers = |pool: usize| memory.timers.get(&facts.pools[pool].config.name);
        let cooldown =
            |pool: usize| timers(pool)?.cooldown.as_ref().filter(|cooldown| facts.input.now < cooldown.until);
        let is_calm = |pool: usize| {
            let config = facts.pools[pool].config;
            (cooldown(pool).is_some() || config.mode == Mode::GrowOnly || config.scale_down.empty_only)
                && config.setpoint.is_none()
                && migrations.rollout(pool).is_none()
                && does_nothing(&plan.pools[pool])
                && timers(pool).is_some_and(|timers| timers.evicted.is_empty())
                && timers(pool)
                    .is_some_and(|timers| !provisioning::is_judging_purchases(simulation, pool, &timers.attempts))
        };
        let awaits_a_machine = |cause, node_id: Option<_>| {
            matches!(cause, PlacementCause::Pending(_)) && node_id.is_some_and(|it| simulation.node_facts(it).is_none())
        };
        let is_idle = (0..facts.pools.len()).all(is_calm)
            && !decisions.any_due
            && plan.unplaced.is_empty()
            && plan.migrations.is_empty()
            && !simulation.scheduler.counts_pods()
            && simulation.placements().all(|(_, placement)| awaits_a_machine(placement.cause, placement.node_id))
            && facts.nodes.iter().all(is_unaffected_by_its_pods);
        let cooling_pool = |pool| {
            Some(CoolingPool { then: cooldown(pool)?.workloads.clone(), now: settled_workloads(simulation, pool) })
        };
        let ownership = facts.cache.as_ref().filter(|_| is_idle)?.ownership.clone();
        Some(Self { ownership, cooldowns: (0..facts.pools.len()).map(cooling_pool).collect() })
    }

    /// Whether a plan for `now` would do what the one for `planned` did, if no timer has run out.
    pub fn lasts(&self, planned: &ClusterState, now: &ClusterState) -> bool {
        let (bound_pods, budgets) = (planned.bound_pods.clone(), planned.budgets.clone());
        if !same_but_for_untried_pods(planned, &ClusterState { bound_pods, budgets, ..now.clone() }) {
            return false;
        }
        let mut cooldowns = self.cooldowns.clone();
        let nodes = planned.nodes_with_residents().zip(now.nodes_with_residents());
        for (((_, old), (_, new)), owner) in nodes.zip(&self.ownership.owner) {
            let [old, new] = [old, new].map(|pods| pods.map_or(Residents::none(), |pods| pods));
            if std::ptr::eq(old, new) {
                continue;
            }
            if what_matters(old) != what_matters(new) {
                return false;
            }
            if let Some(cooldown) = owner.pool.and_then(|pool| cooldowns[pool].as_mut()) {
                cooldown.now += &new.totals().workloads;
                cooldown.now -= &old.totals().workloads;
            }
        }
        !cooldowns.iter().flatten().any(|cooldown| has_fallen(&cooldown.then, &cooldown.now))
    }
}

/// Whether the states are equal apart from unbound pods that the scheduler has not tried yet. A plan lists such pods as
/// ignored, and does nothing for them.
pub fn same_but_for_untried_pods(planned: &ClusterState, now: &ClusterState) -> bool {
    let is_tried = |pod: &&Pod| pod.is_unschedulable() || pod.nomination().is_some();
    *planned == ClusterState { unbound_pods: planned.unbound_pods.clone(), ..now.clone() }
        && planned.unbound_pods.values().filter(is_tried).eq(now.unbound_pods.values().filter(is_tried))
}

fn is_unaffected_by_its_pods(node_facts: &NodeFacts<'_>) -> bool {
    matches!(node_facts.phase, NodePhase::Ready | NodePhase::Cordoned)
        || node_facts.phase == NodePhase::Starting && node_facts.is_empty()
}

fn does_nothing(pool: &PoolPlan) -> bool {
    pool.add.is_empty()
        && pool.reclaim.is_empty()
        && pool.remove.is_empty()
        && pool.destroy.is_empty()
        && pool.steps.evictions.is_empty()
}

/// The properties of a node's pods that can change such a plan: an empty node may be removed, DaemonSet and mirror pods
/// determine the free capacity of a new node, and anti-affinity may repel a pending pod.
fn what_matters(pods: &Residents) -> (bool, u64, i64, bool) {
    let totals = pods.totals();
    let (all, workloads) = (totals.allocated.pods(), totals.workloads.pods());
    (workloads == 0, totals.daemons_digest, all - workloads, totals.any_anti_affinity)
}
