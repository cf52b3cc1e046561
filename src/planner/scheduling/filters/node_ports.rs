//! `NodePorts`: two pods cannot bind one port and protocol on one address, or on all addresses.

use ebbtide_model::{HostPort, SharedSpec};

use crate::scheduling::framework::{Filter, FilterInput, FilterScope};
use crate::scheduling::{FitError, SchedulerState};

pub struct NodePorts {
    wants_any: bool,
}

impl Filter for NodePorts {
    const SCOPE: FilterScope = FilterScope::OtherPods;
    type CycleState = ();

    fn pre_filter(pod: &SharedSpec, _: &mut SchedulerState) -> Self {
        Self { wants_any: !pod.host_ports.is_empty() }
    }

    fn skips(&self) -> bool {
        !self.wants_any
    }

    fn filter(&self, _: &(), FilterInput { pod, node_info, .. }: FilterInput<'_>) -> Result<(), FitError> {
        let is_taken = |wanted: &&HostPort| {
            node_info.pods().flat_map(|(other, _)| &other.host_ports).any(|bound| bound.clashes_with(wanted))
        };
        let taken = pod.host_ports.iter().find(is_taken);
        taken.map_or(Ok(()), |taken| Err(FitError::HostPort { port: taken.port, protocol: taken.protocol }))
    }
}
