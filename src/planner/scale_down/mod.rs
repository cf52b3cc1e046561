//! Scale-down, as one pipeline.
//!
//! 1. `blockers/` says which nodes are candidates, and `emptying.rs` which of them should empty first.
//! 2. `methods/` chooses among the candidates, and `command.rs` makes a command of each, with a target for every pod.
//! 3. `admission.rs` says which of the commands are carried out now.
//! 4. `evictions.rs` names the pods to evict next, and `surge.rs` says how a lone replica leaves.

mod admission;
mod blockers;
mod command;
mod cooldown;
mod disruption_budgets;
mod emptying;
mod evictions;
mod methods;
mod order;
mod pdbs;
mod pod_adjustments;
mod replicas;
mod reschedule;
mod strays;
mod surge;

pub use admission::{admit, admit_all, confirm, reserve_for_drains};
pub use blockers::{Blockers, PodBlockers, SavingsContext, keep_to_architectures, pins, pins_of_the_dead};
pub use command::Command;
pub use cooldown::{ActiveCooldown, limits_in_the_way, note_drains, settled_workloads, update_cooldown};
pub use emptying::choose_emptying;
pub use evictions::{EvictionBatch, next_batch};
pub use methods::{Effort, choose_underused, close_to_finish, remove_mandatory, roll_out};
pub use pdbs::Pdbs;
pub use pod_adjustments::pod_adjustments;
pub use strays::strays;
