//! Small clusters, each with the plan that is right for it.

mod bug_reports;
pub mod case;
mod explaining;
mod peer_keys;
mod properties;
mod rules;
mod saved;
