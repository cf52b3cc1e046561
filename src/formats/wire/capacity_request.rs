//! ProvisioningRequests and CapacityBuffers.

use ebbtide_model::snapshot::Object;
use ebbtide_model::{CPU, Owner, ProvisioningClass, StatusCondition};
use serde::Deserialize;

use super::metadata::{TextMap, count};
use super::{Fields, Metadata, Reducer};

/// The `processorInstance` by which a request addresses ebbtide alone.
const OUR_INSTANCE: &str = "ebbtide";
const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProvisioningRequest {
    metadata: Metadata,
    spec: RequestSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestSpec {
    pod_sets: Vec<PodSet>,
    provisioning_class_name: String,
    parameters: TextMap,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSet {
    pod_template_ref: Reference,
    count: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    replicas: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: String,
}

impl Status {
    fn conditions(&self, reducer: &mut Reducer) -> Vec<StatusCondition> {
        let condition = |it: &Condition| StatusCondition {
            kind: reducer.name(&it.r#type),
            holds: it.status.eq_ignore_ascii_case("true"),
            reason: reducer.name(&it.reason),
            message: it.message.clone(),
            since: reducer.time(&it.last_transition_time),
        };
        self.conditions.iter().map(condition).collect()
    }
}

impl Fields for ProvisioningRequest {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec, status } = self;
        let class = match spec.provisioning_class_name.as_str() {
            "check-capacity.autoscaling.x-k8s.io" => Some(ProvisioningClass::Check),
            "best-effort-atomic-scale-up.autoscaling.x-k8s.io" => Some(ProvisioningClass::Atomic),
            _ => None,
        };
        let is_ours = spec.parameters.get("processorInstance").is_none_or(|name| ["", OUR_INSTANCE].contains(&name));
        let pod_set = |set: &PodSet| (set.pod_template_ref.name.as_str().into(), count(set.count));
        Object::ProvisioningRequest(ebbtide_model::ProvisioningRequest {
            key: reducer.key(metadata),
            revision: metadata.resource_version.as_str().into(),
            created: reducer.time(&metadata.creation_timestamp),
            pod_sets: spec.pod_sets.iter().map(pod_set).collect(),
            no_retry: spec.parameters.get("noRetry") == Some("true"),
            conditions: status.conditions(reducer),
            class: class.filter(|_| is_ours && !metadata.is_deleting() && reducer.parse_warning().is_none()),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CapacityBuffer {
    metadata: Metadata,
    spec: BufferSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BufferSpec {
    provisioning_strategy: String,
    pod_template_ref: Reference,
    scalable_ref: Option<Reference>,
    replicas: Option<i64>,
    percentage: Option<i64>,
    limits: TextMap,
}

impl Fields for CapacityBuffer {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let Self { metadata, spec, status } = self;
        let limit = |(name, text): (&str, &str)| {
            let most = reducer.quantity(text)?;
            Some((reducer.name(name), if name == CPU { most.millis() } else { most.units() }))
        };
        let limits = spec.limits.iter().filter_map(limit).collect();
        let owner = |it: &Reference| Owner { kind: it.kind.as_str().into(), name: it.name.as_str().into() };
        Object::CapacityBuffer(ebbtide_model::CapacityBuffer {
            key: reducer.key(metadata),
            revision: metadata.resource_version.as_str().into(),
            template: reducer.optional_name(&spec.pod_template_ref.name),
            workload: spec.scalable_ref.as_ref().map(owner),
            replicas: spec.replicas.map(count),
            percentage: spec.percentage.map(count),
            limits,
            reported: status.replicas.map(count),
            conditions: status.conditions(reducer),
            is_active: ["", ACTIVE_CAPACITY].contains(&spec.provisioning_strategy.as_str())
                && !metadata.is_deleting()
                && reducer.parse_warning().is_none(),
        })
    }
}
