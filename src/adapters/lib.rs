//! The real implementations of the model's `Cluster` and `Provider` traits.

pub mod kubernetes;
pub mod providers;
