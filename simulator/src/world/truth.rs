//! What really happened, whatever the loop believes.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::{GroupKey, Name, Node, Pod, Time};

#[derive(Debug, Default)]
pub struct Truth {
    /// Every machine there ever was, in the order of creation.
    pub machines: Vec<MachineRecord>,
    /// Every pod that was stopped by something other than its owner or its own end.
    pub disruptions: Vec<Disruption>,
    /// Every Node that was deleted through the API, with the pods that a drain should have seen leave.
    pub deleted_nodes: Vec<(Time, Arc<Node>, Vec<Pod>)>,
    /// For each pod that was bound, or deleted before it was: how long it waited. Daemons are left out.
    pub waits: Vec<Duration>,
    /// Every time in which a workload that had a Ready replica had none, in the order of their beginnings.
    pub outages: Vec<Outage>,
    /// Daemons and adopted pods are left out.
    pub pods_started: u64,
    pub deletion_costs_written: u64,
    pub jobs_finished: u64,
    pub evictions_refused: u64,
}

#[derive(Clone, Debug)]
pub struct MachineRecord {
    pub group: GroupKey,
    /// Its Node has the same name.
    pub id: Name,
    pub created: Time,
    /// If it is from a catalogue: its offering, and its hourly price from each time on.
    pub offering: Option<Name>,
    pub prices: Vec<(Time, f64)>,
    pub joined: Option<Time>,
    /// When its Node was first Ready.
    pub ready: Option<Time>,
    /// Its provider gave notice before it began to go.
    pub was_warned: bool,
    /// Its provider listed it as failed.
    pub has_failed: bool,
    /// When it began to go.
    pub end: Option<End>,
    pub gone: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct End {
    pub at: Time,
    pub cause: EndCause,
    /// Its group was at the provider's minimum, so the provider replaces it unasked.
    pub at_minimum: bool,
    /// Its Node at that moment, if it had one.
    pub node: Option<Arc<Node>>,
    /// Whether that node's kubelet was running.
    pub alive: bool,
    /// The pods on it that a drain should have seen leave, terminating ones included.
    pub pods: Vec<Pod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    /// By `Provider::remove`.
    Removed,
    /// The provider took it back.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct Disruption {
    pub at: Time,
    pub kind: DisruptionKind,
    pub blame: Blame,
    /// As it was just before.
    pub pod: Pod,
    /// A budget forbade it. The Eviction API never lets that happen.
    pub broke_budget: bool,
    /// How long it had run, if it runs to completion and had begun. It must now do that again.
    pub lost_work: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Outage {
    /// As `namespace/kind/name`.
    pub workload: Name,
    pub from: Time,
    pub until: Option<Time>,
    /// What took the last Ready replica.
    pub blame: Blame,
    /// How many the workload was meant to have then.
    pub replicas: u32,
    /// For how long before that nothing but the scaler had resized the workload or taken a Ready replica.
    pub calm_before: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// It evicted or deleted the pod, or destroyed the node under it, while the node was in good order.
    Scaler,
    /// The node died, or its provider took it back. An eviction after the provider's notice only forestalls that.
    Node,
    /// The pod was preempted.
    Scheduler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisruptionKind {
    /// By `Cluster::evict`.
    Evicted,
    /// By `Cluster::delete_pod`.
    Deleted,
    /// By the scheduler.
    Preempted,
    /// Its node died or was deleted.
    NodeLost,
}
