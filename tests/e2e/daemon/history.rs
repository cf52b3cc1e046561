//! What happened between two looks at the cluster, from watches that miss nothing.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;

use super::fixture::TERMINATING;
use crate::harness::*;

pub struct History {
    seen: Arc<Mutex<Seen>>,
    _watches: JoinSet<()>,
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// `tainted NODE` and `removed NODE`, in order.
    pub nodes: Vec<String>,
    /// Of the pods that match the selector.
    pub fewest_ready: usize,
    /// Those of them that the scheduler ever found no room for.
    pub refused: BTreeSet<String>,
    /// Nodes that were Ready and not draining.
    pub fewest_usable: usize,
}

impl History {
    /// Those pods must all be running now.
    pub async fn begin(plane: &ControlPlane, pod_selector: &str) -> Self {
        let (nodes, pods) = (Api::<Node>::all(plane.client.clone()), Api::<Pod>::all(plane.client.clone()));
        let listed = pods.list(&ListParams::default().labels(pod_selector)).await.unwrap();
        let (params, version) = (WatchParams::default().labels(pod_selector), listed.metadata.resource_version.clone());
        let mut pod_changes = pods.watch(&params, &version.unwrap()).await.unwrap().boxed();
        let present = nodes.list(&ListParams::default()).await.unwrap();
        let version = present.metadata.resource_version.clone().unwrap();
        let mut usable: BTreeSet<_> =
            present.iter().filter(|node| is_usable(node)).map(ResourceExt::name_any).collect();
        let mut node_changes = nodes.watch(&WatchParams::default(), &version).await.unwrap().boxed();
        let mut ready: BTreeSet<_> = listed.iter().map(ResourceExt::name_any).collect();
        let seen =
            Arc::new(Mutex::new(Seen { fewest_ready: ready.len(), fewest_usable: usable.len(), ..Seen::default() }));

        let mut watches = JoinSet::new();
        let shared = seen.clone();
        watches.spawn(async move {
            while let Some(Ok(change)) = pod_changes.next().await {
                if let WatchEvent::Added(pod) | WatchEvent::Modified(pod) = &change {
                    shared.lock().unwrap().refused.extend(is_refused(pod).then(|| pod.name_any()));
                }
                match change {
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) if is_serving(&pod) => {
                        ready.insert(pod.name_any())
                    }
                    WatchEvent::Modified(pod) | WatchEvent::Deleted(pod) => ready.remove(&pod.name_any()),
                    _ => continue,
                };
                let mut seen = shared.lock().unwrap();
                seen.fewest_ready = seen.fewest_ready.min(ready.len());
            }
        });
        let shared = seen.clone();
        watches.spawn(async move {
            while let Some(Ok(change)) = node_changes.next().await {
                match &change {
                    WatchEvent::Added(node) | WatchEvent::Modified(node) if is_usable(node) => {
                        usable.insert(node.name_any())
                    }
                    WatchEvent::Modified(node) | WatchEvent::Deleted(node) => usable.remove(&node.name_any()),
                    _ => continue,
                };
                let mut seen = shared.lock().unwrap();
                seen.fewest_usable = seen.fewest_usable.min(usable.len());
                let entry = match change {
                    WatchEvent::Modified(node) if is_draining(&node) => format!("tainted {}", node.name_any()),
                    WatchEvent::Deleted(node) => format!("removed {}", node.name_any()),
                    _ => continue,
                };
                if !seen.nodes.contains(&entry) {
                    seen.nodes.push(entry);
                }
            }
        });
        Self { seen, _watches: watches }
    }

    pub async fn up_to(&self, entry: &str) -> Seen {
        let so_far =
            async || Some(self.seen.lock().unwrap().clone()).filter(|seen| seen.nodes.iter().any(|e| e == entry));
        wait_for(entry, so_far).await
    }
}

fn is_serving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && is_ready(&serde_json::to_value(pod).unwrap())
}

fn is_draining(node: &Node) -> bool {
    has_taint(&serde_json::to_value(node).unwrap(), TERMINATING)
}

fn is_usable(node: &Node) -> bool {
    is_ready(&serde_json::to_value(node).unwrap()) && !is_draining(node)
}

fn is_refused(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}
