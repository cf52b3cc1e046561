//! The control loop, which carries plans out.
//!
//! The loop never blocks on a call. Each iteration compares the stored intent with what the watch cache and the
//! providers' listings show, and starts the calls that are missing. Each call ends in a typed reply, which a later
//! iteration routes to the part that made the call. An iteration runs the planner only when a pass is due.
//!
//! `lifecycle/` has the state machines of an order and a removal. `orders/` and `removals.rs` run them for the loop,
//! and `manual/` runs them for `ebbtide nodes`.

mod adjustments;
mod brakes;
mod calls;
mod clock_jumps;
mod context;
mod engine;
mod evictions;
mod groups;
mod leftovers;
mod lifecycle;
pub mod manual;
mod members;
mod migrations;
mod observer;
mod orders;
mod parts;
mod pass;
mod pending_writes;
mod pod_adjustments;
mod pool;
pub mod recording;
mod records;
mod removals;
mod requests;
mod reservations;
mod retry;
pub mod state;
mod status;
mod store;
mod timing;
mod triggers;

pub use engine::{preview, run, run_once};
pub use observer::{LoopEvent, Observer, PassReport};
pub use parts::{Parts, Setup};
pub use pass::Inputs;
pub use timing::Clock;
