//! What is due to happen, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{GroupKey, Migration, Name, ObjectKey, Selector, SharedSpec, Time};

use super::controllers::Job;
use super::migrations::Image;
use super::pods::PodId;

/// Something done to the world from outside. Each stands for the method of [`State`](super::State) of that name.
#[derive(Clone, Debug)]
pub enum Action {
    Scale { service: Name, spec: SharedSpec, replicas: u32 },
    RollOut(Name),
    Submit(Job),
    EndPod { pod: ObjectKey, work: Duration },
    SetStock { group: GroupKey, stock: Option<u32> },
    SetSoldOut { group: GroupKey, offerings: Selector, sold_out: bool },
    SetImage { group: GroupKey, image: Image },
    AddMigration(Box<Migration>),
    KillNodes { group: GroupKey, count: u32 },
    InterruptMachines { group: GroupKey, count: u32 },
    AddLocalVolumes { group: GroupKey, count: u32 },
    SilenceZone(Name),
    RestoreZone(Name),
}

pub enum Event {
    Act(Action),
    Schedule,
    SuccessorMade(PodId),
    PodStarts(PodId),
    PodReady(PodId),
    PodFinishes(PodId),
    PodStops(PodId),
    /// A job would have finished by now, had it started at once.
    WorkIsDue(SharedSpec),
    /// These hold the machine's place in `Truth::machines`.
    MachineJoins(usize),
    MachineWarned(usize),
    MachineTaken(usize),
    MachineGone(usize),
    /// Holds the place of the group, and the number of the period that begins.
    SpotPricesMove(usize, u64),
    NodeReady(Name),
    /// These hold the time of death, since the node may have come back meanwhile.
    NodeMissed(Name, Time),
    NodeGivenUp(Name, Time),
}

/// Events of one instant happen in the order in which they were added.
#[derive(Default)]
pub struct Agenda {
    events: BTreeMap<(Time, u64), Event>,
    added: u64,
}

impl Agenda {
    pub fn add(&mut self, at: Time, event: Event) {
        self.added += 1;
        self.events.insert((at, self.added), event);
    }

    pub fn next_time(&self) -> Option<Time> {
        self.events.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<(Time, Event)> {
        let ((at, _), event) = self.events.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        Some((at, event))
    }
}
