//! The nodes that go whatever their use: those already draining, interrupted, past their TTL or dead.

use ebbtide_model::{MachineState, Pod, keys};

use super::Budgets;
use super::admission::outside_windows;
use super::architectures::Forecast;
use super::barriers::Barriers;
use super::rehome::{self, Homes};
use super::rest::limits_in_the_way;
use crate::draft::{Bookings, Draft, PromiseId, Reach, State};
use crate::fit::HostId;
use crate::grow::{Purchase, purchase};
use crate::survey::{Member, Standing};
use crate::verdict::{Hold, Verdicts};
use crate::{AddReason, KeepReason, ReclaimReason, RemoveReason, Unplaced};

/// Leaves each such node in the state `Leaving` with homes for its pods, or with a verdict that says why not.
pub fn settle_due<'a>(
    draft: &mut Draft<'a>,
    pool: usize,
    booked: &Bookings<'a>,
    unplaced: &[(&Pod, Unplaced)],
    budgets: &mut Budgets<'a>,
    verdicts: &mut Verdicts,
) {
    let barriers = Barriers::new(draft.survey, pool);
    let mut homes = Homes::new(booked, false);
    let mut draining = Vec::new();
    let mut due = Vec::new();
    for (host, member) in draft.members_of(pool) {
        match member.standing {
            _ if verdicts.of(host).is_some() => {}
            Standing::Terminating(reason) => {
                // With only its Node being deleted, its machine is still ours to spare.
                let is_doomed = member.machine.is_some_and(|machine| machine.state == MachineState::Deleting);
                let objection = || barriers.ownership(member).or_else(|| barriers.contents(member, reason, budgets));
                let has_pods = || member.pods.iter().any(|pod| pod.must_leave() && !pod.terminating);
                let in_use =
                    || has_pods().then(|| Hold::new(KeepReason::LeavingElsewhere, "its Node is being deleted"));
                if let Some(hold) = (!is_doomed).then(objection).and_then(|hold| hold.or_else(in_use)) {
                    verdicts.keep(host, hold);
                }
            }
            Standing::Draining(reason) => match objection_to_drain(&barriers, member, reason, budgets) {
                Some(Objection::Held(hold)) => verdicts.keep(host, hold),
                Some(Objection::CalledOff(why, hold)) => give_back(draft, host, why, hold, verdicts),
                None => draining.push((host, reason)),
            },
            _ => due.extend(barriers.due(member).map(|reason| (host, member, reason))),
        }
    }
    continue_drains(draft, pool, &draining, &mut homes, verdicts);

    verdicts.any_due |= !due.is_empty();
    due.sort_by(|a, b| a.2.urgency().cmp(&b.2.urgency()).then(a.1.score.total_cmp(&b.1.score)));
    // Nodes that may only be cut off give way to waiting pods one at a time, so that no more go than must.
    let is_going = |member: &Member<'_>| {
        matches!(member.standing, Standing::Draining(RemoveReason::Dead) | Standing::Terminating(RemoveReason::Dead))
    };
    let may_give_way = !draft.survey.partitions.is_empty() && !draft.members_of(pool).any(|(_, it)| is_going(it));
    let mut limits = if may_give_way { limits_in_the_way(draft, unplaced, verdicts) } else { Vec::new() };
    for (host, member, reason) in due {
        let is_dead = reason == RemoveReason::Dead;
        let is_in_the_way = limits.iter().any(|(group, limit)| limit.counts(draft.survey, *group, member));
        let mut hold = (barriers.ownership(member))
            .or_else(|| barriers.partition(member, is_in_the_way).filter(|_| is_dead))
            .or_else(|| barriers.brake(member, reason))
            .or_else(|| barriers.contents(member, reason, budgets));
        if hold.is_none() && is_dead && is_in_the_way {
            limits.clear();
        }
        hold = hold.or_else(|| rehome::awaited(draft, host).filter(|_| draft.site(host).state == State::Open));
        // Nothing is bought, and no room is counted on, for a node that cannot leave yet.
        if matches!(reason, RemoveReason::TtlExpired | RemoveReason::AtRisk) {
            let evicts = !draft.survey.pools[pool].config.drain.passive;
            hold = hold.or_else(|| budgets.forbid(member.pods).filter(|_| evicts));
            hold = hold.or_else(|| outside_windows(draft.survey, pool, member));
            hold = hold.or_else(|| Forecast::hold_if_replaced(draft, host));
        }
        if hold.is_none() {
            let mark = draft.mark();
            let movers = rehome::vacate(draft, host, reason);
            let movers = rehome::take_booked(draft, movers, &mut homes);
            hold = house(draft, pool, host, reason, &movers).err().inspect(|_| draft.roll_back(mark));
        }
        if let Some(hold) = hold {
            verdicts.keep(host, hold.though_due(reason));
        }
    }
}

enum Objection {
    /// It keeps its taint, and nothing more is done for now.
    Held(Hold),
    CalledOff(ReclaimReason, Hold),
}

fn objection_to_drain<'a>(
    barriers: &Barriers<'a>,
    member: &'a Member<'a>,
    reason: RemoveReason,
    budgets: &mut Budgets<'a>,
) -> Option<Objection> {
    match barriers.ownership(member) {
        // Its machine is gone, and its Node is about to follow.
        Some(hold) if hold.reason == KeepReason::NotOurs && !member.node.ready => return Some(Objection::Held(hold)),
        Some(hold) => return Some(Objection::CalledOff(ReclaimReason::NotRemovable, hold)),
        None => {}
    }
    if member.node.cordoned && (reason.is_for_lack_of_use() || reason.is_rolling()) {
        let hold = Hold::new(KeepReason::Cordoned, "someone else cordoned it");
        return Some(Objection::CalledOff(ReclaimReason::NotRemovable, hold));
    }
    // A node that falls silent in the middle of a drain still has its pods.
    let died_meanwhile =
        reason == RemoveReason::Dead && !member.node.annotations.has(keys::DRAIN_REASON, reason.into());
    let partition = || barriers.partition(member, false).filter(|_| died_meanwhile);
    let pinned = barriers.contents(member, reason, budgets).or_else(partition);
    let pinned = pinned.map(|hold| Objection::CalledOff(ReclaimReason::Pinned, hold));
    let held = || barriers.brake(member, reason);
    let not_due = || barriers.not_due(member, reason).map(|hold| Objection::CalledOff(ReclaimReason::NotDue, hold));
    pinned.or_else(|| held().map(Objection::Held)).or_else(not_due)
}

fn give_back(draft: &mut Draft<'_>, host: HostId, why: ReclaimReason, hold: Hold, verdicts: &mut Verdicts) {
    let is_usable = draft.member(host).is_some_and(|member| member.node.ready && !member.node.cordoned);
    draft.keep_after_all(host, if is_usable { State::Open } else { State::Closed });
    verdicts.reclaim(host, why, &*hold.detail);
}

fn continue_drains<'a>(
    draft: &mut Draft<'a>,
    pool: usize,
    draining: &[(HostId, RemoveReason)],
    homes: &mut Homes<'_, 'a>,
    verdicts: &mut Verdicts,
) {
    // All bookings first, so that a pod that has lost its home does not take another's.
    let mut unbooked = Vec::new();
    for &(host, reason) in draining {
        let movers = rehome::vacate(draft, host, reason);
        unbooked.push(rehome::take_booked(draft, movers, homes));
    }
    let is_passive = draft.survey.pools[pool].config.drain.passive;
    for (&(host, reason), movers) in draining.iter().zip(unbooked) {
        let mark = draft.mark();
        if let Err(hold) = house(draft, pool, host, reason, &movers)
            && !is_passive
        {
            draft.roll_back(mark);
            give_back(draft, host, ReclaimReason::NoHome, hold, verdicts);
        }
    }
}

/// Finds the movers homes, on new machines if the node has to go.
pub(super) fn house(
    draft: &mut Draft<'_>,
    pool: usize,
    host: HostId,
    reason: RemoveReason,
    movers: &[PromiseId],
) -> Result<(), Hold> {
    let mut homeless = movers.to_vec();
    homeless.retain(|id| !draft.first_fit(*id, Reach::ReadyOrComing(pool)));
    if !reason.is_for_lack_of_use() {
        purchase(draft, Purchase { pool, reason: AddReason::Replacement, only_full: false }, &homeless);
    }
    match homeless.into_iter().find(|id| draft.promise(*id).host.is_none()) {
        Some(id) if !reason.is_forced() => {
            let mut hold = rehome::unplaceable(draft, host, id);
            let denial = draft.site(host).group.and_then(|group| draft.may_buy(group).err());
            if let Some(denial) = denial.filter(|_| !reason.is_for_lack_of_use()) {
                hold.detail = format!("{}, and {denial}", hold.detail).into();
            }
            Err(hold)
        }
        _ => Ok(()),
    }
}
