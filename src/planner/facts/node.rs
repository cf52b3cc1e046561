//! The facts about one node, and its phase.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::ScaleDown;
use ebbtide_model::snapshot::{Residents, Totals};
use ebbtide_model::{Machine, MachineState, Node, Phase, Pod, Time, keys};

use super::ownership::NodeOwner;
use super::template::is_startup_taint;
use super::{ClusterFacts, OfferingId, hardware};
use crate::{NodeCounts, RemoveReason};

pub struct NodeFacts<'a> {
    pub node: &'a Arc<Node>,
    pub pods: &'a [Pod],
    pub residents: Option<&'a Arc<Residents>>,
    pub totals: &'a Totals,
    pub pool: Option<usize>,
    /// A node with no group is not ours to remove.
    pub group: Option<usize>,
    pub offering: Option<OfferingId>,
    pub machine: Option<&'a Machine>,
    /// False if the node belongs to its pool only through its machine, and its labels do not select that pool.
    pub in_selector: bool,
    pub is_burst: bool,
    pub phase: NodePhase,
    pub score: f64,
    /// The pod that determines `score`.
    pub largest: Option<&'a Pod>,
    /// Equal for the nodes of one zone.
    pub zone: usize,
    /// The node is Ready, older than `startup_timeout`, and has no taint, annotation, cordon or trouble with its
    /// machine. Most nodes are steady, which lets later checks skip them.
    pub is_steady: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodePhase {
    Ready,
    Starting,
    Cordoned,
    Unready,
    Dead,
    /// The node has our drain taint.
    Draining(RemoveReason),
    /// The node has our drain taint, and its machine or its Node is being deleted.
    Terminating(RemoveReason),
    LeavingElsewhere,
}

impl<'a> NodeFacts<'a> {
    #[inline]
    pub(super) fn new(
        node: &'a Arc<Node>,
        residents: Option<&'a Arc<Residents>>,
        owner: &NodeOwner,
        machine: Option<&'a Machine>,
        facts: &ClusterFacts<'_>,
    ) -> Self {
        let pods = residents.map_or(Residents::none(), |residents| residents);
        let largest = pods.largest(|spec| facts.input.config.pods.score(spec));
        let mut node_facts = Self {
            node,
            pods,
            residents,
            totals: pods.totals(),
            pool: owner.pool,
            group: owner.group,
            offering: None,
            machine,
            in_selector: !owner.is_outside_selector,
            is_burst: owner.is_burst,
            phase: NodePhase::Ready,
            score: largest.map_or(0.0, |(score, _)| score),
            largest: largest.map(|(_, pod)| pod),
            zone: owner.zone,
            is_steady: false,
        };
        node_facts.is_steady = node.ready
            && !(node.cordoned || node.deleting)
            && node.taints.is_empty()
            && node.annotations.is_empty()
            && machine.is_none_or(|it| it.state == MachineState::Running && !it.interrupted && !it.at_risk)
            && node_facts.youth_ends(facts).is_none_or(|end| end <= facts.input.now);
        node_facts
    }

    pub fn is_empty(&self) -> bool {
        self.largest.is_none()
    }

    /// An integer that sorts like the score. That works because a score is never negative.
    pub fn score_bits(&self) -> u64 {
        self.score.to_bits()
    }

    /// The earlier of the machine's launch and the Node's creation.
    pub fn born(&self) -> Option<Time> {
        self.machine.and_then(|machine| machine.created).into_iter().chain(self.node.created).min()
    }

    pub fn is_ours(&self) -> bool {
        self.is_burst && self.group.is_some() && (self.in_selector || self.phase == NodePhase::Starting)
    }

    /// Whether the node was both launched and registered after `time`. API timestamps have whole seconds.
    pub fn is_newer_than(&self, time: Time) -> bool {
        self.node.created > Some(time) && self.born().is_some_and(|born| born >= time.whole_second())
    }

    pub fn is_interrupted(&self) -> bool {
        !self.is_steady && self.machine.is_some_and(|machine| machine.interrupted)
    }

    pub fn is_machine_deleting(&self) -> bool {
        self.machine.is_some_and(|machine| machine.state == MachineState::Deleting)
    }

    /// Whether the node has the `finishing` taint, which keeps new pods off it until its Jobs have finished.
    pub fn is_closed_to_finish(&self) -> bool {
        !self.is_steady && self.node.taint(keys::FINISHING).is_some()
    }

    pub fn is_drained_elsewhere(&self, facts: &ClusterFacts<'_>) -> bool {
        self.node.has_foreign_drain_taint(&facts.input.config.drain_taint)
    }

    /// Whether the node is younger than its pool's `startup_timeout`.
    pub fn is_young(&self, facts: &ClusterFacts<'_>) -> bool {
        self.is_young_and(facts, || true)
    }

    /// Whether the node is young and `condition` is true. Only then is a pass requested for when the node stops being
    /// young.
    pub fn is_young_and(&self, facts: &ClusterFacts<'_>, condition: impl FnOnce() -> bool) -> bool {
        self.youth_ends(facts).is_some_and(|end| facts.input.now < end && condition() && !facts.has_passed(end))
    }

    /// Counts from the later of the Node's and the machine's creation, because the daemon dates a booting machine by
    /// its own clock, which may be ahead of the API server's.
    pub(super) fn youth_ends(&self, facts: &ClusterFacts<'_>) -> Option<Time> {
        let began = self.node.created?.max(self.machine.and_then(|machine| machine.created).unwrap_or_default());
        Some(began + facts.pools[self.pool?].config.startup_timeout)
    }

    /// Whether the node is Ready and has no startup taint, other than our own `starting` taint.
    pub fn has_booted(&self, facts: &ClusterFacts<'_>) -> bool {
        let group = self.group.map(|group| facts.groups[group].config);
        self.node.ready && !self.node.taints.iter().any(|taint| is_startup_taint(taint, group))
    }

    fn is_unfinished(&self, facts: &ClusterFacts<'_>) -> bool {
        let lacks_resource_or_label = facts.offerings.of_node(self).is_some_and(|offering| {
            let mut expected = offering.template().into_iter().flat_map(|template| template.allocatable.iter());
            let is_served_by_devices = |name| {
                facts.lookups.is_served_by_a_class(name) && !facts.lookups.devices.on(&self.node.name).is_empty()
            };
            expected.any(|(name, _)| self.node.allocatable.get(name) == 0 && !is_served_by_devices(name))
                || offering.template().is_some_and(|template| hardware::is_awaited(self, template, &facts.lookups))
                || !self.in_selector && self.lacks_only_labels(facts)
        });
        !self.has_booted(facts) || lacks_resource_or_label || self.node.taint(keys::STARTING).is_some()
    }

    /// Whether the labels that ebbtide adds to a new node would make this node match its pool's selector.
    fn lacks_only_labels(&self, facts: &ClusterFacts<'_>) -> bool {
        self.pool.is_some_and(|pool| {
            let selector = &facts.pools[pool].selector;
            let mut labels = selector.equalities();
            labels.overlay(&self.node.labels);
            labels != self.node.labels && selector.matches(&labels)
        })
    }

    fn has_worked(&self) -> bool {
        self.pods.iter().any(|pod| pod.must_leave() && pod.phase == Phase::Running)
    }

    /// Since when the node has been unready. `None` if it is Ready or never was, as with a bad image.
    pub fn silent_since(&self) -> Option<Time> {
        let since = self.node.ready_changed.or(self.node.created).filter(|_| !self.node.ready)?;
        (!self.node.was_never_ready() || self.has_worked()).then_some(since)
    }

    /// Whether the provider reports that the node's machine has failed, is being removed, or is gone.
    pub fn has_lost_its_machine(&self) -> bool {
        match self.machine {
            Some(it) => it.interrupted || matches!(it.state, MachineState::Failed { .. } | MachineState::Deleting),
            None => self.is_burst && self.group.is_none(),
        }
    }

    fn is_unready_for(&self, facts: &ClusterFacts<'_>, wait: impl FnOnce(&ScaleDown) -> Duration) -> bool {
        let wait = self.pool.map(|pool| wait(&facts.pools[pool].config.scale_down));
        let since = self.node.ready_changed.or(self.node.created);
        !self.node.ready && since.zip(wait).is_some_and(|(since, wait)| facts.has_passed(since + wait))
    }

    fn is_dead(&self, facts: &ClusterFacts<'_>) -> bool {
        self.is_unready_for(facts, |options| options.dead_after)
    }

    /// Whether the node is dead and no group has its machine. ebbtide neither pays for such a Node nor may delete it,
    /// so counting it would keep the pool at its limit for ever.
    pub fn is_written_off(&self, facts: &ClusterFacts<'_>) -> bool {
        let is_listed = |group: usize| facts.groups[group].view.is_none_or(|view| view.latest().is_some());
        self.phase == NodePhase::Dead
            && self.group.is_none()
            && self.pool.is_some_and(|pool| facts.pools[pool].groups.clone().all(is_listed))
    }
}

impl NodePhase {
    pub fn is_draining_for_lack_of_use(self) -> bool {
        matches!(self, Self::Draining(reason) if reason.is_for_lack_of_use())
    }

    pub fn has_our_taint(self) -> bool {
        matches!(self, Self::Draining(_) | Self::Terminating(_))
    }

    pub(super) fn of(node_facts: &NodeFacts<'_>, facts: &ClusterFacts<'_>) -> Self {
        if node_facts.is_steady {
            return Self::Ready;
        }
        let node = node_facts.node;
        // A finalizer whose controller is gone can keep a deleted Node in the API for ever.
        let is_stuck = node.deleting && node_facts.is_unready_for(facts, ScaleDown::surely_dead_after);
        let deleting = node_facts.is_machine_deleting() || node.deleting && !is_stuck;
        if node.taint(&facts.input.config.drain_taint).is_some() {
            let stated = node.annotations.get(keys::DRAIN_REASON);
            // An unknown reason is read as `Underused`, to which every protection applies.
            let reason = stated.and_then(|text| text.parse().ok()).unwrap_or(RemoveReason::Underused);
            return match reason {
                _ if deleting => Self::Terminating(reason),
                _ if node_facts.is_dead(facts) => Self::Draining(RemoveReason::Dead),
                _ if node_facts.is_interrupted() => Self::Draining(RemoveReason::Interrupted),
                // The dead node has recovered, so its drain may be cancelled if the node is needed.
                RemoveReason::Dead => Self::Draining(RemoveReason::Underused),
                _ => Self::Draining(reason),
            };
        }
        let is_starting = || node_facts.is_young_and(facts, || node_facts.is_unfinished(facts));
        let is_drained_elsewhere = node_facts.is_drained_elsewhere(facts);
        if deleting {
            Self::LeavingElsewhere
        } else if is_drained_elsewhere || node.cordoned {
            // Whoever took the node out of service may be rebooting or repairing it, so it has longer to come back.
            match node_facts.is_unready_for(facts, ScaleDown::surely_dead_after) {
                true => Self::Dead,
                false if is_drained_elsewhere => Self::LeavingElsewhere,
                false => Self::Cordoned,
            }
        } else if is_starting() && (node.ready || !node_facts.has_worked()) {
            Self::Starting
        } else if node_facts.is_dead(facts) {
            Self::Dead
        } else if node.ready {
            Self::Ready
        } else {
            Self::Unready
        }
    }

    pub(super) fn counter(self, counts: &mut NodeCounts) -> &mut u32 {
        match self {
            Self::Ready | Self::Cordoned => &mut counts.ready,
            Self::Starting => &mut counts.starting,
            Self::Unready | Self::Dead => &mut counts.unready,
            Self::Draining(_) | Self::Terminating(_) | Self::LeavingElsewhere => &mut counts.leaving,
        }
    }
}
