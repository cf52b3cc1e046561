//! Finds the nodes that are Ready and yet need to be replaced, and notices when replacing them does not help.

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Brake, BrakeKind, Name, Pod, Role, Time};

use super::{ClusterFacts, NodeFacts};
use crate::RemoveReason;
use crate::scheduling::admits;

/// A node that ails when it is younger than this may have come that way, from a bad image.
const YOUNG: Duration = Duration::from_hours(2);
/// An agent may report trouble for this long while its node is still starting.
const SETTLING: Duration = Duration::from_mins(2);
/// Repairs stop once this many young nodes have ailed within `REMEMBERED_FOR`.
const MOST_YOUNG: usize = 2;
const REMEMBERED_FOR: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct Health {
    /// Keyed by the node's index.
    ailments: BTreeMap<usize, Ailment>,
    /// For each pool, what to store as [`Timers::ailed_young`](crate::Timers::ailed_young).
    pub ailed_young: Vec<BTreeMap<Name, Time>>,
    /// The pools in which nothing is replaced for a reason, each with its brake.
    stopped: BTreeMap<(usize, RemoveReason), Brake>,
}

pub struct Ailment {
    pub reason: RemoveReason,
    /// In words that follow the node's name.
    pub detail: String,
    since: Time,
    due: Time,
}

impl Health {
    pub(super) fn assess(facts: &ClusterFacts<'_>) -> Self {
        let mut health = Self::default();
        health.ailments.extend(facts.cluster.unbound_pods.values().filter_map(|pod| shut_out(facts, pod)));
        let reporting = facts.nodes.iter().enumerate().filter(|(_, it)| !it.node.conditions.is_empty());
        health.ailments.extend(reporting.filter_map(|(at, node)| Some((at, bad_condition(facts, node)?))));
        for (pool, pool_facts) in facts.pools.iter().enumerate() {
            let mut ailed_young = pool_facts.timers.ailed_young.clone();
            ailed_young.retain(|_, since| !facts.has_passed(*since + REMEMBERED_FOR));
            for reason in [RemoveReason::Sick, RemoveReason::DaemonShutOut] {
                if let Some(detail) = health.why_futile(facts, (pool, reason), &mut ailed_young) {
                    let brake = Brake::on_pool(BrakeKind::FutileRepairs, &pool_facts.config.name, detail);
                    health.stopped.insert((pool, reason), brake);
                }
            }
            health.ailed_young.push(ailed_young);
        }
        health
    }

    /// Also adds the young nodes that ail now to `ailed_young`.
    fn why_futile(
        &self,
        facts: &ClusterFacts<'_>,
        (pool, reason): (usize, RemoveReason),
        ailed_young: &mut BTreeMap<Name, Time>,
    ) -> Option<String> {
        let prefix = format!("{reason}/");
        let count = |all: &BTreeMap<Name, Time>| all.keys().filter(|key| key.starts_with(&prefix)).count();
        let (mut young, mut any_old) = (None, false);
        for (node, ailment) in self.ailments.iter().map(|(at, it)| (&facts.nodes[*at], it)) {
            if node.pool != Some(pool) || ailment.reason != reason || !node.is_ours() {
                continue;
            }
            let is_sure =
                if reason == RemoveReason::Sick { ailment.due.min(ailment.since + SETTLING) } else { ailment.due };
            if node.born().is_none_or(|born| facts.has_passed(born + YOUNG)) {
                any_old = true;
            } else if facts.has_passed(is_sure) {
                young = Some(format!("the new node {} {}", node.node.name, ailment.detail));
                if count(ailed_young) < MOST_YOUNG {
                    ailed_young.entry(format!("{prefix}{}", node.node.name).into()).or_insert(facts.input.now);
                }
            }
        }
        let often = || format!("{MOST_YOUNG} new nodes have needed repair ({reason}) within a day");
        (count(ailed_young) >= MOST_YOUNG).then(often).or(young.filter(|_| any_old))
    }

    pub(super) fn brakes(&self) -> impl Iterator<Item = &Brake> {
        self.stopped.values()
    }

    /// The bad condition that the node with this index reports, for however short a time. Such a node offers no room.
    pub fn sickness(&self, at: usize) -> Option<&Ailment> {
        self.ailments.get(&at).filter(|ailment| ailment.reason == RemoveReason::Sick)
    }

    pub fn any_ails_in(&self, facts: &ClusterFacts<'_>, pool: usize) -> bool {
        self.ailments.keys().any(|at| facts.nodes[*at].pool == Some(pool))
    }

    /// Why the node is to be replaced now. A drain that has begun goes on when repairs stop.
    pub fn repair_of(&self, facts: &ClusterFacts<'_>, at: usize) -> Option<RemoveReason> {
        let (ailment, node) = (self.ailments.get(&at)?, &facts.nodes[at]);
        let may_begin = !self.stopped.contains_key(&(node.pool?, ailment.reason));
        (facts.has_passed(ailment.due) && (may_begin || node.phase.has_our_taint())).then_some(ailment.reason)
    }
}

pub(super) fn bad_condition(facts: &ClusterFacts<'_>, node: &NodeFacts<'_>) -> Option<Ailment> {
    let rules = facts.pools[node.pool.filter(|_| node.node.ready)?].config.repair.conditions.iter();
    let met = rules.filter_map(|rule| {
        let condition = node.node.conditions.iter().find(|it| it.kind == rule.kind && it.status == rule.status)?;
        // With no time of transition, the wait never ends.
        let since = condition.since.unwrap_or(facts.input.now);
        let detail = format!("reports {}={}", rule.kind, rule.status);
        Some(Ailment { reason: RemoveReason::Sick, detail, since, due: since + rule.after })
    });
    met.min_by_key(|ailment| ailment.due)
}

/// The node that this pending DaemonSet pod is meant for, if only the node's workload pods keep it off.
fn shut_out(facts: &ClusterFacts<'_>, pod: &Pod) -> Option<(usize, Ailment)> {
    let spec = &pod.spec;
    let is_stuck =
        spec.role == Role::Daemon && pod.is_unschedulable() && !pod.terminating && pod.nomination().is_none();
    (is_stuck && facts.daemons.is_known(spec) && !facts.input.config.pods.is_filler(spec)).then_some(())?;
    let at = facts.node_named(spec.node_affinity.as_ref()?.only_node()?)?;
    let node = &facts.nodes[at];
    let pool = facts.pools[node.pool?].config;
    let mut free = node.node.allocatable.less(&node.totals.allocated);
    let is_full = !spec.requests.fits_in(&free);
    free += &node.totals.workloads;
    let since = pod.waiting.as_ref()?.since.or(pod.created)?;
    let (reason, detail) = (RemoveReason::DaemonShutOut, format!("has no room for {}", pod.key()));
    let mut staying_ports =
        node.pods.iter().filter(|it| it.occupies() && !it.must_leave()).flat_map(|it| &it.spec.host_ports);
    let is_port_taken = staying_ports.any(|bound| spec.host_ports.iter().any(|wanted| bound.clashes_with(wanted)));
    let would_run = spec.requests.fits_in(&free) && !is_port_taken && admits(spec, node.node).is_ok();
    // An agent is not worth starting a whole gang again.
    let has_gang = node.pods.iter().any(|it| it.must_leave() && facts.gangs.of(&it.spec).is_some());
    (pool.repair.daemons && node.node.ready && is_full && would_run && !has_gang)
        .then(|| (at, Ailment { reason, detail, since, due: since + pool.scale_down.after }))
}
