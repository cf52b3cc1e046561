//! The planner on small clusters.
#![allow(clippy::unwrap_used)]

mod case;
mod decisions;
mod planning;
