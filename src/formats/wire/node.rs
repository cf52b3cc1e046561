//! Nodes and namespaces.

use std::sync::Arc;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{ConditionStatus, Effect, Labels, Name, NodeCondition, keys};
use serde::Deserialize;

use super::metadata::{Condition, Metadata, TextMap, non_empty};
use super::requests::Amounts;
use super::{Fields, Reducer};

/// The node controller sets the Ready condition with this reason when a kubelet has never posted a status. That is
/// no change from Ready.
const NEVER_POSTED: &str = "NodeStatusNeverUpdated";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocatable: Option<TextMap>,
    capacity: TextMap,
    conditions: Vec<Condition>,
    volumes_attached: Vec<AttachedVolume>,
    node_info: Info,
    declared_features: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AttachedVolume {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    kernel_version: String,
    os_image: String,
    kubelet_version: String,
}

impl Fields for Node {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec, status } = self;
        let ready = Condition::find(&status.conditions, "Ready");
        let allocatable = status.allocatable.as_ref().unwrap_or(&status.capacity);
        let mut node = ebbtide_model::Node {
            name: reducer.name(&metadata.name),
            uid: metadata.uid.as_str().into(),
            created: reducer.time(&metadata.creation_timestamp),
            deleting: metadata.is_deleting(),
            labels: reducer.labels(&metadata.labels),
            annotations: known_annotations(&metadata.annotations),
            taints: spec.taints.iter().map(|taint| taint.reduce(reducer)).collect(),
            cordoned: spec.unschedulable,
            provider_id: non_empty(&spec.provider_id).map(Name::from),
            allocatable: Amounts::parse(allocatable, reducer).rounded(),
            capacity: Amounts::parse(&status.capacity, reducer).rounded(),
            ready: ready.is_some_and(Condition::holds),
            ready_changed: ready
                .filter(|ready| ready.reason != NEVER_POSTED)
                .and_then(|ready| reducer.time(&ready.last_transition_time)),
            never_ready: None,
            attached_volumes: status.volumes_attached.iter().map(|volume| volume.name.as_str().into()).collect(),
            conditions: status.conditions.iter().filter_map(|it| notable(it, reducer)).collect(),
            features: reducer.names(&status.declared_features),
            info: ebbtide_model::SystemInfo {
                system_uuid: status.node_info.system_uuid.as_str().into(),
                kernel_version: reducer.name(&status.node_info.kernel_version),
                os_image: reducer.name(&status.node_info.os_image),
                kubelet_version: reducer.name(&status.node_info.kubelet_version),
            },
        };
        // What was misread may have been a pin, a role or the Ready condition. Only a pin keeps even a dead node.
        if let Some(parse_warning) = reducer.parse_warning() {
            pin_as_unreadable(&mut node, parse_warning);
        }
        Object::Node(Arc::new(node))
    }
}

pub(crate) fn pin_as_unreadable(node: &mut ebbtide_model::Node, why: &str) {
    node.annotations.insert(keys::SCALE_DOWN_DISABLED, "true");
    node.annotations.insert(keys::UNREADABLE, why);
}

fn notable(condition: &Condition, reducer: &mut Reducer) -> Option<NodeCondition> {
    const KUBELETS: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
    let (kind, status) = (condition.r#type.as_str(), condition.status.parse().ok()?);
    let is_notable = kind != "Ready" && (status == ConditionStatus::True || !KUBELETS.contains(&kind));
    is_notable.then(|| NodeCondition {
        kind: reducer.name(kind),
        status,
        since: condition.last_transition_time.parse().ok(),
    })
}

fn known_annotations(all: &TextMap) -> Labels {
    let is_known = |key: &str| {
        [keys::WORKER_TTL, keys::SCALE_DOWN_DISABLED, keys::DO_NOT_DISRUPT].contains(&key)
            || key.starts_with(keys::OWN_PREFIX)
            || key.starts_with(keys::DELAY_DELETION_PREFIX)
    };
    all.iter().filter(|(key, _)| is_known(key)).collect()
}

impl Taint {
    fn reduce(&self, reducer: &mut Reducer) -> ebbtide_model::Taint {
        let effect = self.effect.parse().unwrap_or_else(|_| {
            reducer.note(format_args!("the taint {:?} has the unknown effect {:?}", self.key, self.effect));
            Effect::NoSchedule
        });
        ebbtide_model::Taint::new(reducer.name(&self.key), reducer.name(&self.value), effect)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Namespace {
    metadata: Metadata,
}

impl Fields for Namespace {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let name = reducer.name(&self.metadata.name);
        let mut labels = reducer.labels(&self.metadata.labels);
        // The API server sets this label, and a file may lack it.
        labels.insert(reducer.name("kubernetes.io/metadata.name"), name.clone());
        Object::Namespace(ebbtide_model::Namespace { name, labels })
    }
}
