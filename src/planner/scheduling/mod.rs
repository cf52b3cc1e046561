//! Where a pod fits: the hard rules of the default scheduler, over existing and planned nodes.
//!
//! A [`SchedulerState`] holds hosts and the pods on them. Work that depends only on the pod is done once, by
//! [`SchedulerState::pre_filter`]; a cheap check then runs for each host.

mod apart;
mod filters;
mod fit_error;
mod framework;
mod node_info;
mod scoring;
mod state;
mod topology_counts;

pub use apart::Apart;
pub use fit_error::FitError;
pub use framework::{PreFilterState, admits};
pub use node_info::{NodeId, NodeInfo};
pub use state::SchedulerState;
