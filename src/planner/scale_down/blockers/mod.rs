//! Decides whether a node may be removed.
//!
//! Every method of scale-down asks [`Blockers::candidate`], and only [`Blockers`] can make the [`Candidate`] that a
//! node needs in order to be removed. `chain.rs` lists the blockers, and says which reasons for removal each one
//! blocks.

mod architectures;
mod chain;
mod pods;
mod shared_claims;

use crate::RemoveReason;
use crate::decisions::Kept;
use crate::facts::{ClusterFacts, NodeFacts};
use crate::migration::Migrations;
use crate::provisioning::LimitExceeded;
use crate::scheduling::NodeId;
use crate::simulation::Simulation;

use super::Pdbs;
use super::cooldown::ActiveCooldown;
use architectures::Forecast;
use chain::{CHAIN, Stage};

pub use architectures::keep_to_architectures;
pub use chain::outside_windows;
pub use pods::{PodBlockers, pins, pins_of_the_dead};

/// A node that no blocker keeps from being removed for this reason.
#[derive(Clone, Copy)]
pub struct Candidate {
    node_id: NodeId,
    reason: RemoveReason,
}

impl Candidate {
    pub fn node_id(self) -> NodeId {
        self.node_id
    }

    pub fn reason(self) -> RemoveReason {
        self.reason
    }
}

/// What the blockers of one pool consult.
pub struct Blockers<'b, 'a> {
    facts: &'a ClusterFacts<'a>,
    pub migrations: &'a Migrations<'a>,
    pub pool: usize,
    pdbs: &'b mut Pdbs<'a>,
    pods: PodBlockers<'a>,
    forecast: Forecast,
    /// The limits at which pods wait, each with the group that cannot be bought from. A partitioned node that counts
    /// towards one of these limits is given up sooner.
    pub limits_in_the_way: Vec<(usize, LimitExceeded)>,
    pub savings: SavingsContext,
}

/// The inputs of the blockers that apply only to removals that save money.
#[derive(Default)]
pub struct SavingsContext {
    pub cooldown: Option<ActiveCooldown>,
    /// The pool is not below its setpoint by the margin.
    pub is_at_setpoint: bool,
    /// The groups that pending pods wait for, each with the limit that it is at. Only known if there are commitments.
    pub limits: Vec<(usize, LimitExceeded)>,
}

/// The node that is asked about.
#[derive(Clone, Copy)]
struct Subject<'a> {
    node_id: NodeId,
    node: &'a NodeFacts<'a>,
    reason: RemoveReason,
    /// The pods that run to completion are taken to be gone.
    as_if_finished: bool,
}

impl<'b, 'a> Blockers<'b, 'a> {
    pub fn new(
        facts: &'a ClusterFacts<'a>,
        migrations: &'a Migrations<'a>,
        pool: usize,
        pdbs: &'b mut Pdbs<'a>,
    ) -> Self {
        Self {
            facts,
            migrations,
            pool,
            pdbs,
            pods: PodBlockers::new(facts.input.config, facts.pools[pool].config, facts.input.now),
            forecast: Forecast::default(),
            limits_in_the_way: Vec::new(),
            savings: SavingsContext::default(),
        }
    }

    /// Fails with the first blocker that keeps the node. For a node that we are already draining, only the blockers of
    /// `Stage::Draining` are asked.
    pub fn candidate(
        &mut self,
        simulation: &mut Simulation<'a>,
        node_id: NodeId,
        reason: RemoveReason,
    ) -> Result<Candidate, Kept> {
        let node = &self.facts.nodes[node_id.index()];
        let stage = match node.phase.has_our_taint() {
            true if node.is_machine_deleting() => Stage::Deleting,
            true => Stage::Draining,
            false => Stage::NotBegun,
        };
        self.run_chain(simulation, node_id, reason, stage, false)
    }

    /// Like [`Self::candidate`], but as if the node's Jobs had finished.
    pub fn candidate_once_finished(
        &mut self,
        simulation: &mut Simulation<'a>,
        node_id: NodeId,
        reason: RemoveReason,
    ) -> Result<Candidate, Kept> {
        self.run_chain(simulation, node_id, reason, Stage::NotBegun, true)
    }

    /// Whether no lasting blocker keeps the node, other than pods that run to completion.
    pub fn is_free_once_finished(
        &mut self,
        simulation: &mut Simulation<'a>,
        node_id: NodeId,
        reason: RemoveReason,
    ) -> bool {
        self.run_chain(simulation, node_id, reason, Stage::Waiting, true).is_ok()
    }

    pub fn has_unfinished_pods(&self, node: &NodeFacts<'_>) -> bool {
        self.pods.finishing(node.pods).is_some()
    }

    /// Whether the node counts towards a limit that stops a purchase for pending pods.
    pub fn is_in_the_way(&self, node: &NodeFacts<'_>) -> bool {
        self.limits_in_the_way.iter().any(|(group, limit)| limit.counts(self.facts, *group, node))
    }

    fn run_chain(
        &mut self,
        simulation: &mut Simulation<'a>,
        node_id: NodeId,
        reason: RemoveReason,
        stage: Stage,
        as_if_finished: bool,
    ) -> Result<Candidate, Kept> {
        let subject = Subject { node_id, node: &self.facts.nodes[node_id.index()], reason, as_if_finished };
        for blocker in CHAIN.iter().filter(|blocker| blocker.applies(reason, stage)) {
            if let Some(kept) = (blocker.check)(self, simulation, subject) {
                return Err(kept);
            }
        }
        Ok(Candidate { node_id, reason })
    }
}
