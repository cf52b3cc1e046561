//! Predicts which of several fitting nodes the default scheduler will choose.
//!
//! The forecast is used to steer evictions, and to keep a node whose pod would land on an untried CPU architecture. It
//! models the default weights of resources, balance, soft spread, preferred anti-affinity and soft taints. It leaves
//! out preferred affinity to nodes and pods, and image locality.

use ebbtide_model::{Name, PodSpec, Preference, SharedSpec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{NodeId, NodeInfo, SchedulerState};

/// What the scheduler's scoring takes a container with no request to use.
const ASSUMED_CPU: i64 = 100;
const ASSUMED_MEMORY: i64 = 200 << 20;
/// The skews of the scheduler's built-in soft spreading.
const HOSTNAME_SKEW: f64 = 3.0;
const ZONE_SKEW: f64 = 5.0;

impl SchedulerState {
    /// The scheduler's score for each of the `fitting` nodes. The highest wins.
    pub fn scores(&mut self, spec: &SharedSpec, fitting: &[NodeId]) -> Vec<i64> {
        let (stated_spread, apart) = self.preferences(spec, fitting);
        let nodes: Vec<&NodeInfo> = fitting.iter().map(|id| &self[*id]).collect();
        let soft_taints: Vec<i64> = nodes.iter().map(|node_info| untolerated_soft_taints(spec, node_info)).collect();
        let most_taints = soft_taints.iter().copied().max().unwrap_or(0).max(1);
        let spread = stated_spread.unwrap_or_else(|| spreading(spec, &nodes));
        let score = |at: usize| {
            let taints = 100 - 100 * soft_taints[at] / most_taints;
            least_allocated(spec, nodes[at]) + balance(spec, nodes[at]) + 2 * spread[at] + 2 * apart[at] + 3 * taints
        };
        (0..nodes.len()).map(score).collect()
    }

    /// The scores for the pod's `ScheduleAnyway` constraints, if it has any, and for its preferred anti-affinity.
    fn preferences(&mut self, spec: &SharedSpec, fitting: &[NodeId]) -> (Option<Vec<i64>>, Vec<i64>) {
        let (mut penalties, mut repulsion) = (None, vec![0; fitting.len()]);
        for term in &spec.prefers_apart {
            let counter = self.counter_of(term);
            let near = fitting.iter().map(|node_id| self.pod_counts.count_near(counter, *node_id).unwrap_or(0));
            if let Some(Preference::Spread { max_skew }) = term.preference {
                let domains: FxHashSet<_> =
                    fitting.iter().map(|id| self[*id].node.labels.get(&term.topology_key)).collect();
                for (sum, near) in penalties.get_or_insert_with(|| vec![0.0; fitting.len()]).iter_mut().zip(near) {
                    *sum += penalty(near.into(), domains.len(), max_skew.into());
                }
            } else if let Some(Preference::AntiAffinity { weight }) = term.preference {
                repulsion.iter_mut().zip(near).for_each(|(sum, near)| *sum += i64::from(weight) * i64::from(near));
            }
        }
        let (least, most) = (repulsion.iter().min().unwrap_or(&0), repulsion.iter().max().unwrap_or(&0));
        let apart = repulsion.iter().map(|own| 100 * (most - own) / (most - least).max(1)).collect();
        (penalties.map(|penalties| spread_scores(&penalties)), apart)
    }
}

fn untolerated_soft_taints(spec: &PodSpec, node_info: &NodeInfo) -> i64 {
    node_info.node.taints.iter().filter(|taint| !taint.is_hard() && !taint.is_tolerated_by(&spec.tolerations)).count()
        as i64
}

fn least_allocated(spec: &PodSpec, node_info: &NodeInfo) -> i64 {
    let (mut cpu, mut memory) = (i64::from(spec.unrequested.cpu), i64::from(spec.unrequested.memory));
    if node_info.any_unrequested {
        for (pod, _) in node_info.pods() {
            cpu += i64::from(pod.unrequested.cpu);
            memory += i64::from(pod.unrequested.memory);
        }
    }
    let left = |free: i64, needs: i64, assumed: i64, total: i64| {
        (free.saturating_sub(needs).saturating_sub(assumed).max(0) as f64 * 100.0 / total.max(1) as f64) as i64
    };
    let (free, total) = (node_info.free(), &node_info.node.allocatable);
    (left(free.cpu(), spec.requests.cpu(), cpu * ASSUMED_CPU, total.cpu())
        + left(free.memory(), spec.requests.memory(), memory * ASSUMED_MEMORY, total.memory()))
        / 2
}

fn balance(spec: &PodSpec, node_info: &NodeInfo) -> i64 {
    if spec.requests.cpu() == 0 && spec.requests.memory() == 0 {
        return 0;
    }
    let left = |free: i64, needs: i64, total: i64| free.saturating_sub(needs).max(0) as f64 / total.max(1) as f64;
    let (free, total) = (node_info.free(), &node_info.node.allocatable);
    let cpu = left(free.cpu(), spec.requests.cpu(), total.cpu());
    let memory = left(free.memory(), spec.requests.memory(), total.memory());
    ((1.0 - (cpu - memory).abs() / 2.0) * 100.0) as i64
}

/// A pod of a replicated workload with no spread constraints of its own prefers nodes and zones with few of its
/// siblings.
fn spreading(spec: &SharedSpec, nodes: &[&NodeInfo]) -> Vec<i64> {
    let kind = spec.owner.as_ref().map_or("", |owner| &owner.kind);
    if !spec.spread.is_empty() || !matches!(kind, "ReplicaSet" | "ReplicationController" | "StatefulSet") {
        return vec![0; nodes.len()];
    }
    // The pods of a StatefulSet each have labels of their own, and a pod that is being moved may have another spec.
    let by_owner = kind == "StatefulSet" || !spec.untried_architectures.is_empty();
    let is_sibling = |pod: &SharedSpec| pod.id() == spec.id() || by_owner && pod.owner == spec.owner;
    let count = |node_info: &&NodeInfo| {
        node_info.pods().filter(|(pod, terminating)| !terminating && is_sibling(pod)).count() as f64
    };
    let on_node: Vec<f64> = nodes.iter().map(count).collect();
    let mut in_zone: FxHashMap<Option<&Name>, f64> = FxHashMap::default();
    for (node_info, siblings) in nodes.iter().zip(&on_node) {
        *in_zone.entry(node_info.node.zone()).or_default() += siblings;
    }
    let penalties: Vec<f64> = (nodes.iter().zip(&on_node))
        .map(|(node_info, siblings)| {
            let zone =
                node_info.node.zone().map_or(0.0, |zone| penalty(in_zone[&Some(zone)], in_zone.len(), ZONE_SKEW));
            penalty(*siblings, nodes.len(), HOSTNAME_SKEW) + zone
        })
        .collect();
    spread_scores(&penalties)
}

fn penalty(siblings: f64, domains: usize, max_skew: f64) -> f64 {
    siblings * (domains as f64 + 2.0).ln() + max_skew - 1.0
}

fn spread_scores(penalties: &[f64]) -> Vec<i64> {
    let penalties: Vec<i64> = penalties.iter().map(|penalty| penalty.round() as i64).collect();
    let least = penalties.iter().copied().min().unwrap_or(0);
    let most = penalties.iter().copied().max().unwrap_or(0).max(1);
    penalties.iter().map(|penalty| 100 * (most + least - penalty) / most).collect()
}
