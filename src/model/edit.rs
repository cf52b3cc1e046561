//! Edits of a node's taints, labels, annotations and cordon.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, Node, Taint};

/// An idempotent change to a node. Anything that the edit does not name is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeEdit {
    /// A taint is skipped if the node already has one with the same key.
    pub add_taints: Vec<Taint>,
    /// The keys of the taints to remove.
    pub remove_taints: Vec<Name>,
    /// `None` removes the key.
    pub labels: BTreeMap<Name, Option<Name>>,
    /// `None` removes the key.
    pub annotations: BTreeMap<Name, Option<Name>>,
    pub cordoned: Option<bool>,
}

impl NodeEdit {
    pub fn is_empty(&self) -> bool {
        let Self { add_taints, remove_taints, labels, annotations, cordoned } = self;
        add_taints.is_empty()
            && remove_taints.is_empty()
            && labels.is_empty()
            && annotations.is_empty()
            && cordoned.is_none()
    }

    pub fn apply(&self, node: &mut Node) {
        node.taints.retain(|taint| !self.remove_taints.contains(&taint.key));
        for taint in &self.add_taints {
            if node.taint(&taint.key).is_none() {
                node.taints.push(taint.clone());
            }
        }
        patch(&mut node.labels, &self.labels);
        patch(&mut node.annotations, &self.annotations);
        node.cordoned = self.cordoned.unwrap_or(node.cordoned);
    }
}

fn patch(map: &mut Labels, changes: &BTreeMap<Name, Option<Name>>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        }
    }
}
