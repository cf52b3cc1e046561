//! A copy of the cluster and of the config, on which plans are carried out at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::{Config, Mode, Pool, ScaleDown};
use ebbtide_model::snapshot::{ClusterState, GroupView, Object, ObjectId, Snapshot};
use ebbtide_model::{Catalogue, GroupKey, Listing, Machine, MachineState, Name, Node, Pod, Role, Time, keys};

use crate::facts::ClusterFacts;
use crate::migration::Migrations;
use crate::pass::{self, Choices};
use crate::scale_down::Effort;
use crate::{Input, Memory, Purpose};

#[derive(Clone)]
pub struct Trial {
    pub config: Config,
    pub cluster: Arc<ClusterState>,
    /// Every group has one, so that a new node belongs to its group whatever the selectors say.
    pub listings: BTreeMap<GroupKey, Listing>,
    pub memory: Memory,
    /// How many nodes have been added. New nodes are numbered.
    pub added: usize,
    now: Time,
    seed: u64,
}

impl Trial {
    /// Leaves out all that only delays a removal, or that replaces a node by its like. `catalogue` serves the groups
    /// with `requirements` whose provider has sent none.
    pub fn new(input: Input<'_>, catalogue: Option<&Arc<Catalogue>>) -> Self {
        let facts = ClusterFacts::new(input);
        let mut listings = Vec::new();
        for group in &facts.groups {
            let listed = group.listing().map(|listing| Listing::clone(listing)).unwrap_or_default();
            let catalogue = listed.catalogue.or(catalogue.filter(|_| group.config.requirements.is_some()).cloned());
            let (machines, target, unsettled, launch_failure) = Default::default();
            listings.push(Listing { machines, target, unsettled, launch_failure, catalogue, ..listed });
        }
        for node in &facts.nodes {
            let (offering, weight) = node.machine.map(|it| (it.offering.clone(), it.weight)).unwrap_or_default();
            if let Some(group) = node.group {
                listings[group].machines.push(Machine { weight, ..machine_of(&node.node.name, offering) });
            }
        }
        let mut config = input.config.clone();
        config.pools.iter_mut().for_each(drop_delays);
        Self {
            config,
            cluster: Arc::new(at_rest(facts.cluster)),
            listings: facts.groups.iter().map(|group| group.key.clone()).zip(listings).collect(),
            memory: input.memory.only_templates(),
            added: 0,
            now: input.now,
            seed: input.seed,
        }
    }

    pub fn cluster_mut(&mut self) -> &mut ClusterState {
        Arc::make_mut(&mut self.cluster)
    }

    /// Runs the planner up to admission. `effort` is asked for each pool, by its index.
    pub fn choose<T>(&self, effort: impl Fn(usize) -> Effort, read: impl for<'a> FnOnce(Choices<'a>) -> T) -> T {
        let groups = self.listings.iter().map(|(key, listing)| (key.clone(), GroupView::listed(listing.clone())));
        let snapshot = &Snapshot { cluster: self.cluster.clone(), groups: groups.collect() };
        let mut memory = self.memory.clone();
        for (at, pool) in self.config.pools.iter().enumerate() {
            memory.hints.pools.entry(pool.name.clone()).or_default().search = effort(at).as_history(self.now);
        }
        let (config, memory, now, seed) = (&self.config, &memory, self.now, self.seed);
        let mut facts =
            ClusterFacts::new(Input { config, snapshot, memory, brakes: &[], purpose: Purpose::Preview, now, seed });
        let migrations = Migrations::assess(&mut facts);
        read(pass::choose(&facts, &migrations))
    }
}

pub fn machine_of(node: &Name, offering: Option<Name>) -> Machine {
    Machine {
        id: node.clone(),
        node_ref: Some(node.clone()),
        state: MachineState::Running,
        offering,
        ..Machine::default()
    }
}

fn drop_delays(pool: &mut Pool) {
    let defaults = ScaleDown::default();
    let ScaleDown { after, min_age, windows, .. } = &mut pool.scale_down;
    (*after, *min_age, *windows) = (defaults.after, defaults.min_age, defaults.windows);
    // A passive drain waits for pods to end, and no pod of a snapshot does.
    pool.scale_down.empty_only |= std::mem::take(&mut pool.drain.passive);
    pool.mode = if pool.mode == Mode::GrowOnly { Mode::GrowOnly } else { Mode::Active };
    (pool.max_add, pool.max_uptime, pool.scale_up.after) = Default::default();
    pool.disruption_budgets.retain(|budget| budget.window.is_none());
    pool.groups.iter_mut().for_each(|group| group.ttl = None);
}

/// The cluster without the pods that are on their way out, our steering taints, and what would start a rollout.
fn at_rest(cluster: &ClusterState) -> ClusterState {
    let mut rest = ClusterState { migrations: Arc::default(), ..cluster.clone() };
    let is_passing = |pod: &&Pod| pod.is_superseded() || pod.node.is_none() && pod.spec.role != Role::Workload;
    for pod in cluster.pods().filter(is_passing) {
        rest.remove(&ObjectId::Pod { key: pod.key(), node: pod.node.clone() });
    }
    for node in cluster.nodes.values().filter(|node| !node.taints.is_empty() || !node.conditions.is_empty()) {
        let mut node = Node { conditions: Vec::new(), ..Node::clone(node) };
        node.taints.retain(|taint| !keys::STEERING_TAINTS.contains(&taint.key.as_str()));
        rest.upsert(Object::Node(Arc::new(node)));
    }
    rest
}
