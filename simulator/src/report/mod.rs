//! The result of a run. What serialises is the documented JSON.

mod charts;
mod comparison;
mod format;
mod harm;
pub mod html;
pub mod terminal;

use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_model::{Name, Time};
use ebbtide_planner::UnplacedReason;
use serde::Serialize;

use crate::scenario::{Load, Offer};
use crate::world::{DisruptionKind, MachineRecord, State};

pub use comparison::{Comparison, Goal, Percentile};
pub use harm::{LostWork, OutageTotals};

const VERSION: u32 = 1;
const HOUR: f64 = 3600.0;

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: u32,
    pub scenario: String,
    pub description: String,
    pub seed: u64,
    pub start: Time,
    pub seconds: f64,
    #[serde(flatten)]
    pub summary: Summary,
    /// In the order of the config.
    pub groups: Vec<GroupTotals>,
    pub notes: Vec<String>,
    pub decisions: Vec<Decision>,
    pub unplaced: Vec<Unplaced>,
    pub timeline: Timeline,
}

/// The figures by which runs are compared.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub policy: String,
    pub cost: Cost,
    pub wait: Wait,
    pub pods: PodTotals,
    pub lost_work: LostWork,
    pub outage: OutageTotals,
    /// For the workloads that prefer to be spread, the mean share of the run with every pod in one domain.
    pub soft_rules_broken: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    pub total: f64,
    pub lower_bound: f64,
    pub machine_hours: f64,
    pub machines_bought: usize,
}

/// From a pod's creation until it is bound, in seconds. A pod that never was counts with the time that it waited.
#[derive(Clone, Debug, Serialize)]
pub struct Wait {
    pub pods: usize,
    pub median: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
    pub still_waiting: usize,
    /// How long each of those has waited.
    #[serde(skip)]
    under_way: Vec<Duration>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PodTotals {
    pub started: u64,
    pub deletion_costs_written: u64,
    pub evicted: usize,
    pub evictions_refused: u64,
    pub preempted: usize,
    pub lost_with_node: usize,
    pub jobs_finished: u64,
    pub lost_work_hours: f64,
}

#[derive(Debug, Serialize)]
pub struct GroupTotals {
    pub pool: Name,
    pub name: Name,
    /// Of one machine, for an hour. With a catalogue, the mean.
    pub price: f64,
    pub initial: usize,
    pub bought: usize,
    pub removed: usize,
    /// They ended after their provider's notice, whether or not the loop removed them first.
    pub interrupted: usize,
    /// They had their pool's `startup_timeout`, and did not become Ready nodes.
    pub never_ready: usize,
    /// The part of `never_ready` that had no Node at all.
    pub never_joined: usize,
    pub machine_hours: f64,
    pub cost: f64,
}

#[derive(Debug, Serialize)]
pub struct Decision {
    /// Since the start.
    pub seconds: f64,
    pub step: Step,
    pub pool: Name,
    /// The group that was bought, the node or machine, or the step that failed.
    pub subject: Name,
    pub count: u32,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Buy,
    Drain,
    Reclaim,
    Remove,
    Destroy,
    Migrate,
    Fail,
}

/// The pods for which the last plan bought nothing, for one reason.
#[derive(Debug, Serialize)]
pub struct Unplaced {
    pub reason: UnplacedReason,
    pub pods: usize,
    pub example: String,
    /// About the example.
    pub detail: String,
}

/// What the loop did, and what it left undone.
#[derive(Default)]
pub struct Deeds {
    pub decisions: Vec<Decision>,
    pub unplaced: Vec<Unplaced>,
}

/// Each series holds the mean over each of the run's equal steps.
#[derive(Debug, Default, Serialize)]
pub struct Timeline {
    pub step_seconds: f64,
    pub resources: BTreeMap<String, ResourceSeries>,
    /// In the order of `groups`.
    pub machines: Vec<Vec<f64>>,
    /// For an hour.
    pub price: Vec<f64>,
    pub lower_bound: Vec<f64>,
    pub waiting_pods: Vec<f64>,
    /// Each group's machines at the moment when the fleet cost most.
    pub dearest_fleet: Vec<u32>,
}

/// In cores for CPU, and in whole units for the rest.
#[derive(Debug, Serialize)]
pub struct ResourceSeries {
    pub requested: Vec<f64>,
    pub waiting: Vec<f64>,
    pub capacity: Vec<f64>,
}

/// To six places, and never negative zero.
pub fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6 + 0.0
}

/// What is kept of a run's report.
pub struct Outcome {
    pub summary: Summary,
    pub dearest_fleet: Vec<u32>,
    pub notes: Vec<String>,
}

impl Report {
    /// `state` is the world at the end of the run.
    pub fn new(
        load: &Load,
        policy: String,
        offers: &[Offer],
        state: &State,
        timeline: Timeline,
        Deeds { decisions, unplaced }: Deeds,
        mut notes: Vec<String>,
    ) -> Self {
        let groups: Vec<_> = offers.iter().map(|offer| GroupTotals::new(offer, state)).collect();
        notes.extend(groups.iter().filter_map(GroupTotals::note_on_failed_boots));
        let cost = Cost {
            total: rounded(groups.iter().map(|group| group.cost).sum()),
            lower_bound: rounded(timeline.lower_bound.iter().sum::<f64>() * timeline.step_seconds / HOUR),
            machine_hours: rounded(groups.iter().map(|group| group.machine_hours).sum()),
            machines_bought: groups.iter().map(|group| group.bought).sum(),
        };
        Self {
            version: VERSION,
            scenario: load.name.clone(),
            description: load.description.clone(),
            seed: load.settings.seed,
            start: load.settings.start,
            seconds: load.duration.as_secs_f64(),
            summary: Summary {
                policy,
                cost,
                wait: Wait::new(state),
                pods: PodTotals::new(state),
                lost_work: LostWork::new(state),
                outage: OutageTotals::new(state),
                soft_rules_broken: rounded(state.share_of_soft_rules_broken()),
            },
            groups,
            notes,
            decisions,
            unplaced,
            timeline,
        }
    }

    /// How often each step was taken for each reason.
    pub fn reasons(&self) -> BTreeMap<(Step, &str), u32> {
        let mut counts = BTreeMap::new();
        for decision in &self.decisions {
            // What follows a colon is about one node or pod.
            let reason = decision.reason.split(':').next().unwrap_or_default();
            *counts.entry((decision.step, reason)).or_default() += decision.count;
        }
        counts
    }
}

impl GroupTotals {
    fn new(offer: &Offer, state: &State) -> Self {
        let machines: Vec<_> = state.truth().machines.iter().filter(|machine| machine.group == offer.key).collect();
        let life = |machine: &&MachineRecord| machine.gone.unwrap_or(state.now()).since(machine.created).as_secs_f64();
        let period = offer.model.billing_period.as_secs_f64().max(0.001);
        let cost = |machine: &&MachineRecord| {
            let billed = (life(machine) / period).ceil() * period;
            // Each change of a spot price applies to the rest of the billed time.
            let (mut cost, mut before) = (billed * offer.model.price, 0.0);
            for &(from, price) in &machine.prices {
                cost += (price - before) * (billed - from.since(machine.created).as_secs_f64());
                before = price;
            }
            cost / HOUR
        };
        let (cost, hours) = (machines.iter().map(cost).sum::<f64>(), machines.iter().map(life).sum::<f64>() / HOUR);
        let (interrupted, removed): (Vec<&&MachineRecord>, Vec<_>) =
            machines.iter().filter(|machine| machine.end.is_some()).partition(|machine| machine.was_warned);
        let initial = machines.iter().filter(|machine| machine.joined == Some(state.start())).count();
        // A listing gives a machine's creation in whole seconds, and the loop counts from that.
        let has_had_its_time = |machine: &MachineRecord| {
            let end = machine.end.as_ref().map_or(state.now(), |end| end.at);
            end.since(machine.created.whole_second()) >= offer.startup_timeout
        };
        let never_ready = machines.iter().filter(|machine| machine.ready.is_none() && has_had_its_time(machine));
        Self {
            pool: offer.key.pool.clone(),
            name: offer.key.group.clone(),
            price: rounded(if offer.model.market.is_some() && hours > 0.0 { cost / hours } else { offer.model.price }),
            initial,
            bought: machines.len() - initial,
            removed: removed.len(),
            interrupted: interrupted.len(),
            never_ready: never_ready.clone().count(),
            never_joined: never_ready.filter(|machine| machine.joined.is_none()).count(),
            machine_hours: rounded(hours),
            cost: rounded(cost),
        }
    }

    fn note_on_failed_boots(&self) -> Option<String> {
        let Self { pool, name, bought, never_ready, never_joined, .. } = self;
        let causes = [(never_ready - never_joined, "joined and stayed NotReady"), (*never_joined, "never joined")];
        let causes: Vec<_> =
            causes.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}")).collect();
        (*never_ready > 0).then(|| {
            format!(
                "Of the {bought} machines bought for {pool}/{name}, {never_ready} never became Ready: {}.",
                causes.join(", and ")
            )
        })
    }
}

impl Wait {
    fn new(state: &State) -> Self {
        let under_way = state.waits_under_way();
        let mut waits = [under_way.as_slice(), &state.truth().waits].concat();
        waits.sort_unstable();
        let rank = |percent: usize| (waits.len() * percent).div_ceil(100).checked_sub(1);
        let [median, p95, p99, max] =
            [50, 95, 99, 100].map(|percent| rank(percent).map_or(0.0, |at| waits[at].as_secs_f64()));
        Self { pods: waits.len(), median, p95, p99, max, still_waiting: under_way.len(), under_way }
    }
}

impl PodTotals {
    fn new(state: &State) -> Self {
        let truth = state.truth();
        let count = |kind| truth.disruptions.iter().filter(|disruption| disruption.kind == kind).count();
        let lost_work: Duration = truth.disruptions.iter().filter_map(|disruption| disruption.lost_work).sum();
        Self {
            started: truth.pods_started,
            deletion_costs_written: truth.deletion_costs_written,
            evicted: count(DisruptionKind::Evicted) + count(DisruptionKind::Deleted),
            evictions_refused: truth.evictions_refused,
            preempted: count(DisruptionKind::Preempted),
            lost_with_node: count(DisruptionKind::NodeLost),
            jobs_finished: truth.jobs_finished,
            lost_work_hours: rounded(lost_work.as_secs_f64() / HOUR),
        }
    }
}
