//! Checks that every purchase is for a pod or has another valid reason.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_model::snapshot::Answer;
use ebbtide_model::{GroupKey, Name};

use super::facts::{Facts, GroupFacts};
use super::migrations;
use crate::{AddReason, Addition, Home};

type Indices<'a> = BTreeMap<&'a GroupKey, BTreeSet<u32>>;

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    let (mut new, mut ordered) = (Indices::new(), Indices::new());
    for home in facts.homes() {
        match home {
            Home::New { group, index, .. } => new.entry(group).or_default().insert(*index),
            Home::Ordered { group, index, .. } => ordered.entry(group).or_default().insert(*index),
            Home::Node(_) => continue,
        };
    }
    for (key, indices) in &new {
        if indices.last().is_some_and(|last| *last >= facts.groups.get(key).map_or(0, |group| group.added)) {
            found.push(format!("a pod's home is a machine of {key} that is not bought"));
        }
    }
    for (key, indices) in &ordered {
        if indices.len() as u32 > facts.groups.get(key).map_or(0, GroupFacts::not_joined) {
            found.push(format!("pods have homes on more machines of {key} than are on order"));
        }
    }
    for (pool, planned) in facts.pools() {
        let mut for_pods: BTreeMap<GroupKey, u32> = BTreeMap::new();
        for add in &planned.add {
            let key = GroupKey { pool: pool.name.clone(), group: add.group.clone() };
            match facts.groups.get(&key) {
                None => found.push(format!("{key} grows, and is no group")),
                Some(group) => found.extend(objection(facts, group, add).map(|why| format!("{key} grows {why}"))),
            }
            if matches!(add.reason, AddReason::PendingPods | AddReason::Replacement) {
                *for_pods.entry(key).or_default() += add.count;
            }
        }
        for (key, count) in for_pods {
            let used = new.get(&key).map_or(0, BTreeSet::len) as u32;
            if count > used {
                found.push(format!("{count} machines of {key} are bought for pods, and only {used} get any"));
            }
        }
    }
}

fn objection(facts: &Facts<'_>, group: &GroupFacts<'_>, add: &Addition) -> Option<String> {
    let (pool, reason) = (group.pool, add.reason);
    let mut brakes = facts.brakes().filter(|brake| brake.covers(&pool.name, Some(&group.group.name), None));
    if let Some(brake) = brakes.find(|brake| brake.kind.stops_growth()) {
        return Some(format!("under the brake {}", brake.kind));
    }
    if group.view.is_some_and(|view| matches!(view.answer, Answer::Failed { .. })) {
        return Some("though its provider did not answer".to_owned());
    }
    if group.template(add.offerings.first()).is_none() {
        return Some("though nothing is known of its nodes".to_owned());
    }
    if let Some(name) = add.offerings.iter().find(|name| !is_on_offer(group, name)) {
        return Some(format!("by {name}, which is not on offer to it"));
    }
    let provider_min = group.view.and_then(|view| view.latest()).map_or(0, |listing| listing.min);
    let is_justified = match reason {
        AddReason::PendingPods | AddReason::Replacement => true,
        AddReason::MinNodes => pool.min_nodes > 0 || !pool.timetable.is_empty() || provider_min > 0,
        AddReason::Setpoint => pool.setpoint.is_some(),
        AddReason::Headroom => !pool.headroom.is_empty(),
        AddReason::ProvisioningRequest => pool.provisioning_requests && !facts.cluster.provisioning_requests.is_empty(),
        AddReason::CapacityBuffer => pool.capacity_buffers && !facts.cluster.capacity_buffers.is_empty(),
        AddReason::Repair => facts.cluster.nodes.values().any(|node| migrations::needs_repair(facts, pool, node)),
        AddReason::Migration => {
            pool.max_uptime.is_some()
                || facts.owners.values().any(|it| it.machine.is_some_and(|it| it.drifted))
                || migrations::open_for(facts, pool).next().is_some()
        }
        AddReason::Prescaling => migrations::open_for(facts, pool).next().is_some(),
        AddReason::Requested => false,
    };
    (!is_justified).then(|| format!("for {reason}, which is not set"))
}

fn is_on_offer(group: &GroupFacts<'_>, name: &Name) -> bool {
    let Some((view, catalogue)) = group.view.and_then(|view| Some((view, view.latest()?.catalogue.as_ref()?))) else {
        return true;
    };
    catalogue.entry(name).is_some_and(|entry| {
        let mut requirements = group.group.requirements.iter().flat_map(|it| &it.requirements);
        entry.is_available
            && entry.price().is_some()
            && !view.sold_out.contains(name)
            && requirements.all(|rule| entry.template.labels.get(&rule.key).is_none_or(|it| rule.accepts(Some(it))))
    })
}
