//! Gives the nodes of a migration, and those past `max_uptime`, their turns to be replaced.
//!
//! A turn gets a successor first, and its node drains once that is Ready. At most `migration.rate` turns are open. When
//! something holds a node, its turn passes to the next one, with the successor.

use ebbtide_model::Time;

use super::Budgets;
use super::admission::outside_windows;
use super::architectures::Forecast;
use super::barriers::Barriers;
use super::due::house;
use super::rehome::{self, Homes};
use super::successor::{Lack, Successors};
use crate::draft::{Bookings, Draft, Origin, State};
use crate::fit::HostId;
use crate::memory::Turn;
use crate::migration::Roll;
use crate::survey::{Member, Standing, Survey};
use crate::verdict::{Hold, Verdict, Verdicts};
use crate::{KeepReason, RemoveReason};

/// Leaves each node whose turn it is in the state `Leaving`, with homes for its pods. Returns the turns to remember.
pub fn take_turns<'a>(
    draft: &mut Draft<'a>,
    pool: usize,
    booked: &Bookings<'a>,
    budgets: &mut Budgets<'a>,
    verdicts: &mut Verdicts,
) -> Vec<Turn> {
    let survey = draft.survey;
    let Some(roll) = survey.migrations.roll(pool) else { return Vec::new() };
    let config = survey.pools[pool].config;
    let mut successors = Successors::new(draft, pool, roll);
    let size = successors.size_without_them();
    let rate =
        config.migration.rate.of(size).max(1).min(config.max_remove.of(draft.fleets[pool].before.total)) as usize;
    let Earlier { under_way: mut turns, mut open, mut spares, last_spent } =
        Earlier::recall(draft, pool, roll, verdicts);
    if last_spent.is_some() {
        // Their own successors may have joined in the very second that is about to be ruled out.
        open.iter_mut().chain(&mut spares).for_each(|turn| successors.recognise(draft, turn));
    }
    let is_delayed = roll.current.as_ref().is_some_and(|current| current.delay.is_some());

    let mut queue: Vec<_> = roll.due.iter().filter(|(_, why)| !is_delayed || *why != RemoveReason::Migration).collect();
    queue.sort_by_key(|(at, _)| !open.iter().any(|turn| turn.is_of(&survey.members[*at].node.name)));
    let barriers = Barriers::new(survey, pool);
    let mut taken_up = Vec::new();
    for &(at, reason) in queue {
        let (host, member) = (HostId::at(at), &survey.members[at]);
        if turns.len() >= rate {
            break;
        }
        if verdicts.of(host).is_some() || matches!(draft.site(host).state, State::Leaving(_)) {
            continue;
        }
        // The nodes that have a turn came first, so any other that is still open is free.
        let own = open.iter().position(|turn| turn.is_of(&member.node.name));
        let earlier = own.or((!open.is_empty()).then_some(0));
        let mut turn = earlier.map_or_else(|| Turn::new(reason, survey.input.now), |at| open[at].clone());
        (turn.node, turn.reason) = (Some(member.node.name.clone()), reason);
        let mark = draft.mark();
        let outcome =
            (obstacle(draft, &barriers, host, member, reason, budgets).map(Refusal::Held).map_or(Ok(()), Err))
                .and_then(|()| replace(draft, &successors, (pool, host), &mut turn, booked));
        match outcome {
            Ok(successor) => {
                taken_up.push((host, reason, successor.is_some_and(|it| !successors.is_ready(draft, it, reason))));
                successors.claim(successor);
                earlier.map(|at| open.remove(at));
                turns.push(turn);
            }
            Err(refusal) => {
                draft.roll_back(mark);
                match refusal {
                    Refusal::Held(hold) => verdicts.keep(host, hold.though_due(reason)),
                    Refusal::Stalled(hold, groups) => {
                        verdicts.stalled.push((host, hold.though_due(reason)));
                        verdicts.wanted_groups.extend(groups);
                    }
                }
            }
        }
    }

    // A turn that no node can take now keeps its successor, but not for ever from scale-down.
    let active = turns.len();
    turns.extend(open.into_iter().take(rate.saturating_sub(active)));
    let model = taken_up.iter().find(|(_, reason, _)| *reason == RemoveReason::Migration).map(|(host, ..)| *host);
    let (spares, are_ready) = successors.prescale(draft, spares, config.migration.prescaling.of(size), model);
    let waits =
        |(_, reason, waits): &&(HostId, RemoveReason, bool)| *waits || !are_ready && *reason == RemoveReason::Migration;
    verdicts.awaiting.extend(taken_up.iter().filter(waits).map(|(host, ..)| *host));
    for (at, turn) in turns.iter().enumerate() {
        let successor = turn.successor.as_ref().and_then(|name| survey.member_named(name)).map(HostId::at);
        let is_spared = |host: &HostId| {
            let is_ready =
                |member: &Member<'_>| member.standing == Standing::Ready && (at < active || member.is_young(survey));
            verdicts.of(*host).is_none()
                && draft.site(*host).state == State::Open
                && draft.member(*host).is_some_and(is_ready)
        };
        if let Some((host, node)) = successor.filter(is_spared).zip(turn.node.as_ref()) {
            verdicts.keep(host, Hold::new(KeepReason::Needed, format!("it replaces {node}")));
        }
    }
    turns.extend(spares);
    // The successor of a turn that is over must not pass for the one that another turn waits for.
    if let Some(joined) = last_spent {
        turns.iter_mut().for_each(|turn| turn.rule_out(joined));
    }
    turns
}

/// The turns of the last plan that still stand.
struct Earlier {
    /// Their nodes have our taint.
    under_way: Vec<Turn>,
    open: Vec<Turn>,
    spares: Vec<Turn>,
    /// When the last successor of the turns that are over joined.
    last_spent: Option<Time>,
}

impl Earlier {
    fn recall(draft: &Draft<'_>, pool: usize, roll: &Roll<'_>, verdicts: &Verdicts) -> Self {
        let survey = draft.survey;
        let mut rest = survey.pools[pool].timers.turns.clone();
        let mut under_way = Vec::new();
        for (host, member) in draft.members_of(pool) {
            if let Standing::Draining(reason) | Standing::Terminating(reason) = member.standing
                && reason.is_rolling()
                && !matches!(verdicts.of(host), Some(Verdict::Reclaim(..)))
            {
                let node = &member.node.name;
                let known = rest.iter().position(|turn| turn.is_of(node)).map(|at| rest.remove(at));
                under_way
                    .push(known.unwrap_or(Turn { node: Some(node.clone()), ..Turn::new(reason, survey.input.now) }));
            }
        }
        let is_due = |turn: &mut Turn| roll.due.iter().any(|(at, _)| turn.is_of(&survey.members[*at].node.name));
        let open = rest.extract_if(.., is_due).collect();
        let spares = rest.extract_if(.., |turn| turn.node.is_none() && roll.current.is_some()).collect();
        let spent = rest.iter().filter_map(|turn| survey.cluster.nodes.get(turn.successor.as_ref()?)?.created);
        Self { under_way, open, spares, last_spent: spent.max() }
    }
}

/// Nothing is bought for a node that cannot leave yet.
fn obstacle<'a>(
    draft: &mut Draft<'a>,
    barriers: &Barriers<'a>,
    host: HostId,
    member: &'a Member<'a>,
    reason: RemoveReason,
    budgets: &mut Budgets<'a>,
) -> Option<Hold> {
    let (survey, pool) = (draft.survey, member.pool?);
    (barriers.ownership(member))
        .or_else(|| barriers.standing(member))
        .or_else(|| barriers.brake(member, reason))
        .or_else(|| barriers.contents(member, reason, budgets))
        .or_else(|| budgets.forbid(member.pods).filter(|_| !survey.pools[pool].config.drain.passive))
        .or_else(|| outside_windows(survey, pool, member))
        .or_else(|| rehome::awaited(draft, host))
        .or_else(|| Forecast::hold_if_replaced(draft, host))
}

/// Why a node is not replaced now.
enum Refusal {
    Held(Hold),
    /// A limit leaves it no successor in these groups. Scale-down may still take it, and may be what makes room.
    Stalled(Hold, Vec<usize>),
}

/// Finds the node a successor, and its pods homes. At a limit that its removal frees it has none, and drains first.
fn replace<'a>(
    draft: &mut Draft<'a>,
    successors: &Successors<'a>,
    (pool, host): (usize, HostId),
    turn: &mut Turn,
    booked: &Bookings<'a>,
) -> Result<Option<HostId>, Refusal> {
    let mut movers = rehome::vacate(draft, host, turn.reason);
    let (successor, limit) = match successors.find(draft, turn, host) {
        Ok(successor) => (Some(successor), None),
        Err(Lack::Limit(denial)) if !is_room_coming(draft.survey, pool) => (None, Some(denial)),
        Err(Lack::Limit(denial)) => {
            return Err(Refusal::Held(Hold::new(KeepReason::Queued, format!("{denial} until a machine is gone"))));
        }
        Err(Lack::Stalled(denial, groups)) => {
            let hold = Hold::new(KeepReason::Queued, format!("it can have no successor: {denial}"));
            return Err(Refusal::Stalled(hold, groups));
        }
        Err(Lack::Other(hold)) => return Err(Refusal::Held(hold)),
    };
    // The provider would refuse the removal, or make just such a node again.
    if let Some(own) =
        draft.site(host).group.filter(|own| successor.is_none_or(|it| draft.site(it).group != Some(*own)))
        && let Some(least) = draft.survey.groups[own].listing().map(|listing| listing.min)
        && draft.group_fleets[own].staying < least
    {
        let detail = format!("its provider's minimum for the group is {least}");
        return Err(Refusal::Held(Hold::new(KeepReason::MinNodes, detail)));
    }
    movers.retain(|id| successor.is_none_or(|successor| !draft.try_assign(*id, successor)));
    let movers = rehome::take_booked(draft, movers, &mut Homes::new(booked, false));
    if let Err(hold) = house(draft, pool, host, turn.reason, &movers) {
        let Some(denial) = limit else { return Err(Refusal::Held(hold)) };
        let detail = format!("its pods fit on no other node, and it can have no successor: {denial}");
        let groups = draft.survey.pools[pool].groups.clone().filter(|group| successors.may_be_of(*group, turn.reason));
        return Err(Refusal::Stalled(Hold::new(KeepReason::NoHome, detail), groups.collect()));
    }
    // Such a machine would only be due in its turn.
    let is_in_vain = |home: HostId| {
        let site = draft.site(home);
        matches!(site.origin, Origin::New(_))
            && site.group.is_some_and(|group| !successors.may_be_of(group, turn.reason))
    };
    match movers.iter().find(|id| draft.promise(**id).host.is_some_and(is_in_vain)) {
        Some(id) => Err(Refusal::Held(rehome::homeless(draft, host, *id))),
        None => Ok(successor),
    }
}

/// Whether the pool is at its limit only until a machine that is leaving, or that never joined, is gone.
fn is_room_coming(survey: &Survey<'_>, pool: usize) -> bool {
    let facts = &survey.pools[pool];
    let mut groups = survey.groups[facts.groups.clone()].iter();
    facts.counts.leaving > 0 || groups.any(|group| group.nodeless.iter().any(|it| !survey.is_booting(group, it)))
}
