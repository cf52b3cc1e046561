//! `PodTopologySpread`: a pod may not put its domain more than `maxSkew` ahead of the emptiest.

use ebbtide_model::{PodSpec, SpreadConstraint};

use crate::scheduling::topology_counts::{CounterId, Matcher, Scope, TopologyCounts};
use crate::scheduling::{FitError, NodeId, NodeInfo, SchedulerState};

pub struct Prepared {
    counter: CounterId,
    max_skew: u32,
    min_domains: u32,
    counts_itself: bool,
}

impl Prepared {
    pub fn least(&self, pod_counts: &TopologyCounts) -> u32 {
        pod_counts.least(self.counter, self.min_domains)
    }
}

pub fn prepare(pod: &PodSpec, pod_counts: &mut TopologyCounts, hosts: &[NodeInfo]) -> Vec<Prepared> {
    let prepare = |constraint: &SpreadConstraint| {
        let matcher = Matcher::Spreading { namespace: pod.namespace.clone(), selector: constraint.selector.clone() };
        Prepared {
            counter: pod_counts.counter(hosts, matcher, scope(pod, constraint)),
            max_skew: constraint.max_skew,
            min_domains: constraint.min_domains,
            counts_itself: constraint.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)),
        }
    };
    pod.spread.iter().map(prepare).collect()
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

pub fn check(
    constraints: &[Prepared],
    least: &[u32],
    scheduler: &SchedulerState,
    host: NodeId,
) -> Result<(), FitError> {
    for (constraint, least) in constraints.iter().zip(least) {
        let topology_key = scheduler.pod_counts.topology_key(constraint.counter);
        if !scheduler[host].node.labels.contains(topology_key) {
            return Err(FitError::MissingTopologyKey { topology_key: topology_key.clone() });
        }
        // A node that has the key and yet does not count is refused by another constraint or another rule.
        let Some(count) = scheduler.pod_counts.count_near(constraint.counter, host) else { continue };
        let skew = (count + u32::from(constraint.counts_itself)).saturating_sub(*least);
        if skew > constraint.max_skew {
            return Err(FitError::Skew { topology_key: topology_key.clone(), skew, max_skew: constraint.max_skew });
        }
    }
    Ok(())
}
