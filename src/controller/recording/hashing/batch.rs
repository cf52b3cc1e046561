//! Hashes gangs, ProvisioningRequests and CapacityBuffers.

use ebbtide_model::{CapacityBuffer, GangRef, GangRule, Owner, PodGroup, ProvisioningRequest, StatusCondition, keys};

use super::Hasher;

impl Hasher {
    pub(super) fn gang(&self, GangRef { api, object, group, replica }: &GangRef) -> GangRef {
        GangRef { api: *api, object: self.name(object), group: self.name(group), replica: self.name(replica) }
    }

    pub(super) fn pod_group(&self, PodGroup { api, key, rules }: PodGroup) -> PodGroup {
        let rule = |rule: GangRule| GangRule {
            min_members: rule.min_members,
            min_by_task: rule
                .min_by_task
                .iter()
                .map(|(task, least)| (self.annotation(keys::VOLCANO_TASK, task), *least))
                .collect(),
            topology_key: rule.topology_key.map(|key| self.key(&key)),
            unmodelled: self.optional(rule.unmodelled),
        };
        let rules = rules.into_iter().map(|(group, it)| (self.name(&group), rule(it))).collect();
        PodGroup { api, key: self.object_key(&key), rules }
    }

    pub(super) fn provisioning_request(&self, request: ProvisioningRequest) -> ProvisioningRequest {
        ProvisioningRequest {
            key: self.object_key(&request.key),
            pod_sets: request.pod_sets.iter().map(|(template, count)| (self.name(template), *count)).collect(),
            conditions: without_messages(request.conditions),
            ..request
        }
    }

    pub(super) fn capacity_buffer(&self, buffer: CapacityBuffer) -> CapacityBuffer {
        CapacityBuffer {
            key: self.object_key(&buffer.key),
            template: self.optional(buffer.template),
            workload: buffer.workload.map(|Owner { kind, name }| Owner { kind, name: self.name(&name) }),
            conditions: without_messages(buffer.conditions),
            ..buffer
        }
    }
}

fn without_messages(conditions: Vec<StatusCondition>) -> Vec<StatusCondition> {
    conditions.into_iter().map(|condition| StatusCondition { message: String::new(), ..condition }).collect()
}
