//! Works out which nodes a migration, a repair, drift or `max_uptime` makes due for replacement, and the status of each
//! migration.
//!
//! A migration's progress is stored on its NodeMigration, or can be read from the nodes, so a restart loses nothing.
//! `scale_down/methods/rollout.rs` does the replacing.

mod goal;
mod report;
mod status;

use std::collections::BTreeMap;

use ebbtide_model::config::{Mode, Precedence};
use ebbtide_model::{Migration, MigrationRecord, MigrationStatus};

use super::facts::{ClusterFacts, NodeFacts, NodePhase};
use super::{MigrationPlan, Purpose, RemoveReason};

pub use goal::{Compliance, Fitness, MigrationGoal};
pub use report::report;

#[derive(Default)]
pub struct Migrations<'a> {
    /// Keyed by pool. Only pools with a migration in progress, an ailing node, a drifted machine or a `max_uptime` have an entry.
    rollouts: BTreeMap<usize, Rollout<'a>>,
    /// One for each open NodeMigration.
    plans: Vec<MigrationPlan>,
}

/// What is being replaced in one pool.
pub struct Rollout<'a> {
    pub current: Option<Current<'a>>,
    /// The indices of the nodes to replace, in order, including nodes that are already draining.
    pub due: Vec<(usize, RemoveReason)>,
}

/// A migration that is in progress, or that completes unless this plan may add a noncompliant node.
pub struct Current<'a> {
    pub goal: MigrationGoal<'a>,
    /// Why no further node may start being replaced now. Drains that are under way continue.
    pub delay: Option<String>,
    pub holds_scale_down: bool,
    /// Whether this plan writes its findings to the NodeMigration.
    pub is_recorded: bool,
}

impl<'a> Migrations<'a> {
    /// Also marks the offerings whose new nodes are less likely than others' to meet the goal of their pool's migration,
    /// so that those offerings are bought last.
    pub fn assess(facts: &mut ClusterFacts<'a>) -> Self {
        let mut all = Self::default();
        let mut open: Vec<_> = facts.cluster.migrations.values().filter(|it| it.record.status.is_open()).collect();
        open.sort_by_key(|it| (it.record.status != MigrationStatus::InProgress, it.created));
        let mut current = BTreeMap::new();
        for migration in open {
            all.take_up(facts, migration, &mut current);
        }
        for (pool, pool_facts) in facts.pools.iter().enumerate() {
            let current = current.remove(&pool);
            let listings = facts.groups[pool_facts.groups.clone()].iter().filter_map(|group| group.listing());
            let any_drifted =
                listings.filter(|it| it.catalogue.is_some()).flat_map(|it| &it.machines).any(|it| it.drifted);
            if current.is_some()
                || any_drifted
                || facts.health.any_ails_in(facts, pool)
                || pool_facts.config.max_uptime.is_some()
            {
                all.rollouts.insert(pool, Rollout { due: due(facts, pool, current.as_ref()), current });
            }
        }
        let goals = all.rollouts.values().filter_map(|rollout| Some(&rollout.current.as_ref()?.goal));
        for offering in goals.flat_map(MigrationGoal::noncompliant) {
            facts.offerings[offering].is_noncompliant = true;
        }
        all
    }

    pub fn rollout(&self, pool: usize) -> Option<&Rollout<'a>> {
        self.rollouts.get(&pool)
    }

    /// The name of the migration that pauses the pool's scale-down.
    pub fn holding_scale_down(&self, pool: usize) -> Option<&str> {
        let current = self.rollout(pool)?.current.as_ref().filter(|current| current.holds_scale_down)?;
        Some(&current.goal.migration.name)
    }

    pub fn is_due(&self, facts: &ClusterFacts<'_>, node_facts: &NodeFacts<'_>) -> bool {
        let rollout = node_facts.pool.and_then(|pool| self.rollout(pool));
        rollout
            .is_some_and(|rollout| rollout.due.iter().any(|(at, _)| facts.nodes[*at].node.name == node_facts.node.name))
    }

    fn take_up(
        &mut self,
        facts: &ClusterFacts<'a>,
        migration: &'a Migration,
        current: &mut BTreeMap<usize, Current<'a>>,
    ) {
        let pool = facts.pools.iter().position(|pool| pool.config.name == migration.pool);
        let acts = |pool: usize| facts.pools[pool].config.mode != Mode::Observe;
        // A pool in `observe` mode means that another autoscaler is running, which may own pools that we do not know.
        // So a migration for an unknown pool is written to only if none of our pools observes.
        let writes = facts.input.purpose == Purpose::Loop
            && pool.map_or(!facts.pools.is_empty() && (0..facts.pools.len()).all(acts), acts);
        let mut remark = None;
        let record = match (status::admit(facts, migration, pool), pool.and_then(|pool| current.get(&pool))) {
            (Err(_), _) if pool.is_none() && status::may_be_anothers(facts, migration) => {
                remark = Some("its pool is not in the config, so it is left alone".to_owned());
                migration.record.clone()
            }
            (Err(why), _) => status::ended(migration.record.clone(), MigrationStatus::Skipped, why),
            (Ok(_), Some(other)) => {
                remark = Some(format!("it waits for {}", other.goal.migration.name));
                MigrationRecord { status: MigrationStatus::Pending, ..migration.record.clone() }
            }
            (Ok((pool, spec)), None) => {
                let goal = MigrationGoal::new(facts, pool, migration, spec);
                let record = status::advance(facts, &goal);
                // Only the finished plan shows whether a minimum size makes the pool buy a noncompliant node again.
                // `report` reopens the migration in that case.
                let may_reopen = record.status == MigrationStatus::Completed
                    && record.progress.done > 0
                    && !goal.covered_noncompliant(facts).is_empty();
                if record.status == MigrationStatus::InProgress || may_reopen {
                    current.insert(pool, Current::new(facts, goal, &record, writes));
                }
                record
            }
        };
        self.plans.push(MigrationPlan {
            name: migration.name.clone(),
            pool: migration.pool.clone(),
            condition: migration.wanted(),
            status: record.status,
            attempts: record.attempts,
            done: record.progress.done,
            left: record.progress.left,
            detail: remark.unwrap_or_else(|| record.progress.note.clone()),
            record: Some(record).filter(|record| writes && *record != migration.record),
            ..MigrationPlan::default()
        });
    }
}

impl<'a> Current<'a> {
    fn new(facts: &ClusterFacts<'_>, goal: MigrationGoal<'a>, record: &MigrationRecord, writes: bool) -> Self {
        let (settings, progress) = (&facts.pools[goal.pool].config.migration, &record.progress);
        let stored = &goal.migration.record;
        // Wait until the start is stored: if that write fails, a failure of the migration could not be recorded either.
        let delay = if writes && (stored.status, stored.progress.started) != (record.status, progress.started) {
            Some("its start is not yet recorded".to_owned())
        } else {
            // API timestamps have whole seconds, so a node that joined within the starting second would look like an
            // old node.
            let begins = if writes { progress.attempt.begins.next_second() } else { progress.attempt.begins };
            (!facts.has_passed(begins)).then(|| match progress.note.as_str() {
                "" => format!("it begins at {begins}"),
                note => format!("{note}; the next attempt begins at {begins}"),
            })
        };
        // Scale-down would remove the prescaled nodes again, and consolidation might buy from a noncompliant group.
        let holds_scale_down =
            settings.hold_scale_down || settings.prescaling.of(100) > 0 || goal.noncompliant().next().is_some();
        Self { goal, delay, holds_scale_down, is_recorded: writes }
    }
}

/// Repairs come first, and a migration's nodes before those that are only too old.
fn due(facts: &ClusterFacts<'_>, pool: usize, current: Option<&Current<'_>>) -> Vec<(usize, RemoveReason)> {
    let config = facts.pools[pool].config;
    let reason = |at: usize| {
        let node_facts = &facts.nodes[at];
        if current.is_some_and(|it| it.goal.covers(node_facts) && it.goal.judge(facts, node_facts) == Compliance::Fails)
        {
            return Some(RemoveReason::Migration);
        }
        if !node_facts.is_ours() || node_facts.phase == NodePhase::Starting {
            return None;
        }
        // Expiry comes first, since no disruption budget holds it back.
        if node_facts.born().zip(config.max_uptime).is_some_and(|(born, most)| facts.has_passed(born + most)) {
            return Some(RemoveReason::MaxUptime);
        }
        facts.health.repair_of(facts, at).or_else(|| node_facts.machine?.drifted.then_some(RemoveReason::Drifted))
    };
    let nodes = facts.pools[pool].nodes.iter();
    let mut due: Vec<_> = nodes.filter_map(|at| Some((*at, reason(*at)?))).collect();
    due.sort_by_key(|(at, reason)| {
        let node_facts = &facts.nodes[*at];
        let pods = (config.migration.precedence == Precedence::FewestPods).then(|| node_facts.totals.workloads.pods());
        let zone = node_facts.node.zone().filter(|_| config.migration.precedence == Precedence::Zone);
        (*reason, pods, zone, node_facts.born())
    });
    due
}
