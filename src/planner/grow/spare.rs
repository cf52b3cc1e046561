//! Capacity that no pod waits for: headroom, `min_nodes` and the setpoint.

use ebbtide_model::config::Headroom;
use ebbtide_model::{PODS, PodSpec, Selector, SharedSpec, Toleration};

use super::first_fit_all;
use super::purchase::{Purchase, preference, purchase};
use crate::draft::{Draft, Need, Reach, State};
use crate::fit::admits;
use crate::floors::Floors;
use crate::verdict::Verdicts;
use crate::{AddReason, ReclaimReason};

/// No pool can hold more pods than this for each of its nodes.
const MOST_PODS_A_NODE: u32 = 1000;

pub fn keep_spare(draft: &mut Draft<'_>, floors: &Floors, verdicts: &mut Verdicts) {
    let (survey, pool) = (draft.survey, floors.pool);
    keep_headroom(draft, pool, verdicts);

    for group in survey.pools[pool].groups.clone() {
        let least = survey.groups[group].listing().map_or(0, |listing| listing.min);
        let only_this = |other: usize| (other == group).then_some(0.0);
        while draft.group_fleets[group].staying < least && supply(draft, pool, AddReason::MinNodes, only_this, verdicts)
        {
        }
    }
    let cheapest = |group: usize| Some(survey.groups[group].cost);
    while draft.fleets[pool].staying_weight < floors.min_nodes
        && supply(draft, pool, AddReason::MinNodes, cheapest, verdicts)
    {}

    let useful = if floors.may_grow { groups_for_its_pods(draft, pool) } else { Vec::new() };
    while let Some((resource, load)) = floors.load(draft).filter(|(_, load)| floors.may_grow && *load > 1.0) {
        // Capacity beyond what is missing is worth nothing, or a large machine would be bought for a small gap.
        let missing = (load - 1.0) * floors.setpoint.unwrap_or(1.0) * floors.capacity(draft, &resource);
        // A node whose own daemons use more than the setpoint would never bring the pool down to it.
        let cost_a_unit = |group: usize| {
            let group = useful.contains(&group).then(|| &survey.groups[group])?;
            let all = group.template()?.allocatable.get(&resource);
            let (used, capacity) = floors.usage.daemons.split(all, all - group.room.get(&resource));
            let gained = capacity * floors.setpoint? - used;
            (gained > 0.0).then(|| group.cost / gained.min(missing))
        };
        if !supply(draft, pool, AddReason::Setpoint, cost_a_unit, verdicts) {
            break;
        }
    }
}

/// The groups whose nodes would admit one of the pool's pods, or all of them if none would.
fn groups_for_its_pods(draft: &Draft<'_>, pool: usize) -> Vec<usize> {
    let (survey, groups) = (draft.survey, draft.survey.pools[pool].groups.clone());
    let admits_one = |group: &usize| {
        let node = survey.groups[*group].trial_node();
        let mut pods = draft.members_of(pool).filter_map(|(_, member)| member.largest);
        node.is_some_and(|node| pods.any(|pod| admits(&pod.spec, node).is_ok()))
    };
    let useful: Vec<usize> = groups.clone().filter(admits_one).collect();
    if useful.is_empty() { groups.collect() } else { useful }
}

/// Gains one node from the groups that have a `cost`: by calling off a drain, or else by buying.
fn supply(
    draft: &mut Draft<'_>,
    pool: usize,
    reason: AddReason,
    cost: impl Fn(usize) -> Option<f64>,
    verdicts: &mut Verdicts,
) -> bool {
    let will_do = |host: &_| draft.site(*host).group.and_then(&cost).is_some();
    if let Some(host) = draft.reclaimable(pool).into_iter().find(will_do) {
        draft.keep_after_all(host, State::Open);
        verdicts.reclaim(host, ReclaimReason::Needed, format!("the pool needs it for its {reason}"));
        return true;
    }
    let groups = draft.survey.pools[pool].groups.clone();
    let usable = groups.filter(|group| cost(*group).is_some() && draft.may_buy(*group).is_ok());
    let best = usable.min_by(|a, b| preference(draft, *a, *b, |group| cost(group).unwrap_or(f64::MAX)));
    best.and_then(|group| draft.buy(group, reason)).is_some()
}

fn keep_headroom(draft: &mut Draft<'_>, pool: usize, verdicts: &mut Verdicts) {
    let config = draft.survey.pools[pool].config;
    let mut shapes: Vec<&Headroom> = config.headroom.iter().collect();
    shapes.sort_by(|a, b| b.requests.score().total_cmp(&a.requests.score()));
    let mut homeless = Vec::new();
    for shape in shapes {
        let spec = stand_in(draft, pool, shape);
        let count = shape.count.min(config.max_nodes.saturating_mul(MOST_PODS_A_NODE));
        homeless.extend((0..count).map(|_| draft.need(spec.clone(), Need::Headroom)));
    }
    first_fit_all(draft, &mut homeless, Reach::ReadyOrComing(pool));
    if homeless.is_empty() {
        return;
    }
    for host in draft.reclaimable(pool) {
        let (mark, mut left) = (draft.mark(), homeless.clone());
        draft.keep_after_all(host, State::Open);
        first_fit_all(draft, &mut left, Reach::ReadyOrComing(pool));
        if left.len() == homeless.len() {
            draft.roll_back(mark);
        } else {
            homeless = left;
            verdicts.reclaim(host, ReclaimReason::Needed, "the pool needs it for its headroom");
        }
    }
    purchase(draft, Purchase { pool, reason: AddReason::Headroom, only_full: false }, &homeless);
}

/// A pod that stands for a shape of headroom. It runs only in the pool, and tolerates the taints of its groups.
fn stand_in(draft: &Draft<'_>, pool: usize, shape: &Headroom) -> SharedSpec {
    let facts = &draft.survey.pools[pool];
    let mut node_selector = facts.config.selector();
    node_selector.requirements.extend(Selector::from_labels(&shape.node_selector).requirements);
    let templates = draft.survey.groups[facts.groups.clone()].iter().filter_map(|group| group.template());
    let taints = templates.flat_map(|template| &template.taints);
    let tolerations =
        taints.map(|taint| Toleration { key: Some(taint.key.clone()), ..Toleration::default() }).collect();
    let mut requests = shape.requests.clone();
    requests.set(PODS, 1);
    PodSpec { requests, node_selector, tolerations, ..PodSpec::default() }.into()
}
