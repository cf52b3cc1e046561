//! Checks nodes and groups against a migration's goal.

use std::time::Duration;

use ebbtide_model::{Goal, Migration, MigrationStatus, Time, Trait};

use crate::facts::{ClusterFacts, GroupFacts, NodeFacts, NodePhase};

pub struct MigrationGoal<'a> {
    pub migration: &'a Migration,
    pub spec: &'a Goal,
    pub pool: usize,
    /// The recorded start of a migration in progress. `None` if the migration starts with this plan.
    pub resumed: Option<Time>,
    pub started: Time,
    pub boot_timeout: Duration,
    /// The fitness of each of the pool's groups.
    groups: Vec<(usize, Fitness)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compliance {
    Meets,
    Fails,
    /// The node is new, and may still come to meet the condition.
    Undecided,
    /// The node does not report the trait. No node is removed on a guess.
    Unknown,
}

/// Whether a group's new nodes will meet the condition. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    Likely,
    /// Only a purchase can tell. The group's live nodes say little, since its image may have changed.
    Possible,
    /// The group's live nodes have an instance type that fails, and nothing suggests that the next node will differ.
    Unlikely,
    /// The config or the provider says that new nodes will fail the condition.
    Never,
}

impl<'a> MigrationGoal<'a> {
    pub fn new(facts: &ClusterFacts<'_>, pool: usize, migration: &'a Migration, spec: &'a Goal) -> Self {
        let (pool_facts, record) = (&facts.pools[pool], &migration.record);
        let resumed = record.progress.started.filter(|_| record.status == MigrationStatus::InProgress);
        let startup_timeout = pool_facts.config.startup_timeout;
        Self {
            migration,
            spec,
            pool,
            resumed,
            started: resumed.unwrap_or(facts.input.now),
            boot_timeout: pool_facts
                .config
                .migration
                .boot_timeout
                .map_or(startup_timeout, |own| own.min(startup_timeout)),
            groups: pool_facts.groups.clone().map(|at| (at, fitness(spec, &facts.groups[at]))).collect(),
        }
    }

    /// Whether the node is in the migration's scope, and so is replaced if it fails the condition.
    pub fn covers(&self, node_facts: &NodeFacts<'_>) -> bool {
        node_facts.is_ours() && self.spec.selector.matches(&node_facts.node.labels)
    }

    pub fn judge(&self, facts: &ClusterFacts<'_>, node_facts: &NodeFacts<'_>) -> Compliance {
        let (condition, node) = (&self.spec.condition, node_facts.node);
        // A controller may label a node some time after it is Ready.
        let may_yet_report = || {
            condition.subject != Trait::Uptime
                && condition.subject.of(node).is_none()
                && node.created.is_some_and(|at| at > self.started && !facts.has_passed(at + self.boot_timeout))
        };
        match condition.is_met_by(node, node_facts.born(), self.migration.created.unwrap_or(self.started)) {
            Some(true) => Compliance::Meets,
            _ if node_facts.phase == NodePhase::Starting || may_yet_report() => Compliance::Undecided,
            Some(false) => Compliance::Fails,
            None => Compliance::Unknown,
        }
    }

    pub fn fitness(&self, group: usize) -> Fitness {
        self.groups.iter().find(|(at, _)| *at == group).map_or(Fitness::Never, |(_, fitness)| *fitness)
    }

    pub fn best_fitness(&self) -> Fitness {
        self.groups.iter().map(|(_, fitness)| *fitness).min().unwrap_or(Fitness::Never)
    }

    /// A replacement node that fails the condition ends the migration, so an unlikely group is tried only if the pool
    /// has no better one.
    pub fn is_worth_trying(&self, group: usize) -> bool {
        self.fitness(group) <= self.best_fitness().clamp(Fitness::Possible, Fitness::Unlikely)
    }

    /// The noncompliant groups whose new nodes would be in the migration's scope, and so would have to be replaced too.
    pub fn covered_noncompliant(&self, facts: &ClusterFacts<'_>) -> Vec<usize> {
        let is_covered =
            |group: &usize| facts.groups[*group].template().is_some_and(|it| self.spec.selector.matches(&it.labels));
        self.noncompliant().filter(is_covered).collect()
    }

    pub fn noncompliant(&self) -> impl Iterator<Item = usize> {
        let best = self.best_fitness();
        self.groups.iter().filter(move |(_, fitness)| *fitness > best).map(|(group, _)| *group)
    }
}

fn fitness(spec: &Goal, group: &GroupFacts<'_>) -> Fitness {
    let condition = &spec.condition;
    let accepts = |labels| condition.accepts(condition.subject.in_labels(labels)?);
    let provided = group.listing().map(|listing| &listing.template.labels);
    let declared = group.identity().into_iter().chain([&group.config.node.labels]).chain(provided).find_map(accepts);
    // Live nodes are evidence only for the instance type, which is specific to a group. Any other label may change with
    // the next node of any group.
    let seen = group.template().filter(|_| condition.subject == Trait::InstanceType);
    // Nodes from before a change of the group's definition say nothing against it.
    let is_current = group.learned().is_some_and(|learned| learned.seen.is_some());
    match (declared, seen.and_then(|template| accepts(&template.labels))) {
        (Some(false), _) => Fitness::Never,
        (Some(true), _) | (_, Some(true)) => Fitness::Likely,
        (None, Some(false)) if is_current => Fitness::Unlikely,
        _ => Fitness::Possible,
    }
}
