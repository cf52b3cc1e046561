//! Migrations and `max_uptime`: which nodes are due to be replaced, and how each migration stands.
//!
//! Nothing here is remembered but what stands on the NodeMigration, and the nodes show the rest. So a restart loses
//! nothing. `shrink/turns.rs` does the replacing.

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
    /// By pool, for those that have a migration in progress or a `max_uptime`.
    rollouts: BTreeMap<usize, Rollout<'a>>,
    /// One for each open NodeMigration.
    plans: Vec<MigrationPlan>,
}

/// What is being replaced in one pool.
pub struct Rollout<'a> {
    pub current: Option<Current<'a>>,
    /// The members to replace, in their order. Those that are draining already are among them.
    pub due: Vec<(usize, RemoveReason)>,
}

/// A migration that is in progress, or that completes unless this plan undoes its work.
pub struct Current<'a> {
    pub goal: MigrationGoal<'a>,
    /// Why none of its nodes may be taken up now. Drains that are under way go on.
    pub delay: Option<String>,
    pub holds_scale_down: bool,
    /// Whether this plan's findings are written to its object.
    pub is_recorded: bool,
}

impl<'a> Migrations<'a> {
    /// It also marks the groups whose new nodes are less likely than others' to meet their pool's migration, so that
    /// those groups are bought from last.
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
            if current.is_some() || pool_facts.config.max_uptime.is_some() {
                all.rollouts.insert(pool, Rollout { due: due(facts, pool, current.as_ref()), current });
            }
        }
        let goals = all.rollouts.values().filter_map(|rollout| Some(&rollout.current.as_ref()?.goal));
        for group in goals.flat_map(MigrationGoal::noncompliant) {
            facts.groups[group].is_noncompliant = true;
        }
        all
    }

    pub fn rollout(&self, pool: usize) -> Option<&Rollout<'a>> {
        self.rollouts.get(&pool)
    }

    /// The name of the migration that holds the pool's scale-down.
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
        // While some pool only observes, another autoscaler is at work, and may have pools that we do not know.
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
                // Only the finished plan shows whether a floor brings back what was replaced. See `report`.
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
        // If its start cannot be written, nor could its failure be.
        let delay = if writes && (stored.status, stored.progress.started) != (record.status, progress.started) {
            Some("its start is not yet recorded".to_owned())
        } else {
            // The API server states whole seconds, so a node that joined any sooner would pass for an old one.
            let begins = if writes { progress.attempt.begins.next_second() } else { progress.attempt.begins };
            (!facts.has_passed(begins)).then(|| match progress.note.as_str() {
                "" => format!("it begins at {begins}"),
                note => format!("{note}; the next attempt begins at {begins}"),
            })
        };
        // Scale-down would take prescaled room away again, and may buy from the very group that is being left.
        let holds_scale_down =
            settings.hold_scale_down || settings.prescaling.of(100) > 0 || goal.noncompliant().next().is_some();
        Self { goal, delay, holds_scale_down, is_recorded: writes }
    }
}

/// A migration's nodes come before those that are only too old.
fn due(facts: &ClusterFacts<'_>, pool: usize, current: Option<&Current<'_>>) -> Vec<(usize, RemoveReason)> {
    let config = facts.pools[pool].config;
    let reason = |node_facts: &NodeFacts<'_>| {
        if current.is_some_and(|it| it.goal.covers(node_facts) && it.goal.judge(facts, node_facts) == Compliance::Fails)
        {
            return Some(RemoveReason::Migration);
        }
        let end = node_facts.born()? + config.max_uptime?;
        (node_facts.is_ours() && node_facts.phase != NodePhase::Starting && facts.has_passed(end))
            .then_some(RemoveReason::MaxUptime)
    };
    let nodes = facts.pools[pool].nodes.iter();
    let mut due: Vec<_> = nodes.filter_map(|at| Some((*at, reason(&facts.nodes[*at])?))).collect();
    due.sort_by_key(|(at, reason)| {
        let node_facts = &facts.nodes[*at];
        let pods = (config.migration.precedence == Precedence::FewestPods).then(|| node_facts.totals.workloads.pods());
        let zone = node_facts.node.zone().filter(|_| config.migration.precedence == Precedence::Zone);
        (*reason, pods, zone, node_facts.born())
    });
    due
}
