//! The watched objects, and since when each has been as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use serde_json::json;

use super::group::DEPLOYMENT_LABEL;
use super::server::{Kind, Object};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

impl Key {
    pub fn of(kind: Kind, object: &Object) -> Self {
        Self { kind, namespace: object.namespace(), name: object.name_any() }
    }

    pub fn node(name: &str) -> Self {
        Self { kind: Kind::Node, namespace: None, name: name.to_owned() }
    }
}

/// The API's own timestamps are in whole seconds and on another clock, so timers run from when we saw a change.
#[derive(Clone)]
pub struct Entry {
    pub object: Rc<Object>,
    pub seen: Instant,
    pub deleting_since: Option<Instant>,
}

/// What is left of a wait, if anything.
pub fn remaining(since: Instant, wait: Duration) -> Option<Duration> {
    wait.checked_sub(since.elapsed()).filter(|left| !left.is_zero())
}

#[derive(Default)]
pub struct Cache {
    entries: BTreeMap<Key, Entry>,
    pods_by_node: BTreeMap<String, BTreeSet<Key>>,
    /// When each node last renewed its Lease, and the Lease.
    pub leases: BTreeMap<String, (Instant, Object)>,
    /// The nodes whose devices are published.
    pub published: BTreeSet<String>,
    /// The last serial number given out in each group, by its MachineDeployment.
    pub serials: BTreeMap<Key, u32>,
}

impl Cache {
    pub fn get(&self, key: &Key) -> Option<Entry> {
        self.entries.get(key).cloned()
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Entry)> {
        let first = Key { kind, namespace: None, name: String::new() };
        self.entries.range(first..).take_while(move |(key, _)| key.kind == kind)
    }

    /// Returns the objects that may have a step to take.
    pub fn put(&mut self, kind: Kind, mut object: Object) -> Vec<Key> {
        let key = Key::of(kind, &object);
        shrink(kind, &mut object);
        if self.entries.get(&key).is_some_and(|known| known.object.uid() != object.uid()) {
            self.remove(&key);
        }
        if let Some(node) = node_of(&object) {
            self.pods_by_node.entry(node.to_owned()).or_default().insert(key.clone());
        }
        let affected = self.affected_by(&key, &object);
        let (known, now) = (self.entries.get(&key), Instant::now());
        let entry = Entry {
            seen: known.map_or(now, |known| known.seen),
            deleting_since: object
                .metadata
                .deletion_timestamp
                .as_ref()
                .map(|_| known.and_then(|known| known.deleting_since).unwrap_or(now)),
            object: Rc::new(object),
        };
        self.entries.insert(key, entry);
        affected
    }

    pub fn remove(&mut self, key: &Key) -> Vec<Key> {
        let Some(Entry { object, .. }) = self.entries.remove(key) else {
            return Vec::new();
        };
        if key.kind == Kind::Node {
            self.leases.remove(&key.name);
            self.published.remove(&key.name);
        }
        if let Some(node) = node_of(&object)
            && let Some(pods) = self.pods_by_node.get_mut(node)
            && pods.remove(key)
            && pods.is_empty()
        {
            self.pods_by_node.remove(node);
        }
        self.affected_by(key, &object)
    }

    fn affected_by(&self, key: &Key, object: &Object) -> Vec<Key> {
        let mut affected = vec![key.clone()];
        match (key.kind, object.labels().get(DEPLOYMENT_LABEL)) {
            (Kind::Node, _) => affected.extend(self.pods_by_node.get(&key.name).into_iter().flatten().cloned()),
            (Kind::Machine, Some(name)) => {
                affected.push(Key { kind: Kind::MachineDeployment, name: name.clone(), ..key.clone() });
            }
            _ => {}
        }
        affected
    }
}

pub fn node_of(pod: &Object) -> Option<&str> {
    pod.data["spec"]["nodeName"].as_str()
}

/// Drops what no step reads, since there may be a hundred thousand pods.
fn shrink(kind: Kind, object: &mut Object) {
    object.metadata.managed_fields = None;
    if kind == Kind::Pod {
        let status = &object.data["status"];
        let ready =
            status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == "Ready");
        let conditions = ready.map(|ready| json!([{"type": "Ready", "status": ready["status"]}]));
        object.data = json!({
            "spec": {"nodeName": node_of(object)},
            "status": {"phase": status["phase"], "conditions": conditions},
        });
        (object.metadata.labels, object.metadata.owner_references) = (None, None);
    }
}
