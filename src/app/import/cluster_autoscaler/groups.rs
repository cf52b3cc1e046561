//! The node groups: those that flags name, those that they discover, and those that the status ConfigMap lists.

use ebbtide_model::UsageError;
use serde_yaml::{Mapping, Value};

use super::flags::{Flag, Flags};
use super::provider::Cloud;
use crate::import::manifests::{Field, Manifest, values};
use crate::import::output::{Keys, MOST_NODES, Names};
use crate::import::report::Fate;

const FROM_STATUS: &str = "give the ConfigMap cluster-autoscaler-status too, or read the cluster, to get its groups";

#[derive(Default)]
pub struct Group {
    /// Cluster Autoscaler's name for it, which priorities are matched against. `None` if it stands for many.
    pub id: Option<String>,
    pub tags: Option<Mapping>,
    /// The fewest and the most nodes.
    pub size: Option<(u32, u32)>,
    pub priority: Option<i32>,
    /// Its `provider`, its `id` there, and its `selector`.
    pub keys: Keys,
}

pub fn read(flags: &Flags<'_>, cloud: Cloud, status: Option<&Manifest>) -> Result<Vec<Group>, UsageError> {
    let mut groups: Vec<Group> = Vec::new();
    let mut add = |id: &str, size| {
        // Hetzner's flag is MIN:MAX:TYPE:LOCATION:NAME.
        let id = if cloud == Cloud::Hetzner { id.rsplit(':').next().unwrap_or(id) } else { id };
        if groups.iter().all(|group| group.id.as_deref() != Some(id)) {
            groups.push(Group { id: Some(id.to_owned()), size, ..Group::default() });
        }
    };
    for flag in flags.all("nodes") {
        if let Some((size, id)) = flag.carry(named, "a group with that max_nodes; the minimums add up to min_nodes")? {
            add(&id, Some(size));
        }
    }
    if let Some(status) = status.map(|map| Field::of(map, "data.status")) {
        status.carried("a group for each that it lists");
        listed_in(status.value.as_str().unwrap_or_default()).for_each(|id| add(id, None));
    }
    let has_names = !groups.is_empty();
    for flag in flags.all("node-group-auto-discovery") {
        groups.extend(discovered(flag, cloud, has_names)?);
    }
    if groups.is_empty() {
        let text =
            format!("none is named, so the group `all` stands for every node and has no provider; {FROM_STATUS}");
        flags.manifest.note("node groups", Fate::ToDo, text);
        groups.push(Group::default());
    }
    Ok(groups)
}

fn discovered(flag: &Flag<'_>, cloud: Cloud, has_names: bool) -> Result<Option<Group>, UsageError> {
    if cloud == Cloud::Aws {
        let tags = flag.carry(tags, "a group's discover")?;
        return Ok(tags.map(|tags| Group { tags: Some(tags), ..Group::default() }));
    }
    let fix = if has_names { "add to the config each group that you make later" } else { FROM_STATUS };
    flag.field.to_do(format!("ebbtide discovers only AWS's Auto Scaling groups; {fix}"));
    Ok(None)
}

fn named(text: &str) -> Result<((u32, u32), String), String> {
    let wrong = || format!("found {text:?}; write MIN:MAX:NAME, with a MIN of at most MAX");
    let [least, most, id] = Vec::from_iter(text.splitn(3, ':'))[..] else { return Err(wrong()) };
    let size = (values::count(least)?, values::count(most)?);
    (size.0 <= size.1 && !id.is_empty()).then(|| (size, id.to_owned())).ok_or_else(wrong)
}

/// A tag with no value may have any.
fn tags(text: &str) -> Result<Mapping, String> {
    let list = text.strip_prefix("asg:tag=").filter(|list| !list.split(',').any(str::is_empty));
    let list = list.ok_or_else(|| format!("found {text:?}; write asg:tag=KEY,KEY=VALUE"))?;
    let tag = |tag: &str| -> (Value, Value) {
        let (key, value) = tag.split_once('=').unwrap_or((tag, ""));
        (key.into(), if value.is_empty() { Value::Null } else { value.into() })
    };
    Ok(list.split(',').map(tag).collect())
}

/// The status is YAML since 1.30 and prose before, and in both only groups have a name.
fn listed_in(status: &str) -> impl Iterator<Item = &str> {
    let entries = status.lines().filter_map(|line| line.trim_start_matches([' ', '-']).split_once(':'));
    let names = entries.filter(|(key, _)| key.eq_ignore_ascii_case("name"));
    names.map(|(_, name)| name.trim().trim_matches(['"', '\''])).filter(|name| !name.is_empty())
}

pub fn write(
    groups: Vec<Group>,
    startup_taints: &[String],
    flags: &Flags<'_>,
    pool: &mut Keys,
) -> Result<(), UsageError> {
    let least = groups.iter().filter_map(|group| group.size).fold(0, |sum: u32, (least, _)| sum.saturating_add(least));
    if least > 0 {
        pool.set("min_nodes", least.min(MOST_NODES));
    }
    if let Some(flag) = flags.get("enforce-node-group-min-size")
        && flag.is_on()? == Some(true)
    {
        flag.field.carried("the pool grows to its min_nodes, with whichever group is cheapest");
    }
    let has_nodes = |group: &Group| group.id.is_none() || group.keys.0.contains_key("selector");
    if !groups.iter().any(has_nodes) {
        let text = "no label tells their nodes apart; to plan with no provider, give each group a `selector`";
        flags.manifest.note("node groups", Fate::ToDo, text);
    }
    let mut names = Names::default();
    let mut written = Vec::new();
    for Group { id, tags, size, priority, keys } in groups {
        let mut group = Keys::default();
        let fallback = if tags.is_some() { "discovered" } else { "all" };
        group.set("name", names.take(id.as_deref().and_then(|id| id.rsplit('/').next()).unwrap_or(fallback)));
        group.0.extend(keys.0);
        match tags {
            Some(tags) => group.set("discover", tags),
            None if id.is_none() => group.set("selector", ""),
            None => {}
        }
        size.into_iter().for_each(|(_, most)| group.set("max_nodes", most));
        priority.into_iter().for_each(|priority| group.set("priority", priority));
        if !startup_taints.is_empty() {
            group.set("node.startup_taints", startup_taints.to_vec());
        }
        written.push(group);
    }
    pool.set("groups", written);
    Ok(())
}
