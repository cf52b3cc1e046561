//! One module for each hard rule of the default scheduler.

pub mod inter_pod_affinity;
pub mod node_affinity;
pub mod node_ports;
pub mod node_resources_fit;
pub mod node_unschedulable;
pub mod node_volume_limits;
pub mod pod_topology_spread;
mod storage;
pub mod taint_toleration;
pub mod volume_binding;
pub mod volume_restrictions;

pub use storage::Storage;
