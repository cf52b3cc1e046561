//! The groups that a swarm plays, and the names and addresses of their machines.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::str::FromStr;

use ebbtide_model::config::Config;
use ebbtide_model::{CPU, GroupKey, MEMORY, NodeTemplate, PODS, Resources, UsageError, keys};
use serde_json::{Value, json};

use super::fault::Rule;
use super::server::{Object, Version};

pub const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const INFRASTRUCTURE_GROUP: &str = "infrastructure.cluster.x-k8s.io";

pub struct Group {
    key: GroupKey,
    /// Its place in the config.
    index: u8,
    pub namespace: String,
    /// The name of its MachineDeployment.
    pub id: String,
    cluster: String,
    pub max_nodes: u32,
    pub node: NodeTemplate,
    pub replicas: u32,
    pub fault: Option<Rule>,
}

/// The groups whose provider is Cluster API.
pub fn of_config(config: &Config) -> Vec<Group> {
    let played = config.groups().zip((0..=u8::MAX).cycle()).filter_map(|((key, pool, group), index)| {
        let provider = serde_json::to_value(config.providers.get(group.provider.as_ref()?)?).ok()?;
        let mut node = group.promised();
        for (resource, amount) in [(CPU, 4000), (MEMORY, 16 << 30), (PODS, 110)] {
            if node.allocatable.get(resource) == 0 {
                node.allocatable.set(resource, amount);
            }
        }
        node.labels = [(keys::OS, "linux"), (keys::ARCH, "amd64")].into_iter().collect();
        node.labels.overlay(&group.node.labels);
        node.labels.overlay(&pool.identity_labels(group));
        (provider["kind"] == "cluster-api").then(|| Group {
            key,
            index,
            namespace: provider["namespace"].as_str().unwrap_or("default").to_owned(),
            id: group.id().to_string(),
            cluster: provider["cluster"].as_str().unwrap_or("swarm").to_owned(),
            max_nodes: group.max_nodes.unwrap_or(pool.max_nodes),
            node,
            replicas: 0,
            fault: None,
        })
    });
    played.collect()
}

pub fn parse_setting<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T), String> {
    let (group, value) = text.split_once('=').ok_or("write the group, then '=', then the value")?;
    Ok((group.to_owned(), value.parse().map_err(|error: T::Err| error.to_string())?))
}

pub fn with_settings(
    mut groups: Vec<Group>,
    replicas: &[(String, u32)],
    faults: &[(String, Rule)],
) -> Result<Vec<Group>, UsageError> {
    for (name, count) in replicas {
        named(&mut groups, name)?.replicas = *count;
    }
    for (name, rule) in faults {
        named(&mut groups, name)?.fault = Some(*rule);
    }
    Ok(groups)
}

fn named<'a>(groups: &'a mut [Group], name: &str) -> Result<&'a mut Group, UsageError> {
    let known: Vec<_> = groups.iter().map(|group| group.key.to_string()).collect();
    let mut matching = groups.iter_mut().filter(|group| group.key.group == name || group.key.to_string() == name);
    match (matching.next(), matching.next()) {
        (Some(group), None) => Ok(group),
        _ => Err(UsageError(format!("{name:?} does not name one group of --config; it has [{}]", known.join(", ")))),
    }
}

impl Group {
    /// Whether this is its MachineDeployment, its MachineSet or one of its Machines.
    pub fn has(&self, object: &Object) -> bool {
        let deployment = object.metadata.labels.as_ref().and_then(|labels| labels.get(DEPLOYMENT_LABEL));
        object.metadata.namespace.as_ref() == Some(&self.namespace) && deployment == Some(&self.id)
    }

    pub fn has_node(&self, node: &Object) -> bool {
        let name = node.metadata.name.as_deref().unwrap_or_default();
        node.data["spec"]["providerID"] == self.provider_id(&self.machine_name(serial_of(name)))
    }

    pub fn labels(&self) -> Value {
        json!({"cluster.x-k8s.io/cluster-name": self.cluster, DEPLOYMENT_LABEL: self.id})
    }

    pub fn machine_name(&self, serial: u32) -> String {
        format!("{}-{serial}", self.id)
    }

    pub fn provider_id(&self, machine: &str) -> String {
        format!("swarm://{}/{machine}", self.namespace)
    }

    /// In 240.0.0.0/4, which no network routes.
    pub fn address(&self, machine: &str) -> Ipv4Addr {
        let [.., high, low] = serial_of(machine).to_be_bytes();
        Ipv4Addr::new(240, self.index, high, low)
    }

    /// The spec of a Machine, or of a template for one, with an infrastructure object of this kind.
    pub fn machine_spec(&self, version: Version, infrastructure_kind: &str, name: &str) -> Value {
        let mut reference = json!({"kind": infrastructure_kind, "name": name});
        match version {
            Version::V1beta1 => reference["apiVersion"] = format!("{INFRASTRUCTURE_GROUP}/v1beta1").into(),
            Version::V1beta2 => reference["apiGroup"] = INFRASTRUCTURE_GROUP.into(),
        }
        json!({"clusterName": self.cluster, "bootstrap": {"dataSecretName": "swarm"}, "infrastructureRef": reference})
    }

    /// The spec of its MachineDeployment and of its MachineSet.
    pub fn set_spec(&self, version: Version) -> Value {
        let machine = self.machine_spec(version, "SwarmMachineTemplate", &self.id);
        json!({
            "clusterName": self.cluster,
            "replicas": self.replicas,
            "selector": {"matchLabels": self.labels()},
            "template": {"metadata": {"labels": self.labels()}, "spec": machine},
        })
    }
}

pub fn serial_of(machine: &str) -> u32 {
    machine.rsplit('-').next().and_then(|serial| serial.parse().ok()).unwrap_or(0)
}

/// Resources as the API writes them.
pub fn quantities(resources: &Resources) -> Value {
    let quantity = |name, amount| if name == CPU { format!("{amount}m") } else { format!("{amount}") };
    resources.iter().map(|(name, amount)| (name, quantity(name, amount))).collect()
}
