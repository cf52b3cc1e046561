//! What must hold whatever happens, judged by the world's truth and not by what the loop believes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ebbtide_controller::{LoopEvent, Observer, PassReport};
use ebbtide_model::config::Config;
use ebbtide_model::{Brake, GroupKey, MachineState, Name, Node, Pod, Time, keys};
use ebbtide_planner::{Keep, Unplaced, UnplacedReason};
use ebbtide_sim::world::{DisruptionKind, EndCause, MachineRecord, World};

use super::hopeless::HOPELESS;
use super::owed::OwedEvictions;
use super::protections::{self, ZoneOutage};
use super::weather::SLOWEST;

/// No check can close the gap between the last look at a node and the call that follows it.
pub const PIN_RACE: Duration = Duration::from_secs(2 + 4 * SLOWEST.as_secs());

#[derive(Default)]
pub struct Notes {
    pub config: Arc<Config>,
    pub violations: Vec<String>,
    pub events: Vec<(Time, LoopEvent)>,
    /// Those of the latest plan.
    pub brakes: Vec<Brake>,
    pub kept: Vec<Keep>,
    unplaced: Vec<Unplaced>,
    pub plans: u32,
    /// Since when each node has had an annotation that pins it.
    pub pinned: BTreeMap<Name, Time>,
    /// Nodes whose provider has given notice. No pin can save them, so their pods are moved while there is time.
    pub doomed: BTreeSet<Name>,
    /// From when until when each node has held the only copy of a bound volume.
    pub volumes: BTreeMap<Name, (Time, Option<Time>)>,
    pub zone_outages: Vec<ZoneOutage>,
    /// No machine of this group helps the pod that it is bought for.
    pub useless_group: Option<GroupKey>,
    pub owed: OwedEvictions,
    planned: BTreeMap<GroupKey, usize>,
}

pub struct Referee {
    world: Arc<World>,
    notes: Mutex<Notes>,
}

impl Observer for Referee {
    fn planned(&self, pass: &PassReport<'_>) {
        let (state, mut notes) = (self.world.state(), self.notes());
        notes.brakes = pass.outcome.plan.brakes.clone();
        notes.kept = pass.outcome.plan.pools.iter().flat_map(|pool| pool.keep.clone()).collect();
        notes.unplaced = pass.outcome.plan.unplaced.clone();
        notes.plans += 1;
        notes.owed.planned(&pass.outcome.plan, state.now());
        for pool in &pass.outcome.plan.pools {
            for addition in &pool.add {
                let key = GroupKey { pool: pool.name.clone(), group: addition.group.clone() };
                *notes.planned.entry(key).or_default() += addition.count as usize;
            }
            for (key, view) in pass.input.snapshot.groups.iter().filter(|(key, _)| key.pool == pool.name) {
                let Some(listing) = view.latest().filter(|_| !pool.add.is_empty()) else { continue };
                let own = || state.truth().machines.iter().filter(|machine| machine.group == *key);
                let is_shown = |id: &Name| listing.machines.iter().any(|shown| shown.id == *id);
                let unseen = own().filter(|machine| machine.end.is_none() && !is_shown(&machine.id)).count();
                let stand_ins = listing.machines.iter().filter(|shown| own().all(|machine| machine.id != shown.id));
                // The provider replaces these by itself.
                let taken_back = own().filter(|machine| is_interrupted(machine) && is_shown(&machine.id));
                if unseen > (view.ordered + listing.unfilled()) as usize + stand_ins.count() + taken_back.count() {
                    notes
                        .violations
                        .push(format!("{}: bought twice: a plan adds, blind to machines of {key}", state.now()));
                }
            }
        }
    }

    fn ticked(&self, _: Time) {
        let (state, mut notes) = (self.world.state(), self.notes());
        let overdue = notes.owed.overdue(&state).filter(|overdue| !notes.violations.contains(overdue));
        notes.violations.extend(overdue);
    }

    fn happened(&self, at: Time, what: &LoopEvent) {
        let now = self.world.state().now();
        let mut notes = self.notes();
        if let LoopEvent::EvictionRefused { pod, .. } = what {
            notes.owed.explained(pod, now);
        }
        notes.events.push((at, what.clone()));
    }
}

fn is_interrupted(machine: &MachineRecord) -> bool {
    machine.end.as_ref().is_some_and(|end| end.cause == EndCause::Interrupted)
}

/// A pod that was deleted keeps nothing: on a dead node, no kubelet will ever end it.
fn is_pinned(pod: &Pod) -> bool {
    !pod.terminating && pod.spec.annotations.has(keys::SAFE_TO_EVICT[0], "false")
}

pub fn has_our_marks(node: &Node) -> bool {
    node.taints.iter().any(|taint| taint.key.starts_with(keys::OWN_PREFIX))
        || node.annotations.contains(keys::DRAIN_REASON)
        || node.labels.has(keys::EXCLUDE_FROM_LOAD_BALANCERS, "ebbtide")
}

impl Referee {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, notes: Mutex::default() }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }

    /// A machine that a test added is not one that was bought.
    pub fn allow_for(&self, group: &GroupKey) {
        *self.notes().planned.entry(group.clone()).or_default() += 1;
    }

    /// After every write.
    pub fn check_limits(&self) {
        let (state, mut notes) = (self.world.state(), self.notes());
        let (config, now) = (notes.config.clone(), state.now());
        let mut total = 0;
        for pool in &config.pools {
            let selector = pool.selector();
            let nodes = || state.cluster().nodes.values().filter(|node| selector.matches(&node.labels));
            let listings = pool.groups.iter().map(|group| state.listing(&pool.key_of(group)).unwrap());
            let machines: u32 = listings.map(|listing| listing.machines.len() as u32 + listing.unfilled()).sum();
            let size = machines + nodes().filter(|node| node.is_always_permanent()).count() as u32;
            total += size;
            if size > pool.max_nodes {
                notes.violations.push(format!("{now}: limit passed: pool {} has {size} machines", pool.name));
            }
            let is_unused = |node: &&Arc<Node>| node.annotations.has(keys::DRAIN_REASON, "underused");
            let draining = nodes().filter(is_unused).filter(|node| state.is_alive(&node.name)).count() as u32;
            if draining > pool.max_remove.of(size) {
                notes.violations.push(format!("{now}: limit passed: {draining} nodes of {} drain at once", pool.name));
            }
        }
        if config.limits.max_nodes.is_some_and(|most| total > most) {
            notes.violations.push(format!("{now}: limit passed: all pools have {total} machines"));
        }
    }

    /// All that was ever harmed or bought twice.
    pub fn harm(&self) -> Vec<String> {
        let (state, notes) = (self.world.state(), self.notes());
        let (truth, mut found) = (state.truth(), notes.violations.clone());
        let was_pinned = |node: &Name, at: Time| {
            !notes.doomed.contains(node) && notes.pinned.get(node).is_some_and(|since| *since + PIN_RACE < at)
        };
        for machine in &truth.machines {
            let Some(end) = machine.end.as_ref().filter(|end| end.cause == EndCause::Removed) else { continue };
            if let Some(pod) = end.pods.iter().find(|pod| end.alive || is_pinned(pod)) {
                found.push(format!("{}: {} was destroyed under {}", end.at, machine.id, pod.key()));
            }
            if end.node.as_ref().is_some_and(|node| node.is_always_permanent() || was_pinned(&node.name, end.at)) {
                found.push(format!("{}: {} was destroyed, though pinned or permanent", end.at, machine.id));
            }
        }
        for (at, node, _) in &truth.deleted_nodes {
            let has_ended =
                |own: &MachineRecord| own.id == node.name && own.end.as_ref().is_some_and(|end| end.at <= *at);
            if !truth.machines.iter().any(has_ended) {
                found.push(format!("{at}: the Node {} was deleted before its machine", node.name));
            }
        }
        let ours = [DisruptionKind::Evicted, DisruptionKind::Deleted];
        for disruption in truth.disruptions.iter().filter(|disruption| ours.contains(&disruption.kind)) {
            let (at, pod, node) = (disruption.at, &disruption.pod, disruption.pod.node.as_ref().unwrap());
            if disruption.broke_budget {
                found.push(format!("{at}: a budget was broken for {}", pod.key()));
            }
            let is_permanent = state.cluster().nodes.get(node).is_some_and(|node| node.is_always_permanent());
            if is_permanent || was_pinned(node, at) || is_pinned(pod) && !notes.doomed.contains(node) {
                found.push(format!("{at}: {} was evicted from {node}, though pinned or permanent", pod.key()));
            }
        }
        for (key, ..) in notes.config.groups() {
            let own = || truth.machines.iter().filter(|machine| machine.group == key);
            let (made, planned) = (own().count(), notes.planned.get(&key).copied().unwrap_or(0));
            let is_replaced =
                |it: &&MachineRecord| is_interrupted(it) || it.end.as_ref().is_some_and(|end| end.at_minimum);
            if made > planned + own().filter(is_replaced).count() {
                found.push(format!("bought twice: {key} made {made} machines, and plans asked for {planned}"));
            }
        }
        found.extend(protections::breaches(&state, &notes));
        found
    }

    /// What is left to do before the cluster is in order.
    pub fn unfinished(&self) -> Vec<String> {
        let (state, notes) = (self.world.state(), self.notes());
        let (cluster, mut found) = (state.cluster(), Vec::new());
        for (key, ..) in notes.config.groups() {
            let listing = state.listing(&key).unwrap();
            if listing.unfilled() > 0 {
                found.push(format!("{key} has an unfilled target"));
            }
            for machine in &listing.machines {
                let is_in_use = cluster.nodes.get(&machine.id).is_some_and(|node| {
                    let is_held = cluster.pods_on(&node.name).iter().any(is_pinned)
                        || notes.pinned.contains_key(&node.name)
                        || notes.volumes.get(&node.name).is_some_and(|(_, until)| until.is_none());
                    node.ready || is_held
                });
                if !is_in_use || machine.state == MachineState::Deleting {
                    found.push(format!("the machine {} has leaked", machine.id));
                }
            }
        }
        for node in cluster.nodes.values() {
            // A passive drain lasts for as long as the pods run.
            let is_passive =
                notes.config.pools.iter().any(|pool| pool.drain.passive && pool.selector().matches(&node.labels));
            let may_wait = is_passive && node.ready && cluster.pods_on(&node.name).iter().any(Pod::must_leave);
            if has_our_marks(node) && !may_wait {
                found.push(format!("{} keeps our marks: {:?}", node.name, node.taints));
            }
        }
        let marked = cluster.pods().filter(|pod| pod.is_marked());
        found.extend(
            marked.map(|pod| format!("{} keeps our marks: {} {:?}", pod.key(), pod.surging, pod.deletion_cost)),
        );
        // The scheduler counts a deleted pod on a dead node for anti-affinity, for as long as a pin keeps that node.
        let is_repelled = |pod: &Pod| {
            let mut on_dead_nodes =
                cluster.nodes.values().filter(|node| !node.ready).flat_map(|it| cluster.pods_on(&it.name));
            !pod.spec.anti_affinity.is_empty() && on_dead_nodes.any(|other| other.spec.owner == pod.spec.owner)
        };
        // A dead node that is kept counts towards the limits. If nothing keeps it, it is reported above as a leak.
        let is_any_dead = state
            .truth()
            .machines
            .iter()
            .any(|machine| machine.end.is_none() && cluster.nodes.get(&machine.id).is_some_and(|node| !node.ready));
        let is_crowded_out = |pod: &Pod| {
            is_any_dead && notes.unplaced.iter().any(|it| it.pod == pod.key() && it.reason == UnplacedReason::Limit)
        };
        let waiting = cluster
            .unbound_pods
            .values()
            .filter(|pod| !pod.spec.labels.has("app", HOPELESS) && !is_repelled(pod) && !is_crowded_out(pod));
        let why = |pod: &Pod| notes.unplaced.iter().find(|it| it.pod == pod.key()).map(|it| (it.reason, &it.detail));
        found.extend(waiting.map(|pod| format!("{} still waits: {:?}", pod.key(), why(pod))));
        found
    }
}
