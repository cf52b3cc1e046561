//! Buys the cheapest mix of machines for some pods.

use std::cmp::{Ordering, Reverse};

use ebbtide_model::{Resources, SharedSpec};

use super::{entangled, first_fit_all, futility};
use crate::AddReason;
use crate::draft::{Denial, Draft, Need, PromiseId, Reach, State};
use crate::fit::HostId;
use crate::packing::{self, Packing, Problem, Start};

/// A machine whose pods are worth this share of its price cannot be bettered by waiting for more pods.
const FULL: f64 = 0.97;
/// How many machines that are still starting are packed afresh along with the new ones.
const REPACKED: usize = 64;
/// Above this many pods, only one order of placing them is tried.
const FEW_PODS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Purchase {
    pub pool: usize,
    pub reason: AddReason,
    /// More pods are on their way, so put off any machine that they might change.
    pub only_full: bool,
}

/// Finds these promises homes on new machines, as far as the limits allow. Returns those that were put off.
pub fn purchase(draft: &mut Draft<'_>, order: Purchase, wanted: &[PromiseId]) -> Vec<PromiseId> {
    let mut put_off = Vec::new();
    let wanted = futility::worth_buying_for(draft, order.pool, wanted);
    if wanted.is_empty() {
        return put_off;
    }
    let survey = draft.survey;
    let mut groups: Vec<usize> = survey.pools[order.pool].groups.clone().collect();
    groups.sort_by_key(|group| survey.groups[*group].tier());
    for tier in groups.chunk_by(|a, b| survey.groups[*a].tier() == survey.groups[*b].tier()) {
        let left =
            wanted.iter().copied().filter(|id| draft.promise(*id).host.is_none() && put_off.binary_search(id).is_err());
        let left: Vec<_> = left.collect();
        let (entangled, plain): (Vec<_>, Vec<_>) = left.into_iter().partition(|id| draft.probe(*id).is_entangled());
        let attempt = |draft: &mut Draft<'_>, entangled_first: bool| {
            let mut opened =
                if entangled_first { entangled::place(draft, order, tier, &entangled) } else { Vec::new() };
            let put_off = pack(draft, order, tier, &plain);
            // A pod may have to be near one that had no home until now.
            opened.extend(entangled::place(draft, order, tier, &entangled));
            entangled::shrink_to_fit(draft, order, tier, &opened);
            put_off
        };
        let mut entangled_first = true;
        if !entangled.is_empty() && !plain.is_empty() && wanted.len() <= FEW_PODS {
            let [first, last] = [true, false].map(|entangled_first| {
                let mark = draft.mark();
                let put_off = attempt(draft, entangled_first).len();
                let homeless = wanted.iter().filter(|id| draft.promise(**id).host.is_none()).count();
                let outcome = (homeless.saturating_sub(put_off), draft.cost_of_purchases());
                draft.roll_back(mark);
                outcome
            });
            entangled_first = first <= last || order.only_full;
        }
        put_off.extend(attempt(draft, entangled_first));
        put_off.sort_unstable();
    }
    put_off
}

/// Packs pods that care for nothing but the node's labels and room.
fn pack(draft: &mut Draft<'_>, order: Purchase, tier: &[usize], wanted: &[PromiseId]) -> Vec<PromiseId> {
    let mut homeless = wanted.to_vec();
    let mut groups = tier.to_vec();
    // The spot share rises as on-demand machines are bought, so it rules no group out beforehand.
    groups.retain(|group| matches!(draft.may_buy(*group), Ok(()) | Err(Denial::SpotShare(_))));
    let mut put_off = Vec::new();
    loop {
        first_fit_all(draft, &mut homeless, Reach::ReadyOrComing(order.pool));
        homeless.retain(|id| {
            let spec = draft.promise(*id).spec.clone();
            groups.iter().any(|group| draft.fits_new_node(&spec, *group))
        });
        if homeless.is_empty() {
            return put_off;
        }
        let before = (homeless.len(), groups.len());
        let (mut moved, later) = pack_once(draft, order, &groups, &homeless);
        put_off.extend(later);
        put_off.sort_unstable();
        moved.retain(|id| draft.promise(*id).host.is_none() && put_off.binary_search(id).is_err());
        moved.sort_unstable();
        homeless = moved;
        groups.retain(|group| draft.may_buy(*group).is_ok());
        if homeless.len() >= before.0 && groups.len() == before.1 {
            return put_off;
        }
    }
}

/// Returns every promise that it packed, and those of them that were put off.
fn pack_once(
    draft: &mut Draft<'_>,
    order: Purchase,
    groups: &[usize],
    homeless: &[PromiseId],
) -> (Vec<PromiseId>, Vec<PromiseId>) {
    let survey = draft.survey;
    let bins = if order.reason == AddReason::PendingPods { starting_hosts(draft, order.pool) } else { Vec::new() };
    let mut items: Vec<(PromiseId, Start)> = homeless.iter().map(|id| (*id, Start::Unplaced)).collect();
    for (bin, (host, _)) in bins.iter().enumerate() {
        for id in draft.site(*host).promises.clone() {
            let is_free = matches!(draft.promise(id).need, Need::Pending(pod) if pod.nomination().is_none());
            if is_free && !draft.probe(id).is_entangled() {
                items.push((id, Start::Placed(bin)));
            }
        }
    }
    let specs: Vec<_> = items.iter().map(|(id, start)| (draft.promise(*id).spec.clone(), *start)).collect();
    let kinds: Vec<_> = groups.iter().map(|group| (*group, survey.groups[*group].cost)).collect();
    let mut problem = draft.pose(&specs, &bins, &kinds);
    // With one size of machine, pods that come later fill what is ordered now, and waiting gains nothing.
    let may_wait = order.only_full && problem.kinds.iter().any(|kind| kind.room != problem.kinds[0].room);
    let is_uniform = problem.classes.len() == 1;
    let is_plain = is_uniform && problem.kinds.len() == 1 || items.len() == 1;
    let steps = if may_wait || is_plain { 0 } else { packing::steps_for(items.len()) };
    let mut packing = solve_within(&mut problem, draft.pool_vacancies(order.pool), steps, survey.input.seed);

    items.iter().filter(|(_, start)| *start != Start::Unplaced).for_each(|(id, _)| draft.assign(*id, None));
    for ((host, _), added) in bins.iter().zip(&packing.added) {
        added.iter().for_each(|item| _ = draft.try_assign(items[*item].0, *host));
    }
    // Promises are numbered from the highest score down, so under a limit the largest pods are served.
    packing.bought.sort_by_key(|machine| machine.items.iter().map(|item| items[*item].0).min());
    let fullest = packing.bought.iter().map(|machine| machine.efficiency).fold(0.0, f64::max);
    let full = if is_uniform && packing.bought.len() > 1 { fullest.min(FULL) - 1e-9 } else { FULL };
    let mut put_off = Vec::new();
    for machine in &packing.bought {
        let ids: Vec<PromiseId> = machine.items.iter().map(|item| items[*item].0).collect();
        if may_wait && machine.efficiency < full {
            put_off.extend(ids);
        } else if let Some(host) =
            best_group(draft, groups[machine.kind], &ids).and_then(|it| draft.buy(it, order.reason))
        {
            ids.into_iter().for_each(|id| _ = draft.try_assign(id, host));
        }
    }
    (items.into_iter().map(|(id, _)| id).collect(), put_off)
}

/// The pool's hosts that the scheduler cannot use yet, so that their pods can still be swapped. The emptiest first.
fn starting_hosts(draft: &Draft<'_>, pool: usize) -> Vec<(HostId, Option<f64>)> {
    let is_starting = |host: &HostId| {
        let site = draft.site(*host);
        site.pool == Some(pool) && site.state == State::Open && !draft.is_ready(*host)
    };
    let mut hosts: Vec<HostId> = draft.board.ids().filter(is_starting).collect();
    hosts.sort_by_key(|host| Reverse(draft.board[*host].free().score().max(0.0).to_bits()));
    hosts.into_iter().take(REPACKED).map(|host| (host, None)).collect()
}

/// Where the cheapest mix has more machines than `max_nodes` allows, a fee on each tips it towards larger ones.
fn solve_within(problem: &mut Problem, vacancies: u32, steps: u64, seed: u64) -> Packing {
    let mut best = packing::solve(problem, steps, seed);
    let dearest = problem.kinds.iter().map(|kind| kind.price).fold(0.0, f64::max);
    for fee in [0.1, 1.0, 10.0] {
        if best.bought.len() <= vacancies as usize || problem.kinds.len() == 1 {
            break;
        }
        problem.kinds.iter_mut().for_each(|kind| kind.price += fee * dearest);
        let larger = packing::solve(problem, steps / 4, seed);
        if larger.bought.len() < best.bought.len() {
            best = larger;
        }
    }
    best
}

/// The group to buy for pods that were packed for `packed_for`: that one, or one as good in an emptier zone.
fn best_group(draft: &mut Draft<'_>, packed_for: usize, ids: &[PromiseId]) -> Option<usize> {
    let survey = draft.survey;
    let wanted = &survey.groups[packed_for];
    let mut specs: Vec<SharedSpec> = ids.iter().map(|id| draft.promise(*id).spec.clone()).collect();
    let mut load = Resources::default();
    specs.iter().for_each(|spec| load += &spec.requests);
    specs.dedup_by_key(|spec| spec.id());
    let needs_on_demand = matches!(draft.may_buy(packed_for), Err(Denial::SpotShare(_)));
    let is_as_good = |group: &usize| {
        let group = &survey.groups[*group];
        load.fits_in(&group.room) && (needs_on_demand || group.tier() == wanted.tier() && group.cost <= wanted.cost)
    };
    let mut groups: Vec<usize> = survey.pools[wanted.pool].groups.clone().filter(is_as_good).collect();
    groups.sort_by(|a, b| preference(draft, *a, *b, |group| survey.groups[group].cost));
    let holds_all =
        |draft: &mut Draft<'_>, group| group == packed_for || specs.iter().all(|it| draft.fits_new_node(it, group));
    groups.into_iter().find(|group| draft.may_buy(*group).is_ok() && holds_all(draft, *group))
}

/// Which of two groups to buy: by tier, then by `cost`, then the one in the emptier zone, then the smaller.
pub(super) fn preference(draft: &Draft<'_>, a: usize, b: usize, cost: impl Fn(usize) -> f64) -> Ordering {
    let groups = &draft.survey.groups;
    let zone = |group: usize| groups[group].template().and_then(|template| template.labels.zone());
    let crowd = |group: usize| {
        let in_zone = draft.survey.pools[groups[group].pool].groups.clone().filter(|other| zone(*other) == zone(group));
        (in_zone.map(|other| draft.group_fleets[other].staying).sum::<u32>(), draft.group_fleets[group].staying)
    };
    (groups[a].tier().cmp(&groups[b].tier()))
        .then_with(|| cost(a).total_cmp(&cost(b)))
        .then_with(|| groups[a].cost.total_cmp(&groups[b].cost))
        .then_with(|| crowd(a).cmp(&crowd(b)))
}
