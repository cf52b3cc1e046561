//! Checks nodes and offerings against a migration's goal.

use std::time::Duration;

use ebbtide_model::{Goal, Migration, MigrationStatus, Time, Trait};

use crate::facts::{ClusterFacts, NodeFacts, NodePhase, Offering, OfferingId, Supply};

pub struct MigrationGoal<'a> {
    pub migration: &'a Migration,
    pub spec: &'a Goal,
    pub pool: usize,
    /// The recorded start of a migration in progress. `None` if the migration starts with this plan.
    pub resumed: Option<Time>,
    pub started: Time,
    pub boot_timeout: Duration,
    /// The fitness of each of the pool's offerings.
    offerings: Vec<(OfferingId, Fitness)>,
    best_fitness: Fitness,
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

/// Whether an offering's new nodes will meet the condition. The best comes first.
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
        let offerings: Vec<_> =
            facts.offerings.of_pool(pool).iter().map(|it| (it.id, fitness(facts, spec, it))).collect();
        let on_offer = offerings.iter().filter(|(id, _)| facts.offerings[*id].supply != Supply::Withheld);
        Self {
            best_fitness: on_offer.map(|(_, fitness)| *fitness).min().unwrap_or(Fitness::Never),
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
            offerings,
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

    pub fn fitness(&self, offering: OfferingId) -> Fitness {
        self.offerings.binary_search_by_key(&offering, |(id, _)| *id).map_or(Fitness::Never, |at| self.offerings[at].1)
    }

    pub fn best_fitness(&self) -> Fitness {
        self.best_fitness
    }

    /// A replacement node that fails the condition ends the migration, so an unlikely offering is tried only if the pool
    /// has no better one.
    pub fn is_worth_trying(&self, offering: OfferingId) -> bool {
        self.fitness(offering) <= self.best_fitness().clamp(Fitness::Possible, Fitness::Unlikely)
    }

    /// The groups of the noncompliant offerings whose new nodes would be in the migration's scope, and so would have to be replaced too.
    pub fn covered_noncompliant(&self, facts: &ClusterFacts<'_>) -> Vec<usize> {
        let is_covered =
            |id: &OfferingId| facts.offerings[*id].template().is_some_and(|it| self.spec.selector.matches(&it.labels));
        self.noncompliant().filter(is_covered).map(|id| facts.offerings[id].group).collect()
    }

    pub fn noncompliant(&self) -> impl Iterator<Item = OfferingId> {
        let best = self.best_fitness();
        self.offerings.iter().filter(move |(_, fitness)| *fitness > best).map(|(offering, _)| *offering)
    }
}

fn fitness(facts: &ClusterFacts<'_>, spec: &Goal, offering: &Offering) -> Fitness {
    let (condition, group) = (&spec.condition, &facts.groups[offering.group]);
    let accepts = |labels| condition.accepts(condition.subject.in_labels(labels)?);
    let provided = group.listing().map(|listing| &listing.template.labels);
    let declared = [offering.identity(), &group.config.node.labels].into_iter().chain(provided).find_map(accepts);
    // Live nodes are evidence only for the instance type, which is specific to a group. Any other label may change with
    // the next node of any group.
    let seen = offering.template().filter(|_| condition.subject == Trait::InstanceType);
    // Nodes from before a change of the group's definition say nothing against it.
    let is_current = offering.observed().is_some_and(|observed| observed.seen.is_some());
    match (declared, seen.and_then(|template| accepts(&template.labels))) {
        (Some(false), _) => Fitness::Never,
        (Some(true), _) | (_, Some(true)) => Fitness::Likely,
        (None, Some(false)) if is_current => Fitness::Unlikely,
        _ => Fitness::Possible,
    }
}
