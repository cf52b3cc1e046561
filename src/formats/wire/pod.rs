//! Pods.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{
    DeviceClaimRef, HostPort, Labels, Name, NodeSelector, Nomination, Owner, Phase, PodSpec, Protocol, Role, Selector,
    SharedSpec, Unmodelled, Waiting, keys,
};
use serde::Deserialize;

use super::gang::{GroupLink, gang_of};
use super::marks::{deletion_cost, surged_from};
use super::metadata::{Condition, Metadata, TextMap, non_empty};
use super::placement::{Affinity, SpreadConstraint, Toleration};
use super::requests::{self, ContainerStatus, Requirements};
use super::storage::VolumeSource;
use super::{Fields, Reducer};

pub(super) const DAEMON_SET: &str = "DaemonSet";
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    pub(super) spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub overhead: TextMap,
    pub resources: Requirements,
    pub node_name: String,
    node_selector: TextMap,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<VolumeSource>,
    pub host_network: bool,
    host_users: Option<bool>,
    restart_policy: String,
    priority: Option<i64>,
    priority_class_name: String,
    preemption_policy: String,
    scheduler_name: String,
    scheduling_gates: Vec<serde::de::IgnoredAny>,
    resource_claims: Vec<ResourceClaim>,
    #[serde(alias = "workloadRef")]
    scheduling_group: Option<Box<GroupLink>>,
    termination_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    pub resources: Requirements,
    restart_policy: String,
    restart_policy_rules: Vec<RestartRule>,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: String,
}

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceClaim {
    name: String,
    resource_claim_name: String,
    resource_claim_template_name: String,
}

impl ResourceClaim {
    fn reduce(&self, reducer: &mut Reducer) -> DeviceClaimRef {
        match reducer.optional_name(&self.resource_claim_template_name) {
            Some(template) => DeviceClaimRef::Template(template),
            None => DeviceClaimRef::Shared(reducer.name(&self.resource_claim_name)),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: i64,
    host_port: i64,
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub allocated_resources: TextMap,
    pub resources: Requirements,
    /// What the condition `PodResizePending` replaced in Kubernetes 1.33.
    pub resize: String,
    phase: String,
    start_time: String,
    nominated_node_name: String,
    resource_claim_statuses: Vec<ResourceClaim>,
}

impl Fields for Pod {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, status, .. } = self;
        let node = reducer.optional_name(&self.spec.node_name);
        let created = reducer.time(&metadata.creation_timestamp);
        let started = reducer.time(&status.start_time);
        let waiting = node.is_none().then(|| Box::new(self.waiting(reducer)));
        let namespace = reducer.name(metadata.namespace_or_default());
        let mut spec = self.spec.reduce(namespace, metadata, status, reducer);
        if node.is_some() && spec.owner.as_ref().is_some_and(|owner| owner.kind == DAEMON_SET) {
            spec.node_affinity = spec.node_affinity.and_then(without_node_name);
        }
        let annotation = |key: &str| metadata.annotation(key);
        let surged_from = surged_from(annotation).filter(|_| !spec.labels.contains(keys::POD_TEMPLATE_HASH));
        if let Some((replica_set, hash)) = surged_from {
            spec.owner = Some(Owner { kind: reducer.name("ReplicaSet"), name: reducer.name(replica_set) });
            spec.labels.insert(keys::POD_TEMPLATE_HASH, reducer.name(hash));
        }
        Object::Pod(ebbtide_model::Pod {
            surging: surged_from.is_some(),
            deletion_cost: deletion_cost(annotation),
            name: metadata.name.as_str().into(),
            uid: metadata.uid.as_str().into(),
            spec: finish(spec, reducer),
            node,
            created,
            started,
            phase: match status.phase.as_str() {
                "Succeeded" | "Failed" => Phase::Finished,
                "Pending" | "" => Phase::Pending,
                _ => Phase::Running,
            },
            ready: Condition::find(&status.conditions, "Ready").is_some_and(Condition::holds),
            terminating: metadata.is_deleting(),
            waiting,
        })
    }
}

impl Pod {
    pub(super) fn reduce_template(&self, namespace: Name, reducer: &mut Reducer) -> PodSpec {
        let class = reducer.optional_name(&self.spec.priority_class_name).filter(|_| self.spec.priority.is_none());
        // The claim of an ephemeral volume is made along with a pod, so a template has none.
        let claims = self.spec.volumes.iter().filter_map(VolumeSource::named_claim).collect();
        PodSpec {
            priority_class: class,
            claims,
            ..self.spec.reduce(namespace, &self.metadata, &Status::default(), reducer)
        }
    }

    fn own_claims(&self) -> Vec<(usize, Name)> {
        let indexed = |made: &ResourceClaim| {
            let at = self.spec.resource_claims.iter().position(|claim| claim.name == made.name)?;
            Some((at, non_empty(&made.resource_claim_name)?.into()))
        };
        self.status.resource_claim_statuses.iter().filter_map(indexed).collect()
    }

    fn waiting(&self, reducer: &mut Reducer) -> Waiting {
        let scheduled = Condition::find(&self.status.conditions, "PodScheduled");
        let is_held_as = |reason: &str| scheduled.is_some_and(|own| !own.holds() && own.reason == reason);
        let nomination = reducer
            .optional_name(&self.status.nominated_node_name)
            .map(|node| Nomination { ours: self.metadata.annotation(keys::NOMINATED) == Some(node.as_str()), node });
        Waiting {
            unschedulable: is_held_as("Unschedulable"),
            since: scheduled.and_then(|scheduled| reducer.time(&scheduled.last_transition_time)),
            gated: !self.spec.scheduling_gates.is_empty() || is_held_as("SchedulingGated"),
            nomination,
            own_claims: self.own_claims(),
        }
    }
}

/// The controller ties each of its pods to one node by name, which would give every daemon pod a spec of its own.
fn without_node_name(mut affinity: NodeSelector) -> Option<NodeSelector> {
    for term in &mut affinity.terms {
        term.fields = Selector::default();
    }
    affinity.terms.iter().all(|term| !term.labels.is_empty()).then_some(affinity)
}

pub(super) fn priority(value: i64) -> i32 {
    value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

pub(super) fn finish(mut spec: PodSpec, reducer: &mut Reducer) -> SharedSpec {
    if let Some(parse_warning) = reducer.parse_warning() {
        spec.unmodelled = Some(Unmodelled::Unreadable(parse_warning.into()));
    }
    reducer.share(spec)
}

impl Container {
    /// Holds only for an init container.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Spec {
    /// App containers and sidecars.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(self.init_containers.iter().filter(|container| container.is_sidecar()))
    }

    fn reduce(&self, namespace: Name, metadata: &Metadata, status: &Status, reducer: &mut Reducer) -> PodSpec {
        let labels = reducer.labels(&metadata.labels);
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        let owner = controller.map(|owner| Owner { kind: reducer.name(&owner.kind), name: reducer.name(&owner.name) });
        let grace = self.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        let volumes = || self.volumes.iter();
        let spread = || self.topology_spread_constraints.iter();
        let mut prefers_apart = self.affinity.pod_anti_affinity.reduce_preferred(&namespace, &labels, reducer);
        prefers_apart.extend(spread().filter_map(|each| each.reduce_preferred(&namespace, &labels, reducer)));
        let mut annotations = known_annotations(&metadata.annotations, reducer);
        // The planner looks for what protects a pod only among the annotations.
        if labels.has(keys::CLUSTER_API_DRAIN, "wait-completed") {
            annotations.insert(keys::CLUSTER_API_DRAIN, "wait-completed");
        }
        PodSpec {
            annotations,
            role: role(metadata, owner.as_ref()),
            // The API server allows a Job no other policy, and a file that was written by hand may leave it out.
            runs_to_completion: matches!(self.restart_policy.as_str(), "Never" | "OnFailure")
                || owner.as_ref().is_some_and(|owner| owner.kind == "Job"),
            owner,
            requests: requests::effective(self, status, reducer),
            unrequested: requests::unrequested(self),
            priority: self.priority(),
            priority_class: None,
            never_preempts: self.preemption_policy == "Never",
            node_selector: Selector::from_labels(&reducer.labels(&self.node_selector)),
            node_affinity: self.affinity.node_affinity.required.as_ref().map(|required| required.reduce(reducer)),
            tolerations: self.tolerations.iter().filter_map(|each| each.reduce(reducer)).collect(),
            host_ports: self.host_ports(reducer),
            affinity: self.affinity.pod_affinity.reduce(&namespace, &labels, reducer),
            anti_affinity: self.affinity.pod_anti_affinity.reduce(&namespace, &labels, reducer),
            spread: spread().filter_map(|each| each.reduce(&labels, reducer)).collect(),
            prefers_apart,
            preferred_architectures: self.affinity.node_affinity.preferred_architectures(reducer),
            untried_architectures: Vec::new(),
            claims: volumes().filter_map(|volume| volume.claim(&metadata.name)).collect(),
            is_successor: false,
            device_claims: self.resource_claims.iter().map(|claim| claim.reduce(reducer)).collect(),
            node_features: self.node_features(),
            // Volcano counts a member that has succeeded towards the gang's minimum, and no scheduler one that has failed.
            gang: gang_of(self.scheduling_group.as_deref(), metadata, reducer).filter(|_| status.phase != "Failed"),
            inline_disks: volumes().filter_map(|volume| volume.in_tree_disk(reducer)).collect(),
            local_volumes: volumes().filter_map(|volume| volume.local(reducer)).collect(),
            grace_seconds: u32::try_from(grace.max(0)).unwrap_or(u32::MAX),
            unmodelled: self.unmodelled(reducer),
            namespace,
            labels,
        }
    }

    /// Admission fills in the number. A template has only its class, of which two are built in.
    fn priority(&self) -> i32 {
        match (self.priority, self.priority_class_name.as_str()) {
            (Some(value), _) => priority(value),
            (None, "system-node-critical") => 2_000_001_000,
            (None, "system-cluster-critical") => 2_000_000_000,
            (None, _) => 0,
        }
    }

    fn host_ports(&self, reducer: &mut Reducer) -> Vec<HostPort> {
        let ports = self.lasting_containers().flat_map(|container| &container.ports);
        ports.filter_map(|port| port.on_host(self.host_network, reducer)).collect()
    }

    fn node_features(&self) -> Vec<Name> {
        let mut rules = self.containers.iter().chain(&self.init_containers).flat_map(|it| &it.restart_policy_rules);
        let features = [
            ("RestartAllContainersOnContainerExits", rules.any(|rule| rule.action == "RestartAllContainers")),
            ("UserNamespacesHostNetworkSupport", self.host_network && self.host_users == Some(false)),
        ];
        features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.into()).collect()
    }

    fn unmodelled(&self, reducer: &mut Reducer) -> Option<Unmodelled> {
        let scheduler = non_empty(&self.scheduler_name).filter(|name| *name != "default-scheduler")?;
        Some(Unmodelled::Scheduler(reducer.name(scheduler)))
    }
}

impl Port {
    fn on_host(&self, host_network: bool, reducer: &mut Reducer) -> Option<HostPort> {
        let number = if self.host_port == 0 && host_network { self.container_port } else { self.host_port };
        let port = u16::try_from(number).map_err(|_| reducer.note(format_args!("{number} is not a port"))).ok()?;
        let protocol = match self.protocol.as_str() {
            "UDP" => Protocol::Udp,
            "SCTP" => Protocol::Sctp,
            _ => Protocol::Tcp,
        };
        let address = reducer.optional_name(&self.host_ip).filter(|address| address != "0.0.0.0");
        (port > 0).then_some(HostPort { port, protocol, address })
    }
}

fn known_annotations(all: &TextMap, reducer: &Reducer) -> Labels {
    const KNOWN: [&str; 5] =
        [keys::DO_NOT_DISRUPT, keys::SAFE_LOCAL_VOLUMES, keys::SCALE_UP_DELAY, keys::DAEMONSET_POD, keys::LONE_REPLICA];
    let is_known = |key: &str| {
        KNOWN.contains(&key)
            || key == keys::VOLCANO_TASK
            || keys::CONSUMED_REQUEST.contains(&key)
            || reducer.is_safe_to_evict_key(key)
    };
    all.iter().filter(|(key, _)| is_known(key)).collect()
}

fn role(metadata: &Metadata, owner: Option<&Owner>) -> Role {
    let is_owned_by = |kind: &str| owner.is_some_and(|owner| owner.kind == kind);
    // Before Kubernetes 1.17 a mirror pod had no owner, and only these annotations tell.
    let is_static = metadata.annotation("kubernetes.io/config.mirror").is_some()
        || matches!(metadata.annotation("kubernetes.io/config.source"), Some("file" | "http"));
    if is_static || is_owned_by("Node") {
        Role::Mirror
    } else if is_owned_by(DAEMON_SET) || metadata.annotation(keys::DAEMONSET_POD) == Some("true") {
        Role::Daemon
    } else {
        Role::Workload
    }
}
