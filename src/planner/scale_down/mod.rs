//! Removal: which nodes may go, where their pods would land, and which go now.

mod admission;
mod architectures;
mod barriers;
mod blockers;
mod consolidation;
mod cooldown;
mod evictions;
mod finishing;
mod mandatory;
mod pdbs;
mod replacement_nodes;
mod replicas;
mod reschedule;
mod rollout;
mod search_throttle;
mod strays;
mod underused;

pub use admission::{admit, confirm, reserve_for_drains};
pub use architectures::keep_to_architectures;
pub use blockers::{pins, pins_of_the_dead};
pub use cooldown::{Resting, follow_rest, has_fallen, note_drains, settled_workloads};
pub use evictions::{EvictionBatch, next_batch};
pub use finishing::close_to_finish;
pub use mandatory::settle_due;
pub use pdbs::Pdbs;
pub use rollout::roll_out;
pub use strays::strays;
pub use underused::choose_underused;
