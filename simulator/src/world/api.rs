//! The world as the loop sees it. Every call takes no time and fails only where the real one must.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, StoredState, SurgeStep, View};
use ebbtide_model::provider::{GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, MigrationRecord, Name, Node, NodeEdit, NodeRef, Nomination, Pod, PodRef, StatusUpdate};

use super::pods::PodId;
use super::{DisruptionKind, State, World};

impl State {
    fn evict(&mut self, id: PodId, grace: Option<Duration>) -> Result<Evicted, ClusterError> {
        let verdict = self.budgets.judge(&self.pods[&id].pod)?;
        if verdict == Evicted::Accepted {
            self.disrupt(id, DisruptionKind::Evicted, grace);
        } else {
            self.truth.evictions_refused += 1;
        }
        Ok(verdict)
    }

    fn find_node(&self, node: &NodeRef) -> Option<Arc<Node>> {
        self.cluster.nodes.get(&node.name).filter(|known| known.uid == node.uid).cloned()
    }
}

#[async_trait]
impl Cluster for World {
    fn view(&self) -> Option<View> {
        Some(View { state: self.state().cluster.clone(), stale_for: Duration::ZERO })
    }

    async fn changed(&self) {
        self.cluster_changed.notified().await;
    }

    async fn read_node(&self, name: &Name) -> Result<Option<Node>, ClusterError> {
        Ok(self.state().cluster.nodes.get(name).map(|node| Node::clone(node)))
    }

    async fn read_pods_on(&self, node: &Name) -> Result<Vec<Pod>, ClusterError> {
        Ok(self.state().cluster.pods_on(node).to_vec())
    }

    async fn edit_node(&self, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError> {
        let mut state = self.state();
        state.find_node(node).ok_or_else(|| ClusterError::NotFound(format!("node {}", node.name)))?;
        state.update_node(&node.name, |node| edit.apply(node));
        Ok(())
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), ClusterError> {
        let mut state = self.state();
        if let Some(known) = state.find_node(node) {
            let deleted = (state.now, known, state.undrained_pods(&node.name));
            state.truth.deleted_nodes.push(deleted);
            state.note_destruction(&node.name);
            state.delete_node(&node.name);
        }
        Ok(())
    }

    async fn evict(&self, pod: &PodRef, grace: Option<Duration>) -> Result<Evicted, ClusterError> {
        let mut state = self.state();
        let Some(id) = state.find_pod(pod) else { return Ok(Evicted::AlreadyGone) };
        state.evict(id, grace)
    }

    async fn delete_pod(&self, pod: &PodRef) -> Result<(), ClusterError> {
        let mut state = self.state();
        if let Some(id) = state.find_pod(pod) {
            state.disrupt(id, DisruptionKind::Deleted, None);
        }
        Ok(())
    }

    async fn nominate(&self, pod: &PodRef, node: &Name) -> Result<(), ClusterError> {
        let mut state = self.state();
        let id = state.find_pod(pod).ok_or_else(|| ClusterError::NotFound(format!("pod {}", pod.key)))?;
        let current = &state.pods[&id].pod;
        match (&current.node, current.nomination()) {
            (None, None) => state.set_nomination(id, Some(Nomination { node: node.clone(), ours: true })),
            (None, Some(nomination)) if nomination.node == *node => {}
            _ => return Err(ClusterError::Conflict(format!("pod {}", pod.key))),
        }
        Ok(())
    }

    async fn set_deletion_cost(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), ClusterError> {
        let mut state = self.state();
        if let Some(id) = state.find_pod(pod) {
            state.truth.deletion_costs_written += 1;
            state.update_pod(id, |pod| pod.deletion_cost = pod.deletion_cost.with_ours(cost));
        }
        Ok(())
    }

    async fn surge(&self, pod: &PodRef, step: SurgeStep) -> Result<Evicted, ClusterError> {
        let mut state = self.state();
        let id = state.find_pod(pod).filter(|id| !state.pods[id].pod.terminating);
        let Some(id) = id else { return Ok(Evicted::AlreadyGone) };
        match (step, state.pods[&id].pod.surging) {
            (SurgeStep::Begin, false) => state.release(id),
            (SurgeStep::Undo, true) => state.take_back_pod(id),
            (SurgeStep::Begin, true) | (SurgeStep::Undo, false) => {}
            (SurgeStep::Finish, true) => return state.evict(id, None),
            (SurgeStep::Finish, false) => return Ok(Evicted::Refused("its surge has been undone".into())),
        }
        Ok(Evicted::Accepted)
    }

    async fn record_migration(
        &self,
        name: &Name,
        revision: &Name,
        record: &MigrationRecord,
    ) -> Result<(), ClusterError> {
        self.state().record_migration(name, revision, record)
    }

    /// The world has no ProvisioningRequests and no CapacityBuffers.
    async fn update_status(&self, update: &StatusUpdate) -> Result<(), ClusterError> {
        Err(ClusterError::NotFound(format!("the {} {}", update.kind, update.key)))
    }

    async fn load_state(&self, pool: &Name) -> Result<Option<StoredState>, ClusterError> {
        Ok(self.state().stored.get(pool).cloned())
    }

    async fn store_state(&self, pool: &Name, new: &StoredState) -> Result<Name, ClusterError> {
        let mut state = self.state();
        if state.stored.get(pool).and_then(|stored| stored.revision.as_ref()) != new.revision.as_ref() {
            return Err(ClusterError::Conflict(format!("the state of pool {pool}")));
        }
        let previous = new.revision.as_ref().and_then(|revision| revision.parse::<u64>().ok()).unwrap_or(0);
        let revision = Name::from((previous + 1).to_string());
        state
            .stored
            .insert(pool.clone(), StoredState { document: new.document.clone(), revision: Some(revision.clone()) });
        Ok(revision)
    }

    fn keeps_state(&self) -> bool {
        self.keeps_state
    }

    async fn foreign_groups(&self) -> Result<Vec<Name>, ClusterError> {
        Ok(self.state().foreign_groups.clone())
    }
}

#[async_trait]
impl Provider for World {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        self.state().listing(&group.key).cloned()
    }

    async fn changed(&self) {
        self.listing_changed.notified().await;
    }

    /// The loop takes the view first, which brings the world up to date.
    fn is_current(&self, group: &GroupSpec, listing: &Arc<Listing>) -> bool {
        self.as_last_seen().listing(&group.key).is_ok_and(|current| current == listing)
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        self.state().order(&group.key, order)
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        self.state().remove_machine(&group.key, machine).map(|()| Removed::Yes)
    }
}
