//! Describes one node in full, including the conditions, addresses and annotations that the model does not keep.

use std::collections::BTreeMap;

use anyhow::Context;
use ebbtide_model::{Labels, MachineState, Name};
use ebbtide_planner::Inspector;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::drain::pin_of;
use super::inventory::{Worker, machines};
use super::{Session, Situation, VERSION};

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Details {
    pub version: u32,
    #[serde(flatten)]
    pub worker: Worker,
    pub provider_id: Option<Name>,
    pub labels: BTreeMap<Name, Name>,
    #[serde(flatten)]
    pub description: Description,
    /// As kubectl writes them: `key=value:Effect`.
    pub taints: Vec<String>,
    /// Why each of its `pinned_pods` is pinned.
    pub pins: Vec<String>,
    /// What its provider says went wrong with the machine.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Description {
    pub annotations: BTreeMap<Name, Name>,
    pub conditions: Vec<Condition>,
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub since: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Address {
    pub r#type: String,
    pub address: String,
}

/// Keyed by node name, with the `resourceVersion` that each node was read at.
#[derive(Default)]
pub struct Descriptions(BTreeMap<String, (u64, Description)>);

impl Descriptions {
    pub async fn read(session: &Session) -> anyhow::Result<Self> {
        Ok(Self::parse(session.node_texts().await?))
    }

    /// If a node appears several times, the newest version wins. Malformed fields are tolerated.
    pub fn parse(nodes: impl IntoIterator<Item = String>) -> Self {
        let mut all = BTreeMap::new();
        for node in nodes.into_iter().filter_map(|json| serde_json::from_str::<Value>(&json).ok()) {
            let name = text(&node["metadata"]["name"]);
            let version = text(&node["metadata"]["resourceVersion"]).parse().unwrap_or(0);
            if all.get(&name).is_none_or(|(known, _)| *known < version) {
                all.insert(name, (version, Description::of(&node)));
            }
        }
        Self(all)
    }

    pub(super) fn of(&self, node: &str) -> Option<&Description> {
        self.0.get(node).map(|(_, description)| description)
    }
}

impl Description {
    fn of(node: &Value) -> Self {
        let listed = |key: &str| node["status"][key].as_array().into_iter().flatten();
        let annotations = node["metadata"]["annotations"].as_object().into_iter().flatten();
        let condition = |each: &Value| Condition {
            r#type: text(&each["type"]),
            status: text(&each["status"]),
            reason: text(&each["reason"]),
            message: text(&each["message"]),
            since: text(&each["lastTransitionTime"]),
        };
        let address = |each: &Value| Address { r#type: text(&each["type"]), address: text(&each["address"]) };
        Self {
            annotations: annotations.map(|(key, value)| (key.as_str().into(), text(value).into())).collect(),
            conditions: listed("conditions").map(condition).collect(),
            addresses: listed("addresses").map(address).collect(),
        }
    }

    pub(super) fn internal_ip(&self) -> Option<String> {
        self.addresses.iter().find(|each| each.r#type == "InternalIP").map(|each| each.address.clone())
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// `name` is the name of a node or the id of a machine.
pub fn show(situation: &Situation, descriptions: &Descriptions, name: &str) -> anyhow::Result<Details> {
    let inspector = Inspector::new(situation.input());
    let by_machine = || inspector.nodes().find(|facts| facts.machine.is_some_and(|machine| machine.id == name));
    let Some(facts) = inspector.nodes().find(|facts| facts.node.name == name).or_else(by_machine) else {
        let facts = machines(&inspector).find(|facts| facts.machine.id == name);
        let facts = facts.with_context(|| format!("there is no node {name:?}; `ebbtide nodes list` names them"))?;
        let failure = match &facts.machine.state {
            MachineState::Failed { message, .. } => Some(message.clone()),
            _ => None,
        };
        let (worker, provider_id) = (Worker::of_machine(&facts), facts.machine.provider_id.clone());
        return Ok(Details { version: VERSION, worker, provider_id, failure, ..Details::default() });
    };
    let (node, config) = (facts.node, &situation.config);
    let pool = facts.pool.and_then(|name| config.pool(name));
    let map = |labels: &Labels| labels.clone().into();
    // A recording holds only the annotations that plans depend on.
    let from_model = || Description { annotations: map(&node.annotations), ..Description::default() };
    let description = descriptions.of(&node.name);
    Ok(Details {
        version: VERSION,
        worker: Worker::of_node(situation, &facts, description),
        provider_id: node.provider_id.clone(),
        labels: map(&node.labels),
        description: description.cloned().unwrap_or_else(from_model),
        taints: node.taints.iter().map(ToString::to_string).collect(),
        pins: facts.pods.iter().filter_map(|pod| pin_of(config, pool, pod, situation.now)).collect(),
        failure: None,
    })
}
