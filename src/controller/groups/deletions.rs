//! Tracks the machines that a group's provider is deleting, whether or not we asked for the deletion.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Listing, Machine, MachineState, Name};
use tokio::time::Instant;

use crate::timing::MAX_LAG;

/// A deletion that has taken this long may be blocked by a hook, a PDB or a volume, and so may take hours.
const STALLED_AFTER: Duration = Duration::from_mins(2);

/// Keyed by machine id.
#[derive(Default)]
pub(super) struct Deletions(BTreeMap<Name, Deletion>);

struct Deletion {
    machine: Machine,
    since: Instant,
    /// When the machine left the listing. The watch cache may show its Node for a while longer.
    ended: Option<Instant>,
}

impl Deletions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn follow(&mut self, listing: &Listing, now: Instant) {
        self.0.retain(|id, deletion| match listing.machine(id) {
            Some(machine) => machine.state == MachineState::Deleting && machine.marked == deletion.machine.marked,
            None => {
                deletion.ended.get_or_insert(now);
                true
            }
        });
        for machine in listing.machines.iter().filter(|machine| machine.state == MachineState::Deleting) {
            let new = || Deletion { machine: machine.clone(), since: now, ended: None };
            self.0.entry(machine.id.clone()).or_insert_with(new);
        }
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.0.values().map(|deletion| &deletion.machine)
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, deletion| deletion.ended.is_none_or(|at| now - at <= MAX_LAG));
    }

    /// The deletions that the provider has started and not finished, each with the time at which we first saw it.
    pub fn under_way(&self) -> impl Iterator<Item = (&Name, Instant)> {
        let begun = self.0.iter().filter(|(_, deletion)| deletion.ended.is_none() && !deletion.machine.marked);
        begun.map(|(id, deletion)| (id, deletion.since))
    }

    pub fn stalled(&self, now: Instant) -> impl Iterator<Item = &Name> {
        self.under_way().filter(move |(_, since)| now - *since >= STALLED_AFTER).map(|(id, _)| id)
    }
}
