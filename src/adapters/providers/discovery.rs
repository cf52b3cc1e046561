//! Turns each group with `discover` into one group for each that its provider finds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::provider::{ProviderConfig, Tags};
use ebbtide_model::config::{Config, Group};
use ebbtide_model::provider::Provider;
use ebbtide_model::{GroupKey, Name, keys};
use futures::future::join_all;
use sha2::{Digest, Sha256};

/// The daemon's start and its reloads wait for a search.
const DEADLINE: Duration = Duration::from_secs(10);

pub struct Discovery {
    home: kube::Client,
    searches: BTreeMap<GroupKey, Search>,
}

#[derive(PartialEq)]
struct Query {
    settings: ProviderConfig,
    tags: Tags,
    /// The ids of the groups that the config names itself.
    besides: Vec<Name>,
}

struct Search {
    query: Query,
    provider: Arc<dyn Provider>,
    /// The last answer. It stands while the provider fails.
    found: Vec<Name>,
}

impl Discovery {
    pub fn new(home: &kube::Client) -> Self {
        Self { home: home.clone(), searches: BTreeMap::new() }
    }

    /// A group for which nothing is found stays as it is. Its listing then fails with the cause, which brakes it.
    pub async fn expand(&mut self, config: &Config) -> Config {
        let mut earlier = std::mem::take(&mut self.searches);
        for (key, _, group) in config.groups() {
            let Some(query) = Query::of(config, group) else { continue };
            let search = earlier.remove(&key).filter(|search| search.query == query).unwrap_or_else(|| Search {
                provider: super::build(&query.settings, &self.home),
                query,
                found: Vec::new(),
            });
            self.searches.insert(key, search);
        }
        join_all(self.searches.iter_mut().map(|(key, search)| search.repeat(key))).await;

        let mut expanded = config.clone();
        let mut taken: Vec<(&ProviderConfig, &Name)> = Vec::new();
        for (pool, written) in expanded.pools.iter_mut().zip(&config.pools) {
            pool.groups.clear();
            for group in &written.groups {
                let count = pool.groups.len();
                if let Some(Search { query, found, .. }) = self.searches.get(&written.key_of(group)) {
                    for id in found {
                        if taken.iter().any(|(other, own)| *own == id && other.has_the_groups_of(&query.settings)) {
                            continue;
                        }
                        taken.push((&query.settings, id));
                        let name = name_for(id, |name| written.group(name).or(pool.group(name)).is_some());
                        pool.groups.push(group.instance(name, id));
                    }
                }
                if pool.groups.len() == count {
                    pool.groups.push(group.clone());
                }
            }
        }
        expanded
    }
}

impl Query {
    fn of(config: &Config, group: &Group) -> Option<Self> {
        let settings_of = |group: &Group| config.providers.get(group.provider.as_ref()?);
        let (tags, settings) = (group.discover.clone()?, settings_of(group)?.clone());
        let named = config.groups().map(|(.., other)| other).filter(|other| {
            other.discover.is_none() && settings_of(other).is_some_and(|theirs| theirs.has_the_groups_of(&settings))
        });
        Some(Self { besides: named.map(|other| other.id().clone()).collect(), settings, tags })
    }
}

impl Search {
    async fn repeat(&mut self, group: &GroupKey) {
        let answer = tokio::time::timeout(DEADLINE, self.provider.discover(&self.query.tags, &self.query.besides));
        match answer.await {
            Ok(Ok(found)) => self.found = found,
            Ok(Err(error)) => tracing::warn!(%group, %error, "cannot discover groups"),
            Err(_) => tracing::warn!(%group, "cannot discover groups: the provider did not answer"),
        }
    }
}

/// The id itself if it can be a group's name. Stored state goes by the name, so it never depends on a position.
fn name_for(id: &Name, is_taken: impl Fn(&str) -> bool) -> Name {
    if keys::is_label_value(id) && !is_taken(id) {
        return id.clone();
    }
    let words = id.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem: String = words.flat_map(|word| word.chars().chain(['-'])).take(54).collect();
    let hash: String = Sha256::digest(id.as_bytes())[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{hash}", stem.trim_end_matches('-')).trim_start_matches('-').into()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;
    use ebbtide_model::Listing;
    use ebbtide_model::provider::{GroupSpec, Order, ProviderError, Removed};

    /// Finds these ids, or is down.
    struct Finds(Option<&'static [&'static str]>);

    fn down<T>() -> Result<T, ProviderError> {
        Err(ProviderError::Unavailable("down".into()))
    }

    #[async_trait::async_trait]
    impl Provider for Finds {
        async fn discover(&self, _: &Tags, besides: &[Name]) -> Result<Vec<Name>, ProviderError> {
            let Some(ids) = self.0 else { return down() };
            Ok(ids.iter().map(|id| Name::from(*id)).filter(|id| !besides.contains(id)).collect())
        }

        async fn list(&self, _: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
            down()
        }

        async fn order(&self, _: &GroupSpec, _: &Order) -> Result<(), ProviderError> {
            down()
        }

        async fn remove(&self, _: &GroupSpec, _: &Name) -> Result<Removed, ProviderError> {
            down()
        }
    }

    #[tokio::test]
    async fn no_group_is_found_twice_and_none_is_lost_to_an_outage() {
        let yaml = "
providers:
  aws: &aws {kind: aws-asg, region: r, endpoint: 'http://127.0.0.1:1'}
  twin: *aws
pools:
- {name: p, max_nodes: 9, groups: [{name: tagged, provider: aws, discover: {k: v}}]}
- {name: q, max_nodes: 9, groups: [{name: tagged, provider: twin, discover: {k: v}}, {name: b, provider: twin}]}";
        let config: Config = ebbtide_formats::config::parse_yaml(yaml, Path::new("")).unwrap();
        let home = kube::Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let mut discovery = Discovery::new(&home);
        for (key, _, group) in config.groups() {
            let search = |query| (key, Search { query, provider: Arc::new(Finds(None)), found: Vec::new() });
            discovery.searches.extend(Query::of(&config, group).map(search));
        }
        for (answer, expected) in [
            (None, "p/tagged q/tagged q/b"),
            (Some(&["a", "b", "c"][..]), "p/a p/c q/tagged q/b"),
            (None, "p/a p/c q/tagged q/b"),
            (Some(&["c"]), "p/c q/tagged q/b"),
        ] {
            discovery.searches.values_mut().for_each(|search| search.provider = Arc::new(Finds(answer)));
            let expanded = discovery.expand(&config).await;
            assert_eq!(Vec::from_iter(expanded.groups().map(|(key, ..)| key.to_string())).join(" "), expected);
            let is_found = |group: &Group| ["a", "c"].contains(&group.name.as_str());
            assert!(expanded.groups().all(|(.., group)| group.found_by.is_some() == is_found(group)));
        }
    }

    #[test]
    fn any_id_gives_a_name_of_its_own() {
        assert_eq!(name_for(&"batch-1a".into(), |_| false), "batch-1a");
        assert_ne!(name_for(&"batch-1a".into(), |_| true), "batch-1a");
        let long = "x".repeat(200);
        let ids = ["a b", "a/b", "(é)", "()", &long, &format!("{long}y")];
        let names = BTreeSet::from(ids.map(|id| name_for(&id.into(), |_| false)));
        assert_eq!(names.len(), ids.len());
        assert!(names.iter().all(|name| !name.is_empty() && keys::is_label_value(name)), "{names:?}");
    }
}
