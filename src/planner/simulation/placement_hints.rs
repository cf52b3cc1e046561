//! Homes that were found earlier. A tight packing is hard to find twice, so it is carried from plan to plan.

use std::collections::VecDeque;
use std::time::Duration;

use ebbtide_model::{GroupKey, Pod};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Origin, Simulation, State};
use crate::facts::NodePhase;
use crate::memory::{Place, PlacementHint};
use crate::scheduling::NodeId;

/// A Node's creation time is in whole seconds, and by another clock.
pub const JOIN_SLACK: Duration = Duration::from_secs(2);

/// A suggested home for each of some pods. A pod gets it only if it still fits there.
#[derive(Clone, Default)]
pub struct PlacementHints<'a> {
    by_pod: FxHashMap<(&'a str, &'a str), HintedTarget>,
    /// The hosts that some pod is, or was, booked on.
    targets: FxHashSet<NodeId>,
    /// The group of each machine that would have to be bought.
    pub purchases: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HintedTarget {
    Node(NodeId),
    /// An index into `purchases`.
    Purchase(usize),
}

impl<'a> PlacementHints<'a> {
    pub fn add(&mut self, pod: &'a Pod, target: HintedTarget) {
        self.insert(&pod.spec.namespace, &pod.name, target);
    }

    fn insert(&mut self, namespace: &'a str, name: &'a str, target: HintedTarget) {
        self.by_pod.insert((namespace, name), target);
        if let HintedTarget::Node(node_id) = target {
            self.targets.insert(node_id);
        }
    }

    pub fn is_target(&self, node_id: NodeId) -> bool {
        self.targets.contains(&node_id)
    }

    pub fn of(&self, pod: &'a Pod) -> Option<HintedTarget> {
        self.by_pod.get(&(pod.spec.namespace.as_str(), pod.name.as_str())).copied()
    }

    /// The last plan's hints. Machines of one group are alike, so those for machines go to whichever came first.
    pub fn recall(simulation: &Simulation<'a>) -> Self {
        let facts = simulation.facts;
        let earlier = &facts.input.memory.hints.bookings;
        let mut hints = Self::default();
        if earlier.is_empty() {
            return hints;
        }
        hints.by_pod.reserve(earlier.iter().map(|hint| hint.pods.len()).sum());
        let mut coming = unhinted_new_nodes(simulation, earlier);
        let group_of = |key: &GroupKey| facts.groups.iter().position(|group| group.key == *key);
        for hint in earlier {
            let mut purchase = |group| {
                hints.purchases.push(group);
                HintedTarget::Purchase(hints.purchases.len() - 1)
            };
            let target = match &hint.place {
                Place::Node(name) => facts.node_named(name).map(|at| HintedTarget::Node(NodeId::at(at))),
                Place::Ordered(key) => group_of(key)
                    .map(|group| coming[group].pop_front().map_or_else(|| purchase(group), HintedTarget::Node)),
                Place::Intended(key) => group_of(key).map(purchase),
            };
            if let Some(target) = target {
                hint.pods.iter().for_each(|pod| hints.insert(&pod.namespace, &pod.name, target));
            }
        }
        hints
    }

    /// What to remember of this draft. `is_ordered` tells the new hosts that stand in `add`.
    pub fn remember(simulation: &Simulation<'_>, is_ordered: impl Fn(NodeId) -> bool) -> Vec<PlacementHint> {
        let hint = |node_id: NodeId| {
            let pods: Vec<_> =
                simulation.placements_on(node_id).filter_map(|placement| placement.cause.pod()).map(Pod::key).collect();
            if pods.is_empty() {
                return None;
            }
            let simulated = simulation.simulated(node_id);
            let group = || simulated.group.map(|group| simulation.facts.groups[group].key.clone());
            let place = match simulated.origin {
                Origin::Existing => Place::Node(simulation.scheduler[node_id].node.name.clone()),
                Origin::New(_) if !is_ordered(node_id) => Place::Intended(group()?),
                _ => Place::Ordered(group()?),
            };
            Some(PlacementHint { place, pods })
        };
        simulation.scheduler.ids().filter_map(hint).collect()
    }
}

/// By group: the hosts that were machines with no Node at the last plan, those that have joined since first.
fn unhinted_new_nodes(simulation: &Simulation<'_>, earlier: &[PlacementHint]) -> Vec<VecDeque<NodeId>> {
    let named = earlier.iter().filter_map(|it| if let Place::Node(name) = &it.place { Some(name) } else { None });
    let named: FxHashSet<_> = named.collect();
    let since = simulation.facts.input.memory.hints.planned.map(|planned| planned - JOIN_SLACK);
    let mut coming = vec![VecDeque::new(); simulation.facts.groups.len()];
    for node_id in simulation.scheduler.ids() {
        let is_new = simulation.node_facts(node_id).is_none_or(|node_facts| {
            (node_facts.phase == NodePhase::Starting || node_facts.is_empty() && node_facts.node.created >= since)
                && !named.contains(&node_facts.node.name)
        });
        if let Some(group) =
            simulation.simulated(node_id).group.filter(|_| is_new && simulation.simulated(node_id).state == State::Open)
        {
            coming[group].push_back(node_id);
        }
    }
    coming
}
