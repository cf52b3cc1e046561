//! The state that the planner carries from one pass to the next.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{GroupKey, Name, Node, NodeTemplate, ObjectKey, Resources, Time};
use serde::{Deserialize, Serialize};

use super::RemoveReason;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// Keyed by pool. The timers are stored in the cluster, and survive a restart.
    pub timers: BTreeMap<Name, Timers>,
    pub hints: Hints,
}

impl Memory {
    /// A copy with only the node templates that were observed, for a plan that no earlier wait or hint should bear on.
    pub fn only_templates(&self) -> Self {
        let observed = |(pool, timers): (&Name, &Timers)| {
            (pool.clone(), Timers { observed: timers.observed.clone(), ..Timers::default() })
        };
        Self { timers: self.timers.iter().map(observed).collect(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timers {
    /// For each node, since when it has been removable.
    pub removable: BTreeMap<Name, Time>,
    /// What live nodes showed of a new node. The key is the group, or `group/instance type` if it has a catalogue.
    pub observed: Arc<BTreeMap<Name, Arc<ObservedTemplate>>>,
    /// For each machine past its boot deadline, since when it has had no Node. The key is `group/machine`.
    pub nodeless: BTreeMap<Name, Time>,
    /// For each workload, the purchases that have not helped it yet.
    pub attempts: BTreeMap<Name, PurchaseAttempt>,
    pub replacements: Vec<Replacement>,
    /// For each node, its machine's weight when the provider last listed it. Only weights above 1 are stored.
    pub weights: BTreeMap<Name, u32>,
    pub cooldown: Option<Cooldown>,
    /// Keyed by the pod's UID.
    pub evicted: BTreeMap<Name, Evicted>,
    /// The nodes that became unready together with others. Such a node still counts as partitioned after the others
    /// recover or are removed.
    pub partitioned: BTreeSet<Name>,
    /// When each young node was first seen to need repair. The key is `reason/node`.
    pub ailed_young: BTreeMap<Name, Time>,
}

/// A pod that a plan chose to evict, and whose replacement may not be Ready yet. The record of a replica is stored
/// before the eviction is sent, so that a restart cannot lose it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evicted {
    pub namespace: Name,
    /// With `workload`, the kind and the name of the pod's workload.
    pub kind: Name,
    pub workload: Name,
    /// An owner may have both Jobs' pods and a service's, and those are two workloads.
    pub runs_to_completion: bool,
    /// The workload was a service with other pods, so its last replica is protected.
    pub is_replicated: bool,
    /// How many pods the workload had. The pod has been replaced once the workload has as many again.
    pub replicas: u32,
    /// When a plan last listed the pod for eviction.
    pub at: Time,
    /// When a plan first saw the pod terminating or gone.
    pub left: Option<Time>,
}

/// A period in which a pool evicts no pods to save money, shown to users as `resting`. The record outlives the period,
/// because the next cooldown is twice as long.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cooldown {
    pub until: Time,
    /// The number of consecutive cooldowns, this one included.
    pub in_a_row: u32,
    /// The highest total requests of the pool's pods at any scale-up or cancelled drain since the cooldown began.
    pub workloads: Resources,
}

/// One slot of a rollout: a node that a migration or `max_uptime` replaces, and the node that takes its place. Losing
/// the record costs at most one extra machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    /// The node to replace. `None` for a spare node of `prescaling`.
    pub node: Option<Name>,
    pub reason: RemoveReason,
    /// The group that the replacement node was ordered from.
    pub group: Option<Name>,
    /// Only a node created after this time can be the replacement node. `creationTimestamp` has whole seconds, so nodes
    /// created in the same second are accepted, unless `rule_out` has set this to exactly that second.
    pub since: Time,
    pub new_node: Option<Name>,
}

impl Replacement {
    pub(super) fn new(reason: RemoveReason, now: Time) -> Self {
        let since = now.max(now.whole_second() + Duration::from_millis(1));
        Self { node: None, reason, group: None, since, new_node: None }
    }

    /// Whether the node was created late enough to be the replacement node.
    pub(super) fn may_be_served_by(&self, node: &Node) -> bool {
        node.created.is_some_and(|created| created >= self.since.whole_second() && created != self.since)
    }

    /// Rules out every node that was created at or before `joined` as the replacement node.
    pub(super) fn rule_out(&mut self, joined: Time) {
        if self.since.whole_second() <= joined {
            self.since = joined;
        }
    }

    pub(super) fn is_of(&self, node: &Name) -> bool {
        self.node.as_ref() == Some(node)
    }
}

/// What a group's nodes looked like, and under which definition of the group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedTemplate {
    pub id: Name,
    pub configured: NodeTemplate,
    pub provided: NodeTemplate,
    /// When the definition last changed. Nodes created before that are not recorded in `seen`.
    pub changed: Option<Time>,
    pub seen: Option<NodeTemplate>,
}

impl ObservedTemplate {
    pub(super) fn has_definition_of(&self, other: &Self) -> bool {
        (&self.id, &self.configured, &self.provided) == (&other.id, &other.configured, &other.provided)
    }
}

/// Purchases for a workload that have not helped it so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PurchaseAttempt {
    /// How many of the workload's pods were pending, at the last plan in which any was.
    pub waiting: u32,
    /// Purchases whose machines joined and left the pods waiting.
    pub failures: u32,
    /// Purchases whose machines would have done, but were filled by other pods.
    pub crowded_out: u32,
    /// The time of the first purchase that has not been judged yet, or else of the last judgement.
    pub bought: Time,
    /// The creation time of the pool's newest Node at that moment. Later Nodes may have come from the purchase. Both
    /// times are the API server's, so it does not matter what our own clock says.
    pub newest_node: Time,
    /// The groups that were bought from since the last judgement.
    pub groups: BTreeSet<Name>,
    pub held_until: Option<Time>,
    /// A hash of the pool's groups in the config. A change resets the attempt, since the change may be the fix.
    pub definition: Option<u64>,
}

/// Earlier placements, and the times of recent events. Hints are not stored in the cluster: losing them costs a search,
/// not a wrong plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hints {
    /// When the last plan was made.
    pub(super) planned: Option<Time>,
    #[serde(rename = "bookings")]
    pub(super) placements: Vec<PlacementHint>,
    /// The pods that were demand, sorted.
    pub(super) demand: Vec<ObjectKey>,
    #[serde(rename = "burst")]
    pub(super) batch_window: Option<BatchWindow>,
    /// For each pool, the machines (as `group/machine`) that have had no Node since before their boot deadline.
    pub(super) booting: BTreeMap<Name, Vec<Name>>,
    pub(super) pools: BTreeMap<Name, PoolHints>,
    #[serde(skip)]
    pub(super) cache: Cache,
}

/// Results that a later pass may reuse. Only the module that stores them knows their type.
#[derive(Clone, Debug, Default)]
pub(super) struct Cache(Option<Arc<dyn Any + Send + Sync>>);

impl Cache {
    pub fn new<T: Any + Send + Sync>(contents: Option<Arc<T>>) -> Self {
        Self(contents.map(|contents| contents as _))
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.downcast_ref()
    }
}

/// A cache changes no plan, so memories that differ only in their caches are equal.
impl PartialEq for Cache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The pods that a plan placed on one node or machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PlacementHint {
    pub place: Place,
    pub pods: Vec<ObjectKey>,
    /// For a machine with no Node: its offering in the group's catalogue, and the commitment that pays for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offering: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commitment: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Place {
    Node(Name),
    Ordered(GroupKey),
    /// A replacement that is not due to be ordered yet.
    Intended(GroupKey),
}

/// A run of pending pods that arrive less than `scale_up.quiet` apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct BatchWindow {
    pub began: Time,
    pub last_arrival: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PoolHints {
    pub search: Option<SearchThrottle>,
    pub replacing: Option<Replacing>,
    /// When a plan last drained a node with pods to save money. Cleared when the pool next needs more capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shrunk: Option<Time>,
    #[serde(rename = "funnel")]
    pub steering_target: Option<SteeringTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadHistory>,
    /// The nodes that should empty first, each with the deletion cost for its pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub emptying: BTreeMap<Name, i32>,
}

/// What a pool's pods requested over the last few periods of `scale_down.after`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LoadHistory {
    /// When the current period began.
    pub period_began: Time,
    /// When a plan last saw the load change.
    pub changed: Option<Time>,
    /// The load at the end of each period, oldest first. The last entry is the load as the last plan saw it.
    pub levels: Vec<Resources>,
}

/// The last consolidation search, from which the time of the next one follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SearchThrottle {
    pub at: Time,
    /// The minimum time until the next search. The gap doubles while searches find nothing.
    pub gap: Duration,
    /// A hash of the nodes, candidates and groups that were searched.
    pub digest: u64,
    /// A hash of the pool's total pod requests. `pods_changed` is when a search first saw this value.
    pub pods: u64,
    pub pods_changed: Time,
    /// How many searches have seen different requests than the search before. A stable period resets the count.
    pub changes: u32,
}

/// The pool as it was when consolidation last chose to buy replacement nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Replacing {
    pub workloads: Resources,
    pub newest_node: Option<Time>,
    /// The lowest cost that the pool has had with these workloads.
    pub least_cost: f64,
    /// Rounds of replacement that have not lowered `least_cost`.
    pub fruitless: u32,
}

/// The node that evicted pods are being steered to. Recordings hold this as an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SteeringTarget {
    pub node: Name,
}
