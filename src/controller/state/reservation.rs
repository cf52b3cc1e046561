//! Reservations: which machines belong to a manual order, and the labels and annotations that their nodes get.
//!
//! The loop and a waiting command both claim machines for a reservation. Each marks a node only after the claim is
//! stored, and every write is guarded by the `resourceVersion`, so the two cannot over-reserve.

use std::collections::BTreeSet;
use std::time::Duration;

use ebbtide_model::config::Pool;
use ebbtide_model::snapshot::NodeIndex;
use ebbtide_model::{Listing, Machine, MachineState, Name, Node, NodeEdit, Time, keys};
use serde::{Deserialize, Serialize};

use super::{PoolState, Removal, SHOWN_AFTER};

/// The node annotation that holds the id of its reservation.
pub const RESERVATION: &str = "ebbtide.dev/reservation";
/// The most that a provider's clock is assumed to lag. A machine created longer than this before an order cannot belong
/// to the order.
const CLOCK_SKEW: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub group: Name,
    pub count: u32,
    /// The `worker-ttl` of the reserved nodes.
    pub until: Time,
    pub ordered: Time,
    /// When the command last confirmed that its call to the provider was still in progress.
    pub renewed: Time,
    /// The machines that existed before the order, except those whose creation time already rules them out.
    pub earlier: BTreeSet<Name>,
    /// The claimed machines. Where the provider chooses the names, the first new machines of the group are claimed,
    /// since a group's machines are interchangeable.
    pub machines: Vec<Name>,
}

impl Reservation {
    pub fn new(group: &Name, count: u32, until: Time, listing: &Listing, now: Time) -> Self {
        let recent = listing.machines.iter().filter(|machine| !predates(machine, now));
        let earlier = recent.filter(|_| listing.target.is_some()).map(|machine| machine.id.clone()).collect();
        Self { group: group.clone(), count, until, ordered: now, renewed: now, earlier, machines: Vec::new() }
    }

    /// The claimed nodes that are not marked yet, each with the edit that marks it.
    pub fn marks<'a>(
        &self,
        id: &Name,
        pool: &Pool,
        listing: &Listing,
        index: &NodeIndex<'a>,
    ) -> Vec<(&'a Node, NodeEdit)> {
        let identity = pool.group(&self.group).map(|group| pool.identity_labels(group)).unwrap_or_default();
        let edit = |node: &Node| {
            let missing = identity.iter().filter(|(key, _)| !node.labels.contains(key));
            let labels = missing.map(|(key, value)| (key.as_str(), value.as_str()));
            let until = self.until.to_string();
            let annotations = [(keys::WORKER_TTL, until.as_str()), (keys::RESERVED, "true"), (RESERVATION, id)];
            let set = |(key, value): (&str, &str)| (key.into(), Some(value.into()));
            NodeEdit {
                labels: labels.chain([(keys::WORKER_TYPE, keys::BURST)]).map(set).collect(),
                annotations: annotations.into_iter().map(set).collect(),
                ..NodeEdit::default()
            }
        };
        let nodes = self.machines.iter().filter_map(|machine| index.node_of(listing.machine(machine)?));
        nodes.filter(|node| needs_marks(node)).map(|node| (node, edit(node))).collect()
    }

    fn is_over(&self, listing: &Listing, index: &NodeIndex<'_>, now: Time) -> bool {
        let may_yet_be_listed = now.since(self.renewed) <= SHOWN_AFTER;
        let is_dealt_with = |id: &Name| match listing.machine(id) {
            Some(machine) if machine.state == MachineState::Deleting => true,
            Some(machine) => index.node_of(machine).is_some_and(|node| !needs_marks(node)),
            None => !may_yet_be_listed,
        };
        let expects_more = self.machines.len() < self.count as usize && (may_yet_be_listed || listing.unfilled() > 0);
        !expects_more && self.machines.iter().all(is_dealt_with)
    }
}

fn predates(machine: &Machine, order: Time) -> bool {
    machine.created.is_some_and(|created| created + CLOCK_SKEW < order)
}

/// A node is marked only once, so that a TTL that was extended later is not overwritten.
fn needs_marks(node: &Node) -> bool {
    !node.annotations.contains(RESERVATION) && !node.is_always_permanent()
}

impl PoolState {
    /// Assigns the group's new machines to reservations, oldest reservation first, and drops the finished reservations.
    pub fn follow_reservations(&mut self, group: &Name, listing: &Listing, index: &NodeIndex<'_>, now: Time) {
        let mut own: Vec<_> = self.manual.reservations.values_mut().filter(|own| own.group == *group).collect();
        own.sort_by_key(|own| own.ordered);
        let is_free = |machine: &&Machine| {
            machine.state != MachineState::Deleting
                && !self.removals.contains_key(&Removal::key(group, &machine.id))
                && own.iter().all(|own| !own.machines.contains(&machine.id))
                && index.node_of(machine).is_none_or(needs_marks)
        };
        let mut free: Vec<_> = listing.machines.iter().filter(is_free).collect();
        free.sort_by_key(|machine| machine.created);
        for own in own {
            let open = (own.count as usize).saturating_sub(own.machines.len());
            let is_new = |machine: &mut &Machine| !predates(machine, own.ordered) && !own.earlier.contains(&machine.id);
            let claimed: Vec<_> = free.extract_if(.., is_new).take(open).map(|machine| machine.id.clone()).collect();
            own.machines.extend(claimed);
        }
        self.manual.reservations.retain(|_, own| own.group != *group || !own.is_over(listing, index, now));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use ebbtide_model::snapshot::{ClusterState, Object};

    fn at(minutes: i64) -> Time {
        Time::from_seconds(minutes * 60)
    }

    fn listing(target: u32, machines: &[(&str, i64)]) -> Listing {
        let machine = |&(id, created): &(&str, i64)| Machine {
            id: id.into(),
            hostname: Some(id.into()),
            created: Some(at(created)),
            ..Machine::default()
        };
        Listing { machines: machines.iter().map(machine).collect(), target: Some(target), ..Listing::default() }
    }

    /// Reservations that were made at minute 100 and the minutes after it.
    fn reserving(counts: &[(&str, u32)], before: &Listing) -> PoolState {
        let mut state = PoolState::default();
        for (minute, (id, count)) in (100..).zip(counts) {
            let reservation = Reservation::new(&"g".into(), *count, at(400), before, at(minute));
            state.manual.reservations.insert((*id).into(), reservation);
        }
        state
    }

    fn follow(state: &mut PoolState, listing: &Listing, nodes: &[Node], minute: i64) {
        let cluster: ClusterState = nodes.iter().map(|node| Object::Node(Arc::new(node.clone()))).collect();
        state.follow_reservations(&"g".into(), listing, &NodeIndex::new(&cluster), at(minute));
    }

    #[test]
    fn only_new_machines_are_claimed_each_once_and_no_more_than_were_ordered() {
        let mut state = reserving(&[("z", 2), ("y", 1)], &listing(2, &[("ancient", 1), ("booting", 99)]));
        let after = listing(6, &[("a", 104), ("ancient", 1), ("b", 101), ("booting", 99), ("c", 102), ("d", 103)]);
        for _ in 0..2 {
            follow(&mut state, &after, &[], 105);
            assert_eq!(state.manual.reservations["z"].machines, ["b", "c"]);
            assert_eq!(state.manual.reservations["y"].machines, ["d"]);
        }
    }

    #[test]
    fn a_reservation_stays_until_its_node_carries_it_however_long_that_takes() {
        let (mut state, after) = (reserving(&[("r", 1)], &listing(0, &[])), listing(1, &[("a", 101)]));
        let mut node = Node { name: "a".into(), ..Node::default() };
        follow(&mut state, &listing(1, &[]), &[], 200);
        follow(&mut state, &after, std::slice::from_ref(&node), 900);

        let cluster: ClusterState = [Object::Node(Arc::new(node.clone()))].into_iter().collect();
        let index = NodeIndex::new(&cluster);
        state.manual.reservations["r"].marks(&"r".into(), &Pool::new("p", 1), &after, &index)[0].1.apply(&mut node);
        assert_eq!(node.ttl().unwrap().unwrap(), at(400));
        follow(&mut state, &after, &[node], 901);
        assert!(state.manual.reservations.is_empty());
    }

    #[test]
    fn an_order_that_never_reached_its_provider_claims_no_later_machine() {
        let mut state = reserving(&[("r", 1)], &listing(0, &[]));
        follow(&mut state, &listing(0, &[]), &[], 101);
        assert_eq!(state.manual.reservations.len(), 1);
        follow(&mut state, &listing(0, &[]), &[], 103);
        assert!(state.manual.reservations.is_empty());
    }
}
