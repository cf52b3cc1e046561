//! What the filters say about pods that would share a new node, in the terms that a bin packer can use.

use ebbtide_model::{AffinityTerm, HostPort, Name, PodSpec, SharedSpec, keys};

use super::filters::{node_volume_limits, pod_topology_spread};
use super::topology_counts::{required_label, selects};
use super::{NodeId, SchedulerState};

/// Something that one pod has, and that keeps another pod off its node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Repellent<'s> {
    /// The pods that a required anti-affinity selects. Pods on one node share every topology domain.
    Term(&'s AffinityTerm),
    Port(&'s HostPort),
}

impl<'s> Repellent<'s> {
    pub fn avoided_by(spec: &'s PodSpec) -> impl Iterator<Item = Self> {
        spec.anti_affinity.iter().map(Self::Term).chain(spec.host_ports.iter().map(Self::Port))
    }

    /// A label that every pod with this repellent has.
    pub fn required_label(self) -> Option<(Name, Name)> {
        match self {
            Self::Term(term) => required_label(term.selector.as_ref()),
            Self::Port(_) => None,
        }
    }
}

impl SchedulerState {
    pub fn has_repellent(&self, spec: &PodSpec, repellent: Repellent<'_>) -> bool {
        match repellent {
            Repellent::Term(term) => self.selects(term, spec),
            Repellent::Port(port) => spec.host_ports.iter().any(|own| own.clashes_with(port)),
        }
    }

    pub fn selects(&self, term: &AffinityTerm, spec: &PodSpec) -> bool {
        selects(term, spec, self.pod_counts.namespaces())
    }

    /// How many pods like this one its spread over hosts lets a new node have. `None` if there is no limit.
    pub fn most_on_a_new_node(&mut self, spec: &SharedSpec) -> Option<u32> {
        let over_hosts = spec.spread.iter().filter(|it| it.topology_key == keys::HOSTNAME);
        let counting_itself = over_hosts.filter(|it| it.selector.as_ref().is_some_and(|it| it.matches(&spec.labels)));
        let most = counting_itself.filter_map(|constraint| {
            let counter = pod_topology_spread::counter(spec, constraint, self);
            // With no other node to be ahead of, new nodes can all be filled.
            let is_limited = self.pod_counts.domains(counter) > 0 || constraint.min_domains > 1;
            is_limited.then(|| self.pod_counts.least(counter, constraint.min_domains) + constraint.max_skew)
        });
        most.min()
    }

    /// The CSI driver of each disk that the pod needs attached.
    pub fn disk_drivers<'s>(&'s self, spec: &'s PodSpec) -> impl Iterator<Item = Name> {
        node_volume_limits::disks(spec, &self.storage).map(|disk| disk.driver)
    }

    /// How many more disks the driver can attach to the node. `None` if there is no limit.
    pub fn free_attachments(&self, node_id: NodeId, driver: &Name) -> Option<usize> {
        let limit = *self[node_id].volume_limits.get(driver)? as usize;
        let attached = self[node_id].pods().flat_map(|(spec, _)| self.disk_drivers(spec));
        Some(limit.saturating_sub(attached.filter(|own| own == driver).count()))
    }

    /// The node's domain in each topology that some pod has asked about, but for that of hosts. Empty nodes with the same
    /// domains look the same to every rule about other nodes' pods.
    pub fn shared_domains(&self, node_id: NodeId) -> Vec<Option<u32>> {
        self.pod_counts.domains_of(node_id).filter(|(key, _)| *key != keys::HOSTNAME).map(|(_, it)| it).collect()
    }
}
