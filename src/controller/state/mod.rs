//! A pool's stored state: the intent that must outlive the process, and the history behind its brakes.

mod client;
mod manual;
mod merge;
mod pause;
mod reservation;
mod size;
pub(crate) mod timers_v1;

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::config::Mode;
use ebbtide_model::{Brake, Listing, Machine, Name, NodeRef, Time};
use ebbtide_planner::{AddReason, DestroyReason, MigrationPlan, NodeCounts, RemoveReason, Timers};
use serde::{Deserialize, Serialize};

pub use client::StateClient;
pub use manual::{ManualRequests, SHOWN_AFTER};
pub(crate) use merge::merge;
pub use pause::{Pause, set_pause};
pub use reservation::{RESERVATION, Reservation};

const VERSION: u32 = 1;

/// Records are kept in maps, so that the changes of two writers can be merged key by key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    /// Every writer raises this number, so that a lagging read can be told from a newer one.
    pub serial: u64,
    /// When the loop last wrote the state. Commands leave this time alone, so it also shows whether a write of the loop
    /// took effect when its reply was lost.
    pub written: Option<Time>,
    pub pause: Option<Pause>,
    pub orders: BTreeMap<OrderId, StoredOrder>,
    /// The keys are `group/machine`.
    #[serde(rename = "departures")]
    pub removals: BTreeMap<Name, Removal>,
    pub groups: BTreeMap<Name, GroupHistory>,
    /// The groups that have records here and that discovery no longer finds, each with the time since when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub missing: BTreeMap<Name, Time>,
    /// The nodes whose drain was cancelled, and that are not to be chosen again yet.
    #[serde(rename = "spared")]
    pub drain_backoff: BTreeMap<Name, TimedBrake>,
    pub node_loss: Option<TimedBrake>,
    /// How many of the pool's nodes we are not removing. A restart compares it, to notice nodes that were lost meanwhile.
    pub staying: u32,
    #[serde(rename = "by_hand")]
    pub manual: ManualRequests,
    #[serde(with = "timers_v1")]
    pub timers: Timers,
    pub report: Report,
    /// How the open migrations stood at the last plan, for `ebbtide status`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub migrations: Vec<MigrationPlan>,
}

/// Names one order, from when it is stored until a listing shows its machines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OrderId(pub Name);

/// Machines that we asked for, or are about to, and that no listing has shown yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredOrder {
    pub group: Name,
    pub wanted: OrderedMachines,
    pub reason: AddReason,
    pub since: Time,
    /// The order is never sent again.
    pub closed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderedMachines {
    Target {
        from: u32,
        to: u32,
    },
    Names(Vec<Name>),
    /// From a catalogue. The provider may choose any of the offerings, and the first is the planned one.
    Launch {
        token: Name,
        count: u32,
        offerings: Vec<Name>,
    },
}

impl OrderedMachines {
    pub fn count(&self) -> u32 {
        match self {
            Self::Target { from, to } => to.saturating_sub(*from),
            Self::Names(names) => names.len() as u32,
            Self::Launch { count, .. } => *count,
        }
    }

    /// The old and the new target, if the order raises one.
    pub fn range(&self) -> Option<(u32, u32)> {
        match *self {
            Self::Target { from, to } => Some((from, to)),
            Self::Names(_) | Self::Launch { .. } => None,
        }
    }

    /// The part that the listing does not show yet.
    pub fn not_shown_by(&self, listing: &Listing) -> Self {
        match self {
            Self::Target { from, to } => Self::Target { from: listing.target.unwrap_or(0).max(*from), to: *to },
            Self::Names(names) => {
                Self::Names(names.iter().filter(|it| listing.machine(it).is_none()).cloned().collect())
            }
            Self::Launch { token, count, offerings } => {
                let shown = listing.machines.iter().filter(|machine| machine.token.as_ref() == Some(token)).count();
                let (token, offerings) = (token.clone(), offerings.clone());
                Self::Launch { token, count: count.saturating_sub(shown as u32), offerings }
            }
        }
    }

    /// Whether the order is known to have made this machine.
    pub fn has_made(&self, machine: &Machine) -> bool {
        match self {
            Self::Target { .. } => false,
            Self::Names(names) => names.contains(&machine.id),
            Self::Launch { token, .. } => machine.token.as_ref() == Some(token),
        }
    }

    /// Empty unless the order is from a catalogue.
    pub fn offerings(&self) -> &[Name] {
        if let Self::Launch { offerings, .. } = self { offerings } else { &[] }
    }
}

/// The removal of one machine, with the drain of its node if it has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub group: Name,
    pub machine: Name,
    pub cause: Cause,
    pub stage: Stage,
    pub since: Time,
    /// The identity of a machine that is removed for having no Node. If a Node registers at that very moment, this
    /// identifies the Node, so that it is deleted too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "straggler")]
    pub late_node: Option<Machine>,
    /// The last listing showed the machine as marked for deletion. The node stays tainted on that word, even when the
    /// group has left the config and no provider can be asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Drain(Drain),
    NoNode(DestroyReason),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub node: NodeRef,
    pub reason: RemoveReason,
    /// The key of the drain's taint, which the config may have changed since.
    pub taint: Name,
    /// Someone gave `nodes destroy --force`, so the pods on the node go with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    /// The node is tainted, and its pods are leaving.
    Draining,
    /// The drain is cancelled, and our taint, label and annotation are being taken off the node.
    Returning,
    /// The provider is being asked to remove the machine.
    Terminating,
    /// The provider is deleting the machine, or has. The Node is deleted once the machine is no longer listed.
    Gone,
}

impl Removal {
    pub fn new(group: &Name, machine: &Name, cause: Cause, stage: Stage, since: Time) -> Self {
        Self { group: group.clone(), machine: machine.clone(), cause, stage, since, late_node: None, marked: false }
    }

    pub fn key(group: &Name, machine: &Name) -> Name {
        format!("{group}/{machine}").into()
    }

    pub fn drain(&self) -> Option<&Drain> {
        match &self.cause {
            Cause::Drain(drain) => Some(drain),
            Cause::NoNode(_) => None,
        }
    }

    /// Whether the provider may have been told to remove the machine.
    pub fn is_committed(&self) -> bool {
        matches!(self.stage, Stage::Terminating | Stage::Gone)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupHistory {
    /// The machines that are listed with no Ready node, each with the time since when.
    pub booting: BTreeMap<Name, Time>,
    /// The same, for machines that are no longer expected to join.
    pub overdue: BTreeMap<Name, Time>,
    pub back_off: Option<BackOff>,
    /// The group's latest machines did not become Ready nodes. This counts only while there is a `back_off`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_trial: bool,
    /// Since when the provider has come no closer to its target.
    pub unfilled_since: Option<Time>,
    /// How many machines the group is short of its target. After a restart they count towards limits until the group
    /// is listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfilled: Option<u32>,
    /// The recent times at which someone else changed the group's target.
    pub resized_by_others: Vec<Time>,
    /// The offerings of its catalogue that an order found sold out, each with the time until which it is not ordered.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sold_out: BTreeMap<Name, Time>,
    /// The zones of its catalogue where the latest machine did not become a Ready node, each with when that was found.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_zones: BTreeMap<Name, Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackOff {
    /// The number of failures in a row.
    pub failures: u32,
    pub since: Time,
    pub until: Time,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedBrake {
    pub until: Time,
    pub detail: String,
}

/// What the last plan found, for `ebbtide status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The mode becomes `observe` only once none of our taints is left in the pool.
    pub mode: Mode,
    /// Finds the pool's nodes once the pool is no longer in the config.
    pub selector: String,
    pub nodes: u32,
    pub target: u32,
    pub max_nodes: u32,
    pub groups: Arc<BTreeMap<Name, NodeCounts>>,
    pub brakes: Vec<Brake>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    #[error("the stored state has version {0}, and this release knows only {VERSION}; run a newer release")]
    Newer(u32),
    #[error("the stored state cannot be read ({0}); mend the pool's ConfigMap, or delete it to start afresh")]
    Unreadable(String),
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    #[serde(flatten)]
    state: &'a PoolState,
}

impl PoolState {
    pub fn parse(document: &str) -> Result<Self, StateError> {
        let unreadable = |error: serde_json::Error| StateError::Unreadable(error.to_string());
        let document = document.trim_start_matches('\u{feff}').trim();
        if document.is_empty() {
            return Ok(Self::default());
        }
        match serde_json::from_str::<Header>(document).map_err(unreadable)?.version {
            ..=VERSION => serde_json::from_str(document).map_err(unreadable),
            newer => Err(StateError::Newer(newer)),
        }
    }

    pub fn document(&self) -> Result<String, StateError> {
        serde_json::to_string(&Document { version: VERSION, state: self })
            .map_err(|error| StateError::Unreadable(error.to_string()))
    }

    pub fn orders_of<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = (&'a OrderId, &'a StoredOrder)> {
        self.orders.iter().filter(move |(_, order)| order.group == *group)
    }

    pub fn ordered_names<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = &'a Name> {
        self.orders_of(group).flat_map(|(_, order)| match &order.wanted {
            OrderedMachines::Names(names) => names.as_slice(),
            OrderedMachines::Target { .. } | OrderedMachines::Launch { .. } => &[],
        })
    }

    pub fn has_removal(&self, group: &Name, machine: &Name) -> bool {
        self.removals.contains_key(&Removal::key(group, machine))
    }

    /// The drains of all removals, at any stage.
    pub fn drains(&self) -> impl Iterator<Item = &Drain> {
        self.removals.values().filter_map(Removal::drain)
    }

    pub fn pause_at(&self, now: Time) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| now < pause.until)
    }
}

/// Every later release must be able to read this sample.
#[cfg(test)]
const SAMPLE: &str = include_str!("version_1.json");

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn version_1_is_read_and_written_without_loss() {
        let written = PoolState::parse(SAMPLE).unwrap().document().unwrap();
        let [sample, written] = [SAMPLE, &written].map(|text| serde_json::from_str::<Value>(text).unwrap());
        assert!(has_all_of(&written, &sample), "{written:#}");
    }

    /// Later releases may add keys.
    fn has_all_of(written: &Value, sample: &Value) -> bool {
        match sample {
            Value::Object(keys) => keys.iter().all(|(key, it)| written.get(key).is_some_and(|own| has_all_of(own, it))),
            _ => written == sample,
        }
    }

    #[test]
    fn state_as_an_editor_saves_it_reads_the_same() {
        assert_eq!(PoolState::parse(&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))), PoolState::parse(SAMPLE));
    }

    #[test]
    fn a_newer_version_is_told_from_damage() {
        assert_eq!(PoolState::parse(r#"{"version": 2, "orders": 7}"#), Err(StateError::Newer(2)));
        for damaged in [r#"{"version": 1, "orders": 7}"#, "{}", &SAMPLE[..200]] {
            assert!(matches!(PoolState::parse(damaged), Err(StateError::Unreadable(_))), "{damaged}");
        }
    }
}
