//! Stops buying for a workload when the machines bought for it do not help.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Demand;
use crate::model::{Brake, BrakeKind, Name, Pod, Time};
use crate::planner::draft::{Draft, Origin};
use crate::planner::fit::admits;
use crate::planner::memory::Attempt;
use crate::planner::survey::{Member, Standing, Survey};
use crate::planner::{Unplaced, UnplacedReason};

/// After this many purchases in vain, the next is the last for a while.
const MOST_FAILURES: u32 = 2;
/// That while, as a multiple of `startup_timeout`.
const HOLD: u32 = 4;
/// Keeps the stored state small. The workloads beyond it get their turn as these are served.
const MOST_TRACKED: usize = 100;
/// A Node's creation time is in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

fn workload_of(pod: &Pod) -> Name {
    let (kind, name) = pod.spec.owner.as_ref().map_or(("Pod", &pod.name), |owner| (&owner.kind, &owner.name));
    format!("{}/{kind}/{name}", pod.spec.namespace).into()
}

/// Takes the pods of held workloads out of `waiting`.
pub fn take_held<'a>(survey: &Survey<'_>, waiting: &mut Vec<&'a Pod>) -> (Vec<(&'a Pod, Unplaced)>, Vec<Brake>) {
    let (mut held, mut brakes) = (Vec::new(), Vec::new());
    for pool in &survey.pools {
        for (workload, attempt) in &pool.timers.attempts {
            let Some(until) = attempt.held_until.filter(|until| !survey.has_passed(*until)) else { continue };
            let is_its = |pod: &Pod| workload_of(pod) == *workload;
            if waiting.iter().filter(|pod| is_its(pod)).count() < attempt.waiting as usize {
                continue;
            }
            let detail = format!("machines bought for {workload} did not help it; the next is tried at {until}");
            for pod in waiting.extract_if(.., |pod| is_its(pod)) {
                let (reason, pool) = (UnplacedReason::PurchasesDidNotHelp, Some(pool.config.name.clone()));
                held.push((pod, Unplaced { pod: pod.key(), reason, detail: detail.clone(), pool }));
            }
            let brake = Brake::on_pool(BrakeKind::FutilePurchases, &pool.config.name, detail);
            brakes.push(Brake { until: Some(until), ..brake });
        }
    }
    (held, brakes)
}

/// Where the waiting pods of one workload stand.
struct Situation<'a> {
    pod: &'a Pod,
    waiting: u32,
    on_ready_nodes: u32,
    /// The groups that this plan buys from for them.
    bought_from: BTreeSet<usize>,
    is_held: bool,
}

pub fn remember_attempts(draft: &Draft<'_>, demand: &Demand<'_>, pool: usize) -> BTreeMap<Name, Attempt> {
    let survey = draft.survey;
    let (facts, now) = (&survey.pools[pool], survey.input.now);
    let mut attempts = BTreeMap::new();
    if facts.timers.attempts.is_empty() && draft.fleets[pool].bought == 0 {
        return attempts;
    }
    let timeout = facts.config.startup_timeout;
    let mut vacancies = MOST_TRACKED.saturating_sub(facts.timers.attempts.len());
    for (workload, situation) in situations(draft, demand, pool) {
        let earlier = facts.timers.attempts.get(&workload).filter(|earlier| match earlier.held_until {
            Some(_) => situation.is_held,
            None => situation.waiting >= earlier.waiting && !has_run_since(draft, pool, earlier.bought, situation.pod),
        });
        let mut attempt = match earlier {
            Some(earlier) => earlier.clone(),
            None if !situation.bought_from.is_empty() && vacancies > 0 => {
                vacancies -= 1;
                Attempt { waiting: situation.waiting, failures: 0, bought: now, held_until: None }
            }
            None => continue,
        };
        let is_useless = |member: &Member<'_>| {
            let mut room = member.node.allocatable.clone();
            room -= &member.totals.daemons;
            admits(&situation.pod.spec, member.node).is_err() || !situation.pod.spec.requests.fits_in(&room)
        };
        // A node of another group was bought for other pods, and says nothing against this purchase.
        let is_alike = |member: &&Member<'_>| member.group.is_some_and(|group| situation.bought_from.contains(&group));
        if earlier.is_some() && joined_since(draft, pool, attempt.bought).filter(is_alike).any(is_useless) {
            // A node of this very second must not count again.
            (attempt.failures, attempt.bought) = (attempt.failures + 1, now.next_second());
        }
        // The pods seem to fit, and yet the scheduler has refused them for as long as two machines take to start.
        let is_misjudged =
            situation.on_ready_nodes == situation.waiting && survey.has_passed(attempt.bought + timeout + timeout);
        if attempt.held_until.is_none() && (attempt.failures >= MOST_FAILURES || is_misjudged) {
            attempt.held_until = Some(now + timeout.saturating_mul(HOLD));
            survey.wake_at(now + ROUNDING);
        }
        attempts.insert(workload, attempt);
    }
    attempts
}

/// Whether what runs on the pool's new nodes can end one of these attempts.
pub fn is_judging_purchases(draft: &Draft<'_>, pool: usize, attempts: &BTreeMap<Name, Attempt>) -> bool {
    let first = attempts.values().map(|attempt| attempt.bought).min();
    first.is_some_and(|bought| joined_since(draft, pool, bought).next().is_some())
}

fn situations<'a>(draft: &Draft<'_>, demand: &Demand<'a>, pool: usize) -> BTreeMap<Name, Situation<'a>> {
    let placed = demand.pods.iter().map(|(id, pod)| (*pod, draft.promise(*id).host, false));
    let held = demand.refused.iter().map(|(pod, it)| (*pod, None, it.reason == UnplacedReason::PurchasesDidNotHelp));
    let mut situations = BTreeMap::new();
    for (pod, host, is_held) in placed.chain(held) {
        let fresh = Situation { pod, waiting: 0, on_ready_nodes: 0, bought_from: BTreeSet::new(), is_held };
        let situation = situations.entry(workload_of(pod)).or_insert(fresh);
        situation.waiting += 1;
        if let Some(host) = host {
            let site = draft.site(host);
            situation.on_ready_nodes += u32::from(draft.is_ready(host));
            let is_bought = site.pool == Some(pool) && matches!(site.origin, Origin::New(_));
            situation.bought_from.extend(site.group.filter(|_| is_bought));
        }
    }
    situations
}

fn joined_since<'a>(draft: &Draft<'a>, pool: usize, time: Time) -> impl Iterator<Item = &'a Member<'a>> + use<'a> {
    let members = draft.members_of(pool).map(|(_, member)| member);
    members.filter(move |member| member.node.created > Some(time - ROUNDING) && member.standing == Standing::Ready)
}

/// Whether a sibling of the pod runs on a node that has joined since.
fn has_run_since(draft: &Draft<'_>, pool: usize, time: Time, pod: &Pod) -> bool {
    let is_sibling = |other: &Pod| other.spec.owner == pod.spec.owner && other.spec.namespace == pod.spec.namespace;
    pod.spec.owner.is_some() && joined_since(draft, pool, time).any(|member| member.pods.iter().any(is_sibling))
}
