//! The controller's access to Kubernetes, as a trait that the real cluster, a dry run and the simulator implement.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::conflict::MayConflict;
use crate::snapshot::ClusterState;
use crate::{MigrationRecord, Name, Node, NodeEdit, NodeRef, Pod, PodRef, StatusUpdate};

/// Every call has a deadline, and a call that fails may still have taken effect.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The current contents of the watch cache. `None` until every kind of object has been loaded in full.
    fn view(&self) -> Option<View>;

    /// Returns when the watch cache has changed in a way that should not wait for the next interval: the cache finished
    /// loading, a pod became unschedulable, the last pod left a tainted node, or a node, a migration, a
    /// ResourceSlice or a request for capacity was added, changed or deleted.
    ///
    /// A change made since the last call returned is not missed. Supports only one caller, and is cancel-safe.
    async fn changed(&self);

    /// Reads from the API server, bypassing the watch cache.
    async fn read_node(&self, name: &Name) -> Result<Option<Node>, ClusterError>;

    /// Reads from the API server, bypassing the watch cache. Finished pods are included.
    async fn read_pods_on(&self, node: &Name) -> Result<Vec<Pod>, ClusterError>;

    /// Applies the edit without overwriting concurrent changes. Fails with `NotFound` if that Node is gone.
    async fn edit_node(&self, node: &NodeRef, edit: &NodeEdit) -> Result<(), ClusterError>;

    /// Succeeds if that Node is gone already.
    async fn delete_node(&self, node: &NodeRef) -> Result<(), ClusterError>;

    /// Evicts through the Eviction API. `grace` overrides the pod's own grace period.
    async fn evict(&self, pod: &PodRef, grace: Option<Duration>) -> Result<Evicted, ClusterError>;

    /// Bypasses PDBs. Succeeds if that pod is gone already.
    async fn delete_pod(&self, pod: &PodRef) -> Result<(), ClusterError>;

    /// Sets `status.nominatedNodeName`, marked as ours. Fails with `NotFound` if the pod is gone, and with `Conflict`
    /// if it is bound, or nominated for another node.
    async fn nominate(&self, pod: &PodRef, node: &Name) -> Result<(), ClusterError>;

    /// Sets or removes our deletion cost, and leaves a cost that someone else set. Succeeds if that pod is gone.
    async fn set_deletion_cost(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), ClusterError>;

    /// Takes one step of moving a lone replica. Each step may be repeated.
    async fn surge(&self, pod: &PodRef, step: SurgeStep) -> Result<Evicted, ClusterError>;

    /// Writes a NodeMigration's labels and progress. Fails with `Conflict` unless it still has that revision.
    async fn record_migration(
        &self,
        name: &Name,
        revision: &Name,
        record: &MigrationRecord,
    ) -> Result<(), ClusterError>;

    /// Fails with `Conflict` unless the object still has the update's revision.
    async fn update_status(&self, update: &StatusUpdate) -> Result<(), ClusterError>;

    /// The pools that have stored state, whether or not the config still names them.
    async fn stored_pools(&self) -> Result<Vec<Name>, ClusterError> {
        Ok(Vec::new())
    }

    /// The pool's stored state, if it has any. The result may lag a little behind other writers.
    async fn load_state(&self, pool: &Name) -> Result<Option<StoredState>, ClusterError>;

    /// Writes the pool's state and returns its new revision. Fails with `Conflict` unless the stored revision is
    /// `state.revision`.
    async fn store_state(&self, pool: &Name, state: &StoredState) -> Result<Name, ClusterError>;

    /// Whether `store_state` needs the document. False in a simulation with no restart and no other writer, so that the
    /// controller can skip serializing the state.
    fn keeps_state(&self) -> bool {
        true
    }

    /// The provider's ids of the groups that a running Cluster Autoscaler says it manages.
    async fn foreign_groups(&self) -> Result<Vec<Name>, ClusterError>;
}

#[derive(Clone, Debug)]
pub struct View {
    /// The pointer stays the same for as long as nothing changes.
    pub state: Arc<ClusterState>,
    /// How long some watch has been broken. Zero while all are up.
    pub stale_for: Duration,
}

/// A surge moves a Deployment's only pod with no gap, by starting the pod's successor first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeStep {
    /// Takes the pod out of its ReplicaSet, which then makes a successor. Refused if that would cut the pod out of a
    /// Service or a NetworkPolicy.
    Begin,
    /// Evicts the pod. Refused if the surge has been undone, since the ReplicaSet then deletes the successor.
    Finish,
    /// Gives the pod back to its ReplicaSet. If the ReplicaSet is gone, nothing else would ever delete the pod, so the
    /// pod is evicted.
    Undo,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evicted {
    /// The pod is terminating, or the step of its surge was taken.
    Accepted,
    /// That pod no longer exists.
    AlreadyGone,
    /// A PDB forbids the eviction for now, or the step of a surge is not safe. Says why.
    Refused(String),
}

/// One pool's ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredState {
    /// JSON, which only the controller crate parses.
    pub document: String,
    /// The `resourceVersion` that was read. `None` if there was no ConfigMap.
    pub revision: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClusterError {
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("someone else changed {0} first")]
    Conflict(String),
    /// Missing RBAC permissions, a dry run, or a Lease that we no longer hold.
    #[error("{0}")]
    Forbidden(String),
    /// A timeout, a rate limit or a server error. Worth retrying.
    #[error("{0}")]
    Unavailable(String),
}

impl MayConflict for ClusterError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict(_))
    }
}
