//! The cluster, as the loop sees it.

mod api;
pub mod kubernetes;

pub use api::{Cluster, ClusterError, Evicted, StoredState, View};
