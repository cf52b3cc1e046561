//! Chooses the pods to evict next, so that they land where the plan has capacity for them.
//!
//! The scheduler sends a pod to the emptiest node, so small pods can take the capacity meant for large ones. If a
//! forecast shows that, pods are evicted in batches, one for each target node, while a soft taint keeps them off the
//! other targets.

use ebbtide_model::{Pod, Resources};

use super::Pdbs;
use super::blockers::PodBlockers;
use super::surge::Departure;
use crate::decisions::{NodeDecision, NodeDecisions};
use crate::memory::{PoolHints, SteeringTarget};
use crate::scheduling::NodeId;
use crate::simulation::{Moves, PlacementCause, PlacementId, Simulation, State};
use crate::{Eviction, RemoveReason};

/// If nodes times pods exceeds this, the forecast is skipped: such a cluster is assumed to have enough spare capacity.
const LONGEST_FORECAST: usize = 20_000;
/// Scores this close may come out either way.
const NEAR_TIE: i64 = 2;

#[derive(Default)]
pub struct EvictionBatch {
    pub evictions: Vec<Eviction>,
    /// The nodes that get a soft taint because their capacity is set aside for later batches.
    pub soft_tainted: Vec<NodeId>,
}

struct Leaver<'a> {
    pod: &'a Pod,
    from: NodeId,
    reason: RemoveReason,
    departure: Departure,
    /// The pod's placement and target node. `None` if the pod is not steered: it has no target, or the removal is
    /// forced.
    target: Option<(PlacementId, NodeId)>,
}

pub fn next_batch<'a>(
    simulation: &mut Simulation<'a>,
    pool: usize,
    moves: &Moves,
    decisions: &NodeDecisions,
    pdbs: &mut Pdbs<'a>,
    hints: &mut PoolHints,
) -> EvictionBatch {
    let facts = simulation.facts;
    let mut leavers = leavers(simulation, pool, moves, decisions);
    leavers.retain(|leaver| pdbs.replicas.may_evict(leaver.pod, leaver.reason));
    let mut is_free = |leaver: &Leaver<'a>| pdbs.exhausted(std::slice::from_ref(leaver.pod)).is_none();
    let destinations: Vec<NodeId> =
        leavers.iter().filter(|it| is_free(it)).filter_map(|it| Some(it.target?.1)).collect();
    let name = |node_id: NodeId| facts.nodes[node_id.index()].node.name.clone();

    let is_rescheduling = facts.in_flight.any_rescheduling(pool);
    // A target stays the same until its last pod has been evicted and replaced.
    let earlier = hints.steering_target.take().and_then(|earlier| facts.node_named(&earlier.node)).map(NodeId::at);
    let mut steering = earlier.filter(|target| is_rescheduling || destinations.contains(target));
    if steering.is_none() && is_rescheduling {
        // The forecast would count on capacity that the replacements of earlier evictions are about to take.
        leavers.retain(|leaver| leaver.target.is_none());
    } else if steering.is_none()
        && facts.pools[pool].config.scale_down.steer
        && !would_land_well(simulation, &leavers, pdbs)
    {
        steering = destinations.first().copied();
    }
    let mut batch = EvictionBatch::default();
    if let Some(steered_to) = steering {
        leavers.retain(|leaver| leaver.target.is_none_or(|(_, target)| target == steered_to));
        let receives_pods = |node_id: NodeId| {
            simulation.placements_on(node_id).any(|it| matches!(it.cause, PlacementCause::Moving { .. }))
        };
        let others =
            simulation.nodes_of(pool).filter(|(node_id, node_facts)| *node_id != steered_to && node_facts.is_burst);
        batch.soft_tainted = others.map(|(node_id, _)| node_id).filter(|node_id| receives_pods(*node_id)).collect();
        hints.steering_target = Some(SteeringTarget { node: name(steered_to) });
    }
    leavers.retain(|leaver| pdbs.replicas.evict(leaver.pod, pool, leaver.reason));
    let eviction = |it: &Leaver<'_>| Eviction {
        pod: it.pod.reference(),
        node: name(it.from),
        was_ready: it.pod.ready,
        surge: it.departure.step(),
    };
    batch.evictions = leavers.iter().map(eviction).collect();
    batch
}

/// The pods that may be evicted now, largest first.
fn leavers<'a>(simulation: &Simulation<'a>, pool: usize, moves: &Moves, decisions: &NodeDecisions) -> Vec<Leaver<'a>> {
    let (input, config) = (simulation.facts.input, simulation.facts.pools[pool].config);
    let blockers = PodBlockers::new(input.config, config, input.now);
    let mut leavers: Vec<Leaver<'a>> = Vec::new();
    for &from in decisions.removals.iter().filter(|node_id| simulation.simulated(**node_id).pool == Some(pool)) {
        let Some(&NodeDecision::Remove { reason, waits: false }) = decisions.of(from) else { continue };
        if reason == RemoveReason::Dead || config.drain.passive && !reason.is_forced() {
            continue;
        }
        let (node_facts, first) = (&simulation.facts.nodes[from.index()], leavers.len());
        for pod in node_facts.pods {
            if pod.must_leave() && !pod.terminating && (reason.is_forced() || !blockers.is_finishing(&pod.spec)) {
                let is_its =
                    |id: &&PlacementId| simulation.placement(**id).cause.pod().is_some_and(|it| std::ptr::eq(it, pod));
                let placement = moves.from(from).iter().find(is_its).filter(|_| !reason.is_forced());
                leavers.push(Leaver {
                    pod,
                    from,
                    reason,
                    departure: Departure::of(simulation.facts, pod, node_facts, reason),
                    target: placement.and_then(|id| Some((*id, simulation.placement(*id).node_id?))),
                });
            }
        }
        if !reason.is_forced() && leavers[first..].iter().any(|leaver| leaver.departure.goes_first()) {
            leavers.extract_if(first.., |leaver| leaver.departure == Departure::Evict).for_each(drop);
        }
    }
    leavers.retain(|leaver| leaver.departure != Departure::Wait);
    leavers.sort_by(|a, b| b.pod.spec.requests.score().total_cmp(&a.pod.spec.requests.score()));
    leavers
}

/// Whether the scheduler would put each pod, evicted in this order, on its target or on capacity that no other pod
/// needs. A pod that its PDB holds back is overtaken by the smaller pods after it.
fn would_land_well<'a>(simulation: &mut Simulation<'_>, leavers: &[Leaver<'a>], pdbs: &mut Pdbs<'a>) -> bool {
    let mut accepts = pdbs.accepts_in_turn();
    let moves: Vec<(PlacementId, NodeId)> =
        leavers.iter().filter(|leaver| accepts(leaver.pod)).filter_map(|leaver| leaver.target).collect();
    if moves.is_empty() {
        return true;
    }
    let is_usable =
        |node_id: &NodeId| simulation.simulated(*node_id).state == State::Open && simulation.is_ready(*node_id);
    let node_ids: Vec<NodeId> = simulation.scheduler.ids().filter(is_usable).collect();
    if node_ids.len() * moves.len() > LONGEST_FORECAST {
        return true;
    }
    let mut spare: Vec<Resources> =
        simulation.scheduler.ids().map(|node_id| simulation.scheduler[node_id].free_of_fillers()).collect();
    let checkpoint = simulation.checkpoint();
    // The scheduler does not know of our planned moves or of imaginary pods.
    let unseen = simulation
        .placements()
        .filter(|(_, it)| !matches!(it.cause, PlacementCause::Pending(_) | PlacementCause::Nominated));
    unseen.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| simulation.assign(id, None));
    let lands_well = moves.into_iter().all(|(id, target)| {
        let prefiltered = simulation.pre_filter(id);
        let requests = &prefiltered.spec().requests;
        let fitting: Vec<NodeId> =
            node_ids.iter().copied().filter(|node_id| simulation.scheduler.fits(&prefiltered, *node_id)).collect();
        let scores = simulation.scheduler.scores(prefiltered.spec(), &fitting);
        let Some((&top, &likeliest)) = scores.iter().zip(&fitting).max() else { return false };
        spare[target.index()] += requests;
        let mut likely = scores.iter().zip(&fitting).filter(|(score, _)| **score >= top - NEAR_TIE);
        let is_harmless = likely.all(|(_, node_id)| requests.fits_in(&spare[node_id.index()]));
        spare[likeliest.index()] -= requests;
        simulation.assign(id, Some(likeliest));
        is_harmless
    });
    simulation.rollback(checkpoint);
    lands_well
}
