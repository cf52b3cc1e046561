//! The trial state from which a plan is made: where each pod is placed, and which nodes are added or removed.
//!
//! Every change is recorded in a journal, so that a decision can be tried and rolled back.

mod free_histogram;
mod free_index;
mod locations;
mod lookup;
mod movers;
mod placement;
mod placement_hints;
mod setup;
mod totals;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use ebbtide_model::{Name, ObjectKey, SharedSpec};
use rustc_hash::FxHashMap;

use super::facts::{ClusterFacts, NodeFacts, NodePhase, Offering, OfferingId, weights};
use super::memory::PurchaseAttempt;
use super::scheduling::{Apart, FitError, NodeId, PreFilterState, SchedulerState};
use super::{AddReason, RemoveReason};

use free_histogram::FreeHistogram;
use free_index::RoomIndex;
use locations::Locations;
use movers::MoverSpecs;
pub use placement::{Placement, PlacementCause};
pub use placement_hints::{HintedTarget, JOIN_SLACK, PlacementHints};
pub use totals::{NodeTotals, OfferingTotals};

pub struct Simulation<'a> {
    pub facts: &'a ClusterFacts<'a>,
    /// The first nodes are those of [`ClusterFacts::nodes`], in the same order. Planned nodes follow.
    pub scheduler: SchedulerState,
    /// Indexed by [`NodeId`].
    simulated_nodes: Vec<SimulatedNode>,
    placements: Vec<Placement<'a>>,
    /// Indexed by pool.
    pub pool_totals: Vec<NodeTotals>,
    /// Indexed by group.
    pub group_totals: Vec<NodeTotals>,
    pub offering_totals: OfferingTotals,
    /// For each offering, a normally absent node on which pods are tried to see whether they would fit a new node.
    template_nodes: Vec<Option<NodeId>>,
    /// `room` and `free_histogram` are built on first use.
    room: OnceCell<RoomIndex>,
    free_histogram: Option<FreeHistogram>,
    journal: Vec<Change>,
    pub mover_specs: MoverSpecs<'a>,
    /// For each pool, keyed by workload. Judgements of earlier purchases are facts, so a rollback does not undo them.
    pub attempts: Vec<BTreeMap<Name, PurchaseAttempt>>,
    /// The pods of the gangs and the requests that this plan buys nothing for, since not all could have a node.
    pub given_up: Vec<SharedSpec>,
    locations: Locations,
    /// Set while a trial asks whether some pods could all have machines in the end, however many may start at once.
    pub ignores_pace: bool,
}

pub struct SimulatedNode {
    pub origin: Origin,
    pub pool: Option<usize>,
    pub group: Option<usize>,
    pub offering: Option<OfferingId>,
    pub state: State,
    pub placements: Vec<PlacementId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Existing,
    Ordered,
    New(AddReason),
    Template,
    Trial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The node stays, and pods may be placed on it.
    Open,
    /// The node stays, and no pod may be placed on it.
    Closed,
    /// We are removing the node, or have chosen to.
    Leaving(RemoveReason),
    /// The node is dead, interrupted or being removed by someone else, and we have not chosen to remove it.
    Lost,
    /// A planned node that is not part of the simulated cluster: a template node, or a purchase that was undone.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlacementId(usize);

/// The nodes that a pod may be placed on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Ready,
    /// Ready nodes, and the starting and planned ones of this pool.
    ReadyOrComing(usize),
    Any,
}

enum Change {
    Added,
    Moved(PlacementId, Option<NodeId>),
    Restated(NodeId, State),
}

/// A point that the simulation can be rolled back to.
#[derive(Clone, Copy)]
pub struct Checkpoint(usize);

/// For each node that is being removed, the placements of its pods.
pub struct Moves(FxHashMap<NodeId, Vec<PlacementId>>);

impl Moves {
    pub fn from(&self, node_id: NodeId) -> &[PlacementId] {
        self.0.get(&node_id).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Simulation<'a> {
    pub fn simulated(&self, node_id: NodeId) -> &SimulatedNode {
        &self.simulated_nodes[node_id.index()]
    }

    pub fn node_facts(&self, node_id: NodeId) -> Option<&'a NodeFacts<'a>> {
        self.facts.nodes.get(node_id.index())
    }

    pub fn offering(&self, node_id: NodeId) -> Option<&'a Offering> {
        self.simulated(node_id).offering.map(|id| &self.facts.offerings[id])
    }

    /// How much the node counts towards its pool's limits.
    pub fn weight(&self, node_id: NodeId) -> u32 {
        match self.node_facts(node_id) {
            Some(node_facts) => weights::of_node(self.facts, node_facts),
            None => self.simulated(node_id).group.map_or(1, |group| weights::of_machine(self.facts, group, None)),
        }
    }

    /// The nodes of a pool.
    pub fn nodes_of(&self, pool: usize) -> impl Iterator<Item = (NodeId, &'a NodeFacts<'a>)> + use<'a> {
        let facts = self.facts;
        facts.pools[pool].nodes.iter().map(move |at| (NodeId::at(*at), &facts.nodes[*at]))
    }

    /// The open nodes that have no Node object yet: machines on order, and this plan's purchases.
    pub fn planned(&self) -> impl Iterator<Item = (NodeId, &SimulatedNode)> {
        let all = self.scheduler.ids().zip(&self.simulated_nodes).skip(self.facts.nodes.len());
        all.filter(|(_, simulated)| simulated.state == State::Open)
    }

    /// Whether the node has a Node object and is past starting. Whether the node is open to pods is not checked.
    pub fn is_ready(&self, node_id: NodeId) -> bool {
        self.node_facts(node_id).is_some_and(|node_facts| node_facts.phase != NodePhase::Starting)
    }

    pub fn zone(&self, node_id: NodeId) -> Option<&Name> {
        self.scheduler[node_id].node.zone()
    }

    pub fn placement(&self, id: PlacementId) -> &Placement<'a> {
        &self.placements[id.0]
    }

    pub fn placements(&self) -> impl Iterator<Item = (PlacementId, &Placement<'a>)> {
        self.placements.iter().enumerate().map(|(at, placement)| (PlacementId(at), placement))
    }

    pub fn placements_on(&self, node_id: NodeId) -> impl Iterator<Item = &Placement<'a>> {
        self.simulated(node_id).placements.iter().map(|id| self.placement(*id))
    }

    /// Adds a placement that has no node yet.
    pub fn add_placement(&mut self, spec: SharedSpec, cause: PlacementCause<'a>) -> PlacementId {
        self.placements.push(Placement { spec, cause, node_id: None });
        self.journal.push(Change::Added);
        PlacementId(self.placements.len() - 1)
    }

    /// Puts the pod on the node without checking that it fits. `None` takes the pod off its node.
    pub fn assign(&mut self, id: PlacementId, node_id: Option<NodeId>) {
        self.journal.push(Change::Moved(id, self.placement(id).node_id));
        self.relocate(id, node_id);
    }

    /// Puts the pod on the node if the node is open and the pod fits.
    pub fn try_assign(&mut self, id: PlacementId, node_id: NodeId) -> bool {
        let (apart, prefiltered) = (self.apart(id), self.pre_filter(id));
        let fits = self.simulated(node_id).state == State::Open
            && self.may_enter(id, node_id)
            && self.is_apart(&apart, node_id)
            && match prefiltered.has_inter_pod_constraints() && self.may_be_anywhere(node_id) {
                true => {
                    self.scheduler[node_id].could_hold(prefiltered.spec())
                        && self.locations.choose(&mut self.scheduler, prefiltered.spec(), node_id, Some(id))
                }
                false => self.scheduler.fits(&prefiltered, node_id),
            };
        if fits {
            self.assign(id, Some(node_id));
        }
        fits
    }

    /// Puts the pod on the first node that it fits on. Ready nodes come first, and among them those least likely to be
    /// removed.
    pub fn first_fit(&mut self, id: PlacementId, reach: Reach) -> bool {
        let (apart, prefiltered) = (self.apart(id), self.pre_filter(id));
        if self.scheduler.lacks_devices(&prefiltered, |node_id| self.simulated(node_id).state == State::Open) {
            return false;
        }
        let needs_location = |node_id: NodeId| prefiltered.has_inter_pod_constraints() && self.may_be_anywhere(node_id);
        let may_have_devices = self.scheduler.device_sieve(&prefiltered);
        let found = self.find(&prefiltered.spec().requests, |node_id| {
            may_have_devices(node_id)
                && self.reaches(reach, node_id)
                && self.may_enter(id, node_id)
                && self.scheduler.fits(&prefiltered, node_id)
                && self.is_apart(&apart, node_id)
                && !needs_location(node_id)
        });
        drop(may_have_devices);
        if found.is_some() {
            self.assign(id, found);
            return true;
        }
        let is_open = |node_id: NodeId| self.simulated(node_id).state == State::Open;
        let unlocated = self.locations.unlocated().take_while(|_| prefiltered.has_inter_pod_constraints());
        let unlocated: Vec<NodeId> = unlocated
            .filter(|node_id| is_open(*node_id) && self.reaches(reach, *node_id) && needs_location(*node_id))
            .collect();
        unlocated.into_iter().any(|node_id| self.try_assign(id, node_id))
    }

    /// Whether each placed pod with inter-pod constraints still fits where it is, now that others have been moved.
    pub fn do_inter_pod_constraints_hold(&mut self) -> bool {
        (0..self.placements.len()).map(PlacementId).all(|id| {
            let node_id = self.placement(id).node_id.filter(|_| self.pre_filter(id).has_inter_pod_constraints());
            node_id.is_none_or(|node_id| {
                let spec = self.placement(id).spec.clone();
                self.scheduler.unplace(&spec, node_id);
                let prefiltered = self.scheduler.pre_filter(&spec);
                let fits = self.scheduler.fits(&prefiltered, node_id);
                self.scheduler.place(&spec, node_id);
                fits
            })
        })
    }

    /// Whether the pod fits on some Ready node by the scheduler's filters alone, without our own restrictions.
    pub fn scheduler_could_place(&mut self, spec: &SharedSpec) -> bool {
        let prefiltered = self.scheduler.pre_filter(spec);
        self.find(&spec.requests, |node_id| self.is_ready(node_id) && self.scheduler.fits(&prefiltered, node_id))
            .is_some()
    }

    /// The limits that soft anti-affinity puts on a pod that would move only to save money. There are none once the
    /// drain has begun: the decision is made by then, and the scheduler weighs the preferences.
    pub fn apart(&mut self, id: PlacementId) -> Apart {
        let PlacementCause::Moving { from, .. } = self.placement(id).cause else { return Apart::default() };
        let is_for_a_saving =
            matches!(self.simulated(from).state, State::Leaving(reason) if reason.is_for_lack_of_use());
        if !is_for_a_saving || !self.keeps_apart(from) {
            return Apart::default();
        }
        // The placements of one node's pods are adjacent in the list.
        let is_companion =
            |it: &&Placement<'_>| matches!(it.cause, PlacementCause::Moving { from: own, .. } if own == from);
        let (before, after) = (self.placements[..id.0].iter().rev(), self.placements[id.0 + 1..].iter());
        let companions = before.take_while(is_companion).chain(after.take_while(is_companion));
        self.scheduler.apart(
            &self.placements[id.0].spec,
            from,
            companions.filter_map(|it| Some((&it.spec, it.node_id?))),
        )
    }

    /// Whether the node's location is still to be chosen.
    fn may_be_anywhere(&self, node_id: NodeId) -> bool {
        let is_on_it = |id: PlacementId| self.placements.get(id.0).is_some_and(|it| it.node_id == Some(node_id));
        self.locations.is_open(node_id, is_on_it)
    }

    pub fn keeps_apart(&self, from: NodeId) -> bool {
        let node_facts = self.node_facts(from).filter(|node_facts| !node_facts.phase.has_our_taint());
        node_facts
            .and_then(|node_facts| node_facts.pool)
            .is_some_and(|pool| self.facts.pools[pool].config.scale_down.keep_apart)
    }

    pub fn is_apart(&self, apart: &Apart, node_id: NodeId) -> bool {
        apart.is_empty() || self.scheduler.is_apart(apart, node_id, self.locations.is_located(node_id))
    }

    fn may_enter(&self, id: PlacementId, node_id: NodeId) -> bool {
        let Some(pool) = self.simulated(node_id).pool else { return true };
        let config = self.facts.pools[pool].config;
        // Room that is held on a burst node costs money, which its pool must have agreed to.
        let may_hold = |is_on: bool, key: &ObjectKey| {
            is_on && config.pods.admits_namespace(&key.namespace)
                || self.node_facts(node_id).is_some_and(|node_facts| !node_facts.is_ours())
        };
        match self.placement(id).cause {
            // A pool with a setpoint takes no pods from other pools' drains, since it would buy that capacity again.
            PlacementCause::Moving { from, .. } => self.simulated(from).pool == Some(pool) || config.setpoint.is_none(),
            PlacementCause::Requested(key, _) => may_hold(config.provisioning_requests, key),
            PlacementCause::Buffer(key) => may_hold(config.capacity_buffers, key),
            PlacementCause::Pending(_) | PlacementCause::Nominated | PlacementCause::Headroom => true,
        }
    }

    fn reaches(&self, reach: Reach, node_id: NodeId) -> bool {
        match reach {
            Reach::Ready => self.is_ready(node_id),
            Reach::ReadyOrComing(pool) => self.is_ready(node_id) || self.simulated(node_id).pool == Some(pool),
            Reach::Any => true,
        }
    }

    pub fn pre_filter(&mut self, id: PlacementId) -> PreFilterState {
        self.scheduler.pre_filter(&self.placements[id.0].spec)
    }

    pub fn set_state(&mut self, node_id: NodeId, state: State) {
        self.journal.push(Change::Restated(node_id, self.simulated(node_id).state));
        self.restate(node_id, state);
    }

    /// The nodes that are draining to save money and whose drain could be cancelled: the cheapest first, then those
    /// with the most pods.
    pub fn reclaimable(&self, pool: usize) -> Vec<NodeId> {
        let may_return = |(node_id, node_facts): &(NodeId, &NodeFacts<'_>)| {
            node_facts.phase.is_draining_for_lack_of_use()
                && matches!(self.simulated(*node_id).state, State::Leaving(_))
                && node_facts.node.ready
                && !node_facts.node.cordoned
                && !node_facts.is_drained_elsewhere(self.facts)
        };
        let cost = |node_facts: &NodeFacts<'_>| self.facts.offerings.of_node(node_facts).map_or(0.0, |it| it.cost);
        let mut nodes: Vec<_> = self.nodes_of(pool).filter(may_return).collect();
        nodes.sort_by(|(_, a), (_, b)| {
            cost(a).total_cmp(&cost(b)).then(b.totals.workloads.pods().cmp(&a.totals.workloads.pods()))
        });
        nodes.into_iter().map(|(node_id, _)| node_id).collect()
    }

    /// Keeps a node that was `Leaving`, and releases the capacity that its pods were given elsewhere.
    pub fn keep_after_all(&mut self, node_id: NodeId, state: State) {
        let own = self
            .placements()
            .filter(|(_, it)| matches!(it.cause, PlacementCause::Moving { from, .. } if from == node_id));
        own.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.assign(id, None));
        self.set_state(node_id, state);
    }

    pub fn moves(&self) -> Moves {
        let mut moves: FxHashMap<NodeId, Vec<PlacementId>> = FxHashMap::default();
        for (id, placement) in self.placements() {
            if let PlacementCause::Moving { from, .. } = placement.cause {
                moves.entry(from).or_default().push(id);
            }
        }
        Moves(moves)
    }

    /// Plans a new machine. Only `provisioning::buy` calls this, after it has checked the limits.
    pub fn add_purchase(&mut self, offering: OfferingId, reason: AddReason) -> Option<NodeId> {
        let node_id = self.add_planned(offering, Origin::New(reason))?;
        self.set_state(node_id, State::Open);
        Some(node_id)
    }

    /// An absent node that stands for a new one of the offering. `None` if the offering has no template.
    pub fn template_node(&mut self, offering: OfferingId) -> Option<NodeId> {
        let node_id = self.template_nodes[offering.index()].or_else(|| self.add_planned(offering, Origin::Template))?;
        self.template_nodes[offering.index()] = Some(node_id);
        Some(node_id)
    }

    /// A new node of the offering that counts as no purchase, for a trial that is rolled back. It starts closed.
    pub fn add_trial_node(&mut self, offering: OfferingId) -> Option<NodeId> {
        let node_id = self.add_planned(offering, Origin::Trial)?;
        self.set_state(node_id, State::Closed);
        Some(node_id)
    }

    /// Whether the node's labels name all its topology domains.
    pub fn is_located(&self, node_id: NodeId) -> bool {
        self.locations.is_located(node_id)
    }

    /// Runs `ask` with the offering's template node present. `None` if the offering has no template.
    pub fn on_new_node<T>(&mut self, offering: OfferingId, ask: impl FnOnce(&mut Self, NodeId) -> T) -> Option<T> {
        let node_id = self.template_node(offering)?;
        self.scheduler.set_present(node_id, true);
        let answer = ask(self, node_id);
        self.scheduler.set_present(node_id, false);
        Some(answer)
    }

    fn fits_template_node(&mut self, spec: &SharedSpec, node_id: NodeId) -> bool {
        let prefiltered = self.scheduler.pre_filter(spec);
        match prefiltered.has_inter_pod_constraints() && self.may_be_anywhere(node_id) {
            true => self.locations.choose(&mut self.scheduler, spec, node_id, None),
            false => self.scheduler.fits(&prefiltered, node_id),
        }
    }

    pub fn fits_new_node(&mut self, spec: &SharedSpec, offering: OfferingId) -> bool {
        spec.requests.fits_in(&self.facts.offerings[offering].room)
            && self.on_new_node(offering, |simulation, node_id| simulation.fits_template_node(spec, node_id))
                == Some(true)
    }

    /// The filters' errors for the pod on a new node of the offering. `None` if the offering has no template.
    pub fn fit_errors_on_new_node(&mut self, spec: &SharedSpec, offering: OfferingId) -> Option<Vec<FitError>> {
        self.on_new_node(offering, |simulation, node_id| {
            if simulation.fits_template_node(spec, node_id) {
                return Vec::new();
            }
            let prefiltered = simulation.scheduler.pre_filter(spec);
            simulation.scheduler.fit_errors(&prefiltered, node_id)
        })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.journal.len())
    }

    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        while self.journal.len() > checkpoint.0
            && let Some(change) = self.journal.pop()
        {
            match change {
                Change::Added => drop(self.placements.pop()),
                Change::Moved(id, node_id) => self.relocate(id, node_id),
                Change::Restated(node_id, state) => self.restate(node_id, state),
            }
        }
    }

    fn relocate(&mut self, id: PlacementId, to: Option<NodeId>) {
        let from = std::mem::replace(&mut self.placements[id.0].node_id, to);
        if let Some(node_id) = from {
            self.scheduler.unplace(&self.placements[id.0].spec, node_id);
            self.simulated_nodes[node_id.index()].placements.retain(|other| *other != id);
            self.reindex(node_id);
        }
        if let Some(node_id) = to {
            self.scheduler.place(&self.placements[id.0].spec, node_id);
            self.simulated_nodes[node_id.index()].placements.push(id);
            self.reindex(node_id);
        }
    }

    /// A node must have no placements when it stops being open.
    fn restate(&mut self, node_id: NodeId, state: State) {
        self.count(node_id, -1);
        self.simulated_nodes[node_id.index()].state = state;
        self.count(node_id, 1);
        self.scheduler.set_present(node_id, state != State::Absent);
        // A node stays a topology domain until its drain is over, so its pods must fit with it there and empty.
        self.scheduler.set_drained(node_id, self.is_being_emptied(node_id));
        self.reindex(node_id);
    }

    /// Whether the node's pods are left out of the topology counts. In a passive drain the pods may stay for days, so
    /// they still count against a pending pod that must avoid them.
    fn is_being_emptied(&self, node_id: NodeId) -> bool {
        let SimulatedNode { state, pool, .. } = self.simulated(node_id);
        let is_passive = || pool.is_some_and(|pool| self.facts.pools[pool].config.drain.passive);
        matches!(state, State::Leaving(reason) if reason.is_forced() || !is_passive())
    }
}
