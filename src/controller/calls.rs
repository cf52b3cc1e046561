//! The replies to the loop's calls, as typed events, and the calls that a removal asks for.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_model::cluster::{Cluster, ClusterError, Evicted, StoredState};
use ebbtide_model::provider::{GroupSpec, Provider, ProviderError};
use ebbtide_model::snapshot::{ClusterState, NodeIndex, Object};
use ebbtide_model::{GroupKey, Listing, Machine, Migration, MigrationRecord, Name, StatusUpdate};
use ebbtide_planner::{Adjustment, Eviction, PodAdjustment};
use tokio::time::Instant;

use crate::lifecycle::removal::{Inspection, RemovalCall, RemovalReply};
use crate::state::{OrderId, StoredOrder};

pub(crate) enum Reply {
    Pool(Name, PoolReply),
    /// The groups that Cluster Autoscaler manages and, if they were asked for, the pools that have stored state.
    SlowPoll {
        foreign_groups: Result<Vec<Name>, ClusterError>,
        stored_pools: Option<Vec<Name>>,
    },
    MigrationRecorded {
        migration: Box<Migration>,
        record: Box<MigrationRecord>,
        result: Result<(), ClusterError>,
    },
    StatusUpdated {
        pool: Name,
        update: Box<StatusUpdate>,
        result: Result<(), ClusterError>,
    },
}

pub(crate) enum PoolReply {
    /// `known` is the revision that we had when the read began.
    StateLoaded {
        known: Option<Name>,
        result: Result<Option<StoredState>, ClusterError>,
    },
    StateStored(Result<Name, ClusterError>),
    Group(Arc<GroupSpec>, GroupReply),
    Ordered {
        id: OrderId,
        order: StoredOrder,
        result: Result<(), ProviderError>,
    },
    Removal {
        key: Name,
        reply: RemovalReply,
    },
    Evicted {
        eviction: Eviction,
        group: GroupKey,
        result: Result<Evicted, ClusterError>,
    },
    PodAdjusted {
        adjustment: PodAdjustment,
        result: Result<(), ClusterError>,
    },
    Adjusted {
        adjustment: Adjustment,
        nominated: Vec<Result<(), ClusterError>>,
        edited: Result<(), ClusterError>,
    },
}

pub(crate) enum GroupReply {
    Listed { asked: Instant, result: Result<Arc<Listing>, ProviderError> },
    Joined { machine: Name, result: Result<(), ProviderError> },
    Unmarked { machine: Name, result: Result<(), ProviderError> },
    TargetLowered { from: u32, to: u32, result: Result<(), ProviderError> },
}

/// Makes one call of a removal. `group` is `None` if the group has left the config.
pub(crate) async fn make_removal_call(
    call: RemovalCall,
    cluster: &dyn Cluster,
    group: Option<(&dyn Provider, &GroupSpec)>,
) -> RemovalReply {
    match call {
        RemovalCall::Inspect { node, taint, asked } => {
            let result = async {
                if let Some(edit) = &taint {
                    cluster.edit_node(&node, edit).await.map_err(|error| ("taint", error))?;
                }
                inspect(cluster, &node.name).await.map_err(|error| ("inspect", error))
            };
            RemovalReply::Inspected { asked, result: result.await }
        }
        RemovalCall::Taint(node, edit) => RemovalReply::Tainted(cluster.edit_node(&node, &edit).await),
        RemovalCall::Untaint(node, edit) => RemovalReply::Untainted(cluster.edit_node(&node, &edit).await),
        RemovalCall::CheckNode(node) => RemovalReply::NodeChecked(inspect(cluster, &node).await),
        RemovalCall::CheckJoined(machine) => RemovalReply::JoinChecked(has_joined(cluster, &machine).await),
        RemovalCall::Remove { machine, was_running } => {
            let result = match group {
                Some((provider, spec)) => provider.remove(spec, &machine).await,
                None => Err(ProviderError::Refused("its group is no longer in the config".into())),
            };
            RemovalReply::Removed { was_running, result }
        }
        RemovalCall::DeleteNode(node) => RemovalReply::NodeDeleted { result: cluster.delete_node(&node).await, node },
    }
}

async fn inspect(cluster: &dyn Cluster, node: &Name) -> Result<Box<Inspection>, ClusterError> {
    let (node, pods) = futures::join!(cluster.read_node(node), cluster.read_pods_on(node));
    Ok(Box::new(Inspection { node: node?, pods: pods? }))
}

/// Whether a machine with no Node in the watch cache has joined after all. Only its node reference and its hostname are
/// looked up.
async fn has_joined(cluster: &dyn Cluster, machine: &Machine) -> Result<bool, ClusterError> {
    let names: BTreeSet<&Name> = machine.node_ref.iter().chain(&machine.hostname).collect();
    let mut found = ClusterState::default();
    for name in names {
        if let Some(node) = cluster.read_node(name).await? {
            found.upsert(Object::Node(Arc::new(node)));
        }
    }
    Ok(NodeIndex::new(&found).node_of(machine).is_some())
}
