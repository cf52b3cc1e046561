//! Where a pod fits: a model of kube-scheduler, over existing and planned nodes.
//!
//! A [`SchedulerState`] holds nodes and the pods on them. [`SchedulerState::pre_filter`] does the work that depends
//! only on the pod, and a cheap check then runs for each node. `filters/` has the rules, and `framework.rs` their
//! contract.

mod apart;
mod devices;
mod filters;
mod framework;
mod lookups;
mod node_info;
mod pre_filter;
mod scoring;
mod sharing;
mod state;
mod storage;
mod storage_capacity;
mod topology_counts;

pub use apart::Apart;
pub use devices::{DeviceProblem, Pool, Pools};
pub use filters::{FitError, FitRule};
pub use lookups::Lookups;
pub use node_info::{NodeId, NodeInfo};
pub use pre_filter::{PreFilterState, admits};
pub use sharing::{DeviceKinds, Repellent};
pub use state::SchedulerState;
