//! Homes that were found earlier. A tight packing is hard to find twice, so it is carried from plan to plan.

use std::collections::VecDeque;
use std::time::Duration;

use ebbtide_model::{GroupKey, Pod};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Draft, Origin, State};
use crate::fit::HostId;
use crate::memory::{Booking, Place};
use crate::survey::Standing;

/// A Node's creation time is in whole seconds, and by another clock.
pub const JOIN_SLACK: Duration = Duration::from_secs(2);

/// A suggested home for each of some pods. A pod gets it only if it still fits there.
#[derive(Clone, Default)]
pub struct Bookings<'a> {
    homes: FxHashMap<(&'a str, &'a str), Target>,
    /// The hosts that some pod is, or was, booked on.
    targets: FxHashSet<HostId>,
    /// The group of each machine that would have to be bought.
    pub purchases: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Host(HostId),
    /// An index into `purchases`.
    Purchase(usize),
}

impl<'a> Bookings<'a> {
    pub fn book(&mut self, pod: &'a Pod, target: Target) {
        self.insert(&pod.spec.namespace, &pod.name, target);
    }

    fn insert(&mut self, namespace: &'a str, name: &'a str, target: Target) {
        self.homes.insert((namespace, name), target);
        if let Target::Host(host) = target {
            self.targets.insert(host);
        }
    }

    pub fn is_target(&self, host: HostId) -> bool {
        self.targets.contains(&host)
    }

    pub fn of(&self, pod: &'a Pod) -> Option<Target> {
        self.homes.get(&(pod.spec.namespace.as_str(), pod.name.as_str())).copied()
    }

    /// The last plan's bookings. Machines of one group are alike, so those for machines go to whichever came first.
    pub fn recall(draft: &Draft<'a>) -> Self {
        let survey = draft.survey;
        let earlier = &survey.input.memory.hints.bookings;
        let mut bookings = Self::default();
        if earlier.is_empty() {
            return bookings;
        }
        bookings.homes.reserve(earlier.iter().map(|booking| booking.pods.len()).sum());
        let mut coming = unbooked_newcomers(draft, earlier);
        let group_of = |key: &GroupKey| survey.groups.iter().position(|group| group.key == *key);
        for booking in earlier {
            let mut purchase = |group| {
                bookings.purchases.push(group);
                Target::Purchase(bookings.purchases.len() - 1)
            };
            let target = match &booking.place {
                Place::Node(name) => survey.member_named(name).map(|at| Target::Host(HostId::at(at))),
                Place::Ordered(key) => {
                    group_of(key).map(|group| coming[group].pop_front().map_or_else(|| purchase(group), Target::Host))
                }
                Place::Intended(key) => group_of(key).map(purchase),
            };
            if let Some(target) = target {
                booking.pods.iter().for_each(|pod| bookings.insert(&pod.namespace, &pod.name, target));
            }
        }
        bookings
    }

    /// What to remember of this draft. `is_ordered` tells the new hosts that stand in `add`.
    pub fn remember(draft: &Draft<'_>, is_ordered: impl Fn(HostId) -> bool) -> Vec<Booking> {
        let booking = |host: HostId| {
            let pods: Vec<_> = draft.promises_on(host).filter_map(|promise| promise.need.pod()).map(Pod::key).collect();
            if pods.is_empty() {
                return None;
            }
            let site = draft.site(host);
            let group = || site.group.map(|group| draft.survey.groups[group].key.clone());
            let place = match site.origin {
                Origin::Member => Place::Node(draft.board[host].node.name.clone()),
                Origin::New(_) if !is_ordered(host) => Place::Intended(group()?),
                _ => Place::Ordered(group()?),
            };
            Some(Booking { place, pods })
        };
        draft.board.ids().filter_map(booking).collect()
    }
}

/// By group: the hosts that were machines with no Node at the last plan, those that have joined since first.
fn unbooked_newcomers(draft: &Draft<'_>, earlier: &[Booking]) -> Vec<VecDeque<HostId>> {
    let named = earlier.iter().filter_map(|it| if let Place::Node(name) = &it.place { Some(name) } else { None });
    let named: FxHashSet<_> = named.collect();
    let since = draft.survey.input.memory.hints.planned.map(|planned| planned - JOIN_SLACK);
    let mut coming = vec![VecDeque::new(); draft.survey.groups.len()];
    for host in draft.board.ids() {
        let is_new = draft.member(host).is_none_or(|member| {
            (member.standing == Standing::Starting || member.is_empty() && member.node.created >= since)
                && !named.contains(&member.node.name)
        });
        if let Some(group) = draft.site(host).group.filter(|_| is_new && draft.site(host).state == State::Open) {
            coming[group].push_back(host);
        }
    }
    coming
}
