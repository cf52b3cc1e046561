//! Migrations and `max_uptime`: which nodes are due to be replaced, and how each migration stands.
//!
//! Nothing here is remembered but what stands on the NodeMigration, and the nodes show the rest. So a restart loses
//! nothing. `shrink/turns.rs` does the replacing.

mod course;
mod report;
mod wanted;

use std::collections::BTreeMap;

use ebbtide_model::config::{Mode, Precedence};
use ebbtide_model::{Migration, MigrationRecord, MigrationStatus};

use super::survey::{Member, Standing, Survey};
use super::{MigrationPlan, Purpose, RemoveReason};

pub use report::report;
pub use wanted::{Fitness, Outcome, Wanted};

#[derive(Default)]
pub struct Migrations<'a> {
    /// By pool, for those that have a migration in progress or a `max_uptime`.
    rolls: BTreeMap<usize, Roll<'a>>,
    /// One for each open NodeMigration.
    plans: Vec<MigrationPlan>,
}

/// What is being replaced in one pool.
pub struct Roll<'a> {
    pub current: Option<Current<'a>>,
    /// The members to replace, in their order. Those that are draining already are among them.
    pub due: Vec<(usize, RemoveReason)>,
}

/// A migration that is in progress, or that completes unless this plan undoes its work.
pub struct Current<'a> {
    pub wanted: Wanted<'a>,
    /// Why none of its nodes may be taken up now. Drains that are under way go on.
    pub delay: Option<String>,
    pub holds_scale_down: bool,
    /// Whether this plan's findings are written to its object.
    pub is_recorded: bool,
}

impl<'a> Migrations<'a> {
    pub fn assess(survey: &Survey<'a>) -> Self {
        let mut all = Self::default();
        let mut open: Vec<_> = survey.cluster.migrations.values().filter(|it| it.record.status.is_open()).collect();
        open.sort_by_key(|it| (it.record.status != MigrationStatus::InProgress, it.created));
        let mut current = BTreeMap::new();
        for migration in open {
            all.take_up(survey, migration, &mut current);
        }
        for (pool, facts) in survey.pools.iter().enumerate() {
            let current = current.remove(&pool);
            if current.is_some() || facts.config.max_uptime.is_some() {
                all.rolls.insert(pool, Roll { due: due(survey, pool, current.as_ref()), current });
            }
        }
        all
    }

    pub fn roll(&self, pool: usize) -> Option<&Roll<'a>> {
        self.rolls.get(&pool)
    }

    /// The groups whose new nodes are less likely than others' to meet their pool's migration.
    pub fn misfits(&self) -> Vec<usize> {
        let wanted = self.rolls.values().filter_map(|roll| Some(&roll.current.as_ref()?.wanted));
        wanted.flat_map(Wanted::misfits).collect()
    }

    /// The name of the migration that holds the pool's scale-down.
    pub fn holding(&self, pool: usize) -> Option<&str> {
        let current = self.roll(pool)?.current.as_ref().filter(|current| current.holds_scale_down)?;
        Some(&current.wanted.migration.name)
    }

    pub fn is_due(&self, survey: &Survey<'_>, member: &Member<'_>) -> bool {
        let roll = member.pool.and_then(|pool| self.roll(pool));
        roll.is_some_and(|roll| roll.due.iter().any(|(at, _)| survey.members[*at].node.name == member.node.name))
    }

    fn take_up(&mut self, survey: &Survey<'a>, migration: &'a Migration, current: &mut BTreeMap<usize, Current<'a>>) {
        let pool = survey.pools.iter().position(|pool| pool.config.name == migration.pool);
        let acts = |pool: usize| survey.pools[pool].config.mode != Mode::Observe;
        // While some pool only observes, another autoscaler is at work, and may have pools that we do not know.
        let writes = survey.input.purpose == Purpose::Loop
            && pool.map_or(!survey.pools.is_empty() && (0..survey.pools.len()).all(acts), acts);
        let mut remark = None;
        let record = match (course::admit(survey, migration, pool), pool.and_then(|pool| current.get(&pool))) {
            (Err(_), _) if pool.is_none() && course::may_be_anothers(survey, migration) => {
                remark = Some("its pool is not in the config, so it is left alone".to_owned());
                migration.record.clone()
            }
            (Err(why), _) => course::ended(migration.record.clone(), MigrationStatus::Skipped, why),
            (Ok(_), Some(other)) => {
                remark = Some(format!("it waits for {}", other.wanted.migration.name));
                MigrationRecord { status: MigrationStatus::Pending, ..migration.record.clone() }
            }
            (Ok((pool, goal)), None) => {
                let wanted = Wanted::new(survey, pool, migration, goal);
                let record = course::advance(survey, &wanted);
                // Only the finished plan shows whether a floor brings back what was replaced. See `report`.
                let may_reopen = record.status == MigrationStatus::Completed
                    && record.progress.done > 0
                    && !wanted.covered_misfits(survey).is_empty();
                if record.status == MigrationStatus::InProgress || may_reopen {
                    current.insert(pool, Current::new(survey, wanted, &record, writes));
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
    fn new(survey: &Survey<'_>, wanted: Wanted<'a>, record: &MigrationRecord, writes: bool) -> Self {
        let (settings, progress) = (&survey.pools[wanted.pool].config.migration, &record.progress);
        let stored = &wanted.migration.record;
        // If its start cannot be written, nor could its failure be.
        let delay = if writes && (stored.status, stored.progress.started) != (record.status, progress.started) {
            Some("its start is not yet recorded".to_owned())
        } else {
            // The API server states whole seconds, so a node that joined any sooner would pass for an old one.
            let begins = if writes { progress.attempt.begins.next_second() } else { progress.attempt.begins };
            (!survey.has_passed(begins)).then(|| match progress.note.as_str() {
                "" => format!("it begins at {begins}"),
                note => format!("{note}; the next attempt begins at {begins}"),
            })
        };
        // Scale-down would take prescaled room away again, and may buy from the very group that is being left.
        let holds_scale_down =
            settings.hold_scale_down || settings.prescaling.of(100) > 0 || wanted.misfits().next().is_some();
        Self { wanted, delay, holds_scale_down, is_recorded: writes }
    }
}

/// A migration's nodes come before those that are only too old.
fn due(survey: &Survey<'_>, pool: usize, current: Option<&Current<'_>>) -> Vec<(usize, RemoveReason)> {
    let config = survey.pools[pool].config;
    let reason = |member: &Member<'_>| {
        if current.is_some_and(|it| it.wanted.covers(member) && it.wanted.judge(survey, member) == Outcome::Fails) {
            return Some(RemoveReason::Migration);
        }
        let end = member.born()? + config.max_uptime?;
        (member.is_ours() && member.standing != Standing::Starting && survey.has_passed(end))
            .then_some(RemoveReason::MaxUptime)
    };
    let members = survey.pools[pool].members.iter();
    let mut due: Vec<_> = members.filter_map(|at| Some((*at, reason(&survey.members[*at])?))).collect();
    due.sort_by_key(|(at, reason)| {
        let member = &survey.members[*at];
        let pods = (config.migration.precedence == Precedence::FewestPods).then(|| member.totals.workloads.pods());
        let zone = member.node.zone().filter(|_| config.migration.precedence == Precedence::Zone);
        (*reason, pods, zone, member.born())
    });
    due
}
