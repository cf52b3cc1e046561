//! Chooses the nodes that can go for lack of use.

use std::cmp::Reverse;
use std::time::Duration;

use super::architectures::Forecast;
use super::barriers::Barriers;
use super::consolidation::{self, Costs};
use super::rehome::{self, Homes};
use super::{Budgets, Resting, pacing};
use crate::draft::{Bookings, Draft, Reach, State};
use crate::fit::HostId;
use crate::floors::Floors;
use crate::memory::PoolHints;
use crate::survey::{Member, Survey};
use crate::verdict::{Hold, Verdicts};
use crate::{KeepReason, RemoveReason};

/// How long after a drain an exhausted budget is put down to that drain.
const BUDGET_RECOVERY: Duration = Duration::from_secs(120);

/// For this long after an eviction, room may look free that the pod's successor is about to take.
const LANDING: Duration = Duration::from_secs(3);

/// Nodes to try before all others, and where their pods should go.
pub struct Proposal<'b, 'a> {
    pub first: Vec<HostId>,
    pub booked: &'b Bookings<'a>,
    pub may_buy: bool,
}

struct Choice {
    holds: Vec<(HostId, Hold)>,
    /// The change in the pool's cost, with each eviction priced in. It is negative if it saves.
    cost: f64,
}

/// Leaves each node that can go in the state `Leaving` with homes for its pods, and gives the others a verdict.
pub fn choose_underused<'a>(
    draft: &mut Draft<'a>,
    floors: &Floors,
    resting: Option<&Resting>,
    booked: &Bookings<'a>,
    budgets: &mut Budgets<'a>,
    verdicts: &mut Verdicts,
    hints: &mut PoolHints,
) {
    let Candidates { mut drainable, finishing } = candidates(draft, floors, resting, budgets, verdicts, hints);
    let mut forecast = Forecast::default();
    drainable.retain(|host| forecast.hold(draft, *host).map(|hold| verdicts.keep(*host, hold)).is_none());
    if !drainable.is_empty() {
        choose(draft, floors, &drainable, booked, verdicts, hints);
    }
    choose_emptying(draft, floors, finishing, verdicts);
}

/// The nodes that were removable at the last plan.
fn chosen_before(survey: &Survey<'_>, pool: usize, candidates: &[HostId]) -> Vec<HostId> {
    let timed = survey.pools[pool].timers.removable.keys().filter_map(|name| survey.member_named(name));
    // Both the timers and the members are in the order of their names.
    let timed: Vec<HostId> = timed.map(HostId::at).collect();
    candidates.iter().copied().filter(|host| timed.binary_search(host).is_ok()).collect()
}

/// Finds the nodes that the pool could do without, were it not for pods that run to completion. No pod moves for their
/// sake, so the draft is left as it was: they are only spared new pods, and go once their own have finished.
fn choose_emptying(draft: &mut Draft<'_>, floors: &Floors, mut finishing: Vec<HostId>, verdicts: &mut Verdicts) {
    finishing.retain(|host| draft.site(*host).promises.is_empty());
    if finishing.is_empty() {
        return;
    }
    let (start, costs) = (draft.mark(), Costs::new(draft, floors.pool, &finishing));
    let first = chosen_before(draft.survey, floors.pool, &finishing);
    sweep(draft, floors, &finishing, &Proposal { first, booked: &Bookings::default(), may_buy: false }, &costs);
    verdicts.emptying.extend(finishing.into_iter().filter(|host| matches!(draft.site(*host).state, State::Leaving(_))));
    draft.roll_back(start);
}

fn choose<'a>(
    draft: &mut Draft<'a>,
    floors: &Floors,
    candidates: &[HostId],
    booked: &Bookings<'a>,
    verdicts: &mut Verdicts,
    hints: &mut PoolHints,
) {
    let pool = floors.pool;
    let costs = Costs::new(draft, pool, candidates);
    let chosen_before = chosen_before(draft.survey, pool, candidates);

    // The earlier choice stands unless another is clearly better, or no timer would ever run out.
    let start = draft.mark();
    let try_out = |draft: &mut Draft<'a>, proposal: &Proposal<'_, 'a>| {
        draft.roll_back(start);
        sweep(draft, floors, candidates, proposal, &costs)
    };
    let mut best = Proposal { first: chosen_before, booked, may_buy: false };
    let mut choice = try_out(draft, &best);
    if !booked.purchases.is_empty() && !best.first.is_empty() && draft.survey.pools[pool].config.scale_down.replace {
        best.may_buy = true;
        let with_purchases = try_out(draft, &best);
        best.may_buy = with_purchases.cost < choice.cost;
        choice = if best.may_buy { with_purchases } else { try_out(draft, &best) };
    }
    if let Some(search) = pacing::due_search(draft, pool, candidates, hints) {
        let is_small = consolidation::is_small(candidates);
        if is_small {
            draft.roll_back(start);
        }
        let replacing = consolidation::replacing(draft, pool, &costs, hints);
        let found = consolidation::search(draft, pool, candidates, &costs, &replacing, pacing::is_brief(&search));
        let buys = found.as_ref().is_some_and(|(_, booked)| !booked.purchases.is_empty());
        let other = found.map(|(first, booked)| try_out(draft, &Proposal { first, booked: &booked, may_buy: true }));
        let stake = if best.first.is_empty() { 0.0 } else { choice.cost };
        match other {
            Some(other) if other.cost < choice.cost - costs.least_gain(stake) => {
                choice = other;
                pacing::note_gain(draft, pool, hints);
                if buys {
                    hints.replacing = Some(replacing);
                }
            }
            None if !is_small => {}
            _ => choice = try_out(draft, &best),
        }
    }
    choice.holds.into_iter().for_each(|(host, hold)| verdicts.keep(host, hold));
}

/// Each in the order in which they are tried.
struct Candidates {
    /// The nodes that nothing but room keeps.
    drainable: Vec<HostId>,
    /// The nodes that pods which run to completion keep as well. They have their verdict.
    finishing: Vec<HostId>,
}

fn candidates<'a>(
    draft: &Draft<'a>,
    floors: &Floors,
    resting: Option<&Resting>,
    budgets: &mut Budgets<'a>,
    verdicts: &mut Verdicts,
    hints: &PoolHints,
) -> Candidates {
    let (survey, pool) = (draft.survey, &draft.survey.pools[floors.pool]);
    let barriers = Barriers::new(survey, floors.pool);
    let is_recovering = || hints.drained.is_some_and(|drained| !survey.has_passed(drained + BUDGET_RECOVERY));
    let is_landing = is_landing(survey, hints);
    let (mut drainable, mut finishing) = (Vec::new(), Vec::new());
    for (host, member) in draft.members_of(floors.pool) {
        if verdicts.of(host).is_some() || matches!(draft.site(host).state, State::Leaving(_)) {
            continue;
        }
        // A node that waits its turn behind our own drain keeps its timer.
        let has_timer = || pool.timers.removable.contains_key(&member.node.name);
        let is_queued = || has_timer() && is_recovering();
        // A young, empty node may be the replacement that they are landing on.
        let must_wait = || is_landing && !has_timer() && (!member.is_empty() || member.is_young(survey));
        let mut hold = (barriers.ownership(member))
            .or_else(|| barriers.standing(member))
            .or_else(|| barriers.contents(member, RemoveReason::Underused, budgets));
        let unfinished = hold.take_if(|hold| hold.reason == KeepReason::PodFinishing);
        let evicts_now = || !pool.config.drain.passive && !is_queued();
        let hold = hold
            .or_else(|| budgets.exhausted(member.pods).filter(|_| evicts_now()))
            .or_else(|| barriers.brake(member, RemoveReason::Underused))
            .or_else(|| barriers.calm(member))
            .or_else(|| rehome::awaited(draft, host))
            .or_else(|| resting?.hold(survey, member))
            .or_else(|| must_wait().then(|| Hold::new(KeepReason::Waiting, "the pods of other nodes are still moving")))
            .or_else(|| {
                (!floors.may_shrink)
                    .then(|| Hold::new(KeepReason::Setpoint, "the pool is not below its setpoint by the margin"))
            })
            .or_else(|| budgets.replicas.last_among(member.pods).filter(|_| evicts_now()));
        if hold.is_none() {
            if unfinished.is_some() { &mut finishing } else { &mut drainable }.push(host);
        }
        if let Some(hold) = unfinished.or(hold) {
            verdicts.keep(host, hold);
        }
    }
    let [drainable, finishing] = [drainable, finishing].map(|hosts| in_order_of_removal(draft, floors.pool, hosts));
    Candidates { drainable, finishing }
}

/// Whether the successors of evicted pods may be on their way.
pub fn is_landing(survey: &Survey<'_>, hints: &PoolHints) -> bool {
    hints.evicted.is_some_and(|evicted| evicted <= survey.input.now && !survey.has_passed(evicted + LANDING))
}

/// Empty nodes, then the lowest score. Among equals, the zone with the most nodes left gives up the next.
pub fn in_order_of_removal(draft: &Draft<'_>, pool: usize, hosts: Vec<HostId>) -> Vec<HostId> {
    if hosts.len() < 2 {
        return hosts;
    }
    let entry = |host| draft.member(host).map(|member| ((!member.is_empty(), member.score_bits()), 0, host));
    let mut ranked: Vec<_> = hosts.into_iter().filter_map(entry).collect();
    ranked.sort_by_key(|(score, ..)| *score);
    let mut left = vec![0_u32; draft.survey.zones];
    draft.members_of(pool).for_each(|(_, member)| left[member.zone] += 1);
    for (_, crowd, host) in &mut ranked {
        let left = &mut left[draft.survey.members[host.index()].zone];
        (*crowd, *left) = (*left, left.saturating_sub(1));
    }
    ranked.sort_by_key(|(score, crowd, _)| (*score, Reverse(*crowd)));
    ranked.into_iter().map(|(.., host)| host).collect()
}

/// Tries every candidate once: the empty ones that no pod is booked on, then the proposal's, then the rest.
fn sweep<'a>(
    draft: &mut Draft<'a>,
    floors: &Floors,
    candidates: &[HostId],
    proposal: &Proposal<'_, 'a>,
    costs: &Costs,
) -> Choice {
    let mut is_first = vec![false; draft.survey.members.len()];
    proposal.first.iter().for_each(|host| is_first[host.index()] = true);
    let mut order = candidates.to_vec();
    order.sort_by_cached_key(|host| {
        let is_idle = draft.member(*host).is_some_and(Member::is_empty) && !proposal.booked.is_target(*host);
        (!is_idle, !is_first[host.index()])
    });
    let mut homes = Homes::new(proposal.booked, proposal.may_buy);
    let mut choice = Choice { holds: Vec::new(), cost: -costs.of_purchases(draft) };
    let is_large = !consolidation::is_small(candidates);
    for host in order {
        let (mark, homes) = (draft.mark(), is_first[host.index()].then_some(&mut homes));
        // In a large pool, to try each node would take most of a pass.
        let homeless = if homes.is_none() && is_large { draft.surely_homeless(host) } else { None };
        match homeless.map_or_else(|| remove(draft, floors, host, homes), |pod| Err(rehome::no_home(pod))) {
            Ok(()) => choice.cost += costs.of_removing(draft, host),
            Err(hold) => {
                draft.roll_back(mark);
                choice.holds.push((host, hold));
            }
        }
    }
    choice.cost += costs.of_purchases(draft);
    choice
}

fn remove<'a>(
    draft: &mut Draft<'a>,
    floors: &Floors,
    host: HostId,
    homes: Option<&mut Homes<'_, 'a>>,
) -> Result<(), Hold> {
    // In a full cluster most nodes fail on their largest pod, and that is quick to see.
    if let Some(pod) = draft.member(host).and_then(|member| member.largest).filter(|pod| rehome::needs_home(draft, pod))
        && homes.as_ref().is_none_or(|homes| !homes.has_booking(pod))
        && draft.find(&pod.spec.requests, |other| other != host && draft.board[other].could_hold(&pod.spec)).is_none()
    {
        return Err(rehome::no_home(pod));
    }
    let mut movers = rehome::vacate(draft, host, RemoveReason::Underused);
    if let Some(homes) = homes {
        movers = rehome::take_booked(draft, movers, homes);
    }
    floors.broken_without(draft, host).map_or(Ok(()), Err)?;
    rehome::find_homes(draft, host, &movers, Reach::Ready)
}
