//! A migration's goal, held against nodes and groups.

use std::time::Duration;

use ebbtide_model::{Goal, Migration, MigrationStatus, Time, Trait};

use crate::survey::{GroupFacts, Member, Standing, Survey};

pub struct Wanted<'a> {
    pub migration: &'a Migration,
    pub goal: &'a Goal,
    pub pool: usize,
    /// `None` if it starts with this plan.
    pub resumed: Option<Time>,
    pub started: Time,
    pub boot_timeout: Duration,
    /// Each of the pool's groups.
    groups: Vec<(usize, Fitness)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Meets,
    Fails,
    /// It is new, and may yet come to meet it.
    Undecided,
    /// It does not report the trait. No node is removed on a guess.
    Unknown,
}

/// Whether a group's new nodes will meet the condition. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    Likely,
    /// Only buying one tells. Its live nodes say little, since its image may have changed.
    Possible,
    /// Its live nodes are of a machine type that fails, and nothing says that the next will be of another.
    Unlikely,
    /// The config or the provider says that they will not.
    Never,
}

impl<'a> Wanted<'a> {
    pub fn new(survey: &Survey<'_>, pool: usize, migration: &'a Migration, goal: &'a Goal) -> Self {
        let (facts, record) = (&survey.pools[pool], &migration.record);
        let resumed = record.progress.started.filter(|_| record.status == MigrationStatus::InProgress);
        let startup_timeout = facts.config.startup_timeout;
        Self {
            migration,
            goal,
            pool,
            resumed,
            started: resumed.unwrap_or(survey.input.now),
            boot_timeout: facts.config.migration.boot_timeout.map_or(startup_timeout, |own| own.min(startup_timeout)),
            groups: facts.groups.clone().map(|at| (at, fitness(goal, &survey.groups[at]))).collect(),
        }
    }

    /// Whether the node is one that the migration would replace if it failed.
    pub fn covers(&self, member: &Member<'_>) -> bool {
        member.is_ours() && self.goal.selector.matches(&member.node.labels)
    }

    pub fn judge(&self, survey: &Survey<'_>, member: &Member<'_>) -> Outcome {
        let (condition, node) = (&self.goal.condition, member.node);
        // A controller may label a node some time after it is Ready.
        let may_yet_report = || {
            condition.subject != Trait::Uptime
                && condition.subject.of(node).is_none()
                && node.created.is_some_and(|at| at > self.started && !survey.has_passed(at + self.boot_timeout))
        };
        match condition.is_met_by(node, member.born(), self.migration.created.unwrap_or(self.started)) {
            Some(true) => Outcome::Meets,
            _ if member.standing == Standing::Starting || may_yet_report() => Outcome::Undecided,
            Some(false) => Outcome::Fails,
            None => Outcome::Unknown,
        }
    }

    pub fn fitness(&self, group: usize) -> Fitness {
        self.groups.iter().find(|(at, _)| *at == group).map_or(Fitness::Never, |(_, fitness)| *fitness)
    }

    pub fn best_fitness(&self) -> Fitness {
        self.groups.iter().map(|(_, fitness)| *fitness).min().unwrap_or(Fitness::Never)
    }

    /// A successor that fails ends the migration, so an unlikely group is tried only if the pool has no better.
    pub fn is_worth_trying(&self, group: usize) -> bool {
        self.fitness(group) <= self.best_fitness().clamp(Fitness::Possible, Fitness::Unlikely)
    }

    /// The misfits whose new nodes the migration would have to replace.
    pub fn covered_misfits(&self, survey: &Survey<'_>) -> Vec<usize> {
        let is_covered =
            |group: &usize| survey.groups[*group].template().is_some_and(|it| self.goal.selector.matches(&it.labels));
        self.misfits().filter(is_covered).collect()
    }

    pub fn misfits(&self) -> impl Iterator<Item = usize> {
        let best = self.best_fitness();
        self.groups.iter().filter(move |(_, fitness)| *fitness > best).map(|(group, _)| *group)
    }
}

fn fitness(goal: &Goal, group: &GroupFacts<'_>) -> Fitness {
    let condition = &goal.condition;
    let accepts = |labels| condition.accepts(condition.subject.in_labels(labels)?);
    let provided = group.listing().map(|listing| &listing.template.labels);
    let promised = group.identity().into_iter().chain([&group.config.node.labels]).chain(provided).find_map(accepts);
    // A label that one group's newest nodes have may be on every group's next. A machine type is the group's own.
    let seen = group.template().filter(|_| condition.subject == Trait::InstanceType);
    // Nodes from before a change of the group's definition say nothing against it.
    let is_current = group.learned().is_some_and(|learned| learned.seen.is_some());
    match (promised, seen.and_then(|template| accepts(&template.labels))) {
        (Some(false), _) => Fitness::Never,
        (Some(true), _) | (_, Some(true)) => Fitness::Likely,
        (None, Some(false)) if is_current => Fitness::Unlikely,
        _ => Fitness::Possible,
    }
}

impl Member<'_> {
    /// When its machine was launched, or else when it joined.
    pub fn born(&self) -> Option<Time> {
        self.machine.and_then(|machine| machine.created).into_iter().chain(self.node.created).min()
    }

    pub fn is_ours(&self) -> bool {
        self.is_burst && self.group.is_some() && (self.in_selector || self.standing == Standing::Starting)
    }

    /// Whether it was both launched and joined after that time. The API states times in whole seconds.
    pub fn is_newer_than(&self, time: Time) -> bool {
        self.node.created > Some(time) && self.born().is_some_and(|born| born >= time.whole_second())
    }
}
