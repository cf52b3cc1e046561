//! Finds or buys nodes for pods that have none, whether they are pending or have to leave theirs.
//!
//! Callers state [`Request`]s. `purchase.rs` packs the pods that fit on no node, once `domains.rs` has given a zone to
//! those that need one. `choice.rs` picks the offerings, and `limits.rs` says what may be bought.

pub mod backoff;
pub mod choice;
mod conflicts;
mod dimensions;
mod domains;
mod growth;
pub mod limits;
mod problem;
mod purchase;
mod request;
mod soft_spread;
mod whole;

pub use backoff::remember_attempts;
pub use growth::size_for_growth;
pub use limits::{LimitExceeded, is_too_large};
pub use problem::{Unit, pose};
pub use purchase::{Buying, first_fit_all};
pub use request::{Request, Terms, place};
pub use soft_spread::spread_out;
pub use whole::Whole;
