//! A pod, as a scenario describes it.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::config::values;
use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{
    AffinityTerm, DeviceAlternative, DeviceClaimRef, DeviceClaimTemplate, DeviceClass, DeviceRequest, DeviceRequests,
    GangApi, GangRef, GangRule, Labels, Name, ObjectKey, Owner, PODS, PodGroup, PodSpec, Preference, Resources, Role,
    Selector, SharedSpec, SpreadConstraint, Toleration, Unrequested, keys,
};
use serde::Deserialize;

/// The label that holds the name of a pod's workload.
const APP: &str = "app";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PodTemplate {
    #[serde(with = "values::quantities")]
    pub requests: Resources,
    /// What it claims through Dynamic Resource Allocation.
    devices: Vec<Devices>,
    namespace: Name,
    labels: Labels,
    annotations: Labels,
    node_selector: Labels,
    /// Keys of taints.
    tolerates: Vec<Name>,
    priority: i32,
    #[serde(with = "humantime_serde")]
    grace: Duration,
    /// Node labels. No two of the workload's pods run where one of them has the same value.
    one_per: Vec<Name>,
    /// Node labels. The workload's pods are spread over the values of each, with a skew of at most one.
    spread_over: Vec<Name>,
    /// `minDomains` for `spread_over`.
    min_domains: u32,
    /// As `one_per` and `spread_over`, but only as preferences.
    prefers_one_per: Vec<Name>,
    prefers_spread_over: Vec<Name>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Devices {
    driver: Name,
    #[serde(default = "super::one")]
    count: u32,
    /// A CEL expression.
    selector: Option<Name>,
}

impl Default for PodTemplate {
    fn default() -> Self {
        Self {
            requests: Resources::default(),
            devices: Vec::new(),
            namespace: "default".into(),
            labels: Labels::default(),
            annotations: Labels::default(),
            node_selector: Labels::default(),
            tolerates: Vec::new(),
            priority: 0,
            grace: Duration::from_secs(30),
            one_per: Vec::new(),
            spread_over: Vec::new(),
            min_domains: 1,
            prefers_one_per: Vec::new(),
            prefers_spread_over: Vec::new(),
        }
    }
}

impl PodTemplate {
    /// The selector of a workload's pods.
    pub fn selector(workload: &Name) -> Selector {
        Selector::from_labels(&Labels::from_iter([(APP, workload.clone())]))
    }

    /// Adds the ResourceClaimTemplate that the workload's pods name, and a DeviceClass for each of its drivers.
    pub fn add_claims(&self, workload: &Name, cluster: &mut Arc<ClusterState>) {
        let mut wanted = DeviceRequests::default();
        for (at, Devices { driver, count, selector }) in self.devices.iter().cloned().enumerate() {
            let selectors = vec![format!("device.driver == {:?}", driver.as_str()).into()];
            Arc::make_mut(cluster).upsert(Object::DeviceClass(DeviceClass {
                name: driver.clone(),
                selectors,
                ..DeviceClass::default()
            }));
            let (name, selectors) = (Name::from(format!("devices-{at}")), Vec::from_iter(selector));
            let only = DeviceAlternative {
                name: name.clone(),
                class: driver,
                selectors,
                count: Some(count),
                ..Default::default()
            };
            wanted.requests.push(DeviceRequest { name, alternatives: vec![only] });
        }
        if !self.devices.is_empty() {
            let key = ObjectKey::new(self.namespace.clone(), workload.clone());
            Arc::make_mut(cluster)
                .upsert(Object::DeviceClaimTemplate(DeviceClaimTemplate { key, wanted: Arc::new(wanted) }));
        }
    }

    fn spec(&self, kind: &str, workload: &Name) -> PodSpec {
        let (mut requests, mut labels) = (self.requests.clone(), self.labels.clone());
        requests.set(PODS, 1);
        labels.insert(APP, workload.clone());
        let apart = |key: &Name| AffinityTerm {
            topology_key: key.clone(),
            selector: Some(Self::selector(workload)),
            namespaces: vec![self.namespace.clone()],
            namespace_selector: None,
            preference: None,
        };
        let preferred = |keys: &[Name], preference| -> Vec<_> {
            keys.iter().map(|key| AffinityTerm { preference: Some(preference), ..apart(key) }).collect()
        };
        let prefers_apart = [
            preferred(&self.prefers_one_per, Preference::AntiAffinity { weight: 100 }),
            preferred(&self.prefers_spread_over, Preference::Spread { max_skew: 1 }),
        ];
        let spread = |key: &Name| SpreadConstraint {
            topology_key: key.clone(),
            max_skew: 1,
            min_domains: self.min_domains.max(1),
            selector: Some(Self::selector(workload)),
            honours_node_affinity: true,
            honours_taints: false,
        };
        let tolerate = |key: &Name| Toleration { key: Some(key.clone()), ..Toleration::default() };
        PodSpec {
            namespace: self.namespace.clone(),
            labels,
            annotations: self.annotations.clone(),
            owner: Some(Owner { kind: kind.into(), name: workload.clone() }),
            unrequested: Unrequested { cpu: (requests.cpu() == 0).into(), memory: (requests.memory() == 0).into() },
            requests,
            priority: self.priority,
            device_claims: self
                .devices
                .first()
                .map(|_| DeviceClaimRef::Template(workload.clone()))
                .into_iter()
                .collect(),
            node_selector: Selector::from_labels(&self.node_selector),
            tolerations: self.tolerates.iter().map(tolerate).collect(),
            anti_affinity: self.one_per.iter().map(apart).collect(),
            spread: self.spread_over.iter().map(spread).collect(),
            prefers_apart: prefers_apart.concat(),
            grace_seconds: u32::try_from(self.grace.as_secs()).unwrap_or(u32::MAX),
            ..PodSpec::default()
        }
    }

    /// A pod of the first ReplicaSet of a Deployment.
    pub fn replica_spec(&self, deployment: &Name) -> PodSpec {
        let mut spec = self.spec("ReplicaSet", deployment);
        spec.labels.insert(keys::POD_TEMPLATE_HASH, "v1");
        PodSpec { owner: Some(Owner { kind: "ReplicaSet".into(), name: format!("{deployment}-v1").into() }), ..spec }
    }

    pub fn job_spec(&self, job: &Name) -> PodSpec {
        PodSpec { runs_to_completion: true, ..self.spec("Job", job) }
    }

    /// It tolerates every taint, as most daemons do, unless the template lists some.
    pub fn daemon_spec(&self, set: &Name) -> PodSpec {
        let mut spec = PodSpec { role: Role::Daemon, ..self.spec("DaemonSet", set) };
        let key = (!self.tolerates.is_empty()).then(|| keys::UNSCHEDULABLE.into());
        spec.tolerations.push(Toleration { key, ..Toleration::default() });
        spec
    }
}

/// The pod as a member of the named gang.
pub fn gang_member(pod: &PodSpec, gang: &str) -> SharedSpec {
    PodSpec { gang: Some(GangRef::new(GangApi::Coscheduling, gang.into())), ..pod.clone() }.into()
}

/// The PodGroup that makes the pod's gang wait for so many members.
pub fn pod_group(member: &PodSpec, min_members: u32) -> Option<Object> {
    let (gang, rule) = (member.gang.as_ref()?, GangRule { min_members, ..GangRule::default() });
    let key = ObjectKey::new(member.namespace.clone(), gang.object.clone());
    Some(Object::PodGroup(PodGroup { api: gang.api, key, rules: [(gang.group.clone(), rule)].into() }))
}
