//! Plans, carries the plan out, and plans again, until the planner changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{
    DeviceClaim, DeviceReach, Name, Node, ObjectKey, Phase, Pod, Requirement, Selector, StorageCapacity, VolumeLimits,
    Waiting, keys,
};
use rustc_hash::FxHashMap;

use super::trial::{Trial, machine_of};
use crate::KeepReason;
use crate::decisions::Kept;
use crate::facts::{Offering, observed_templates};
use crate::memory::Cache;
use crate::pass::Choices;
use crate::report::Report;
use crate::scale_down::{self, Effort};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementCause, Simulation};

/// The daemon, too, stops replacing nodes after this many rounds that have not lowered the price.
const MOST_FRUITLESS: usize = 2;
/// One search covers this many nodes.
const SMALL: usize = 64;
/// A larger cluster loses this percentage of a pool's nodes in a round. The daemon searches again between its removals,
/// and ends cheaper than a run that carries out the whole of its first plan.
const PACE: usize = 10;

#[derive(Clone)]
pub struct Settled {
    pub trial: Trial,
    /// The hourly price of the groups' machines.
    pub price: f64,
    pub evictions: usize,
}

/// Where the trial of a change starts.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// From the cluster as it is, exactly as a second run after the change would.
    Afresh(&'a Trial),
    /// From a settled cluster, with brief searches. In a large cluster two whole runs would take long, and differ by
    /// more than most changes save.
    Onwards,
}

impl<'a> Start<'a> {
    pub fn suited_to(now: &'a Trial) -> Self {
        if now.cluster.nodes.len() <= SMALL { Self::Afresh(now) } else { Self::Onwards }
    }

    pub fn trial(self, settled: &'a Settled) -> &'a Trial {
        if let Self::Afresh(now) = self { now } else { &settled.trial }
    }

    /// `changed` are the pools that the change bears on.
    pub fn settle(self, trial: Trial, changed: BTreeSet<usize>) -> Settled {
        if let Self::Afresh(_) = self { settle_whole(trial) } else { settle(trial, Effort::Brief, changed) }
    }
}

pub fn settle_whole(trial: Trial) -> Settled {
    let pools = (0..trial.config.pools.len()).collect();
    settle(trial, Effort::Full, pools)
}

/// What one plan did.
struct Round {
    next: Trial,
    price_before: f64,
    price_after: f64,
    evictions: usize,
    /// The pools that gained or lost a node or a pod.
    changed: BTreeSet<usize>,
    /// The pools with removals that `PACE` has put off.
    held_back: BTreeSet<usize>,
}

/// Searches take most of the time. So only the `unsettled` pools are searched, and then those that the last round
/// changed.
fn settle(mut trial: Trial, effort: Effort, mut unsettled: BTreeSet<usize>) -> Settled {
    let (mut evictions, mut fruitless, mut least) = (0, 0, f64::MAX);
    let is_paced = matches!(effort, Effort::Full) && trial.cluster.nodes.len() > SMALL;
    loop {
        let effort = |pool| if unsettled.contains(&pool) { effort } else { Effort::None };
        let plan = |is_paced| trial.choose(effort, |choices| carry_out(&trial, choices, is_paced));
        let mut round = plan(is_paced);
        // The first removals may have been withdrawn because their pods fit only once the later nodes have left.
        if round.changed.is_empty() && !round.held_back.is_empty() {
            round = plan(false);
        }
        if round.changed.is_empty() || fruitless > MOST_FRUITLESS {
            return Settled {
                trial: if round.changed.is_empty() { round.next } else { trial },
                price: round.price_before,
                evictions,
            };
        }
        fruitless = if round.price_after < least * (1.0 - 1e-9) { 0 } else { fruitless + 1 };
        least = least.min(round.price_after);
        evictions += round.evictions;
        (trial, unsettled) = (round.next, &round.changed | &round.held_back);
    }
}

fn carry_out(
    trial: &Trial,
    Choices { mut simulation, mut decisions, commands, .. }: Choices<'_>,
    is_paced: bool,
) -> Round {
    let (facts, moves) = (simulation.facts, simulation.moves());
    let mut held_back = BTreeSet::new();
    for (pool, commands) in commands.iter().enumerate().filter(|_| is_paced) {
        let undecided = commands.iter().map(|it| it.node_id()).filter(|node_id| decisions.of(*node_id).is_none());
        let later: Vec<NodeId> = undecided.skip((facts.pools[pool].nodes.len() * PACE).div_ceil(100)).collect();
        for node_id in later {
            decisions.keep(node_id, Kept::new(KeepReason::MaxRemove, ""));
            held_back.insert(pool);
        }
    }
    scale_down::admit_all(&simulation, commands.concat(), &moves, &mut decisions);
    scale_down::keep_to_architectures(&mut simulation, &moves, &mut decisions);
    scale_down::confirm(&mut simulation, &moves, &mut decisions);

    let (mut next, mut changed, mut price_after) = (trial.clone(), BTreeSet::new(), facts.price);
    next.memory.hints.cache = Cache::new(facts.cache.clone());
    for (at, pool) in facts.pools.iter().enumerate() {
        next.memory.timers.entry(pool.config.name.clone()).or_default().observed = observed_templates(facts, at);
    }
    let mut names = FxHashMap::default();
    let report = Report::new(&simulation, &decisions);
    for (node_id, _) in simulation.planned().filter(|(node_id, _)| report.home(*node_id).is_some()) {
        let Some(offering) = simulation.offering(node_id) else { continue };
        names.insert(node_id, add_node(&mut next, &simulation, node_id, offering));
        changed.insert(offering.pool);
        price_after += offering.price.unwrap_or(0.0);
    }

    let (mut gone, mut evictions) = (BTreeSet::new(), 0);
    for node in decisions.removals.iter().filter_map(|node_id| simulation.node_facts(*node_id)) {
        gone.insert(&node.node.name);
        changed.extend(node.pool);
        evictions += node.pods.iter().filter(|pod| pod.must_leave() && node.node.ready).count();
        price_after -= facts.offerings.of_node(node).and_then(|it| it.price).unwrap_or(0.0);
    }
    remove_nodes(&mut next, &gone);
    // The plan seeks no home for the pods of a dead node, but their owners will make them again.
    for &node_id in &decisions.removals {
        let placed = moves.from(node_id).iter().map(|id| simulation.placement(*id)).filter(|it| it.node_id.is_some());
        let placed: BTreeSet<ObjectKey> = placed.filter_map(|it| it.cause.pod()).map(Pod::key).collect();
        let pods = simulation.node_facts(node_id).into_iter().flat_map(|node| node.pods);
        for pod in pods.filter(|pod| pod.must_leave() && pod.spec.owner.is_some() && !placed.contains(&pod.key())) {
            let waiting = Some(Box::new(Waiting { unschedulable: true, ..Waiting::default() }));
            next.cluster_mut().upsert(Object::Pod(Pod { node: None, phase: Phase::Pending, waiting, ..pod.clone() }));
        }
    }

    for node_id in simulation.scheduler.ids() {
        let name = names.get(&node_id).or(simulation.node_facts(node_id).map(|it| &it.node.name));
        let Some(name) = name.filter(|name| !gone.contains(name)) else { continue };
        let arriving = simulation.placements_on(node_id).filter_map(|placement| match placement.cause {
            PlacementCause::Pending(pod) => {
                Some(Pod { phase: Phase::Running, ready: true, waiting: None, ..pod.clone() })
            }
            PlacementCause::Moving { pod, from } => decisions.is_removed(from).then(|| pod.clone()),
            _ => None,
        });
        let arriving: Vec<Pod> = arriving.map(|pod| Pod { node: Some(name.clone()), ..pod }).collect();
        if !arriving.is_empty() {
            changed.extend(simulation.simulated(node_id).pool);
            allocate_devices(next.cluster_mut(), &simulation, node_id, name, &arriving);
            arriving.into_iter().for_each(|pod| _ = next.cluster_mut().upsert(Object::Pod(pod)));
        }
    }
    Round { next, price_before: facts.price, price_after, evictions, changed, held_back }
}

/// Adds a Ready node with its daemons and its hardware, and returns its name.
fn add_node(trial: &mut Trial, simulation: &Simulation<'_>, node_id: NodeId, offering: &Offering) -> Name {
    trial.added += 1;
    let (name, planned) = (Name::from(format!("(new {})", trial.added)), &simulation.scheduler[node_id]);
    let mut node = Node { name: name.clone(), uid: name.clone(), ..Node::clone(&planned.node) };
    node.labels.overlay(simulation.scheduler.location(node_id));
    node.labels.insert(keys::HOSTNAME, name.clone());
    let mut objects = vec![
        Object::Node(Arc::new(node)),
        Object::VolumeLimits(VolumeLimits { node: name.clone(), by_driver: planned.volume_limits.clone() }),
    ];
    for (at, spec) in offering.daemons.iter().enumerate() {
        let own = Name::from(format!("{name}-{at}"));
        let (uid, spec, node) = (own.clone(), spec.clone(), Some(name.clone()));
        objects.push(Object::Pod(Pod {
            name: own,
            uid,
            spec,
            node,
            phase: Phase::Running,
            ready: true,
            ..Pod::default()
        }));
    }
    if let Some(template) = offering.template() {
        let slices = template.devices.iter().enumerate().map(|(at, pool)| pool.slice_of(&name, at));
        objects.extend(slices.map(|slice| Object::DeviceSlice(Arc::new(slice))));
        objects.extend(template.storage.iter().map(|(class, bytes)| {
            Object::StorageCapacity(StorageCapacity {
                key: ObjectKey::new(name.clone(), class.clone()),
                class: class.clone(),
                nodes: Some(Selector::from_iter([Requirement::equals(keys::HOSTNAME, name.clone())])),
                free: Some(*bytes),
                ..StorageCapacity::default()
            })
        }));
    }
    objects.into_iter().for_each(|object| _ = trial.cluster_mut().upsert(object));
    if let Some(listing) = trial.listings.get_mut(&simulation.facts.groups[offering.group].key) {
        let at = listing.machines.partition_point(|machine| machine.id < name);
        listing.machines.insert(at, machine_of(&name, offering.name.clone()));
    }
    name
}

fn remove_nodes(trial: &mut Trial, gone: &BTreeSet<&Name>) {
    if gone.is_empty() {
        return;
    }
    trial.listings.values_mut().for_each(|listing| listing.machines.retain(|machine| !gone.contains(&machine.id)));
    let cluster = trial.cluster_mut();
    Arc::make_mut(&mut cluster.nodes).retain(|name, _| !gone.contains(name));
    Arc::make_mut(&mut cluster.bound_pods).retain(|name, _| !gone.contains(name));
}

/// Records the devices that the simulation has given the node's new pods, so that the next plan sees them as taken.
fn allocate_devices(
    cluster: &mut ClusterState,
    simulation: &Simulation<'_>,
    node_id: NodeId,
    name: &Name,
    pods: &[Pod],
) {
    for (key, mut allocation) in simulation.scheduler.allocations(node_id) {
        if allocation.devices.is_empty() {
            continue;
        }
        allocation.reach = DeviceReach::Node(name.clone());
        // The pools of a planned node have no names of their own, and `slice_of` has numbered them.
        let planned = simulation.offering(node_id).filter(|_| simulation.node_facts(node_id).is_none());
        for (at, pool) in planned.into_iter().flat_map(|offering| offering.devices().pools().enumerate()) {
            let held = allocation.devices.iter_mut().filter(|it| (&it.driver, &it.pool) == (&pool.driver, &pool.name));
            held.for_each(|device| device.pool = format!("{name}-{at}").into());
        }
        let claim = key.and_then(|key| cluster.device_claims.get(&key)).map_or_else(
            || DeviceClaim {
                key: ObjectKey::new(name.clone(), cluster.device_claims.len().to_string()),
                users: pods.iter().map(|pod| pod.uid.clone()).collect(),
                ..DeviceClaim::default()
            },
            |shared| DeviceClaim::clone(shared),
        );
        cluster.upsert(Object::DeviceClaim(Arc::new(DeviceClaim { allocation: Some(allocation), ..claim })));
    }
}
