//! The disruption controller, and what the Eviction API makes of its status.

use ebbtide_model::cluster::{ClusterError, Evicted};
use ebbtide_model::config::CountOrPercent;
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Budget, Phase, Pod, SpecId};
use rustc_hash::FxHashMap;

use super::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetRule {
    MinAvailable(CountOrPercent),
    MaxUnavailable(CountOrPercent),
}

struct Tracked {
    published: Budget,
    rule: BudgetRule,
    expected: u32,
    healthy: u32,
}

impl Tracked {
    fn required(&self) -> u32 {
        match self.rule {
            BudgetRule::MinAvailable(least) => least.of(self.expected),
            BudgetRule::MaxUnavailable(most) => self.expected.saturating_sub(most.of(self.expected)),
        }
    }

    fn allowed(&self) -> u32 {
        self.healthy.saturating_sub(self.required())
    }

    /// Says whether the status has changed.
    fn update_status(&mut self) -> bool {
        let status = (self.allowed(), self.healthy, self.required());
        let Budget { disruptions_allowed, current_healthy, desired_healthy, .. } = &mut self.published;
        let has_changed = status != (*disruptions_allowed, *current_healthy, *desired_healthy);
        (*disruptions_allowed, *current_healthy, *desired_healthy) = status;
        has_changed
    }

    fn count(&mut self, pod: &Pod, sign: i32) {
        if !pod.terminating {
            self.expected = self.expected.saturating_add_signed(if pod.surging { 0 } else { sign });
            self.healthy = self.healthy.saturating_add_signed(if pod.ready { sign } else { 0 });
        }
    }

    /// An unready pod takes no disruption if the budget asks for some healthy pods, and has them.
    fn forbids(&self, pod: &Pod) -> bool {
        let is_met = (1..=self.healthy).contains(&self.required());
        let spare_unready = self.published.always_allows_unready || is_met;
        (pod.ready || !spare_unready) && (self.published.stale || self.allowed() == 0)
    }
}

#[derive(Default)]
pub struct Budgets {
    all: Vec<Tracked>,
    /// The places of the budgets that cover each spec, as far as they are known.
    covering: FxHashMap<SpecId, Vec<usize>>,
}

impl Budgets {
    pub fn count(&mut self, pod: &Pod, sign: i32) {
        if self.all.is_empty() {
            return;
        }
        let covering = || (0..self.all.len()).filter(|at| self.all[*at].published.covers(&pod.spec)).collect();
        for at in self.covering.entry(pod.spec.id()).or_insert_with(covering) {
            self.all[*at].count(pod, sign);
        }
    }

    /// The Eviction API looks up no budget for a pod that is Pending, has finished or is being deleted.
    fn guarding<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Tracked> {
        let is_guarded = pod.phase == Phase::Running && !pod.terminating;
        self.all.iter().filter(move |budget| is_guarded && budget.published.covers(&pod.spec))
    }

    pub fn forbids<'a>(&'a self, pod: &'a Pod) -> Option<&'a Budget> {
        self.guarding(pod).find(|budget| budget.forbids(pod)).map(|budget| &budget.published)
    }

    pub fn judge(&self, pod: &Pod) -> Result<Evicted, ClusterError> {
        if self.guarding(pod).count() > 1 {
            return Err(ClusterError::Unavailable(format!("{} has more than one disruption budget", pod.key())));
        }
        let refusal = |budget: &Budget| Evicted::Refused(format!("the disruption budget {} forbids it", budget.key));
        Ok(self.forbids(pod).map_or(Evicted::Accepted, refusal))
    }
}

impl State {
    /// Adds or replaces a budget. Its status is worked out from the rule.
    pub fn add_budget(&mut self, budget: Budget, rule: BudgetRule) {
        let forbids_all = match rule {
            BudgetRule::MinAvailable(least) => least.of(u32::MAX / 100) == u32::MAX / 100,
            BudgetRule::MaxUnavailable(most) => most.of(1) == 0,
        };
        let mut tracked = Tracked { published: Budget { forbids_all, ..budget }, rule, expected: 0, healthy: 0 };
        for entry in self.pods.values() {
            if tracked.published.covers(&entry.pod.spec) {
                tracked.count(&entry.pod, 1);
            }
        }
        self.budgets.covering.clear();
        tracked.update_status();
        self.publish(Object::Budget(tracked.published.clone()));
        self.budgets.all.retain(|other| other.published.key != tracked.published.key);
        self.budgets.all.push(tracked);
    }

    pub(super) fn publish_budgets(&mut self) {
        for at in 0..self.budgets.all.len() {
            let budget = &mut self.budgets.all[at];
            if budget.update_status() {
                let published = budget.published.clone();
                self.publish(Object::Budget(published));
            }
        }
    }
}
