//! Takes our marks off pods and nodes when no loop is left to do so.

use ebbtide_model::cluster::{Cluster, ClusterError};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, Node, NodeEdit, Pod, keys};
use futures::{StreamExt, stream};

use crate::leftovers::unmarking;
use crate::pod_adjustments::send;

const AT_ONCE: usize = 8;

/// Undoes the surges among these pods, and removes our deletion cost from the others. Returns a result for each write.
pub async fn unmark_pods(cluster: &dyn Cluster, pods: impl Iterator<Item = &Pod>) -> Vec<Result<(), ClusterError>> {
    let writes = pods.filter_map(unmarking).map(|write| async move { send(cluster, &write).await });
    stream::iter(writes).buffer_unordered(AT_ONCE).collect().await
}

/// Lifts the steering taints. A drain's taint stays, since the node's machine may be on its way out.
pub async fn unmark_nodes(cluster: &dyn Cluster, state: &ClusterState) -> Vec<Result<(), ClusterError>> {
    let edit = &NodeEdit { remove_taints: keys::STEERING_TAINTS.map(Name::from).into(), ..NodeEdit::default() };
    let is_marked = |node: &&Node| keys::STEERING_TAINTS.iter().any(|key| node.taint(key).is_some());
    let nodes = state.nodes.values().map(|node| &**node).filter(is_marked);
    let writes = nodes.map(|node| async move { cluster.edit_node(&node.reference(), edit).await });
    stream::iter(writes).buffer_unordered(AT_ONCE).collect().await
}
