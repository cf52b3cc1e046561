//! Where pods are and will be, for the rules that tie one pod to others.
//!
//! The plan does not say in which order pods land or leave. So another pod counts against a placement only if it is
//! sure to be there, and counts in favour of a placement if it may be there.

use ebbtide_model::{Name, Node, Pod, PodSpec, SpecId, keys};
use rustc_hash::FxHashMap;

use super::Arrival;
use super::site::Site;
use crate::audit::facts::{Facts, Fate};
use crate::{Home, KeepReason};

/// A node's value of a topology key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Domain<'f> {
    Named(&'f Name),
    /// The hostname of a planned node, identified by its index among the plan's targets.
    NewHost(usize),
    /// The node lacks the label.
    None,
    /// The node is still to be set up, and may get any value or none.
    Unknown,
}

impl Domain<'_> {
    pub fn is_known(self) -> bool {
        matches!(self, Self::Named(_) | Self::NewHost(_))
    }
}

#[derive(Clone, Copy)]
pub enum Place<'f> {
    Node { node: &'f Node, is_starting: bool },
    Planned { number: usize, site: &'f Site<'f> },
}

impl<'f> Place<'f> {
    pub fn of(facts: &Facts<'_>, node: &'f Node) -> Self {
        Self::Node { node, is_starting: facts.fate(&node.name) == Some(Fate::Kept(KeepReason::Starting)) }
    }

    pub fn domain(self, key: &str) -> Domain<'f> {
        match self {
            Self::Node { node, is_starting } => {
                node.labels.get(key).map_or(if is_starting { Domain::Unknown } else { Domain::None }, Domain::Named)
            }
            Self::Planned { number, .. } if key == keys::HOSTNAME => Domain::NewHost(number),
            // A value that no label can have stands for one that the provider will choose.
            Self::Planned { site, .. } => {
                site.label(key).filter(|value| keys::is_label_value(value)).map_or(Domain::Unknown, Domain::Named)
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence<'f> {
    Stays,
    /// The plan places the pod there.
    Arrives(&'f Home),
    /// The pod is terminating, may be preempted, is only nominated, or is on a node that is or was being drained.
    Passing,
}

#[derive(Clone, Copy)]
pub struct Seat<'f> {
    pub pod: &'f Pod,
    pub place: Place<'f>,
    pub presence: Presence<'f>,
}

impl Seat<'_> {
    pub fn is_sure(&self) -> bool {
        self.presence != Presence::Passing
    }

    /// The violation's message. `None` unless the plan places this pod.
    pub fn fault(&self, why: impl std::fmt::Display) -> Option<String> {
        let Presence::Arrives(home) = self.presence else { return None };
        Some(format!("pod {} goes to {home:?}, but {why}", self.pod.key()))
    }
}

/// The pods of one spec.
pub struct Kind<'f> {
    pub spec: &'f PodSpec,
    pub seats: Vec<Seat<'f>>,
}

impl<'f> Kind<'f> {
    pub fn arrivals(&self) -> impl Iterator<Item = &Seat<'f>> {
        // Arriving pods are added last.
        self.seats.iter().rev().take_while(|seat| matches!(seat.presence, Presence::Arrives(_)))
    }
}

#[derive(Default)]
pub struct Crowd<'f> {
    pub kinds: Vec<Kind<'f>>,
    by_spec: FxHashMap<SpecId, usize>,
}

impl<'f> Crowd<'f> {
    /// `None` if no arriving pod can be constrained by other pods, which spares most plans a walk over every pod.
    pub fn gather(facts: &'f Facts<'_>, homes: &'f [(&'f Home, Site<'f>, Vec<Arrival<'f>>)]) -> Option<Self> {
        let cluster = facts.cluster;
        let is_tied = |Arrival { pod: Pod { spec, .. }, .. }: &Arrival<'_>| {
            !(spec.affinity.is_empty()
                && spec.anti_affinity.is_empty()
                && spec.spread.is_empty()
                && spec.claims.is_empty())
        };
        let any_repels = || cluster.bound_pods.values().any(|pods| pods.totals().any_anti_affinity);
        if homes.is_empty() || !homes.iter().flat_map(|(.., arrivals)| arrivals).any(is_tied) && !any_repels() {
            return None;
        }
        let mut crowd = Self::default();
        for node in cluster.nodes.values() {
            let is_emptied =
                facts.fate(&node.name) == Some(Fate::Removed) || node.taint(&facts.config.drain_taint).is_some();
            let place = Place::of(facts, node);
            for pod in cluster.pods_on(&node.name).iter().filter(|pod| pod.occupies()) {
                let is_passing = is_emptied || pod.terminating || facts.config.pods.is_filler(&pod.spec);
                crowd.seat(pod, place, if is_passing { Presence::Passing } else { Presence::Stays });
            }
        }
        for pod in cluster.unbound_pods.values() {
            if let Some(node) = pod.nomination().and_then(|nomination| cluster.nodes.get(&nomination.node)) {
                crowd.seat(pod, Place::of(facts, node), Presence::Passing);
            }
        }
        for (number, (home, site, arrivals)) in homes.iter().enumerate() {
            let node = if let Home::Node(name) = home { cluster.nodes.get(name) } else { None };
            let place = node.map_or(Place::Planned { number, site }, |node| Place::of(facts, node));
            arrivals.iter().for_each(|arrival| crowd.seat(arrival.pod, place, Presence::Arrives(home)));
        }
        Some(crowd)
    }

    fn seat(&mut self, pod: &'f Pod, place: Place<'f>, presence: Presence<'f>) {
        let at = *self.by_spec.entry(pod.spec.id()).or_insert_with(|| {
            self.kinds.push(Kind { spec: &pod.spec, seats: Vec::new() });
            self.kinds.len() - 1
        });
        self.kinds[at].seats.push(Seat { pod, place, presence });
    }

    /// The kinds of which some pod arrives.
    pub fn arriving(&self) -> impl Iterator<Item = &Kind<'f>> {
        self.kinds.iter().filter(|kind| kind.arrivals().next().is_some())
    }

    pub fn seats_of(&self, matches: impl Fn(&PodSpec) -> bool) -> impl Iterator<Item = &Seat<'f>> {
        self.kinds.iter().filter(move |kind| matches(kind.spec)).flat_map(|kind| &kind.seats)
    }
}

/// Some pods, by their domain of one topology key.
pub struct Layout<'f>(FxHashMap<Domain<'f>, Vec<&'f Pod>>);

impl<'f> Layout<'f> {
    pub fn of<'s>(seats: impl Iterator<Item = &'s Seat<'f>>, key: &str) -> Self
    where
        'f: 's,
    {
        let mut by_domain: FxHashMap<_, Vec<_>> = FxHashMap::default();
        seats.for_each(|seat| by_domain.entry(seat.place.domain(key)).or_default().push(seat.pod));
        Self(by_domain)
    }

    pub fn count(&self, domain: Domain<'f>) -> usize {
        self.0.get(&domain).map_or(0, Vec::len)
    }

    pub fn other_than(&self, pod: &Pod, domain: Domain<'f>) -> Option<&'f Pod> {
        self.0.get(&domain)?.iter().copied().find(|other| !std::ptr::eq(*other, pod))
    }
}
