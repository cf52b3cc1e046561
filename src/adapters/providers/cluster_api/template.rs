//! What a new node will be, for scaling from zero.

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{
    Attribute, CPU, Device, DevicePool, EPHEMERAL_STORAGE, Labels, MEMORY, NodeTemplate, PODS, Taint, keys,
};
use serde::Deserialize;
use serde_json::Value;

use super::Management;
use super::objects::{Reference, Scalable};
use crate::providers::shared::user_data::is_under;

const CAPACITY_PREFIX: &str = "capacity.cluster-autoscaler.kubernetes.io/";
const DEFAULT_PODS: i64 = 110;

/// Lays the capacity annotations over what the infrastructure template says. Also returns the keys of those that cannot
/// be read, which are left out.
pub fn annotated(scalable: &Scalable, mut template: NodeTemplate) -> (NodeTemplate, Vec<String>) {
    let annotation = |name: &str| scalable.annotations.get(&format!("{CAPACITY_PREFIX}{name}")).map(|text| text.trim());
    let mut unreadable = Vec::new();
    let gpu = annotation("gpu-type").unwrap_or("nvidia.com/gpu");
    let resources = [
        ("cpu", CPU),
        ("memory", MEMORY),
        ("ephemeral-disk", EPHEMERAL_STORAGE),
        ("maxPods", PODS),
        ("gpu-count", gpu),
    ];
    for (name, resource) in resources {
        // Those GPUs are claimed through DRA, and are no resource of the node.
        if let Some((driver, count)) = annotation("dra-driver").zip(annotation(name)).filter(|_| name == "gpu-count") {
            let device =
                Device { attributes: [("type".into(), Attribute::String("gpu".into()))].into(), ..Device::default() };
            let pool = |count| DevicePool {
                driver: driver.into(),
                devices: vec![(count, device.into())],
                ..DevicePool::default()
            };
            count.parse().map(pool).map_or_else(|_| unreadable.push(name), |pool| template.devices.push(pool));
            continue;
        }
        match annotation(name).map(str::parse) {
            Some(Ok(quantity)) => template.allocatable.set_quantity(resource, quantity),
            Some(Err(_)) => unreadable.push(name),
            None => {}
        }
    }
    if !template.allocatable.is_empty() && template.allocatable.pods() == 0 {
        template.allocatable.set(PODS, DEFAULT_PODS);
    }
    template.labels.overlay(&propagated(&scalable.machine_labels));
    for name in ["labels", "taints", "csi-driver"] {
        for entry in annotation(name).unwrap_or_default().split(',').map(str::trim).filter(|it| !it.is_empty()) {
            if add_entry(&mut template, name, entry).is_none() {
                unreadable.push(name);
            }
        }
    }
    for taint in &scalable.machine_taints {
        if !template.taints.iter().any(|it| (&it.key, it.effect) == (&taint.key, taint.effect)) {
            template.taints.push(taint.clone());
        }
    }
    unreadable.dedup();
    (template, unreadable.into_iter().map(|name| format!("{CAPACITY_PREFIX}{name}")).collect())
}

fn add_entry(template: &mut NodeTemplate, annotation: &str, entry: &str) -> Option<()> {
    if annotation == "taints" {
        let (pair, effect) = entry.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        template.taints.push(Taint::new(key, value, effect.parse().ok()?));
        return Some(());
    }
    let (key, value) = entry.split_once('=')?;
    if annotation == "labels" {
        template.labels.insert(key, value);
    } else {
        template.volume_limits.insert(key.into(), value.parse().ok()?);
    }
    Some(())
}

/// The labels that Cluster API always copies from a Machine to its Node.
fn propagated(labels: &Labels) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|key, _| {
        key.starts_with("node-role.kubernetes.io/")
            || is_under(key, "node-restriction.kubernetes.io")
            || is_under(key, "node.cluster.x-k8s.io")
    });
    labels
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Discovery {
    preferred_version: Value,
    resources: Vec<Value>,
}

impl Management {
    /// From the status of an infrastructure machine template, which many providers leave empty.
    pub async fn read_template(&self, reference: &Reference) -> Result<NodeTemplate, ProviderError> {
        let Reference { api_version, api_group, kind, name, .. } = reference;
        let missing = || ProviderError::Refused(format!("there is no {kind} {name}"));
        let mut api_version = api_version.to_string();
        if api_version.is_empty() {
            let group: Discovery = self.api.get(&format!("/apis/{api_group}")).await?.ok_or_else(missing)?;
            api_version = group.preferred_version["groupVersion"].as_str().ok_or_else(missing)?.to_owned();
        }
        let served: Discovery = self.api.get(&format!("/apis/{api_version}")).await?.ok_or_else(missing)?;
        let mut plurals =
            served.resources.iter().filter(|it| it["kind"] == **kind).filter_map(|it| it["name"].as_str());
        let plural = plurals.find(|plural| !plural.contains('/')).ok_or_else(missing)?;
        let path = format!("/apis/{api_version}/namespaces/{}/{plural}/{name}", self.namespace);
        let object: Value = self.api.get(&path).await?.ok_or_else(missing)?;

        let mut template = NodeTemplate::default();
        for (resource, amount) in object["status"]["capacity"].as_object().into_iter().flatten() {
            if let Ok(quantity) = amount.as_str().map_or_else(|| amount.to_string().parse(), str::parse) {
                template.allocatable.set_quantity(resource, quantity);
            }
        }
        for (field, label) in [("architecture", keys::ARCH), ("operatingSystem", keys::OS)] {
            if let Some(value) = object["status"]["nodeInfo"][field].as_str() {
                template.labels.insert(label, value);
            }
        }
        Ok(template)
    }
}
