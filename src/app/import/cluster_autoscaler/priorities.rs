//! The expanders, and the ConfigMap of the one that goes by priority.

use std::collections::BTreeMap;

use ebbtide_model::UsageError;

use super::PRIORITIES;
use super::flags::Flags;
use super::groups::Group;
use super::pattern::Pattern;
use crate::import::manifests::{Field, Manifest, placeholders, values};

const SHAPE: &str = "write priorities with their lists of patterns, such as `10: [.*spot.*]`";

pub fn apply(flags: &Flags<'_>, map: Option<&Manifest>, groups: &mut [Group]) -> Result<(), UsageError> {
    let field = map.map(|map| Field::of(map, "data.priorities"));
    let mut is_used = false;
    if let Some(flag) = flags.get("expander") {
        for expander in flag.read(values::text)?.unwrap_or_default().split(',') {
            is_used |= expander == "priority";
            match expander {
                "priority" if map.is_some() => flag.field.carried("priority is each group's priority"),
                "priority" => flag.field.to_do(format!("the ConfigMap {PRIORITIES} is missing; give it too")),
                "least-waste" => flag.field.carried("least-waste is how groups with no price are chosen"),
                "price" => flag.field.to_do("give each group a `price`, or set `prices`"),
                other => flag.field.left_out(format!("there is no {other}: the cheapest mix of groups is bought")),
            }
        }
    }
    match field {
        Some(field) if is_used => rank(&field, groups)?,
        Some(field) => field.left_out("--expander does not name priority, so Cluster Autoscaler ignores it too"),
        None => {}
    }
    Ok(())
}

/// A group gets the highest priority that has a pattern for its name.
fn rank(field: &Field<'_>, groups: &mut [Group]) -> Result<(), UsageError> {
    let text = field.value.as_str().ok_or_else(|| field.refuse(SHAPE))?;
    ebbtide_formats::yaml::check_limits(text).map_err(|error| field.refuse(error.to_string()))?;
    let tiers: BTreeMap<i32, Option<Vec<String>>> = serde_yaml::from_str(text).map_err(|_| field.refuse(SHAPE))?;
    let has_names = groups.iter().any(|group| group.id.is_some());
    for (priority, texts) in &tiers {
        for text in texts.iter().flatten() {
            let field = field.named(format!("priority {priority}, {text}"));
            let Some(pattern) = Pattern::new(text).filter(|_| placeholders::find(text).is_none()) else {
                field.to_do("this pattern is not understood; set the `priority` of the groups that it is for");
                continue;
            };
            let mut matched = 0;
            for group in groups.iter_mut() {
                if group.id.as_deref().map_or(text == ".*" || text == ".+", |id| pattern.is_found_in(id)) {
                    group.priority = Some(*priority);
                    matched += 1;
                }
            }
            match matched {
                0 if has_names => field.left_out("no group has such a name"),
                0 => field.to_do(
                    "no group's name is known; give the ConfigMap cluster-autoscaler-status too, or read the cluster",
                ),
                _ => field.carried(format!("the priority of the groups that it matches: {matched}")),
            }
        }
    }
    // A group that no pattern matches is the last resort, also beside a priority of zero.
    if let Some(lowest) = groups.iter().filter_map(|group| group.priority).min().filter(|lowest| *lowest <= 0) {
        for group in groups {
            group.priority.get_or_insert(lowest.saturating_sub(1));
        }
    }
    Ok(())
}
