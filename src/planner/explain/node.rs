//! Why a node stays or goes.

use std::collections::BTreeMap;

use ebbtide_model::{Name, ObjectKey, Pod, Role};
use serde::Serialize;

use super::{NotFound, Place, VERSION, advice, finds_no_home_for, meaning, rescheduling};
use crate::{Home, Input, KeepReason, Plan, PlannedRemoval, PoolPlan};

#[derive(Debug, Serialize)]
pub struct NodeExplanation {
    pub version: u32,
    pub node: Name,
    pub pool: Option<Name>,
    pub action: Action,
    /// From the plan's sets of reasons, or `no-pool`.
    pub reason: &'static str,
    pub meaning: String,
    pub detail: String,
    pub score: f64,
    /// The node's position, from 1, among the `ranked` nodes of its pool that could ever be removed. The plan's
    /// removals come first, in order, and then the other nodes by score.
    pub rank: Option<usize>,
    pub ranked: usize,
    /// Highest score first.
    pub pods: Vec<Tenant>,
    /// The pods that the plan places on this node.
    pub arriving: Vec<ObjectKey>,
    pub advice: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Keep,
    Reclaim,
    Remove,
}

#[derive(Debug, Serialize)]
pub struct Tenant {
    pub pod: ObjectKey,
    pub score: f64,
    /// The plan's target if the node is removed, and otherwise where the pod would fit.
    pub home: Option<Place>,
    /// Why the pod has no target, or needs none.
    pub detail: Option<String>,
}

pub fn node(input: Input<'_>, plan: &Plan, name: &str) -> Result<NodeExplanation, NotFound> {
    let nodes = &input.snapshot.cluster.nodes;
    let Some((name, _)) = nodes.get_key_value(name) else {
        return Err(NotFound::among("node", name.to_owned(), nodes.keys().map(Name::to_string)));
    };
    let removal = plan.pools.iter().flat_map(|pool| &pool.remove).find(|removal| removal.node == *name);
    let mut explanation = NodeExplanation {
        version: VERSION,
        node: name.clone(),
        pool: None,
        action: Action::Keep,
        reason: "no-pool",
        meaning: "It matches no pool's selector, so it is never touched.".to_owned(),
        detail: String::new(),
        score: score(input, name),
        rank: None,
        ranked: 0,
        pods: tenants(input, plan, name, removal),
        arriving: arriving(plan, name),
        advice: Some("To have it managed, give it the labels of a pool's and a group's `selector`."),
    };
    if let Some(pool) = plan.pools.iter().find(|pool| explanation.take_decision(pool)) {
        let order = removal_order(input, pool);
        explanation.pool = Some(pool.name.clone());
        explanation.rank = order.iter().position(|other| *other == name).map(|at| at + 1);
        explanation.ranked = order.len();
    }
    Ok(explanation)
}

impl NodeExplanation {
    /// False if the pool does not list the node.
    fn take_decision(&mut self, pool: &PoolPlan) -> bool {
        let decision = if let Some(keep) = pool.keep.iter().find(|keep| keep.node == self.node) {
            let reason = keep.reason;
            (Action::Keep, reason.into(), meaning(&reason), keep.detail.to_string(), advice::for_kept(reason))
        } else if let Some(reclaim) = pool.reclaim.iter().find(|reclaim| reclaim.node == self.node) {
            let reason = reclaim.reason;
            (Action::Reclaim, reason.into(), meaning(&reason), reclaim.detail.clone(), advice::for_reclaimed(reason))
        } else if let Some(removal) = pool.remove.iter().find(|removal| removal.node == self.node) {
            let reason = removal.reason;
            let wait =
                if removal.waits_for_replacement { "its drain waits until its replacement is Ready" } else { "" };
            (Action::Remove, reason.into(), meaning(&reason), wait.to_owned(), advice::for_removed(reason))
        } else {
            return false;
        };
        (self.action, self.reason, self.meaning, self.detail, self.advice) = decision;
        true
    }
}

fn score(input: Input<'_>, node: &str) -> f64 {
    let counted = input.snapshot.cluster.pods_on(node).iter().filter(|pod| pod.must_leave());
    counted.map(|pod| input.config.pods.score(&pod.spec)).fold(0.0, f64::max)
}

fn removal_order<'a>(input: Input<'_>, pool: &'a PoolPlan) -> Vec<&'a Name> {
    let removable = pool
        .keep
        .iter()
        .filter(|keep| !matches!(keep.reason, KeepReason::Permanent | KeepReason::Virtual | KeepReason::NotOurs));
    let staying = removable.map(|keep| &keep.node).chain(pool.reclaim.iter().map(|reclaim| &reclaim.node));
    let mut staying: Vec<_> = staying.map(|node| (score(input, node), node)).collect();
    staying.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
    pool.remove.iter().map(|removal| &removal.node).chain(staying.into_iter().map(|(_, node)| node)).collect()
}

fn why_not_rescheduled(input: Input<'_>, pod: &Pod) -> Option<&'static str> {
    match pod.spec.role {
        Role::Daemon => Some("a daemon goes with its node"),
        Role::Mirror => Some("a mirror pod goes with its node"),
        Role::Workload if pod.terminating => Some("it is being deleted"),
        Role::Workload => input.config.pods.is_filler(&pod.spec).then_some("a filler needs no home"),
    }
}

fn tenants(input: Input<'_>, plan: &Plan, node: &Name, removal: Option<&PlannedRemoval>) -> Vec<Tenant> {
    let score = |pod: &Pod| input.config.pods.score(&pod.spec);
    let mut pods: Vec<&Pod> = input.snapshot.cluster.pods_on(node).iter().filter(|pod| pod.occupies()).collect();
    pods.sort_by(|a, b| b.must_leave().cmp(&a.must_leave()).then(score(b).total_cmp(&score(a))));
    let is_tried =
        |pod: &&Pod| why_not_rescheduled(input, pod).is_none() && input.config.pods.unmodelled(&pod.spec).is_none();
    let tried: Vec<&Pod> = pods.iter().copied().filter(is_tried).collect();
    let mut landings = if removal.is_none() { rescheduling::land(input, plan, node, &tried) } else { BTreeMap::new() };
    // This trial knows neither ebbtide's own rules nor the pods that the plan has promised the room to.
    if let Some(kept) = plan.pools.iter().flat_map(|pool| &pool.keep).find(|keep| keep.node == *node) {
        let named = landings.iter_mut().filter(|(pod, landing)| landing.is_ok() && finds_no_home_for(kept, pod));
        named.for_each(|(_, landing)| *landing = Err(kept.detail.to_string()));
    }
    let tenant = |pod: &Pod| {
        let key = pod.key();
        let planned = removal.and_then(|removal| removal.moves.iter().find(|each| each.pod == key));
        let home = match (planned, landings.remove(&key), input.config.pods.unmodelled(&pod.spec)) {
            (Some(planned), ..) => Ok(Place::from(&planned.to)),
            (_, Some(landing), _) => landing.map(|node| Place::Node { node }),
            (.., Some(unmodelled)) if pod.must_leave() => Err(format!("it {unmodelled}")),
            _ => Err(why_not_rescheduled(input, pod).unwrap_or("this removal does not wait for a home").to_owned()),
        };
        Tenant { pod: key, score: score(pod), detail: home.clone().err(), home: home.ok() }
    };
    pods.into_iter().map(tenant).collect()
}

fn arriving(plan: &Plan, node: &Name) -> Vec<ObjectKey> {
    let moves = plan.pools.iter().flat_map(|pool| &pool.remove).flat_map(|removal| &removal.moves);
    let homes = plan.placed.iter().map(|each| (&each.pod, &each.home)).chain(moves.map(|each| (&each.pod, &each.to)));
    let here = Home::Node(node.clone());
    homes.filter(|(_, home)| **home == here).map(|(pod, _)| pod.clone()).collect()
}
