//! A cluster and a provider that read freely, and write only through the gate.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, StoredState, SurgeStep, View};
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Listing, MigrationRecord, Name, Node, NodeEdit, NodeRef, Pod, PodRef, StatusUpdate};

use super::gate::Gate;

pub(super) struct GuardedCluster {
    pub inner: Arc<dyn Cluster>,
    pub gate: Arc<Gate>,
}

#[async_trait]
impl Cluster for GuardedCluster {
    fn view(&self) -> Option<View> {
        self.inner.view()
    }

    async fn changed(&self) {
        self.inner.changed().await;
    }

    async fn read_node(&self, name: &Name) -> Result<Option<Node>, ClusterError> {
        self.inner.read_node(name).await
    }

    async fn read_pods_on(&self, node: &Name) -> Result<Vec<Pod>, ClusterError> {
        self.inner.read_pods_on(node).await
    }

    async fn edit_node(&self, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.edit_node(node, edit)).await.map_err(ClusterError::Forbidden)?
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.delete_node(node)).await.map_err(ClusterError::Forbidden)?
    }

    async fn evict(&self, pod: &PodRef, grace: Option<Duration>) -> Result<Evicted, ClusterError> {
        self.gate.pass(self.inner.evict(pod, grace)).await.map_err(ClusterError::Forbidden)?
    }

    async fn delete_pod(&self, pod: &PodRef) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.delete_pod(pod)).await.map_err(ClusterError::Forbidden)?
    }

    async fn nominate(&self, pod: &PodRef, node: &Name) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.nominate(pod, node)).await.map_err(ClusterError::Forbidden)?
    }

    async fn set_deletion_cost(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.set_deletion_cost(pod, cost)).await.map_err(ClusterError::Forbidden)?
    }

    async fn surge(&self, pod: &PodRef, step: SurgeStep) -> Result<Evicted, ClusterError> {
        self.gate.pass(self.inner.surge(pod, step)).await.map_err(ClusterError::Forbidden)?
    }

    async fn record_migration(
        &self,
        name: &Name,
        revision: &Name,
        record: &MigrationRecord,
    ) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.record_migration(name, revision, record)).await.map_err(ClusterError::Forbidden)?
    }

    async fn update_status(&self, update: &StatusUpdate) -> Result<(), ClusterError> {
        self.gate.pass(self.inner.update_status(update)).await.map_err(ClusterError::Forbidden)?
    }

    async fn stored_pools(&self) -> Result<Vec<Name>, ClusterError> {
        self.inner.stored_pools().await
    }

    async fn load_state(&self, pool: &Name) -> Result<Option<StoredState>, ClusterError> {
        self.inner.load_state(pool).await
    }

    async fn store_state(&self, pool: &Name, state: &StoredState) -> Result<Name, ClusterError> {
        self.gate.pass(self.inner.store_state(pool, state)).await.map_err(ClusterError::Forbidden)?
    }

    async fn foreign_groups(&self) -> Result<Vec<Name>, ClusterError> {
        self.inner.foreign_groups().await
    }
}

pub(super) struct GuardedProvider {
    pub inner: Arc<dyn Provider>,
    pub gate: Arc<Gate>,
}

/// A write that the gate cut short may have taken effect, which is what `Unavailable` means.
#[async_trait]
impl Provider for GuardedProvider {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        self.inner.list(group).await
    }

    async fn changed(&self) {
        self.inner.changed().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        self.gate.pass(self.inner.order(group, order)).await.map_err(ProviderError::Unavailable)?
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        self.gate.pass(self.inner.remove(group, machine)).await.map_err(ProviderError::Unavailable)?
    }

    async fn unmark(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        self.gate.pass(self.inner.unmark(group, machine)).await.map_err(ProviderError::Unavailable)?
    }

    async fn joined(&self, group: &GroupSpec, machine: &Name) -> Result<(), ProviderError> {
        self.gate.pass(self.inner.joined(group, machine)).await.map_err(ProviderError::Unavailable)?
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        self.inner.check(group).await
    }
}
