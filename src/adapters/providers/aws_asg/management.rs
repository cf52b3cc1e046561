//! What an Auto Scaling group's description leaves out: an instance refresh, and the EKS node group that owns it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Effect, Labels, Taint, Unsettled};
use serde_json::Value;

use super::client::Clients;
use super::fleet::Fleet;
use crate::providers::shared::aws::Account;
use crate::providers::shared::aws::signed::Signed;
use crate::providers::shared::lock;
use crate::providers::shared::refreshed::Refreshed;

pub const NODE_GROUP_TAG: &str = "eks:nodegroup-name";
const CLUSTER_TAG: &str = "eks:cluster-name";

/// An EKS managed node group.
#[derive(Default, PartialEq)]
pub struct NodeGroup {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// None if they are in its launch template.
    pub instance_types: Vec<String>,
    is_updating: bool,
}

impl NodeGroup {
    fn new(name: &str, group: &Value) -> Self {
        let labels = group["labels"].as_object().into_iter().flatten();
        let mut labels: Labels = labels.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect();
        labels.insert("eks.amazonaws.com/nodegroup", name);
        if let Some(capacity_type) = group["capacityType"].as_str() {
            labels.insert("eks.amazonaws.com/capacityType", capacity_type);
        }
        let taint = |taint: &Value| {
            let effect = match taint["effect"].as_str()? {
                "NO_EXECUTE" => Effect::NoExecute,
                "PREFER_NO_SCHEDULE" => Effect::PreferNoSchedule,
                _ => Effect::NoSchedule,
            };
            Some(Taint::new(taint["key"].as_str()?, taint["value"].as_str().unwrap_or_default(), effect))
        };
        let list = |key: &str| group[key].as_array().into_iter().flatten();
        Self {
            labels,
            taints: list("taints").filter_map(taint).collect(),
            instance_types: list("instanceTypes").filter_map(|it| Some(it.as_str()?.into())).collect(),
            is_updating: group["status"] == "UPDATING",
        }
    }
}

#[derive(Default, PartialEq)]
pub struct Management {
    pub node_group: NodeGroup,
    is_refreshing: bool,
}

impl Management {
    /// The nodes that AWS has just made are empty, and would be removed as idle.
    pub fn unsettled(&self, name: &str) -> Option<Unsettled> {
        // EKS sets the desired capacity itself during an update.
        let stops_growth = self.node_group.is_updating;
        let what = if stops_growth { "an EKS update" } else { self.is_refreshing.then_some("an instance refresh")? };
        Some(Unsettled { detail: format!("{name} is in {what}"), stops_growth })
    }
}

/// Our own writes change none of this, so it outlives them.
pub struct Managements {
    signed: Signed,
    lifetime: Duration,
    known: Mutex<BTreeMap<String, Arc<Refreshed<Management>>>>,
}

impl Managements {
    pub fn new(account: Arc<Account>, lifetime: Duration) -> Self {
        Self { signed: Signed::new(account), lifetime, known: Mutex::default() }
    }

    pub async fn of(&self, clients: &Clients, fleet: &Fleet) -> Result<Arc<Management>, ProviderError> {
        let new = || Arc::new(Refreshed::new("what manages an Auto Scaling group", self.lifetime));
        let known = lock(&self.known).entry(fleet.name().into()).or_insert_with(new).clone();
        let fetch = async {
            let is_refreshing = fleet.live() > 0 && unless_refused(clients.is_refreshing(fleet.name()).await)?;
            Ok(Management { is_refreshing, node_group: unless_refused(self.node_group(fleet).await)? })
        };
        known.get(fetch).await
    }

    /// It is empty for a group that EKS does not manage.
    pub async fn node_group(&self, fleet: &Fleet) -> Result<NodeGroup, ProviderError> {
        let Some((cluster, name)) = fleet.tag(CLUSTER_TAG).zip(fleet.tag(NODE_GROUP_TAG)) else {
            return Ok(NodeGroup::default());
        };
        let answer = self.signed.eks("DescribeNodegroup", &["clusters", cluster, "node-groups", name]).await?;
        Ok(NodeGroup::new(name, &answer["nodegroup"]))
    }
}

/// A group scales without these rights, and `check` names them.
fn unless_refused<T: Default>(read: Result<T, ProviderError>) -> Result<T, ProviderError> {
    match read {
        Err(ProviderError::Refused(_)) => Ok(T::default()),
        read => read,
    }
}
