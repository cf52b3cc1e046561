//! A NodePool's `disruption`: when nodes go, and how many at once.

use std::time::Duration;

use ebbtide_model::config::{CountOrPercent, Window};
use ebbtide_model::{UsageError, keys};
use serde_yaml::Value;

use crate::import::manifests::{Field, values};
use crate::import::output::{Keys, budget, duration};
use crate::import::report::Fate;

const DEFAULT_NODES: CountOrPercent = CountOrPercent::Percent(10);
const DRIFTED: &str = "drifted";

pub fn carry(spec: &Field<'_>, pool: &mut Keys) -> Result<(), UsageError> {
    let list = spec.get("disruption.budgets");
    let (mut budgets, mut rate) = (Vec::new(), None);
    for field in list.items()? {
        let nodes = field.get("nodes").read(nodes)?.unwrap_or(DEFAULT_NODES);
        let reasons = field.get("reasons").list(reason)?;
        let mut keys = budget(written(nodes), &reasons);
        match window(&field)? {
            Some(window) => keys.set("window", window),
            None if nodes.of(100) > 0 && (reasons.is_empty() || reasons.contains(&DRIFTED)) => {
                rate = rate.or(Some(nodes))
            }
            None => {}
        }
        field.carried("disruption_budgets");
        budgets.push(keys);
    }
    if !list.value.is_sequence() {
        list.manifest.note(&list.key, Fate::Default, format!("disruption_budgets lets {DEFAULT_NODES} leave at once"));
        budgets.push(budget(written(DEFAULT_NODES), &[]));
    }
    let annotations = spec.get("template.metadata.annotations").entries()?;
    for (_, field) in annotations.iter().filter(|(key, _)| key == keys::DO_NOT_DISRUPT) {
        if field.read(values::text)?.is_some_and(|text| text == "true") {
            field.carried("a disruption budget of 0");
            budgets.push(budget(0, &[]));
        } else {
            field.left_out("only \"true\" is carried over");
        }
    }
    // Only the budgets set Karpenter's pace.
    pool.set("max_remove", "100%");
    pool.set("migration.rate", written(rate.unwrap_or(DEFAULT_NODES)));
    budgets.extend(consolidation(&spec.get("disruption"), pool)?);
    pool.set("disruption_budgets", budgets);
    Ok(())
}

/// Returns the budget that turns consolidation off, if it is off.
fn consolidation(disruption: &Field<'_>, pool: &mut Keys) -> Result<Option<Keys>, UsageError> {
    let policy = disruption.get("consolidationPolicy");
    match policy.read(known_policy)?.as_deref() {
        Some("WhenEmpty") => {
            policy.carried("scale_down.empty_only");
            pool.set("scale_down.empty_only", true);
        }
        Some("Balanced") => policy.carried("scale_down, which weighs a saving against its evictions in its own way"),
        Some(_) => policy.carried("scale_down, which does so by default"),
        None => {}
    }
    pool.set("scale_down.evict.empty_dir", true);
    pool.set("scale_down.evict.host_path", true);
    let text = "pods with local volumes may be evicted; those of Jobs, or with no controller, now keep their node";
    disruption.manifest.note("scale_down.evict", Fate::Default, text);

    let wait = disruption.get("consolidateAfter");
    match if wait.is_set() { wait.read(span_or_never)? } else { Some(Some(Duration::ZERO)) } {
        Some(Some(after)) => {
            let caveat = if after.is_zero() { "; remove that key to have ebbtide wait out short lulls" } else { "" };
            wait.carried_or_default(format!("scale_down.after is {}{caveat}", duration(after)));
            pool.set("scale_down.after", duration(after));
        }
        Some(None) => {
            wait.carried("a disruption budget of 0 for empty and underused nodes");
            return Ok(Some(budget(0, &["empty", "underused"])));
        }
        None => {}
    }
    Ok(None)
}

/// A budget whose window cannot be read holds at all times, which errs on the side of fewer disruptions.
fn window(budget: &Field<'_>) -> Result<Option<Keys>, UsageError> {
    let (schedule, length) = (budget.get("schedule"), budget.get("duration"));
    if !schedule.is_set() && !length.is_set() {
        return Ok(None);
    }
    let parts = schedule.read(values::text)?.zip(length.read(values::span)?.filter(|length| length.as_secs() > 0));
    let window = parts.map(|(schedule, length)| {
        let mut window = Keys::default();
        window.set("cron", cron(&schedule));
        window.set("duration", duration(length));
        window
    });
    let window = window.filter(|window| serde_yaml::from_value::<Window>(window.clone().into()).is_ok());
    if window.is_none() {
        budget.to_do("its schedule and duration make no window, so it holds at all times; give it a `window`");
    }
    Ok(window)
}

/// Karpenter's cron library also takes `@midnight`, `?` for any value, and `5/15` for every 15 from 5 on.
fn cron(schedule: &str) -> String {
    const LAST: [u8; 5] = [59, 23, 31, 12, 6];
    let fields = schedule.split_whitespace().enumerate().map(|(index, field)| {
        let range = |range: &str| match (range.split_once('/'), LAST.get(index)) {
            (Some((first, step)), Some(last)) if first.parse::<u8>().is_ok() => format!("{first}-{last}/{step}"),
            _ => range.replace('?', "*").replace("@midnight", "@daily"),
        };
        Vec::from_iter(field.split(',').map(range)).join(",")
    });
    Vec::from_iter(fields).join(" ")
}

pub fn span_or_never(text: &str) -> Result<Option<Duration>, String> {
    if text == "Never" {
        Ok(None)
    } else {
        values::span(text).map(Some).map_err(|problem| format!("{problem}, or Never"))
    }
}

fn known_policy(text: &str) -> Result<String, String> {
    let is_known = ["WhenEmpty", "WhenEmptyOrUnderutilized", "WhenUnderutilized", "Balanced"].contains(&text);
    let problem = || format!("found {text:?}; write WhenEmpty, WhenEmptyOrUnderutilized or Balanced");
    is_known.then(|| text.to_owned()).ok_or_else(problem)
}

fn nodes(text: &str) -> Result<CountOrPercent, String> {
    serde_yaml::from_value(text.into()).map_err(|error| error.to_string())
}

fn written(nodes: CountOrPercent) -> Value {
    match nodes {
        CountOrPercent::Count(count) => count.into(),
        CountOrPercent::Percent(_) => nodes.to_string().into(),
    }
}

fn reason(text: &str) -> Result<&'static str, String> {
    match text {
        "Empty" => Ok("empty"),
        "Underutilized" => Ok("underused"),
        "Drifted" => Ok(DRIFTED),
        _ => Err(format!("found {text:?}; write Empty, Underutilized or Drifted")),
    }
}
