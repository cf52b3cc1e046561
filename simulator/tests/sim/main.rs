//! Tests of the real loop in the simulated world.
#![allow(clippy::unwrap_used)]

mod faults;
mod packing;
mod runs;
