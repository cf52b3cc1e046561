//! `PodTopologySpread`: a pod may not put its domain more than `maxSkew` ahead of the emptiest.

use ebbtide_model::{PodSpec, SharedSpec, SpreadConstraint};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::topology_counts::{CounterId, Matcher, Scope};
use crate::scheduling::{FitError, SchedulerState};

pub struct PodTopologySpread(Vec<Constraint>);

struct Constraint {
    counter: CounterId,
    max_skew: u32,
    min_domains: u32,
    counts_itself: bool,
}

impl Filter for PodTopologySpread {
    const SCOPE: FilterScope = FilterScope::OtherPods;
    type CycleState = Vec<u32>;

    fn pre_filter(pod: &SharedSpec, scheduler: &mut SchedulerState) -> Self {
        let prepare = |constraint: &SpreadConstraint| Constraint {
            counter: counter(pod, constraint, scheduler),
            max_skew: constraint.max_skew,
            min_domains: constraint.min_domains,
            counts_itself: constraint.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)),
        };
        Self(pod.spread.iter().map(prepare).collect())
    }

    fn skips(&self) -> bool {
        self.0.is_empty()
    }

    /// The count in the emptiest domain of each constraint.
    fn begin_cycle(&self, scheduler: &SchedulerState) -> Vec<u32> {
        self.0.iter().map(|it| scheduler.pod_counts.least(it.counter, it.min_domains)).collect()
    }

    fn filter(
        &self,
        least: &Vec<u32>,
        FilterInput { scheduler, node_id, .. }: FilterInput<'_>,
    ) -> Result<(), FitError> {
        for (constraint, least) in self.0.iter().zip(least) {
            let topology_key = scheduler.pod_counts.topology_key(constraint.counter);
            if !scheduler[node_id].node.labels.contains(topology_key) {
                return Err(FitError::MissingTopologyKey { topology_key: topology_key.clone() });
            }
            // A node that has the key and yet does not count is refused by another constraint or another rule.
            let Some(count) = scheduler.pod_counts.count_near(constraint.counter, node_id) else { continue };
            let skew = (count + u32::from(constraint.counts_itself)).saturating_sub(*least);
            if skew > constraint.max_skew {
                return Err(FitError::Skew { topology_key: topology_key.clone(), skew, max_skew: constraint.max_skew });
            }
        }
        Ok(())
    }
}

pub fn counter(pod: &PodSpec, constraint: &SpreadConstraint, scheduler: &mut SchedulerState) -> CounterId {
    let matcher = Matcher::Spreading { namespace: pod.namespace.clone(), selector: constraint.selector.clone() };
    scheduler.pod_counts.counter(&scheduler.nodes, matcher, scope(pod, constraint))
}

/// A node counts only if it has the keys of all the pod's constraints, and passes this one's inclusion policies.
fn scope(pod: &PodSpec, constraint: &SpreadConstraint) -> Scope {
    let mut scope = Scope::whole(&constraint.topology_key);
    scope.other_keys =
        pod.spread.iter().map(|each| each.topology_key.clone()).filter(|key| *key != scope.key).collect();
    if constraint.honours_node_affinity {
        scope.node_selector = pod.node_selector.clone();
        scope.node_affinity = pod.node_affinity.clone();
    }
    scope.tolerations = constraint.honours_taints.then(|| pod.tolerations.clone());
    scope
}
