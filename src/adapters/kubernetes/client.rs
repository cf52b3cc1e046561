//! The `Cluster` of a real API server.

use std::time::Duration;

use async_trait::async_trait;
use ebbtide_formats::wire::Reducer;
use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, StoredState, SurgeStep, View};
use ebbtide_model::{MigrationRecord, Name, Node, NodeEdit, NodeRef, Pod, PodRef, StatusUpdate, keys};
use kube::Client;

use super::live_view::LiveView;
use super::state::StateStore;
use super::{migrations, nodes, other_autoscaler, pods, requests, surge};

pub struct Kubernetes {
    client: Client,
    states: StateStore,
    safe_to_evict_keys: Vec<Name>,
    live: Option<LiveView>,
}

impl Kubernetes {
    /// With no watches, and so no view. It is for commands that touch a few objects.
    pub fn direct(client: Client, state_namespace: Name) -> Self {
        let states = StateStore::new(&client, state_namespace);
        Self { client, states, safe_to_evict_keys: keys::SAFE_TO_EVICT.map(Name::from).into(), live: None }
    }

    /// Pods are then read with these safe-to-evict keys.
    pub fn reading(self, safe_to_evict_keys: &[Name]) -> Self {
        Self { safe_to_evict_keys: safe_to_evict_keys.to_vec(), ..self }
    }

    /// Starts the watches, which retry until this is dropped.
    pub fn watching(client: Client, state_namespace: Name, safe_to_evict_keys: &[Name]) -> Self {
        let live = Some(LiveView::start(&client, Reducer::new(safe_to_evict_keys)));
        Self { live, safe_to_evict_keys: safe_to_evict_keys.to_vec(), ..Self::direct(client, state_namespace) }
    }

    /// Waits for the view, and gives up if some kind cannot be listed.
    pub async fn first_load(&self) -> Result<(), ClusterError> {
        match &self.live {
            Some(live) => live.first_load().await,
            None => Ok(()),
        }
    }

    /// As in the view, without taking one.
    pub fn stale_for(&self) -> Option<Duration> {
        self.live.as_ref()?.stale_for()
    }
}

#[async_trait]
impl Cluster for Kubernetes {
    fn view(&self) -> Option<View> {
        self.live.as_ref()?.view()
    }

    async fn changed(&self) {
        match &self.live {
            Some(live) => live.changed().await,
            None => std::future::pending().await,
        }
    }

    async fn read_node(&self, name: &Name) -> Result<Option<Node>, ClusterError> {
        nodes::read(&self.client, name).await
    }

    async fn read_pods_on(&self, node: &Name) -> Result<Vec<Pod>, ClusterError> {
        pods::read_on(&self.client, node, Reducer::new(&self.safe_to_evict_keys)).await
    }

    async fn edit_node(&self, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError> {
        nodes::edit(&self.client, node, edit).await
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), ClusterError> {
        nodes::delete(&self.client, node).await
    }

    async fn evict(&self, pod: &PodRef, grace: Option<Duration>) -> Result<Evicted, ClusterError> {
        pods::evict(&self.client, pod, grace).await
    }

    async fn delete_pod(&self, pod: &PodRef) -> Result<(), ClusterError> {
        pods::delete(&self.client, pod).await
    }

    async fn nominate(&self, pod: &PodRef, node: &Name) -> Result<(), ClusterError> {
        pods::nominate(&self.client, pod, node).await
    }

    async fn set_deletion_cost(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), ClusterError> {
        pods::set_deletion_cost(&self.client, pod, cost).await
    }

    async fn surge(&self, pod: &PodRef, step: SurgeStep) -> Result<Evicted, ClusterError> {
        surge::step(&self.client, pod, step).await
    }

    async fn record_migration(
        &self,
        name: &Name,
        revision: &Name,
        record: &MigrationRecord,
    ) -> Result<(), ClusterError> {
        migrations::record(&self.client, name, revision, record).await
    }

    async fn update_status(&self, update: &StatusUpdate) -> Result<(), ClusterError> {
        requests::update_status(&self.client, update).await
    }

    async fn stored_pools(&self) -> Result<Vec<Name>, ClusterError> {
        self.states.pools().await
    }

    async fn load_state(&self, pool: &Name) -> Result<Option<StoredState>, ClusterError> {
        self.states.load(pool).await
    }

    async fn store_state(&self, pool: &Name, state: &StoredState) -> Result<Name, ClusterError> {
        self.states.store(pool, state).await
    }

    async fn foreign_groups(&self) -> Result<Vec<Name>, ClusterError> {
        other_autoscaler::groups(&self.client).await
    }
}
