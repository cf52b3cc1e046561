//! The order in which a plan is made.

use std::time::Duration;

use ebbtide_model::{Brake, BrakeKind};

use super::adjustments::adjustments;
use super::draft::{Bookings, Draft};
use super::floors::Floors;
use super::grow::{self, Demand};
use super::memory::{Memory, PoolHints, Timers};
use super::report::Report;
use super::shrink::{self, Budgets, Resting, Wave};
use super::survey::{Standing, Survey};
use super::verdict::Verdicts;
use super::{KeepReason, Lull, Outcome, Plan, Read, Steps, UnplacedReason, migration};

/// A pod that ends does not wake the loop unless it is its node's last, so a wave that was cut looks again this soon.
const LOOK_AT_THE_CAP: Duration = Duration::from_millis(500);

pub fn decide(survey: &Survey<'_>) -> Outcome {
    let mut draft = Draft::new(survey);
    let mut verdicts = Verdicts::new(survey.members.len());
    let mut budgets = Budgets::of(survey);
    let mut hints: Vec<PoolHints> = (0..survey.pools.len()).map(|pool| recall_hints(survey, pool)).collect();
    let booked = Bookings::recall(&draft);
    let order = survey.pool_order();

    // Waiting pods have the first claim on room and on limits, and savings the last.
    let mut demand = Demand::gather(&mut draft);
    grow::place_demand(&mut draft, &mut demand, &booked, &mut verdicts);
    let unplaced = demand.unplaced(&mut draft);
    let mut timers = vec![Timers::default(); survey.pools.len()];
    let mut floors = Vec::new();
    for &pool in &order {
        shrink::close_to_finish(&mut draft, pool, &mut budgets, &mut verdicts);
        shrink::settle_due(&mut draft, pool, &booked, &unplaced, &mut budgets, &mut verdicts);
        timers[pool].turns = shrink::take_turns(&mut draft, pool, &booked, &mut budgets, &mut verdicts);
        floors.push(Floors::of(&draft, pool, &booked));
    }
    for floors in &floors {
        grow::keep_spare(&mut draft, floors, &mut verdicts);
    }
    for floors in &floors {
        let hints = &mut hints[floors.pool];
        let rest = shrink::follow_rest(&draft, floors.pool, &verdicts, hints);
        let resting = rest.as_ref().and_then(|rest| Resting::of(rest, &mut draft, &unplaced, &verdicts));
        shrink::choose_underused(&mut draft, floors, resting.as_ref(), &booked, &mut budgets, &mut verdicts, hints);
        timers[floors.pool].rest = rest;
    }

    let moves = draft.moves();
    let mut waves: Vec<Wave> = survey.pools.iter().map(|_| Wave::default()).collect();
    shrink::promise_to_drains(survey, &verdicts, &mut budgets);
    for floors in &floors {
        timers[floors.pool].removable = shrink::admit(&draft, floors, &moves, &mut budgets, &mut verdicts);
    }
    shrink::keep_to_architectures(&mut draft, &moves, &mut verdicts);
    shrink::confirm(&mut draft, &moves, &mut verdicts);
    for &pool in &order {
        shrink::note_drains(survey, pool, &verdicts, &mut hints[pool]);
        waves[pool] = shrink::next_wave(&mut draft, pool, &moves, &verdicts, &mut budgets, &mut hints[pool]);
    }

    let report = Report::new(&draft, &verdicts);
    let read = Read { nodes: survey.members.len(), pods: survey.cluster.pod_count() };
    let mut plan = Plan { read, placed: report.placements(), brakes: survey.brakes.clone(), ..Plan::default() };
    let mut memory = Memory::default();
    plan.brakes.extend(cap_evictions(survey, &order, &mut waves));
    let is_mixed = demand.pods.windows(2).any(|pair| pair[0].1.spec.requests != pair[1].1.spec.requests);
    for (pool, ((wave, mut timers), hints)) in waves.into_iter().zip(timers).zip(hints).enumerate() {
        let facts = &survey.pools[pool];
        let name = &facts.config.name;
        let adjustments = adjustments(&draft, pool, &verdicts, &wave.warded, is_mixed);
        let strays = shrink::strays(survey, pool);
        let mut pool_plan = report.pool(pool, &moves, &mut verdicts, &unplaced);
        pool_plan.steps = Steps { adjustments, evictions: wave.evictions };
        pool_plan.destroy = strays.destroy;
        let cut_off = pool_plan.keep.iter().find(|keep| keep.reason == KeepReason::Partition);
        plan.brakes.extend(
            cut_off.map(|it| Brake::on_pool(BrakeKind::Partition, name, format!("{}: {}", it.node, it.detail))),
        );
        plan.pools.push(pool_plan);
        plan.brakes.extend(strays.brake);
        let is_limited =
            unplaced.iter().any(|(_, it)| it.reason == UnplacedReason::Limit && it.pool.as_ref() == Some(name));
        let limit = draft.limit_over_all_pools(pool).filter(|_| is_limited);
        plan.brakes.extend(limit.map(|denial| Brake::on_pool(BrakeKind::Limit, name, denial.to_string())));

        timers.attempts = grow::remember_attempts(&draft, &demand, pool, |host| report.home(host).is_some());
        timers.evicted = budgets.replicas.remember(pool);
        timers.partitioned = survey.partitions.to_remember(facts.members.iter().map(|at| &survey.members[*at]));
        timers.learned = survey.learned(pool);
        timers.nodeless = strays.nodeless;
        timers.weights = draft.weights_to_remember(pool);
        memory.timers.insert(name.clone(), timers);
        memory.hints.booting.insert(name.clone(), strays.booting);
        memory.hints.pools.insert(name.clone(), hints);
    }
    plan.migrations = migration::report(&draft, &floors, &verdicts, &mut plan.pools);
    memory.hints.cache = survey.cache.clone();
    memory.hints.planned = Some(survey.input.now);
    memory.hints.bookings = Bookings::remember(&draft, |host| report.home(host).is_some());
    demand.remember(&mut memory.hints);
    plan.unplaced = unplaced.into_iter().map(|(_, unplaced)| unplaced).collect();
    plan.ignored = demand.ignored;
    plan.brakes.extend(demand.brakes);
    plan.brakes.sort();
    plan.brakes.iter().filter_map(|brake| brake.until).for_each(|until| survey.wake_at(until));
    plan.next_pass = survey.next_pass();
    Outcome { lull: Lull::of(&draft, &verdicts, &plan, &memory), plan, memory }
}

fn recall_hints(survey: &Survey<'_>, pool: usize) -> PoolHints {
    let facts = &survey.pools[pool];
    let mut hints = survey.input.memory.hints.pools.get(&facts.config.name).cloned().unwrap_or_default();
    if facts.members.iter().any(|at| matches!(survey.members[*at].standing, Standing::Draining(_))) {
        hints.drained = Some(survey.input.now);
    }
    hints
}

/// Cuts the waves down to what `limits.max_evictions` leaves, and returns a brake for each pool that was cut.
fn cap_evictions(survey: &Survey<'_>, order: &[usize], waves: &mut [Wave]) -> Vec<Brake> {
    let Some(most) = survey.input.config.limits.max_evictions else { return Vec::new() };
    let draining = survey.members.iter().filter(|it| matches!(it.standing, Standing::Draining(_)) && it.node.ready);
    let under_way = draining.flat_map(|member| member.pods).filter(|pod| pod.must_leave() && pod.terminating).count();
    let mut left = (most as usize).saturating_sub(under_way);
    let mut brakes = Vec::new();
    for &pool in order {
        let evictions = &mut waves[pool].evictions;
        if evictions.len() > left {
            survey.wake_at(survey.input.now + LOOK_AT_THE_CAP);
            let detail = format!("limits.max_evictions allows {most} at once");
            brakes.push(Brake::on_pool(BrakeKind::EvictionCap, &survey.pools[pool].config.name, detail));
        }
        evictions.truncate(left);
        left -= evictions.len();
    }
    brakes
}
