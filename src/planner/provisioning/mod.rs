//! Finds or buys nodes for pods that have none, whether they are pending or have to leave theirs.
//!
//! Callers state [`Request`]s. `purchase.rs` packs the pods that fit on no node, `choice.rs` picks the offerings, and
//! `limits.rs` says what may be bought.

pub mod backoff;
pub mod choice;
mod growth;
mod inter_pod;
pub mod limits;
mod problem;
mod purchase;
mod request;
mod soft_spread;

pub use backoff::remember_attempts;
pub use growth::size_for_growth;
pub use limits::LimitExceeded;
pub use problem::pose;
pub use purchase::{Buying, first_fit_all};
pub use request::{Request, Terms, place};
pub use soft_spread::spread_out;
