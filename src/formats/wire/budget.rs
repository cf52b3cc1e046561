//! PodDisruptionBudgets, of `policy/v1` and `policy/v1beta1`.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{Budget, Selector};
use serde::Deserialize;

use super::metadata::is_zero;
use super::placement::LabelSelector;
use super::{Fields, Metadata, Reducer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodDisruptionBudget {
    pub(super) api_version: String,
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: String,
    max_unavailable: String,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
    observed_generation: i64,
}

impl Fields for PodDisruptionBudget {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let key = reducer.key(&self.metadata);
        let selector = self.spec.selector.as_ref().map(|selector| selector.reduce(reducer));
        if reducer.parse_warning().is_some() {
            // It may cover any pod of its namespace.
            return Object::Budget(Budget {
                key,
                selector: Some(Selector::default()),
                stale: true,
                ..Budget::default()
            });
        }
        let status = self.status.as_ref();
        let count = |field: fn(&Status) -> i64| status.map_or(0, |status| u32::try_from(field(status)).unwrap_or(0));
        Object::Budget(Budget {
            key,
            // In v1beta1 an empty selector matches no pod.
            selector: selector.filter(|selector| !selector.is_empty() || self.api_version != "policy/v1beta1"),
            disruptions_allowed: count(|status| status.disruptions_allowed),
            current_healthy: count(|status| status.current_healthy),
            desired_healthy: count(|status| status.desired_healthy),
            stale: status.is_none_or(|status| status.observed_generation < self.metadata.generation),
            always_allows_unready: self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            forbids_all: is_zero(&self.spec.max_unavailable) || self.spec.min_available == "100%",
        })
    }
}
