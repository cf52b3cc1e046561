//! Explains what the plan does with a pod, and why the pod does or does not fit each group and node.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::snapshot::{ClusterState, Object, ObjectId};
use ebbtide_model::{DeviceClaim, Name, ObjectKey, Pod, natural_amount};
use serde::Serialize;

use super::fit_results::{GroupFit, PodFitResults};
use super::rescheduling::ClosedNodes;
use super::{NotFound, Objection, Place, VERSION, advice, meaning};
use crate::facts::ClusterFacts;
use crate::scheduling::FitError;
use crate::{Input, Plan};

#[derive(Debug, Serialize)]
pub struct PodExplanation {
    pub version: u32,
    pub pod: ObjectKey,
    /// In cores for CPU, and in whole units for the rest.
    pub requests: BTreeMap<Name, f64>,
    pub score: f64,
    pub state: PodState,
    /// The node that the pod is bound to.
    pub node: Option<Name>,
    pub home: Option<Place>,
    /// Why the pod is unplaced or ignored, or why its node is removed.
    pub reason: Option<&'static str>,
    pub meaning: Option<String>,
    pub detail: Option<String>,
    pub groups: Vec<GroupVerdict>,
    /// Every node but the pod's own, as it is now. The node that comes closest to fitting is first.
    pub nodes: Vec<NodeVerdict>,
    pub advice: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PodState {
    /// The pod is demand, and the plan has a node for it.
    Placed,
    Unplaced,
    Ignored,
    /// The pod is bound to a node that the plan does not remove.
    Bound,
    /// The pod is on a node that the plan removes.
    Leaving,
    Finished,
}

/// The filters' results for the pod on a new node of one group, with that node's daemons running.
#[derive(Debug, Serialize)]
pub struct GroupVerdict {
    pub pool: Name,
    pub group: Name,
    /// For a group with a catalogue: the cheapest offering that fits, or else the one that comes closest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offering: Option<Name>,
    pub price: Option<f64>,
    /// How many machines the plan buys, for all pods.
    pub added: u32,
    pub refusals: Vec<Objection>,
    /// What stands in the way beside the scheduler's rules.
    pub note: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct NodeVerdict {
    pub node: Name,
    pub refusals: Vec<Objection>,
    /// Why the planner places no pod on the node, whatever the filters say.
    pub note: Option<&'static str>,
}

pub fn pod(input: Input<'_>, plan: &Plan, key: &ObjectKey) -> Result<PodExplanation, NotFound> {
    let cluster = &input.snapshot.cluster;
    let known = || cluster.pods().map(|pod| pod.key().to_string());
    let pod = cluster.find_pod(key).ok_or_else(|| NotFound::among("pod", key.to_string(), known()))?;
    let mut explanation = PodExplanation {
        version: VERSION,
        pod: key.clone(),
        requests: pod.spec.requests.iter().map(|(name, amount)| (name.into(), natural_amount(name, amount))).collect(),
        score: input.config.pods.score(&pod.spec),
        state: if pod.occupies() { PodState::Bound } else { PodState::Finished },
        node: pod.node.clone(),
        home: None,
        reason: None,
        meaning: None,
        detail: input.config.pods.unmodelled(&pod.spec).map(|unmodelled| format!("it {unmodelled}")),
        groups: Vec::new(),
        nodes: Vec::new(),
        advice: None,
    };
    if pod.occupies() {
        explanation.take_decision(plan);
    }
    // Filter results would mislead for a finished or unmodelled pod, and for a bound DaemonSet or mirror pod.
    if pod.occupies() && input.config.pods.unmodelled(&pod.spec).is_none() && (pod.must_leave() || pod.node.is_none()) {
        explanation.take_fit_results(input, plan, pod);
    }
    Ok(explanation)
}

impl PodExplanation {
    fn take_decision(&mut self, plan: &Plan) {
        let mut removals = plan.pools.iter().flat_map(|pool| &pool.remove);
        if let Some(placement) = plan.placed.iter().find(|each| each.pod == self.pod) {
            (self.state, self.home) = (PodState::Placed, Some(Place::from(&placement.home)));
            self.advice = Some(advice::for_placed(&placement.home));
        } else if let Some(unplaced) = plan.unplaced.iter().find(|each| each.pod == self.pod) {
            self.set_reason(PodState::Unplaced, unplaced.reason);
            (self.detail, self.advice) = (Some(unplaced.detail.clone()), Some(advice::for_unplaced(unplaced.reason)));
        } else if let Some(ignored) = plan.ignored.iter().find(|each| each.pod == self.pod) {
            self.set_reason(PodState::Ignored, ignored.reason);
            self.advice = Some(advice::for_ignored(ignored.reason));
        } else if let Some(removal) = removals.find(|removal| Some(&removal.node) == self.node.as_ref()) {
            (self.state, self.reason) = (PodState::Leaving, Some(removal.reason.into()));
            self.home = removal.moves.iter().find(|each| each.pod == self.pod).map(|each| Place::from(&each.to));
        }
    }

    /// False if the plan has looked for an existing node for the pod, and has found none.
    fn may_take_a_node(&self, plan: &Plan) -> bool {
        let mut kept =
            plan.pools.iter().flat_map(|pool| &pool.keep).filter(|keep| Some(&keep.node) == self.node.as_ref());
        self.state != PodState::Unplaced
            && !matches!(self.home, Some(Place::New { .. } | Place::Ordered { .. }))
            && !kept.any(|keep| super::finds_no_home_for(keep, &self.pod))
    }

    fn set_reason(&mut self, state: PodState, reason: impl strum::EnumMessage + Into<&'static str>) {
        (self.state, self.meaning, self.reason) = (state, Some(meaning(&reason)), Some(reason.into()));
    }

    fn take_fit_results(&mut self, input: Input<'_>, plan: &Plan, pod: &Pod) {
        // Remove the pod from the snapshot, so that its own requests and anti-affinity do not count against it.
        let mut snapshot = input.snapshot.clone();
        Arc::make_mut(&mut snapshot.cluster).remove(&ObjectId::Pod { key: pod.key(), node: pod.node.clone() });
        release_claims(Arc::make_mut(&mut snapshot.cluster), pod);
        let facts = ClusterFacts::new(Input { snapshot: &snapshot, ..input });
        let spec = match pod.node {
            Some(_) => super::rescheduling::as_moved(input, &facts.lookups, pod),
            None => facts.lookups.pending(facts.cluster, pod),
        };
        let results = PodFitResults::of(&spec, &facts);

        self.groups = results.groups.iter().map(|fit| group_verdict(input, plan, pod, fit)).collect();
        if let Some(Place::New { pool, group } | Place::Ordered { pool, group }) = &self.home {
            let own =
                self.groups.iter_mut().filter(|it| (&it.pool, &it.group) == (pool, group) && !it.refusals.is_empty());
            own.for_each(|it| it.note = Some("it fits once the plan's other pods are placed".into()));
        }
        let closed = ClosedNodes::of(input, plan);
        for (name, refusals) in results.nodes.iter().filter(|(name, _)| Some(name) != pod.node.as_ref()) {
            let note = snapshot.cluster.nodes.get(name).and_then(|node| closed.why_no_room(node));
            // The filters see the node as it is. Where the plan comes to another answer, the note says why.
            let note = match (note, refusals.is_empty()) {
                (.., false) | (Some(_), _) if self.home == Some(Place::Node { node: name.clone() }) => {
                    Some("takes it once this plan is carried out")
                }
                (None, true) if !self.may_take_a_node(plan) => {
                    Some("has room now, but this plan cannot give that room to this pod")
                }
                _ => note,
            };
            self.nodes.push(NodeVerdict { node: name.clone(), refusals: objections(refusals), note });
        }
        let distance = |verdict: &NodeVerdict| {
            let short_by = verdict.refusals.first().and_then(|first| first.short_by).unwrap_or(f64::INFINITY);
            (verdict.refusals.len(), verdict.note.is_some(), short_by)
        };
        self.nodes.sort_by(|a, b| distance(a).partial_cmp(&distance(b)).unwrap_or(std::cmp::Ordering::Equal));
    }
}

/// A bound pod's claims lose their devices when it leaves, unless something else uses them too.
fn release_claims(cluster: &mut ClusterState, pod: &Pod) {
    let is_its_alone =
        |claim: &&Arc<DeviceClaim>| pod.node.is_some() && claim.users == [pod.uid.clone()] && !claim.has_other_users;
    for claim in Vec::from_iter(cluster.device_claims.values().filter(is_its_alone).cloned()) {
        cluster.upsert(Object::DeviceClaim(Arc::new(DeviceClaim { allocation: None, ..DeviceClaim::clone(&claim) })));
    }
}

fn objections(refusals: &[FitError]) -> Vec<Objection> {
    refusals.iter().map(Objection::from).collect()
}

fn group_verdict(input: Input<'_>, plan: &Plan, pod: &Pod, fit: &GroupFit) -> GroupVerdict {
    let (key, refusals) = (&fit.key, fit.errors.as_deref());
    let planned = || plan.pools.iter().filter(|pool| pool.name == key.pool);
    let mut brakes = plan.brakes.iter().filter(|brake| brake.covers(&key.pool, Some(&key.group), None));
    let config = input.config.pool(&key.pool).and_then(|pool| pool.group(&key.group));
    let note = if refusals.is_none() && config.is_some_and(|group| group.requirements.is_some()) {
        Some("no offering with a price meets its `requirements`, or no provider was asked".to_owned())
    } else if refusals.is_none() {
        Some("too little is known of a new node; set its `node.allocatable`".to_owned())
    } else if input.config.pool(&key.pool).is_some_and(|pool| !pool.pods.admits(&pod.spec)) {
        Some("its pool's `pods` filter leaves the pod out".to_owned())
    } else {
        brakes
            .find(|brake| brake.kind.stops_growth())
            .map(|brake| format!("the brake {} is on: {}", brake.kind, brake.detail))
    };
    GroupVerdict {
        pool: key.pool.clone(),
        group: key.group.clone(),
        offering: fit.offering.clone(),
        price: fit.price,
        added: planned().flat_map(|pool| &pool.add).filter(|add| add.group == key.group).map(|add| add.count).sum(),
        refusals: objections(refusals.unwrap_or_default()),
        note,
    }
}
