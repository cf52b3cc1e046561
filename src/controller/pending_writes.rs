//! Our own writes that the watch cache does not show yet, like the scheduler's assume cache. They are applied on top of
//! the cache before planning, so that no plan repeats or overlooks them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::View;
use ebbtide_model::snapshot::{ClusterState, Object, ObjectId};
use ebbtide_model::{Name, Node, NodeEdit, NodeRef, Nomination, Pod, PodRef};
use tokio::time::Instant;

use crate::timing::MAX_LAG;

/// Shorter than [`MAX_LAG`], because the scheduler may clear a nomination before the watch cache ever shows it.
const NOMINATION_LAG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct PendingWrites {
    /// Oldest first.
    edits: BTreeMap<NodeRef, VecDeque<(NodeEdit, Instant)>>,
    deleted: BTreeMap<NodeRef, Instant>,
    /// Each value holds the name of the pod's node.
    evicted: BTreeMap<PodRef, (Name, Instant)>,
    nominated: BTreeMap<PodRef, (Name, Instant)>,
    costs: BTreeMap<PodRef, (Name, Option<i32>, Instant)>,
    surging: BTreeMap<PodRef, (Name, bool, Instant)>,
}

impl PendingWrites {
    pub fn edit(&mut self, node: &NodeRef, edit: &NodeEdit, at: Instant) {
        let edits = self.edits.entry(node.clone()).or_default();
        edits.pop_back_if(|(last, _)| last == edit);
        edits.push_back((edit.clone(), at));
    }

    pub fn withdraw(&mut self, node: &NodeRef, edit: &NodeEdit) {
        if let Some(edits) = self.edits.get_mut(node) {
            edits.pop_back_if(|(last, _)| last == edit);
        }
    }

    pub fn delete(&mut self, node: &NodeRef, at: Instant) {
        self.deleted.insert(node.clone(), at);
    }

    pub fn evict(&mut self, pod: &PodRef, node: &Name, at: Instant) {
        self.evicted.insert(pod.clone(), (node.clone(), at));
    }

    pub fn nominate(&mut self, pod: &PodRef, node: &Name, at: Instant) {
        self.nominated.insert(pod.clone(), (node.clone(), at));
    }

    pub fn set_cost(&mut self, pod: &PodRef, node: &Name, cost: Option<i32>, at: Instant) {
        self.costs.insert(pod.clone(), (node.clone(), cost, at));
    }

    pub fn set_surging(&mut self, pod: &PodRef, node: &Name, is_surging: bool, at: Instant) {
        self.surging.insert(pod.clone(), (node.clone(), is_surging, at));
    }

    pub fn is_editing(&self, node: &NodeRef) -> bool {
        self.edits.get(node).is_some_and(|edits| !edits.is_empty())
    }

    pub fn is_marking(&self, pod: &PodRef) -> bool {
        self.costs.contains_key(pod) || self.surging.contains_key(pod)
    }

    pub fn is_evicted(&self, pod: &Pod) -> bool {
        pod.terminating || self.evicted.contains_key(&pod.reference())
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
            && self.deleted.is_empty()
            && self.evicted.is_empty()
            && self.nominated.is_empty()
            && self.costs.is_empty()
            && self.surging.is_empty()
    }

    /// Drops the writes that the watch cache now shows, and those that a healthy watch should have shown long ago.
    pub fn prune(&mut self, view: &View, now: Instant) {
        let state = &*view.state;
        let expired = |at: Instant, lag: Duration| view.stale_for.is_zero() && now - at > lag;
        self.edits.retain(|node, edits| {
            let Some(node) = find_node(state, node) else { return false };
            // Drop edits strictly in order. Otherwise, after an edit and its undo, a cache that has seen neither would
            // appear to show the undo, and only the first edit would stay pending.
            while edits.pop_front_if(|(edit, at)| shows(node, edit) || expired(*at, MAX_LAG)).is_some() {}
            !edits.is_empty()
        });
        self.deleted.retain(|node, at| find_node(state, node).is_some() && !expired(*at, MAX_LAG));
        self.evicted.retain(|pod, (node, at)| {
            bound_pod(state, node, pod).is_some_and(|pod| !pod.terminating) && !expired(*at, MAX_LAG)
        });
        self.costs.retain(|pod, (node, cost, at)| {
            let seen = bound_pod(state, node, pod).map(|pod| pod.deletion_cost);
            seen.is_some_and(|seen| seen != seen.with_ours(*cost)) && !expired(*at, MAX_LAG)
        });
        self.surging.retain(|pod, (node, is_surging, at)| {
            bound_pod(state, node, pod).is_some_and(|pod| pod.surging != *is_surging) && !expired(*at, MAX_LAG)
        });
        self.nominated.retain(|pod, (_, at)| {
            unbound_pod(state, pod).is_some_and(|pod| pod.nomination().is_none()) && !expired(*at, NOMINATION_LAG)
        });
    }

    pub fn apply(&self, view: &Arc<ClusterState>) -> Arc<ClusterState> {
        if self.is_empty() {
            return view.clone();
        }
        let mut state = ClusterState::clone(view);
        for (node, edits) in &self.edits {
            if let Some(node) = find_node(view, node) {
                state.upsert(edited(node, edits.iter().map(|(edit, _)| edit)));
            }
        }
        for node in self.deleted.keys().filter_map(|node| find_node(view, node)) {
            state.remove(&ObjectId::Node(node.name.clone()));
        }
        for (pod, (node, _)) in &self.evicted {
            edit_pod(&mut state, node, pod, |pod| pod.terminating = true);
        }
        for (pod, (node, cost, _)) in &self.costs {
            edit_pod(&mut state, node, pod, |pod| pod.deletion_cost = pod.deletion_cost.with_ours(*cost));
        }
        for (pod, (node, is_surging, _)) in &self.surging {
            edit_pod(&mut state, node, pod, |pod| pod.surging = *is_surging);
        }
        for (pod, (node, _)) in &self.nominated {
            if let Some(mut pod) = unbound_pod(view, pod).cloned() {
                pod.waiting.get_or_insert_default().nomination = Some(Nomination { node: node.clone(), ours: true });
                state.upsert(Object::Pod(pod));
            }
        }
        Arc::new(state)
    }
}

pub(super) fn find_node<'a>(state: &'a ClusterState, node: &NodeRef) -> Option<&'a Node> {
    state.nodes.get(&node.name).map(|found| &**found).filter(|found| found.uid == node.uid)
}

pub(super) fn edited<'e>(node: &Node, edits: impl IntoIterator<Item = &'e NodeEdit>) -> Object {
    let mut node = node.clone();
    edits.into_iter().for_each(|edit| edit.apply(&mut node));
    Object::Node(Arc::new(node))
}

fn edit_pod(state: &mut ClusterState, node: &Name, pod: &PodRef, edit: impl FnOnce(&mut Pod)) {
    if let Some(mut pod) = bound_pod(state, node, pod).cloned() {
        edit(&mut pod);
        state.upsert(Object::Pod(pod));
    }
}

fn bound_pod<'a>(state: &'a ClusterState, node: &Name, pod: &PodRef) -> Option<&'a Pod> {
    state.pod_on(node, &pod.key).filter(|found| found.uid == pod.uid)
}

fn unbound_pod<'a>(state: &'a ClusterState, pod: &PodRef) -> Option<&'a Pod> {
    state.unbound_pods.get(&pod.key).filter(|found| found.uid == pod.uid)
}

fn shows(node: &Node, edit: &NodeEdit) -> bool {
    let mut edited = node.clone();
    edit.apply(&mut edited);
    edited == *node
}
