//! Tests that need no cluster.
#![allow(clippy::unwrap_used)]

mod decisions;
mod importing;
mod planning;
mod reading;
