//! Listing and watching any kind of object, one object's JSON at a time.
//!
//! kube's watcher holds a page three times over, wants a whole `ObjectMeta` of each object, fails a list for one odd
//! object, and cannot say how long it has been deaf. So this is our own.

mod follow;
mod health;
mod mirror;
mod optional;
mod source;
#[cfg(test)]
mod tests;

pub(super) use follow::{Sink, follow, name_of};
pub(super) use health::Health;
pub use mirror::Mirror;
pub(super) use optional::follow_if_possible;
pub use source::Source;
