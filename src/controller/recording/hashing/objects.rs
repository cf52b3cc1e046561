//! Hashes the cluster's objects. Every field of text is named, so that a new one cannot slip through unhashed.

use std::sync::Arc;

use ebbtide_model::snapshot::Object;
use ebbtide_model::{
    AffinityTerm, Attachment, Budget, Claim, DaemonSet, Deployment, DeviceClaimTemplate, HostPort, Labels, LocalVolume,
    Name, Namespace, Node, NodeSelector, NodeTerm, Nomination, ObjectKey, Owner, Pod, PodSpec, PodTemplate,
    PriorityClass, Requirement, Selector, SharedSpec, SpreadConstraint, StorageCapacity, StorageClass, SystemInfo,
    Taint, Toleration, Unmodelled, Volume, VolumeLimits, Waiting, keys,
};

use super::Hasher;

impl Hasher {
    pub fn object(&self, object: Object) -> Object {
        match object {
            Object::Node(node) => Object::Node(Arc::new(self.node(&node))),
            Object::Pod(pod) => Object::Pod(self.pod(pod)),
            Object::DaemonSet(DaemonSet { key, template }) => {
                Object::DaemonSet(DaemonSet { key: self.object_key(&key), template: self.spec(&template) })
            }
            Object::Deployment(deployment) => {
                Object::Deployment(Deployment { key: self.object_key(&deployment.key), ..deployment })
            }
            Object::Budget(budget) => Object::Budget(Budget {
                key: self.object_key(&budget.key),
                selector: self.optional_selector(&budget.selector),
                disruptions_allowed: budget.disruptions_allowed,
                current_healthy: budget.current_healthy,
                desired_healthy: budget.desired_healthy,
                stale: budget.stale,
                always_allows_unready: budget.always_allows_unready,
                forbids_all: budget.forbids_all,
            }),
            Object::Namespace(Namespace { name, labels }) => {
                Object::Namespace(Namespace { name: self.name(&name), labels: self.labels(&labels) })
            }
            Object::Claim(Claim {
                key,
                volume,
                class,
                single_pod,
                many_nodes,
                selected_node,
                deleting,
                ephemeral,
                size,
            }) => Object::Claim(Claim {
                key: self.object_key(&key),
                volume: self.optional(volume),
                class: self.optional(class),
                selected_node: self.optional(selected_node),
                single_pod,
                many_nodes,
                deleting,
                ephemeral,
                size,
            }),
            Object::Volume(Volume { name, node_affinity, zones, attachment, local, bound }) => Object::Volume(Volume {
                name: self.name(&name),
                node_affinity: self.node_selector(&node_affinity),
                attachment: attachment.map(|disk| self.disk(&disk)),
                zones,
                local,
                bound,
            }),
            Object::StorageClass(StorageClass { name, driver, is_in_tree, waits_for_consumer, allowed_topologies }) => {
                let (name, allowed_topologies) = (self.name(&name), self.node_selector(&allowed_topologies));
                Object::StorageClass(StorageClass { name, driver, is_in_tree, waits_for_consumer, allowed_topologies })
            }
            Object::VolumeLimits(VolumeLimits { node, by_driver }) => {
                Object::VolumeLimits(VolumeLimits { node: self.name(&node), by_driver })
            }
            Object::Migration(migration) => Object::Migration(Box::new(self.migration(*migration))),
            Object::PriorityClass(class) => {
                Object::PriorityClass(PriorityClass { name: self.name(&class.name), ..class })
            }
            Object::StorageDriver(_) => object,
            Object::StorageCapacity(capacity) => Object::StorageCapacity(StorageCapacity {
                key: self.object_key(&capacity.key),
                class: self.name(&capacity.class),
                nodes: self.optional_selector(&capacity.nodes),
                ..capacity
            }),
            Object::DeviceSlice(slice) => Object::DeviceSlice(Arc::new(self.slice(&slice))),
            Object::DeviceClass(class) => Object::DeviceClass(self.device_class(class)),
            Object::DeviceClaim(claim) => Object::DeviceClaim(Arc::new(self.device_claim(&claim))),
            Object::DeviceClaimTemplate(DeviceClaimTemplate { key, wanted }) => {
                Object::DeviceClaimTemplate(DeviceClaimTemplate {
                    key: self.object_key(&key),
                    wanted: self.wanted(&wanted),
                })
            }
            Object::PodGroup(group) => Object::PodGroup(self.pod_group(group)),
            Object::PodTemplate(PodTemplate { key, spec }) => {
                Object::PodTemplate(PodTemplate { key: self.object_key(&key), spec: self.spec(&spec) })
            }
            Object::ProvisioningRequest(request) => Object::ProvisioningRequest(self.provisioning_request(request)),
            Object::CapacityBuffer(buffer) => Object::CapacityBuffer(self.capacity_buffer(buffer)),
        }
    }

    fn node(&self, node: &Node) -> Node {
        Node {
            name: self.name(&node.name),
            uid: self.name(&node.uid),
            created: node.created,
            deleting: node.deleting,
            labels: self.labels(&node.labels),
            annotations: self.annotations(&node.annotations),
            taints: self.taints(&node.taints),
            cordoned: node.cordoned,
            provider_id: self.optional(node.provider_id.clone()),
            allocatable: node.allocatable.clone(),
            capacity: node.capacity.clone(),
            ready: node.ready,
            ready_changed: node.ready_changed,
            never_ready: node.never_ready,
            attached_volumes: self.names(&node.attached_volumes),
            conditions: node.conditions.clone(),
            features: node.features.clone(),
            info: SystemInfo {
                system_uuid: self.name(&node.info.system_uuid.to_lowercase()),
                kernel_version: self.version(&node.info.kernel_version),
                os_image: self.version(&node.info.os_image),
                kubelet_version: node.info.kubelet_version.clone(),
            },
        }
    }

    fn pod(&self, pod: Pod) -> Pod {
        let Pod { name, uid, spec, node, created, started, phase, ready, terminating, surging, deletion_cost, waiting } =
            pod;
        let waiting = waiting.map(|waiting| {
            let Waiting { unschedulable, since, gated, nomination, own_claims } = *waiting;
            let own_claims = own_claims.into_iter().map(|(at, name)| (at, self.name(&name))).collect();
            let nomination = nomination.map(|Nomination { node, ours }| Nomination { node: self.name(&node), ours });
            Box::new(Waiting { unschedulable, since, gated, nomination, own_claims })
        });
        let (name, uid, spec, node) = (self.name(&name), self.name(&uid), self.spec(&spec), self.optional(node));
        Pod { name, uid, spec, node, created, started, phase, ready, terminating, surging, deletion_cost, waiting }
    }

    fn spec(&self, spec: &PodSpec) -> SharedSpec {
        let port = |port: &HostPort| HostPort { address: self.optional(port.address.clone()), ..*port };
        let volume = |volume: &LocalVolume| LocalVolume { name: self.name(&volume.name), kind: volume.kind };
        let spread = |spread: &SpreadConstraint| SpreadConstraint {
            topology_key: self.key(&spread.topology_key),
            selector: self.optional_selector(&spread.selector),
            ..*spread
        };
        SharedSpec::from(PodSpec {
            namespace: self.name(&spec.namespace),
            labels: self.labels(&spec.labels),
            annotations: self.annotations(&spec.annotations),
            owner: spec.owner.as_ref().map(|owner| self.owner(owner, spec)),
            requests: spec.requests.clone(),
            node_selector: self.selector(&spec.node_selector),
            node_affinity: self.node_selector(&spec.node_affinity),
            tolerations: spec.tolerations.iter().map(|toleration| self.toleration(toleration)).collect(),
            host_ports: spec.host_ports.iter().map(port).collect(),
            affinity: spec.affinity.iter().map(|term| self.affinity(term)).collect(),
            anti_affinity: spec.anti_affinity.iter().map(|term| self.affinity(term)).collect(),
            spread: spec.spread.iter().map(spread).collect(),
            prefers_apart: spec.prefers_apart.iter().map(|term| self.affinity(term)).collect(),
            preferred_architectures: spec.preferred_architectures.clone(),
            untried_architectures: Vec::new(),
            claims: self.names(&spec.claims),
            priority_class: self.optional(spec.priority_class.clone()),
            device_claims: spec.device_claims.iter().map(|claim| self.claim_reference(claim)).collect(),
            node_features: spec.node_features.clone(),
            gang: spec.gang.as_ref().map(|gang| self.gang(gang)),
            inline_disks: spec.inline_disks.iter().map(|disk| self.disk(disk)).collect(),
            local_volumes: spec.local_volumes.iter().map(volume).collect(),
            unmodelled: spec.unmodelled.as_ref().map(|why| match why {
                Unmodelled::ResourceClaims => Unmodelled::ResourceClaims,
                Unmodelled::Scheduler(name) => Unmodelled::Scheduler(self.name(name)),
                Unmodelled::Unreadable(what) => Unmodelled::Unreadable(self.name(what)),
            }),
            // Only `Copy` fields can be left to this, and those hold no text.
            ..*spec
        })
    }

    /// A ReplicaSet's name stays that of its Deployment and its hash, by which the planner knows them as one workload.
    fn owner(&self, Owner { kind, name }: &Owner, spec: &PodSpec) -> Owner {
        let deployment = spec.workload().filter(|(workload_kind, _)| kind != *workload_kind);
        let name = match deployment.zip(spec.template_hash()) {
            Some(((_, deployment), hash)) => {
                format!("{}-{}", self.name(deployment), self.value(keys::POD_TEMPLATE_HASH, hash)).into()
            }
            None => self.name(name),
        };
        Owner { kind: kind.clone(), name }
    }

    fn affinity(&self, term: &AffinityTerm) -> AffinityTerm {
        AffinityTerm {
            topology_key: self.key(&term.topology_key),
            selector: self.optional_selector(&term.selector),
            namespaces: self.names(&term.namespaces),
            namespace_selector: self.optional_selector(&term.namespace_selector),
            preference: term.preference,
        }
    }

    pub(super) fn toleration(&self, Toleration { key, value, effect, comparison }: &Toleration) -> Toleration {
        let value = value.as_ref().map(|value| self.value(key.as_deref().unwrap_or_default(), value));
        Toleration { key: key.as_ref().map(|key| self.key(key)), value, effect: *effect, comparison: *comparison }
    }

    fn disk(&self, Attachment { driver, handle }: &Attachment) -> Attachment {
        Attachment { driver: driver.clone(), handle: self.name(handle) }
    }

    pub(super) fn node_selector(&self, selector: &Option<NodeSelector>) -> Option<NodeSelector> {
        let field = |field: &Requirement| Requirement { values: self.names(&field.values), ..field.clone() };
        let term = |NodeTerm { labels, fields }: &NodeTerm| NodeTerm {
            labels: self.selector(labels),
            fields: fields.requirements.iter().map(field).collect(),
        };
        selector.as_ref().map(|selector| NodeSelector { terms: selector.terms.iter().map(term).collect() })
    }

    fn optional_selector(&self, selector: &Option<Selector>) -> Option<Selector> {
        selector.as_ref().map(|selector| self.selector(selector))
    }

    pub(super) fn selector(&self, selector: &Selector) -> Selector {
        let requirement = |Requirement { key, operator, values }: &Requirement| Requirement {
            key: self.key(key),
            operator: *operator,
            values: values.iter().map(|value| self.value(key, value)).collect(),
        };
        selector.requirements.iter().map(requirement).collect()
    }

    pub(super) fn taints(&self, taints: &[Taint]) -> Vec<Taint> {
        taints
            .iter()
            .map(|Taint { key, value, effect }| Taint::new(self.key(key), self.value(key, value), *effect))
            .collect()
    }

    pub(super) fn labels(&self, labels: &Labels) -> Labels {
        labels.iter().map(|(key, value)| (self.key(key), self.value(key, value))).collect()
    }

    fn annotations(&self, annotations: &Labels) -> Labels {
        annotations.iter().map(|(key, value)| (self.key(key), self.annotation(key, value))).collect()
    }

    pub(super) fn object_key(&self, key: &ObjectKey) -> ObjectKey {
        ObjectKey::new(self.name(&key.namespace), self.name(&key.name))
    }

    pub(super) fn names(&self, names: &[Name]) -> Vec<Name> {
        names.iter().map(|name| self.name(name)).collect()
    }
}
