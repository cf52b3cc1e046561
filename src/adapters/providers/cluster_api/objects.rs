//! What is kept of Cluster API's objects. One lenient shape reads all three kinds in both versions.

use std::collections::BTreeMap;

use ebbtide_model::{FailureClass, Labels, Machine, MachineState, Name, Taint};
use serde::Deserialize;

use crate::providers::shared::failure_class;

pub const GROUP: &str = "cluster.x-k8s.io";
pub const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";
/// Starts the value of a mark that we set.
pub const OWN_MARK: &str = "ebbtide/";
/// On a scalable: the UIDs of the Machines for which its replicas have been lowered.
pub const LOWERED_FOR: &str = "ebbtide.dev/lowered-for";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const SET_LABEL: &str = "cluster.x-k8s.io/set-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Kind {
    MachineDeployment,
    MachineSet,
    Machine,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::MachineDeployment, Self::MachineSet, Self::Machine];

    pub fn plural(self) -> &'static str {
        match self {
            Self::MachineDeployment => "machinedeployments",
            Self::MachineSet => "machinesets",
            Self::Machine => "machines",
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct List {
    pub items: Vec<Object>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Name,
    pub resource_version: String,
    uid: Name,
    generation: i64,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    labels: BTreeMap<Name, Name>,
    annotations: BTreeMap<Name, Name>,
    owner_references: Vec<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// In v1beta1.
    pub api_version: Name,
    /// In v1beta2.
    pub api_group: Name,
    pub kind: Name,
    pub name: Name,
    controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: u32,
    paused: bool,
    selector: LabelSelector,
    template: Template,
    /// In v1beta1.
    strategy: Strategy,
    /// In v1beta2.
    rollout: Rollout,
    #[serde(rename = "providerID")]
    provider_id: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Labels,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Metadata,
    spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    #[serde(flatten)]
    machine: MachineSpec,
    /// A change of these reaches the Machines in place.
    taints: Vec<MachineTaint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct MachineTaint {
    key: Name,
    value: Name,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Rollout {
    strategy: Strategy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
}

/// The parts of a machine template whose change starts a rollout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub infrastructure_ref: Reference,
    bootstrap: Bootstrap,
    version: Name,
    failure_domain: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Bootstrap {
    config_ref: Reference,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: u32,
    observed_generation: i64,
    phase: String,
    node_ref: Option<Reference>,
    failure_reason: Option<String>,
    failure_message: Option<String>,
    conditions: Vec<Condition>,
    deprecated: Deprecated,
    /// Where v1beta1 keeps the conditions of v1beta2.
    v1beta2: Option<Box<Status>>,
}

/// Where v1beta2 keeps the failure that an infrastructure provider on the older contract reports.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: Option<Box<Status>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl Status {
    /// The condition also follows `spec.paused` of the Cluster, which we have no right to read.
    fn is_paused(&self) -> bool {
        self.conditions.iter().any(|it| it.r#type == "Paused" && it.status == "True")
            || self.v1beta2.as_ref().is_some_and(|status| status.is_paused())
    }

    /// Why a MachineSet creates no Machine, as when a preflight check fails.
    fn blocked(&self) -> Option<String> {
        let is_it =
            |it: &&Condition| it.r#type == "ScalingUp" && it.status == "True" && it.message.contains("is blocked");
        let own = self.conditions.iter().find(is_it).map(|it| Vec::from_iter(it.message.split_whitespace()).join(" "));
        own.or_else(|| self.v1beta2.as_ref()?.blocked())
    }

    fn failure(&self) -> Option<(FailureClass, String)> {
        let parts: Vec<&str> =
            [&self.failure_reason, &self.failure_message].into_iter().flatten().map(|s| &**s).collect();
        if !parts.is_empty() || self.phase == "Failed" {
            let message = if parts.is_empty() { "its phase is Failed".to_owned() } else { parts.join(": ") };
            return Some((failure_class(&message), message));
        }
        // A condition may pass, so only one that tells of no capacity ends the wait before the startup timeout.
        let sold_out = (self.conditions.iter())
            .filter(|it| self.node_ref.is_none() && it.r#type == "InfrastructureReady" && it.status == "False")
            .map(|it| format!("{}: {}", it.reason, it.message))
            .find(|message| failure_class(message) == FailureClass::SoldOut);
        sold_out.map(|message| (FailureClass::SoldOut, message)).or_else(|| self.deprecated.v1beta1.as_ref()?.failure())
    }
}

/// A MachineDeployment or a MachineSet.
#[derive(Clone, Debug, PartialEq)]
pub struct Scalable {
    pub kind: Kind,
    pub name: Name,
    pub replicas: u32,
    pub has_replicas: bool,
    pub is_paused: bool,
    /// Its controller has seen its latest spec.
    pub is_observed: bool,
    /// The MachineDeployment that a MachineSet belongs to.
    pub deployment: Option<Name>,
    pub labels: Labels,
    pub annotations: Labels,
    pub selector: Labels,
    pub machine_labels: Labels,
    pub machine_spec: MachineSpec,
    pub machine_taints: Vec<Taint>,
    /// Its strategy is `OnDelete`, so a rollout lasts until someone has deleted the old Machines.
    pub rolls_on_delete: bool,
    /// Why its controller cannot create Machines.
    pub blocked: Option<String>,
}

impl Scalable {
    pub fn new(kind: Kind, Object { mut metadata, spec, status }: Object) -> Self {
        metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let owner = metadata.owner_references.iter().find(|owner| owner.kind == "MachineDeployment");
        Self {
            kind,
            replicas: spec.replicas,
            has_replicas: spec.replicas > 0 || status.replicas > 0,
            is_paused: spec.paused
                || metadata.annotations.contains_key("cluster.x-k8s.io/paused")
                || status.is_paused(),
            is_observed: status.observed_generation >= metadata.generation,
            deployment: owner.map(|owner| &owner.name).or(metadata.labels.get(DEPLOYMENT_LABEL)).cloned(),
            name: metadata.name,
            labels: metadata.labels.into(),
            annotations: metadata.annotations.into(),
            selector: spec.selector.match_labels,
            machine_labels: spec.template.metadata.labels.into(),
            machine_spec: spec.template.spec.machine,
            machine_taints: (spec.template.spec.taints.into_iter())
                .filter_map(|it| Some(Taint::new(it.key, it.value, it.effect.parse().ok()?)))
                .collect(),
            rolls_on_delete: [spec.strategy, spec.rollout.strategy].iter().any(|it| it.r#type == "OnDelete"),
            blocked: status.blocked(),
        }
    }

    pub fn lowered_for(&self, member: &MachineObject) -> bool {
        self.annotations.get(LOWERED_FOR).is_some_and(|uids| uids.split(',').any(|uid| member.uid == uid))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Ours,
    Foreign,
}

/// A Machine, with what ties it to a group.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineObject {
    pub machine: Machine,
    pub uid: Name,
    /// Both are `None` if something other than a MachineSet controls it.
    pub set: Option<Name>,
    pub deployment: Option<Name>,
    pub mark: Option<Mark>,
}

impl MachineObject {
    pub fn new(Object { metadata, spec, status }: Object) -> Self {
        let state = match status.failure() {
            _ if metadata.deletion_timestamp.is_some() => MachineState::Deleting,
            Some((class, message)) => MachineState::Failed { class, message },
            None if status.node_ref.is_some() => MachineState::Running,
            None => MachineState::Starting,
        };
        let owners = || metadata.owner_references.iter();
        let is_foreign = owners().any(|owner| owner.controller && owner.kind != "MachineSet");
        let label = |key: &str| metadata.labels.get(key).filter(|_| !is_foreign).cloned();
        let mark = |value: &Name| if value.starts_with(OWN_MARK) { Mark::Ours } else { Mark::Foreign };
        Self {
            set: owners().find(|it| it.kind == "MachineSet").map(|it| it.name.clone()).or_else(|| label(SET_LABEL)),
            deployment: label(DEPLOYMENT_LABEL),
            mark: metadata.annotations.get(DELETE_MARK).map(mark),
            uid: metadata.uid,
            machine: Machine {
                id: metadata.name,
                state,
                created: metadata.creation_timestamp.and_then(|text| text.parse().ok()),
                provider_id: spec.provider_id.filter(|id| !id.is_empty()),
                node_ref: status.node_ref.map(|node| node.name).filter(|name| !name.is_empty()),
                ..Machine::default()
            },
        }
    }

    pub fn is_live(&self) -> bool {
        self.machine.state != MachineState::Deleting
    }
}
