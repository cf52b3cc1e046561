//! Lists every node, and every machine that has no Node.

use std::collections::BTreeMap;

use ebbtide_model::snapshot::Answer;
use ebbtide_model::{GroupKey, MachineState, Name, Resources, Selector, Time, UsageError, keys, natural_amount};
use ebbtide_planner::{Inspector, MachineReport, NodeReport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::details::{Description, Descriptions};
use super::drain::pin_of;
use super::{Situation, VERSION};

/// By resource name: cores for CPU, and whole units for the rest.
pub type Amounts = BTreeMap<Name, f64>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Inventory {
    pub version: u32,
    /// Nodes by name, and then machines with no Node.
    pub nodes: Vec<Worker>,
    /// Machines that were ordered and that their provider does not list yet.
    pub on_order: Vec<OnOrder>,
    /// Groups whose provider did not answer. Their machines with no Node are missing.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct OnOrder {
    pub pool: Name,
    pub group: Name,
    pub count: u32,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Worker {
    /// The Node's name, or the machine's if it has no Node.
    pub name: Name,
    pub has_node: bool,
    pub status: Status,
    pub r#type: WorkerType,
    pub pool: Option<Name>,
    pub group: Option<Name>,
    /// Its provider's name for it, if a provider was asked.
    pub machine: Option<Name>,
    /// It is neither cordoned nor being removed.
    pub schedulable: bool,
    pub region: Option<Name>,
    pub zone: Option<Name>,
    pub instance_type: Option<Name>,
    pub internal_ip: Option<String>,
    pub capacity: Amounts,
    pub allocatable: Amounts,
    /// What its pods request.
    pub allocated: Amounts,
    pub gpus: Gpus,
    /// Unfinished pods, daemons included.
    pub pods: usize,
    /// The pods that a drain refuses to evict unless it is forced.
    pub pinned_pods: usize,
    /// That of its largest pod: 2 × cores + GB.
    pub score: f64,
    #[schemars(with = "Option<String>")]
    pub created: Option<Time>,
    /// When its TTL ends.
    #[schemars(with = "Option<String>")]
    pub ttl: Option<Time>,
    /// It was ordered by hand, and is not scaled down before its TTL ends.
    pub reserved: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// Ready, with no pods but daemons and mirror pods.
    Ready,
    /// Ready, with pods that a drain would have to move.
    Busy,
    /// Cordoned, or being removed.
    Draining,
    #[default]
    NotReady,
    /// Booting, or joined and not yet usable.
    Provisioning,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[schemars(inline)]
pub enum WorkerType {
    Permanent,
    #[default]
    Burst,
}

/// Allocatable.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Gpus {
    pub nvidia: i64,
    pub amd: i64,
}

#[derive(Default)]
pub struct Filter {
    pub r#type: Option<WorkerType>,
    pub pool: Option<Name>,
    /// A machine with no Node is matched by the labels that it is meant to join with.
    pub selector: Selector,
}

pub fn list(situation: &Situation, descriptions: &Descriptions, filter: &Filter) -> Result<Inventory, UsageError> {
    let config = &situation.config;
    if let Some(pool) = filter.pool.as_ref().filter(|pool| config.pool(pool).is_none()) {
        let known: Vec<_> = config.pools.iter().map(|pool| pool.name.as_str()).collect();
        return Err(UsageError(format!("there is no pool {pool:?}; the pools are {}", known.join(", "))));
    }
    let admits = |r#type, pool: Option<&Name>| {
        filter.r#type.is_none_or(|wanted| wanted == r#type) && filter.pool.as_ref().is_none_or(|own| Some(own) == pool)
    };
    let is_wanted = |key: &GroupKey| {
        config.groups().any(|(own, pool, group)| {
            let mut labels = group.node.labels.clone();
            labels.insert(keys::WORKER_TYPE, keys::BURST);
            labels.overlay(&pool.identity_labels(group));
            own == *key && admits(WorkerType::Burst, Some(&pool.name)) && filter.selector.matches(&labels)
        })
    };
    let inspector = Inspector::new(situation.input());
    let matching = inspector.nodes().filter(|facts| filter.selector.matches(&facts.node.labels));
    let nodes = matching.map(|facts| Worker::of_node(situation, &facts, descriptions.of(&facts.node.name)));
    let mut nodes: Vec<_> = nodes.filter(|worker| admits(worker.r#type, worker.pool.as_ref())).collect();
    nodes.extend(machines(&inspector).filter(|facts| is_wanted(facts.group)).map(|facts| Worker::of_machine(&facts)));

    let mut inventory = Inventory { version: VERSION, nodes, on_order: Vec::new(), warnings: Vec::new() };
    for (key, view) in &situation.snapshot.groups {
        let count = view.ordered + view.latest().map_or(0, |listing| listing.unfilled());
        if count > 0 && is_wanted(key) {
            inventory.on_order.push(OnOrder { pool: key.pool.clone(), group: key.group.clone(), count });
        }
        if let Answer::Failed { error, .. } = &view.answer {
            inventory.warnings.push(format!("the machines of {key} could not be listed: {error}"));
        }
    }
    Ok(inventory)
}

/// The machines with no Node, without the loop's placeholders for cancelled orders.
pub(super) fn machines<'a>(inspector: &'a Inspector<'_>) -> impl Iterator<Item = MachineReport<'a>> {
    inspector.nodeless().filter(|facts| !facts.machine.is_placeholder())
}

impl Worker {
    pub(super) fn of_node(situation: &Situation, facts: &NodeReport<'_>, description: Option<&Description>) -> Self {
        let (node, config) = (facts.node, &situation.config);
        // Groups that are inferred without a config include every worker, removable or not, so go by the node's own
        // labels and annotations.
        let (is_burst, group) = match situation.is_inferred {
            true => (node.is_burst(false), node.labels.get(keys::GROUP)),
            false => (facts.is_burst, facts.group.map(|key| &key.group)),
        };
        let schedulable = !node.cordoned && !facts.is_leaving;
        let status = if !schedulable {
            Status::Draining
        } else if facts.is_starting && is_burst {
            Status::Provisioning
        } else if !node.ready {
            Status::NotReady
        } else if facts.pods.iter().any(|pod| pod.must_leave()) {
            Status::Busy
        } else {
            Status::Ready
        };
        let pool = facts.pool.and_then(|name| config.pool(name));
        let by_group = || Some(node.created? + pool?.group(group?)?.ttl?).filter(|_| is_burst);
        Self {
            name: node.name.clone(),
            has_node: true,
            status,
            r#type: if is_burst { WorkerType::Burst } else { WorkerType::Permanent },
            pool: facts.pool.cloned(),
            group: group.cloned(),
            machine: facts.machine.map(|machine| machine.id.clone()),
            schedulable,
            region: node.labels.get(keys::REGION).or_else(|| node.labels.get(keys::BETA_REGION)).cloned(),
            zone: node.zone().cloned(),
            instance_type: node.instance_type().cloned(),
            internal_ip: description.and_then(Description::internal_ip),
            capacity: amounts(&node.capacity),
            allocatable: amounts(&node.allocatable),
            allocated: amounts(facts.allocated),
            gpus: Gpus { nvidia: node.allocatable.get("nvidia.com/gpu"), amd: node.allocatable.get("amd.com/gpu") },
            pods: facts.pods.iter().filter(|pod| pod.occupies()).count(),
            pinned_pods: facts.pods.iter().filter_map(|pod| pin_of(config, pool, pod, situation.now)).count(),
            score: facts.score,
            created: node.created,
            ttl: node.ttl().map_or_else(by_group, Result::ok),
            reserved: node.annotations.has(keys::RESERVED, "true"),
        }
    }

    pub(super) fn of_machine(facts: &MachineReport<'_>) -> Self {
        let machine = facts.machine;
        Self {
            name: machine.id.clone(),
            status: match machine.state {
                MachineState::Deleting => Status::Draining,
                _ if facts.is_booting => Status::Provisioning,
                _ => Status::NotReady,
            },
            pool: Some(facts.group.pool.clone()),
            group: Some(facts.group.group.clone()),
            machine: Some(machine.id.clone()),
            created: machine.created,
            ..Self::default()
        }
    }
}

pub(super) fn amounts(resources: &Resources) -> Amounts {
    resources.iter().map(|(name, amount)| (name.into(), natural_amount(name, amount))).collect()
}
