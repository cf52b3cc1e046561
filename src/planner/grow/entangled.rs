//! Buys for pods whose fit depends on where other pods are. They are placed one at a time, by the rules themselves.

use ebbtide_model::{PodSpec, Resources};

use super::purchase::{Purchase, preference};
use crate::draft::{Draft, PromiseId, Reach, State, is_exclusive};
use crate::fit::HostId;

/// Returns the hosts that it bought.
pub fn place(draft: &mut Draft<'_>, order: Purchase, tier: &[usize], wanted: &[PromiseId]) -> Vec<HostId> {
    let survey = draft.survey;
    let mut opened = Vec::new();
    let mut hopeless = None;
    for (done, &id) in wanted.iter().enumerate() {
        let spec = draft.promise(id).spec.clone();
        if draft.promise(id).host.is_some() || hopeless == Some(spec.id()) {
            continue;
        }
        hopeless = None;
        if draft.first_fit(id, Reach::ReadyOrComing(order.pool)) {
            continue;
        }
        let sharers = if is_exclusive(&spec) { 1 } else { wanted.len() - done };
        let each = |group: usize| survey.groups[group].cost / copies(&spec, &survey.groups[group].room, sharers);
        let mut groups: Vec<usize> = tier.iter().copied().filter(|group| draft.may_buy(*group).is_ok()).collect();
        groups.sort_by(|a, b| preference(draft, *a, *b, each));
        let group = groups.into_iter().find(|group| draft.fits_new_node(&spec, *group));
        match group.and_then(|group| draft.buy(group, order.reason)) {
            Some(host) if draft.try_assign(id, host) => opened.push(host),
            Some(host) => draft.set_state(host, State::Absent),
            None => hopeless = Some(spec.id()),
        }
    }
    opened
}

/// How many such pods the room holds, up to `most`.
fn copies(spec: &PodSpec, room: &Resources, most: usize) -> f64 {
    let held = spec.requests.iter().map(|(name, amount)| room.get(name) / amount).min();
    held.unwrap_or(1).clamp(1, most as i64) as f64
}

/// Swaps each of these hosts for the cheapest one in its zone that holds what it ended up with.
pub fn shrink_to_fit(draft: &mut Draft<'_>, order: Purchase, tier: &[usize], opened: &[HostId]) {
    let groups = &draft.survey.groups;
    let mut by_cost = tier.to_vec();
    by_cost.sort_by(|a, b| groups[*a].cost.total_cmp(&groups[*b].cost));
    for &host in opened {
        let ids = draft.site(host).promises.clone();
        let mut load = Resources::default();
        draft.promises_on(host).for_each(|promise| load += &promise.spec.requests);
        let cost = draft.site(host).group.map_or(0.0, |group| groups[group].cost);
        for &group in by_cost.iter().take_while(|group| groups[**group].cost < cost) {
            let zone = groups[group].template().and_then(|template| template.labels.zone());
            if load.fits_in(&groups[group].room) && zone == draft.zone(host) && swap(draft, order, host, group, &ids) {
                break;
            }
        }
    }
}

fn swap(draft: &mut Draft<'_>, order: Purchase, host: HostId, group: usize, ids: &[PromiseId]) -> bool {
    let mark = draft.mark();
    ids.iter().for_each(|id| draft.assign(*id, None));
    draft.set_state(host, State::Absent);
    let cheaper = draft.may_buy(group).ok().and_then(|()| draft.buy(group, order.reason));
    let swapped = cheaper.is_some_and(|cheaper| ids.iter().all(|id| draft.try_assign(*id, cheaper)));
    if !swapped {
        draft.roll_back(mark);
    }
    swapped
}
