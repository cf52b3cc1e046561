//! Which of the nodes that can go do so now: timers, windows, budgets and `max_remove`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebbtide_model::{Name, Time};

use super::Budgets;
use super::underused::in_order_of_removal;
use crate::draft::{Draft, Moves, Origin, State, exceeds_pace};
use crate::fit::HostId;
use crate::floors::Floors;
use crate::survey::{Member, Survey};
use crate::verdict::{Hold, Verdicts};
use crate::{AddReason, KeepReason, RemoveReason};

/// A node may go in the last fifth of its billing period, but no earlier than this before its end.
const LONGEST_LAST_STRETCH: Duration = Duration::from_secs(600);

/// Gives each of the pool's leaving nodes its verdict, and returns since when each that is not draining was removable.
pub fn admit<'a>(
    draft: &Draft<'a>,
    floors: &Floors,
    moves: &Moves,
    budgets: &mut Budgets<'a>,
    verdicts: &mut Verdicts,
) -> BTreeMap<Name, Time> {
    let survey = draft.survey;
    let pool = &survey.pools[floors.pool];
    let queue = queue(draft, floors.pool, verdicts);
    let has_taint = |member: &Member<'_>| member.standing.has_our_taint();
    let held = draft.members_of(floors.pool).filter(|(host, member)| has_taint(member) && verdicts.is_kept(*host));
    let most = pool.config.max_remove.of(draft.fleets[floors.pool].before.total);
    let mut leaving: u32 = held.map(|(host, _)| draft.weight(host)).sum();
    let mut moving_pods = 0;

    // The draft counts every chosen node as gone and every replacement as bought. This counts only what is admitted.
    let is_replacement = |host: &HostId| draft.site(*host).origin == Origin::New(AddReason::Replacement);
    let intended = draft.planned().filter(|(host, site)| site.pool == Some(floors.pool) && is_replacement(host));
    let queued: u32 = queue.iter().map(|(host, ..)| draft.weight(*host)).sum();
    let intended: u32 = intended.map(|(host, _)| draft.weight(host)).sum();
    let mut size = draft.fleets[floors.pool].staying_weight + queued - intended;
    let mut ordered = BTreeSet::new();

    let removable_since =
        |member: &Member<'_>| pool.timers.removable.get(&member.node.name).map(|since| survey.input.now.min(*since));
    // A node that empties by itself serves its wait meanwhile, and so goes as soon as its last such pod has finished.
    let emptying =
        verdicts.emptying.iter().filter_map(|host| draft.member(*host)).filter(|it| it.pool == Some(floors.pool));
    let mut removable: BTreeMap<Name, Time> =
        emptying.map(|it| (it.node.name.clone(), removable_since(it).unwrap_or(survey.input.now))).collect();
    for (host, member, reason) in queue {
        let homes = || moves.from(host).iter().filter_map(|id| draft.promise(*id).host);
        let replacements: BTreeSet<HostId> =
            homes().filter(|home| is_replacement(home) && !ordered.contains(home)).collect();
        let (weight, added) = (draft.weight(host), replacements.iter().map(|new| draft.weight(*new)).sum::<u32>());
        let pods = if reason.is_for_lack_of_use() { member.totals.workloads.pods() } else { 0 };
        let draws_on_budgets = reason != RemoveReason::Dead && !pool.config.drain.passive;
        if !has_taint(member) && !reason.is_forced() {
            let since = removable_since(member);
            if reason.is_for_lack_of_use() {
                removable.insert(member.node.name.clone(), since.unwrap_or(survey.input.now));
            }
            let is_at_floor = reason.is_for_lack_of_use() && size + added < floors.min_nodes + weight;
            let hold = (too_soon(survey, floors.pool, member, reason, since))
                .or_else(|| budgets.can_afford(member.pods).err().filter(|_| draws_on_budgets))
                .or_else(|| {
                    is_at_floor.then(|| Hold::new(KeepReason::MinNodes, "it waits for another node's replacement"))
                })
                .or_else(|| {
                    exceeds_pace(leaving, weight, most)
                        .then(|| Hold::new(KeepReason::MaxRemove, format!("max_remove is {most}")))
                })
                .or_else(|| {
                    let most = pool.config.scale_down.max_pods?;
                    (pods > 0 && moving_pods + pods > most.into())
                        .then(|| Hold::new(KeepReason::MaxRemove, format!("scale_down.max_pods is {most}")))
                });
            if let Some(hold) = hold {
                verdicts.keep(host, hold);
                continue;
            }
        }
        if draws_on_budgets && !has_taint(member) {
            budgets.promise(member.pods);
        }
        leaving += weight;
        moving_pods += pods;
        size = size + added - weight;
        ordered.extend(replacements);
        let waits =
            !reason.is_forced() && homes().any(|home| !draft.is_ready(home)) || verdicts.awaiting.contains(&host);
        let is_fresh =
            |home: HostId| draft.member(home).is_none_or(|it| it.is_burst && it.is_empty() && it.is_young(survey));
        let is_replaced = reason == RemoveReason::Underused && !has_taint(member) && homes().any(is_fresh);
        verdicts.remove(host, if is_replaced { RemoveReason::Replaced } else { reason }, waits);
    }
    removable
}

/// The drains under way, in all pools, have the first claim on budgets.
pub fn promise_to_drains<'a>(survey: &'a Survey<'a>, verdicts: &Verdicts, budgets: &mut Budgets<'a>) {
    for (at, member) in survey.members.iter().enumerate() {
        let evicts = member.pool.is_some_and(|pool| !survey.pools[pool].config.drain.passive) && member.node.ready;
        if evicts && member.standing.has_our_taint() && verdicts.of(HostId::at(at)).is_none() {
            budgets.promise(member.pods);
        }
    }
}

/// Withdraws each new removal with a home that counted on the departure of a node which has to wait.
pub fn confirm(draft: &mut Draft<'_>, moves: &Moves, verdicts: &mut Verdicts) {
    let is_new = |host: &HostId| {
        draft.member(*host).is_some_and(|member| !member.standing.has_our_taint())
            && matches!(draft.site(*host).state, State::Leaving(reason) if !reason.is_forced())
    };
    let new: Vec<HostId> = verdicts.removals.iter().copied().filter(is_new).collect();
    let mut doubtful: Vec<_> = new.iter().flat_map(|host| moves.from(*host).iter().map(|id| (*host, *id))).collect();
    doubtful.retain(|(_, id)| draft.probe(*id).is_entangled() || !draft.apart(*id).is_empty());
    if doubtful.is_empty() {
        return;
    }
    let mark = draft.mark();
    for host in draft.board.ids() {
        if verdicts.is_kept(host) && matches!(draft.site(host).state, State::Leaving(_)) {
            moves.from(host).iter().for_each(|id| draft.assign(*id, None));
            draft.set_state(host, State::Closed);
        }
    }
    for (host, id) in doubtful {
        let Some(home) = draft.promise(id).host else { continue };
        draft.assign(id, None);
        if !draft.try_assign(id, home) {
            verdicts.removals.retain(|other| *other != host);
            verdicts.keep(host, Hold::new(KeepReason::Waiting, "its pods fit only once another node has gone"));
        }
    }
    draft.roll_back(mark);
}

/// Already draining, interrupted, past their TTL, dead, empty, then the lowest score.
fn queue<'a>(draft: &Draft<'a>, pool: usize, verdicts: &Verdicts) -> Vec<(HostId, &'a Member<'a>, RemoveReason)> {
    let reason = |host: HostId| if let State::Leaving(reason) = draft.site(host).state { Some(reason) } else { None };
    let hosts = draft.members_of(pool).map(|(host, _)| host);
    let hosts = hosts.filter(|host| reason(*host).is_some() && verdicts.of(*host).is_none()).collect();
    let entry = |host| Some((host, draft.member(host)?, reason(host)?));
    let mut queue: Vec<_> = in_order_of_removal(draft, pool, hosts).into_iter().filter_map(entry).collect();
    queue.sort_by_key(|(_, member, reason)| (!member.standing.has_our_taint()).then(|| reason.urgency()));
    queue
}

fn too_soon(
    survey: &Survey<'_>,
    pool: usize,
    member: &Member<'_>,
    reason: RemoveReason,
    since: Option<Time>,
) -> Option<Hold> {
    let (options, now) = (&survey.pools[pool].config.scale_down, survey.input.now);
    if reason.is_for_lack_of_use() {
        if !survey.has_waited(since, options.after) {
            return Some(Hold::new(
                KeepReason::Waiting,
                format!("it can go at {}", since.unwrap_or(now) + options.after),
            ));
        }
        let began = member.machine.and_then(|machine| machine.created).or(member.node.created);
        if let Some((began, period)) = began.zip(options.billing_period).filter(|(_, period)| period.as_secs() > 0) {
            let used = Duration::from_millis((now.since(began).as_millis() % period.as_millis()) as u64);
            let end = now + (period - used);
            if !survey.has_passed(end - (period / 5).min(LONGEST_LAST_STRETCH)) {
                return Some(Hold::new(KeepReason::PaidFor, format!("it is paid for until {end}")));
            }
        }
    }
    outside_windows(survey, pool, member).filter(|_| reason != RemoveReason::Dead)
}

pub fn outside_windows(survey: &Survey<'_>, pool: usize, member: &Member<'_>) -> Option<Hold> {
    let (options, now) = (&survey.pools[pool].config.scale_down, survey.input.now);
    if options.windows.is_empty() || member.is_empty() {
        return None;
    }
    let next = options.windows.iter().filter_map(|window| window.next_change(now)).min();
    next.into_iter().for_each(|change| survey.wake_at(change));
    let detail = || next.map_or("no window will open".into(), |next| format!("the next window opens at {next}"));
    (!options.windows.iter().any(|window| window.is_open(now))).then(|| Hold::new(KeepReason::OutsideWindow, detail()))
}
