//! Checks that the plan removes, destroys and evicts only what is ours and what nothing protects.

use ebbtide_model::config::{Mode, Pool};
use ebbtide_model::snapshot::Answer;
use ebbtide_model::{GroupKey, MachineState, Pod, keys};
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::{Facts, Leaving};
use super::pins;
use crate::{PoolPlan, RemoveReason};

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    // No blocker applies to a draining node once its machine is being deleted.
    let is_deleting = |leaving: &Leaving<'_>| {
        let machine = facts.owners.get(leaving.node.name.as_str()).and_then(|owner| owner.machine);
        !leaving.is_new && machine.is_some_and(|machine| machine.state == MachineState::Deleting)
    };
    for leaving in facts.leaving().filter(|leaving| !is_deleting(leaving)) {
        let objections =
            [not_ours, false_reason, blocked, protected, lacks_a_target].map(|check| check(facts, leaving));
        let name = &leaving.node.name;
        found.extend(objections.into_iter().flatten().map(|why| format!("node {name} is removed, but {why}")));
    }
    for (pool, planned) in facts.pools() {
        check_evictions(facts, pool, planned, found);
        for destruction in &planned.destroy {
            let group = facts.groups.get(&GroupKey { pool: pool.name.clone(), group: destruction.group.clone() });
            if !group.is_some_and(|group| group.without_node.iter().any(|machine| machine.id == destruction.machine)) {
                found.push(format!("machine {} is destroyed, but has a Node or is not listed", destruction.machine));
            }
        }
    }
}

fn not_ours(facts: &Facts<'_>, Leaving { pool, removal, node, .. }: Leaving<'_>) -> Option<String> {
    if node.is_always_permanent() {
        return Some("it is permanent".to_owned());
    }
    let Some(owner) = facts.owners.get(node.name.as_str()) else {
        return Some("it is of no group".to_owned());
    };
    let is_named_rightly = (&owner.group.pool, &owner.group.group) == (&pool.name, &removal.group)
        && owner.machine.map(|machine| &machine.id) == removal.machine.as_ref();
    (!is_named_rightly).then(|| "the plan names another group or machine for it".to_owned())
}

/// These reasons lift protections, so they must be true.
fn false_reason(facts: &Facts<'_>, Leaving { removal, node, is_new, .. }: Leaving<'_>) -> Option<String> {
    let machine = facts.owners.get(node.name.as_str()).and_then(|owner| owner.machine);
    let was_asked_for = !is_new || node.annotations.contains(keys::DRAIN_REASON);
    let is_true = match removal.reason {
        RemoveReason::Dead => !node.ready,
        RemoveReason::Interrupted => was_asked_for || machine.is_some_and(|machine| machine.interrupted),
        RemoveReason::AtRisk => was_asked_for || machine.is_some_and(|machine| machine.at_risk),
        RemoveReason::Requested => was_asked_for,
        RemoveReason::Underused | RemoveReason::Replaced | RemoveReason::TtlExpired => true,
        // These have a check of their own.
        RemoveReason::Migration | RemoveReason::MaxUptime | RemoveReason::Drifted => true,
        RemoveReason::Sick | RemoveReason::DaemonShutOut => true,
    };
    (!is_true).then(|| format!("it is not {}", removal.reason))
}

/// What stops a drain from beginning.
fn blocked(facts: &Facts<'_>, leaving: Leaving<'_>) -> Option<String> {
    let Leaving { pool, removal, node, is_new, .. } = leaving;
    if !is_new || !leaving.is_chosen() {
        return None;
    }
    let mut brakes = facts.brakes().filter(|brake| brake.covers(&pool.name, Some(&removal.group), Some(&node.name)));
    let view = facts.group_of(&node.name).and_then(|group| group.view);
    let is_cordoned = node.cordoned && removal.reason != RemoveReason::TtlExpired;
    let is_handled_elsewhere = is_cordoned || node.has_foreign_drain_taint(&facts.config.drain_taint);
    if let Some(brake) = brakes.find(|brake| brake.kind.stops_removal()) {
        Some(format!("the brake {} is on", brake.kind))
    } else if pool.mode == Mode::GrowOnly {
        Some("its pool only grows".to_owned())
    } else if view.is_some_and(|view| matches!(view.answer, Answer::Failed { .. })) {
        Some("its provider did not answer".to_owned())
    } else if is_handled_elsewhere && removal.reason != RemoveReason::Dead {
        Some("someone else cordoned it or is draining it".to_owned())
    } else {
        None
    }
}

fn protected(facts: &Facts<'_>, leaving: Leaving<'_>) -> Option<String> {
    let (config, now) = (facts.config, facts.input.now);
    if !leaving.is_chosen() {
        return None;
    }
    if let Some(key) = pins::node_pin(leaving.node, now) {
        return Some(format!("it has {key}"));
    }
    // A passive drain disturbs no pod.
    let disturbs_pods = leaving.evicts_by_choice() || leaving.removal.reason == RemoveReason::Dead;
    leaving.tenants().find_map(|pod| {
        let why = if disturbs_pods && pins::is_pinned(config, pod, now) {
            "is pinned"
        } else {
            pins::blocker(config, &leaving.pool.scale_down.evict, pod).filter(|_| leaving.evicts_by_choice())?
        };
        Some(format!("its pod {} {why}", pod.key()))
    })
}

fn lacks_a_target(facts: &Facts<'_>, leaving: Leaving<'_>) -> Option<String> {
    let mut moved = FxHashSet::default();
    for each in &leaving.removal.moves {
        if !moved.insert(&each.pod) || facts.cluster.pod_on(&leaving.node.name, &each.pod).is_none() {
            return Some(format!("pod {} is moved twice, or is not on it", each.pod));
        }
    }
    // The other pods wait for the end of a surge, and need their targets only then.
    let evicts_plainly = || {
        facts
            .plan
            .pools
            .iter()
            .flat_map(|pool| &pool.steps.evictions)
            .any(|it| it.node == leaving.node.name && it.surge.is_none())
    };
    if leaving.tenants().any(|pod| pod.surging) && !evicts_plainly() {
        return None;
    }
    let needs_target = |pod: &&Pod| {
        leaving.evicts_by_choice()
            && !pod.surging
            && !facts.config.pods.is_filler(&pod.spec)
            && !pins::is_left_to_finish(facts.config, pod)
    };
    let left = leaving.tenants().filter(needs_target).map(Pod::key).find(|key| !moved.contains(key));
    left.map(|key| format!("its pod {key} has no home"))
}

fn check_evictions<'a>(facts: &Facts<'a>, pool: &'a Pool, planned: &'a PoolPlan, found: &mut Vec<String>) {
    let by_node: FxHashMap<_, _> = facts.leaving_from(pool, planned).map(|each| (&each.node.name, each)).collect();
    for eviction in &planned.steps.evictions {
        let pod = facts.cluster.pod_on(&eviction.node, &eviction.pod.key).filter(|pod| pod.uid == eviction.pod.uid);
        let why = match (by_node.get(&eviction.node), pod) {
            (None, _) => "its node is not removed",
            (_, None) => "it is not on that node",
            (_, Some(pod)) if !pod.must_leave() => "it goes with its node",
            (Some(leaving), _) if leaving.removal.waits_for_replacement => "its node waits for a replacement",
            (Some(leaving), Some(pod))
                if leaving.is_chosen() && (pool.drain.passive || pins::is_left_to_finish(facts.config, pod)) =>
            {
                "it is to be left to finish"
            }
            _ => continue,
        };
        found.push(format!("pod {} is evicted from {}, but {why}", eviction.pod.key, eviction.node));
    }
}
