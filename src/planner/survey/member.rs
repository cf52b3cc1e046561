//! One node, and how it stands.

use std::sync::Arc;

use super::Survey;
use super::roster::Ties;
use super::template::is_startup_taint;
use crate::model::{Machine, MachineState, Node, Phase, Pod, Time, keys};
use crate::planner::{NodeCounts, RemoveReason};
use crate::snapshot::{Residents, Totals};

pub struct Member<'a> {
    pub node: &'a Arc<Node>,
    pub pods: &'a [Pod],
    pub residents: Option<&'a Arc<Residents>>,
    pub totals: &'a Totals,
    pub pool: Option<usize>,
    /// A node with no group is not ours to remove.
    pub group: Option<usize>,
    pub machine: Option<&'a Machine>,
    /// False where only its machine ties it to its pool.
    pub in_selector: bool,
    pub is_burst: bool,
    pub standing: Standing,
    pub score: f64,
    /// The pod that gives it its score.
    pub largest: Option<&'a Pod>,
    /// Equal for the nodes of one zone.
    pub zone: usize,
    /// It is Ready and no longer young, with no mark of any kind. Most are, and that spares later looks at them.
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    Starting,
    Cordoned,
    Unready,
    Dead,
    /// It has our taint.
    Draining(RemoveReason),
    /// It has our taint, and its machine is being deleted.
    Terminating(RemoveReason),
    LeavingElsewhere,
}

impl<'a> Member<'a> {
    #[inline]
    pub(super) fn new(
        node: &'a Arc<Node>,
        residents: Option<&'a Arc<Residents>>,
        ties: &Ties,
        machine: Option<&'a Machine>,
        survey: &Survey<'_>,
    ) -> Self {
        let pods = residents.map_or(Residents::none(), |residents| residents);
        let largest = pods.largest(|spec| survey.input.config.pods.score(spec));
        let mut member = Self {
            node,
            pods,
            residents,
            totals: pods.totals(),
            pool: ties.pool,
            group: ties.group,
            machine,
            in_selector: !ties.is_outside_selector,
            is_burst: ties.is_burst,
            standing: Standing::Ready,
            score: largest.map_or(0.0, |(score, _)| score),
            largest: largest.map(|(_, pod)| pod),
            zone: ties.zone,
            is_plain: false,
        };
        member.is_plain = node.ready
            && !(node.cordoned || node.deleting)
            && node.taints.is_empty()
            && node.annotations.is_empty()
            && machine.is_none_or(|machine| machine.state == MachineState::Running && !machine.interrupted)
            && member.youth_ends(survey).is_none_or(|end| end <= survey.input.now);
        member
    }

    pub fn is_empty(&self) -> bool {
        self.largest.is_none()
    }

    /// Sorts as the score does, which is never negative.
    pub fn score_bits(&self) -> u64 {
        self.score.to_bits()
    }

    pub fn is_interrupted(&self) -> bool {
        !self.is_plain && self.machine.is_some_and(|machine| machine.interrupted)
    }

    pub fn is_drained_elsewhere(&self, survey: &Survey<'_>) -> bool {
        self.node.has_foreign_drain_taint(&survey.input.config.drain_taint)
    }

    /// Whether it is younger than its pool's `startup_timeout`.
    pub fn is_young(&self, survey: &Survey<'_>) -> bool {
        self.is_young_and(survey, || true)
    }

    /// The end of its youth calls for a pass only if the condition holds.
    pub fn is_young_and(&self, survey: &Survey<'_>, condition: impl FnOnce() -> bool) -> bool {
        self.youth_ends(survey).is_some_and(|end| survey.input.now < end && condition() && !survey.has_passed(end))
    }

    fn youth_ends(&self, survey: &Survey<'_>) -> Option<Time> {
        Some(self.node.created? + survey.pools[self.pool?].config.startup_timeout)
    }

    /// Whether it is Ready, and has no startup taint but perhaps ours.
    pub fn has_booted(&self, survey: &Survey<'_>) -> bool {
        let group = self.group.map(|group| survey.groups[group].config);
        self.node.ready && !self.node.taints.iter().any(|taint| is_startup_taint(taint, group))
    }

    fn is_unfinished(&self, survey: &Survey<'_>) -> bool {
        let lacks_a_promise = self.group.map(|group| &survey.groups[group]).is_some_and(|group| {
            let mut promised = group.template().into_iter().flat_map(|template| template.allocatable.iter());
            promised.any(|(name, _)| self.node.allocatable.get(name) == 0)
                || !self.in_selector && self.lacks_only_labels(survey)
        });
        !self.has_booted(survey) || lacks_a_promise || self.node.taint(keys::STARTING).is_some()
    }

    /// Whether the labels that the daemon sets would bring it into its pool's selector.
    fn lacks_only_labels(&self, survey: &Survey<'_>) -> bool {
        self.pool.is_some_and(|pool| {
            let selector = &survey.pools[pool].selector;
            let mut labels = selector.equalities();
            labels.overlay(&self.node.labels);
            labels != self.node.labels && selector.matches(&labels)
        })
    }

    fn is_dead(&self, survey: &Survey<'_>) -> bool {
        let wait = self.pool.map(|pool| survey.pools[pool].config.scale_down.dead_after);
        let since = self.node.ready_changed.or(self.node.created);
        !self.node.ready && since.zip(wait).is_some_and(|(since, wait)| survey.has_passed(since + wait))
    }
}

impl Standing {
    pub fn is_draining_for_lack_of_use(self) -> bool {
        matches!(self, Self::Draining(reason) if reason.is_for_lack_of_use())
    }

    pub fn has_our_taint(self) -> bool {
        matches!(self, Self::Draining(_) | Self::Terminating(_))
    }

    pub(super) fn of(member: &Member<'_>, survey: &Survey<'_>) -> Self {
        if member.is_plain {
            return Self::Ready;
        }
        let node = member.node;
        let deleting = node.deleting || member.machine.is_some_and(|machine| machine.state == MachineState::Deleting);
        if node.taint(&survey.input.config.drain_taint).is_some() {
            let stated = node.annotations.get(keys::DRAIN_REASON);
            // A reason that we do not know lifts no protection.
            let reason = stated.and_then(|text| text.parse().ok()).unwrap_or(RemoveReason::Underused);
            return match reason {
                _ if deleting => Self::Terminating(reason),
                _ if member.is_dead(survey) => Self::Draining(RemoveReason::Dead),
                _ if member.is_interrupted() => Self::Draining(RemoveReason::Interrupted),
                // It came back to life, so it may stay if it is needed.
                RemoveReason::Dead => Self::Draining(RemoveReason::Underused),
                _ => Self::Draining(reason),
            };
        }
        let has_worked = || member.pods.iter().any(|pod| pod.must_leave() && pod.phase == Phase::Running);
        let is_starting = || member.is_young_and(survey, || member.is_unfinished(survey));
        if deleting || member.is_drained_elsewhere(survey) {
            Self::LeavingElsewhere
        } else if node.cordoned {
            Self::Cordoned
        } else if is_starting() && (node.ready || !has_worked()) {
            Self::Starting
        } else if member.is_dead(survey) {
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
