//! What the planner asks to have remembered from one pass to the next.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{GroupKey, Name, Node, NodeTemplate, ObjectKey, Resources, Time};
use serde::{Deserialize, Serialize};

use super::RemoveReason;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// By pool. These are stored in the cluster, and survive a restart.
    pub timers: BTreeMap<Name, Timers>,
    pub hints: Hints,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timers {
    /// By node: since when it has been removable.
    pub removable: BTreeMap<Name, Time>,
    /// By group.
    pub learned: Arc<BTreeMap<Name, Arc<ObservedTemplate>>>,
    /// By `group/machine`: since when a machine past its boot deadline has had no Node.
    pub nodeless: BTreeMap<Name, Time>,
    /// By workload.
    pub attempts: BTreeMap<Name, PurchaseAttempt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<Replacement>,
    /// By node: what its machine weighed when it was last listed, if more than 1.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub weights: BTreeMap<Name, u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rest: Option<Cooldown>,
    /// By the pod's uid.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub evicted: BTreeMap<Name, Evicted>,
    /// The silent nodes that fell silent together with others. Each stays so when the others come back or are removed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub partitioned: BTreeSet<Name>,
}

/// A replica that a plan named for eviction, and whose successor may not be Ready yet. It is stored before the
/// eviction is sent. Without it, the replica that is left would pass for a lone one until the successor appears.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evicted {
    pub namespace: Name,
    /// The kind and the name of its workload.
    pub kind: Name,
    pub workload: Name,
    /// When a plan last named it.
    pub at: Time,
}

/// A spell in which a pool evicts nothing for lack of use. It is kept after its end, since the next one is longer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cooldown {
    pub until: Time,
    /// This one included.
    pub in_a_row: u32,
    /// The most that the pool's pods have requested when it needed room, since the rest began.
    pub workloads: Resources,
}

/// One replacement of a migration or of `max_uptime`. Losing it costs at most one machine too many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    /// The node to replace. `None` for a spare node of `prescaling`.
    pub node: Option<Name>,
    pub reason: RemoveReason,
    /// The group that its successor was ordered from.
    pub group: Option<Name>,
    /// A time before that can have joined. The API server cuts times down to the second, so a node of the same second
    /// counts as later, unless this is that very second.
    pub since: Time,
    pub successor: Option<Name>,
}

impl Replacement {
    pub(super) fn new(reason: RemoveReason, now: Time) -> Self {
        let since = now.max(now.whole_second() + Duration::from_millis(1));
        Self { node: None, reason, group: None, since, successor: None }
    }

    /// Whether the node joined late enough.
    pub(super) fn may_be_served_by(&self, node: &Node) -> bool {
        node.created.is_some_and(|created| created >= self.since.whole_second() && created != self.since)
    }

    /// No node that joined in that second or before is its successor.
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObservedTemplate {
    pub id: Name,
    pub configured: NodeTemplate,
    pub provided: NodeTemplate,
    /// When the definition last changed. Older nodes teach nothing lasting.
    pub changed: Option<Time>,
    pub seen: Option<NodeTemplate>,
}

impl ObservedTemplate {
    pub(super) fn has_definition_of(&self, other: &Self) -> bool {
        (&self.id, &self.configured, &self.provided) == (&other.id, &other.configured, &other.provided)
    }
}

/// Purchases for a workload that have not helped it so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PurchaseAttempt {
    /// How many of its pods waited at the last plan.
    pub waiting: u32,
    /// Purchases whose machines joined and left the pods waiting.
    pub failures: u32,
    /// Purchases whose machines would have done, but were filled by other pods.
    pub crowded_out: u32,
    /// The first purchase that has not been judged yet, or else the last judgement.
    pub bought: Time,
    /// The creation time of the pool's newest Node at that moment. Later Nodes may have come from the purchase. Both
    /// times are the API server's, so it does not matter what our own clock says.
    pub newest_node: Time,
    /// The groups that were bought from since the last judgement.
    pub groups: BTreeSet<Name>,
    pub held_until: Option<Time>,
    /// A digest of what the config said of the pool's groups. A change there may be the cure.
    pub definition: Option<u64>,
}

/// Packings already found, and the pace of recent events. They are never stored: losing them costs a search, not a
/// wrong plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hints {
    /// When the last plan was made.
    pub(super) planned: Option<Time>,
    pub(super) bookings: Vec<PlacementHint>,
    /// The pods that were demand, sorted.
    pub(super) demand: Vec<ObjectKey>,
    pub(super) burst: Option<BatchWindow>,
    /// As `group/machine` by pool: machines that have had no Node since before their boot deadline.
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

/// The pods that a plan meant for one node or machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PlacementHint {
    pub place: Place,
    pub pods: Vec<ObjectKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Place {
    Node(Name),
    Ordered(GroupKey),
    /// A replacement that is not due to be ordered yet.
    Intended(GroupKey),
}

/// Pods that keep arriving.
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
    /// When a node of the pool was last seen draining.
    pub drained: Option<Time>,
    /// When a plan last named a pod that could be evicted.
    pub evicted: Option<Time>,
    /// When a plan last had a node with pods go for lack of use, unless the pool has needed more room since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shrunk: Option<Time>,
    pub funnel: Option<SteeringTarget>,
}

/// The last search for a cheaper fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SearchThrottle {
    pub at: Time,
    /// The least time to the next one. It grows while searches find nothing.
    pub gap: Duration,
    /// A digest of what was searched.
    pub digest: u64,
    /// A digest of what the pool's pods request, and when a search first met it.
    pub pods: u64,
    pub pods_changed: Time,
    /// How many searches have met other pods than the one before, with no calm spell between.
    pub changes: u32,
}

/// The pool as it was when replacements were last chosen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Replacing {
    pub workloads: Resources,
    pub newest_node: Option<Time>,
    /// The least that it has cost with these workloads.
    pub least_cost: f64,
    /// Rounds of replacement since then.
    pub fruitless: u32,
}

/// The node that evicted pods are being steered to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SteeringTarget {
    pub node: Name,
    /// How many workload pods it has once the wave has landed.
    pub expected: i64,
    /// When no pod was left to evict for it.
    pub emptied: Option<Time>,
}
