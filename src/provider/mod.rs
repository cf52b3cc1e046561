//! What creates and destroys machines.

mod api;
pub mod cluster_api;

pub use api::{Finding, GroupSpec, NewMachine, Order, Provider, ProviderError, Providers, Removed};
