//! Tests that need no cluster.
#![allow(clippy::unwrap_used)]

mod decisions;
mod planning;
mod reading;
