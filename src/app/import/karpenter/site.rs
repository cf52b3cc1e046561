//! The cluster's name and region, which Karpenter takes from its own Deployment and not from a class.

use ebbtide_model::keys;
use serde_yaml::Value;

use super::{NODE_POOL, Request};
use crate::import::manifests::placeholders::{self, FILL_IN};
use crate::import::manifests::{Manifest, Manifests};
use crate::import::report::Fate;

const NAMING_TAGS: [&str; 3] = ["karpenter.sh/discovery", "aws:eks:cluster-name", "eks:cluster-name"];

pub struct Site {
    pub cluster: String,
    pub region: String,
}

impl Site {
    /// What is left to do is noted once, on the first class.
    pub fn find(request: &Request, manifests: &Manifests, classes: &[&Manifest]) -> Self {
        let to_do = |key: &str, text: String| {
            if let Some(first) = classes.first() {
                first.note(key, Fate::ToDo, text);
            }
        };
        let cluster = request.cluster.clone().unwrap_or_else(|| {
            let tagged = classes.iter().find_map(|class| tagged_cluster(class)).map(|name| placeholders::fill(name).0);
            let guess = tagged.unwrap_or_else(|| format!("{FILL_IN}-cluster"));
            to_do(
                "cluster",
                format!("the providers have {guess}; if that is not its name, import again with --cluster"),
            );
            guess
        });
        let known =
            request.region.as_deref().or(manifests.region()).or_else(|| zones(manifests, classes).find_map(region_of));
        let region = known.map(str::to_owned).unwrap_or_else(|| {
            to_do(
                "region",
                format!("nothing names it, so the providers have {FILL_IN}-region; import again with --region"),
            );
            format!("{FILL_IN}-region")
        });
        let text =
            "to replace spot nodes before AWS takes them, give the providers a queue_url that Karpenter does not read";
        to_do("interruption queue", text.into());
        Self { cluster, region }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_sequence().into_iter().flatten()
}

fn tagged_cluster(class: &Manifest) -> Option<&str> {
    let terms = ["securityGroupSelectorTerms", "subnetSelectorTerms"].map(|key| &class.value["spec"][key]);
    let mut tags = terms.into_iter().flat_map(items).filter_map(|term| term["tags"].as_mapping()).flatten();
    tags.find_map(|(key, value)| {
        let key = key.as_str()?;
        let name = if NAMING_TAGS.contains(&key) { value.as_str() } else { key.strip_prefix("kubernetes.io/cluster/") };
        name.filter(|name| !name.is_empty() && !name.contains('*'))
    })
}

/// Those of the classes' subnets, and those that NodePools ask for.
fn zones<'a>(manifests: &'a Manifests, classes: &'a [&'a Manifest]) -> impl Iterator<Item = &'a str> {
    let subnets = classes.iter().flat_map(|class| items(&class.value["status"]["subnets"]));
    let rules =
        manifests.of_kind(NODE_POOL).flat_map(|pool| items(&pool.value["spec"]["template"]["spec"]["requirements"]));
    let rules = rules.filter(|rule| rule["key"] == keys::ZONE || rule["key"] == keys::REGION);
    subnets.map(|subnet| &subnet["zone"]).chain(rules.flat_map(|rule| items(&rule["values"]))).filter_map(Value::as_str)
}

/// `us-west-2a` and `us-west-2-lax-1a` are both in `us-west-2`.
fn region_of(zone: &str) -> Option<&str> {
    let region = &zone[..=zone.find(|c: char| c.is_ascii_digit())?];
    (keys::is_dns_subdomain(region) && region.matches('-').count() >= 2).then_some(region)
}
