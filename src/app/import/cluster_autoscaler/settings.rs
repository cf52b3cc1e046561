//! The flags that become a key of the pool or of the whole config.

use std::time::Duration;

use ebbtide_model::UsageError;
use serde_yaml::Value;

use super::flags::Flags;
use crate::import::manifests::values::{self, Reader};
use crate::import::output::{AS_GOOD_AS_NEVER, Keys, MOST_NODES, budget, duration};

struct Setting {
    flag: &'static str,
    key: &'static str,
    /// Null is a value that needs no key.
    read: Reader<Value>,
    /// Cluster Autoscaler's, where that is not ours.
    default: Option<&'static str>,
    /// How the two differ.
    caveat: &'static str,
}

const fn setting(flag: &'static str, key: &'static str, read: Reader<Value>) -> Setting {
    Setting { flag, key, read, default: None, caveat: "" }
}

const OF_CONFIG: &[Setting] = &[
    setting("cluster-name", "cluster", |text| Ok(if text.is_empty() { Value::Null } else { text.into() })),
    Setting { caveat: "a pending pod does not wait for it", ..setting("scan-interval", "interval", period) },
    setting("expendable-pods-priority-cutoff", "pods.filler_priority_below", |it| values::integer(it).map(Value::from)),
    setting("max-nodes-total", "limits.max_nodes", |text| limit(text, "")),
    Setting { caveat: TOTALS, ..setting("cores-total", "limits.max_resources.cpu", |text| limit(upper(text)?, "")) },
    Setting { caveat: TOTALS, ..setting("memory-total", "limits.max_resources.memory", |it| limit(upper(it)?, "Gi")) },
];
const TOTALS: &str = "it counts what is allocatable, and the minimum is not carried over";

const OF_POOL: &[Setting] = &[
    setting("max-empty-bulk-delete", "max_remove", count),
    setting("max-scale-down-parallelism", "max_remove", count),
    setting("max-node-provision-time", "startup_timeout", period),
    setting("new-pod-scale-up-delay", "scale_up.after", wait),
    setting("scale-down-unneeded-time", "scale_down.after", wait),
    Setting {
        default: Some("0.5"),
        caveat: "daemons do not count towards it",
        ..setting("scale-down-utilization-threshold", "scale_down.usage_threshold", |it| {
            number(it, 1.0).map(Value::from)
        })
    },
    Setting {
        default: Some("10m"),
        caveat: "it protects only the new node",
        ..setting("scale-down-delay-after-add", "scale_down.min_age", wait)
    },
    Setting { default: Some("20m"), ..setting("scale-down-unready-time", "scale_down.dead_after", period) },
    Setting { caveat: "it is for all of a node's pods", ..setting("max-pod-eviction-time", "drain.timeout", period) },
    Setting {
        caveat: "it stops only scale-down",
        ..setting("max-total-unready-percentage", "brakes.max_unready", |it| {
            Ok(format!("{:.0}%", number(it, 100.0)?).into())
        })
    },
    setting("initial-node-group-backoff-duration", "brakes.back_off", period),
    setting("max-node-group-backoff-duration", "brakes.max_back_off", period),
];

pub fn carry(flags: &Flags<'_>, top: &mut Keys, pool: &mut Keys) -> Result<(), UsageError> {
    pool.set("max_nodes", MOST_NODES);
    flags.note_default("nodes", format!("only the groups and `limits` bound the pool, so max_nodes is {MOST_NODES}"));
    OF_CONFIG.iter().try_for_each(|setting| setting.carry(flags, top))?;
    OF_POOL.iter().try_for_each(|setting| setting.carry(flags, pool))?;
    scale_down(flags, pool)
}

impl Setting {
    fn carry(&self, flags: &Flags<'_>, keys: &mut Keys) -> Result<(), UsageError> {
        let Self { key, caveat, .. } = self;
        let caveat = if caveat.is_empty() { String::new() } else { format!("; {caveat}") };
        let written = flags.get(self.flag).map(|flag| flag.carry(self.read, &format!("{key}{caveat}")));
        let value = written.transpose()?.flatten().or_else(|| {
            let default = self.default?;
            flags.note_default(self.flag, format!("{key} is {default}{caveat}"));
            (self.read)(default).ok()
        });
        if let Some(value) = value.filter(|value| !value.is_null()) {
            keys.set(key, value);
        }
        Ok(())
    }
}

fn scale_down(flags: &Flags<'_>, pool: &mut Keys) -> Result<(), UsageError> {
    // Each of these switches is on by default.
    let is_off = |name: &'static str, effect: &str| {
        let Some(flag) = flags.get(name) else { return Ok::<_, UsageError>(false) };
        let is_off = flag.is_on()? == Some(false);
        flag.field.carried(if is_off { effect } else { "ebbtide does so by default" });
        Ok(is_off)
    };
    // Cluster Autoscaler never buys a machine in order to remove another.
    pool.set("scale_down.replace", false);
    if is_off("skip-nodes-with-local-storage", "scale_down.evict.empty_dir and host_path")? {
        pool.set("scale_down.evict.empty_dir", true);
        pool.set("scale_down.evict.host_path", true);
    }
    let never = duration(AS_GOOD_AS_NEVER);
    let keeps_all = is_off("scale-down-enabled", &format!("a disruption budget of 0, and a dead_after of {never}"))?;
    if is_off("scale-down-unready-enabled", &format!("scale_down.dead_after is {never}"))? || keeps_all {
        pool.set("scale_down.dead_after", never);
    }
    if let Some(flag) = flags.get("min-replica-count")
        && flag.read(values::count)?.is_some_and(|count| count > 1)
    {
        flag.field.carried("scale_down.lone_replicas is keep; the pods of a larger workload may move");
        pool.set("scale_down.lone_replicas", "keep");
    }
    let drains = match flags.get("max-drain-parallelism") {
        Some(flag) => flag.carry(values::count, "a disruption budget for underused nodes")?,
        None => {
            flags.note_default("max-drain-parallelism", "a disruption budget lets one underused node leave at a time");
            None
        }
    };
    let limit =
        if keeps_all { budget(0, &["empty", "underused"]) } else { budget(drains.unwrap_or(1), &["underused"]) };
    pool.set("disruption_budgets", vec![limit]);
    Ok(())
}

fn count(text: &str) -> Result<Value, String> {
    values::count(text).map(Value::from)
}

fn wait(text: &str) -> Result<Value, String> {
    values::span(text).map(|span| duration(span).into())
}

/// For a key that cannot be zero.
fn period(text: &str) -> Result<Value, String> {
    values::span(text).map(|span| duration(span.max(Duration::from_secs(1))).into())
}

fn number(text: &str, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| *number >= 0.0);
    number.map(|number| number.min(most)).ok_or_else(|| format!("found {text:?}; write a number from 0 to {most}"))
}

fn upper(range: &str) -> Result<&str, String> {
    range.split_once(':').map(|(_, most)| most).ok_or_else(|| format!("found {range:?}; write MIN:MAX"))
}

/// Zero is no limit.
fn limit(text: &str, unit: &str) -> Result<Value, String> {
    Ok(match text.parse::<u32>().map_err(|_| format!("found {text:?}; write a whole number, zero or more"))? {
        0 => Value::Null,
        most if unit.is_empty() => most.into(),
        most => format!("{most}{unit}").into(),
    })
}
