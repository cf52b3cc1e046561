//! What the filters say about pods that would share a new node, in the terms that a bin packer can use.

use std::sync::Arc;

use ebbtide_model::{AffinityTerm, HostPort, Name, ObjectKey, PodSpec, SharedSpec, keys};

use super::devices::{Nodes, PodClaim};
use super::filters::{node_volume_limits, pod_topology_spread, volume_capacity};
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

/// The claims of the pods for which the bin packer counts devices.
pub struct DeviceKinds(Vec<Arc<[PodClaim]>>);

impl SchedulerState {
    fn ask_of_claims<T>(
        &mut self,
        spec: &SharedSpec,
        ask: impl FnOnce(&Self, &[PodClaim], Nodes<'_>) -> T,
    ) -> Option<T> {
        let claims = spec.device_claims.first().and_then(|_| self.devices.claims_of(spec, &self.nodes).ok())?;
        Some(ask(self, &claims, Nodes { all: &self.nodes, is_drained: &|id| self.pod_counts.is_drained(id) }))
    }

    /// The shared claim that will tie all its users to one node, once the first of them is placed.
    pub fn tying_claim(&mut self, spec: &SharedSpec) -> Option<ObjectKey> {
        self.ask_of_claims(spec, |own, claims, nodes| own.devices.tying_claim(claims, nodes)).flatten()
    }

    /// The fewest new devices that the pod takes.
    pub fn least_devices(&mut self, spec: &SharedSpec) -> usize {
        self.ask_of_claims(spec, |own, claims, nodes| own.devices.least_devices(claims, nodes)).unwrap_or(0)
    }

    pub fn device_kinds<'s>(&mut self, specs: impl Iterator<Item = &'s SharedSpec>) -> DeviceKinds {
        DeviceKinds(specs.filter_map(|spec| self.devices.claims_of(spec, &self.nodes).ok()).collect())
    }

    /// About how many devices such pods can still get on the node.
    pub fn free_devices(&self, kinds: &DeviceKinds, node_id: NodeId) -> usize {
        self.devices.room(&kinds.0, node_id, &self[node_id])
    }

    /// The class and the size of each volume that has yet to be made for the pod, and needs room on a node.
    pub fn new_volumes(&self, spec: &PodSpec) -> impl Iterator<Item = (Name, i64)> + use<> {
        volume_capacity::new_volumes(spec, &self.storage).into_iter().map(|volume| (volume.class, volume.size))
    }

    /// `None` if no limit is known.
    pub fn free_storage(&self, node_id: NodeId, class: &Name) -> Option<i64> {
        volume_capacity::room(self, class, node_id)
    }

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
