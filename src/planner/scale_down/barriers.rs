//! What keeps a node whatever the rest of the plan is.

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::Totals;
use ebbtide_model::{Brake, BrakeKind, Node, Time};

use super::Pdbs;
use super::blockers::Blockers;
use crate::decisions::Kept;
use crate::facts::{ClusterFacts, Extent, NodeFacts, NodePhase, Partition};
use crate::{KeepReason, RemoveReason};

/// While no node of their zone, group or host is Ready, silent nodes are kept for this many times
/// `scale_down.partition_timeout`: a day by default, which is longer than most outages of a zone.
const CUT_OFF_WAITS: u32 = 12;

pub struct Barriers<'a> {
    facts: &'a ClusterFacts<'a>,
    pool: usize,
    blockers: Blockers<'a>,
}

impl<'a> Barriers<'a> {
    pub fn new(facts: &'a ClusterFacts<'a>, pool: usize) -> Self {
        Self { facts, pool, blockers: Blockers::new(facts.input.config, facts.pools[pool].config, facts.input.now) }
    }

    /// Why the node is not ours to remove.
    pub fn ownership(&self, node_facts: &NodeFacts<'_>) -> Option<Kept> {
        let (reason, detail) = if !node_facts.is_burst {
            (KeepReason::Permanent, why_permanent(node_facts.node))
        } else if node_facts.group.is_none() {
            (KeepReason::NotOurs, "no group of the pool has its machine")
        } else if !node_facts.in_selector && node_facts.phase != NodePhase::Starting {
            (KeepReason::OutsideSelector, "its labels do not put it in this pool")
        } else if self.facts.pools[self.pool].config.mode == Mode::GrowOnly {
            (KeepReason::GrowOnly, "the pool only grows")
        } else {
            return None;
        };
        Some(Kept::new(reason, detail))
    }

    /// An interrupted machine goes whatever we do, so only a brake on acting at all keeps its pods from moving.
    pub fn brake(&self, node_facts: &NodeFacts<'_>, reason: RemoveReason) -> Option<Kept> {
        let applies = |brake: &&Brake| {
            reason != RemoveReason::Interrupted
                || matches!(brake.kind, BrakeKind::Paused | BrakeKind::StaleView | BrakeKind::StateUnavailable)
        };
        let brake = self
            .facts
            .removal_brakes(&self.facts.groups[node_facts.group?], Some(&node_facts.node.name))
            .find(applies)?;
        Some(Kept::new(KeepReason::Brake, format!("{}: {}", brake.kind, brake.detail)))
    }

    /// What on the node forbids removing it for this reason. A pod that is finishing is told only if nothing else is
    /// in the way, since the node can then be emptied by waiting.
    pub fn contents(&self, node_facts: &'a NodeFacts<'a>, reason: RemoveReason, pdbs: &mut Pdbs<'a>) -> Option<Kept> {
        let mut wake = |time: Time| self.facts.wake_at(time);
        let pods_if = |may_object: bool| if may_object { node_facts.pods } else { &[] };
        let Totals { any_annotations, any_delicate, .. } = *node_facts.totals;
        let may_be_pinned = any_annotations || !node_facts.is_steady;
        let mut explicit =
            || may_be_pinned.then(|| self.blockers.explicit(node_facts.node, pods_if(any_annotations), &mut wake))?;
        let delicate = pods_if(any_annotations || any_delicate);
        let volume = || {
            let volume = self.facts.local_volumes.on_node(node_facts)?;
            Some(Kept::new(KeepReason::LocalVolume, format!("it has the only copy of the bound volume {volume}")))
        };
        match reason {
            // The machine goes whatever we do, or someone has already weighed what is on it.
            RemoveReason::Interrupted | RemoveReason::Requested => None,
            RemoveReason::Dead => explicit().or_else(volume),
            _ => (explicit().or_else(volume))
                .or_else(|| self.blockers.implicit(delicate))
                .or_else(|| pdbs.overlap(node_facts.pods))
                .or_else(|| self.blockers.finishing(delicate)),
        }
    }

    /// Why a dead node may only be cut off. `is_in_the_way` says that pods wait at a limit which the node counts
    /// towards: in the end they matter more than the chance that it comes back.
    pub fn partition(&self, node_facts: &NodeFacts<'_>, is_in_the_way: bool) -> Option<Kept> {
        let Partition { since, place, extent, healing } = self.facts.partitions.of(node_facts)?;
        let options = &self.facts.pools[self.pool].config.scale_down;
        let longest = *since + options.surely_dead_after().saturating_mul(CUT_OFF_WAITS);
        let end = match extent {
            Extent::Alone => *since,
            Extent::WholePlace if !is_in_the_way => longest,
            Extent::Several | Extent::WholePlace => *since + options.surely_dead_after(),
        };
        let end = healing.map_or(end, |healing| end.max((healing + options.dead_after).min(longest)));
        let detail = || format!("it may only be cut off, like other nodes of {place}, and is kept until {end}");
        (!self.facts.has_passed(end)).then(|| Kept::new(KeepReason::Partition, detail()))
    }

    /// Why a node that has to go regardless of its use does.
    pub fn due(&self, node_facts: &NodeFacts<'_>) -> Option<RemoveReason> {
        let group = self.facts.groups[node_facts.group?].config;
        if node_facts.is_steady && group.ttl.is_none() {
            return None;
        }
        let by_group = || Some(node_facts.node.created? + group.ttl?);
        let end = node_facts.node.ttl().map_or_else(by_group, Result::ok);
        match node_facts.phase {
            NodePhase::LeavingElsewhere => None,
            NodePhase::Dead => Some(RemoveReason::Dead),
            _ if node_facts.is_interrupted() => Some(RemoveReason::Interrupted),
            NodePhase::Ready | NodePhase::Cordoned if end.is_some_and(|end| self.facts.has_passed(end)) => {
                Some(RemoveReason::TtlExpired)
            }
            NodePhase::Ready if node_facts.machine.is_some_and(|machine| machine.at_risk) => Some(RemoveReason::AtRisk),
            _ => None,
        }
    }

    /// Why a drain that a migration or `max_uptime` began must not go on.
    pub fn not_due(&self, node_facts: &NodeFacts<'_>, reason: RemoveReason) -> Option<Kept> {
        (reason.is_rolling() && !self.facts.migrations.is_due(self.facts, node_facts))
            .then(|| Kept::new(KeepReason::Migration, "nothing asks for it to be replaced any more"))
    }

    /// Why a node's condition keeps it from going for lack of use.
    pub fn phase(&self, node_facts: &NodeFacts<'_>) -> Option<Kept> {
        let (reason, detail) = match node_facts.phase {
            NodePhase::Starting => (KeepReason::Starting, "it is not yet a usable node"),
            NodePhase::Cordoned => (KeepReason::Cordoned, "someone else cordoned it"),
            NodePhase::Unready => (KeepReason::Unready, "it is unready, and may yet recover"),
            NodePhase::LeavingElsewhere => (KeepReason::LeavingElsewhere, "someone else is removing it"),
            _ => return None,
        };
        Some(Kept::new(reason, detail))
    }

    /// The pool's options that keep a node which could go for lack of use.
    pub fn calm(&self, node_facts: &NodeFacts<'_>) -> Option<Kept> {
        if let Some(name) = self.facts.migrations.holding(self.pool) {
            return Some(Kept::new(KeepReason::Migration, format!("scale-down waits for the end of {name}")));
        }
        let options = &self.facts.pools[self.pool].config.scale_down;
        let grown_up = (!options.min_age.is_zero()).then(|| Some(node_facts.node.created? + options.min_age)).flatten();
        if let Some(time) = grown_up.filter(|time| !self.facts.has_passed(*time)) {
            return Some(Kept::new(KeepReason::TooYoung, format!("it reaches scale_down.min_age at {time}")));
        }
        if node_facts.is_empty() {
            return None;
        }
        if options.empty_only {
            return Some(Kept::new(KeepReason::InUse, "it has pods, and only empty nodes go"));
        }
        if let Some(most) = options.max_pods.filter(|most| node_facts.totals.workloads.pods() > i64::from(*most)) {
            return Some(Kept::new(KeepReason::InUse, format!("it has more pods than scale_down.max_pods, {most}")));
        }
        let threshold = options.usage_threshold?;
        let (resource, share) = node_facts.totals.workloads.largest_share_of(&node_facts.node.allocatable)?;
        (share > threshold).then(|| {
            let (share, threshold) = (share * 100.0, threshold * 100.0);
            Kept::new(KeepReason::InUse, format!("{share:.0}% of its {resource} is used, above {threshold:.0}%"))
        })
    }
}

fn why_permanent(node: &Node) -> &'static str {
    if node.is_control_plane() {
        "it is a control-plane node"
    } else if node.is_always_permanent() {
        "it is labelled worker-type=permanent"
    } else {
        "it belongs to no group"
    }
}
