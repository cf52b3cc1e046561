//! Deployments.

use ebbtide_model::snapshot::Object;
use serde::Deserialize;

use super::metadata::is_zero;
use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<i64>,
    strategy: Strategy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    available_replicas: i64,
}

impl Fields for Deployment {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Strategy { r#type, rolling_update } = &self.spec.strategy;
        let is_rolling = matches!(r#type.as_str(), "RollingUpdate" | "");
        Object::Deployment(ebbtide_model::Deployment {
            key: reducer.key(&self.metadata),
            replicas: u32::try_from(self.spec.replicas.unwrap_or(1)).unwrap_or(0),
            may_surge: is_rolling && !is_zero(&rolling_update.max_surge) && reducer.parse_warning().is_none(),
            is_available: self.status.available_replicas > 0,
        })
    }
}
