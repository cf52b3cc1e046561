//! Keeps one copy of each object, and the warnings.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;
use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_model::snapshot::{ClusterState, Object, ObjectId};

use super::partial::WHOLE_DUMP;
use super::{Dump, DumpError, Partial};
use crate::wire::{Kind, Reducer, pin_as_unreadable};

pub(super) struct Collector {
    reducer: Reducer,
    kept: BTreeMap<(Kind, Name, Name), Kept>,
    lost: Vec<Lost>,
    /// The file that is being read.
    pub origin: String,
    pub warnings: Vec<String>,
    /// Lists and objects of any kind.
    pub documents: usize,
    /// Objects of the kinds that are read, duplicates included.
    pub copies: usize,
}

/// Text that may have been a pod, a budget or a volume, and so may have kept a node.
struct Lost {
    problem: String,
    /// Known if the text is a pod's.
    node: Option<Name>,
}

struct Kept {
    version: u64,
    object: Object,
    /// Another copy of the same version says something else.
    is_disputed: bool,
}

impl Collector {
    pub fn new(reducer: Reducer) -> Self {
        Self {
            reducer,
            kept: BTreeMap::new(),
            lost: Vec::new(),
            origin: String::new(),
            warnings: Vec::new(),
            documents: 0,
            copies: 0,
        }
    }

    pub fn warn(&mut self, line: usize, problem: impl Display) {
        self.warnings.push(format!("{}:{line}: {problem}", self.origin));
    }

    /// Leaves out a `text` that cannot be parsed. A pod's node is then pinned. For any other text there is no telling
    /// which nodes it would keep, so the dump is refused.
    pub fn lose(&mut self, line: usize, text: &str, what: impl Display) {
        let is_pod = values(text, "kind").any(|kind| kind == "Pod");
        let node = values(text, "nodeName").last().filter(|_| is_pod).map(Name::from);
        let is_waiting = is_pod && node.is_none() && values(text, "phase").all(|phase| phase == "Pending");
        self.warn(line, format_args!("left out {what}"));
        if !is_waiting {
            self.lost.push(Lost { problem: format!("{}:{line}: found {what}", self.origin), node });
        }
    }

    pub fn object(&mut self, api_version: &str, kind: &str, json: &str, line: usize) {
        if kind == "Status" {
            return self.warn(line, "this is an error from the API server, not a list; save it again");
        }
        self.documents += 1;
        let Some(kind) = Kind::of(api_version, kind) else {
            return;
        };
        self.copies += 1;
        let reduced = match self.reducer.reduce_json(kind, api_version, json) {
            Ok(reduced) => reduced,
            Err(error) => return self.lose(line, json, format_args!("a {kind} that cannot be read: {error}")),
        };
        let (namespace, name) = names(&reduced.object);
        let key = (kind, namespace, name);
        if key.2.is_empty() {
            return self.lose(line, json, format_args!("a {kind} that has no name"));
        }
        if let Some(parse_warning) = reduced.parse_warning {
            self.warn(line, format_args!("{} was read only in part: {parse_warning}", describe(&key)));
        }
        let version = reduced.resource_version.parse().unwrap_or(0);
        let copy = Kept { version, object: reduced.object, is_disputed: false };
        match self.kept.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(copy)),
            Entry::Occupied(entry) => entry.into_mut().weigh(copy),
        }
    }

    pub fn finish(mut self) -> Result<Dump, DumpError> {
        if self.documents == 0 {
            let causes: String = self.warnings.iter().take(3).map(|warning| format!(" ({warning})")).collect();
            return Err(DumpError(format!("found no Kubernetes objects{causes}; save a cluster with `{WHOLE_DUMP}`")));
        }
        let mut state = ClusterState::default();
        for (key, kept) in self.kept {
            if kept.is_disputed {
                self.warnings.push(format!("copies of {} differ, and none is newer; one was taken", describe(&key)));
            }
            state.upsert(kept.object);
        }
        for Lost { problem, node } in self.lost {
            let Some(mut node) = node.and_then(|name| state.nodes.get(&name)).map(|node| (**node).clone()) else {
                return Err(DumpError(format!("{problem}; it may keep a node, so mend it or remove it")));
            };
            pin_as_unreadable(&mut node, "one of its pods cannot be parsed");
            self.warnings
                .push(format!("node {} is taken as pinned, since one of its pods cannot be parsed", node.name));
            state.upsert(Object::Node(Arc::new(node)));
        }
        Ok(Dump { partial: Partial::of(&state), state, warnings: self.warnings })
    }
}

impl Kept {
    /// The newer copy wins. A tie goes by content, so that the order of the files does not matter.
    fn weigh(&mut self, other: Self) {
        if other.version > self.version {
            *self = other;
        } else if other.version == self.version && other.object != self.object {
            self.is_disputed = true;
            if format!("{:?}", other.object) > format!("{:?}", self.object) {
                self.object = other.object;
            }
        }
    }
}

/// The names that stand after this key, in JSON or YAML that cannot be parsed.
fn values<'t>(text: &'t str, key: &'t str) -> impl Iterator<Item = &'t str> {
    let values = text.split(key).skip(1).filter_map(|rest| rest.trim_start_matches(['"', '\'']).strip_prefix(':'));
    let is_end = |c: char| !c.is_alphanumeric() && !"-.".contains(c);
    let names = values.filter_map(move |value| value.trim_start_matches([' ', '"', '\'']).split(is_end).next());
    names.filter(|name| !name.is_empty())
}

/// Its namespace, which may be empty, and its name.
fn names(object: &Object) -> (Name, Name) {
    match object.id() {
        ObjectId::Pod { key, .. }
        | ObjectId::DaemonSet(key)
        | ObjectId::Deployment(key)
        | ObjectId::Budget(key)
        | ObjectId::StorageCapacity(key)
        | ObjectId::DeviceClaim(key)
        | ObjectId::DeviceClaimTemplate(key)
        | ObjectId::PodTemplate(key)
        | ObjectId::ProvisioningRequest(key)
        | ObjectId::CapacityBuffer(key)
        | ObjectId::PodGroup((_, key))
        | ObjectId::Claim(key) => (key.namespace, key.name),
        ObjectId::Node(name)
        | ObjectId::Namespace(name)
        | ObjectId::Volume(name)
        | ObjectId::StorageClass(name)
        | ObjectId::Migration(name)
        | ObjectId::PriorityClass(name)
        | ObjectId::StorageDriver(name)
        | ObjectId::DeviceSlice(name)
        | ObjectId::DeviceClass(name)
        | ObjectId::VolumeLimits(name) => (Name::default(), name),
    }
}

fn describe((kind, namespace, name): &(Kind, Name, Name)) -> String {
    format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })
}
