//! What may keep a settled cluster from being cheaper, and how to find it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::slice;

use ebbtide_model::config::{Mode, Spot};
use ebbtide_model::{Name, Node, ObjectKey, Pod, PodSpec, SpecId, keys};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::lifts;
use crate::KeepReason;
use crate::decisions::{NodeDecision, NodeDecisions};
use crate::facts::{ClusterFacts, LoneMove, NodeFacts};
use crate::pass::Choices;
use crate::scale_down::{Pdbs, PodBlockers};
use crate::scheduling::NodeId;

/// A full node may still hold money, since a cheaper machine could take its pods.
const STAKE_OF_A_FULL_NODE: f64 = 0.1;

/// Each one's doc comment is the change that lifts it, which users are shown.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum BlockerKind {
    /// Let the budget allow a disruption, and be the only one of its pods.
    Budget,
    /// Take the annotation that forbids eviction off its pods.
    PodPinned,
    /// Wait for it to end. If its work may be lost, annotate its pods with `cluster-autoscaler.kubernetes.io/safe-to-evict=true`.
    PodFinishing,
    /// Give it a controller, or annotate it with `cluster-autoscaler.kubernetes.io/safe-to-evict=true`.
    BarePod,
    /// If the data may be lost, name its volumes in the pod annotation `cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes`.
    LocalStorage,
    /// Give each of its tolerations a key.
    ToleratesDrain,
    /// Name its scheduler in `pods.schedulers`, or move it by hand.
    NotModelled,
    /// If a gap in service is acceptable, annotate its pod with `ebbtide.dev/lone-replica=evict`.
    LoneReplica,
    /// Make its other pods Ready.
    LastReplica,
    /// Start the gang again on fewer nodes.
    Gang,
    /// Make its `topologySpreadConstraints` less strict, or remove them.
    Spread,
    /// Remove its required pod anti-affinity.
    AntiAffinity,
    /// Remove its preference to be apart, or set `scale_down.keep_apart` to false.
    KeptApart,
    /// Replace its `hostPort` with a Service.
    HostPort,
    /// Remove its `nodeSelector` and its required node affinity.
    NodeSelector,
    /// Take the annotation that forbids removal off the node.
    NodePinned,
    /// Run `kubectl uncordon` on it.
    Cordoned,
    /// Move the data to a network disk.
    LocalVolume,
    /// Lower `min_nodes`, the timetable's, and the groups' minimums at their provider.
    MinNodes,
    /// Unset `setpoint`.
    Setpoint,
    /// Unset `headroom` and `capacity_buffers`.
    Headroom,
    /// Unset `spot.on_demand_floor` and `spot.max_share`.
    OnDemandFloor,
    /// Unset `scale_down.usage_threshold`, `max_pods` and `empty_only`, and `drain.passive`.
    InUse,
    /// Raise `max_remove` and `disruption_budgets` above zero.
    MaxRemove,
    /// Set `mode` to `active`.
    GrowOnly,
    /// Set `scale_down.replace` to true.
    NoReplacing,
    /// If every image runs on every CPU architecture, set `pods.any_architecture`.
    Architecture,
}

impl BlockerKind {
    pub fn change(self) -> &'static str {
        strum::EnumMessage::get_documentation(&self).unwrap_or_default().trim()
    }

    /// Whether it limits where pods may go, and so does not keep any one node by itself.
    pub(super) fn is_placement_rule(self) -> bool {
        use BlockerKind::*;
        matches!(self, Spread | AntiAffinity | KeptApart | HostPort | NodeSelector | Architecture | NoReplacing)
    }
}

/// What has to be changed, such as a Deployment, a budget, a node or a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub kind: Name,
    pub namespace: Name,
    pub name: Name,
}

impl Subject {
    pub fn new(kind: &str, name: &Name) -> Self {
        Self { kind: kind.into(), namespace: "".into(), name: name.clone() }
    }

    pub fn budget(key: &ObjectKey) -> Self {
        Self { namespace: key.namespace.clone(), ..Self::new("PodDisruptionBudget", &key.name) }
    }

    /// The workload of a pod of this name.
    pub fn workload(spec: &PodSpec, pod: &str) -> Self {
        let (kind, name) = spec.workload().unwrap_or(("Pod", pod));
        Self { kind: kind.into(), namespace: spec.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocker {
    pub kind: BlockerKind,
    pub subject: Subject,
}

/// Where a blocker was found.
#[derive(Default)]
pub struct Found {
    pub nodes: BTreeSet<Name>,
    pub pools: BTreeSet<usize>,
    /// A guess at the money that it holds, which decides whether it is worth a trial of its own.
    pub stake: f64,
}

/// Unlike a plan, which names the first blocker of each node, this finds them all.
pub fn find(Choices { simulation, decisions, mut pdbs, .. }: Choices<'_>) -> BTreeMap<Blocker, Found> {
    let facts = simulation.facts;
    let (mut found, mut confined) = (BTreeMap::<Blocker, Found>::new(), FxHashMap::default());
    for (at, pool) in facts.pools.iter().enumerate() {
        let rules = PodBlockers::new(facts.input.config, pool.config, facts.input.now);
        let mut of_pool = of_pool(facts, at);
        if simulation.mover_specs.are_architectures_mixed() {
            of_pool.push(Blocker { kind: BlockerKind::Architecture, subject: Subject::new("Config", &"pods".into()) });
        }
        for (node_id, node) in simulation.nodes_of(at).filter(|(_, node)| node.is_ours()) {
            let mut own = of_node(facts, &rules, node);
            for pod in node.pods.iter().filter(|pod| pod.occupies()) {
                let mut kinds = of_pod(facts, &rules, &mut pdbs, pod);
                kinds.extend(is_confined(facts, pod, &mut confined).then_some(BlockerKind::NodeSelector));
                own.extend(
                    kinds.into_iter().map(|kind| Blocker { kind, subject: Subject::workload(&pod.spec, &pod.name) }),
                );
                let budgets = pdbs.blocking(pod).iter().map(|pdb| Subject::budget(&pdb.key));
                own.extend(budgets.map(|subject| Blocker { kind: BlockerKind::Budget, subject }));
            }
            let price = facts.offerings.of_node(node).and_then(|it| it.price).unwrap_or(0.0);
            let stake =
                price * (1.0 - node.totals.allocated.fullness_of(&node.node.allocatable) + STAKE_OF_A_FULL_NODE);
            let named = named_by_the_plan(&decisions, node_id);
            let is_certain = |it: &Blocker| Some(it.kind) == named || own.contains(it) && !it.kind.is_placement_rule();
            let all = || own.iter().chain(&of_pool);
            let certain = all().filter(|it| is_certain(it)).count();
            let suspects = if certain > 0 { certain } else { all().count() };
            for blocker in all() {
                let entry = found.entry(blocker.clone()).or_default();
                entry.nodes.insert(node.node.name.clone());
                entry.pools.insert(at);
                entry.stake += if certain == 0 || is_certain(blocker) { stake / suspects as f64 } else { 0.0 };
            }
        }
    }
    found
}

/// Most kinds have the name of the reason that a plan gives for them.
fn kind_of(reason: KeepReason) -> Option<BlockerKind> {
    let mut kinds = <BlockerKind as strum::VariantArray>::VARIANTS.iter().copied();
    kinds.find(|kind| <&str>::from(kind) == <&str>::from(reason))
}

fn named_by_the_plan(decisions: &NodeDecisions, node_id: NodeId) -> Option<BlockerKind> {
    match decisions.of(node_id)? {
        NodeDecision::Keep(kept) => kind_of(kept.reason),
        _ => None,
    }
}

fn of_pool(facts: &ClusterFacts<'_>, at: usize) -> Vec<Blocker> {
    let pool = facts.pools[at].config;
    let options = &pool.scale_down;
    let mut listings = facts.groups[facts.pools[at].groups.clone()].iter().filter_map(|group| group.listing());
    let has_minimum = pool.min_nodes > 0 || !pool.timetable.is_empty() || listings.any(|listing| listing.min > 0);
    let mut paces = pool.disruption_budgets.iter().map(|budget| budget.nodes).chain([pool.max_remove]);
    let kinds = [
        (BlockerKind::MinNodes, has_minimum),
        (BlockerKind::Setpoint, pool.setpoint.is_some()),
        (BlockerKind::Headroom, !pool.headroom.is_empty() || pool.capacity_buffers),
        (BlockerKind::OnDemandFloor, pool.spot != Spot::default()),
        (BlockerKind::InUse, options.empty_only || options.max_pods.is_some() || options.usage_threshold.is_some()),
        (BlockerKind::MaxRemove, paces.any(|pace| pace.of(1) == 0)),
        (BlockerKind::GrowOnly, pool.mode == Mode::GrowOnly),
        (BlockerKind::NoReplacing, !options.replace),
    ];
    let subject = Subject::new("Pool", &pool.name);
    kinds
        .into_iter()
        .filter(|(_, is_set)| *is_set)
        .map(|(kind, _)| Blocker { kind, subject: subject.clone() })
        .collect()
}

fn of_node(facts: &ClusterFacts<'_>, rules: &PodBlockers<'_>, node: &NodeFacts<'_>) -> BTreeSet<Blocker> {
    let is_pinned =
        rules.explicit(node.node, &[], &mut |_| {}).is_some() && !node.node.annotations.contains(keys::UNREADABLE);
    let itself = || Subject::new("Node", &node.node.name);
    let found = [
        (BlockerKind::NodePinned, is_pinned.then(itself)),
        (BlockerKind::Cordoned, node.node.cordoned.then(itself)),
        (BlockerKind::LocalVolume, facts.local_volumes.on_node(node).map(|it| Subject::new("PersistentVolume", it))),
    ];
    found.into_iter().filter_map(|(kind, subject)| Some(Blocker { kind, subject: subject? })).collect()
}

fn of_pod(facts: &ClusterFacts<'_>, rules: &PodBlockers<'_>, pdbs: &mut Pdbs<'_>, pod: &Pod) -> Vec<BlockerKind> {
    let (mut kinds, mut lifted, node) = (Vec::new(), pod.clone(), Node { ready: true, ..Node::default() });
    // One blocker hides the next, so each is lifted on a copy before the pod is asked again.
    loop {
        let alone = slice::from_ref(&lifted);
        let kept = rules.explicit(&node, alone, &mut |_| {}).or_else(|| rules.implicit(alone));
        let kind = kept.or_else(|| rules.finishing(alone)).and_then(|kept| kind_of(kept.reason));
        let Some(kind) = kind.filter(|kind| !kinds.contains(kind)) else { break };
        lifted.spec = lifts::of_spec(&lifted.spec, [kind], facts.input.config);
        kinds.push(kind);
    }
    let spec = &pod.spec;
    let others = [
        (BlockerKind::LoneReplica, matches!(LoneMove::of(facts, pod), Some(LoneMove::Keep(_)))),
        (BlockerKind::LastReplica, pdbs.replicas.last_among(slice::from_ref(pod)).is_some()),
        (BlockerKind::Gang, facts.gangs.of(spec).is_some()),
        (BlockerKind::Spread, !spec.spread.is_empty()),
        (BlockerKind::AntiAffinity, !spec.anti_affinity.is_empty()),
        (BlockerKind::KeptApart, !spec.prefers_apart.is_empty()),
        (BlockerKind::HostPort, !spec.host_ports.is_empty()),
    ];
    kinds.extend(others.into_iter().filter(|(_, is_so)| *is_so && pod.must_leave()).map(|(kind, _)| kind));
    kinds
}

/// Whether the pod's choice of nodes keeps it off some node that it could otherwise run on.
fn is_confined(facts: &ClusterFacts<'_>, pod: &Pod, known: &mut FxHashMap<SpecId, bool>) -> bool {
    let admits = |spec: &PodSpec, node: &Node| {
        spec.node_selector.matches(&node.labels)
            && spec.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(&node.name, &node.labels))
    };
    let has_choice = !pod.spec.node_selector.is_empty() || pod.spec.node_affinity.is_some();
    pod.must_leave()
        && has_choice
        && *known.entry(pod.spec.id()).or_insert_with(|| {
            let free = lifts::of_spec(&pod.spec, [BlockerKind::NodeSelector], facts.input.config);
            let mut nodes = facts.nodes.iter().map(|it| it.node).filter(|node| !node.is_control_plane());
            nodes.any(|node| !admits(&pod.spec, node) && admits(&free, node))
        })
}
