//! Removal: which nodes may go, where their pods would land, and which go now.

mod admission;
mod architectures;
mod barriers;
mod blockers;
mod budgets;
mod consolidation;
mod due;
mod evictions;
mod finishing;
mod pacing;
mod rehome;
mod replicas;
mod rest;
mod strays;
mod successor;
mod turns;
mod underused;

pub use admission::{admit, confirm, promise_to_drains};
pub use architectures::keep_to_architectures;
pub use blockers::{pins, pins_of_the_dead};
pub use budgets::Budgets;
pub use due::settle_due;
pub use evictions::{Wave, next_wave};
pub use finishing::close_to_finish;
pub use rest::{Resting, follow_rest, has_fallen, note_drains, settled_workloads};
pub use strays::strays;
pub use turns::take_turns;
pub use underused::choose_underused;
