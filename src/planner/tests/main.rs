//! The planner on small clusters.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

/// The tests of the program use the rest of it.
#[allow(dead_code)]
mod case;
mod decisions;
mod planning;
