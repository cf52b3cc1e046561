//! A plan in the making: which pod is promised which room, and which hosts come and go.
//!
//! Every change goes through a journal, so that a decision can be tried and taken back.

mod allowance;
mod bookings;
mod fleet;
mod holes;
mod locations;
mod lookup;
mod movers;
mod problem;
mod room;
mod setup;
mod weights;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ebbtide_model::{Labels, Name, Pod, SharedSpec};
use rustc_hash::FxHashMap;

use super::fit::{Apart, Board, HostId, Probe, Refusal};
use super::memory::Attempt;
use super::survey::{Member, Standing, Survey};
use super::{AddReason, RemoveReason};

pub use allowance::Denial;
pub use bookings::{Bookings, JOIN_SLACK, Target};
pub use fleet::Fleet;
use holes::Holes;
use locations::Unlocated;
use movers::MoverSpecs;
pub use problem::is_exclusive;
use room::RoomIndex;
pub use weights::exceeds_pace;

pub struct Draft<'a> {
    pub survey: &'a Survey<'a>,
    /// Its first hosts are the survey's members, in the same order.
    pub board: Board,
    /// By host.
    sites: Vec<Site>,
    promises: Vec<Promise<'a>>,
    /// By pool.
    pub fleets: Vec<Fleet>,
    /// By group.
    pub group_fleets: Vec<Fleet>,
    /// By group: an absent host on which a new node of that group is tried.
    trials: Vec<Option<HostId>>,
    /// These two are made when they are first needed.
    room: OnceCell<RoomIndex>,
    holes: Option<Holes>,
    journal: Vec<Change>,
    pub mover_specs: MoverSpecs<'a>,
    /// By pool and workload. What a plan finds out about earlier purchases is a fact, so the journal leaves it alone.
    pub attempts: Vec<BTreeMap<Name, Attempt>>,
    unlocated: BTreeMap<HostId, Unlocated>,
    topology_keys: OnceCell<Vec<Name>>,
    /// By group, and by the topology keys that a host lacks.
    locations: FxHashMap<(usize, Vec<Name>), Rc<[Labels]>>,
}

pub struct Site {
    pub origin: Origin,
    pub pool: Option<usize>,
    pub group: Option<usize>,
    pub state: State,
    pub promises: Vec<PromiseId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Member,
    Ordered,
    New(AddReason),
    Trial,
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
pub struct PromiseId(usize);

/// Room that a pod needs.
pub struct Promise<'a> {
    pub spec: SharedSpec,
    pub need: Need<'a>,
    pub host: Option<HostId>,
}

#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// Demand.
    Pending(&'a Pod),
    /// A pod of a node that goes.
    Moving {
        pod: &'a Pod,
        from: HostId,
    },
    /// A pod that the scheduler is making room for.
    Nominated,
    Headroom,
}

impl<'a> Need<'a> {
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
    Promised,
    Moved(PromiseId, Option<HostId>),
    Restated(HostId, State),
}

/// A point that the draft can be rolled back to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

/// The promises to the pods of each node that goes.
pub struct Moves(FxHashMap<HostId, Vec<PromiseId>>);

impl Moves {
    pub fn from(&self, host: HostId) -> &[PromiseId] {
        self.0.get(&host).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Draft<'a> {
    pub fn site(&self, host: HostId) -> &Site {
        &self.sites[host.index()]
    }

    pub fn member(&self, host: HostId) -> Option<&'a Member<'a>> {
        self.survey.members.get(host.index())
    }

    /// The nodes of a pool.
    pub fn members_of(&self, pool: usize) -> impl Iterator<Item = (HostId, &'a Member<'a>)> + use<'a> {
        let survey = self.survey;
        survey.pools[pool].members.iter().map(move |at| (HostId::at(*at), &survey.members[*at]))
    }

    /// The hosts that have no Node yet.
    pub fn planned(&self) -> impl Iterator<Item = (HostId, &Site)> {
        let all = self.board.ids().zip(&self.sites).skip(self.survey.members.len());
        all.filter(|(_, site)| site.state == State::Open)
    }

    /// Whether a pod could run there now, or once its drain is called off.
    pub fn is_ready(&self, host: HostId) -> bool {
        self.member(host).is_some_and(|member| member.standing != Standing::Starting)
    }

    pub fn zone(&self, host: HostId) -> Option<&Name> {
        self.board[host].node.zone()
    }

    pub fn promise(&self, id: PromiseId) -> &Promise<'a> {
        &self.promises[id.0]
    }

    pub fn promises(&self) -> impl Iterator<Item = (PromiseId, &Promise<'a>)> {
        self.promises.iter().enumerate().map(|(at, promise)| (PromiseId(at), promise))
    }

    pub fn promises_on(&self, host: HostId) -> impl Iterator<Item = &Promise<'a>> {
        self.site(host).promises.iter().map(|id| self.promise(*id))
    }

    /// Notes that a pod needs room. It has none yet.
    pub fn need(&mut self, spec: SharedSpec, need: Need<'a>) -> PromiseId {
        self.promises.push(Promise { spec, need, host: None });
        self.journal.push(Change::Promised);
        PromiseId(self.promises.len() - 1)
    }

    /// Gives a promise that host, whether or not it fits, or none.
    pub fn assign(&mut self, id: PromiseId, host: Option<HostId>) {
        self.journal.push(Change::Moved(id, self.promise(id).host));
        self.relocate(id, host);
    }

    /// Gives a promise that host if it offers room and the pod fits.
    pub fn try_assign(&mut self, id: PromiseId, host: HostId) -> bool {
        let (apart, probe) = (self.apart(id), self.probe(id));
        let fits = self.site(host).state == State::Open
            && self.may_enter(id, host)
            && self.is_apart(&apart, host)
            && match probe.is_entangled() && self.may_be_anywhere(host) {
                true => self.board[host].could_hold(probe.spec()) && self.locate_for(probe.spec(), host, Some(id)),
                false => self.board.fits(&probe, host),
            };
        if fits {
            self.assign(id, Some(host));
        }
        fits
    }

    /// Gives a promise the first host that it fits on. Ready nodes come first, those least likely to go ahead.
    pub fn first_fit(&mut self, id: PromiseId, reach: Reach) -> bool {
        let (apart, probe) = (self.apart(id), self.probe(id));
        let needs_location = |host: HostId| probe.is_entangled() && self.may_be_anywhere(host);
        let found = self.find(&probe.spec().requests, |host| {
            self.reaches(reach, host)
                && self.may_enter(id, host)
                && self.board.fits(&probe, host)
                && self.is_apart(&apart, host)
                && !needs_location(host)
        });
        if found.is_some() {
            self.assign(id, found);
            return true;
        }
        let unlocated = self.unlocated.keys().copied().take_while(|_| probe.is_entangled());
        let unlocated: Vec<HostId> =
            unlocated.filter(|host| self.reaches(reach, *host) && needs_location(*host)).collect();
        unlocated.into_iter().any(|host| self.try_assign(id, host))
    }

    /// Whether some Ready node has room for the pod, if only the scheduler's own rules count.
    pub fn scheduler_could_place(&mut self, spec: &SharedSpec) -> bool {
        let probe = self.board.probe(spec);
        self.find(&spec.requests, |host| self.is_ready(host) && self.board.fits(&probe, host)).is_some()
    }

    /// What a pod's preferences forbid, if it is to move only for a saving. Once its drain has begun the saving is
    /// taken, and the scheduler does the weighing.
    pub fn apart(&mut self, id: PromiseId) -> Apart {
        let Need::Moving { from, .. } = self.promise(id).need else { return Apart::default() };
        let is_for_a_saving = matches!(self.site(from).state, State::Leaving(reason) if reason.is_for_lack_of_use());
        if !is_for_a_saving || !self.keeps_apart(from) {
            return Apart::default();
        }
        // The promises to the pods of one node are made one after another.
        let is_companion = |it: &&Promise<'_>| matches!(it.need, Need::Moving { from: own, .. } if own == from);
        let (before, after) = (self.promises[..id.0].iter().rev(), self.promises[id.0 + 1..].iter());
        let companions = before.take_while(is_companion).chain(after.take_while(is_companion));
        self.board.apart(&self.promises[id.0].spec, from, companions.filter_map(|it| Some((&it.spec, it.host?))))
    }

    fn keeps_apart(&self, from: HostId) -> bool {
        let member = self.member(from).filter(|member| !member.standing.has_our_taint());
        member.and_then(|member| member.pool).is_some_and(|pool| self.survey.pools[pool].config.scale_down.keep_apart)
    }

    fn is_apart(&self, apart: &Apart, host: HostId) -> bool {
        apart.is_empty() || self.board.is_apart(apart, host, self.is_located(host))
    }

    /// The spare room of a pool with a setpoint is not for other pools to save on: it would buy that room again.
    fn may_enter(&self, id: PromiseId, host: HostId) -> bool {
        let Need::Moving { from, .. } = self.promise(id).need else { return true };
        let pool = self.site(host).pool;
        pool == self.site(from).pool || pool.is_none_or(|pool| self.survey.pools[pool].config.setpoint.is_none())
    }

    fn reaches(&self, reach: Reach, host: HostId) -> bool {
        match reach {
            Reach::Ready => self.is_ready(host),
            Reach::ReadyOrComing(pool) => self.is_ready(host) || self.site(host).pool == Some(pool),
            Reach::Any => true,
        }
    }

    pub fn probe(&mut self, id: PromiseId) -> Probe {
        self.board.probe(&self.promises[id.0].spec)
    }

    pub fn set_state(&mut self, host: HostId, state: State) {
        self.journal.push(Change::Restated(host, self.site(host).state));
        self.restate(host, state);
    }

    /// The nodes that we are draining for lack of use and could take back: the cheapest first, then the fullest.
    pub fn reclaimable(&self, pool: usize) -> Vec<HostId> {
        let may_return = |(host, member): &(HostId, &Member<'_>)| {
            member.standing.is_draining_for_lack_of_use()
                && matches!(self.site(*host).state, State::Leaving(_))
                && member.node.ready
                && !member.node.cordoned
                && !member.is_drained_elsewhere(self.survey)
        };
        let cost = |member: &Member<'_>| member.group.map_or(0.0, |group| self.survey.groups[group].cost);
        let mut nodes: Vec<_> = self.members_of(pool).filter(may_return).collect();
        nodes.sort_by(|(_, a), (_, b)| {
            cost(a).total_cmp(&cost(b)).then(b.totals.workloads.pods().cmp(&a.totals.workloads.pods()))
        });
        nodes.into_iter().map(|(host, _)| host).collect()
    }

    /// A leaving host stays, and its pods give up the room that they were promised elsewhere.
    pub fn keep_after_all(&mut self, host: HostId, state: State) {
        let own = self.promises().filter(|(_, it)| matches!(it.need, Need::Moving { from, .. } if from == host));
        own.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.assign(id, None));
        self.set_state(host, state);
    }

    pub fn moves(&self) -> Moves {
        let mut moves: FxHashMap<HostId, Vec<PromiseId>> = FxHashMap::default();
        for (id, promise) in self.promises() {
            if let Need::Moving { from, .. } = promise.need {
                moves.entry(from).or_default().push(id);
            }
        }
        Moves(moves)
    }

    /// Plans a new machine. The caller has asked [`Self::may_buy`].
    pub fn buy(&mut self, group: usize, reason: AddReason) -> Option<HostId> {
        let host = self.add_planned(group, Origin::New(reason))?;
        self.set_state(host, State::Open);
        Some(host)
    }

    /// Asks a question about a new node of the group, which is on the board only meanwhile.
    pub fn on_new_node<T>(&mut self, group: usize, ask: impl FnOnce(&mut Self, HostId) -> T) -> Option<T> {
        let host = self.trials[group].or_else(|| self.add_planned(group, Origin::Trial))?;
        self.trials[group] = Some(host);
        self.board.set_present(host, true);
        let answer = ask(self, host);
        self.board.set_present(host, false);
        Some(answer)
    }

    fn fits_trial_host(&mut self, spec: &SharedSpec, host: HostId) -> bool {
        let probe = self.board.probe(spec);
        match probe.is_entangled() && self.may_be_anywhere(host) {
            true => self.locate_for(spec, host, None),
            false => self.board.fits(&probe, host),
        }
    }

    pub fn fits_new_node(&mut self, spec: &SharedSpec, group: usize) -> bool {
        spec.requests.fits_in(&self.survey.groups[group].room)
            && self.on_new_node(group, |draft, host| draft.fits_trial_host(spec, host)) == Some(true)
    }

    /// What each rule says of the pod on a new node of the group. `None` if too little is known of such a node.
    pub fn refusals_on_new_node(&mut self, spec: &SharedSpec, group: usize) -> Option<Vec<Refusal>> {
        self.on_new_node(group, |draft, host| {
            if draft.fits_trial_host(spec, host) {
                return Vec::new();
            }
            let probe = draft.board.probe(spec);
            draft.board.refusals(&probe, host)
        })
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    pub fn roll_back(&mut self, mark: Mark) {
        while self.journal.len() > mark.0
            && let Some(change) = self.journal.pop()
        {
            match change {
                Change::Promised => drop(self.promises.pop()),
                Change::Moved(id, host) => self.relocate(id, host),
                Change::Restated(host, state) => self.restate(host, state),
            }
        }
    }

    fn relocate(&mut self, id: PromiseId, to: Option<HostId>) {
        let from = std::mem::replace(&mut self.promises[id.0].host, to);
        if let Some(host) = from {
            self.board.unplace(&self.promises[id.0].spec, host);
            self.sites[host.index()].promises.retain(|other| *other != id);
            self.reindex(host);
        }
        if let Some(host) = to {
            self.board.place(&self.promises[id.0].spec, host);
            self.sites[host.index()].promises.push(id);
            self.reindex(host);
        }
    }

    /// A host must hold no promise when it stops being open.
    fn restate(&mut self, host: HostId, state: State) {
        self.count(host, -1);
        self.sites[host.index()].state = state;
        self.count(host, 1);
        self.board.set_present(host, state != State::Absent);
        // A node stays a topology domain until its drain is over, so its pods must fit with it there and empty.
        self.board.set_drained(host, self.is_being_emptied(host));
        self.reindex(host);
    }

    /// The pods of a passive drain may stay for days, so a waiting pod that must avoid them cannot count on their end.
    fn is_being_emptied(&self, host: HostId) -> bool {
        let Site { state, pool, .. } = self.site(host);
        let is_passive = || pool.is_some_and(|pool| self.survey.pools[pool].config.drain.passive);
        matches!(state, State::Leaving(reason) if reason.is_forced() || !is_passive())
    }
}
