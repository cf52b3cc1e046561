//! The planner on small clusters.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod case;
mod decisions;
mod planning;
