//! One ConfigMap for each pool's state, and finding them with no config.

use std::collections::BTreeMap;

use ebbtide_model::cluster::{ClusterError, StoredState};
use ebbtide_model::{Name, keys};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use sha2::{Digest, Sha256};

use super::{MANAGER, call};

/// Its value is the pool's name.
const STATE_LABEL: &str = "ebbtide.dev/state";
const DOCUMENT_KEY: &str = "state.json";

/// The name of a pool's ConfigMap.
pub fn state_name(pool: &str) -> String {
    let name = format!("ebbtide-state-{pool}");
    if keys::is_dns_subdomain(&name) {
        return name;
    }
    // A pool is named like a label's value, which allows more than an object's name does.
    let digest: String = Sha256::digest(pool)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("ebbtide-state-{digest}")
}

pub(super) struct StateStore {
    api: Api<ConfigMap>,
    namespace: Name,
}

impl StateStore {
    pub fn new(client: &Client, namespace: Name) -> Self {
        Self { api: Api::namespaced(client.clone(), &namespace), namespace }
    }

    fn label(&self, pool: &Name) -> String {
        format!("ConfigMap {}/{}", self.namespace, state_name(pool))
    }

    pub async fn pools(&self) -> Result<Vec<Name>, ClusterError> {
        Ok(list(&self.api).await?.into_iter().flat_map(|found| found.pools.into_keys()).collect())
    }

    pub async fn load(&self, pool: &Name) -> Result<Option<StoredState>, ClusterError> {
        Ok(call("get", &self.label(pool), self.api.get_opt(&state_name(pool))).await?.map(stored))
    }

    pub async fn store(&self, pool: &Name, state: &StoredState) -> Result<Name, ClusterError> {
        let (name, label) = (state_name(pool), self.label(pool));
        let labels = [(STATE_LABEL, pool.as_str()), ("app.kubernetes.io/managed-by", MANAGER)];
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()),
                resource_version: state.revision.as_ref().map(Name::to_string),
                ..ObjectMeta::default()
            },
            data: Some([(DOCUMENT_KEY.to_owned(), state.document.clone())].into()),
            ..ConfigMap::default()
        };
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), dry_run: false };
        let written = match state.revision {
            Some(_) => call("update", &label, self.api.replace(&name, &params, &map)).await,
            None => call("create", &label, self.api.create(&params, &map)).await,
        };
        match written {
            Ok(map) => Ok(map.metadata.resource_version.unwrap_or_default().into()),
            Err(ClusterError::NotFound(_)) if state.revision.is_some() => Err(ClusterError::Conflict(label)),
            Err(ClusterError::NotFound(_)) => Err(ClusterError::Forbidden(format!(
                "cannot create {label}: there is no such namespace; create it, or change state_namespace"
            ))),
            Err(other) => Err(other),
        }
    }
}

fn stored(map: ConfigMap) -> StoredState {
    let document = map.data.unwrap_or_default().remove(DOCUMENT_KEY).unwrap_or_default();
    StoredState { document, revision: map.metadata.resource_version.map(Name::from) }
}

/// The state that one daemon keeps.
#[derive(Debug)]
pub struct Installation {
    pub namespace: Name,
    pub pools: BTreeMap<Name, StoredState>,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(
        "found no ConfigMap labelled {STATE_LABEL}, so no daemon has run here; check --context, and note that a dry \
         run keeps no state"
    )]
    None,
    #[error("ebbtide keeps state in several namespaces ({}); pass --state-namespace with one", .0.join(", "))]
    Several(Vec<Name>),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// Searches every namespace, unless one is given.
pub async fn find_state(client: &Client, namespace: Option<&str>) -> Result<Installation, FindError> {
    let api = namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let mut found = list(&api).await?;
    if found.len() > 1 {
        return Err(FindError::Several(found.into_iter().map(|one| one.namespace).collect()));
    }
    found.pop().ok_or(FindError::None)
}

async fn list(api: &Api<ConfigMap>) -> Result<Vec<Installation>, ClusterError> {
    let mut namespaces = BTreeMap::<Name, BTreeMap<Name, StoredState>>::new();
    for map in call("list", "ConfigMaps", api.list(&ListParams::default().labels(STATE_LABEL))).await? {
        let pool = map.labels().get(STATE_LABEL).cloned().unwrap_or_default();
        // A copy that someone saved under another name is not state.
        if map.name_any() == state_name(&pool) {
            namespaces.entry(map.namespace().unwrap_or_default().into()).or_default().insert(pool.into(), stored(map));
        }
    }
    Ok(namespaces.into_iter().map(|(namespace, pools)| Installation { namespace, pools }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pool_has_a_valid_name_of_its_own() {
        assert_eq!(state_name("batch"), "ebbtide-state-batch");
        assert!(keys::is_dns_subdomain(&state_name("GPU_pool")));
        assert_ne!(state_name("GPU_pool"), state_name("gpu_pool"));
    }
}
