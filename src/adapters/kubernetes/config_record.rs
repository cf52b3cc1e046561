//! The ConfigMap in which the leader keeps what it has made of a config folder.

use std::collections::BTreeMap;

use ebbtide_model::cluster::ClusterError;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde::{Deserialize, Serialize};

use super::{MANAGER, call};

pub const CONFIG_RECORD: &str = "ebbtide-config-record";
const KEY: &str = "files.json";

/// Both maps are by the name of a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigRecord {
    /// The last good text of each file of pools, on which a daemon that starts falls back.
    pub in_force: BTreeMap<String, String>,
    pub refused: BTreeMap<String, String>,
}

impl ConfigRecord {
    /// Empty if there is none, or if someone has spoiled it.
    pub async fn read(client: &Client, namespace: &str) -> Result<Self, ClusterError> {
        Ok(stored(&Api::namespaced(client.clone(), namespace)).await?.as_ref().map(Self::of).unwrap_or_default())
    }

    fn of(map: &ConfigMap) -> Self {
        map.data.as_ref().and_then(|data| serde_json::from_str(data.get(KEY)?).ok()).unwrap_or_default()
    }

    /// Writes nothing if the cluster says the same already. So a config of one file never makes the ConfigMap.
    pub async fn write(&self, client: &Client, namespace: &str) -> Result<(), ClusterError> {
        let api = Api::namespaced(client.clone(), namespace);
        let old = stored(&api).await?;
        if old.as_ref().map(Self::of).unwrap_or_default() == *self {
            return Ok(());
        }
        let metadata = ObjectMeta {
            name: Some(CONFIG_RECORD.into()),
            labels: Some([("app.kubernetes.io/managed-by".into(), MANAGER.into())].into()),
            resource_version: old.as_ref().and_then(|map| map.metadata.resource_version.clone()),
            ..ObjectMeta::default()
        };
        let map = ConfigMap {
            metadata,
            data: Some([(KEY.into(), serde_json::json!(self).to_string())].into()),
            ..ConfigMap::default()
        };
        let (what, params) = (format!("ConfigMap {CONFIG_RECORD}"), PostParams::default());
        match old {
            Some(_) => call("update", &what, api.replace(CONFIG_RECORD, &params, &map)).await.map(drop),
            None => call("create", &what, api.create(&params, &map)).await.map(drop),
        }
    }
}

async fn stored(api: &Api<ConfigMap>) -> Result<Option<ConfigMap>, ClusterError> {
    call("get", &format!("ConfigMap {CONFIG_RECORD}"), api.get_opt(CONFIG_RECORD)).await
}
