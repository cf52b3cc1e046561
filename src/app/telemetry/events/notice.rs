//! What is worth an Event, and on which object.

use std::time::Duration;

use ebbtide_adapters::kubernetes::state_name;
use ebbtide_controller::LoopEvent;
use ebbtide_model::config::{Config, Mode};
use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{Name, ObjectKey};
use ebbtide_planner::{Home, Plan, UnplacedReason};
use rustc_hash::FxHashMap;

use crate::telemetry::is_ordinary;

/// So that one large workload does not keep the others from being heard.
const PODS_OF_A_WORKLOAD_AT_ONCE: u32 = 10;
const LONGEST_BACKLOG: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Subject {
    pub kind: &'static str,
    pub namespace: Option<Name>,
    pub name: Name,
    pub uid: Option<Name>,
}

/// What makes two Events the same one. Their notes may differ, since a detail holds times and amounts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Topic {
    pub subject: Subject,
    /// The Event's own `reason`.
    pub event: &'static str,
    /// The plan's reason, or the like. The note begins with it.
    pub cause: Name,
}

#[derive(Clone, Debug)]
pub(super) struct Notice {
    pub topic: Topic,
    pub is_warning: bool,
    pub detail: String,
}

/// Names the subjects of Events as of one plan.
pub(super) struct Scene<'a> {
    pub config: &'a Config,
    pub cluster: &'a ClusterState,
}

impl Scene<'_> {
    fn acts(&self, pool: &Name) -> bool {
        self.config.pool(pool).is_some_and(|pool| pool.mode != Mode::Observe)
    }

    fn node(&self, name: &Name) -> Subject {
        let uid = self.cluster.nodes.get(name).map(|node| node.uid.clone());
        Subject { kind: "Node", namespace: None, name: name.clone(), uid }
    }

    fn pod(&self, key: &ObjectKey, node: Option<&Name>) -> Subject {
        let pod = node.map_or_else(|| self.cluster.unbound_pods.get(key), |node| self.cluster.pod_on(node, key));
        let uid = pod.map(|pod| pod.uid.clone());
        Subject { kind: "Pod", namespace: Some(key.namespace.clone()), name: key.name.clone(), uid }
    }

    /// A pool is no object, so its ConfigMap stands for it.
    fn pool(&self, pool: &Name) -> Subject {
        let namespace = Some(self.config.state_namespace.clone());
        Subject { kind: "ConfigMap", namespace, name: state_name(pool).into(), uid: None }
    }

    /// What the plan says that has not been told, the most pressing first, and no more than a backlog's worth.
    pub fn standing(&self, plan: &Plan, is_told: &dyn Fn(&Topic) -> bool) -> Vec<Notice> {
        let brakes = plan.brakes.iter().filter(|brake| self.acts(&brake.pool)).map(|brake| {
            let subject = brake.node.as_ref().map_or_else(|| self.pool(&brake.pool), |node| self.node(node));
            let cause =
                brake.group.as_ref().map_or(brake.kind.to_string(), |group| format!("{} on {group}", brake.kind));
            notice(subject, "BrakeOn", cause, brake.detail.clone()).warning()
        });
        let pools = plan.pools.iter().filter(|pool| self.acts(&pool.name));
        let kept = pools.flat_map(|pool| &pool.keep).filter(|keep| !is_ordinary(keep.reason));
        let kept = kept.map(|keep| notice(self.node(&keep.node), "NodeKept", keep.reason, keep.detail.to_string()));
        let brakes = brakes.filter(|notice| !is_told(&notice.topic));
        let kept = kept.filter(|notice| !is_told(&notice.topic));
        brakes.chain(self.of_pods(plan, is_told)).chain(kept).take(LONGEST_BACKLOG).collect()
    }

    fn of_pods<'a>(&'a self, plan: &'a Plan, is_told: &'a dyn Fn(&Topic) -> bool) -> impl Iterator<Item = Notice> {
        let some_pool_acts = self.config.pools.iter().any(|pool| pool.mode != Mode::Observe);
        let unplaced = plan.unplaced.iter().filter(move |it| {
            it.reason != UnplacedReason::Waiting && it.pool.as_ref().map_or(some_pool_acts, |pool| self.acts(pool))
        });
        let unplaced = unplaced.map(|it| (&it.pod, "NoScaleUp", <&str>::from(it.reason), Err(&it.detail)));
        let placed = plan.placed.iter().filter_map(|placed| match &placed.home {
            Home::Ordered { group, .. } | Home::New { group, .. } if self.acts(&group.pool) => {
                Some((&placed.pod, "TriggeredScaleUp", "pending-pods", Ok(group)))
            }
            _ => None,
        });
        let mut by_workload = FxHashMap::default();
        unplaced.chain(placed).filter_map(move |(key, event, cause, outcome)| {
            let queued = by_workload.entry(self.cluster.unbound_pods.get(key)?.spec.id()).or_insert(0);
            if *queued == PODS_OF_A_WORKLOAD_AT_ONCE {
                return None;
            }
            let topic =
                Some(Topic { subject: self.pod(key, None), event, cause: cause.into() }).filter(|it| !is_told(it))?;
            *queued += 1;
            let detail =
                outcome.map_or_else(String::clone, |group| format!("it is planned on a new machine of {group}"));
            Some(Notice { topic, is_warning: outcome.is_err(), detail })
        })
    }

    /// Only a pool that acts takes steps, but any pool can fail at one.
    pub fn of_step(&self, what: &LoopEvent) -> Option<Notice> {
        Some(match what {
            LoopEvent::Ordered { group, count, reason } => {
                notice(self.pool(&group.pool), "MachinesOrdered", reason, format!("{count} of {group}"))
            }
            LoopEvent::Joined { .. } => return None,
            LoopEvent::DrainBegan { group, node, reason } => {
                notice(self.node(node), "DrainBegan", reason, format!("it is leaving {group}"))
            }
            LoopEvent::SurgeBegan { node, pod, .. } => notice(
                self.pod(pod, Some(node)),
                "SurgeBegan",
                "drain",
                format!("node {node} is being removed, and this pod is evicted once its successor is Ready"),
            ),
            LoopEvent::Evicted { node, pod, .. } => notice(
                self.pod(pod, Some(node)),
                "EvictedForScaleDown",
                "drain",
                format!("node {node} is being removed"),
            ),
            LoopEvent::EvictionRefused { node, pod, message, .. } => {
                notice(self.pod(pod, Some(node)), "EvictionRefused", "budget", message.clone()).warning()
            }
            LoopEvent::DrainCancelled { node, why, .. } => {
                notice(self.node(node), "DrainCancelled", "kept", why.clone())
            }
            LoopEvent::Removed { node, reason, drain, .. } => {
                let drain = humantime::format_duration(Duration::from_secs(drain.as_secs()));
                notice(self.node(node), "NodeRemoved", reason, format!("its machine was removed after {drain}"))
            }
            LoopEvent::Destroyed { group, machine, reason } => {
                notice(self.pool(&group.pool), "MachineDestroyed", reason, format!("{machine} of {group}")).warning()
            }
            LoopEvent::Migration { pool, name, status, attempt_failed, detail } if self.acts(pool) => {
                let event = if *attempt_failed { "MigrationAttemptFailed" } else { "Migration" };
                let told = notice(self.pool(pool), event, format!("{name} is {status}"), detail.clone());
                Notice { is_warning: *attempt_failed, ..told }
            }
            LoopEvent::Failed { pool, step, error } if self.acts(pool) => {
                notice(self.pool(pool), "StepFailed", step, error.clone()).warning()
            }
            LoopEvent::Migration { .. } | LoopEvent::Failed { .. } => return None,
        })
    }
}

fn notice(subject: Subject, event: &'static str, cause: impl ToString, detail: String) -> Notice {
    Notice { topic: Topic { subject, event, cause: cause.to_string().into() }, is_warning: false, detail }
}

impl Notice {
    fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }
}
