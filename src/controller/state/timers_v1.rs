//! The planner's timers as version 1 of the stored state and of recordings holds them.
//!
//! These types are the format, so a field may be added, with a default, but never renamed. The planner's own types
//! change freely, and the compiler then points to the conversions here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_model::{Name, NodeTemplate, Resources, Time};
use ebbtide_planner::{Cooldown, Evicted, ObservedTemplate, PurchaseAttempt, RemoveReason, Replacement, Timers};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TimersV1 {
    removable: BTreeMap<Name, Time>,
    learned: BTreeMap<Name, TemplateV1>,
    nodeless: BTreeMap<Name, Time>,
    attempts: BTreeMap<Name, AttemptV1>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    turns: Vec<ReplacementV1>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    weights: BTreeMap<Name, u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<CooldownV1>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    evicted: BTreeMap<Name, EvictedV1>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    partitioned: BTreeSet<Name>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    ailed_young: BTreeMap<Name, Time>,
}

/// Defines a stored record, and its conversions from and to the planner's type. Each line gives the stored key, its
/// type, and the planner's field.
macro_rules! record {
    ($(#[$attribute:meta])* $stored:ident for $live:ident { $($key:ident: $type:ty = $field:ident,)* }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$attribute])*
        pub struct $stored { $($key: $type,)* }

        impl From<$live> for $stored {
            fn from(live: $live) -> Self {
                let $live { $($field,)* } = live;
                Self { $($key: $field,)* }
            }
        }

        impl From<$stored> for $live {
            fn from(stored: $stored) -> Self {
                Self { $($field: stored.$key,)* }
            }
        }
    };
}

record! {
    #[derive(Default)]
    #[serde(default)]
    TemplateV1 for ObservedTemplate {
        id: Name = id,
        configured: NodeTemplate = configured,
        provided: NodeTemplate = provided,
        changed: Option<Time> = changed,
        seen: Option<NodeTemplate> = seen,
    }
}

record! {
    #[derive(Default)]
    #[serde(default)]
    AttemptV1 for PurchaseAttempt {
        waiting: u32 = waiting,
        failures: u32 = failures,
        crowded_out: u32 = crowded_out,
        bought: Time = bought,
        newest_node: Time = newest_node,
        groups: BTreeSet<Name> = groups,
        held_until: Option<Time> = held_until,
        definition: Option<u64> = definition,
    }
}

record! {
    ReplacementV1 for Replacement {
        node: Option<Name> = node,
        reason: RemoveReason = reason,
        group: Option<Name> = group,
        since: Time = since,
        successor: Option<Name> = new_node,
    }
}

record! {
    #[derive(Default)]
    #[serde(default)]
    CooldownV1 for Cooldown {
        until: Time = until,
        in_a_row: u32 = in_a_row,
        workloads: Resources = workloads,
    }
}

record! {
    #[derive(Default)]
    #[serde(default)]
    EvictedV1 for Evicted {
        namespace: Name = namespace,
        kind: Name = kind,
        workload: Name = workload,
        runs_to_completion: bool = runs_to_completion,
        replicated: bool = is_replicated,
        replicas: u32 = replicas,
        at: Time = at,
        left: Option<Time> = left,
    }
}

impl From<Timers> for TimersV1 {
    fn from(timers: Timers) -> Self {
        let Timers {
            removable,
            observed,
            nodeless,
            attempts,
            replacements,
            weights,
            cooldown,
            evicted,
            partitioned,
            ailed_young,
        } = timers;
        Self {
            removable,
            learned: observed.iter().map(|(group, it)| (group.clone(), ObservedTemplate::clone(it).into())).collect(),
            nodeless,
            attempts: converted(attempts),
            turns: replacements.into_iter().map(Into::into).collect(),
            weights,
            rest: cooldown.map(Into::into),
            evicted: converted(evicted),
            partitioned,
            ailed_young,
        }
    }
}

impl From<TimersV1> for Timers {
    fn from(stored: TimersV1) -> Self {
        Self {
            removable: stored.removable,
            observed: Arc::new(stored.learned.into_iter().map(|(group, it)| (group, Arc::new(it.into()))).collect()),
            nodeless: stored.nodeless,
            attempts: converted(stored.attempts),
            replacements: stored.turns.into_iter().map(Into::into).collect(),
            weights: stored.weights,
            cooldown: stored.rest.map(Into::into),
            evicted: converted(stored.evicted),
            partitioned: stored.partitioned,
            ailed_young: stored.ailed_young,
        }
    }
}

pub fn converted<A: Into<B>, B>(map: BTreeMap<Name, A>) -> BTreeMap<Name, B> {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}

pub fn serialize<S: Serializer>(timers: &Timers, serializer: S) -> Result<S::Ok, S::Error> {
    TimersV1::from(timers.clone()).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timers, D::Error> {
    TimersV1::deserialize(deserializer).map(Timers::from)
}
