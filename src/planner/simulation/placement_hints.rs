//! Carries placements from one plan to the next, because a search may not find the same tight packing twice.

use std::collections::VecDeque;
use std::time::Duration;

use ebbtide_model::{GroupKey, Name, ObjectKey, Pod};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Origin, PlacementCause, Simulation};
use crate::facts::{NodePhase, OfferingId};
use crate::memory::{Place, PlacementHint};
use crate::scheduling::NodeId;

/// The tolerance for comparing a Node's creation time with our clock. That time has whole seconds, and comes from the
/// API server's clock.
pub const JOIN_SLACK: Duration = Duration::from_secs(2);

/// A suggested target for some pods. A pod gets its target only if it still fits there.
#[derive(Clone, Default)]
pub struct PlacementHints<'a> {
    by_pod: FxHashMap<(&'a str, &'a str), HintedTarget>,
    /// The nodes that any hint names, or named before it was overwritten.
    targets: FxHashSet<NodeId>,
    /// The offering of each machine that would have to be bought.
    pub purchases: Vec<OfferingId>,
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

    /// Like [`Self::of`], and also for a pod that a ProvisioningRequest announces.
    pub fn of_cause(&self, cause: PlacementCause<'_>) -> Option<HintedTarget> {
        let key = key_of(cause)?;
        self.by_pod.get(&(key.namespace.as_str(), key.name.as_str())).copied()
    }

    /// Restores the last plan's placements. The machines of an offering are interchangeable, so the hints for machines
    /// on order go to the new nodes in order of arrival.
    pub fn recall(simulation: &Simulation<'a>) -> Self {
        let facts = simulation.facts;
        let earlier = &facts.input.memory.hints.placements;
        let mut hints = Self::default();
        if earlier.is_empty() {
            return hints;
        }
        hints.by_pod.reserve(earlier.iter().map(|hint| hint.pods.len()).sum());
        let mut coming = unhinted_new_nodes(simulation, earlier);
        let groups: FxHashMap<&GroupKey, usize> =
            facts.groups.iter().enumerate().map(|(at, it)| (&it.key, at)).collect();
        for hint in earlier {
            let mut purchase = |group: usize| {
                let original = &facts.offerings[facts.offerings.named(group, hint.offering.as_ref())];
                let twin = original.twins.iter().find(|it| commitment_of(simulation, **it) == hint.commitment.as_ref());
                hints.purchases.push(*twin.unwrap_or(&original.id));
                HintedTarget::Purchase(hints.purchases.len() - 1)
            };
            let target = match &hint.place {
                Place::Node(name) => facts.node_named(name).map(|at| HintedTarget::Node(NodeId::at(at))),
                Place::Ordered(key) => groups.get(key).map(|&group| {
                    // The provider may have filled a spot order with another of its offerings.
                    let is_as_ordered =
                        |it: &NodeId| simulation.offering(*it).is_some_and(|it| it.name == hint.offering);
                    let at = coming[group].iter().position(is_as_ordered).unwrap_or(0);
                    coming[group].remove(at).map_or_else(|| purchase(group), HintedTarget::Node)
                }),
                Place::Intended(key) => groups.get(key).copied().map(purchase),
            };
            if let Some(target) = target {
                hint.pods.iter().for_each(|pod| hints.insert(&pod.namespace, &pod.name, target));
            }
        }
        hints
    }

    /// The placements to remember for the next plan. `is_ordered` says whether a new node is in this plan's `add`.
    pub fn remember(simulation: &Simulation<'_>, is_ordered: impl Fn(NodeId) -> bool) -> Vec<PlacementHint> {
        let hint = |node_id: NodeId| {
            let pods: Vec<_> =
                simulation.placements_on(node_id).filter_map(|placement| key_of(placement.cause)).collect();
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
            let planned = simulation.offering(node_id).filter(|_| simulated.origin != Origin::Existing);
            let commitment = planned.and_then(|it| commitment_of(simulation, it.id)).cloned();
            Some(PlacementHint { place, pods, offering: planned.and_then(|it| it.name.clone()), commitment })
        };
        simulation.scheduler.ids().filter_map(hint).collect()
    }
}

fn key_of(cause: PlacementCause<'_>) -> Option<ObjectKey> {
    match cause {
        // No real pod has this sign in its name.
        PlacementCause::Requested(key, number) => {
            Some(ObjectKey::new(key.namespace.clone(), Name::from(format!("{}#{number}", key.name))))
        }
        _ => cause.pod().map(Pod::key),
    }
}

fn commitment_of<'a>(simulation: &Simulation<'a>, offering: OfferingId) -> Option<&'a Name> {
    simulation.facts.commitment_of(&simulation.facts.offerings[offering]).map(|commitment| &commitment.name)
}

/// For each group, the nodes that had no Node object at the last plan. The ones that have joined since come first.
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
        // A node that joined and cannot take pods still uses up its hint. Otherwise the hint would buy one machine after
        // another, with no search to ask whether that helps.
        if let Some(group) = simulation.simulated(node_id).group.filter(|_| is_new) {
            coming[group].push_back(node_id);
        }
    }
    coming
}
