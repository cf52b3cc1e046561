//! Keeps a pool's state within the 1 MiB of a ConfigMap, past which every write would fail and hold the pool.
//!
//! Intent is never dropped, so no more of it is begun than fits. Everything else is left out of the document as far as
//! need be. The running daemon still knows what was left out, and only a restart has to learn it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_planner::{ObservedTemplate, Timers};
use serde::Serialize;

use super::timers_v1::{AttemptV1, TemplateV1};
use super::{Cause, OrderId, OrderedMachines, PoolState, Removal, StateError, StoredOrder};

const MAX_BYTES: usize = 960 << 10;
/// For orders and reservations, and for removals. Each has its own share, so that neither holds up the other.
const MAX_ORDER_BYTES: usize = 300 << 10;
const MAX_REMOVAL_BYTES: usize = 600 << 10;
/// More than the keys, times and words of one record take, beside its names.
const RECORD_BYTES: usize = 300;
/// What is kept of a provider's message when room is short.
const SHORT_DETAIL: usize = 100;

impl StoredOrder {
    fn bytes(&self, id: &OrderId) -> usize {
        let names = if let OrderedMachines::Names(names) = &self.wanted { bytes_of_names(names) } else { 0 };
        RECORD_BYTES + id.0.len() + self.group.len() + names + bytes_of_names(self.wanted.offerings())
    }
}

impl Removal {
    /// The group and the machine count twice, since they are in the record's key too.
    fn bytes(&self) -> usize {
        let cause = match &self.cause {
            Cause::Drain(drain) => bytes_of_names([&drain.node.name, &drain.node.uid, &drain.taint]),
            Cause::NoNode(_) => self.late_node.as_ref().map_or(0, |it| {
                let names = [&it.provider_id, &it.node_ref, &it.system_uuid, &it.hostname];
                RECORD_BYTES + it.id.len() + bytes_of_names(names.into_iter().flatten())
            }),
        };
        RECORD_BYTES + 2 * (self.group.len() + self.machine.len()) + cause
    }
}

fn bytes_of_names<'a>(names: impl IntoIterator<Item = &'a Name>) -> usize {
    names.into_iter().map(|name| name.len() + r#""","#.len()).sum()
}

impl PoolState {
    /// Stores as much of the order as there is room for, and says whether that is any. The rest is planned again.
    pub(crate) fn admit_order(&mut self, id: &OrderId, mut order: StoredOrder) -> bool {
        let reservations = self.manual.reservations.values();
        let reserved = reservations.map(|it| RECORD_BYTES + bytes_of_names(it.earlier.iter().chain(&it.machines)));
        let taken: usize = self.orders.iter().map(|(id, order)| order.bytes(id)).chain(reserved).sum();
        let excess = (taken + order.bytes(id)).saturating_sub(MAX_ORDER_BYTES);
        if let OrderedMachines::Names(names) = &mut order.wanted {
            let each = bytes_of_names(names.first()).max(1);
            names.truncate(names.len().saturating_sub(excess.div_ceil(each)));
        }
        let fits = order.wanted.count() > 0 && taken + order.bytes(id) <= MAX_ORDER_BYTES;
        self.orders.extend(fits.then(|| (id.clone(), order)));
        fits
    }

    pub(crate) fn has_room_for(&self, removal: &Removal) -> bool {
        self.removals.values().chain([removal]).map(Removal::bytes).sum::<usize>() <= MAX_REMOVAL_BYTES
    }

    /// Drops what does not fit, and returns the document of the rest.
    pub(crate) fn shed_to_fit(&mut self) -> Result<String, StateError> {
        let mut document = self.document()?;
        for shed in SHEDDING {
            let excess = document.len().saturating_sub(MAX_BYTES);
            if excess == 0 {
                break;
            }
            shed(self, excess);
            document = self.document()?;
        }
        Ok(document)
    }
}

/// Each step frees up to that many bytes. What is cheapest to lose goes first.
const SHEDDING: [fn(&mut PoolState, usize); 12] = [
    // A group that has a node learns its template from that node again.
    |state, excess| {
        let has_node = |group: &Name| state.report.groups.get(group).is_some_and(|counts| counts.ready > 0);
        trim(Arc::make_mut(&mut state.timers.observed), excess, template_bytes, has_node);
    },
    |state, excess| trim(Arc::make_mut(&mut state.timers.observed), excess, template_bytes, |_| true),
    |state, _| {
        for back_off in state.groups.values_mut().filter_map(|history| history.back_off.as_mut()) {
            back_off.detail.truncate(back_off.detail.floor_char_boundary(SHORT_DETAIL));
        }
    },
    // Only `ebbtide status` reads these.
    |state, excess| trim(Arc::make_mut(&mut state.report.groups), excess, bytes, |_| true),
    |state, _| (state.report.brakes, state.migrations) = (Vec::new(), Vec::new()),
    // A timer that is lost starts again, which only delays a removal.
    |state, excess| trim(&mut state.timers.removable, excess, bytes, |_| true),
    |state, excess| trim(&mut state.timers.nodeless, excess, bytes, |_| true),
    // A brake that is lost costs one more failed attempt.
    |state, excess| trim(&mut state.drain_backoff, excess, bytes, |_| true),
    |state, excess| trim(&mut state.timers.attempts, excess, |it| bytes(&AttemptV1::from(it.clone())), |_| true),
    |state, excess| trim(&mut state.groups, excess, bytes, |_| true),
    |state, _| (state.missing, state.manual.resized) = (BTreeMap::new(), BTreeMap::new()),
    |state, _| state.timers = Timers::default(),
];

fn bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

fn template_bytes(template: &Arc<ObservedTemplate>) -> usize {
    bytes(&TemplateV1::from(ObservedTemplate::clone(template)))
}

fn trim<V>(map: &mut BTreeMap<Name, V>, mut excess: usize, size: fn(&V) -> usize, may_go: impl Fn(&Name) -> bool) {
    map.retain(|key, value| {
        let goes = excess > 0 && may_go(key);
        if goes {
            excess = excess.saturating_sub(key.len() + size(value));
        }
        !goes
    });
}

#[cfg(test)]
mod tests {
    use super::super::{BackOff, Drain, GroupHistory, SAMPLE, Stage, TimedBrake};
    use super::*;
    use ebbtide_model::{NodeRef, NodeTemplate, Time};
    use ebbtide_planner::{AddReason, NodeCounts, ObservedTemplate, RemoveReason};

    const CONFIG_MAP: usize = 1 << 20;

    fn now() -> Time {
        Time::from_millis(1_780_000_000_123)
    }

    fn each<V>(count: u32, width: usize, value: impl Fn(u32) -> V) -> BTreeMap<Name, V> {
        (0..count).map(|number| (format!("{number:0width$}").into(), value(number))).collect()
    }

    /// The first 300 groups have no node.
    fn of_3000_groups() -> PoolState {
        let labels = each(8, 30, |_| Name::from("value")).into();
        let seen = Some(NodeTemplate { labels, ..NodeTemplate::default() });
        let mut state = PoolState::parse(SAMPLE).unwrap();
        state.timers.observed = Arc::new(each(3000, 20, |_| {
            Arc::new(ObservedTemplate { seen: seen.clone(), ..ObservedTemplate::default() })
        }));
        state.report.groups =
            Arc::new(each(3000, 20, |at| NodeCounts { ready: (at >= 300).into(), ..NodeCounts::default() }));
        state
    }

    #[test]
    fn a_state_that_fits_is_stored_whole() {
        let mut state = PoolState::parse(SAMPLE).unwrap();
        assert_eq!(PoolState::parse(&state.shed_to_fit().unwrap()), PoolState::parse(SAMPLE));
    }

    #[test]
    fn templates_that_a_node_can_teach_again_go_first() {
        let whole = of_3000_groups();
        assert!(whole.document().unwrap().len() > CONFIG_MAP);
        let document = whole.clone().shed_to_fit().unwrap();
        assert!((900 << 10..CONFIG_MAP).contains(&document.len()), "{}", document.len());
        let mut stored = PoolState::parse(&document).unwrap();
        assert!(whole.timers.observed.keys().take(300).all(|group| stored.timers.observed.contains_key(group)));
        stored.timers.observed = whole.timers.observed.clone();
        assert_eq!(stored, whole);
    }

    #[test]
    fn the_most_intent_that_is_admitted_is_stored_whole_beside_any_history() {
        let mut state = of_3000_groups();
        for (id, name) in each(3000, 63, |at| Name::from(format!("{at:0253}"))) {
            let wanted = OrderedMachines::Names(vec![id.clone(); 7]);
            state.admit_order(
                &OrderId(id.clone()),
                StoredOrder { group: id.clone(), wanted, reason: AddReason::PendingPods, since: now(), closed: false },
            );
            let node = NodeRef { name: name.clone(), uid: id.clone() };
            let drain = Drain { node, reason: RemoveReason::TtlExpired, taint: name.clone(), forced: true };
            let removal =
                Removal { marked: true, ..Removal::new(&id, &name, Cause::Drain(drain), Stage::Terminating, now()) };
            if state.has_room_for(&removal) {
                state.removals.insert(Removal::key(&id, &name), removal);
            }
        }
        assert!(state.orders.len() > 300 && state.removals.len() > 300);
        let back_off = BackOff { failures: 1, since: now(), until: now(), detail: "é".repeat(500) };
        state.groups = each(3000, 63, |_| GroupHistory { back_off: Some(back_off.clone()), ..GroupHistory::default() });
        state.drain_backoff = each(5000, 253, |_| TimedBrake { until: now(), detail: String::new() });
        (state.timers.removable, state.timers.nodeless) = (each(5000, 253, |_| now()), each(5000, 253, |_| now()));
        (state.timers.attempts, state.timers.weights) =
            (each(5000, 253, |_| Default::default()), each(5000, 253, |_| 2));
        state.missing = each(3000, 63, |_| now());

        let document = state.clone().shed_to_fit().unwrap();
        assert!(document.len() < CONFIG_MAP, "{}", document.len());
        let intent = |it: PoolState| (it.orders, it.removals, it.manual.reservations, it.pause, it.node_loss);
        assert!(intent(PoolState::parse(&document).unwrap()) == intent(state));
    }

    #[test]
    fn an_order_of_more_names_than_fit_is_placed_in_part() {
        let (mut state, id) = (PoolState::default(), Name::from("id"));
        let wanted = OrderedMachines::Names(each(20_000, 61, |_| ()).into_keys().collect());
        assert!(state.admit_order(
            &OrderId(id.clone()),
            StoredOrder { group: id.clone(), wanted, reason: AddReason::PendingPods, since: now(), closed: false }
        ));
        assert_eq!(state.orders[&OrderId(id)].wanted.count(), 4795);
    }
}
