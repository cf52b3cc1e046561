//! Checks that nothing is bought for part of a gang, and that no member is evicted to save money.

use std::collections::BTreeMap;

use ebbtide_model::PodSpec;
use rustc_hash::FxHashMap;

use super::facts::Facts;
use crate::{Home, UnplacedReason};

pub fn check(facts: &Facts<'_>, found: &mut Vec<String>) {
    let least = |spec: &PodSpec| facts.cluster.gang_rule(spec).map_or(0, |rule| rule.min_members);
    for leaving in
        facts.leaving().filter(|it| it.evicts_by_choice() && it.is_new && it.removal.reason.is_for_lack_of_use())
    {
        let members = leaving.tenants().filter(|pod| least(&pod.spec) > 1);
        found.extend(members.map(|pod| format!("the gang member {} is evicted for a saving", pod.key())));
    }
    if facts.cluster.pod_groups.is_empty() {
        return;
    }
    let homes: FxHashMap<_, _> = facts.plan.placed.iter().map(|it| (&it.pod, &it.home)).collect();
    let unplaced: FxHashMap<_, _> = facts.plan.unplaced.iter().map(|it| (&it.pod, it.reason)).collect();
    // For each gang: how many more members it needs, and whether a machine is bought for one.
    let mut gangs: BTreeMap<_, (u32, bool)> = BTreeMap::new();
    for pod in facts.cluster.pods().filter(|pod| least(&pod.spec) > 1) {
        let (lacking, is_bought_for) =
            gangs.entry((&pod.spec.namespace, &pod.spec.gang)).or_insert((least(&pod.spec), false));
        let home = homes.get(&pod.key());
        let is_paced = unplaced.get(&pod.key()) == Some(&UnplacedReason::MaxAdd);
        let has_room = pod.node.is_some() || pod.nomination().is_some() || home.is_some() || is_paced;
        *lacking = lacking.saturating_sub(has_room.into());
        *is_bought_for |= matches!(home, Some(Home::New { .. }));
    }
    let partial = gangs.into_iter().filter(|(_, (lacking, is_bought_for))| *lacking > 0 && *is_bought_for);
    found.extend(
        partial.map(|((_, gang), (lacking, _))| format!("{gang:?} is bought for, and {lacking} members have no room")),
    );
}
