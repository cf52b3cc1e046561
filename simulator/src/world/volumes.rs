//! Volumes on a node's own disk, whose pods have gone and may come back.

use ebbtide_model::snapshot::{Object, ObjectId};
use ebbtide_model::{Claim, GroupKey, Name, NodeSelector, NodeTerm, ObjectKey, Requirement, Selector, Volume, keys};

use super::State;

/// The claim's key. Its volume has the same name.
fn claim_on(node: &Name) -> ObjectKey {
    ObjectKey::new("default", format!("data-{node}"))
}

impl State {
    /// Binds a claim to a volume that only this node can reach. No pod uses the claim.
    pub fn add_local_volume(&mut self, node: &Name) {
        let key = claim_on(node);
        let labels = Selector::from_iter([Requirement::equals(keys::HOSTNAME, node.clone())]);
        let node_affinity = Some(NodeSelector { terms: vec![NodeTerm { labels, ..NodeTerm::default() }] });
        self.publish(Object::Volume(Volume {
            name: key.name.clone(),
            node_affinity,
            local: true,
            bound: true,
            ..Volume::default()
        }));
        self.publish(Object::Claim(Claim { volume: Some(key.name.clone()), key, ..Claim::default() }));
        self.cluster_changed = true;
    }

    pub fn add_local_volumes(&mut self, group: &GroupKey, count: u32) {
        for node in self.some_running(group, count) {
            self.add_local_volume(&node);
        }
    }

    /// Deletes the claim of [`Self::add_local_volume`], and with it the volume.
    pub fn delete_local_volume(&mut self, node: &Name) {
        let key = claim_on(node);
        self.withdraw(&ObjectId::Volume(key.name.clone()));
        self.withdraw(&ObjectId::Claim(key));
        self.cluster_changed = true;
    }
}
