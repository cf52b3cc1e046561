//! The gauges that describe the last plan. A pass only keeps the plan's figures, and a scrape pays for the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::{Config, Pool};
use ebbtide_model::snapshot::{ClusterState, Residents};
use ebbtide_model::{GroupKey, Labels, MigrationStatus, Name, Node, Resources, Selector, natural_amount};
use ebbtide_planner::{Home, KeepReason, Plan, PoolPlan};

use super::catalog::*;
use super::registry::Registry;

#[derive(Default)]
pub(super) struct PlanGauges {
    samples: Vec<(&'static Metric, Vec<String>, f64)>,
    cluster: Arc<ClusterState>,
    pending: BTreeMap<GroupKey, Resources>,
    kept: Vec<(Name, KeepReason)>,
}

impl PlanGauges {
    pub fn new(plan: &Plan, cluster: &Arc<ClusterState>) -> Self {
        let mut gauges = Self { cluster: cluster.clone(), ..Self::default() };
        plan.pools.iter().for_each(|pool| gauges.add_pool(pool));
        gauges.add_migrations(plan, cluster);
        gauges.push(&PLACED, &[], plan.placed.len() as f64);
        for ((pool, reason), pods) in tally(plan.unplaced.iter().map(|pod| (pod.pool.as_deref(), pod.reason))) {
            gauges.push(&UNPLACED, &[pool.unwrap_or_default(), reason.into()], pods);
        }
        for (reason, pods) in tally(plan.ignored.iter().map(|pod| pod.reason)) {
            gauges.push(&IGNORED, &[reason.into()], pods);
        }
        for brake in &plan.brakes {
            gauges.push(&BRAKES, &[&brake.pool, brake.group.as_deref().unwrap_or_default(), brake.kind.into()], 1.0);
        }
        for placed in &plan.placed {
            if let Home::Ordered { group, .. } | Home::New { group, .. } = &placed.home
                && let Some(pod) = cluster.unbound_pods.get(&placed.pod)
            {
                *gauges.pending.entry(group.clone()).or_default() += &pod.spec.requests;
            }
        }
        gauges
    }

    fn push(&mut self, metric: &'static Metric, labels: &[&str], value: f64) {
        self.samples.push((metric, labels.iter().map(|&label| label.to_owned()).collect(), value));
    }

    fn add_migrations(&mut self, plan: &Plan, cluster: &ClusterState) {
        for migration in cluster.migrations.values() {
            let pool = plan.pools.iter().find(|pool| pool.name == migration.pool).map_or("", |pool| &pool.name);
            self.push(&MIGRATIONS, &[pool, migration.record.status.into()], 1.0);
        }
        for migration in plan.migrations.iter().filter(|it| it.status == MigrationStatus::InProgress) {
            let waiting = migration.left.saturating_sub(migration.leaving);
            self.push(&MIGRATION_NODES, &[&migration.pool, "waiting"], waiting.into());
            self.push(&MIGRATION_NODES, &[&migration.pool, "leaving"], migration.leaving.into());
        }
    }

    fn add_pool(&mut self, plan: &PoolPlan) {
        let pool = plan.name.as_str();
        for (resource, usage) in &plan.resources {
            self.push(&POOL_CAPACITY, &[pool, resource], usage.total);
            self.push(&POOL_ALLOCATED, &[pool, resource], usage.allocated);
            self.push(&POOL_DAEMONSETS, &[pool, resource], usage.daemonsets);
            self.push(&POOL_PENDING, &[pool, resource], usage.pending);
        }
        self.push(&POOL_NODES, &[pool], (plan.keep.len() + plan.reclaim.len() + plan.remove.len()) as f64);
        self.push(&POOL_TARGET, &[pool], plan.target.into());
        plan.price.into_iter().for_each(|price| self.push(&POOL_PRICE, &[pool], price));
        plan.idle_price.into_iter().for_each(|price| self.push(&POOL_IDLE_PRICE, &[pool], price));
        for group in &plan.groups {
            let n = group.nodes;
            let states = [("starting", n.starting), ("ready", n.ready), ("unready", n.unready), ("leaving", n.leaving)];
            for (state, count) in states {
                self.push(&GROUP_NODES, &[pool, &group.name, state], count.into());
            }
            self.push(&GROUP_TARGET, &[pool, &group.name], group.target.into());
            if let Some((all, idle)) = group.bill {
                self.push(&GROUP_PRICE, &[pool, &group.name], all);
                self.push(&GROUP_IDLE_PRICE, &[pool, &group.name], idle);
            }
        }
        plan.add.iter().for_each(|add| self.push(&PLANNED, &[pool, "add", add.reason.into()], add.count.into()));
        let reclaim = plan.reclaim.iter().map(|it| ("reclaim", <&str>::from(it.reason)));
        let remove = plan.remove.iter().map(|it| ("remove", it.reason.into()));
        let destroy = plan.destroy.iter().map(|it| ("destroy", it.reason.into()));
        for ((action, reason), nodes) in tally(reclaim.chain(remove).chain(destroy)) {
            self.push(&PLANNED, &[pool, action, reason], nodes);
        }
        for (reason, nodes) in tally(plan.keep.iter().map(|keep| keep.reason)) {
            self.push(&KEPT, &[pool, reason.into()], nodes);
        }
        self.kept.extend(plan.keep.iter().map(|keep| (keep.node.clone(), keep.reason)));
    }

    pub fn write(&self, config: &Config, registry: &Registry) {
        for (metric, labels, value) in &self.samples {
            registry.add(metric, &labels.iter().map(String::as_str).collect::<Vec<_>>(), *value);
        }
        let pools = PoolFinder::new(config);
        let mut nodes_by_pool = BTreeMap::<&Name, Vec<_>>::new();
        for node in self.cluster.nodes.values() {
            if let Some(pool) = pools.find(&node.labels) {
                nodes_by_pool.entry(&pool.name).or_default().push(node);
            }
        }
        let kept: BTreeMap<_, _> = self.kept.iter().map(|(node, reason)| (node, *reason)).collect();
        for (key, _, group) in config.groups() {
            let selector = group.selector();
            let of_pool = nodes_by_pool.get(&key.pool).into_iter().flatten();
            let nodes: Vec<&Node> =
                of_pool.map(|node| &***node).filter(|node| selector.matches(&node.labels)).collect();
            self.write_usage(&key, &nodes, registry);
            for (reason, count) in tally(nodes.iter().filter_map(|node| kept.get(&node.name))) {
                registry.add(&GROUP_KEPT, &[&key.pool, &key.group, reason.into()], count);
            }
        }
    }

    fn write_usage(&self, key: &GroupKey, nodes: &[&Node], registry: &Registry) {
        let (mut capacity, mut allocated) = (Resources::default(), Resources::default());
        for node in nodes {
            let pods = self.cluster.bound_pods.get(&node.name).map_or(Residents::none(), |pods| pods);
            let requests = &pods.totals().allocated;
            capacity += &node.allocatable;
            allocated += requests;
        }
        let pending = self.pending.get(key).cloned().unwrap_or_default();
        for (metric, amounts) in [(&GROUP_CAPACITY, capacity), (&GROUP_ALLOCATED, allocated), (&GROUP_PENDING, pending)]
        {
            for (resource, amount) in amounts.iter() {
                registry.add(metric, &[&key.pool, &key.group, resource], natural_amount(resource, amount));
            }
        }
    }
}

/// Which pool a node belongs to.
pub(super) struct PoolFinder<'a>(Vec<(Selector, &'a Pool)>);

impl<'a> PoolFinder<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self(config.pools.iter().map(|pool| (pool.selector(), pool)).collect())
    }

    pub fn find(&self, labels: &Labels) -> Option<&'a Pool> {
        self.0.iter().find(|(selector, _)| selector.matches(labels)).map(|&(_, pool)| pool)
    }
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, f64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1.0);
    counts
}
