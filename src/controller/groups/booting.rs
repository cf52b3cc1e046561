//! Tracks each machine from its first listing until it becomes a Ready node, fails or times out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::snapshot::{NodeIndex, could_be};
use ebbtide_model::{FailureClass, GroupKey, Listing, Machine, MachineState, Name, Node, Time};

use super::GroupClient;
use crate::brakes::{back_off, note_sold_out};
use crate::calls::GroupReply;
use crate::context::Context;
use crate::observer::LoopEvent;
use crate::records::PoolRecords;
use crate::retry::Retry;
use crate::state::GroupHistory;
use crate::timing::MAX_LAG;

const MAX_ANNOUNCING: usize = 8;
/// The machines of one order are launched within about this time.
const SAME_BATCH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Boots {
    /// The last listing that was tracked, with creation times filled in by [`dated`].
    pub dated: Option<Arc<Listing>>,
    /// The machines that have joined, and for which `Provider::joined` has yet to succeed.
    joined: BTreeMap<Name, Retry>,
}

impl Boots {
    pub fn track(
        &mut self,
        key: &GroupKey,
        listing: &Arc<Listing>,
        before: Option<&Listing>,
        index: &NodeIndex<'_>,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        let name = &key.group;
        let known = pool.history(name).cloned().unwrap_or_default();
        let mut next = GroupHistory { booting: BTreeMap::new(), overdue: BTreeMap::new(), ..known.clone() };
        let ordered: BTreeSet<Name> = pool.state().ordered_names(name).cloned().collect();
        let is_launched = |machine: &Machine| {
            machine.token.is_some() && pool.state().orders_of(name).any(|(_, order)| order.wanted.has_made(machine))
        };
        let nodes: Vec<_> = listing.machines.iter().map(|machine| index.node_of(machine)).collect();
        let is_listed = |id| listing.machine(id).is_some_and(|machine| machine.state != MachineState::Deleting);
        let vanished = known.booting.iter().find(|(id, _)| !is_listed(id) && !pool.state().has_removal(name, id));
        // A description of the failure, and the machine's launch time. The time is `None` if the group is merely sold
        // out, which says nothing about whether its machines can boot.
        let mut failure =
            vanished.map(|(id, since)| (format!("the machine {id} vanished before it joined"), Some(*since)));
        // An order that raises a target names no machines. So after a restart, any machine that has never been a Ready
        // node may belong to that order.
        let was_raising = known.unfilled.is_some() || pool.is_ordering(name) && listing.target.is_some();
        // A provider replaces interrupted machines by itself, also while the daemon is down. The age of such a machine is
        // counted from now, since our clock may be ahead of the provider's.
        let is_restart = pool.state().written.is_some();
        let (mut joined, mut sold_out) = (Vec::new(), Vec::new());
        // Both listings are sorted by id, so one cursor finds the machines that are new.
        let mut earlier = before.iter().flat_map(|before| &before.machines).peekable();

        for (machine, node) in listing.machines.iter().zip(&nodes) {
            let id = &machine.id;
            while earlier.next_if(|other| other.id < *id).is_some() {}
            let is_new = match before {
                Some(_) => earlier.peek().is_none_or(|it| it.id != *id),
                None => {
                    ordered.contains(id)
                        || is_launched(machine)
                        || node.map_or(was_raising, |node| node.was_never_ready() && (was_raising || is_restart))
                }
            };
            let is_launching = machine.state == MachineState::Starting && node.is_none() && machine.node_ref.is_none();
            let (since, is_expected) = match (known.booting.get(id), known.overdue.get(id)) {
                _ if machine.state == MachineState::Deleting => continue,
                (Some(since), _) => (*since, true),
                (_, Some(since)) => (*since, false),
                // Trust the provider's time only if it is recent: clock skew could make a new machine look overdue.
                _ if is_new || is_launching => {
                    (machine.created.filter(|it| cx.timing.now.since(*it) < MAX_LAG).unwrap_or(cx.timing.now), true)
                }
                // The first listing after a restart: we may have stopped after the machine joined but before calling
                // `Provider::joined`, so call it again.
                _ if before.is_none() && listing.target.is_none() && node.is_some_and(|node| node.ready) => {
                    (cx.timing.now, false)
                }
                _ if node.is_some() => continue,
                // The machine predates our first listing, or has lost its Node.
                _ => {
                    let since = machine.created.unwrap_or_else(|| earliest_creation(machine, &nodes, cx));
                    (since, before.is_none() && cx.timing.now.since(since) < pool.config.startup_timeout)
                }
            };
            if let Some(node) = node.filter(|node| node.ready) {
                joined.push((id, node, is_expected.then_some(since)));
                continue;
            }
            let fault = fault(machine);
            let into = if is_expected && fault.is_none() { &mut next.booting } else { &mut next.overdue };
            into.insert(id.clone(), since);
            match (fault.filter(|_| is_expected), &machine.offering) {
                (Some(fault), Some(offering)) if is_sold_out(machine) => sold_out.push((offering, fault)),
                (Some(fault), _) => {
                    next.failed_zones.extend(listing.zone_of(id).map(|zone| (zone.clone(), cx.timing.now)));
                    failure = Some((fault, (!is_sold_out(machine)).then_some(since)));
                }
                (None, _) => {}
            }
        }

        let acts = pool.acts();
        self.joined.retain(|id, _| listing.machine(id).is_some());
        for (id, node, since) in joined.into_iter().filter(|_| acts) {
            self.joined.insert(id.clone(), Retry::default());
            if let Some(since) = since {
                next.back_off.take_if(|back_off| back_off.until <= cx.timing.now && back_off.since < since);
                next.on_trial &= next.back_off.is_some();
                next.failed_zones.retain(|zone, _| Some(zone) != listing.zone_of(id));
                let (group, node) = (key.clone(), node.name.clone());
                cx.tell(&LoopEvent::Joined { group, node, boot: cx.timing.now.since(since) });
            }
        }
        self.dated = Some(dated(listing, &nodes, &next));
        if next != known {
            *pool.history_mut(name) = next;
        }
        for (offering, fault) in sold_out {
            note_sold_out(pool, name, std::slice::from_ref(offering), fault, cx);
        }
        if let Some((failure, launched)) = failure {
            self.record_failure(name, failure, launched, pool, cx);
        }
    }

    /// Backs the group off after a boot failure. Unless a machine of the same batch or a later one has become Ready,
    /// the group also goes on trial, and buys one machine at a time: a bad image fails every machine, and each failure
    /// costs a whole `startup_timeout`.
    fn record_failure(
        &self,
        name: &Name,
        detail: String,
        launched: Option<Time>,
        pool: &mut PoolRecords,
        cx: &mut Context,
    ) {
        if launched.is_some_and(|launched| !self.has_node_launched_since(pool.history(name), launched - SAME_BATCH)) {
            pool.history_mut(name).on_trial = true;
        }
        back_off(pool, name, detail, cx);
    }

    /// Whether a machine of the group that was launched at or after `time` has become a Ready node.
    pub fn has_node_launched_since(&self, history: Option<&GroupHistory>, time: Time) -> bool {
        let is_waited_for = |id| history.is_some_and(|it| it.booting.contains_key(id) || it.overdue.contains_key(id));
        let mut machines = self.dated.iter().flat_map(|it| &it.machines);
        machines.any(|it| it.state == MachineState::Running && it.created >= Some(time) && !is_waited_for(&it.id))
    }

    pub fn record_overdue(&mut self, name: &Name, listed: &Listing, pool: &mut PoolRecords, cx: &mut Context) {
        let timeout = pool.config.startup_timeout;
        let is_overdue = |since: &Time| cx.timing.now.since(*since) >= timeout;
        let first = pool.history(name).and_then(|history| history.booting.iter().find(|(_, since)| is_overdue(since)));
        let Some((id, &launched)) = first else { return };
        let detail = format!("the machine {id} was not a Ready node within {}", humantime::format_duration(timeout));
        let history = pool.history_mut(name);
        for (id, since) in history.booting.extract_if(.., |_, since| is_overdue(since)) {
            history.failed_zones.extend(listed.zone_of(&id).map(|zone| (zone.clone(), cx.timing.now)));
            history.overdue.insert(id, since);
        }
        // An overdue machine may be destroyed, so restore the provider's creation time. Ours may be later, and would
        // make `could_be` rule out a Node that is in fact this machine.
        if let Some(dated) = &mut self.dated {
            let pairs = Arc::make_mut(dated).machines.iter_mut().zip(&listed.machines);
            for (machine, listed) in pairs.filter(|(machine, _)| machine.created.as_ref().is_some_and(is_overdue)) {
                machine.created = listed.created.or(machine.created);
            }
        }
        self.record_failure(name, detail, Some(launched), pool, cx);
    }

    /// Tells the provider of the machines that have joined.
    #[inline]
    pub fn announce(&mut self, client: &GroupClient, cx: &mut Context) {
        let mut room = MAX_ANNOUNCING.saturating_sub(self.joined.values().filter(|retry| retry.in_flight).count());
        for (machine, retry) in &mut self.joined {
            if room > 0 && retry.begin(&mut cx.timing) {
                room -= 1;
                let machine = machine.clone();
                client.call(cx, async move |it| GroupReply::Joined {
                    result: it.provider.joined(&it.spec, &machine).await,
                    machine,
                });
            }
        }
    }

    pub fn announced(&mut self, machine: Name, result: Result<(), ProviderError>, pool: &Name, cx: &mut Context) {
        if let (Some(mut retry), Err(error)) = (self.joined.remove(&machine), result) {
            cx.failed(pool, "joined", &machine, error);
            retry.fail(&mut cx.timing);
            self.joined.insert(machine, retry);
        }
    }
}

fn is_sold_out(machine: &Machine) -> bool {
    matches!(machine.state, MachineState::Failed { class: FailureClass::SoldOut, .. })
}

fn fault(machine: &Machine) -> Option<String> {
    match &machine.state {
        MachineState::Failed { class: FailureClass::SoldOut, message } => Some(format!("sold out: {message}")),
        MachineState::Failed { message, .. } => Some(format!("the machine {} failed: {message}", machine.id)),
        _ => None,
    }
}

/// Estimates the creation time of a machine that has none: that of the oldest unmatched Node that the machine could be.
/// A later estimate would rule that Node out, and allow the machine to be destroyed without a drain.
fn earliest_creation(machine: &Machine, taken: &[Option<&Node>], cx: &Context) -> Time {
    let taken: BTreeSet<&Name> = taken.iter().flatten().map(|node| &node.name).collect();
    let possible = cx.view.state.nodes.values().filter(|node| could_be(machine, node) && !taken.contains(&node.name));
    possible.filter_map(|node| node.created).fold(cx.timing.now, Time::min)
}

/// Returns the listing with missing creation times filled in. The planner decides from that time whether a machine is
/// overdue, so a booting machine always gets the time that we recorded, by our own clock.
fn dated(listing: &Arc<Listing>, nodes: &[Option<&Node>], history: &GroupHistory) -> Arc<Listing> {
    let mut dated = listing.clone();
    for (at, (machine, node)) in listing.machines.iter().zip(nodes).enumerate() {
        let created = (history.booting.get(&machine.id).copied().or(machine.created))
            .or_else(|| history.overdue.get(&machine.id).copied())
            .or_else(|| node.as_ref()?.created);
        if created != machine.created {
            Arc::make_mut(&mut dated).machines[at].created = created;
        }
    }
    dated
}
