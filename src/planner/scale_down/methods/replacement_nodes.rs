//! Finds the replacement node for each slot of a rollout: a node that has joined, a machine on order, or a new
//! purchase.

use crate::decisions::Kept;
use crate::facts::{ClusterFacts, NodeFacts, NodePhase, OfferingId};
use crate::memory::Replacement;
use crate::migration::{Compliance, Fitness, MigrationGoal, Rollout};
use crate::provisioning::choice;
use crate::provisioning::limits::{LimitExceeded, may_buy, may_buy_after};
use crate::scale_down::reschedule;
use crate::scheduling::NodeId;
use crate::simulation::{Origin, Simulation, State};
use crate::{AddReason, KeepReason, RemoveReason, UnplacedReason};

pub struct ReplacementNodes<'a> {
    facts: &'a ClusterFacts<'a>,
    pool: usize,
    rollout: &'a Rollout<'a>,
    /// The nodes that already belong to some [`Replacement`].
    claimed: Vec<NodeId>,
}

/// Why no replacement node can be had.
pub enum Lack {
    /// Every suitable offering is at a limit, and removing the old node would free one of them.
    Limit(LimitExceeded),
    /// Every suitable offering is at a limit, and removing the old node would not yield a replacement. Lists them.
    Stalled(LimitExceeded, Vec<OfferingId>),
    Other(Kept),
}

impl<'a> ReplacementNodes<'a> {
    pub fn new(simulation: &Simulation<'a>, pool: usize, rollout: &'a Rollout<'a>) -> Self {
        let facts = simulation.facts;
        let named =
            facts.pools[pool].timers.replacements.iter().filter_map(|replacement| replacement.new_node.as_ref());
        Self {
            facts,
            pool,
            rollout,
            claimed: named.filter_map(|name| facts.node_named(name)).map(NodeId::at).collect(),
        }
    }

    /// The pool's size without the replacement nodes, as the base of a percentage in `rate` or `prescaling`. Counting
    /// those nodes would let each purchase raise the number to buy.
    pub fn size_without_them(&self) -> u32 {
        let (facts, pool_facts) = (self.facts, &self.facts.pools[self.pool]);
        let mut free: Vec<_> = pool_facts.nodes.iter().filter(|at| !self.claimed.contains(&NodeId::at(**at))).collect();
        // A replacement node that has just joined is not yet named in its `Replacement`.
        for replacement in pool_facts.timers.replacements.iter().filter(|replacement| replacement.new_node.is_none()) {
            let is_its = |node_facts: &NodeFacts<'_>| {
                replacement.may_be_served_by(node_facts.node)
                    && node_facts
                        .group
                        .is_some_and(|group| replacement.group.as_ref() == Some(&facts.groups[group].key.group))
            };
            free.iter().position(|at| is_its(&facts.nodes[**at])).map(|at| free.swap_remove(at));
        }
        free.len().max(1) as u32
    }

    pub fn claim(&mut self, node_id: Option<NodeId>) {
        self.claimed.extend(node_id);
    }

    fn goal(&self, reason: RemoveReason) -> Option<&'a MigrationGoal<'a>> {
        self.rollout.current.as_ref().filter(|_| reason == RemoveReason::Migration).map(|current| &current.goal)
    }

    fn fitness(&self, offering: OfferingId, reason: RemoveReason) -> Fitness {
        self.goal(reason).map_or(Fitness::Likely, |goal| goal.fitness(offering))
    }

    pub fn may_be_of(&self, offering: OfferingId, reason: RemoveReason) -> bool {
        self.goal(reason).is_none_or(|goal| goal.is_worth_trying(offering))
    }

    /// Whether a node that joined during the migration fails the condition. If so, scale-up could also use the
    /// allowance that a drain frees to buy another such node.
    fn has_new_noncompliant_node(&self, reason: RemoveReason) -> bool {
        self.goal(reason).is_some_and(|goal| {
            let mut due = self.rollout.due.iter();
            due.any(|(at, why)| *why == reason && self.facts.nodes[*at].is_newer_than(goal.started))
        })
    }

    /// Whether the machine with which the provider would keep the node's group at its minimum is one that we could have
    /// bought as the replacement, once the node is gone.
    pub fn may_leave_to_provider(&self, simulation: &Simulation<'_>, node_id: NodeId, reason: RemoveReason) -> bool {
        let Some(own) = simulation.offering(node_id) else { return false };
        self.facts.groups[own.group].listing().is_some_and(|listing| listing.target.is_some())
            && self.may_be_of(own.id, reason)
            && !self.has_new_noncompliant_node(reason)
            // What is starting now will have joined by the end of the drain.
            && matches!(may_buy_after(simulation, own.id, Some(node_id)), Ok(()) | Err(LimitExceeded::MaxAdd(..)))
    }

    fn outcome(&self, node_facts: &NodeFacts<'_>, reason: RemoveReason) -> Compliance {
        self.goal(reason).map_or(Compliance::Meets, |goal| goal.judge(self.facts, node_facts))
    }

    pub fn is_ready(&self, simulation: &Simulation<'_>, node_id: NodeId, reason: RemoveReason) -> bool {
        simulation
            .node_facts(node_id)
            .is_some_and(|it| it.phase == NodePhase::Ready && self.outcome(it, reason) == Compliance::Meets)
    }

    /// Whether the node can be a replacement. A node that joined during the migration is accepted even if it fails the
    /// condition, so that the next plan sees the failed replacement and ends the migration.
    fn will_do(&self, simulation: &Simulation<'_>, node_id: NodeId, reason: RemoveReason) -> bool {
        let may_serve = |node_facts: &NodeFacts<'_>| match self.outcome(node_facts, reason) {
            Compliance::Meets | Compliance::Undecided => self.rollout.due.iter().all(|(at, _)| *at != node_id.index()),
            Compliance::Fails | Compliance::Unknown => {
                self.goal(reason).is_some_and(|it| node_facts.is_newer_than(it.started))
            }
        };
        // A sick node is accepted too, so that the slot waits and buys no further machine that may be as sick.
        let state = simulation.simulated(node_id).state;
        let is_sick = state == State::Closed && self.facts.health.sickness(node_id.index()).is_some();
        (state == State::Open || is_sick) && simulation.node_facts(node_id).is_none_or(may_serve)
    }

    /// Finds the slot's replacement node, and buys one if necessary. `model` is the node whose pods and zone guide the
    /// choice of offering.
    pub fn find(
        &self,
        simulation: &mut Simulation<'a>,
        replacement: &mut Replacement,
        model: NodeId,
    ) -> Result<NodeId, Lack> {
        if let Some(name) = replacement.new_node.take() {
            let node_id = self
                .facts
                .node_named(&name)
                .map(NodeId::at)
                .filter(|it| self.will_do(simulation, *it, replacement.reason));
            if let Some(node_id) = node_id {
                replacement.new_node = Some(name);
                return Ok(node_id);
            }
            *replacement = Replacement {
                node: replacement.node.take(),
                ..Replacement::new(replacement.reason, self.facts.input.now)
            };
        }
        let node_id = match self.ordered_for(simulation, replacement) {
            Some(node_id) => node_id,
            None => self.procure(simulation, replacement, model)?,
        };
        replacement.group = simulation.simulated(node_id).group.map(|group| self.facts.groups[group].key.group.clone());
        replacement.new_node = simulation.node_facts(node_id).map(|node_facts| node_facts.node.name.clone());
        Ok(node_id)
    }

    /// Records the slot's replacement node if it has joined. Buys nothing.
    pub fn recognise(&mut self, simulation: &Simulation<'_>, replacement: &mut Replacement) {
        let node_id = replacement.new_node.is_none().then(|| self.ordered_for(simulation, replacement)).flatten();
        if let Some(node_facts) = node_id.and_then(|node_id| simulation.node_facts(node_id)) {
            replacement.new_node = Some(node_facts.node.name.clone());
            self.claim(node_id);
        }
    }

    fn ordered_for(&self, simulation: &Simulation<'_>, replacement: &Replacement) -> Option<NodeId> {
        let (name, mut groups) = (replacement.group.as_ref()?, self.facts.pools[self.pool].groups.clone());
        self.coming(simulation, groups.find(|at| self.facts.groups[*at].key.group == *name)?, replacement, true)
    }

    /// A new or ordered node of the group that no other slot has. Unless `was_ordered` says that this slot ordered from
    /// the group, the node must have no placements.
    fn coming(
        &self,
        simulation: &Simulation<'_>,
        group: usize,
        replacement: &Replacement,
        was_ordered: bool,
    ) -> Option<NodeId> {
        let is_new = |node_id: NodeId| match simulation.node_facts(node_id) {
            Some(node_facts) => {
                node_facts.phase == NodePhase::Starting || was_ordered && replacement.may_be_served_by(node_facts.node)
            }
            None => simulation.simulated(node_id).origin == Origin::Ordered,
        };
        let node_ids = simulation
            .nodes_of(self.pool)
            .map(|(node_id, _)| node_id)
            .chain(simulation.planned().map(|(node_id, _)| node_id));
        node_ids
            .filter(|node_id| simulation.simulated(*node_id).group == Some(group) && !self.claimed.contains(node_id))
            .find(|node_id| {
                is_new(*node_id)
                    && (was_ordered || simulation.simulated(*node_id).placements.is_empty())
                    && self.will_do(simulation, *node_id, replacement.reason)
            })
    }

    fn procure(
        &self,
        simulation: &mut Simulation<'a>,
        replacement: &Replacement,
        model: NodeId,
    ) -> Result<NodeId, Lack> {
        let reason = match replacement.node {
            None => AddReason::Prescaling,
            Some(_) if replacement.reason.is_repair() => AddReason::Repair,
            Some(_) => AddReason::Migration,
        };
        let mut limit_errors = Vec::new();
        let offerings = self.offerings_for(simulation, model, replacement.reason);
        for &offering in &offerings {
            let coming = self.coming(simulation, self.facts.offerings[offering].group, replacement, false);
            if let Some(node_id) = coming.or_else(|| choice::buy(simulation, offering, reason)) {
                return Ok(node_id);
            }
            limit_errors.extend(may_buy(simulation, offering).err());
        }
        Err(
            match (
                limit_errors.iter().find(|limit_error| limit_error.reason() != UnplacedReason::Limit),
                limit_errors.first(),
            ) {
                (Some(limit_error @ LimitExceeded::Brake { .. }), _) => {
                    Lack::Other(Kept::new(KeepReason::Brake, limit_error.to_string()))
                }
                (Some(limit_error), _) => Lack::Other(Kept::new(KeepReason::Queued, limit_error.to_string())),
                (None, Some(limit)) => {
                    let lasting: Option<Vec<_>> =
                        offerings.iter().map(|id| may_buy_after(simulation, *id, Some(model)).err()).collect();
                    match lasting.and_then(|limit_errors| limit_errors.into_iter().next()) {
                        Some(limit_error) => Lack::Stalled(limit_error, offerings),
                        None if self.has_new_noncompliant_node(replacement.reason) => {
                            Lack::Stalled(limit.clone(), offerings)
                        }
                        None => Lack::Limit(limit.clone()),
                    }
                }
                (None, None) => {
                    Lack::Other(Kept::new(KeepReason::NoHome, "no group that meets the condition takes its pods"))
                }
            },
        )
    }

    fn offerings_for(&self, simulation: &mut Simulation<'a>, model: NodeId, reason: RemoveReason) -> Vec<OfferingId> {
        let old = &self.facts.nodes[model.index()];
        let pods: Vec<_> = old.pods.iter().filter(|pod| reschedule::needs_rescheduling(simulation, pod)).collect();
        let specs: Vec<_> = pods.iter().map(|pod| simulation.mover_specs.of_pod(pod, old.node)).collect();
        let is_too_full =
            |id| reason == RemoveReason::DaemonShutOut && !old.totals.workloads.fits_in(&self.facts.offerings[id].room);
        let fitness = |id| self.may_be_of(id, reason).then(|| (self.fitness(id, reason), is_too_full(id)));
        choice::for_replacement(simulation, (self.pool, old), &specs, fitness)
    }

    /// Keeps up to `count` spare nodes, as far as the limits allow, and says whether all are Ready.
    ///
    /// With no `model`, no node is about to drain, and nothing is bought.
    pub fn prescale(
        &mut self,
        simulation: &mut Simulation<'a>,
        mut spares: Vec<Replacement>,
        count: u32,
        model: Option<NodeId>,
    ) -> (Vec<Replacement>, bool) {
        let Some(model) = model else { return (spares, true) };
        let most = count.min(self.facts.pools[self.pool].config.max_nodes) as usize;
        spares.resize(most, Replacement::new(RemoveReason::Migration, self.facts.input.now));
        let mut are_ready = true;
        spares.retain_mut(|spare| {
            let node_id = self.find(simulation, spare, model).ok();
            are_ready &= node_id.is_none_or(|node_id| self.is_ready(simulation, node_id, spare.reason));
            self.claim(node_id);
            node_id.is_some()
        });
        (spares, are_ready)
    }
}
