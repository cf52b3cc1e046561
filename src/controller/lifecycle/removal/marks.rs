//! The taint, label and annotation that a drain puts on a node, and the edit that removes them.

use ebbtide_model::{Effect, Name, Node, NodeEdit, Taint, Time, keys};
use ebbtide_planner::RemoveReason;

use crate::state::Drain;

/// Our value for the load balancer exclusion label. Kubernetes reads only the key, so the value can record that we set
/// the label and may remove it.
const SET_BY_US: &str = "ebbtide";

pub fn apply(drain: &Drain, since: Time, node: Option<&Node>) -> NodeEdit {
    let is_excluded_by_others = node.is_some_and(|node| exclusion(node).is_some_and(|value| value != SET_BY_US));
    let exclude = (keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), Some(SET_BY_US.into()));
    NodeEdit {
        add_taints: vec![Taint::new(drain.taint.clone(), since.seconds().to_string(), Effect::NoSchedule)],
        remove_taints: vec![keys::CANDIDATE.into(), keys::EMPTYING.into()],
        labels: (!is_excluded_by_others).then_some(exclude).into_iter().collect(),
        annotations: [(keys::DRAIN_REASON.into(), Some(drain.reason.to_string().into()))].into(),
        cordoned: None,
    }
}

/// The edit that undoes [`apply`]. The watch cache may not show our exclusion label yet, so the label is removed unless
/// it has someone else's value.
pub fn undo(taint: &Name, node: Option<&Node>) -> NodeEdit {
    let is_ours = node.and_then(exclusion).is_none_or(|value| value == SET_BY_US);
    NodeEdit {
        remove_taints: vec![taint.clone()],
        labels: is_ours.then(|| (keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), None)).into_iter().collect(),
        annotations: [(keys::DRAIN_REASON.into(), None)].into(),
        ..NodeEdit::default()
    }
}

/// Whether a command began the node's drain.
pub fn is_requested(node: &Node) -> bool {
    node.annotations.has(keys::DRAIN_REASON, RemoveReason::Requested.into())
}

fn exclusion(node: &Node) -> Option<&Name> {
    node.labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS)
}
