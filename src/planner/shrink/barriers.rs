//! What keeps a node whatever the rest of the plan is.

use ebbtide_model::config::Mode;
use ebbtide_model::snapshot::Totals;
use ebbtide_model::{Brake, BrakeKind, Node, Time};

use super::Budgets;
use super::blockers::Blockers;
use crate::survey::{Extent, Member, Partition, Standing, Survey};
use crate::verdict::Hold;
use crate::{KeepReason, RemoveReason};

/// While no node of their zone, group or host is Ready, silent nodes are kept for this many times
/// `scale_down.partition_timeout`: a day by default, which is longer than most outages of a zone.
const CUT_OFF_WAITS: u32 = 12;

pub struct Barriers<'a> {
    survey: &'a Survey<'a>,
    pool: usize,
    blockers: Blockers<'a>,
}

impl<'a> Barriers<'a> {
    pub fn new(survey: &'a Survey<'a>, pool: usize) -> Self {
        Self { survey, pool, blockers: Blockers::new(survey.input.config, survey.pools[pool].config, survey.input.now) }
    }

    /// Why the node is not ours to remove.
    pub fn ownership(&self, member: &Member<'_>) -> Option<Hold> {
        let (reason, detail) = if !member.is_burst {
            (KeepReason::Permanent, why_permanent(member.node))
        } else if member.group.is_none() {
            (KeepReason::NotOurs, "no group of the pool has its machine")
        } else if !member.in_selector && member.standing != Standing::Starting {
            (KeepReason::OutsideSelector, "its labels do not put it in this pool")
        } else if self.survey.pools[self.pool].config.mode == Mode::GrowOnly {
            (KeepReason::GrowOnly, "the pool only grows")
        } else {
            return None;
        };
        Some(Hold::new(reason, detail))
    }

    /// An interrupted machine goes whatever we do, so only a brake on acting at all keeps its pods from moving.
    pub fn brake(&self, member: &Member<'_>, reason: RemoveReason) -> Option<Hold> {
        let applies = |brake: &&Brake| {
            reason != RemoveReason::Interrupted
                || matches!(brake.kind, BrakeKind::Paused | BrakeKind::StaleView | BrakeKind::StateUnavailable)
        };
        let brake =
            self.survey.removal_brakes(&self.survey.groups[member.group?], Some(&member.node.name)).find(applies)?;
        Some(Hold::new(KeepReason::Brake, format!("{}: {}", brake.kind, brake.detail)))
    }

    /// What on the node forbids removing it for this reason. A pod that is finishing is told only if nothing else is
    /// in the way, since the node can then be emptied by waiting.
    pub fn contents(&self, member: &'a Member<'a>, reason: RemoveReason, budgets: &mut Budgets<'a>) -> Option<Hold> {
        let mut wake = |time: Time| self.survey.wake_at(time);
        let pods_if = |may_object: bool| if may_object { member.pods } else { &[] };
        let Totals { any_annotations, any_delicate, .. } = *member.totals;
        let may_be_pinned = any_annotations || !member.is_plain;
        let mut explicit =
            || may_be_pinned.then(|| self.blockers.explicit(member.node, pods_if(any_annotations), &mut wake))?;
        let delicate = pods_if(any_annotations || any_delicate);
        let volume = || {
            let volume = self.survey.local_volumes.on_node(member)?;
            Some(Hold::new(KeepReason::LocalVolume, format!("it has the only copy of the bound volume {volume}")))
        };
        match reason {
            // The machine goes whatever we do, or someone has already weighed what is on it.
            RemoveReason::Interrupted | RemoveReason::Requested => None,
            RemoveReason::Dead => explicit().or_else(volume),
            _ => (explicit().or_else(volume))
                .or_else(|| self.blockers.implicit(delicate))
                .or_else(|| budgets.overlap(member.pods))
                .or_else(|| self.blockers.finishing(delicate)),
        }
    }

    /// Why a dead node may only be cut off. `is_in_the_way` says that pods wait at a limit which the node counts
    /// towards: in the end they matter more than the chance that it comes back.
    pub fn partition(&self, member: &Member<'_>, is_in_the_way: bool) -> Option<Hold> {
        let Partition { since, place, extent, healing } = self.survey.partitions.of(member)?;
        let options = &self.survey.pools[self.pool].config.scale_down;
        let longest = *since + options.surely_dead_after().saturating_mul(CUT_OFF_WAITS);
        let end = match extent {
            Extent::Alone => *since,
            Extent::WholePlace if !is_in_the_way => longest,
            Extent::Several | Extent::WholePlace => *since + options.surely_dead_after(),
        };
        let end = healing.map_or(end, |healing| end.max((healing + options.dead_after).min(longest)));
        let detail = || format!("it may only be cut off, like other nodes of {place}, and is kept until {end}");
        (!self.survey.has_passed(end)).then(|| Hold::new(KeepReason::Partition, detail()))
    }

    /// Why a node that has to go regardless of its use does.
    pub fn due(&self, member: &Member<'_>) -> Option<RemoveReason> {
        let group = self.survey.groups[member.group?].config;
        if member.is_plain && group.ttl.is_none() {
            return None;
        }
        let by_group = || Some(member.node.created? + group.ttl?);
        let end = member.node.ttl().map_or_else(by_group, Result::ok);
        match member.standing {
            Standing::LeavingElsewhere => None,
            Standing::Dead => Some(RemoveReason::Dead),
            _ if member.is_interrupted() => Some(RemoveReason::Interrupted),
            Standing::Ready | Standing::Cordoned if end.is_some_and(|end| self.survey.has_passed(end)) => {
                Some(RemoveReason::TtlExpired)
            }
            Standing::Ready if member.machine.is_some_and(|machine| machine.at_risk) => Some(RemoveReason::AtRisk),
            _ => None,
        }
    }

    /// Why a drain that a migration or `max_uptime` began must not go on.
    pub fn not_due(&self, member: &Member<'_>, reason: RemoveReason) -> Option<Hold> {
        (reason.is_rolling() && !self.survey.migrations.is_due(self.survey, member))
            .then(|| Hold::new(KeepReason::Migration, "nothing asks for it to be replaced any more"))
    }

    /// Why a node's condition keeps it from going for lack of use.
    pub fn standing(&self, member: &Member<'_>) -> Option<Hold> {
        let (reason, detail) = match member.standing {
            Standing::Starting => (KeepReason::Starting, "it is not yet a usable node"),
            Standing::Cordoned => (KeepReason::Cordoned, "someone else cordoned it"),
            Standing::Unready => (KeepReason::Unready, "it is unready, and may yet recover"),
            Standing::LeavingElsewhere => (KeepReason::LeavingElsewhere, "someone else is removing it"),
            _ => return None,
        };
        Some(Hold::new(reason, detail))
    }

    /// The pool's options that keep a node which could go for lack of use.
    pub fn calm(&self, member: &Member<'_>) -> Option<Hold> {
        if let Some(name) = self.survey.migrations.holding(self.pool) {
            return Some(Hold::new(KeepReason::Migration, format!("scale-down waits for the end of {name}")));
        }
        let options = &self.survey.pools[self.pool].config.scale_down;
        let grown_up = (!options.min_age.is_zero()).then(|| Some(member.node.created? + options.min_age)).flatten();
        if let Some(time) = grown_up.filter(|time| !self.survey.has_passed(*time)) {
            return Some(Hold::new(KeepReason::TooYoung, format!("it reaches scale_down.min_age at {time}")));
        }
        if member.is_empty() {
            return None;
        }
        if options.empty_only {
            return Some(Hold::new(KeepReason::InUse, "it has pods, and only empty nodes go"));
        }
        if let Some(most) = options.max_pods.filter(|most| member.totals.workloads.pods() > i64::from(*most)) {
            return Some(Hold::new(KeepReason::InUse, format!("it has more pods than scale_down.max_pods, {most}")));
        }
        let threshold = options.usage_threshold?;
        let (resource, share) = member.totals.workloads.largest_share_of(&member.node.allocatable)?;
        (share > threshold).then(|| {
            let (share, threshold) = (share * 100.0, threshold * 100.0);
            Hold::new(KeepReason::InUse, format!("{share:.0}% of its {resource} is used, above {threshold:.0}%"))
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
