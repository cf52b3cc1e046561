//! What a new node of an Auto Scaling group will be, and what cannot be known of it.

use std::collections::BTreeSet;

use ebbtide_model::config::Group;
use ebbtide_model::config::provider::AwsConfig;
use ebbtide_model::{Name, NodeTemplate, PODS, Resources, Taint, keys};

use super::fleet::Fleet;
use super::management::NodeGroup;

/// The convention of Cluster Autoscaler.
const TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";
const ZONE_LABELS: [&str; 4] =
    [keys::ZONE, keys::BETA_ZONE, "topology.ebs.csi.aws.com/zone", "topology.k8s.aws/zone-id"];
const TYPE_LABELS: [&str; 2] = [keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE];
const DEFAULT_PODS: i64 = 110;

#[derive(Default)]
pub struct Described {
    pub template: NodeTemplate,
    pub varying_labels: Vec<Name>,
    /// The keys of tags that cannot be read, and are left out.
    pub unreadable: Vec<String>,
}

impl Described {
    pub fn new(config: &AwsConfig, group: &Group, fleet: &Fleet, managed: &NodeGroup) -> Self {
        let mut it = Self::default();
        it.template.labels = managed.labels.clone();
        it.template.labels.insert(keys::REGION, config.region.as_str());
        for tag in fleet.group.tags() {
            let key = tag.key().unwrap_or_default();
            let entry = key.strip_prefix(TAG_PREFIX).and_then(|rest| rest.split_once('/'));
            if entry.is_some_and(|(kind, name)| it.add(kind, name, tag.value().unwrap_or_default()).is_none()) {
                it.unreadable.push(key.to_owned());
            }
        }

        for taint in &managed.taints {
            if !it.template.taints.contains(taint) {
                it.template.taints.push(taint.clone());
            }
        }

        match fleet.group.availability_zones() {
            [zone] => it.template.labels.insert(keys::ZONE, zone.as_str()),
            _ => it.varying_labels.extend(ZONE_LABELS.map(Name::from)),
        }
        // An override that names no type chooses among many by their attributes.
        let mut types: BTreeSet<Option<&str>> = fleet.overrides().iter().map(|it| it.instance_type()).collect();
        if types.is_empty() {
            types.extend(managed.instance_types.iter().map(|name| Some(name.as_str())));
        }
        // Any other group has its type in its launch template, which we do not read.
        let stated = [&group.node.labels, &it.template.labels].into_iter().find_map(|it| it.get(keys::INSTANCE_TYPE));
        let stated = stated.filter(|_| types.is_empty()).cloned();
        types.extend(stated.as_deref().map(Some));
        match Vec::from_iter(&types)[..] {
            [] => {}
            [Some(only)] => it.template.labels.insert(keys::INSTANCE_TYPE, *only),
            _ => it.varying_labels.extend(TYPE_LABELS.map(Name::from)),
        }
        for key in &it.varying_labels {
            it.template.labels.remove(key);
        }

        let sizes: Option<Vec<&Resources>> =
            types.iter().map(|name| Some(&config.instance_types.get((*name)?)?.0)).collect();
        for (resource, _) in sizes.iter().flatten().flat_map(|size| size.iter()) {
            let least = sizes.iter().flatten().map(|size| size.get(resource)).min();
            it.template.allocatable.set(resource, least.unwrap_or(0));
        }
        if it.template.allocatable.cpu() > 0 && it.template.allocatable.pods() == 0 {
            it.template.allocatable.set(PODS, DEFAULT_PODS);
        }
        it
    }

    fn add(&mut self, kind: &str, name: &str, value: &str) -> Option<()> {
        match kind {
            "label" => self.template.labels.insert(name, value),
            "resources" => self.template.allocatable.set_quantity(name, value.trim().parse().ok()?),
            "taint" => {
                let (value, effect) = value.rsplit_once(':').unwrap_or(("", value));
                self.template.taints.push(Taint::new(name, value, effect.parse().ok()?));
            }
            _ => {}
        }
        Some(())
    }
}
