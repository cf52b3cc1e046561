//! Where two plans differ.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

/// The first of these that an item of a list has says which item it is.
const IDENTITIES: [&str; 4] = ["name", "node", "pod", "machine"];
const ACTIONS: [&str; 5] = ["add", "reclaim", "remove", "destroy", "evict"];

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Field names, with items of lists by their name.
    pub path: Vec<String>,
    pub recorded: Value,
    pub replayed: Value,
}

impl Difference {
    /// Whether something else would be done, rather than only be worded, priced or timed differently.
    pub fn is_of_an_action(&self) -> bool {
        let acts = |pool: &Value| ACTIONS.iter().any(|action| pool[action].as_array().is_some_and(|a| !a.is_empty()));
        match self.path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["pools", _] => acts(&self.recorded) || acts(&self.replayed),
            ["pools", _, list, .., "detail" | "score"] if ACTIONS.contains(&list) => false,
            ["pools", _, list, ..] => ACTIONS.contains(&list),
            _ => false,
        }
    }
}

/// A field that only the replayed plan has is one that a later release added, and is no difference.
pub fn between(recorded: &Value, replayed: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&[], recorded, replayed, &mut found);
    found.sort_by_key(|difference| !difference.is_of_an_action());
    found
}

fn compare(path: &[String], recorded: &Value, replayed: &Value, found: &mut Vec<Difference>) {
    if recorded == replayed {
        return;
    }
    let below = |name: &str| [path, &[name.to_owned()]].concat();
    let whole = || Difference { path: path.to_vec(), recorded: recorded.clone(), replayed: replayed.clone() };
    match (recorded, replayed) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(name, field)| compare(&below(name), field, &replayed[name], found));
        }
        (Value::Array(old), Value::Array(new)) => match (identities(old), identities(new)) {
            (Some(old_order), Some(new_order)) => {
                let mut pairs: BTreeMap<&str, [&Value; 2]> = BTreeMap::new();
                for (side, (order, items)) in [(&old_order, old), (&new_order, new)].into_iter().enumerate() {
                    for (name, item) in order.iter().zip(items) {
                        pairs.entry(name).or_insert([&Value::Null; 2])[side] = item;
                    }
                }
                pairs.iter().for_each(|(name, [old, new])| compare(&below(name), old, new, found));
                if old.len() == pairs.len() && new.len() == pairs.len() && old_order != new_order {
                    found.push(Difference { recorded: old_order.into(), replayed: new_order.into(), ..whole() });
                }
            }
            _ if old.len() == new.len() => {
                for (at, (old, new)) in old.iter().zip(new).enumerate() {
                    compare(&below(&at.to_string()), old, new, found);
                }
            }
            _ => found.push(whole()),
        },
        _ => found.push(whole()),
    }
}

/// `None` unless each item has a name of its own.
fn identities(items: &[Value]) -> Option<Vec<&str>> {
    let names = items.iter().map(|item| IDENTITIES.iter().find_map(|field| item[field].as_str()));
    let names: Vec<_> = names.collect::<Option<_>>()?;
    (names.iter().collect::<std::collections::BTreeSet<_>>().len() == names.len()).then_some(names)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(recorded: Value, replayed: Value) -> Vec<(String, bool)> {
        let in_pool = |mut pool: Value| {
            pool["name"] = "batch".into();
            json!({"pools": [pool]})
        };
        let found = between(&in_pool(recorded), &in_pool(replayed));
        found.iter().map(|each| (each.path.join("."), each.is_of_an_action())).collect()
    }

    #[test]
    fn a_node_is_found_by_its_name_and_actions_come_first() {
        let kept = json!({"keep": [{"node": "a"}, {"node": "b"}], "remove": []});
        let removed = json!({"keep": [{"node": "b"}], "remove": [{"node": "a"}]});
        assert_eq!(paths(kept, removed), [("pools.batch.remove.a".into(), true), ("pools.batch.keep.a".into(), false)]);
    }

    #[test]
    fn the_order_of_removal_counts() {
        let order = |first, second| json!({"remove": [{"node": first}, {"node": second}]});
        assert_eq!(paths(order("a", "b"), order("b", "a")), [("pools.batch.remove".into(), true)]);
    }

    #[test]
    fn a_field_that_a_later_release_added_is_no_difference() {
        let added = json!({"add": [{"group": "g", "count": 1, "new": 2}], "newer": 1});
        assert_eq!(paths(json!({"add": [{"group": "g", "count": 1}]}), added), []);
    }
}
