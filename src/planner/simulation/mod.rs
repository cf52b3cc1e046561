//! A plan in the making: which pod is promised which room, and which hosts come and go.
//!
//! Every change goes through a journal, so that a decision can be tried and taken back.

mod free_histogram;
mod free_index;
mod limits;
mod locations;
mod lookup;
mod movers;
mod placement_hints;
mod problem;
mod setup;
mod totals;
mod weights;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ebbtide_model::{Labels, Name, Pod, SharedSpec};
use rustc_hash::FxHashMap;

use super::facts::{ClusterFacts, NodeFacts, NodePhase};
use super::memory::PurchaseAttempt;
use super::scheduling::{Apart, FitError, NodeId, PreFilterState, SchedulerState};
use super::{AddReason, RemoveReason};

use free_histogram::FreeHistogram;
use free_index::RoomIndex;
pub use limits::LimitExceeded;
use locations::Unlocated;
use movers::MoverSpecs;
pub use placement_hints::{HintedTarget, JOIN_SLACK, PlacementHints};
pub use problem::is_exclusive;
pub use totals::NodeTotals;
pub use weights::exceeds_pace;

pub struct Simulation<'a> {
    pub facts: &'a ClusterFacts<'a>,
    /// Its first hosts are the survey's members, in the same order.
    pub scheduler: SchedulerState,
    /// By host.
    simulated_nodes: Vec<SimulatedNode>,
    placements: Vec<Placement<'a>>,
    /// By pool.
    pub pool_totals: Vec<NodeTotals>,
    /// By group.
    pub group_totals: Vec<NodeTotals>,
    /// By group: an absent host on which a new node of that group is tried.
    template_nodes: Vec<Option<NodeId>>,
    /// These two are made when they are first needed.
    room: OnceCell<RoomIndex>,
    free_histogram: Option<FreeHistogram>,
    journal: Vec<Change>,
    pub mover_specs: MoverSpecs<'a>,
    /// By pool and workload. What a plan finds out about earlier purchases is a fact, so the journal leaves it alone.
    pub attempts: Vec<BTreeMap<Name, PurchaseAttempt>>,
    unlocated: BTreeMap<NodeId, Unlocated>,
    topology_keys: OnceCell<Vec<Name>>,
    /// By group, and by the topology keys that a host lacks.
    locations: FxHashMap<(usize, Vec<Name>), Rc<[Labels]>>,
}

pub struct SimulatedNode {
    pub origin: Origin,
    pub pool: Option<usize>,
    pub group: Option<usize>,
    pub state: State,
    pub placements: Vec<PlacementId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Existing,
    Ordered,
    New(AddReason),
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It stays, and offers room.
    Open,
    /// It stays, and offers none.
    Closed,
    /// We are removing it, or mean to.
    Leaving(RemoveReason),
    /// It is of no use, and not ours to remove now.
    Lost,
    /// A planned host that is not on the board.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlacementId(usize);

/// Room that a pod needs.
pub struct Placement<'a> {
    pub spec: SharedSpec,
    pub cause: PlacementCause<'a>,
    pub node_id: Option<NodeId>,
}

#[derive(Clone, Copy)]
pub enum PlacementCause<'a> {
    /// Demand.
    Pending(&'a Pod),
    /// A pod of a node that goes.
    Moving {
        pod: &'a Pod,
        from: NodeId,
    },
    /// A pod that the scheduler is making room for.
    Nominated,
    Headroom,
}

impl<'a> PlacementCause<'a> {
    pub fn pod(self) -> Option<&'a Pod> {
        match self {
            Self::Pending(pod) | Self::Moving { pod, .. } => Some(pod),
            Self::Nominated | Self::Headroom => None,
        }
    }
}

/// The hosts that a pod may be promised.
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

/// A point that the draft can be rolled back to.
#[derive(Clone, Copy)]
pub struct Checkpoint(usize);

/// The promises to the pods of each node that goes.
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

    /// The nodes of a pool.
    pub fn nodes_of(&self, pool: usize) -> impl Iterator<Item = (NodeId, &'a NodeFacts<'a>)> + use<'a> {
        let facts = self.facts;
        facts.pools[pool].nodes.iter().map(move |at| (NodeId::at(*at), &facts.nodes[*at]))
    }

    /// The hosts that have no Node yet.
    pub fn planned(&self) -> impl Iterator<Item = (NodeId, &SimulatedNode)> {
        let all = self.scheduler.ids().zip(&self.simulated_nodes).skip(self.facts.nodes.len());
        all.filter(|(_, simulated)| simulated.state == State::Open)
    }

    /// Whether a pod could run there now, or once its drain is called off.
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

    /// Notes that a pod needs room. It has none yet.
    pub fn add_placement(&mut self, spec: SharedSpec, cause: PlacementCause<'a>) -> PlacementId {
        self.placements.push(Placement { spec, cause, node_id: None });
        self.journal.push(Change::Added);
        PlacementId(self.placements.len() - 1)
    }

    /// Gives a promise that host, whether or not it fits, or none.
    pub fn assign(&mut self, id: PlacementId, node_id: Option<NodeId>) {
        self.journal.push(Change::Moved(id, self.placement(id).node_id));
        self.relocate(id, node_id);
    }

    /// Gives a promise that host if it offers room and the pod fits.
    pub fn try_assign(&mut self, id: PlacementId, node_id: NodeId) -> bool {
        let (apart, prefiltered) = (self.apart(id), self.pre_filter(id));
        let fits = self.simulated(node_id).state == State::Open
            && self.may_enter(id, node_id)
            && self.is_apart(&apart, node_id)
            && match prefiltered.has_inter_pod_constraints() && self.may_be_anywhere(node_id) {
                true => {
                    self.scheduler[node_id].could_hold(prefiltered.spec())
                        && self.locate_for(prefiltered.spec(), node_id, Some(id))
                }
                false => self.scheduler.fits(&prefiltered, node_id),
            };
        if fits {
            self.assign(id, Some(node_id));
        }
        fits
    }

    /// Gives a promise the first host that it fits on. Ready nodes come first, those least likely to go ahead.
    pub fn first_fit(&mut self, id: PlacementId, reach: Reach) -> bool {
        let (apart, prefiltered) = (self.apart(id), self.pre_filter(id));
        let needs_location = |node_id: NodeId| prefiltered.has_inter_pod_constraints() && self.may_be_anywhere(node_id);
        let found = self.find(&prefiltered.spec().requests, |node_id| {
            self.reaches(reach, node_id)
                && self.may_enter(id, node_id)
                && self.scheduler.fits(&prefiltered, node_id)
                && self.is_apart(&apart, node_id)
                && !needs_location(node_id)
        });
        if found.is_some() {
            self.assign(id, found);
            return true;
        }
        let unlocated = self.unlocated.keys().copied().take_while(|_| prefiltered.has_inter_pod_constraints());
        let unlocated: Vec<NodeId> =
            unlocated.filter(|node_id| self.reaches(reach, *node_id) && needs_location(*node_id)).collect();
        unlocated.into_iter().any(|node_id| self.try_assign(id, node_id))
    }

    /// Whether some Ready node has room for the pod, if only the scheduler's own rules count.
    pub fn scheduler_could_place(&mut self, spec: &SharedSpec) -> bool {
        let prefiltered = self.scheduler.pre_filter(spec);
        self.find(&spec.requests, |node_id| self.is_ready(node_id) && self.scheduler.fits(&prefiltered, node_id))
            .is_some()
    }

    /// What a pod's preferences forbid, if it is to move only for a saving. Once its drain has begun the saving is
    /// taken, and the scheduler does the weighing.
    pub fn apart(&mut self, id: PlacementId) -> Apart {
        let PlacementCause::Moving { from, .. } = self.placement(id).cause else { return Apart::default() };
        let is_for_a_saving =
            matches!(self.simulated(from).state, State::Leaving(reason) if reason.is_for_lack_of_use());
        if !is_for_a_saving || !self.keeps_apart(from) {
            return Apart::default();
        }
        // The promises to the pods of one node are made one after another.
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

    fn keeps_apart(&self, from: NodeId) -> bool {
        let node_facts = self.node_facts(from).filter(|node_facts| !node_facts.phase.has_our_taint());
        node_facts
            .and_then(|node_facts| node_facts.pool)
            .is_some_and(|pool| self.facts.pools[pool].config.scale_down.keep_apart)
    }

    fn is_apart(&self, apart: &Apart, node_id: NodeId) -> bool {
        apart.is_empty() || self.scheduler.is_apart(apart, node_id, self.is_located(node_id))
    }

    /// The spare room of a pool with a setpoint is not for other pools to save on: it would buy that room again.
    fn may_enter(&self, id: PlacementId, node_id: NodeId) -> bool {
        let PlacementCause::Moving { from, .. } = self.placement(id).cause else { return true };
        let pool = self.simulated(node_id).pool;
        pool == self.simulated(from).pool || pool.is_none_or(|pool| self.facts.pools[pool].config.setpoint.is_none())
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

    /// The nodes that we are draining for lack of use and could take back: the cheapest first, then the fullest.
    pub fn reclaimable(&self, pool: usize) -> Vec<NodeId> {
        let may_return = |(node_id, node_facts): &(NodeId, &NodeFacts<'_>)| {
            node_facts.phase.is_draining_for_lack_of_use()
                && matches!(self.simulated(*node_id).state, State::Leaving(_))
                && node_facts.node.ready
                && !node_facts.node.cordoned
                && !node_facts.is_drained_elsewhere(self.facts)
        };
        let cost = |node_facts: &NodeFacts<'_>| node_facts.group.map_or(0.0, |group| self.facts.groups[group].cost);
        let mut nodes: Vec<_> = self.nodes_of(pool).filter(may_return).collect();
        nodes.sort_by(|(_, a), (_, b)| {
            cost(a).total_cmp(&cost(b)).then(b.totals.workloads.pods().cmp(&a.totals.workloads.pods()))
        });
        nodes.into_iter().map(|(node_id, _)| node_id).collect()
    }

    /// A leaving host stays, and its pods give up the room that they were promised elsewhere.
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

    /// Plans a new machine. The caller has asked [`Self::may_buy`].
    pub fn buy(&mut self, group: usize, reason: AddReason) -> Option<NodeId> {
        let node_id = self.add_planned(group, Origin::New(reason))?;
        self.set_state(node_id, State::Open);
        Some(node_id)
    }

    /// Asks a question about a new node of the group, which is on the board only meanwhile.
    pub fn on_new_node<T>(&mut self, group: usize, ask: impl FnOnce(&mut Self, NodeId) -> T) -> Option<T> {
        let node_id = self.template_nodes[group].or_else(|| self.add_planned(group, Origin::Template))?;
        self.template_nodes[group] = Some(node_id);
        self.scheduler.set_present(node_id, true);
        let answer = ask(self, node_id);
        self.scheduler.set_present(node_id, false);
        Some(answer)
    }

    fn fits_template_node(&mut self, spec: &SharedSpec, node_id: NodeId) -> bool {
        let prefiltered = self.scheduler.pre_filter(spec);
        match prefiltered.has_inter_pod_constraints() && self.may_be_anywhere(node_id) {
            true => self.locate_for(spec, node_id, None),
            false => self.scheduler.fits(&prefiltered, node_id),
        }
    }

    pub fn fits_new_node(&mut self, spec: &SharedSpec, group: usize) -> bool {
        spec.requests.fits_in(&self.facts.groups[group].room)
            && self.on_new_node(group, |simulation, node_id| simulation.fits_template_node(spec, node_id)) == Some(true)
    }

    /// What each rule says of the pod on a new node of the group. `None` if too little is known of such a node.
    pub fn fit_errors_on_new_node(&mut self, spec: &SharedSpec, group: usize) -> Option<Vec<FitError>> {
        self.on_new_node(group, |simulation, node_id| {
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

    /// A host must hold no promise when it stops being open.
    fn restate(&mut self, node_id: NodeId, state: State) {
        self.count(node_id, -1);
        self.simulated_nodes[node_id.index()].state = state;
        self.count(node_id, 1);
        self.scheduler.set_present(node_id, state != State::Absent);
        // A node stays a topology domain until its drain is over, so its pods must fit with it there and empty.
        self.scheduler.set_drained(node_id, self.is_being_emptied(node_id));
        self.reindex(node_id);
    }

    /// The pods of a passive drain may stay for days, so a waiting pod that must avoid them cannot count on their end.
    fn is_being_emptied(&self, node_id: NodeId) -> bool {
        let SimulatedNode { state, pool, .. } = self.simulated(node_id);
        let is_passive = || pool.is_some_and(|pool| self.facts.pools[pool].config.drain.passive);
        matches!(state, State::Leaving(reason) if reason.is_forced() || !is_passive())
    }
}
