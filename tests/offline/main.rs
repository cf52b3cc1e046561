//! The real `ebbtide` on saved clusters and files, with no cluster.
#![allow(clippy::unwrap_used)]

/// The planner's own tests use all of it.
#[allow(dead_code)]
#[path = "../../src/planner/tests/case.rs"]
mod case;
mod explaining;
mod importing;
mod reading;
mod saved;
mod savings;
mod structure;
