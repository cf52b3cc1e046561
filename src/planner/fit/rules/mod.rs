//! One module for each hard rule of the default scheduler.

pub mod claim_users;
pub mod cordon;
pub mod host_ports;
pub mod node_affinity;
pub mod pod_affinity;
pub mod resources;
mod storage;
pub mod taints;
pub mod topology_spread;
pub mod volume_limits;
pub mod volume_topology;

pub use storage::Storage;
