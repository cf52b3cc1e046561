//! The node that takes another's place: one that has joined for it, one on its way, or a new machine.

use crate::decisions::Kept;
use crate::facts::{ClusterFacts, NodeFacts, NodePhase};
use crate::memory::Replacement;
use crate::migration::{Compliance, Fitness, MigrationGoal, Rollout};
use crate::scale_down::reschedule;
use crate::scheduling::NodeId;
use crate::simulation::{LimitExceeded, Origin, Simulation, State};
use crate::{AddReason, KeepReason, RemoveReason, UnplacedReason};

pub struct ReplacementNodes<'a> {
    facts: &'a ClusterFacts<'a>,
    pool: usize,
    rollout: &'a Rollout<'a>,
    /// Each is some turn's already.
    claimed: Vec<NodeId>,
}

/// Why there is none.
pub enum Lack {
    /// Every group that would do is at a limit, and one has room once the node is gone.
    Limit(LimitExceeded),
    /// The same, but to remove the node would gain no successor. With the groups that would do.
    Stalled(LimitExceeded, Vec<usize>),
    Other(Kept),
}

impl<'a> ReplacementNodes<'a> {
    pub fn new(simulation: &Simulation<'a>, pool: usize, rollout: &'a Rollout<'a>) -> Self {
        let facts = simulation.facts;
        let named = facts.pools[pool].timers.turns.iter().filter_map(|turn| turn.successor.as_ref());
        Self {
            facts,
            pool,
            rollout,
            claimed: named.filter_map(|name| facts.node_named(name)).map(NodeId::at).collect(),
        }
    }

    /// What a percentage is taken of. It must not grow with the nodes that it calls for.
    pub fn size_without_them(&self) -> u32 {
        let (facts, pool_facts) = (self.facts, &self.facts.pools[self.pool]);
        let mut free: Vec<_> = pool_facts.nodes.iter().filter(|at| !self.claimed.contains(&NodeId::at(**at))).collect();
        // A successor that has just joined is not yet named in its turn.
        for turn in pool_facts.timers.turns.iter().filter(|turn| turn.successor.is_none()) {
            let is_its = |node_facts: &NodeFacts<'_>| {
                turn.may_be_served_by(node_facts.node)
                    && node_facts.group.is_some_and(|group| turn.group.as_ref() == Some(&facts.groups[group].key.group))
            };
            free.iter().position(|at| is_its(&facts.nodes[**at])).map(|at| free.swap_remove(at));
        }
        free.len().max(1) as u32
    }

    pub fn claim(&mut self, host: Option<NodeId>) {
        self.claimed.extend(host);
    }

    fn wanted(&self, reason: RemoveReason) -> Option<&'a MigrationGoal<'a>> {
        self.rollout.current.as_ref().filter(|_| reason == RemoveReason::Migration).map(|current| &current.wanted)
    }

    fn fitness(&self, group: usize, reason: RemoveReason) -> Fitness {
        self.wanted(reason).map_or(Fitness::Likely, |wanted| wanted.fitness(group))
    }

    pub fn may_be_of(&self, group: usize, reason: RemoveReason) -> bool {
        self.wanted(reason).is_none_or(|wanted| wanted.is_worth_trying(group))
    }

    /// Whether growth has bought a node that fails the condition. Room that a drain frees could go the same way.
    fn has_relapsed(&self, reason: RemoveReason) -> bool {
        self.wanted(reason).is_some_and(|wanted| {
            let mut due = self.rollout.due.iter();
            due.any(|(at, why)| *why == reason && self.facts.nodes[*at].is_newer_than(wanted.started))
        })
    }

    fn outcome(&self, node_facts: &NodeFacts<'_>, reason: RemoveReason) -> Compliance {
        self.wanted(reason).map_or(Compliance::Meets, |wanted| wanted.judge(self.facts, node_facts))
    }

    pub fn is_ready(&self, simulation: &Simulation<'_>, host: NodeId, reason: RemoveReason) -> bool {
        simulation
            .node_facts(host)
            .is_some_and(|it| it.phase == NodePhase::Ready && self.outcome(it, reason) == Compliance::Meets)
    }

    /// A new node that fails the condition is taken all the same, so that the next plan sees whose fault it is.
    fn will_do(&self, simulation: &Simulation<'_>, host: NodeId, reason: RemoveReason) -> bool {
        let may_serve = |node_facts: &NodeFacts<'_>| match self.outcome(node_facts, reason) {
            Compliance::Meets | Compliance::Undecided => self.rollout.due.iter().all(|(at, _)| *at != host.index()),
            Compliance::Fails | Compliance::Unknown => {
                self.wanted(reason).is_some_and(|it| node_facts.is_newer_than(it.started))
            }
        };
        simulation.simulated(host).state == State::Open && simulation.node_facts(host).is_none_or(may_serve)
    }

    /// The turn's successor. It is like the node `model`, and is bought if need be.
    pub fn find(&self, simulation: &mut Simulation<'a>, turn: &mut Replacement, model: NodeId) -> Result<NodeId, Lack> {
        if let Some(name) = turn.successor.take() {
            let host =
                self.facts.node_named(&name).map(NodeId::at).filter(|it| self.will_do(simulation, *it, turn.reason));
            if let Some(host) = host {
                turn.successor = Some(name);
                return Ok(host);
            }
            *turn = Replacement { node: turn.node.take(), ..Replacement::new(turn.reason, self.facts.input.now) };
        }
        let host = match self.ordered_for(simulation, turn) {
            Some(host) => host,
            None => self.procure(simulation, turn, model)?,
        };
        turn.group = simulation.simulated(host).group.map(|group| self.facts.groups[group].key.group.clone());
        turn.successor = simulation.node_facts(host).map(|node_facts| node_facts.node.name.clone());
        Ok(host)
    }

    /// Names the turn's successor if that has joined, and buys none.
    pub fn recognise(&mut self, simulation: &Simulation<'_>, turn: &mut Replacement) {
        let host = turn.successor.is_none().then(|| self.ordered_for(simulation, turn)).flatten();
        if let Some(node_facts) = host.and_then(|host| simulation.node_facts(host)) {
            turn.successor = Some(node_facts.node.name.clone());
            self.claim(host);
        }
    }

    fn ordered_for(&self, simulation: &Simulation<'_>, turn: &Replacement) -> Option<NodeId> {
        let (name, mut groups) = (turn.group.as_ref()?, self.facts.pools[self.pool].groups.clone());
        self.coming(simulation, groups.find(|at| self.facts.groups[*at].key.group == *name)?, turn, true)
    }

    /// A host of the group that is new and no other turn's. Unless it was ordered for this turn, no pod waits for it.
    fn coming(
        &self,
        simulation: &Simulation<'_>,
        group: usize,
        turn: &Replacement,
        was_ordered: bool,
    ) -> Option<NodeId> {
        let is_new = |host: NodeId| match simulation.node_facts(host) {
            Some(node_facts) => {
                node_facts.phase == NodePhase::Starting || was_ordered && turn.may_be_served_by(node_facts.node)
            }
            None => simulation.simulated(host).origin == Origin::Ordered,
        };
        let hosts =
            simulation.nodes_of(self.pool).map(|(host, _)| host).chain(simulation.planned().map(|(host, _)| host));
        hosts.filter(|host| simulation.simulated(*host).group == Some(group) && !self.claimed.contains(host)).find(
            |host| {
                is_new(*host)
                    && (was_ordered || simulation.simulated(*host).placements.is_empty())
                    && self.will_do(simulation, *host, turn.reason)
            },
        )
    }

    fn procure(&self, simulation: &mut Simulation<'a>, turn: &Replacement, model: NodeId) -> Result<NodeId, Lack> {
        let reason = if turn.node.is_some() { AddReason::Migration } else { AddReason::Prescaling };
        let mut denials = Vec::new();
        let groups = self.groups_for(simulation, model, turn.reason);
        for &group in &groups {
            if let Some(host) = self.coming(simulation, group, turn, false) {
                return Ok(host);
            }
            match simulation.may_buy(group).map(|()| simulation.buy(group, reason)) {
                Ok(Some(host)) => return Ok(host),
                Ok(None) => {}
                Err(exceeded) => denials.push(exceeded),
            }
        }
        Err(match (denials.iter().find(|exceeded| exceeded.reason() != UnplacedReason::Limit), denials.first()) {
            (Some(exceeded @ LimitExceeded::Brake { .. }), _) => {
                Lack::Other(Kept::new(KeepReason::Brake, exceeded.to_string()))
            }
            (Some(exceeded), _) => Lack::Other(Kept::new(KeepReason::Queued, exceeded.to_string())),
            (None, Some(limit)) => {
                let lasting: Option<Vec<_>> =
                    groups.iter().map(|group| simulation.may_buy_after(*group, Some(model)).err()).collect();
                match lasting.and_then(|denials| denials.into_iter().next()) {
                    Some(exceeded) => Lack::Stalled(exceeded, groups),
                    None if self.has_relapsed(turn.reason) => Lack::Stalled(limit.clone(), groups),
                    None => Lack::Limit(limit.clone()),
                }
            }
            (None, None) => {
                Lack::Other(Kept::new(KeepReason::NoHome, "no group that meets the condition takes its pods"))
            }
        })
    }

    /// Its own group and those that take each of its pods, the best first. Of equally fit ones, its zone's win.
    fn groups_for(&self, simulation: &mut Simulation<'a>, model: NodeId, reason: RemoveReason) -> Vec<usize> {
        let (facts, node_facts) = (self.facts, &self.facts.nodes[model.index()]);
        let pods: Vec<_> =
            node_facts.pods.iter().filter(|pod| reschedule::needs_rescheduling(simulation, pod)).collect();
        let specs: Vec<_> = pods.iter().map(|pod| simulation.mover_specs.of(&pod.spec, node_facts.node)).collect();
        let mut groups: Vec<usize> = facts.pools[self.pool].groups.clone().collect();
        groups.retain(|&group| {
            self.may_be_of(group, reason)
                && (node_facts.group == Some(group) || specs.iter().all(|spec| simulation.fits_new_node(spec, group)))
        });
        let rank = |at: usize| {
            let group = &facts.groups[at];
            let is_too_small = !node_facts.totals.workloads.fits_in(&group.room);
            let zone = group.template().and_then(|template| template.labels.zone());
            let is_elsewhere = zone.zip(node_facts.node.zone()).is_some_and(|(new, old)| new != old);
            (
                self.fitness(at, reason),
                is_elsewhere,
                group.is_likely_to_fail(),
                node_facts.group != Some(at),
                is_too_small,
                group.tier(),
            )
        };
        groups.sort_by(|a, b| rank(*a).cmp(&rank(*b)).then(facts.groups[*a].cost.total_cmp(&facts.groups[*b].cost)));
        groups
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
            let host = self.find(simulation, spare, model).ok();
            are_ready &= host.is_none_or(|host| self.is_ready(simulation, host, spare.reason));
            self.claim(host);
            host.is_some()
        });
        (spares, are_ready)
    }
}
