//! Reports the free capacity of the cluster and of each pool, and how many more nodes each group may order.

use std::collections::BTreeMap;

use ebbtide_model::config::Mode;
use ebbtide_model::{Name, Resources};
use ebbtide_planner::{Inspector, NodeReport};
use schemars::JsonSchema;
use serde::Serialize;

use super::inventory::{Amounts, Status, Worker, WorkerType, amounts, machines};
use super::{Situation, VERSION};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Capacity {
    pub version: u32,
    /// Of the whole cluster.
    #[serde(flatten)]
    pub room: Room,
    /// Pods that the scheduler has refused.
    pub unschedulable_pods: usize,
    pub pools: Vec<PoolCapacity>,
    /// The shortest and the longest TTL that may be ordered.
    pub min_ttl_hours: f64,
    pub max_ttl_hours: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Room {
    pub permanent_workers: usize,
    pub burst_workers: usize,
    pub workers_by_status: BTreeMap<String, usize>,
    pub allocatable: Amounts,
    pub allocated: Amounts,
    /// What is not allocated on nodes that are ready or busy.
    pub free: Amounts,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PoolCapacity {
    pub name: Name,
    #[serde(flatten)]
    pub room: Room,
    pub groups: Vec<GroupCapacity>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GroupCapacity {
    pub name: Name,
    /// What the config promises of a new node.
    pub allocatable: Amounts,
    /// For an hour.
    pub price: Option<f64>,
    /// How many workers one order may ask for now, and why no more.
    pub can_provision: u32,
    pub limit: String,
}

pub fn capacity(situation: &Situation) -> Capacity {
    let (config, inspector) = (&situation.config, Inspector::new(situation.input()));
    let pools = config.pools.iter().map(|pool| {
        let groups = pool.groups.iter().map(|group| {
            let (can_provision, limit) = match (&group.provider, pool.mode) {
                (None, _) => (0, Some("it has no provider".to_owned())),
                (_, Mode::Observe) => (0, Some("its pool only observes".to_owned())),
                _ => inspector.allowance(&pool.key_of(group), config.provision.max_count),
            };
            GroupCapacity {
                name: group.name.clone(),
                allocatable: amounts(&group.promised().allocatable),
                price: group.price,
                can_provision,
                limit: limit.unwrap_or_else(|| "provision.max_count".into()),
            }
        });
        PoolCapacity {
            name: pool.name.clone(),
            room: room(situation, &inspector, Some(&pool.name)),
            groups: groups.collect(),
        }
    });
    Capacity {
        version: VERSION,
        room: room(situation, &inspector, None),
        unschedulable_pods: situation
            .snapshot
            .cluster
            .unbound_pods
            .values()
            .filter(|pod| pod.is_unschedulable())
            .count(),
        pools: pools.collect(),
        min_ttl_hours: config.provision.min_ttl.as_secs_f64() / 3600.0,
        max_ttl_hours: config.provision.max_ttl.as_secs_f64() / 3600.0,
    }
}

fn room(situation: &Situation, inspector: &Inspector<'_>, pool: Option<&Name>) -> Room {
    let [mut allocatable, mut allocated, mut free] = <[Resources; 3]>::default();
    let mut workers = Vec::new();
    for facts in inspector.nodes().filter(|facts: &NodeReport<'_>| pool.is_none() || facts.pool == pool) {
        let worker = Worker::of_node(situation, &facts, None);
        allocatable += &facts.node.allocatable;
        allocated += facts.allocated;
        if matches!(worker.status, Status::Ready | Status::Busy) {
            free += &facts.node.allocatable.less(facts.allocated).iter().filter(|(_, left)| *left > 0).collect();
        }
        workers.push(worker);
    }
    let nodeless = machines(inspector).filter(|facts| pool.is_none_or(|pool| facts.group.pool == *pool));
    workers.extend(nodeless.map(|facts| Worker::of_machine(&facts)));
    let mut workers_by_status = BTreeMap::new();
    for worker in &workers {
        *workers_by_status.entry(worker.status.to_string()).or_default() += 1;
    }
    let burst_workers = workers.iter().filter(|worker| worker.r#type == WorkerType::Burst).count();
    Room {
        permanent_workers: workers.len() - burst_workers,
        burst_workers,
        workers_by_status,
        allocatable: amounts(&allocatable),
        allocated: amounts(&allocated),
        free: amounts(&free),
    }
}
