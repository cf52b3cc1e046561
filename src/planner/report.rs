//! Converts a finished [`Simulation`] and the node decisions into the plan's lists.

use std::collections::BTreeMap;

use ebbtide_model::{CPU, MEMORY, Name, Pod, Resources, natural_amount};
use rustc_hash::FxHashMap;

use super::decisions::{NodeDecision, NodeDecisions};
use super::facts::{Offering, OfferingId, PoolFacts};
use super::provisioning::choice;
use super::scheduling::NodeId;
use super::simulation::{Moves, Origin, Placement, PlacementCause, Simulation};
use super::{
    AddReason, Addition, GroupSummary, Home, Keep, KeepReason, Move, NodeCounts, OfferingSummary, PlacedPod,
    PlannedRemoval, PoolPlan, Reclaim, Unplaced, Usage,
};

pub struct Report<'d, 'a> {
    simulation: &'d Simulation<'a>,
    /// The simulated nodes that have no Node object: machines on order, and machines in this plan's `add`.
    planned: FxHashMap<NodeId, Home>,
    /// The machines to buy, for each offering and reason.
    additions: BTreeMap<(OfferingId, AddReason), Vec<NodeId>>,
}

impl<'d, 'a> Report<'d, 'a> {
    pub fn new(simulation: &'d Simulation<'a>, decisions: &NodeDecisions) -> Self {
        let mut report = Self { simulation, planned: FxHashMap::default(), additions: BTreeMap::new() };
        let mut counters: BTreeMap<(usize, bool), u32> = BTreeMap::new();
        for (node_id, simulated) in simulation.planned() {
            let Some(&Offering { id, group: at, ref name, .. }) = simulation.offering(node_id) else { continue };
            // A replacement is ordered only once a node that needs it is in `remove`.
            let is_due = |cause: PlacementCause<'_>| match cause {
                PlacementCause::Moving { from, .. } => decisions.is_removed(from),
                _ => false,
            };
            let reason = match simulated.origin {
                Origin::New(AddReason::Replacement)
                    if !simulation.placements_on(node_id).any(|it| is_due(it.cause)) =>
                {
                    continue;
                }
                // A later packing may have moved all of this machine's pods elsewhere.
                Origin::New(AddReason::PendingPods) if simulated.placements.is_empty() => continue,
                Origin::New(reason) => Some(reason),
                _ => None,
            };
            let counter = counters.entry((at, reason.is_some())).or_default();
            let (group, index) = (simulation.facts.groups[at].key.clone(), std::mem::replace(counter, *counter + 1));
            report.planned.insert(
                node_id,
                match (reason, name.clone()) {
                    (Some(_), offering) => Home::New { group, offering, index },
                    (None, offering) => Home::Ordered { group, offering, index },
                },
            );
            if let Some(reason) = reason {
                report.additions.entry((id, reason)).or_default().push(node_id);
            }
        }
        report
    }

    pub fn home(&self, node_id: NodeId) -> Option<Home> {
        let node = self.simulation.node_facts(node_id).map(|node_facts| Home::Node(node_facts.node.name.clone()));
        node.or_else(|| self.planned.get(&node_id).cloned())
    }

    pub fn placements(&self) -> Vec<PlacedPod> {
        let placement = |(_, placement): (_, &Placement<'_>)| match placement.cause {
            PlacementCause::Pending(pod) => Some(PlacedPod { pod: pod.key(), home: self.home(placement.node_id?)? }),
            _ => None,
        };
        self.simulation.placements().filter_map(placement).collect()
    }

    /// The pool's plan, except for `destroy` and `steps`.
    pub fn pool(
        &self,
        at: usize,
        moves: &Moves,
        decisions: &mut NodeDecisions,
        unplaced: &[(&Pod, Unplaced)],
    ) -> PoolPlan {
        let facts = self.simulation.facts;
        let pool = &facts.pools[at];
        let mut plan = PoolPlan { name: pool.config.name.clone(), mode: pool.config.mode, ..PoolPlan::default() };
        plan.resources = self.usage(at, unplaced);
        (plan.price, plan.idle_price) = bill(facts.offerings.of_pool(at)).unzip();
        // For each group, the net change in its number of nodes and machines.
        let mut change = vec![0_i64; facts.groups.len()];
        for (&(id, reason), machines) in self.additions.iter().filter(|((id, _), _)| facts.offerings[*id].pool == at) {
            plan.add.push(self.addition(&facts.offerings[id], reason, machines));
            change[facts.offerings[id].group] += machines.len() as i64;
        }
        plan.remove =
            decisions.removals.iter().filter_map(|node_id| self.removal(at, *node_id, moves, decisions)).collect();
        plan.keep.reserve(pool.nodes.len());
        for (node_id, node_facts) in self.simulation.nodes_of(at) {
            let (node, was_leaving) = (node_facts.node.name.clone(), node_facts.phase.has_our_taint());
            let gained = match decisions.take(node_id) {
                Some(NodeDecision::Keep(kept)) => {
                    plan.keep.push(Keep {
                        node,
                        reason: kept.reason,
                        detail: kept.detail,
                        is_due: kept.is_due,
                        score: rounded(node_facts.score),
                    });
                    0
                }
                Some(NodeDecision::Reclaim(reason, detail)) => {
                    plan.reclaim.push(Reclaim { node, reason, detail });
                    1
                }
                Some(NodeDecision::Remove { .. }) | None => -i64::from(!was_leaving),
            };
            node_facts.group.into_iter().for_each(|group| change[group] += gained);
        }
        plan.keep.extend(pool.virtual_nodes.iter().map(|at| Keep {
            node: facts.nodes[*at].node.name.clone(),
            reason: KeepReason::Virtual,
            detail: "it is no machine".into(),
            is_due: false,
            score: rounded(facts.nodes[*at].score),
        }));
        let target =
            |counts: NodeCounts, change: i64| (i64::from(counts.total() - counts.leaving) + change).max(0) as u32;
        plan.target = target(pool.counts, change.iter().sum());
        let summary = |at: usize| {
            let (group, offerings) = (&facts.groups[at], facts.offerings.of_group(at));
            GroupSummary {
                name: group.key.group.clone(),
                nodes: group.counts,
                target: target(group.counts, change[at]),
                price: offerings[0].price,
                template: offerings[0].template().cloned(),
                offerings: offerings.iter().filter_map(|offering| self.summary_if_used(offering)).collect(),
                bill: bill(offerings),
            }
        };
        plan.groups = pool.groups.clone().map(summary).collect();
        plan
    }

    fn addition(&self, offering: &Offering, reason: AddReason, machines: &[NodeId]) -> Addition {
        let facts = self.simulation.facts;
        let alternatives = choice::spot_alternatives(self.simulation, offering, reason, machines);
        Addition {
            offerings: [offering].into_iter().chain(alternatives).filter_map(|it| it.name.clone()).collect(),
            commitment: facts.commitment_of(offering).map(|commitment| commitment.name.clone()),
            price: offering.price.filter(|_| offering.name.is_some() || offering.paid.is_some()),
            ..Addition::new(facts.groups[offering.group].key.group.clone(), machines.len() as u32, reason)
        }
    }

    fn summary_if_used(&self, offering: &Offering) -> Option<OfferingSummary> {
        let name = offering.name.as_ref().filter(|_| offering.paid.is_none())?;
        let with_twins = || offering.twins.iter().chain([&offering.id]);
        let machines = with_twins().map(|id| self.simulation.facts.offerings[*id].machines).sum();
        let is_bought = with_twins().any(|id| self.simulation.offering_totals.bought[id.index()] > 0);
        let (price, template) = (offering.price, offering.template().cloned());
        (machines > 0 || is_bought).then(|| OfferingSummary { name: name.clone(), machines, price, template })
    }

    fn removal(
        &self,
        pool: usize,
        node_id: NodeId,
        moves: &Moves,
        decisions: &NodeDecisions,
    ) -> Option<PlannedRemoval> {
        let node_facts = self.simulation.node_facts(node_id).filter(|node_facts| node_facts.pool == Some(pool))?;
        let &NodeDecision::Remove { reason, waits } = decisions.of(node_id)? else { return None };
        let placements = moves.from(node_id).iter().map(|id| self.simulation.placement(*id));
        Some(PlannedRemoval {
            node: node_facts.node.name.clone(),
            reason,
            score: rounded(node_facts.score),
            waits_for_replacement: waits,
            group: self.simulation.facts.groups[node_facts.group?].key.group.clone(),
            machine: node_facts.machine.map(|machine| machine.id.clone()),
            moves: placements
                .filter_map(|it| Some(Move { pod: it.cause.pod()?.key(), to: self.home(it.node_id?)? }))
                .collect(),
        })
    }

    fn usage(&self, pool: usize, unplaced: &[(&Pod, Unplaced)]) -> BTreeMap<Name, Usage> {
        let PoolFacts { allocatable: total, allocated, daemons, .. } = &self.simulation.facts.pools[pool];
        let mut pending = Resources::default();
        for (_, placement) in
            self.simulation.placements().filter(|(_, placement)| matches!(placement.cause, PlacementCause::Pending(_)))
        {
            if placement.node_id.is_some_and(|node_id| self.simulation.simulated(node_id).pool == Some(pool)) {
                pending += &placement.spec.requests;
            }
        }
        let pools = &self.simulation.facts.pools;
        for (pod, entry) in unplaced {
            let first_to_admit =
                || pools.iter().map(|it| it.config).find(|it| it.pods.admits(&pod.spec)).map(|it| &it.name);
            if entry.pool.as_ref().or_else(first_to_admit) == Some(&pools[pool].config.name) {
                pending += &pod.spec.requests;
            }
        }
        let named = [total, allocated, &pending].into_iter().flat_map(|all| all.iter().map(|(name, _)| name));
        let usage = |name: &str| {
            let [total, allocated, pending, daemonsets] =
                [total, allocated, &pending, daemons].map(|all| natural_amount(name, all.get(name)));
            (name.into(), Usage { total, allocated, pending, daemonsets })
        };
        named.chain([CPU, MEMORY]).map(usage).collect()
    }
}

/// The price of these offerings' machines, and the part of it that no pod uses.
fn bill(offerings: &[Offering]) -> Option<(f64, f64)> {
    let price = offerings.iter().filter_map(|it| Some(it.price? * f64::from(it.machines))).reduce(|a, b| a + b)?;
    let used: f64 = offerings.iter().filter_map(|it| Some(it.price? * it.nodes_in_use)).sum();
    Some((rounded(price), rounded((price - used).max(0.0))))
}

/// Removes floating-point noise.
fn rounded(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}
