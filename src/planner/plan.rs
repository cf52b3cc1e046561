//! The planner's output. The serialised fields are the documented JSON; the others are for the controller and `explain`.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use ebbtide_model::cluster::SurgeStep;
use ebbtide_model::config::Mode;
use ebbtide_model::{
    Brake, GroupKey, MigrationRecord, MigrationStatus, Name, NodeEdit, NodeRef, NodeTemplate, ObjectKey, PodRef,
    RequestKind, StatusUpdate, Time, keys,
};
use serde::{Deserialize, Serialize};

use super::{AddReason, DestroyReason, IgnoreReason, KeepReason, ReclaimReason, RemoveReason, UnplacedReason};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub version: u32,
    pub read: Read,
    /// In the order of the config.
    pub pools: Vec<PoolPlan>,
    pub unplaced: Vec<Unplaced>,
    pub ignored: Vec<Ignored>,
    /// Each NodeMigration that has not ended, and each `max_uptime` that some node is past.
    #[serde(default)]
    pub migrations: Vec<MigrationPlan>,
    /// Each ProvisioningRequest and CapacityBuffer that some pool answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestPlan>,
    /// Every brake that is on.
    pub brakes: Vec<Brake>,
    /// When a timer next requires a pass. Until then, the same snapshot and brakes give the same decisions.
    pub next_pass: Option<Time>,
    /// Where each pod that is demand, and is not unplaced, is expected to run.
    #[serde(skip)]
    pub placed: Vec<PlacedPod>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            version: 1,
            read: Read::default(),
            pools: Vec::new(),
            unplaced: Vec::new(),
            ignored: Vec::new(),
            migrations: Vec::new(),
            requests: Vec::new(),
            brakes: Vec::new(),
            next_pass: None,
            placed: Vec::new(),
        }
    }
}

/// How many distinct objects the snapshot held, finished pods included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub nodes: usize,
    pub pods: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolPlan {
    pub name: Name,
    pub mode: Mode,
    pub resources: BTreeMap<Name, Usage>,
    /// How many nodes and machines it has once the plan is carried out.
    pub target: u32,
    /// The hourly price of the pool's current machines, if its groups have prices.
    pub price: Option<f64>,
    /// The part of `price` that pays for capacity that no pod requests.
    pub idle_price: Option<f64>,
    pub groups: Vec<GroupSummary>,
    pub add: Vec<Addition>,
    pub reclaim: Vec<Reclaim>,
    /// In the order of removal.
    pub remove: Vec<PlannedRemoval>,
    pub destroy: Vec<Destruction>,
    pub keep: Vec<Keep>,
    #[serde(skip)]
    pub steps: Steps,
}

/// Amounts of one resource, in cores for CPU and in whole units for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The allocatable of the pool's nodes.
    pub total: f64,
    /// What the pods on them request, daemons included.
    pub allocated: f64,
    /// What the pending pods that are assigned to this pool request.
    pub pending: f64,
    /// The part of `allocated` that DaemonSet pods request.
    pub daemonsets: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: Name,
    pub nodes: NodeCounts,
    /// How many machines it has once the plan is carried out.
    pub target: u32,
    /// The hourly price of one machine.
    pub price: Option<f64>,
    /// What a new node is expected to be, if enough is known to buy one.
    #[serde(skip)]
    pub template: Option<Arc<NodeTemplate>>,
    /// The offerings of its catalogue that it has machines of, or that the plan buys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offerings: Vec<OfferingSummary>,
    /// The hourly price of all its machines, and the part of that which no pod uses.
    #[serde(skip)]
    pub bill: Option<(f64, f64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OfferingSummary {
    pub name: Name,
    pub machines: u32,
    /// The hourly list price of one machine.
    pub price: Option<f64>,
    #[serde(skip)]
    pub template: Option<Arc<NodeTemplate>>,
}

/// Each node or machine counts under one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCounts {
    /// Ordered, booting, or joined and not yet usable.
    pub starting: u32,
    pub ready: u32,
    /// Unready nodes, and machines that failed or are overdue.
    pub unready: u32,
    /// Draining, or being deleted.
    pub leaving: u32,
}

impl NodeCounts {
    pub fn total(self) -> u32 {
        self.starting + self.ready + self.unready + self.leaving
    }
}

impl AddAssign for NodeCounts {
    fn add_assign(&mut self, other: Self) {
        self.starting += other.starting;
        self.ready += other.ready;
        self.unready += other.unready;
        self.leaving += other.leaving;
    }
}

/// Machines to order, on top of all that the snapshot shows as ordered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addition {
    pub group: Name,
    pub count: u32,
    pub reason: AddReason,
    /// For a group with a catalogue: the offering to buy, and then any that the provider may choose in its place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offerings: Vec<Name>,
    /// The commitment that pays for the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commitment: Option<Name>,
    /// The hourly price of one machine, where that is not the group's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<f64>,
}

impl Addition {
    /// Machines of a group of one kind, at its own price.
    pub fn new(group: Name, count: u32, reason: AddReason) -> Self {
        Self { group, count, reason, offerings: Vec::new(), commitment: None, price: None }
    }
}

/// A node with our drain taint whose drain is cancelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reclaim {
    pub node: Name,
    pub reason: ReclaimReason,
    pub detail: String,
}

/// A node whose drain begins or continues. Every node with our drain taint is listed in `remove` or in `reclaim`,
/// unless a brake on its pool or group pauses the drain, or someone else is removing its machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedRemoval {
    pub node: Name,
    pub reason: RemoveReason,
    pub score: f64,
    /// The drain must not begin or continue yet, because a node that it depends on is not Ready.
    pub waits_for_replacement: bool,
    pub group: Name,
    /// The id of the node's machine. `None` if no provider was asked.
    pub machine: Option<Name>,
    /// The pods that must be rescheduled, each with its target.
    #[serde(skip)]
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub pod: ObjectKey,
    pub to: Home,
}

/// Where a pod is expected to run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Home {
    /// An existing node, which may be starting, or be reclaimed by this plan.
    Node(Name),
    /// A machine that was ordered before this plan and has no Node yet. `index` tells a group's such machines apart.
    Ordered { group: GroupKey, offering: Option<Name>, index: u32 },
    /// A machine in this plan's `add`. `index` is less than the group's total count in `add`.
    New { group: GroupKey, offering: Option<Name>, index: u32 },
}

/// A machine with no Node, to be removed by its identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destruction {
    pub machine: Name,
    pub reason: DestroyReason,
    pub group: Name,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keep {
    pub node: Name,
    pub reason: KeepReason,
    pub detail: Name,
    /// The node is due for removal, and was tried. `reason` is what blocked the removal.
    #[serde(skip)]
    pub is_due: bool,
    pub score: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unplaced {
    pub pod: ObjectKey,
    pub reason: UnplacedReason,
    pub detail: String,
    /// The pool that came closest to helping it.
    pub pool: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ignored {
    pub pod: ObjectKey,
    pub reason: IgnoreReason,
}

/// The state of a migration after this plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MigrationPlan {
    pub name: Name,
    pub pool: Name,
    pub condition: String,
    pub status: MigrationStatus,
    /// How many attempts have failed.
    pub attempts: u32,
    /// Node counts: `done` were replaced, `left` are still to be replaced, and `leaving` is the part of `left` that is
    /// listed in `remove`.
    pub done: u32,
    pub left: u32,
    pub leaving: u32,
    pub detail: String,
    /// The nodes that are still to be replaced, in order.
    #[serde(skip)]
    pub nodes: Vec<Name>,
    /// What to write to the NodeMigration, if that differs from what the object has.
    #[serde(skip)]
    pub record: Option<MigrationRecord>,
}

/// The answer to a ProvisioningRequest or a CapacityBuffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestPlan {
    pub kind: RequestKind,
    pub object: ObjectKey,
    pub pool: Name,
    /// How many pods it asks room for.
    pub pods: u32,
    /// This field and the next are the reason and the message of its condition.
    pub reason: Name,
    pub detail: String,
    /// What to write to the object, if that differs from what the object has.
    #[serde(skip)]
    pub update: Option<StatusUpdate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlacedPod {
    pub pod: ObjectKey,
    pub home: Home,
}

/// The small writes that make the scheduler follow the plan. Their order matters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    /// Applied before any eviction.
    pub adjustments: Vec<Adjustment>,
    /// The next pods to evict from the nodes in `remove`. This plan allows no other eviction: a later plan lists the
    /// remaining pods, once it has seen where these were rescheduled.
    pub evictions: Vec<Eviction>,
    /// Nothing waits for these.
    pub pod_adjustments: Vec<PodAdjustment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodAdjustment {
    pub pod: PodRef,
    pub node: Name,
    pub edit: PodEdit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodEdit {
    /// Sets or removes our deletion cost.
    DeletionCost(Option<i32>),
    UndoSurge,
}

/// Sets missing labels, or sets or lifts the taints in `keys::STEERING_TAINTS`.
#[derive(Clone, Debug, PartialEq)]
pub struct Adjustment {
    pub node: NodeRef,
    /// Pods to nominate for the node just before the edit. The edit is made even if that fails.
    pub nominate: Vec<PodRef>,
    pub edit: NodeEdit,
    /// The edits of all such adjustments are made at the same moment, once all their pods are nominated.
    pub is_joint: bool,
}

impl Adjustment {
    pub fn plain(node: NodeRef, edit: NodeEdit) -> Self {
        Self { node, nominate: Vec::new(), edit, is_joint: false }
    }

    pub fn is_plain(&self) -> bool {
        self.nominate.is_empty() && !self.is_joint
    }

    /// Whether this edit cannot change the next plan. Lifting the `starting` or `finishing` taint, or adding labels,
    /// can make a node usable, so those edits return false.
    pub fn only_steers(&self) -> bool {
        let NodeEdit { add_taints, remove_taints, labels, annotations, cordoned } = &self.edit;
        let is_steering = |key: &Name| keys::STEERING_TAINTS.contains(&key.as_str());
        add_taints.iter().all(|taint| is_steering(&taint.key))
            && remove_taints.iter().all(|key| is_steering(key) && key != keys::STARTING && key != keys::FINISHING)
            && labels.is_empty()
            && annotations.is_empty()
            && cordoned.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: PodRef,
    pub node: Name,
    /// Whether the snapshot showed the pod as Ready. An unready pod is evicted with no regard for the other replicas,
    /// so the eviction is withheld if the API server says that the pod is Ready after all.
    pub was_ready: bool,
    /// Set if the pod is a lone replica whose successor starts first. `Begin` evicts nothing yet.
    pub surge: Option<SurgeStep>,
}
