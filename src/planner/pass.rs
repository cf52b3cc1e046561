//! Runs the planner's stages in order, and assembles the plan and the memory for the next pass.

use std::time::Duration;

use ebbtide_model::config::Pool;
use ebbtide_model::{Brake, BrakeKind, Pod};

use super::adjustments::adjustments;
use super::decisions::NodeDecisions;
use super::facts::{ClusterFacts, NodePhase, observed_templates, weights};
use super::memory::{Cache, Memory, PoolHints, Timers};
use super::migration::{self, Migrations};
use super::report::Report;
use super::scale_down::{self, ActiveCooldown, Blockers, Command, EvictionBatch, Pdbs, SavingsContext};
use super::scale_up::{self, Demand, Requests};
use super::simulation::{PlacementHints, Simulation};
use super::size_bounds::SizeBounds;
use super::trend::{self, Trend};
use super::{Input, KeepReason, Plan, Read, RequestPlan, Steps, Unplaced, UnplacedReason, provisioning};

/// How soon to plan again when `limits.max_evictions` has cut a batch short. A pod that terminates frees a slot, but
/// wakes the loop only if it was the last pod on its node.
const LOOK_AT_THE_CAP: Duration = Duration::from_millis(500);

pub struct Outcome {
    pub plan: Plan,
    /// The memory for the next pass. It is valid whether or not the plan is carried out.
    pub memory: Memory,
}

/// What to buy, and which nodes can go, before admission says which of those go now.
pub struct Choices<'a> {
    pub simulation: Simulation<'a>,
    pub decisions: NodeDecisions,
    pub pdbs: Pdbs<'a>,
    pub unplaced: Vec<(&'a Pod, Unplaced)>,
    /// Indexed by pool, as are `hints`, `trends` and `timers`.
    pub commands: Vec<Vec<Command>>,
    hints: Vec<PoolHints>,
    trends: Vec<Trend>,
    timers: Vec<Timers>,
    bounds: Vec<SizeBounds>,
    demand: Demand<'a>,
    requests: Vec<RequestPlan>,
}

pub fn choose<'a>(facts: &'a ClusterFacts<'a>, migrations: &'a Migrations<'a>) -> Choices<'a> {
    let input = facts.input;
    let mut simulation = Simulation::new(facts);
    let mut decisions = NodeDecisions::new(facts.nodes.len());
    let mut pdbs = Pdbs::of(facts);
    let recall = |pool: &Pool| input.memory.hints.pools.get(&pool.name).cloned().unwrap_or_default();
    let mut hints: Vec<PoolHints> = input.config.pools.iter().map(recall).collect();
    let hinted = PlacementHints::recall(&simulation);
    let order = facts.pool_order();

    // Pending pods get free capacity and the allowance under limits first, and removals that save money come last.
    let requests = Requests::gather(facts);
    let mut demand = Demand::gather(&mut simulation, &requests);
    let mut trends: Vec<Trend> =
        hints.iter().enumerate().map(|(pool, hints)| Trend::of(facts, pool, hints.load.as_ref())).collect();
    scale_up::place_demand(&mut simulation, &mut demand, &hinted, &trends, &mut decisions);
    let unplaced = demand.unplaced(&mut simulation);
    let mut requests = requests.answer(&mut simulation, &hinted);
    let mut timers = vec![Timers::default(); facts.pools.len()];
    let mut commands: Vec<Vec<Command>> = vec![Vec::new(); facts.pools.len()];
    let mut bounds = Vec::new();
    for &pool in &order {
        let blockers = &mut Blockers::new(facts, migrations, pool, &mut pdbs);
        scale_down::close_to_finish(&mut simulation, blockers, &mut decisions);
        commands[pool] = scale_down::remove_mandatory(&mut simulation, blockers, &hinted, &unplaced, &mut decisions);
        let (rolling, replacements) = scale_down::roll_out(&mut simulation, blockers, &hinted, &mut decisions);
        commands[pool].extend(rolling);
        timers[pool].replacements = replacements;
        bounds.push(SizeBounds::of(&simulation, pool, &hinted));
    }
    requests.extend(scale_up::keep_buffers(&mut simulation, &mut decisions));
    for bounds in &bounds {
        scale_up::keep_spare(&mut simulation, bounds, &mut decisions);
    }
    for bounds in &bounds {
        let hints = &mut hints[bounds.pool];
        trend::record(facts, bounds.pool, scale_down::settled_workloads(&simulation, bounds.pool), &mut hints.load);
        let trend = Trend::of(facts, bounds.pool, hints.load.as_ref());
        let cooldown = scale_down::update_cooldown(&simulation, bounds.pool, &decisions, hints);
        let active =
            cooldown.as_ref().and_then(|cooldown| ActiveCooldown::of(cooldown, &mut simulation, &unplaced, &decisions));
        let limits = match facts.commitments.is_empty() {
            true => Vec::new(),
            false => scale_down::limits_in_the_way(&mut simulation, &unplaced, &decisions),
        };
        let blockers = &mut Blockers::new(facts, migrations, bounds.pool, &mut pdbs);
        blockers.savings = SavingsContext { cooldown: active, is_at_setpoint: !bounds.may_shrink, limits };
        scale_down::choose_emptying(&mut simulation, blockers, bounds, &trend, &mut decisions, hints);
        let underused =
            scale_down::choose_underused(&mut simulation, blockers, bounds, &trend, &hinted, &mut decisions, hints);
        commands[bounds.pool].extend(underused);
        timers[bounds.pool].cooldown = cooldown;
        trends[bounds.pool] = trend;
    }
    Choices { simulation, decisions, pdbs, commands, hints, trends, timers, bounds, demand, unplaced, requests }
}

pub fn decide(input: Input<'_>) -> Outcome {
    let mut facts = ClusterFacts::new(input);
    let migrations = &Migrations::assess(&mut facts);
    let (facts, order) = (&facts, facts.pool_order());
    let Choices {
        mut simulation,
        mut decisions,
        mut pdbs,
        mut commands,
        mut hints,
        trends,
        mut timers,
        bounds,
        demand,
        unplaced,
        requests,
    } = choose(facts, migrations);

    let moves = simulation.moves();
    let mut batches: Vec<EvictionBatch> = facts.pools.iter().map(|_| EvictionBatch::default()).collect();
    scale_down::reserve_for_drains(facts, &decisions, &mut pdbs);
    for bounds in &bounds {
        let commands = std::mem::take(&mut commands[bounds.pool]);
        timers[bounds.pool].removable =
            scale_down::admit(&simulation, (bounds, &trends[bounds.pool]), commands, &moves, &mut pdbs, &mut decisions);
    }
    scale_down::keep_to_architectures(&mut simulation, &moves, &mut decisions);
    scale_down::confirm(&mut simulation, &moves, &mut decisions);
    for &pool in &order {
        scale_down::note_drains(facts, pool, &decisions, &mut hints[pool]);
        batches[pool] = scale_down::next_batch(&mut simulation, pool, &moves, &decisions, &mut pdbs, &mut hints[pool]);
    }

    let report = Report::new(&simulation, &decisions);
    let read = Read { nodes: facts.nodes.len(), pods: facts.cluster.pod_count() };
    let mut plan =
        Plan { read, requests, placed: report.placements(), brakes: facts.brakes.clone(), ..Plan::default() };
    let mut memory = Memory::default();
    plan.brakes.extend(cap_evictions(facts, &order, &mut batches));
    let is_mixed = demand.pods.windows(2).any(|pair| pair[0].1.spec.requests != pair[1].1.spec.requests);
    for (pool, ((batch, mut timers), hints)) in batches.into_iter().zip(timers).zip(hints).enumerate() {
        let pool_facts = &facts.pools[pool];
        let name = &pool_facts.config.name;
        let adjustments = adjustments(&simulation, pool, &decisions, &batch.soft_tainted, is_mixed);
        let pod_adjustments = scale_down::pod_adjustments(facts, pool, &trends[pool], &decisions);
        let strays = scale_down::strays(facts, pool);
        let mut pool_plan = report.pool(pool, &moves, &mut decisions, &unplaced);
        pool_plan.steps = Steps { adjustments, evictions: batch.evictions, pod_adjustments };
        pool_plan.destroy = strays.destroy;
        let cut_off = pool_plan.keep.iter().find(|keep| keep.reason == KeepReason::Partition);
        plan.brakes.extend(
            cut_off.map(|it| Brake::on_pool(BrakeKind::Partition, name, format!("{}: {}", it.node, it.detail))),
        );
        plan.pools.push(pool_plan);
        plan.brakes.extend(strays.brake);
        let is_limited =
            unplaced.iter().any(|(_, it)| it.reason == UnplacedReason::Limit && it.pool.as_ref() == Some(name));
        let limit = provisioning::limits::limit_over_all_pools(&simulation, pool).filter(|_| is_limited);
        plan.brakes.extend(limit.map(|limit_error| Brake::on_pool(BrakeKind::Limit, name, limit_error.to_string())));

        timers.attempts = provisioning::remember_attempts(&simulation, &demand.refused, pool, |node_id| {
            report.home(node_id).is_some()
        });
        timers.evicted = pdbs.replicas.remember(pool);
        timers.partitioned = facts.partitions.to_remember(pool_facts.nodes.iter().map(|at| &facts.nodes[*at]));
        timers.observed = observed_templates(facts, pool);
        timers.ailed_young.clone_from(&facts.health.ailed_young[pool]);
        timers.nodeless = strays.nodeless;
        timers.weights = weights::to_remember(facts, pool);
        memory.timers.insert(name.clone(), timers);
        memory.hints.booting.insert(name.clone(), strays.booting);
        memory.hints.pools.insert(name.clone(), hints);
    }
    plan.migrations = migration::report(migrations, &simulation, &bounds, &decisions, &mut plan.pools);
    memory.hints.cache = Cache::new(facts.cache.clone());
    memory.hints.planned = Some(facts.input.now);
    memory.hints.placements = PlacementHints::remember(&simulation, |node_id| report.home(node_id).is_some());
    demand.remember(&mut memory.hints);
    plan.unplaced = unplaced.into_iter().map(|(_, unplaced)| unplaced).collect();
    plan.ignored = demand.ignored;
    plan.brakes.extend(demand.brakes);
    plan.brakes.sort();
    plan.brakes.iter().filter_map(|brake| brake.until).for_each(|until| facts.wake_at(until));
    plan.next_pass = facts.next_pass();
    Outcome { plan, memory }
}

/// Truncates the eviction batches to what `limits.max_evictions` allows, and returns a brake for each pool whose batch
/// was cut.
fn cap_evictions(facts: &ClusterFacts<'_>, order: &[usize], batches: &mut [EvictionBatch]) -> Vec<Brake> {
    let Some(most) = facts.input.config.limits.max_evictions else { return Vec::new() };
    let draining = facts.nodes.iter().filter(|it| matches!(it.phase, NodePhase::Draining(_)) && it.node.ready);
    let under_way =
        draining.flat_map(|node_facts| node_facts.pods).filter(|pod| pod.must_leave() && pod.terminating).count();
    let mut left = (most as usize).saturating_sub(under_way);
    let mut brakes = Vec::new();
    for &pool in order {
        let evictions = &mut batches[pool].evictions;
        if evictions.len() > left {
            facts.wake_at(facts.input.now + LOOK_AT_THE_CAP);
            let detail = format!("limits.max_evictions allows {most} at once");
            brakes.push(Brake::on_pool(BrakeKind::EvictionCap, &facts.pools[pool].config.name, detail));
        }
        evictions.truncate(left);
        left -= evictions.len();
    }
    brakes
}
