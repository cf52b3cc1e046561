//! `ClusterState`: the contents of the watch cache, as copy-on-write maps.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Residents;
use crate::{
    Budget, CapacityBuffer, Claim, DaemonSet, Deployment, DeviceClaim, DeviceClaimTemplate, DeviceClass, DeviceSlice,
    GangApi, GangRule, Migration, Name, Namespace, Node, ObjectKey, Pod, PodGroup, PodSpec, PodTemplate, PriorityClass,
    ProvisioningRequest, StorageCapacity, StorageClass, StorageDriver, Volume, VolumeLimits,
};

/// Every object that the planner reads, in sorted maps so that a plan does not depend on the order of watch events.
///
/// A clone shares all that it can, and an update copies only what it touches. So a pass can hold one state while the
/// watches update another, and two states can be compared by pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterState {
    pub nodes: Arc<BTreeMap<Name, Arc<Node>>>,
    /// Keyed by node name. The node itself may be gone. No list is empty.
    pub bound_pods: Arc<BTreeMap<Name, Arc<Residents>>>,
    pub unbound_pods: Arc<BTreeMap<ObjectKey, Pod>>,
    pub daemon_sets: Arc<BTreeMap<ObjectKey, DaemonSet>>,
    pub deployments: Arc<BTreeMap<ObjectKey, Deployment>>,
    pub budgets: Arc<BTreeMap<ObjectKey, Budget>>,
    pub namespaces: Arc<BTreeMap<Name, Namespace>>,
    pub claims: Arc<BTreeMap<ObjectKey, Claim>>,
    pub volumes: Arc<BTreeMap<Name, Volume>>,
    pub storage_classes: Arc<BTreeMap<Name, StorageClass>>,
    pub volume_limits: Arc<BTreeMap<Name, VolumeLimits>>,
    pub migrations: Arc<BTreeMap<Name, Migration>>,
    pub priority_classes: Arc<BTreeMap<Name, PriorityClass>>,
    pub storage_drivers: Arc<BTreeMap<Name, StorageDriver>>,
    pub storage_capacities: Arc<BTreeMap<ObjectKey, StorageCapacity>>,
    pub device_slices: Arc<BTreeMap<Name, Arc<DeviceSlice>>>,
    pub device_classes: Arc<BTreeMap<Name, DeviceClass>>,
    pub device_claims: Arc<BTreeMap<ObjectKey, Arc<DeviceClaim>>>,
    pub device_claim_templates: Arc<BTreeMap<ObjectKey, DeviceClaimTemplate>>,
    pub pod_groups: Arc<BTreeMap<(GangApi, ObjectKey), PodGroup>>,
    pub pod_templates: Arc<BTreeMap<ObjectKey, PodTemplate>>,
    pub provisioning_requests: Arc<BTreeMap<ObjectKey, ProvisioningRequest>>,
    pub capacity_buffers: Arc<BTreeMap<ObjectKey, CapacityBuffer>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Node(Arc<Node>),
    Pod(Pod),
    DaemonSet(DaemonSet),
    Deployment(Deployment),
    Budget(Budget),
    Namespace(Namespace),
    Claim(Claim),
    Volume(Volume),
    StorageClass(StorageClass),
    VolumeLimits(VolumeLimits),
    Migration(Box<Migration>),
    PriorityClass(PriorityClass),
    StorageDriver(StorageDriver),
    StorageCapacity(StorageCapacity),
    DeviceSlice(Arc<DeviceSlice>),
    DeviceClass(DeviceClass),
    DeviceClaim(Arc<DeviceClaim>),
    DeviceClaimTemplate(DeviceClaimTemplate),
    PodGroup(PodGroup),
    PodTemplate(PodTemplate),
    ProvisioningRequest(ProvisioningRequest),
    CapacityBuffer(CapacityBuffer),
}

/// The key of an object in a [`ClusterState`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ObjectId {
    Node(Name),
    Pod { key: ObjectKey, node: Option<Name> },
    DaemonSet(ObjectKey),
    Deployment(ObjectKey),
    Budget(ObjectKey),
    Namespace(Name),
    Claim(ObjectKey),
    Volume(Name),
    StorageClass(Name),
    VolumeLimits(Name),
    Migration(Name),
    PriorityClass(Name),
    StorageDriver(Name),
    StorageCapacity(ObjectKey),
    DeviceSlice(Name),
    DeviceClass(Name),
    DeviceClaim(ObjectKey),
    DeviceClaimTemplate(ObjectKey),
    PodGroup((GangApi, ObjectKey)),
    PodTemplate(ObjectKey),
    ProvisioningRequest(ObjectKey),
    CapacityBuffer(ObjectKey),
}

impl Object {
    pub fn id(&self) -> ObjectId {
        match self {
            Self::Node(node) => ObjectId::Node(node.name.clone()),
            Self::Pod(pod) => ObjectId::Pod { key: pod.key(), node: pod.node.clone() },
            Self::DaemonSet(set) => ObjectId::DaemonSet(set.key.clone()),
            Self::Deployment(deployment) => ObjectId::Deployment(deployment.key.clone()),
            Self::Budget(budget) => ObjectId::Budget(budget.key.clone()),
            Self::Namespace(namespace) => ObjectId::Namespace(namespace.name.clone()),
            Self::Claim(claim) => ObjectId::Claim(claim.key.clone()),
            Self::Volume(volume) => ObjectId::Volume(volume.name.clone()),
            Self::StorageClass(class) => ObjectId::StorageClass(class.name.clone()),
            Self::VolumeLimits(limits) => ObjectId::VolumeLimits(limits.node.clone()),
            Self::Migration(migration) => ObjectId::Migration(migration.name.clone()),
            Self::PriorityClass(it) => ObjectId::PriorityClass(it.name.clone()),
            Self::StorageDriver(it) => ObjectId::StorageDriver(it.name.clone()),
            Self::StorageCapacity(it) => ObjectId::StorageCapacity(it.key.clone()),
            Self::DeviceSlice(it) => ObjectId::DeviceSlice(it.name.clone()),
            Self::DeviceClass(it) => ObjectId::DeviceClass(it.name.clone()),
            Self::DeviceClaim(it) => ObjectId::DeviceClaim(it.key.clone()),
            Self::DeviceClaimTemplate(it) => ObjectId::DeviceClaimTemplate(it.key.clone()),
            Self::PodGroup(it) => ObjectId::PodGroup((it.api, it.key.clone())),
            Self::PodTemplate(it) => ObjectId::PodTemplate(it.key.clone()),
            Self::ProvisioningRequest(it) => ObjectId::ProvisioningRequest(it.key.clone()),
            Self::CapacityBuffer(it) => ObjectId::CapacityBuffer(it.key.clone()),
        }
    }
}

impl ClusterState {
    /// How many of the node's attached volumes none of these pods uses. Some PVCs, such as those for NFS, have no
    /// attachment, so volumes are matched by their handles rather than counted.
    pub fn volumes_not_used_by<'p>(&self, node: &Node, pods: impl Iterator<Item = &'p Pod>) -> usize {
        let mut handles = Vec::new();
        for spec in pods.map(|pod| &pod.spec).take_while(|_| !node.attached_volumes.is_empty()) {
            let claim = |name: &Name| self.claims.get(&ObjectKey::new(spec.namespace.clone(), name.clone()));
            let volumes = spec.claims.iter().filter_map(|name| self.volumes.get(claim(name)?.volume.as_ref()?));
            let disks = volumes.filter_map(|volume| volume.attachment.as_ref()).chain(&spec.inline_disks);
            // An in-tree disk's handle has a prefix, such as `aws://zone/`, that its attachment's name lacks.
            handles.extend(disks.filter_map(|disk| disk.handle.rsplit('/').next()));
        }
        node.attached_volumes.iter().filter(|name| !handles.iter().any(|handle| name.ends_with(handle))).count()
    }

    /// The rule of the pod's gang. `None` if the pod names no gang, or the gang's object is not known.
    pub fn gang_rule(&self, pod: &PodSpec) -> Option<&GangRule> {
        let gang = pod.gang.as_ref()?;
        let key = (gang.api, ObjectKey::new(pod.namespace.clone(), gang.object.clone()));
        self.pod_groups.get(&key)?.rules.get(&gang.group)
    }

    /// The pod of a template, with what admission takes from its PriorityClass.
    pub fn admitted(&self, template: &PodSpec) -> PodSpec {
        let mut pod = template.clone();
        if let Some(class) = template.priority_class.as_ref().and_then(|name| self.priority_classes.get(name)) {
            (pod.priority, pod.never_preempts) = (class.value, class.never_preempts);
        }
        pod
    }

    /// Adds or replaces an object, and says whether that changed anything.
    ///
    /// A pod never changes its node, so one that comes back elsewhere under the same name must be removed first.
    pub fn upsert(&mut self, object: Object) -> bool {
        match object {
            Object::Node(node) => put(&mut self.nodes, node.name.clone(), node),
            Object::Pod(pod) => self.upsert_pod(pod),
            Object::DaemonSet(set) => put(&mut self.daemon_sets, set.key.clone(), set),
            Object::Deployment(deployment) => put(&mut self.deployments, deployment.key.clone(), deployment),
            Object::Budget(budget) => put(&mut self.budgets, budget.key.clone(), budget),
            Object::Namespace(namespace) => put(&mut self.namespaces, namespace.name.clone(), namespace),
            Object::Claim(claim) => put(&mut self.claims, claim.key.clone(), claim),
            Object::Volume(volume) => put(&mut self.volumes, volume.name.clone(), volume),
            Object::StorageClass(class) => put(&mut self.storage_classes, class.name.clone(), class),
            Object::VolumeLimits(limits) => put(&mut self.volume_limits, limits.node.clone(), limits),
            Object::Migration(migration) => put(&mut self.migrations, migration.name.clone(), *migration),
            Object::PriorityClass(it) => put(&mut self.priority_classes, it.name.clone(), it),
            Object::StorageDriver(it) => put(&mut self.storage_drivers, it.name.clone(), it),
            Object::StorageCapacity(it) => put(&mut self.storage_capacities, it.key.clone(), it),
            Object::DeviceSlice(it) => put(&mut self.device_slices, it.name.clone(), it),
            Object::DeviceClass(it) => put(&mut self.device_classes, it.name.clone(), it),
            Object::DeviceClaim(it) => put(&mut self.device_claims, it.key.clone(), it),
            Object::DeviceClaimTemplate(it) => put(&mut self.device_claim_templates, it.key.clone(), it),
            Object::PodGroup(it) => put(&mut self.pod_groups, (it.api, it.key.clone()), it),
            Object::PodTemplate(it) => put(&mut self.pod_templates, it.key.clone(), it),
            Object::ProvisioningRequest(it) => put(&mut self.provisioning_requests, it.key.clone(), it),
            Object::CapacityBuffer(it) => put(&mut self.capacity_buffers, it.key.clone(), it),
        }
    }

    /// Removes an object, and says whether it was there.
    pub fn remove(&mut self, id: &ObjectId) -> bool {
        match id {
            ObjectId::Node(name) => take(&mut self.nodes, name),
            ObjectId::Pod { key, node } => {
                node.as_ref().is_some_and(|node| self.remove_bound_pod(node, key)) || take(&mut self.unbound_pods, key)
            }
            ObjectId::DaemonSet(key) => take(&mut self.daemon_sets, key),
            ObjectId::Deployment(key) => take(&mut self.deployments, key),
            ObjectId::Budget(key) => take(&mut self.budgets, key),
            ObjectId::Namespace(name) => take(&mut self.namespaces, name),
            ObjectId::Claim(key) => take(&mut self.claims, key),
            ObjectId::Volume(name) => take(&mut self.volumes, name),
            ObjectId::StorageClass(name) => take(&mut self.storage_classes, name),
            ObjectId::VolumeLimits(name) => take(&mut self.volume_limits, name),
            ObjectId::Migration(name) => take(&mut self.migrations, name),
            ObjectId::PriorityClass(key) => take(&mut self.priority_classes, key),
            ObjectId::StorageDriver(key) => take(&mut self.storage_drivers, key),
            ObjectId::StorageCapacity(key) => take(&mut self.storage_capacities, key),
            ObjectId::DeviceSlice(key) => take(&mut self.device_slices, key),
            ObjectId::DeviceClass(key) => take(&mut self.device_classes, key),
            ObjectId::DeviceClaim(key) => take(&mut self.device_claims, key),
            ObjectId::DeviceClaimTemplate(key) => take(&mut self.device_claim_templates, key),
            ObjectId::PodGroup(key) => take(&mut self.pod_groups, key),
            ObjectId::PodTemplate(key) => take(&mut self.pod_templates, key),
            ObjectId::ProvisioningRequest(key) => take(&mut self.provisioning_requests, key),
            ObjectId::CapacityBuffer(key) => take(&mut self.capacity_buffers, key),
        }
    }

    /// The pods bound to the node, including finished pods.
    pub fn pods_on(&self, node: &str) -> &[Pod] {
        self.bound_pods.get(node).map_or(&[], |pods| pods)
    }

    /// Whether a node has a taint, and no pod that a drain would wait for.
    pub fn is_drained(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| !node.taints.is_empty())
            && !self.pods_on(node).iter().any(Pod::must_leave)
    }

    /// Each node with its pods, if it has any, in the order of their names.
    pub fn nodes_with_residents(&self) -> impl Iterator<Item = (&Arc<Node>, Option<&Arc<Residents>>)> {
        let mut residents = self.bound_pods.iter().peekable();
        self.nodes.iter().map(move |(name, node)| {
            while let Some(order) = residents.peek().map(|(other, _)| (*other).cmp(name)).filter(|order| order.is_le())
            {
                if let Some((_, own)) = residents.next().filter(|_| order.is_eq()) {
                    return (node, Some(own));
                }
            }
            (node, None)
        })
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.bound_pods.values().flat_map(|pods| pods.iter()).chain(self.unbound_pods.values())
    }

    pub fn pod_count(&self) -> usize {
        self.bound_pods.values().map(|pods| pods.len()).sum::<usize>() + self.unbound_pods.len()
    }

    /// Searches every node; use [`Self::pod_on`] where the node is known.
    pub fn find_pod(&self, key: &ObjectKey) -> Option<&Pod> {
        self.unbound_pods.get(key).or_else(|| self.bound_pods.keys().find_map(|node| self.pod_on(node, key)))
    }

    pub fn pod_on(&self, node: &str, key: &ObjectKey) -> Option<&Pod> {
        self.bound_pods.get(node)?.find(key)
    }

    fn upsert_pod(&mut self, pod: Pod) -> bool {
        let key = pod.key();
        let Some(node) = pod.node.clone() else {
            return put(&mut self.unbound_pods, key, pod);
        };
        let was_unbound = take(&mut self.unbound_pods, &key);
        if self.pod_on(&node, &key) == Some(&pod) {
            return was_unbound;
        }
        Arc::make_mut(Arc::make_mut(&mut self.bound_pods).entry(node).or_default()).put(pod);
        true
    }

    fn remove_bound_pod(&mut self, node: &Name, key: &ObjectKey) -> bool {
        if self.pod_on(node, key).is_none() {
            return false;
        }
        let by_node = Arc::make_mut(&mut self.bound_pods);
        match by_node.get_mut(node) {
            Some(pods) if pods.len() > 1 => Arc::make_mut(pods).remove(key),
            _ => drop(by_node.remove(node)),
        }
        true
    }
}

impl FromIterator<Object> for ClusterState {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut state = Self::default();
        for object in objects {
            state.upsert(object);
        }
        state
    }
}

fn put<K: Ord + Clone, V: Clone + PartialEq>(map: &mut Arc<BTreeMap<K, V>>, key: K, value: V) -> bool {
    let changed = map.get(&key) != Some(&value);
    if changed {
        Arc::make_mut(map).insert(key, value);
    }
    changed
}

fn take<K: Ord + Clone, V: Clone>(map: &mut Arc<BTreeMap<K, V>>, key: &K) -> bool {
    map.contains_key(key) && Arc::make_mut(map).remove(key).is_some()
}
