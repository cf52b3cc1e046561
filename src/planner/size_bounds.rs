//! The lower bounds on a pool's size: `min_nodes`, the provider's minimum, the setpoint and `spot.on_demand_floor`.

use ebbtide_model::config::Usage;
use ebbtide_model::{CPU, MEMORY, Name, Resources};

use super::KeepReason;
use super::decisions::Kept;
use super::facts::NodePhase;
use super::scheduling::NodeId;
use super::simulation::{Origin, PlacementCause, PlacementHints, Simulation, State};

/// Shares are compared with this slack, since 0.7 has no exact binary form.
const ROUNDING: f64 = 1e-9;

pub struct SizeBounds {
    pub pool: usize,
    /// The pool's `min_nodes`, raised by any open window of its timetable.
    pub min_nodes: u32,
    pub setpoint: Option<f64>,
    pub usage: Usage,
    /// Whether the setpoint calls for growth, or allows shrinking, by more than the margin.
    pub may_grow: bool,
    pub may_shrink: bool,
    /// What the pool's pods and the pending pods placed in it request, without daemons and fillers.
    workloads: Resources,
    /// The most of each resource that any of the pool's offerings has. Apart from CPU and memory, the setpoint ignores
    /// a resource that no offering has, since no purchase could lower its usage.
    offered: Resources,
    /// The weight of the starting, unready and cordoned nodes that stay. Scale-down does not count them towards
    /// `min_nodes`, so that a usable node is not removed on their account.
    unusable: u32,
}

impl SizeBounds {
    /// Must be called after the pending pods have been placed.
    pub fn of(simulation: &Simulation<'_>, pool: usize, hinted: &PlacementHints<'_>) -> Self {
        let facts = simulation.facts;
        let (config, now) = (facts.pools[pool].config, facts.input.now);
        let mut min_nodes = config.min_nodes;
        for entry in &config.timetable {
            entry.window.next_change(now).into_iter().for_each(|change| facts.wake_at(change));
            if entry.window.is_open(now) {
                min_nodes = min_nodes.max(entry.min_nodes);
            }
        }
        let setpoint = config.setpoint;
        let is_unusable = |phase| matches!(phase, NodePhase::Starting | NodePhase::Unready | NodePhase::Cordoned);
        let stays = |node_id| matches!(simulation.simulated(node_id).state, State::Open | State::Closed);
        let unusable = simulation.nodes_of(pool).filter(|(node_id, node_facts)| {
            // A starting node that the last plan placed pods on may be a replacement, so it counts as usable.
            is_unusable(node_facts.phase) && stays(*node_id) && !hinted.is_target(*node_id)
        });
        let unusable = unusable.map(|(node_id, _)| simulation.weight(node_id)).sum();
        let (usage, workloads, offered) = (config.usage.clone(), Resources::default(), Resources::default());
        let mut bounds =
            Self { pool, min_nodes, setpoint, usage, may_grow: false, may_shrink: true, workloads, offered, unusable };
        if setpoint.is_some() {
            bounds.workloads = sum_workloads(simulation, pool);
            let templates = facts.offerings.of_pool(pool).iter().filter_map(|offering| offering.template());
            templates.for_each(|it| bounds.offered.raise_to(&it.allocatable));
            // The margin is a share of the pool as it was, before this plan's purchases.
            let mut capacity = simulation.pool_totals[pool].capacity.clone();
            let mut overhead = simulation.pool_totals[pool].overhead.clone();
            for (node_id, simulated) in simulation.planned().filter(|(_, simulated)| simulated.pool == Some(pool)) {
                if matches!(simulated.origin, Origin::New(_)) {
                    capacity -= &simulation.scheduler[node_id].node.allocatable;
                    overhead -= &simulation.overhead(node_id);
                }
            }
            let load = bounds.load_of(&capacity, &overhead).map_or(0.0, |(_, load)| load);
            bounds.may_grow = load - 1.0 >= config.margin - 2.0 * ROUNDING;
            bounds.may_shrink = 1.0 - load >= config.margin - ROUNDING;
        }
        bounds
    }

    /// The most used resource, and its usage divided by the setpoint.
    pub fn load(&self, simulation: &Simulation<'_>) -> Option<(Name, f64)> {
        let totals = &simulation.pool_totals[self.pool];
        self.load_of(&totals.capacity, &totals.overhead)
    }

    /// The pool's capacity of a resource, as the denominator of its usage.
    pub fn capacity(&self, simulation: &Simulation<'_>, resource: &str) -> f64 {
        let totals = &simulation.pool_totals[self.pool];
        self.usage.daemons.split(totals.capacity.get(resource), totals.overhead.get(resource)).1
    }

    fn load_of(&self, capacity: &Resources, overhead: &Resources) -> Option<(Name, f64)> {
        // Daemons alone are no reason to have a node.
        let setpoint = self.setpoint.filter(|_| !self.workloads.is_empty())?;
        let mut requested = self.workloads.clone();
        requested += overhead;
        let counts = |name: &&str| {
            ([CPU, MEMORY].contains(name) || self.offered.get(name) > 0)
                && !self.usage.excluded_resources.iter().any(|excluded| excluded == name)
        };
        let loads = requested.iter().map(|(name, _)| name).filter(counts).filter_map(|name| {
            let (of_daemons, capacity) = self.usage.daemons.split(capacity.get(name), overhead.get(name));
            let used = self.workloads.get(name) as f64 + of_daemons;
            (used > 0.0).then(|| (name, used / capacity / setpoint - ROUNDING))
        });
        loads.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, load)| (name.into(), load))
    }

    /// The bound that the pool would break by removing this node. The node must already be `Leaving`.
    pub fn broken_without(&self, simulation: &Simulation<'_>, node_id: NodeId) -> Option<Kept> {
        let totals = &simulation.pool_totals[self.pool];
        let at = simulation.simulated(node_id).group?;
        let group = &simulation.facts.groups[at];
        if totals.staying_weight.saturating_sub(self.unusable) < self.min_nodes {
            return Some(Kept::new(KeepReason::MinNodes, format!("the pool's min_nodes is {}", self.min_nodes)));
        }
        if let Some(least) =
            group.listing().map(|it| it.min).filter(|least| simulation.group_totals[at].staying < *least)
        {
            return Some(Kept::new(KeepReason::MinNodes, format!("its provider's minimum for the group is {least}")));
        }
        if let Some((resource, _)) = self.load(simulation).filter(|(_, load)| *load > 1.0) {
            return Some(Kept::new(
                KeepReason::Setpoint,
                format!("without it, {resource} would be above the setpoint"),
            ));
        }
        let spot = &simulation.facts.pools[self.pool].config.spot;
        (!simulation.offering(node_id)?.is_spot && totals.staying_spot > spot.allowed(totals.staying))
            .then(|| Kept::new(KeepReason::OnDemandFloor, "without it, the pool would have too many spot nodes"))
    }
}

fn sum_workloads(simulation: &Simulation<'_>, pool: usize) -> Resources {
    let rules = &simulation.facts.input.config.pods;
    let mut workloads = Resources::default();
    for (_, node_facts) in simulation.nodes_of(pool) {
        let is_moving = matches!(node_facts.phase, NodePhase::Draining(_)) && node_facts.node.ready;
        if is_moving || matches!(node_facts.phase, NodePhase::Ready | NodePhase::Starting) {
            let counted = node_facts.pods.iter().filter(|pod| pod.must_leave() && !rules.is_filler(&pod.spec));
            // An evicted pod is skipped, because its replacement pod is counted.
            counted.filter(|pod| !(is_moving && pod.terminating)).for_each(|pod| workloads += &pod.spec.requests);
        }
    }
    for (_, placement) in
        simulation.placements().filter(|(_, placement)| matches!(placement.cause, PlacementCause::Pending(_)))
    {
        if placement.node_id.is_some_and(|node_id| simulation.simulated(node_id).pool == Some(pool)) {
            workloads += &placement.spec.requests;
        }
    }
    workloads
}
