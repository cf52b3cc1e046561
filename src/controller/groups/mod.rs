//! The runtime state of one group: fetches its provider's listing, and builds the `GroupView` for the planner.

mod booting;
mod deletions;
mod marks;
mod names;
mod orders;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::Group;
use ebbtide_model::provider::{GroupSpec, Provider, ProviderError};
use ebbtide_model::snapshot::{Answer, GroupView};
use ebbtide_model::{Listing, Machine, MachineState, Name};
use tokio::time::Instant;

use super::context::Context;
use super::pass::LazyIndex;
use super::pending_writes::find_node;
use super::pool::PoolRun;
use super::retry::Retry;
use deletions::Deletions;
use target::Target;

pub(super) use names::{Namer, new_machines};
pub(super) use orders::OrderProgress;

/// A list call that takes longer than this counts as failed until it returns.
const SLOW_LISTING: Duration = Duration::from_secs(30);

pub(super) struct GroupRun {
    pub spec: Arc<GroupSpec>,
    pub provider: Arc<dyn Provider>,
    /// The last successful listing, and when it was requested.
    listed: Option<(Arc<Listing>, Instant)>,
    error: Option<String>,
    listing: Retry,
    asked: Option<Instant>,
    pub wants_listing: bool,
    /// The last listing that `observe_groups` applied to the records.
    observed: Option<Arc<Listing>>,
    /// `observed`, with creation times filled in by `booting::dated`.
    dated: Option<Arc<Listing>>,
    target: Target,
    deletions: Deletions,
    /// The machines that the listing shows as marked.
    marked: BTreeMap<Name, Retry>,
    /// The machines that have joined, and for which `Provider::joined` has yet to succeed.
    joined: BTreeMap<Name, Retry>,
}

impl GroupRun {
    pub fn new(spec: GroupSpec, provider: Arc<dyn Provider>) -> Self {
        Self {
            spec: Arc::new(spec),
            provider,
            listed: None,
            error: None,
            listing: Retry::default(),
            asked: None,
            wants_listing: false,
            observed: None,
            dated: None,
            target: Target::default(),
            deletions: Deletions::default(),
            marked: BTreeMap::new(),
            joined: BTreeMap::new(),
        }
    }

    pub fn is_same_group(&self, config: &Group) -> bool {
        self.spec.config.provider == config.provider && self.spec.config.id() == config.id()
    }

    pub fn has_answered(&self) -> bool {
        self.listed.is_some() || self.error.is_some()
    }

    /// Whether the records already reflect the newest listing, and no deletion or change of the target is in progress.
    fn is_settled(&self, nodes_changed: bool) -> bool {
        self.listed.as_ref().zip(self.observed.as_ref()).is_some_and(|((listing, _), observed)| {
            Arc::ptr_eq(listing, observed)
                && (!nodes_changed || listing.machines.is_empty())
                && self.target.is_settled(listing)
                && self.deletions.is_empty()
        })
    }

    /// Whether `observe_groups` has seen the newest listing, so that `target` is up to date.
    fn is_observed(&self) -> bool {
        self.listed.as_ref().zip(self.observed.as_ref()).is_some_and(|((listing, _), seen)| Arc::ptr_eq(listing, seen))
    }

    /// Whether a listing is on its way, and the current one was requested no later than `at`.
    fn awaits_listing_after(&self, at: Instant) -> bool {
        self.error.is_none()
            && (self.wants_listing || self.listing.in_flight)
            && self.listed.as_ref().is_some_and(|(_, asked)| *asked <= at)
    }

    /// The newest listing, however old.
    pub fn latest(&self) -> Option<&Listing> {
        self.listed.as_ref().map(|(listing, _)| &**listing)
    }

    /// The newest listing, unless the latest list call failed or is overdue.
    pub fn current(&self, cx: &Context) -> Option<&Listing> {
        self.latest().filter(|_| self.failure(cx).is_none())
    }

    fn failure(&self, cx: &Context) -> Option<&str> {
        let is_slow = self.listing.in_flight && self.asked.is_some_and(|at| cx.instant - at >= SLOW_LISTING);
        self.error.as_deref().or((is_slow || self.listed.is_none()).then_some("its provider has not answered yet"))
    }

    /// Requests a new listing, unless the provider confirms that the last one is still current.
    fn refresh(&mut self, cx: &mut Context) {
        let is_well = self.error.is_none() && !self.listing.in_flight;
        match &mut self.listed {
            Some((listing, asked)) if is_well && self.provider.is_current(&self.spec, listing) => *asked = cx.instant,
            listed => self.wants_listing |= !self.listing.in_flight || listed.is_some(),
        }
        self.list(cx);
    }

    #[inline]
    fn list(&mut self, cx: &mut Context) {
        if self.wants_listing && self.listing.begin(cx) {
            self.ask(cx);
        }
    }

    fn ask(&mut self, cx: &mut Context) {
        (self.wants_listing, self.asked) = (false, Some(cx.instant));
        let (provider, spec, asked) = (self.provider.clone(), self.spec.clone(), cx.instant);
        let call = async move { (provider.list(&spec).await, spec) };
        cx.call(&self.spec.key.pool, call, move |pool, cx, (answer, spec)| {
            if let Some(group) = pool.groups.get_mut(&spec.key.group).filter(|group| group.is_same_group(&spec.config))
            {
                group.take_listing(answer, asked, cx);
            }
        });
    }

    fn take_listing(&mut self, answer: Result<Arc<Listing>, ProviderError>, asked: Instant, cx: &mut Context) {
        match answer {
            Ok(mut listing) => {
                match self.listed.take() {
                    Some((known, _)) if known == listing => listing = known,
                    _ => {
                        // `find_machine` is a binary search. In an unsorted listing, a live machine could appear to be
                        // gone.
                        if !listing.machines.is_sorted_by_key(|machine| &machine.id) {
                            sort(&mut Arc::make_mut(&mut listing).machines);
                        }
                        self.deletions.follow(&listing, cx.instant);
                        self.follow_marks(&listing);
                    }
                }
                (self.listed, self.error) = (Some((listing, asked)), None);
                self.listing.succeed();
            }
            Err(error) => {
                cx.failed(&self.spec.key.pool, "list", &self.spec.key.group, &error);
                (self.error, self.wants_listing) = (Some(error.to_string()), true);
                self.listing.fail(cx);
            }
        }
        cx.wants_pass = true;
    }

    /// Updates the expected target after a machine's removal. `lowered` means that the removal certainly lowered the
    /// target by one. Otherwise the expected target becomes unknown.
    pub fn note_removal(&mut self, lowered: bool) {
        self.target.expected = self.target.expected.filter(|_| lowered).map(|expected| expected.saturating_sub(1));
    }
}

pub(super) fn find_machine<'a>(listing: &'a Listing, id: &Name) -> Option<&'a Machine> {
    listing.machines.binary_search_by(|machine| machine.id.cmp(id)).ok().map(|at| &listing.machines[at])
}

fn sort(machines: &mut [Machine]) {
    machines.sort_by(|a, b| a.id.cmp(&b.id));
}

impl PoolRun {
    pub fn list_groups(&mut self, cx: &mut Context) {
        self.groups.values_mut().for_each(|group| group.refresh(cx));
    }

    pub fn observe_groups(&mut self, index: &LazyIndex<'_>, nodes_changed: bool, cx: &mut Context) {
        let is_idle = |(name, group): (&Name, &GroupRun)| {
            group.is_settled(nodes_changed)
                && self.history(name).is_none()
                && !self.is_ordering(name)
                && !self.is_removing(name)
        };
        let busy: Vec<Name> = self.groups.iter().filter(|it| !is_idle(*it)).map(|(name, _)| name.clone()).collect();
        for name in &busy {
            let Some(group) = self.groups.get_mut(name) else { continue };
            let Some((listing, _)) = group.listed.clone() else { continue };
            let before = group.observed.replace(listing.clone());
            group.deletions.expire(cx.instant);
            if nodes_changed || before.as_ref().is_none_or(|before| !Arc::ptr_eq(before, &listing)) {
                self.track_machines(name, &listing, before.as_deref(), index.get(), cx);
            }
            self.record_overdue_boots(name, cx);
            self.track_target(name, &listing, before.as_deref(), cx);
        }
    }

    pub fn advance_groups(&mut self, cx: &mut Context) {
        let (acts, mut any_given_up, mut any_marks) = (self.acts(), false, false);
        for group in self.groups.values_mut() {
            group.list(cx);
            any_given_up |= group.target.is_given_up;
            any_marks |= !group.marked.is_empty();
            if acts && !group.joined.is_empty() {
                group.announce_joined(cx);
            }
        }
        if acts && any_given_up {
            self.cancel_unfilled(cx);
        }
        if acts && any_marks && self.store.is_known() {
            self.clear_leftover_marks(cx);
        }
    }

    /// The group as the planner should see it: the listing, plus our orders and removals that it does not show yet.
    pub fn view_of(&self, group: &GroupRun, cx: &Context) -> GroupView {
        let name = &group.spec.key.group;
        let history = self.history(name);
        let (mut ordered, mut in_doubt) = self.unlisted(group);
        let mut listing = group.dated.clone().or_else(|| Some(group.listed.as_ref()?.0.clone()));
        if let Some(listing) = &mut listing {
            let mut unfilled = group.target.unfilled(listing);
            let not_coming = if group.target.is_given_up { unfilled } else { unfilled.min(group.target.stalled) };
            (unfilled, in_doubt) = (unfilled - not_coming, in_doubt + not_coming);
            let removals = self.store.state().removals.values();
            let removed: Vec<_> = removals.filter(|own| own.group == *name && own.is_committed()).collect();
            if in_doubt > 0 || !removed.is_empty() || unfilled != listing.unfilled() {
                let listing = Arc::make_mut(listing);
                for removal in removed {
                    if let Ok(at) = listing.machines.binary_search_by(|machine| machine.id.cmp(&removal.machine)) {
                        listing.machines[at].state = MachineState::Deleting;
                    }
                }
                // Represent each doubtful machine by a `Deleting` placeholder, which counts towards every limit but
                // offers no capacity.
                let stand_in = |n| Machine {
                    id: format!("(cancelled {n})").into(),
                    state: MachineState::Deleting,
                    ..Machine::default()
                };
                listing.machines.extend((0..in_doubt).map(stand_in));
                sort(&mut listing.machines);
                listing.target = listing.target.map(|_| listing.live() + unfilled);
            }
        } else {
            // No listing has arrived since the start, so count the machines with no Node from the stored records.
            let removals = self.store.state().removals.values().filter(|own| own.group == *name);
            let nodeless =
                removals.filter(|own| own.drain().is_none_or(|drain| find_node(&cx.view.state, &drain.node).is_none()));
            let mut known: BTreeSet<&Name> = nodeless.map(|own| &own.machine).collect();
            known.extend(history.iter().flat_map(|history| history.booting.keys().chain(history.overdue.keys())));
            ordered += in_doubt + known.len() as u32 + history.and_then(|history| history.unfilled).unwrap_or(0);
        }
        let answer = match (group.failure(cx), listing) {
            (None, Some(listing)) => Answer::Listed(listing),
            (error, last) => Answer::Failed { error: error.unwrap_or_default().into(), last },
        };
        let failed = history.filter(|history| history.back_off.is_some());
        let failed_lately = group.target.stalled > 0 || failed.is_some();
        GroupView { answer, ordered, failed_lately, on_trial: failed.is_some_and(|it| it.on_trial) }
    }
}
