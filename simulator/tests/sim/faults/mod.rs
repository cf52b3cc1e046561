//! The real loop under faults. `docs/safety.md` says what these tests promise.

mod bench;
mod brakes;
mod catalogues;
mod deletions;
mod discovered;
mod draining;
mod emptying;
mod hopeless;
mod invariants;
mod migrations;
mod owed;
mod protecting;
mod protections;
mod refereeing;
mod reports;
mod restarts;
mod seeds;
mod surges;
mod weather;
mod wrappers;
