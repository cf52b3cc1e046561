//! The PodGroups of coscheduling, of Volcano and of Kubernetes itself, and how a pod names one.

use std::collections::BTreeMap;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{GangApi, GangRef, GangRule, Name, keys};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::metadata::{count, non_empty};
use super::{Fields, Metadata, Reducer};

/// The fields of all three APIs, and of the Workload of Kubernetes 1.35. No two give one name different meanings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodGroup {
    #[serde(skip)]
    pub(super) api: Option<GangApi>,
    metadata: Metadata,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_member: i64,
    min_task_member: BTreeMap<String, i64>,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<IgnoredAny>,
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    pod_groups: Vec<WorkloadGroup>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NetworkTopology {
    mode: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct WorkloadGroup {
    name: String,
    policy: Policy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: GangPolicy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<Topology>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Topology {
    key: String,
}

impl Spec {
    fn unmodelled(&self) -> Option<&str> {
        if self.network_topology.as_ref().is_some_and(|it| it.mode != "soft") {
            Some("it has a networkTopology")
        } else if !self.sub_group_policy.is_empty() {
            Some("it has a subGroupPolicy")
        } else {
            (self.scheduling_constraints.topology.len() > 1).then_some("it has several topology keys")
        }
    }
}

impl Fields for PodGroup {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn reduce(&self, reducer: &mut Reducer) -> Object {
        let (spec, api) = (&self.spec, self.api.unwrap_or(GangApi::PodGroup));
        let rule = GangRule {
            min_members: count(spec.min_member.max(spec.scheduling_policy.gang.min_count)),
            min_by_task: spec.min_task_member.iter().map(|(task, least)| (reducer.name(task), count(*least))).collect(),
            topology_key: spec.scheduling_constraints.topology.first().map(|it| reducer.name(&it.key)),
            unmodelled: reducer.parse_warning().or(spec.unmodelled()).map(Name::from),
        };
        let of_workload = |group: &WorkloadGroup| {
            (reducer.name(&group.name), GangRule { min_members: count(group.policy.gang.min_count), ..rule.clone() })
        };
        let rules = match api {
            GangApi::Workload => spec.pod_groups.iter().map(of_workload).collect(),
            _ => [(Name::default(), rule)].into(),
        };
        Object::PodGroup(ebbtide_model::PodGroup { api, key: reducer.key(&self.metadata), rules })
    }
}

/// A pod's `spec.workloadRef` or `spec.schedulingGroup`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupLink {
    pod_group_name: String,
    name: String,
    pod_group: String,
    pod_group_replica_key: String,
}

pub(super) fn gang_of(link: Option<&GroupLink>, metadata: &Metadata, reducer: &mut Reducer) -> Option<GangRef> {
    if let Some(link) = link.filter(|link| !link.name.is_empty()) {
        let [object, group, replica] =
            [&link.name, &link.pod_group, &link.pod_group_replica_key].map(|text| reducer.name(text));
        return Some(GangRef { api: GangApi::Workload, object, group, replica });
    }
    let named = [
        (GangApi::PodGroup, link.map(|link| link.pod_group_name.as_str())),
        (GangApi::Coscheduling, metadata.labels.get(keys::COSCHEDULING_GROUP)),
        (GangApi::Volcano, keys::VOLCANO_GROUP.iter().find_map(|key| metadata.annotation(key))),
    ];
    named.into_iter().find_map(|(api, name)| Some(GangRef::new(api, reducer.name(non_empty(name?)?))))
}
