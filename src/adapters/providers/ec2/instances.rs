//! Our instances: the tags that prove them ours, and what we know of them before EC2 lists it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use ebbtide_model::config::provider::Ec2Config;
use ebbtide_model::provider::{GroupSpec, ProviderError};
use ebbtide_model::{Machine, MachineState, Name, Time, offering_name};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::{Api, filter};
use crate::providers::shared::aws::xml::Xml;
use crate::providers::shared::lock;

/// How long `DescribeInstances` might miss an instance, or show it as it was.
pub const DESCRIBE_LAG: Duration = Duration::from_secs(300);
const TOKEN: &str = "ebbtide.dev/token";

pub type Tags = BTreeMap<String, String>;

pub fn owner_tags(config: &Ec2Config) -> Tags {
    Tags::from([
        ("ebbtide.dev/cluster".into(), config.cluster.clone()),
        ("ebbtide.dev/owner".into(), config.owner.clone()),
    ])
}

pub fn group_tags(config: &Ec2Config, group: &GroupSpec) -> Tags {
    let mut tags = owner_tags(config);
    tags.insert("ebbtide.dev/pool".into(), group.key.pool.to_string());
    tags.insert("ebbtide.dev/group".into(), group.config.id().to_string());
    tags
}

pub fn order_tags(config: &Ec2Config, group: &GroupSpec, token: &str) -> Tags {
    let mut tags = group_tags(config, group);
    tags.insert(TOKEN.into(), token.into());
    tags
}

/// For a call that creates these kinds of resource: `ours`, the user's tags, and those that AWS's controllers look for.
pub fn tag_specifications(config: &Ec2Config, ours: &Tags, resources: &[&str]) -> Value {
    let mut tags = Tags::from([
        ("Name".into(), format!("{}-ebbtide", config.cluster)),
        (format!("kubernetes.io/cluster/{}", config.cluster), "owned".into()),
        ("eks:eks-cluster-name".into(), config.cluster.clone()),
    ]);
    tags.extend(config.tags.clone().into_iter().chain(ours.clone()));
    let tags: Vec<Value> = tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
    resources.iter().map(|resource| json!({"ResourceType": resource, "Tag": tags})).collect()
}

/// In the order of an instance's life.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Pending,
    /// Or stopped, which leaves a dead node for the planner to replace.
    Running,
    ShuttingDown,
    Terminated,
}

#[derive(Clone)]
pub struct Instance {
    pub id: Name,
    pub state: State,
    pub kind: Name,
    pub zone: Name,
    pub is_spot: bool,
    pub image: Name,
    pub launched: Option<Time>,
    /// The id of the capacity reservation that it runs in, or empty.
    pub reservation: Name,
    pub tags: Tags,
}

impl Instance {
    fn read(item: &Xml) -> Self {
        Self {
            id: item.text("instanceId").into(),
            state: match item.text("instanceState/name") {
                "pending" => State::Pending,
                "shutting-down" => State::ShuttingDown,
                "terminated" => State::Terminated,
                _ => State::Running,
            },
            kind: item.text("instanceType").into(),
            zone: item.text("placement/availabilityZone").into(),
            is_spot: item.text("instanceLifecycle") == "spot",
            image: item.text("imageId").into(),
            launched: item.value("launchTime"),
            reservation: item.text("capacityReservationId").into(),
            tags: item.tags(),
        }
    }

    pub fn has(&self, tags: &Tags) -> bool {
        tags.iter().all(|(key, value)| self.tags.get(key) == Some(value))
    }

    pub fn is_alive(&self) -> bool {
        self.state <= State::Running
    }

    pub fn offering(&self) -> Name {
        offering_name(&self.kind, &self.zone, self.is_spot)
    }

    pub fn machine(&self) -> Machine {
        Machine {
            id: self.id.clone(),
            state: match self.state {
                State::Pending => MachineState::Starting,
                State::Running => MachineState::Running,
                State::ShuttingDown | State::Terminated => MachineState::Deleting,
            },
            created: self.launched,
            provider_id: Some(format!("aws:///{}/{}", self.zone, self.id).into()),
            offering: Some(self.offering()),
            token: self.tags.get(TOKEN).map(|token| token.as_str().into()),
            ..Machine::default()
        }
    }
}

/// Terminated ones too. What decides which machines we may destroy is not left to the server's filter alone.
pub async fn find(api: &Api, tags: &Tags) -> Result<Vec<Instance>, ProviderError> {
    let filters = tags.iter().map(|(key, value)| filter(&format!("tag:{key}"), &[value.as_str()])).collect();
    let mut found = describe(api, filters).await?;
    found.retain(|instance| instance.has(tags));
    Ok(found)
}

/// Whoever owns it.
pub async fn find_by_id(api: &Api, id: &str) -> Result<Option<Instance>, ProviderError> {
    Ok(describe(api, vec![filter("instance-id", &[id])]).await?.into_iter().find(|instance| instance.id == id))
}

async fn describe(api: &Api, filters: Vec<Value>) -> Result<Vec<Instance>, ProviderError> {
    fn read(reservation: &Xml) -> Option<Vec<Instance>> {
        Some(reservation.items("instancesSet").iter().map(Instance::read).collect())
    }
    let request = json!({"Filter": filters, "MaxResults": 1000});
    Ok(api.describe("DescribeInstances", request, "reservationSet", read).await?.into_iter().flatten().collect())
}

/// The instances that we have just launched or terminated.
#[derive(Default)]
pub struct Recent(Mutex<BTreeMap<Name, (Instant, Instance)>>);

impl Recent {
    pub fn note(&self, instance: Instance) {
        let mut recent = lock(&self.0);
        // The answer to a repeated launch tells of instances that may have moved on since.
        if recent.get(&instance.id).is_none_or(|(_, known)| known.state < instance.state) {
            recent.insert(instance.id.clone(), (Instant::now(), instance));
        }
    }

    /// What EC2 described, brought up to date, and the recent instances with these tags that it missed. One that it
    /// has shown once is still remembered, since the next answer may come from a server that is further behind.
    pub fn complete(&self, described: Vec<Instance>, tags: &Tags) -> Vec<Instance> {
        let mut all: BTreeMap<Name, Instance> = described.into_iter().map(|it| (it.id.clone(), it)).collect();
        let mut recent = lock(&self.0);
        recent.retain(|_, (noted, _)| noted.elapsed() < DESCRIBE_LAG);
        for (_, known) in recent.values_mut().filter(|(_, known)| known.has(tags)) {
            let instance = all.entry(known.id.clone()).or_insert_with(|| known.clone());
            instance.state = instance.state.max(known.state);
            *known = instance.clone();
        }
        all.into_values().collect()
    }
}
