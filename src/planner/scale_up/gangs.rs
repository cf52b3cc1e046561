//! Places the waiting members of each gang: enough of them for the gang to start, or none.

use std::collections::BTreeSet;

use ebbtide_model::config::Mode;
use ebbtide_model::{Name, Pod, Requirement, SharedSpec, keys};

use super::demand::{Demand, unfinished_wait};
use super::diagnosis::why_not_all;
use crate::facts::{ClusterFacts, Gang};
use crate::provisioning::Whole;
use crate::simulation::{PlacementCause, PlacementHints, Simulation};
use crate::{AddReason, Unplaced, UnplacedReason};

/// At most this many values of a gang's topology key are tried.
const MOST_DOMAINS: usize = 64;

type Refusal = (Option<usize>, UnplacedReason, String);

/// The oldest gang comes first. Members that a gang can start without are left in `demand` as ordinary pods.
pub fn place_gangs<'a>(simulation: &mut Simulation<'a>, demand: &mut Demand<'a>, hinted: &PlacementHints<'a>) {
    let facts = simulation.facts;
    for (gang, members) in std::mem::take(&mut demand.gangs) {
        if let Err((pool, reason, detail)) = place_gang(simulation, demand, (gang, &members), hinted) {
            let (pool, detail) =
                (pool.map(|pool| facts.pools[pool].config.name.clone()), format!("its gang {} {detail}", gang.name));
            let unplaced = |pod: &Pod| Unplaced { pod: pod.key(), reason, detail: detail.clone(), pool: pool.clone() };
            simulation.given_up.extend(members.iter().map(|pod| pod.spec.clone()));
            demand.refused.extend(members.into_iter().map(|pod| (pod, unplaced(pod))));
        }
    }
}

fn place_gang<'a>(
    simulation: &mut Simulation<'a>,
    demand: &mut Demand<'a>,
    (gang, members): (&Gang<'a>, &[&'a Pod]),
    hinted: &PlacementHints<'a>,
) -> Result<(), Refusal> {
    let facts = simulation.facts;
    if let Some(what) = gang.rule.and_then(|rule| rule.unmodelled.as_ref()) {
        return Err((None, UnplacedReason::NotModelled, format!("is not modelled: {what}")));
    }
    let (needed, extra) = split(gang, members).map_err(|detail| (None, UnplacedReason::Gang, detail))?;
    let mut pools = facts.pool_order();
    pools.retain(|pool| members.iter().any(|pod| facts.pools[*pool].config.pods.admits(&pod.spec)));
    if let Some(&pool) =
        pools.first().filter(|pool| needed.iter().any(|pod| unfinished_wait(facts, **pool, pod).is_some()))
    {
        return Err((Some(pool), UnplacedReason::Waiting, "has not yet waited for long enough".into()));
    }
    // A pool that only observes buys nothing, so it must not share a gang with a pool that does.
    let (observing, acting): (Vec<usize>, _) =
        pools.iter().partition(|pool| facts.pools[**pool].config.mode == Mode::Observe);
    let mut sets = vec![acting, observing];
    sets.retain(|pools| !pools.is_empty());
    sets.resize(sets.len().max(1), Vec::new());
    // Members that are packed together share machines best, so all are tried before the minimum.
    let choices = [(members, &[][..]), (&needed, &extra)];
    let mut refusal = (None, format!("needs {} members in a topology domain that no node or group has", needed.len()));
    let choices = &choices[..1 + usize::from(!extra.is_empty())];
    for (pools, &(pods, extra)) in sets.iter().flat_map(|pools| choices.iter().map(move |choice| (pools, choice))) {
        let whole = |domain: &Option<Requirement>| {
            let causes = pods.iter().map(|pod| PlacementCause::Pending(pod));
            let pods = specs_in(facts, pods, domain).into_iter().zip(causes).collect();
            Whole { pods, pools, reason: AddReason::PendingPods, hinted }
        };
        let mut best = None;
        for domain in domains(facts, gang) {
            match whole(&domain).estimate(simulation, |simulation, left| why_not_all(simulation, pods.len(), left)) {
                Ok(estimate) if best.as_ref().is_none_or(|(least, _)| estimate < *least) => {
                    best = Some((estimate, domain))
                }
                Ok(_) => {}
                Err(why) => refusal = why,
            }
        }
        let Some((_, domain)) = best else { continue };
        let failed =
            || (None, UnplacedReason::PurchasesDidNotHelp, "was not helped by the machines bought for it".into());
        for (id, pod) in whole(&domain).place(simulation).ok_or_else(failed)?.into_iter().zip(pods) {
            demand.pods.push((id, pod));
            if let (None, Some(&pool)) = (simulation.placement(id).node_id, pools.first()) {
                demand.delay(id, pool, UnplacedReason::MaxAdd, "other machines for its gang are starting first".into());
            }
        }
        for (spec, pod) in specs_in(facts, extra, &domain).into_iter().zip(extra) {
            demand.pods.push((simulation.add_placement(spec, PlacementCause::Pending(pod)), pod));
        }
        return Ok(());
    }
    Err((refusal.0, UnplacedReason::Gang, refusal.1))
}

/// Splits the waiting members into those that the gang needs in order to start, the smallest that will do, and the
/// others. Both lists keep their order.
fn split<'a>(gang: &Gang<'a>, members: &[&'a Pod]) -> Result<(Vec<&'a Pod>, Vec<&'a Pod>), String> {
    // The scheduler is making room for these.
    let nominated = gang.unbound.iter().filter(|pod| pod.nomination().is_some_and(|it| !it.ours));
    let placed = Vec::from_iter(gang.bound.iter().chain(nominated));
    let mut is_needed = vec![false; members.len()];
    let tasks = gang.rule.iter().flat_map(|rule| &rule.min_by_task).map(|(task, least)| (Some(task), *least as usize));
    for (task, least) in tasks.chain([(None, gang.min_members())]) {
        let is_of_it = |pod: &Pod| task.is_none_or(|task| pod.spec.annotations.has(keys::VOLCANO_TASK, task));
        let mut count = placed.iter().filter(|pod| is_of_it(pod)).count();
        count += members.iter().zip(&is_needed).filter(|(pod, is_needed)| **is_needed && is_of_it(pod)).count();
        for (pod, is_needed) in members.iter().zip(&mut is_needed).rev() {
            if count < least && !*is_needed && is_of_it(pod) {
                (*is_needed, count) = (true, count + 1);
            }
        }
        if count < least {
            let of_task = task.map(|task| format!(" of the task {task}")).unwrap_or_default();
            return Err(format!("needs {least} members{of_task}, and has {count} that could run"));
        }
    }
    let part =
        |wanted: bool| members.iter().zip(&is_needed).filter(|(_, it)| **it == wanted).map(|(pod, _)| *pod).collect();
    Ok((part(true), part(false)))
}

/// What the gang's nodes could be required to have. A gang with no topology key has the one choice of nothing.
fn domains(facts: &ClusterFacts<'_>, gang: &Gang<'_>) -> Vec<Option<Requirement>> {
    let Some(key) = gang.rule.and_then(|rule| rule.topology_key.as_ref()) else { return vec![None] };
    let running = gang.bound.iter().find_map(|pod| facts.cluster.nodes.get(pod.node.as_ref()?)?.labels.get(key));
    let offered = facts.offerings.all().iter().filter_map(|it| it.template()?.labels.get(key));
    let mut seen = BTreeSet::new();
    let values = offered.chain(facts.nodes.iter().filter_map(|it| it.node.labels.get(key)));
    let values = values
        .filter(|value| *value != keys::SOME_ZONE && running.is_none_or(|own| own == *value) && seen.insert(*value));
    values.take(MOST_DOMAINS).map(|value: &Name| Some(Requirement::equals(key.clone(), value.clone()))).collect()
}

/// Adjacent members that share a spec still share one.
fn specs_in(facts: &ClusterFacts<'_>, pods: &[&Pod], domain: &Option<Requirement>) -> Vec<SharedSpec> {
    let specs = Vec::from_iter(pods.iter().map(|pod| facts.lookups.pending(facts.cluster, pod)));
    let Some(domain) = domain else { return specs };
    let confined = |alike: &[SharedSpec]| vec![alike[0].confined([domain.clone()]); alike.len()];
    specs.chunk_by(|a, b| a.id() == b.id()).flat_map(confined).collect()
}
