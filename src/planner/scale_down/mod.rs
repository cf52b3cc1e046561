//! Scale-down, as one pipeline.
//!
//! 1. `blockers/` says which nodes are candidates.
//! 2. `methods/` chooses among the candidates, and `command.rs` makes a command of each, with a target for every pod.
//! 3. `admission.rs` says which of the commands are carried out now.
//! 4. `evictions.rs` names the pods to evict next.

mod admission;
mod blockers;
mod command;
mod cooldown;
mod evictions;
mod methods;
mod order;
mod pdbs;
mod replicas;
mod reschedule;
mod strays;

pub use admission::{admit, confirm, reserve_for_drains};
pub use blockers::{Blockers, keep_to_architectures, pins, pins_of_the_dead};
pub use command::Command;
pub use cooldown::{ActiveCooldown, has_fallen, note_drains, settled_workloads, update_cooldown};
pub use evictions::{EvictionBatch, next_batch};
pub use methods::{choose_underused, close_to_finish, remove_mandatory, roll_out};
pub use pdbs::Pdbs;
pub use strays::strays;
