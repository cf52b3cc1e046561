//! Resolves the pool, group and size of a provision request to the groups that it may order from.

use std::cmp::Reverse;

use ebbtide_model::config::provider::Size;
use ebbtide_model::config::{Config, Group};
use ebbtide_model::{GroupKey, Name, UsageError, keys};

#[derive(Default)]
pub struct Choice {
    pub pool: Option<Name>,
    /// `GROUP` or `POOL/GROUP`.
    pub group: Option<Name>,
    /// A group's `size`, instance type or name.
    pub size: Option<Name>,
}

impl Choice {
    /// The matching groups, highest priority first. Several may match only if a size was asked for and they are all in
    /// one pool.
    pub(super) fn candidates(&self, config: &Config) -> Result<Vec<GroupKey>, UsageError> {
        let all = || config.groups().filter(|(.., group)| group.provider.is_some() && group.requirements.is_none());
        let mut found: Vec<_> = all().filter(|(key, _, group)| self.admits(key, group)).collect();
        found.sort_by_key(|(.., group)| Reverse(group.priority));
        let found: Vec<_> = found.into_iter().map(|(key, ..)| key).collect();
        let named = |keys: &[GroupKey]| keys.iter().map(GroupKey::to_string).collect::<Vec<_>>().join(", ");
        match found.as_slice() {
            [] if all().next().is_none() => {
                Err(UsageError("no group of the config has a provider and one kind of machine; a group with `requirements` cannot be ordered from by hand".into()))
            }
            [] => {
                let all: Vec<_> = all().map(|(key, ..)| key).collect();
                Err(UsageError(format!("no group matches; name one of these as the group: {}", named(&all))))
            }
            [first, rest @ ..] if rest.iter().all(|key| self.size.is_some() && key.pool == first.pool) => Ok(found),
            _ => Err(UsageError(format!("several groups would do; name one of these as the group: {}", named(&found)))),
        }
    }

    fn admits(&self, key: &GroupKey, group: &Group) -> bool {
        let has_size = |size: &Name| {
            let named = serde_json::from_value::<Size>(size.as_str().into()).ok();
            named.is_some() && named == group.size
                || [Some(&group.name), group.instance_type.as_ref(), group.node.labels.get(keys::INSTANCE_TYPE)]
                    .contains(&Some(size))
        };
        self.pool.as_ref().is_none_or(|pool| *pool == key.pool)
            && self.group.as_ref().is_none_or(|name| *name == key.group || *name == key.to_string().as_str())
            && self.size.as_ref().is_none_or(has_size)
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_formats::config::parse_config;

    use super::*;

    const CONFIG: &str = "
providers: {capi: {kind: cluster-api, namespace: default}}
pools:
- name: a
  max_nodes: 9
  groups:
  - {name: east, provider: capi, instance_type: m5.large}
  - {name: west, provider: capi, instance_type: m5.large, priority: 1}
  - {name: planned}
- {name: b, max_nodes: 9, groups: [{name: east, id: other, provider: capi}]}
";

    fn choose(pool: Option<&str>, group: Option<&str>, size: Option<&str>) -> String {
        let choice = Choice { pool: pool.map(Name::from), group: group.map(Name::from), size: size.map(Name::from) };
        match choice.candidates(&parse_config(CONFIG, "test".as_ref()).unwrap()) {
            Ok(keys) => keys.iter().map(GroupKey::to_string).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn money_is_never_spent_on_a_guess() {
        assert_eq!(choose(Some("b"), None, None), "b/east");
        assert_eq!(choose(None, Some("a/east"), None), "a/east");
        assert_eq!(choose(None, None, Some("m5.large")), "a/west a/east");
        for unclear in [choose(None, None, None), choose(Some("a"), None, None), choose(None, Some("east"), None)] {
            assert!(unclear.starts_with("several groups"), "{unclear}");
        }
        assert!(choose(None, Some("planned"), None).ends_with("a/east, a/west, b/east"));
    }
}
