//! Pods, and the spec that the pods of one workload share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Attachment, DeviceClaimRef, GangRef, Labels, Name, NodeSelector, ObjectKey, Resources, Selector, Time, Toleration,
    keys,
};

/// The fields that differ among the pods of a workload. The rest is in the shared `spec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub name: Name,
    pub uid: Name,
    pub spec: SharedSpec,
    /// The node that the pod is bound to.
    pub node: Option<Name>,
    pub created: Option<Time>,
    /// `status.startTime`.
    pub started: Option<Time>,
    pub phase: Phase,
    pub ready: bool,
    /// The pod has a deletion timestamp.
    pub terminating: bool,
    /// We have taken the pod out of its ReplicaSet, so that a successor starts while the pod still serves. `spec` is
    /// as it was before that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub surging: bool,
    #[serde(skip_serializing_if = "DeletionCost::is_unset")]
    pub deletion_cost: DeletionCost,
    /// The scheduling status of an unbound pod. Boxed, because few pods have one.
    pub waiting: Option<Box<Waiting>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    /// Succeeded or failed.
    Finished,
}

/// The annotation `pod-deletion-cost`. A ReplicaSet that scales in deletes the pods of the lowest cost first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionCost {
    #[default]
    Unset,
    Ours(i32),
    Theirs(i32),
}

impl DeletionCost {
    pub fn is_unset(&self) -> bool {
        *self == Self::Unset
    }

    pub fn ours(self) -> Option<i32> {
        if let Self::Ours(cost) = self { Some(cost) } else { None }
    }

    /// The cost once we have set or removed ours. A cost that someone else set stays.
    pub fn with_ours(self, cost: Option<i32>) -> Self {
        if let Self::Theirs(_) = self { self } else { cost.map_or(Self::Unset, Self::Ours) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    /// `PodScheduled` is false with the reason `Unschedulable`.
    pub unschedulable: bool,
    /// When `PodScheduled` last changed.
    pub since: Option<Time>,
    pub gated: bool,
    pub nomination: Option<Nomination>,
    /// The ResourceClaims that have been made for the pod, each with the index of its template in
    /// [`PodSpec::device_claims`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub own_claims: Vec<(usize, Name)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nomination {
    pub node: Name,
    /// True if we wrote the nomination to steer the pod. Otherwise the scheduler is preempting for the
    /// pod or, from Kubernetes 1.35, preparing to bind it.
    pub ours: bool,
}

/// Identifies a pod by name and UID, so that it never matches a later pod of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodRef {
    pub key: ObjectKey,
    pub uid: Name,
}

impl Pod {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.spec.namespace.clone(), name: self.name.clone() }
    }

    pub fn reference(&self) -> PodRef {
        PodRef { key: self.key(), uid: self.uid.clone() }
    }

    /// Whether the pod's requests count against its node.
    pub fn occupies(&self) -> bool {
        self.phase != Phase::Finished
    }

    /// Whether a drain must wait for the pod to leave. DaemonSet, mirror and finished pods go down with their node.
    pub fn must_leave(&self) -> bool {
        self.occupies() && self.spec.role == Role::Workload
    }

    /// Whether the pod's owner has made another pod in its place, or is about to.
    pub fn is_superseded(&self) -> bool {
        self.terminating || self.surging
    }

    /// Whether the pod has a label or an annotation of ours that must be removed one day.
    pub fn is_marked(&self) -> bool {
        self.must_leave() && !self.terminating && (self.surging || self.deletion_cost.ours().is_some())
    }

    pub fn is_unschedulable(&self) -> bool {
        self.node.is_none() && self.waiting.as_ref().is_some_and(|waiting| waiting.unschedulable)
    }

    pub fn nomination(&self) -> Option<&Nomination> {
        self.waiting.as_ref()?.nomination.as_ref()
    }
}

/// Everything that decides where a pod fits and whether it may be evicted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    pub namespace: Name,
    pub labels: Labels,
    /// Only the pod annotations in [`keys`](super::keys) that a workload sets, and the configured safe-to-evict keys.
    pub annotations: Labels,
    /// The controlling owner.
    pub owner: Option<Owner>,
    pub role: Role,
    /// `restartPolicy: Never` or `OnFailure`. An eviction throws away the work that such a pod has done.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_to_completion: bool,
    /// The effective requests, as the scheduler computes them, including 1 of the `pods` resource.
    pub requests: Resources,
    pub unrequested: Unrequested,
    pub priority: i32,
    /// Set only in a template, whose `priority` admission has yet to fill in from this class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<Name>,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    pub node_selector: Selector,
    /// The required node affinity.
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    /// Required terms.
    pub affinity: Vec<AffinityTerm>,
    /// Required terms.
    pub anti_affinity: Vec<AffinityTerm>,
    /// Constraints with `whenUnsatisfiable: DoNotSchedule`.
    pub spread: Vec<SpreadConstraint>,
    /// The pods that this pod prefers to avoid: its preferred anti-affinity, and its `ScheduleAnyway` constraints.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prefers_apart: Vec<AffinityTerm>,
    /// The CPU architectures that the preferred node affinity names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferred_architectures: Vec<Name>,
    /// The CPU architectures that the pod is not known to run on. Empty on real pods: the planner sets this on its copy
    /// of a pod that it reschedules.
    #[serde(skip)]
    pub untried_architectures: Vec<Name>,
    /// The names of the pod's PVCs, including those created for its generic ephemeral volumes.
    pub claims: Vec<Name>,
    /// The pod stands for the successor of a running pod, and so gets new generic ephemeral volumes. Only the planner
    /// sets this.
    #[serde(skip)]
    pub is_successor: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_claims: Vec<DeviceClaimRef>,
    /// The features that the pod's node must list in `status.declaredFeatures`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_features: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<GangRef>,
    /// In-tree disks named in the pod itself, under the CSI driver that now serves them.
    pub inline_disks: Vec<Attachment>,
    pub local_volumes: Vec<LocalVolume>,
    /// `terminationGracePeriodSeconds`.
    pub grace_seconds: u32,
    pub unmodelled: Option<Unmodelled>,
}

impl PodSpec {
    /// A copy that fits only on the nodes that also meet these requirements.
    pub fn confined(&self, requirements: impl IntoIterator<Item = crate::Requirement>) -> SharedSpec {
        let mut spec = self.clone();
        spec.node_selector.requirements.extend(requirements);
        spec.into()
    }

    /// The kind and the name of the controller whose pods are replicas of each other. The ReplicaSets of one Deployment
    /// are one workload, since a rollout spreads the replicas over two of them.
    pub fn workload(&self) -> Option<(&str, &str)> {
        let Owner { kind, name } = self.owner.as_ref()?;
        if let Some(config) = self.labels.get(keys::DEPLOYMENT_CONFIG).filter(|_| kind == "ReplicationController") {
            return Some(("DeploymentConfig", config));
        }
        let hash = self.template_hash().filter(|_| kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        Some(deployment.map_or((kind, name), |name| ("Deployment", name)))
    }

    /// The pod's Deployment. An Argo Rollout is none, since its Services select on its own hash label.
    pub fn deployment(&self) -> Option<ObjectKey> {
        let (kind, name) = self.workload().filter(|_| self.labels.contains(keys::POD_TEMPLATE_HASH))?;
        (kind == "Deployment").then(|| ObjectKey::new(self.namespace.clone(), name))
    }

    /// The ResourceClaims that the pod names, which other pods may use too.
    pub fn shared_device_claims(&self) -> impl Iterator<Item = ObjectKey> {
        self.device_claims.iter().filter_map(|claim| match claim {
            DeviceClaimRef::Shared(name) => Some(ObjectKey::new(self.namespace.clone(), name.clone())),
            DeviceClaimRef::Template(_) | DeviceClaimRef::Extended { .. } => None,
        })
    }

    /// The ProvisioningRequest that the pod was announced by.
    pub fn consumed_request(&self) -> Option<ObjectKey> {
        let name = keys::CONSUMED_REQUEST.iter().find_map(|key| self.annotations.get(key))?;
        Some(ObjectKey::new(self.namespace.clone(), name.clone()))
    }

    pub fn is_of_a_replica_set(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == "ReplicaSet")
    }

    pub fn template_hash(&self) -> Option<&Name> {
        keys::TEMPLATE_HASHES.iter().find_map(|key| self.labels.get(key))
    }

    /// Whether the pod's node selector, node affinity or tolerations name this CPU architecture.
    pub fn names_architecture(&self, architecture: &Name) -> bool {
        let terms = self.node_affinity.iter().flat_map(|affinity| &affinity.terms).map(|term| &term.labels);
        let tolerates = |toleration: &Toleration| {
            toleration.key.as_ref().is_some_and(|key| key == keys::ARCH)
                && toleration.value.as_ref() == Some(architecture)
        };
        terms.chain([&self.node_selector]).flat_map(Selector::architectures).any(|named| named == architecture)
            || self.preferred_architectures.contains(architecture)
            || self.tolerations.iter().any(tolerates)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub kind: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Workload,
    /// Owned by a DaemonSet, or annotated to count as if it were.
    Daemon,
    Mirror,
}

/// How many app containers and sidecars have no request for a resource that also has no pod-level request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unrequested {
    pub cpu: u16,
    pub memory: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Protocol,
    /// `None` is every address, written empty or `0.0.0.0`.
    pub address: Option<Name>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.port, self.protocol) == (other.port, other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AffinityTerm {
    pub topology_key: Name,
    /// With `matchLabelKeys` and `mismatchLabelKeys` merged in. `None` matches no pod.
    pub selector: Option<Selector>,
    /// The pod's own namespace if the term names none and has no namespace selector.
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
    /// How the scheduler scores the term. `None` if the term is required.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preference: Option<Preference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Preference {
    AntiAffinity { weight: u8 },
    Spread { max_skew: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpreadConstraint {
    pub topology_key: Name,
    pub max_skew: u32,
    /// 1 if the constraint states none.
    pub min_domains: u32,
    /// With `matchLabelKeys` merged in. `None` matches no pod.
    pub selector: Option<Selector>,
    /// `nodeAffinityPolicy: Honor`, the default.
    pub honours_node_affinity: bool,
    /// `nodeTaintsPolicy: Honor`.
    pub honours_taints: bool,
}

/// Data that would be lost with the node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalVolume {
    pub name: Name,
    pub kind: LocalVolumeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub enum LocalVolumeKind {
    /// A disk-backed `emptyDir`. One in memory is not a local volume.
    EmptyDir,
    HostPath,
}

/// Why the planner cannot tell where a pod fits. Such a pod causes no scale-up, and blocks the removal of its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Unmodelled {
    /// Only recordings that hold no ResourceClaims have such pods.
    #[error("uses resource claims")]
    ResourceClaims,
    #[error("uses the scheduler {0}")]
    Scheduler(Name),
    #[error("could not be read: {0}")]
    Unreadable(Name),
}

/// A hash of a spec: equal specs have equal ids. The hash may change between releases, so it is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpecId(u64);

/// A spec that clones by reference count.
#[derive(Clone, Debug)]
pub struct SharedSpec(Arc<(SpecId, PodSpec)>);

impl SharedSpec {
    pub fn id(&self) -> SpecId {
        self.0.0
    }

    /// Whether this is the last reference, so that a cache may drop it.
    pub fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

impl From<PodSpec> for SharedSpec {
    fn from(spec: PodSpec) -> Self {
        let mut hasher = DefaultHasher::new();
        spec.hash(&mut hasher);
        Self(Arc::new((SpecId(hasher.finish()), spec)))
    }
}

impl Default for SharedSpec {
    fn default() -> Self {
        PodSpec::default().into()
    }
}

impl Deref for SharedSpec {
    type Target = PodSpec;

    fn deref(&self) -> &PodSpec {
        &self.0.1
    }
}

impl PartialEq for SharedSpec {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Eq for SharedSpec {}

impl Hash for SharedSpec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl Serialize for SharedSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PodSpec::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for SharedSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PodSpec::deserialize(deserializer).map(Self::from)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonSet {
    pub key: ObjectKey,
    /// The pod that the DaemonSet controller would create, with the owner and the tolerations that the controller adds.
    pub template: SharedSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PriorityClass {
    pub name: Name,
    pub value: i32,
    pub never_preempts: bool,
}
