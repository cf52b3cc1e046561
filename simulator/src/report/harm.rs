//! What a run cost the workloads: work that was thrown away, and time without a Ready replica.

use std::time::Duration;

use serde::Serialize;

use super::{HOUR, rounded};
use crate::world::{Blame, Outage, State};

/// The pods that run to completion and were stopped first, and how long they had run.
#[derive(Clone, Debug, Serialize)]
pub struct LostWork {
    /// The scaler evicted or destroyed these.
    pub pods: usize,
    pub hours: f64,
    /// These went with a node that died, or that its provider took back.
    pub pods_with_node: usize,
    pub hours_with_node: f64,
}

/// The time for which workloads that had a Ready replica had none, summed over the workloads.
#[derive(Clone, Debug, Serialize)]
pub struct OutageTotals {
    /// The scaler took the last Ready replica.
    pub seconds: f64,
    /// The part of `seconds` that fell on workloads of one replica.
    pub of_lone_replicas_seconds: f64,
    /// The last Ready replica went with a node that died, or that its provider took back.
    pub seconds_with_node: f64,
}

impl LostWork {
    pub fn new(state: &State) -> Self {
        let [(pods, hours), (pods_with_node, hours_with_node)] = [Blame::Scaler, Blame::Node].map(|blame| {
            let losses = state.truth().disruptions.iter().filter(|it| it.blame == blame).filter_map(|it| it.lost_work);
            (losses.clone().count(), rounded(losses.sum::<Duration>().as_secs_f64() / HOUR))
        });
        Self { pods, hours, pods_with_node, hours_with_node }
    }
}

impl OutageTotals {
    pub fn new(state: &State) -> Self {
        let total = |counts: fn(&&Outage) -> bool| {
            let lengths = state.truth().outages.iter().filter(counts).map(|outage| outage.length(state.now()));
            lengths.sum::<Duration>().as_secs_f64()
        };
        Self {
            seconds: total(|outage| outage.blame == Blame::Scaler),
            of_lone_replicas_seconds: total(|outage| outage.blame == Blame::Scaler && outage.replicas == 1),
            seconds_with_node: total(|outage| outage.blame == Blame::Node),
        }
    }

    pub fn of_replicated_seconds(&self) -> f64 {
        rounded(self.seconds - self.of_lone_replicas_seconds)
    }
}
