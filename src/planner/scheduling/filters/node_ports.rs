//! `NodePorts`: two pods cannot bind one port and protocol on one address, or on all addresses.

use ebbtide_model::{HostPort, PodSpec};

use crate::scheduling::{FitError, NodeInfo};

pub fn check(pod: &PodSpec, host: &NodeInfo) -> Result<(), FitError> {
    let is_taken = |wanted: &&HostPort| {
        host.pods().flat_map(|(other, _)| &other.host_ports).any(|bound| {
            (bound.port, bound.protocol) == (wanted.port, wanted.protocol)
                && (bound.address.is_none() || wanted.address.is_none() || bound.address == wanted.address)
        })
    };
    let taken = pod.host_ports.iter().find(is_taken);
    taken.map_or(Ok(()), |taken| Err(FitError::HostPort { port: taken.port, protocol: taken.protocol }))
}
