//! Changes to a cluster that cannot change what a plan does. A simulation makes no new plan for them.

use std::sync::Arc;

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::{ClusterState, Residents};
use ebbtide_model::{Pod, Resources};

use super::draft::{Draft, Need};
use super::shrink::{has_fallen, settled_workloads};
use super::survey::{Member, Roster, Standing};
use super::verdict::Verdicts;
use super::{Memory, Plan, PoolPlan, grow};

/// The plan buys and removes nothing, counts on no room of any node, and may evict from none. So it holds while pods
/// come and go on the nodes.
pub struct Lull {
    roster: Arc<Roster>,
    /// By pool.
    rests: Vec<Option<Resting>>,
}

#[derive(Clone)]
struct Resting {
    /// What the rest compares the pool's requests with, and what they are now.
    then: Resources,
    now: Resources,
}

impl Lull {
    pub(super) fn of(draft: &Draft<'_>, verdicts: &Verdicts, plan: &Plan, memory: &Memory) -> Option<Self> {
        let survey = draft.survey;
        let timers = |pool: usize| memory.timers.get(&survey.pools[pool].config.name);
        let rest = |pool: usize| timers(pool)?.rest.as_ref().filter(|rest| survey.input.now < rest.until);
        let is_calm = |pool: usize| {
            let config = survey.pools[pool].config;
            (rest(pool).is_some() || config.mode == Mode::GrowOnly || config.scale_down.empty_only)
                && config.setpoint.is_none()
                && survey.migrations.roll(pool).is_none()
                && does_nothing(&plan.pools[pool])
                && timers(pool).is_some_and(|timers| timers.evicted.is_empty())
                && timers(pool).is_some_and(|timers| !grow::is_judging_purchases(draft, pool, &timers.attempts))
        };
        let awaits_a_machine = |need, host: Option<_>| {
            matches!(need, Need::Pending(_)) && host.is_some_and(|it| draft.member(it).is_none())
        };
        let is_lull = (0..survey.pools.len()).all(is_calm)
            && !verdicts.any_due
            && plan.unplaced.is_empty()
            && plan.migrations.is_empty()
            && !draft.board.counts_pods()
            && draft.promises().all(|(_, promise)| awaits_a_machine(promise.need, promise.host))
            && survey.members.iter().all(stands_whatever_its_pods);
        let resting = |pool| Some(Resting { then: rest(pool)?.workloads.clone(), now: settled_workloads(draft, pool) });
        let roster = survey.cache.roster().filter(|_| is_lull)?.clone();
        Some(Self { roster, rests: (0..survey.pools.len()).map(resting).collect() })
    }

    /// Whether a plan for `now` would do what the one for `planned` did, if no timer has run out.
    pub fn lasts(&self, planned: &ClusterState, now: &ClusterState) -> bool {
        let (bound_pods, budgets) = (planned.bound_pods.clone(), planned.budgets.clone());
        if !same_but_for_untried_pods(planned, &ClusterState { bound_pods, budgets, ..now.clone() }) {
            return false;
        }
        let mut rests = self.rests.clone();
        let nodes = planned.nodes_with_residents().zip(now.nodes_with_residents());
        for (((_, old), (_, new)), ties) in nodes.zip(&self.roster.ties) {
            let [old, new] = [old, new].map(|pods| pods.map_or(Residents::none(), |pods| pods));
            if std::ptr::eq(old, new) {
                continue;
            }
            if what_matters(old) != what_matters(new) {
                return false;
            }
            if let Some(rest) = ties.pool.and_then(|pool| rests[pool].as_mut()) {
                rest.now += &new.totals().workloads;
                rest.now -= &old.totals().workloads;
            }
        }
        !rests.iter().flatten().any(|rest| has_fallen(&rest.then, &rest.now))
    }
}

/// A plan only lists the waiting pods that the scheduler has not come to.
pub fn same_but_for_untried_pods(planned: &ClusterState, now: &ClusterState) -> bool {
    let is_tried = |pod: &&Pod| pod.is_unschedulable() || pod.nomination().is_some();
    *planned == ClusterState { unbound_pods: planned.unbound_pods.clone(), ..now.clone() }
        && planned.unbound_pods.values().filter(is_tried).eq(now.unbound_pods.values().filter(is_tried))
}

fn stands_whatever_its_pods(member: &Member<'_>) -> bool {
    matches!(member.standing, Standing::Ready | Standing::Cordoned)
        || member.standing == Standing::Starting && member.is_empty()
}

fn does_nothing(pool: &PoolPlan) -> bool {
    pool.add.is_empty()
        && pool.reclaim.is_empty()
        && pool.remove.is_empty()
        && pool.destroy.is_empty()
        && pool.steps.evictions.is_empty()
}

/// An empty node may go, its daemons tell what a new one has room for, and a pod may repel one that waits.
fn what_matters(pods: &Residents) -> (bool, u64, i64, bool) {
    let totals = pods.totals();
    let (all, workloads) = (totals.allocated.pods(), totals.workloads.pods());
    (workloads == 0, totals.daemons_digest, all - workloads, totals.any_anti_affinity)
}
