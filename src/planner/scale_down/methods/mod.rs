//! The ways in which nodes are chosen for removal. Each asks the blockers for candidates, and returns a command for
//! each node that it chooses.

mod consolidation;
mod finishing;
mod mandatory;
mod replacement_nodes;
mod rollout;
mod search_throttle;
mod underused;

pub use finishing::close_to_finish;
pub use mandatory::remove_mandatory;
pub use rollout::roll_out;
pub use search_throttle::Effort;
pub use underused::choose_underused;
