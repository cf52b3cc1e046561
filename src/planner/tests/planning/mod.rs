//! What the planner buys and gives up under each of a pool's options, and what it remembers.

mod at_risk;
mod buying;
mod catalogues;
mod commitments;
mod consolidating;
mod dead_nodes;
mod devices;
mod gangs;
mod jobs;
mod keeping;
mod local_volumes;
mod lone_replicas;
mod migrating;
mod moves;
mod odd_input;
mod optimality;
mod packing_apart;
mod pool_limits;
mod reasons;
mod remembering;
mod repairs;
mod replicas;
mod requests;
mod resting;
mod runaway;
mod savings;
mod setpoint;
mod storage;
mod trends;
mod virtual_nodes;
mod weights;

use crate::case::Case;

/// A group of this many cores, with four GiB for each.
fn group(name: &str, cores: u32, rest: &str) -> String {
    format!("name: {name}, node: {{allocatable: {{cpu: '{cores}', memory: {}Gi}}}}, {rest}", 4 * cores)
}

fn zone(name: &str) -> String {
    format!("labels: {{topology.kubernetes.io/zone: {name}}}")
}

impl Case {
    fn node_of(self, name: &str, group: &str, cores: u32) -> Self {
        let allocatable = format!("allocatable: {{cpu: '{cores}', memory: {}Gi}}", 4 * cores);
        self.node(name).and(&format!("metadata: {{labels: {{ebbtide.dev/group: {group}}}}}, status: {{{allocatable}}}"))
    }
}
