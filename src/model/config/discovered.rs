//! The groups that a `discover` stands for.

use super::{Config, Group};
use crate::{Name, Requirement, keys};

impl Group {
    /// What this entry makes of one group that it has found.
    pub fn instance(&self, name: Name, id: &Name) -> Self {
        let mut selector = self.selector();
        selector.requirements.retain(|rule| rule.key != keys::GROUP);
        selector.requirements.push(Requirement::equals(keys::GROUP, name.clone()));
        let found_by = Some(self.name.clone());
        Self { name, id: Some(id.clone()), discover: None, found_by, selector: Some(selector), ..self.clone() }
    }
}

impl Config {
    /// With no provider to ask, each `discover` stands for what the entry of that name had found under `recorded`.
    #[must_use]
    pub fn with_groups_found_in(&self, recorded: Option<&Self>) -> Self {
        let has_own_entry = |found: &Group, pattern: &Group| {
            (self.groups())
                .any(|(.., it)| it.discover.is_none() && it.provider == pattern.provider && it.id() == found.id())
        };
        let mut expanded = self.clone();
        for (pool, written) in expanded.pools.iter_mut().zip(&self.pools) {
            let Some(earlier) = recorded.and_then(|recorded| recorded.pool(&pool.name)) else { continue };
            let expand = |pattern: &Group| {
                let instances: Vec<_> = (earlier.groups.iter())
                    .filter(|found| pattern.discover.is_some() && found.found_by.as_ref() == Some(&pattern.name))
                    .filter(|found| written.group(&found.name).is_none() && !has_own_entry(found, pattern))
                    .map(|found| pattern.instance(found.name.clone(), found.id()))
                    .collect();
                if instances.is_empty() { vec![pattern.clone()] } else { instances }
            };
            pool.groups = written.groups.iter().flat_map(expand).collect();
        }
        expanded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(groups: &str) -> Config {
        serde_yaml::from_str(&format!("pools: [{{name: p, max_nodes: 9, groups: [{groups}]}}]")).unwrap()
    }

    #[test]
    fn each_entry_gets_its_own_finds_with_its_new_settings() {
        let mut recorded = config("{name: spot, discover: {k: s}}, {name: firm, discover: {k: f}}");
        let patterns = std::mem::take(&mut recorded.pools[0].groups);
        recorded.pools[0].groups =
            [(0, "a"), (0, "b"), (1, "c")].map(|(at, id)| patterns[at].instance(id.into(), &id.into())).into();
        for (groups, expected) in [
            ("{name: firm, discover: {k: f}, priority: 1}, {name: spot, discover: {k: s}}", "c:1 a:0 b:0"),
            ("{name: spot, discover: {k: s}}, {name: own, id: b, priority: 2}", "a:0 own:2"),
            ("{name: spot}, {name: new, discover: {k: n}}", "spot:0 new:0"),
        ] {
            let expanded = config(groups).with_groups_found_in(Some(&recorded));
            let shown = expanded.groups().map(|(.., group)| format!("{}:{}", group.name, group.priority));
            assert_eq!(Vec::from_iter(shown).join(" "), expected);
        }
    }
}
